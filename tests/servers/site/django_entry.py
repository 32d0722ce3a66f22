from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connections

app = get_wsgi_application()
call_command("migrate", run_syncdb=True, verbosity=0)
connections.close_all()

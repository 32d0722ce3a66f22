"""Django opens a connection for each thread, and closes it only at the end of a request."""

import contextlib
import sys


def close_django_connections() -> None:
    """After a user's function in a thread of ours. Django's pool would never get them back."""
    if (db := sys.modules.get("django.db")) is not None:
        with contextlib.suppress(Exception):  # as when Django is imported and not set up
            db.connections.close_all()

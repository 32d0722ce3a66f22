"""Jobs for a child process that kills itself just before one of its commits."""

import itertools
import os
import signal

import turnstate
from turnstate.engine import sending
from turnstate.format import builder
from turnstate.operate import erase, restore


def run(url, commit, call, arguments, key=None):
    builder.WRITE_BYTES, erase._COMMITS_AT_ONCE, restore._AT_ONCE = 3000, 3, 3
    commits, send = itertools.count(1), sending.send

    async def send_or_die(*arguments, **options):
        if next(commits) == commit:
            os.kill(os.getpid(), signal.SIGKILL)
        return await send(*arguments, **options)

    sending.send = send_or_die
    # Its leases lapse soon, yet nobody takes them over while it lives.
    with turnstate.open(url, lease=0.5, key=key).sync as store:
        getattr(store, call)(*arguments)

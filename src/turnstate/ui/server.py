"""Runs the inspector on loopback, for whoever has its token."""

import contextlib
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnstate import CorruptRecord, EncryptionKeyError, Store
from turnstate.sync import SyncStore
from turnstate.ui.opening import afresh
from turnstate.ui.pages import Pages

# Any port, since an SSH tunnel may have another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


def serve(store: Store | SyncStore, *, port: int = 0) -> None:
    """Print the inspector's URL, and serve it until interrupted. Port 0 is any free one."""
    with running(store, port=port) as url:
        print(f"The inspector is at {url}", flush=True)
        print("Anyone on this machine with that URL can read the store. Ctrl-C stops.", flush=True)
        while True:
            time.sleep(3600)


@contextlib.contextmanager
def running(store: Store | SyncStore, *, port: int = 0) -> Iterator[str]:
    """Serve the inspector from a thread while the block runs, and give its URL."""
    store = store if isinstance(store, Store) else store.asynchronous
    explained = contextlib.suppress(CorruptRecord, EncryptionKeyError)  # by the pages
    with afresh(store, may_create=True) as opened, explained:
        next(opened.conversations(), None)  # a store that is not there fails now
    # In the path, not in a cookie: browsers send a cookie to every port of a host.
    root = f"/{secrets.token_urlsafe(24)}"
    config = uvicorn.Config(
        _Guard(Pages(store, root).app(), root),
        log_config=None,
        access_log=False,  # it would hold the token and ids
        lifespan="off",
        ws="none",
        proxy_headers=False,
        workers=1,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port)) as listener:
        # asyncio sets this only on its own sockets. Without it, each page waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{root}/"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                thread.join(0.01)
                if not thread.is_alive():
                    raise RuntimeError("The inspector's server did not start.")
            yield url
        finally:
            server.should_exit = True
            thread.join()


class _Guard:
    def __init__(self, app: ASGIApp, root: str) -> None:
        self._app, self._root = app, root.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app = self._app
        if not _OWN_HOST.fullmatch(Headers(scope=scope).get("host", "")):
            app = PlainTextResponse("The inspector answers only as 127.0.0.1 or localhost.", 403)
        elif not secrets.compare_digest(scope["raw_path"][: len(self._root)], self._root):
            app = PlainTextResponse("Open the URL that the inspector printed as it started.", 403)
        await app(scope, receive, send_with_headers)

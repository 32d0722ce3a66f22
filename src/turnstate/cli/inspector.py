"""`ui`: starts the inspector, which is an extra."""

from typing import Annotated

import typer

from turnstate import Store
from turnstate.cli.commands import command


@command("ui", "Look")
def ui(
    store: Store,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")
    ] = 0,
) -> None:
    """Serve a read-only page for browsing the store, on this machine only."""
    from turnstate.ui import serve

    serve(store, port=port)

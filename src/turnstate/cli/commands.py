"""Registers commands, and gives each the store that the shared options name."""

import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

import turnstate
from turnstate.cli.terminal import Failure
from turnstate.display.lookups import location_of, namespace_of
from turnstate.format.keyring import Keyring
from turnstate.sync import SyncSnapshot


class FlagsCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_flags(super().get_params(ctx))


def _with_bare_flags(parameters: list[Any]) -> list[Any]:
    """Typer's help would put `<bool>` after each, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


app = typer.Typer(
    cls=_Group,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="URL",
        help="A SQLite file, or a postgresql:// or redis:// URL. Or set TURNSTATE_STORE.",
    ),
]
NamespaceOption = Annotated[
    str | None,
    typer.Option("--namespace", metavar="NAME", help="The tenant or bot, if not 'default'."),
]
ConversationArgument = Annotated[str, typer.Argument(metavar="ID", help="The conversation.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]

LEASE_SECONDS = 5
"""Short, since it is how long a killed command holds up the next one."""

Command = Callable[..., None]


class Target(NamedTuple):
    url: str | None
    namespace: str | None


def open_store(target: Target, *, create: bool) -> turnstate.Store:
    url = os.environ.get("TURNSTATE_STORE") if target.url is None else target.url
    if not url:
        raise Failure("Say which store: pass --store with a file or a URL, or set TURNSTATE_STORE.")
    namespace = "default" if target.namespace is None else target.namespace
    if (listed := keys()) is not None:
        try:
            Keyring(listed)
        except ValueError as error:
            raise Failure(f"TURNSTATE_KEY cannot be used. {error}") from None
    return turnstate.open(url, namespace=namespace, create=create, lease=LEASE_SECONDS, key=listed)


def keys() -> list[str | None] | None:
    """Never from an argument, which other users of the machine could see."""
    if (listed := os.environ.get("TURNSTATE_KEY")) is None:
        return None
    if not listed.strip():  # a failed look-up of a secret must not lead to plain text
        raise Failure("TURNSTATE_KEY is empty. Set it to a key, or unset it.")
    return [None if key.strip() == "plain" else key for key in listed.split(",")]


def command(name: str, panel: str, *, create: bool = False) -> Callable[[Command], Command]:
    """Register a function whose first parameter is the store. Its others are its options."""

    def register(function: Command) -> Command:
        def call(
            *,
            context: typer.Context,
            url: StoreOption = None,
            namespace: NamespaceOption = None,
            **options: Any,
        ) -> None:
            before: Target = context.obj
            target = Target(
                before.url if url is None else url,
                before.namespace if namespace is None else namespace,
            )
            with open_store(target, create=create and not options.get("dry_run")).sync as store:
                function(store.asynchronous, **options)

        own = list(inspect.signature(function).parameters.values())[1:]
        shared = list(inspect.signature(call).parameters.values())[:-1]
        call.__dict__["__signature__"] = inspect.Signature([*own, *shared])
        call.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        app.command(name, cls=FlagsCommand, help=inspect.getdoc(function), rich_help_panel=panel)(
            call
        )
        return function

    return register


def where(store: turnstate.Store) -> str:
    return f"namespace {namespace_of(store)!r} of {location_of(store)}"


def require_conversation(store: turnstate.Store, conversation: str) -> SyncSnapshot[Any]:
    snapshot = store.sync.read(conversation)
    if not snapshot.version:
        raise no_such_conversation(conversation)
    return snapshot


def no_such_conversation(conversation: str) -> Failure:
    return Failure(f"There is no conversation {conversation!r} in this namespace.")

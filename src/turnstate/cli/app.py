"""Puts the commands together, and turns the way that one ended into a line and a status."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import Annotated, cast

import typer

from turnstate import EncryptionKeyError, TurnstateError

# Importing these registers their commands, in the order that the help lists them.
from turnstate.cli import looking, show, log, inspector, importing, moving  # noqa: F401  # isort: skip
from turnstate.cli import searching, worker, pending, upkeep, removing  # noqa: F401  # isort: skip
from turnstate.cli.demo import scenes  # noqa: F401  # isort: skip
from turnstate.cli.commands import NamespaceOption, StoreOption, Target, app
from turnstate.cli.terminal import Failure, complain, say

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE
_KEY_HINT = "Here, keys come from TURNSTATE_KEY, with commas between, and `plain` stands for None."
_NEGATIVE_ID = re.compile(r"-\d+")  # as Telegram's groups have, and no option
_PASSWORD = re.compile(r"(?<=://)[^:/]*(:)(.+)@|(password=)([^&]+)", re.IGNORECASE | re.DOTALL)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"turnstate {version('turnstate')}")
        raise typer.Exit


@app.callback()
def _before_the_command(
    context: typer.Context,
    url: StoreOption = None,
    namespace: NamespaceOption = None,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Look into, move and maintain a store of conversations.

    The key of an encrypted store comes from TURNSTATE_KEY.
    """
    context.obj = Target(url, namespace)


def run(arguments: Sequence[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    status, group = 1, typer.main.get_command(app)
    if any(map(_NEGATIVE_ID.fullmatch, arguments)):
        for command in cast(typer.core.TyperGroup, group).commands.values():
            command.ignore_unknown_options = True
    try:
        with group.make_context("turnstate", list(arguments) or ["--help"]) as context:
            group.invoke(context)
        sys.stdout.flush()
        return 0
    except typer.Exit as done:
        return done.exit_code
    except BrokenPipeError:
        return _CLOSED_PIPE
    except typer.TyperException as error:
        problem = f"{error.format_message().rstrip('.')}. See --help.".replace("?.", "?")
        status = error.exit_code
    except (Failure, TurnstateError, ValueError, ModuleNotFoundError) as error:
        hint = [_KEY_HINT] * isinstance(error, EncryptionKeyError)
        problem = " ".join([str(error), *getattr(error, "__notes__", ()), *hint])
    except MemoryError:
        problem = "There is not enough memory for this."
    except OSError as error:
        cause = error.strerror or str(error)
        problem = f"{error.filename}: {cause}." if error.filename else f"{cause}."
    finally:
        _drop_what_cannot_be_written()
    complain(_without_passwords(problem, arguments))
    return status


def _without_passwords(problem: str, arguments: Sequence[str]) -> str:
    """The store's own errors show none, but a URL in the wrong place gets quoted back."""
    for argument in arguments:
        for found in _PASSWORD.finditer(argument):
            lead, secret = found[1] or found[3], found[2] or found[4]
            for spelling in (secret, repr(secret)[1:-1]):
                problem = problem.replace(lead + spelling, f"{lead}***")
    return problem


def _drop_what_cannot_be_written() -> None:
    """Or Python would try again as it exits, and print that failure."""
    try:
        sys.stdout.flush()
    except OSError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

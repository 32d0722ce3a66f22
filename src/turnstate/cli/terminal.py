"""All that commands print goes through here, so that stored text stays text."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Protocol

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from turnstate.display.values import nearest_json

# Controls, direction marks, invisible separators and tags, and halves of surrogate pairs.
# The joiners U+200C and U+200D stay, since Persian and emoji are spelled with them.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)


class Failure(Exception):
    """A command cannot go on. The message is for the person who ran it."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


out = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = _Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def safe(text: str) -> str:
    """One line, with whatever a terminal would act on spelled as an escape."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def safe_lines(text: str) -> list[str]:
    return [safe(line.expandtabs(4)) for line in re.split(r"\r?\n", text)]


def glyph(fancy: str, plain: str) -> str:
    return fancy if out.encoding.startswith("utf") else plain


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def show(lines: Iterable[Text]) -> None:
    if out.is_terminal:
        for line in lines:
            out.print(line)
    else:  # many times faster
        sys.stdout.writelines(f"{line.plain}\n" for line in lines)


def print_json(value: Any) -> None:
    """One line of printable ASCII, which is safe on any terminal and in any locale."""
    sys.stdout.write(json.dumps(nearest_json(value)) + "\n")


def say(message: str) -> None:
    out.print(safe(message))


def complain(message: str, label: str = "error", style: str = "bold red") -> None:
    err.print(Text.assemble((f"{label}: ", style), safe(message)))


def confirm(question: str, *, yes: bool) -> None:
    """Return only if the person agrees to something that cannot be taken back."""
    if yes:
        return
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise Failure("This asks first, and there is no terminal to ask on. Pass --yes to go on.")
    err.print(f"{safe(question)} [y/N] ", end="")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure("Nothing was changed.")


class Report(Protocol):
    def __call__(self, done: int, total: int | None = None, /) -> None: ...


@contextmanager
def progress(what: str, *, in_bytes: bool = False, counted: bool = True) -> Iterator[Report]:
    """A bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total=None: None
        return
    from rich import progress as bars

    amount = bars.DownloadColumn() if in_bytes else bars.MofNCompleteColumn()
    columns = [bars.BarColumn(), amount] if counted else [bars.BarColumn()]
    with bars.Progress(
        what,
        *columns,
        bars.TimeElapsedColumn(),
        console=err,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total=None: bar.update(task, completed=done, total=total)

"""Gives the command that installs an extra: a module's name is often not its package's."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports that `turnstate[extra]` provides. Commas join several."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"This needs the module {error.name}. {advice(extra)}"
        raise ModuleNotFoundError(message, name=error.name) from error


def advice(extra: str) -> str:
    """It names the extra's own packages: turnstate is in no index, and its clone may be gone."""
    if packages := _packages_of(extra):
        return f"For turnstate[{extra}], run: {_installer()} {shlex.join(packages)}"
    return f"For turnstate[{extra}], run in its clone: {_installer()} '.[{extra}]'"


def _packages_of(extra: str) -> list[str]:
    from importlib.metadata import PackageNotFoundError, requires  # slow to import

    try:
        listed = requires("turnstate") or ()
    except PackageNotFoundError:
        return []
    marker = re.compile(f" *(;| and) extra == ['\"]({extra.replace(',', '|')})['\"]")
    return sorted({marker.sub("", each) for each in listed if marker.search(each)})


def _installer() -> str:
    """For this very Python, whose environment need not be the shell's."""
    python = shlex.quote(sys.executable)
    if find_spec("pip"):
        return f"{python} -m pip install"
    if shutil.which("uv"):
        return f"uv pip install --python {python}"
    return f"{python} -m ensurepip && {python} -m pip install"

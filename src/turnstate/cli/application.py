"""Imports an object of the user's own program, as `python -m` would from the current folder."""

import importlib
import os
import sys
import traceback
from functools import reduce
from pathlib import Path

from turnstate.cli.terminal import Failure, safe_lines


def imported(address: str) -> object:
    """`address` is `module:name`, or `path/to/file.py:name`."""
    module, _, name = address.rpartition(":")
    if not (module and name):
        raise Failure(f"Write {address!r} as MODULE:NAME: the module, and a variable in it.")
    sys.path.insert(0, os.getcwd())
    if module.endswith(".py"):
        module = _module_of(Path(module))
    try:
        found = importlib.import_module(module)
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(
            f"{error.name}."
        )
        if is_absent or module.startswith("."):
            raise Failure(
                f"There is no module {module!r} in {os.getcwd()}, or installed."
            ) from None
        raise program_failed(f"Importing {module!r}", error) from None
    try:
        return reduce(getattr, name.split("."), found)
    except AttributeError:
        raise Failure(f"The module {module!r} has no {name!r}.") from None


def _module_of(file: Path) -> str:
    """By its name within its package, so that relative imports work."""
    if not file.is_file():
        raise Failure(f"There is no file {str(file)!r}.")
    folder, names = file.resolve().parent, [file.stem]
    while (folder / "__init__.py").is_file():
        folder, names = folder.parent, [folder.name, *names]
    sys.path.insert(0, str(folder))
    return ".".join(names)


def program_failed(what: str, error: Exception) -> Failure:
    """Prints the traceback, since the fault is in the user's own code."""
    lines = safe_lines("".join(traceback.format_exception(error)).rstrip())
    print(*lines, sep="\n", file=sys.stderr)
    return Failure(f"{what} raised {type(error).__name__}, as above.")

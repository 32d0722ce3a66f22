"""Backends move bytes. This package has their contract, and finds the one for a URL."""

import os
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import cast

from turnstate.backends.contract import Backend, Password
from turnstate.backends.memory import MemoryBackend
from turnstate.errors import StorageError
from turnstate.extras import advice

BackendFactory = Callable[[], Backend]
_FromUrl = Callable[..., Backend]

_BUILT_IN = {
    "sqlite": ("sqlite", "SQLiteBackend"),
    "postgres": ("postgres", "PostgresBackend"),
    "postgresql": ("postgres", "PostgresBackend"),
    "redis": ("redis", "RedisBackend"),
    "rediss": ("redis", "RedisBackend"),
    "valkey": ("redis", "RedisBackend"),
    "valkeys": ("redis", "RedisBackend"),
}
# Taken for a path, this would become a file that is named with the password.
_LOGIN = re.compile(r"(?i)\b(password|pwd)\s*=|:[^/\\]*@|^(postgres|redis|valkey)[\w+]*:/")
_SERVER = re.compile(r"([\w.-]{2,}|\[[\w:]+\]):\d{4,5}(/|$)|(?i:host|dbname)=")


def factory_for(url: str | os.PathLike[str], password: Password | None = None) -> BackendFactory:
    """What makes this URL's backend: once now, and again after a fork or a close."""
    if not isinstance(url, str | os.PathLike):  # such as the None of an unset variable
        raise TypeError(f"A store's URL is a str or a path, not {type(url).__name__}.")
    text = url.strip() if isinstance(url, str) else os.fspath(url)  # a secret file ends in \n
    match = re.match(r"([A-Za-z][\w.-]+)(\+\w+)?://", text) if isinstance(url, str) else None
    scheme = match[1].lower() if match else "sqlite"
    if password is not None:
        if scheme == "sqlite" or scheme not in _BUILT_IN:
            raise ValueError("password= is for postgresql:// and redis:// URLs only. Remove it.")
        return partial(_backend_class(scheme), text, password=password)
    if match is None:
        if not text or text == ":memory:":
            raise ValueError("Give the store a file's path or a URL, such as 'memory://'.")
        if "://" in text or _LOGIN.search(text) or (isinstance(url, str) and _SERVER.match(text)):
            raise ValueError(
                "A store's URL is a str that starts with its scheme, such as 'postgresql://'. "
                "If this is a file's path, put 'sqlite:///' before it."
            )
        return _sqlite_file(text)
    if scheme == "memory":
        return partial(MemoryBackend, {})
    if scheme == "sqlite":
        host, _, path = text[match.end() :].partition("/")
        if host or not path or path == ":memory:":
            raise ValueError("Write sqlite:///relative.db, sqlite:////absolute.db or memory://.")
        if re.search(r"\?\w+=", path):
            raise ValueError("A sqlite:// URL takes no options. Remove them, from the ? on.")
        return _sqlite_file(path)
    return partial(_backend_class(scheme), text)


def _sqlite_file(path: str) -> BackendFactory:
    # Resolved now, so that a later chdir or a symlink cannot give one store two lock files.
    return partial(_backend_class("sqlite"), os.path.realpath(os.path.expanduser(path)))


def _backend_class(scheme: str) -> _FromUrl:
    if scheme in _BUILT_IN:
        module, name = _BUILT_IN[scheme]
        try:
            return cast(_FromUrl, pkgutil.resolve_name(f"{__name__}.{module}:{name}"))
        except ModuleNotFoundError as error:
            raise StorageError(
                f"{scheme}:// needs the package {error.name}. {advice(module)}"
            ) from error

    from importlib.metadata import entry_points

    for entry in entry_points(group="turnstate.backends", name=scheme):
        return cast(_FromUrl, entry.load())
    known = ", ".join(f"{name}://" for name in ["memory", *_BUILT_IN])
    raise ValueError(f"No backend is installed for {scheme}://. Use a path, or one of {known}.")

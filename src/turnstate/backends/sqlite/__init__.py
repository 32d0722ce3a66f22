"""The default backend: one SQLite file, shared by any number of processes on one machine."""

from turnstate.backends.sqlite.backend import SQLiteBackend

__all__ = ["SQLiteBackend"]

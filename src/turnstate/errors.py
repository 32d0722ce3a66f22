"""Everything that turnstate raises. No message shows a password or a stored value."""

from typing import Any


class TurnstateError(Exception):
    """The base of all our errors."""


class DuplicateTurn(TurnstateError):
    """This turn id has committed before. `result` is what that turn stored."""

    result: Any = None


class UnfinishedTurn(TurnstateError):
    """This turn id saved part of its work and then failed."""


class TurnBusy(TurnstateError):
    """The conversation or the user was still held when the wait ran out."""


class AlreadyHeld(TurnstateError):
    """The caller asked for what it holds itself, so the wait could never end."""


class LeaseLost(TurnstateError):
    """Another turn took over while this one was not renewing its lease."""


class ConflictError(TurnstateError):
    """A key that this turn or branch read and changed was changed by another meanwhile, or the
    user whose state it read was erased."""

    key: str | None = None


class NoActiveTurn(TurnstateError):
    """`current()` was called outside a turn."""


class NoActiveRun(TurnstateError):
    """A `RunVar` was used outside a run."""


class BranchError(TurnstateError):
    """A branch did what only the whole turn may do."""


class TurnStateSealedError(TurnstateError):
    """State or history was used after its turn ended."""


class ReadOnlyError(TurnstateError):
    """A snapshot was written to."""


class UnsupportedValue(TurnstateError):
    """A value would not come back from the store as it went in."""


class InvalidStoredValue(TurnstateError):
    """Stored data is intact, but does not fit the typed key that asked for it."""


class VersionUnavailable(TurnstateError):
    """The version asked for is not kept, does not exist yet, or was deleted."""


class AlreadyExists(TurnstateError):
    """A copy or a restore would have replaced other data, which was kept."""


class InvalidExport(TurnstateError):
    """What was given to `restore` is no export, is damaged, or is cut off."""


class StorageError(TurnstateError):
    """The database failed or refused."""


class StoreNotFound(StorageError):
    """There is no store at this place, and the caller asked not to create one."""


class CorruptRecord(StorageError):
    """Stored bytes are damaged or missing. They are left as they are."""

    how: str | None = None
    """What is wrong, as the end of a sentence about the record."""


class EncryptionKeyError(StorageError):
    """A record is encrypted with a key that the store was not given."""


class CommitUnknown(StorageError):
    """The database went away during a commit and stayed away."""


class Unreachable(StorageError):
    """The database stayed away, and nothing was written."""


class StepError(TurnstateError):
    """A step was used wrongly, or has run and its result could not be stored."""

    @classmethod
    def from_within(cls) -> "StepError":
        return cls(
            "A step's function cannot change its turn, since a replay would not do so again. "
            "Return what it found, and store that after the step."
        )


class GiveUp(TurnstateError):
    """Raise this in a worker's `handle` or `send` to park the work, with no further try."""

"""Turns redis-py's errors into ours."""

import ssl

from redis.exceptions import InvalidResponse, RedisError, ResponseError

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis.url import Target
from turnstate.errors import CorruptRecord, StorageError

_PASSING = {
    "ASK": "is moving this namespace's hash slot",
    "BUSY": "is busy with a long script",
    "CLUSTERDOWN": "is a cluster that is down",
    "LOADING": "is loading its data",
    "MASTERDOWN": "is a replica that has lost its primary",
    "MOVED": "is a cluster whose nodes disagree on who has a hash slot",
    "NOREPLICAS": "has fewer replicas than min-replicas-to-write",
    "READONLY": "is a read-only replica, not the primary",
    "TRYAGAIN": "is moving this namespace's hash slot",
}
_LASTING = {
    "NOAUTH": "needs a password. Write redis://:password@host or redis://user:password@host",
    "OOM": "is out of memory, and nothing was written. Raise maxmemory or delete conversations",
    "WRONGPASS": "refused the user name or password",
}


def error_for(error: Exception, target: Target, *, sent: bool = False) -> StorageError:
    """A new error, chained to none that could quote a password. `sent` is whether the call was."""
    if error.args and isinstance(error.args[0], StorageError):  # redis-py wraps what we raise
        error = error.args[0]
    if isinstance(error, Disconnected) or (sent and isinstance(error, StorageError)):
        return Disconnected(str(error), maybe_applied=sent)
    if isinstance(error, StorageError):
        return error
    code, text = error.status_code if isinstance(error, RedisError) else None, str(error)
    if isinstance(cause := error.__cause__, ssl.SSLCertVerificationError):
        return StorageError(
            f"The certificate of {target.location} is not trusted: {cause.verify_message}. "
            "If a private authority signed it, add ssl_ca_certs=<its file> to the URL."
        )
    if isinstance(error, InvalidResponse):
        return Disconnected(f"{target.location} does not answer as Redis does.", maybe_applied=sent)
    if sent or (code is None and not isinstance(error, ResponseError)):
        why = (text or f"No answer for {target.timeout:g} s").rstrip(".")
        what = "Lost the connection" if sent else "Cannot connect"
        return Disconnected(f"{what} to {target.location}: {why}.", maybe_applied=sent)
    if code in _PASSING:
        return Disconnected(f"{target.location} {_PASSING[code]}.", maybe_applied=False)
    if text.startswith("max number of clients"):
        return Disconnected(f"{target.location} has reached maxclients.", maybe_applied=False)
    if code in _LASTING:
        return StorageError(f"{target.location} {_LASTING[code]}.")
    if code in ("DAMAGED", "WRONGTYPE"):
        return CorruptRecord(
            f"A key under turnstate: in {target.location} was evicted, or changed by another "
            "program. Nothing was written."
        )
    # To a command that it does not know, the server quotes the arguments.
    text = text.partition(", with args")[0]
    if password := target.options.get("password"):
        text = text.replace(password, "***")
    return StorageError(f"{target.location} refused: {text}")

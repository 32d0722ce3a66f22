"""Turns the driver's errors into ours, which quote no password and no value."""

import ssl

import asyncpg

from turnstate.backends.contract import Disconnected
from turnstate.errors import StorageError, StoreNotFound

# SQLSTATEs: conflicts, a lock timeout, too many connections.
_ROLLED_BACK = ("40001", "40P01", "55P03", "53300")
_INTERRUPTED = ("08", "57", "25P03", "25P04", "40003")
_READ_ONLY = "25006"


def translate(
    error: Exception, location: str, *, sent: bool = False, lost: bool = False
) -> StorageError:
    """`sent` says that the statement may have reached the server, `lost` that it hung up."""
    where = f"PostgreSQL at {location}"
    if isinstance(error, TimeoutError):
        return Disconnected(f"{where} did not answer in time.", maybe_applied=sent)
    if isinstance(error, ssl.SSLCertVerificationError):
        return StorageError(
            f"The certificate of {where} is not trusted: {error.verify_message}. "
            "Name its authority's file in the URL, with sslrootcert=."
        )
    if isinstance(error, asyncpg.PostgresError) and not isinstance(error, asyncpg.DataError):
        # Only the first line: the details can quote a row.
        state, said = error.sqlstate or "", str(error).partition("\n")[0]
        if state == _READ_ONLY:
            advice = "Point the URL at the primary, or name all the hosts in it."
            return Disconnected(f"{where} is read-only. {advice}", maybe_applied=False)
        if state.startswith(_ROLLED_BACK):
            return Disconnected(f"{where} is not ready: {said}.", maybe_applied=False)
        if lost or state.startswith(_INTERRUPTED):
            return Disconnected(f"{where} broke off: {said}.", maybe_applied=sent)
        kind = StoreNotFound if state == "3D000" else StorageError
        return kind(f"{where} refused: {said} (SQLSTATE {state}).")
    if isinstance(error, ConnectionError) and "rejected SSL" in str(error):
        return StorageError(
            f"{where} does not offer SSL, which the URL or a PG* variable asks for."
        )
    if isinstance(error, asyncpg.ClientConfigurationError):
        return StorageError(f"The settings for {where} are not valid: {error}")
    if isinstance(error, OSError | asyncpg.TargetServerAttributeNotMatched):
        why = str(error).rstrip(".")
        return Disconnected(f"{where} cannot be reached: {why}.", maybe_applied=sent)
    # What is left may quote an argument, so only its kind is told.
    if lost or isinstance(error, asyncpg.InternalClientError):
        return Disconnected(f"{where} broke off ({type(error).__name__}).", maybe_applied=sent)
    return StorageError(f"A call to {where} failed with {type(error).__name__}.")

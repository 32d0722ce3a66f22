"""Keys, and AES-256-GCM under a fresh subkey for each record. See docs/encryption.md.

A record is the key's id (4 bytes), a random salt (12), a random nonce (12), the ciphertext and a
tag (16). The id is HKDF-Expand with SHA-256 and the info "turnstate key id"; the subkey's info is
"turnstate record " and the salt. The tag also covers the flags, namespace, document and cell key.
"""

import base64
import os
from collections.abc import Sequence

from turnstate.errors import EncryptionKeyError
from turnstate.extras import advice
from turnstate.format.envelope import Forged, UnknownKey

Keys = str | bytes | Sequence[str | bytes | None]

_KEY, _ID, _SALT, _NONCE = 32, 4, 12, 12
_SALTED, _HEADER = _ID + _SALT, _ID + _SALT + _NONCE


def generate_key() -> str:
    """A new random key for `open(..., key=...)`, as text to keep in a secret manager."""
    return base64.urlsafe_b64encode(os.urandom(_KEY)).decode()


def _key_bytes(key: object) -> bytes:
    if not isinstance(key, str | bytes):
        raise TypeError(f"A key is a str or bytes, not {type(key).__name__}.")
    if isinstance(key, bytes) and len(key) == _KEY:
        return key
    try:
        text = key if isinstance(key, str) else key.decode()
        raw = base64.b64decode(text.strip().replace("-", "+").replace("_", "/"), validate=True)
    except ValueError:
        raw = b""
    if len(raw) != _KEY:
        raise ValueError(
            "A key is 32 random bytes, as they are or in base64, and not a password. "
            "Make one with turnstate.generate_key()."
        )
    return raw


class Keyring:
    """Writes with its first key and reads with any. `None` in place of a key is plain text."""

    def __init__(self, keys: Keys) -> None:
        listed = list(keys) if isinstance(keys, list | tuple) else [keys]
        secrets = [_key_bytes(key) for key in listed if key is not None]
        if not secrets:
            raise ValueError("The list of keys has no key in it.")
        try:
            from cryptography.exceptions import InvalidTag
            from cryptography.hazmat.primitives.ciphers.aead import AESGCM
            from cryptography.hazmat.primitives.hashes import SHA256
            from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand
        except ModuleNotFoundError as error:
            raise EncryptionKeyError(
                f"key= needs the package cryptography. {advice('encryption')}"
            ) from error

        def derive(secret: bytes, size: int, purpose: bytes) -> bytes:
            return HKDFExpand(SHA256(), size, purpose).derive(secret)

        def aead(header: bytes) -> AESGCM:
            # One AES-GCM key is good for 2**32 random nonces, which a busy store would use up.
            secret = self._secrets[header[:_ID]]
            return AESGCM(derive(secret, _KEY, b"turnstate record " + header[_ID:_SALTED]))

        self.encrypts, self.accepts_plain = listed[0] is not None, None in listed
        self._secrets = {derive(secret, _ID, b"turnstate key id"): secret for secret in secrets}
        self._newest = next(iter(self._secrets))
        self._aead, self._invalid = aead, InvalidTag

    def encrypt(self, data: bytes, place: bytes) -> bytes:
        header = self._newest + os.urandom(_SALT + _NONCE)
        return header + self._aead(header).encrypt(header[_SALTED:], data, place)

    def decrypt(self, data: bytes, place: bytes) -> bytes:
        if data[:_ID] not in self._secrets:
            raise UnknownKey
        try:
            return self._aead(data).decrypt(data[_SALTED:_HEADER], data[_HEADER:], place)
        except (self._invalid, ValueError):
            raise Forged from None

    def is_newest(self, data: bytes) -> bool:
        return data.startswith(self._newest)

"""Puts each Lua script together from its files."""

import hashlib
from importlib.resources import files
from typing import NamedTuple


class Script(NamedTuple):
    source: bytes
    sha: bytes
    replicated: bool
    """Its answer counts only once the replicas have what it wrote."""


def _script(parts: str, flags: str = "flags=allow-oom", *, replicated: bool = False) -> Script:
    # With this first line, the server refuses a script before it starts, never half way, when it is
    # a replica, full or unable to write. No reader says `no-writes`: a replica would answer it.
    folder = files(__package__) / "lua"
    bodies = [(folder / f"{part}.lua").read_bytes() for part in parts.split()]
    source = b"\n".join([f"#!lua {flags}".strip().encode(), *bodies])
    return Script(
        source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode(), replicated
    )


BEGIN = _script("plan leases reading writing begin")
COMMIT = _script("plan leases reading writing commit", flags="", replicated=True)
SHRINK = _script("plan leases reading writing commit", replicated=True)
"""A commit that adds no cell. It runs on a full server too, so that room can be made."""
RENEW = _script("plan leases renew")
RELEASE = _script("plan leases release")
READ = _script("plan leases reading read")
LIST = _script("plan leases reading list")
SWEEP = _script("plan leases reading writing sweep")
CONFIRM = _script("plan leases confirm", replicated=True)
REWRITE = _script("plan rewrite")
RING = _script("ring")
SPACES = _script("spaces")
FORMAT = _script("format")
PERMISSIONS = _script("permissions", flags="flags=no-writes")

PRELOADED = [BEGIN, COMMIT, SHRINK, RENEW, RELEASE, READ, LIST, SWEEP]

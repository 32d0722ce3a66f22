"""Refuses, on each new connection, a server that would not keep what it is given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from redis.asyncio import Connection
from redis.exceptions import AskError, ReadOnlyError

from turnstate.backends.redis import scripts
from turnstate.backends.redis.client import ask
from turnstate.backends.redis.url import Target
from turnstate.errors import StorageError

_SETTINGS = (
    *("appendonly", "appendfsync", "no-appendfsync-on-rewrite"),
    *("maxmemory-policy", "min-replicas-to-write"),
)

# A write that is denied half way through a script would leave the other half.
_WRITES = (
    *("HSET {} f v", "HDEL {} f", "ZADD {} 0 m", "ZREM {} m", "SADD {} m", "SREM {} m"),
    "UNLINK {}",
)


class Admission(NamedTuple):
    """What a server said of itself."""

    clustered: bool = False
    read_only: bool = False
    """The user may write nothing at all."""
    replicas: int = 0
    quorum: int = 1
    """How many replicas must have a commit, if there are that many."""
    logs: bool = True
    """It may have an append-only file."""


async def admit(connection: Connection, target: Target, key: bytes) -> Admission:
    """Make the connection ready for our scripts. `key` is one that this server should have."""
    samples = [write.format("turnstate:{00}:cells:") for write in _WRITES]
    denied, report, waited, *settings = await ask(
        connection,
        ("EVAL", scripts.PERMISSIONS.source, 1, key, ",".join(samples)),
        ("INFO",),
        ("WAIT", 0, 1),
        *(("CONFIG", "GET", name) for name in _SETTINGS),
    )
    lines = report.decode(errors="replace").splitlines() if isinstance(report, bytes) else []
    info = dict(line.split(":", 1) for line in lines if ":" in line)
    if (version := info.get("redis_version", "7")).split(".")[0] in tuple("23456"):
        raise StorageError(f"{target.location} is Redis {version}. Use 7.0 or later, or Valkey.")
    clustered = isinstance(denied, AskError) or info.get("cluster_enabled") == "1"
    if isinstance(denied, AskError):  # or MOVED
        denied = []
    if isinstance(denied, Exception):
        raise denied
    if 0 < len(denied) < len(_WRITES):
        raise StorageError(
            f"The user of {target.location} may not run {b', '.join(denied).decode()} on the keys "
            "turnstate:*. Allow that with ACL SETUSER."
        )
    if info.get("role") in ("slave", "replica") and not clustered:
        raise ReadOnlyError(status_code="READONLY")
    visible, replicas = _visible_settings(info, settings), count_replicas(report)
    _judge(visible, target)
    if replicas and isinstance(waited, Exception) and not denied and target.durable:
        raise StorageError(
            f"A failover of {target.location} can lose committed turns, because it refuses WAIT. "
            "Allow that, or take the risk with accept=lost-writes in the URL's query."
        )
    # Where SCRIPT is denied, each script is sent whole on its first use.
    await ask(connection, *(("SCRIPT", "LOAD", script.source) for script in scripts.PRELOADED))
    quorum = max(1, int(visible.get("min-replicas-to-write") or 0))
    return Admission(clustered, bool(denied), replicas, quorum, visible["appendonly"] != "no")


def count_replicas(report: object) -> int:
    """Those in a reply to INFO that follow the primary. One that is still loading has offset 0."""
    if not isinstance(report, bytes):
        return 0
    return report.count(b"online,offset=") - report.count(b"online,offset=0")


def _visible_settings(info: Mapping[str, str], replies: list[Any]) -> dict[str, str | None]:
    """Managed services hide CONFIG, but INFO shows all that we need except how the AOF syncs."""
    visible = {
        "appendonly": {"0": "no", "1": "yes"}.get(info.get("aof_enabled", "")),
        "maxmemory-policy": info.get("maxmemory_policy"),
        "maxmemory": info.get("maxmemory"),
    }
    for name, reply in zip(_SETTINGS, replies, strict=True):
        if isinstance(reply, list) and len(reply) == 2:
            visible[name] = reply[1].decode()
    return visible


def _judge(visible: Mapping[str, str | None], target: Target) -> None:
    needed: dict[str, str] = {}
    if target.durable:
        needed |= {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}
    # None of our keys has a time to live, so the volatile- policies leave them alone.
    harmless = (visible["maxmemory-policy"] or "").startswith("volatile-")
    if not ("eviction" in target.accepted or harmless or visible["maxmemory"] == "0"):
        needed["maxmemory-policy"] = "noeviction"

    hidden = [name for name in needed if visible.get(name) is None]
    wrong = [name for name in needed if visible.get(name) not in (None, needed[name])]
    if wrong:
        risks = {"eviction" if name == "maxmemory-policy" else "lost-writes" for name in wrong}
        raise StorageError(
            f"{target.location} can lose committed turns, because it has "
            f"{', '.join(f'{name} {visible[name]}' for name in wrong)}. "
            f"Set {', '.join(f'{name} {needed[name]}' for name in wrong)}, "
            f"or take that risk with accept={','.join(sorted(risks))} in the URL's query."
        )
    if hidden and "hidden-settings" not in target.accepted:
        raise StorageError(
            f"{target.location} hides settings that decide whether it keeps committed turns. Check "
            f"that it has {', '.join(f'{name} {needed[name]}' for name in hidden)}, then add "
            "accept=hidden-settings to the URL's query. Or let this user run CONFIG GET and INFO."
        )

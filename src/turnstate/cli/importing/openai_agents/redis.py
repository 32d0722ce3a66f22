"""Reads the keys of `RedisSession`: a hash for each session, and a list beside it."""

from collections.abc import Iterator
from typing import Any

from redis import Redis, RedisError

from turnstate.cli.importing.entries import Entry, Owners, unreadable
from turnstate.cli.importing.openai_agents.items import between, entry
from turnstate.cli.terminal import Failure, Report

_LIST = b":messages"


def read(url: str, owners: Owners, report: Report) -> Iterator[Entry]:
    client: Any = Redis.from_url(url, socket_connect_timeout=10)
    try:
        with client:
            yield from _sessions(client, owners, report)
    except RedisError as error:
        raise unreadable(error) from None


def _sessions(client: Any, owners: Owners, report: Report) -> Iterator[Entry]:
    # Under any prefix, which is the application's choice.
    lists, found = sorted({*client.scan_iter(b"*" + _LIST, 1000, "list")}), False
    for done, key in enumerate(lists, 1):
        both = client.pipeline().hgetall(key.removesuffix(_LIST)).lrange(key, 0, -1)
        about, items = both.execute(raise_on_error=False)
        if isinstance(about, dict) and b"session_id" in about:
            found, session = True, about[b"session_id"].decode(errors="surrogateescape")
            dated = between(items, about.get(b"created_at"), about.get(b"updated_at"))
            yield entry(session, dated, owners)
        report(done, len(lists))
    if not found:
        raise Failure("This Redis database has no sessions with messages.")

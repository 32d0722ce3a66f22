"""`Agendas`: edits conversations' pending work, with no lease. Runs on the engine's loop."""

import asyncio
import random
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from turnstate.backends.contract import Document, Lease, Load, Outcome, Span, Write
from turnstate.engine import key_check
from turnstate.engine.bell import Bell
from turnstate.engine.database import Database
from turnstate.engine.sending import lease_lost, send
from turnstate.format import layout
from turnstate.format.agenda.agenda import Agenda, Edit
from turnstate.format.agenda.due import Due
from turnstate.format.agenda.excerpt import Excerpt, Unread
from turnstate.format.records import RECEIPTS, new_stamp

_REMEMBERED = 4096
_AT_ONCE = 128

Regain = Callable[[], Awaitable[bool]]


class Drafted(NamedTuple):
    agenda: Agenda
    write: Write
    after: Excerpt


class Edited(NamedTuple):
    result: Any
    is_second: bool
    """Whether an earlier run of the edit may have been written, and left no trace."""


class _Waiting(NamedTuple):
    edit: Edit
    outcome: asyncio.Future[Edited]


class Agendas:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.bell = Bell(database)
        # `None` for one that is known to exist. Any other is taken for absent, as most are.
        self._known: OrderedDict[tuple[bytes, bytes], Excerpt | None] = OrderedDict()
        self._waiting: dict[tuple[bytes, bytes, bytes], list[_Waiting]] = {}

    def notice(self, namespace: bytes, name: bytes, document: Document | None) -> None:
        """An agenda was seen like this."""
        if document is None:
            self._known.pop((namespace, name), None)
        elif not (known := self._known.get((namespace, name))) or known.stamp != document.stamp:
            self._remember(namespace, name, None)

    def _remember(self, namespace: bytes, name: bytes, excerpt: Excerpt | None) -> None:
        self._known.pop((namespace, name), None)
        if excerpt is None or excerpt.stamp:
            self._known[namespace, name] = excerpt
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)

    async def draft(
        self,
        namespace: bytes,
        name: bytes,
        edits: Sequence[Edit],
        stamp: bytes,
        *,
        fresh: bool,
        is_second: bool = False,
    ) -> tuple[list[Any], Drafted | None, bool]:
        """Run the edits, reading what they need. Gives their results, what there is to write, and
        whether that rests on a read or only on what was remembered."""
        database, envelope = self._database, self._database.envelope(namespace, name)
        excerpt = None if fresh else self._known.get((namespace, name), Excerpt(envelope))
        spans, keys, ids = set[Span](), set[bytes](), dict[bytes, bool]()
        while True:
            if excerpt is None:
                fresh, loads = True, [Excerpt(envelope).load(spans, keys)]
                loads += [Load(layout.CONVERSATION + name[1:], keys=list(ids))] if ids else []
                found = await database.read(namespace, loads)
                excerpt = Excerpt.of(envelope, loads[0], found[0])
                self._remember(namespace, name, None if spans or keys else excerpt)
                for key in ids:
                    stored = found[1] and found[1].cells.get(key)
                    conversation = database.envelope(namespace, loads[1].name)
                    ids[key] = bool(stored and conversation.unpack(key, stored)[1])
            agenda = Agenda(excerpt, time.time_ns() // 1000, database.settings.ttl, dict(ids))
            agenda.is_second = is_second
            results, unread = [], []
            for edit in (*edits, Agenda.close):
                try:
                    results.append(edit(agenda))
                except Unread as more:
                    unread.append(more)
                except Exception:
                    if fresh and not unread:
                        raise
                    unread.append(Unread())  # it may rest on something outdated or half done
            if not unread:
                drafted = Drafted(agenda, *agenda.write(stamp)) if results.pop() else None
                return results, drafted, fresh
            for each in unread:
                spans.update(each.spans)
                keys.update(each.keys)
                ids.update(dict.fromkeys(each.ids, False))
            excerpt = None

    async def draft_all(
        self, namespace: bytes, edits: Mapping[bytes, Sequence[Edit]], stamp: bytes, *, fresh: bool
    ) -> list[Drafted]:
        """For a turn's commit."""
        work = []
        for name, some in edits.items():
            _, drafted, was_read = await self.draft(namespace, name, some, stamp, fresh=fresh)
            if drafted is None and not was_read:
                _, drafted, _ = await self.draft(namespace, name, some, stamp, fresh=True)
            work += [drafted] if drafted else []
        return work

    def written(self, namespace: bytes, drafted: Drafted) -> None:
        agenda, _, after = drafted
        self._remember(namespace, agenda.name, after)
        was, due = Due.of(agenda.before.updated), Due.of(after.updated)
        if due is not None:
            is_sooner = was is None or due.band > was.band or (due.band == was.band and due < was)
            self.bell.announce(namespace, agenda.name, due, is_sooner, agenda.wakes_workers)

    async def refused(self, namespace: bytes, drafted: Drafted) -> None:
        """A write was stale. An agenda that has expired reads as absent, but is in the way until
        a lease on its name deletes it."""
        if not drafted.write.expect:
            database, lease = (
                self._database,
                Lease(namespace, [drafted.agenda.name], new_stamp(), 1),
            )
            await database.call(partial(database.backend.begin, lease, ()))
            await database.call(partial(database.backend.release, lease))

    async def edit(
        self,
        lease: Lease,
        name: bytes,
        edit: Edit,
        *,
        trusting: bool = False,
        release: bool = False,
        regain: Regain | None = None,
    ) -> Edited:
        """Apply an edit durably, under a lease that may have no names.

        Edits that wait together share a commit. A `trusting` one that changes nothing may have
        seen what is outdated.
        """
        namespace = lease.namespace
        await key_check.require(self._database, namespace)
        mine = _Waiting(edit, asyncio.get_running_loop().create_future())
        place = namespace, name, lease.token
        self._waiting.setdefault(place, []).append(mine)
        async with self._database.merge_lock(namespace, name):
            if not mine.outcome.done():
                waiting = self._waiting.pop(place)
                if rest := waiting[_AT_ONCE:]:
                    self._waiting[place] = rest
                group = waiting[:_AT_ONCE]
                edits = [each.edit for each in group]
                try:
                    trusting = trusting and len(group) == 1
                    results = await self._apply(lease, name, edits, trusting, release, regain)
                except Exception as error:
                    for each in group:
                        each.outcome.set_exception(error)
                else:
                    for each, result in zip(group, results, strict=True):
                        each.outcome.set_result(result)
        return mine.outcome.result()

    async def _apply(
        self,
        lease: Lease,
        name: bytes,
        edits: Sequence[Edit],
        trusting: bool,
        release: bool,
        regain: Regain | None,
    ) -> list[Edited]:
        database, namespace = self._database, lease.namespace
        fresh, tries = False, 0
        in_doubt: set[int] = set()  # the edits that succeeded in a run that may have been written

        async def was_applied() -> bool:
            assert drafted is not None
            before = drafted.agenda.before
            [document] = await database.read(namespace, [Load(name)])
            head = document and before.envelope.head(document.head)
            if head and head.comes_from(stamp, before.head.version + 1):
                return True
            goes_on = head and head.epoch == before.head.epoch
            if not (head and goes_on and head.version <= before.head.version + RECEIPTS):
                in_doubt.update(index for index, result in enumerate(results) if result)
            return False

        while True:
            stamp = new_stamp()
            results, drafted, fresh = await self.draft(
                namespace, name, edits, stamp, fresh=fresh, is_second=bool(in_doubt)
            )
            if drafted is None:
                if fresh or trusting:
                    if release:
                        await database.call(partial(database.backend.release, lease))
                    break
                fresh = True
                continue
            outcome = await send(
                database,
                lease,
                [drafted.write],
                release=release,
                was_applied=was_applied,
                regain=regain,
            )
            if outcome is Outcome.DONE:
                self.written(namespace, drafted)
                break
            if outcome is Outcome.LEASE_LOST:
                raise lease_lost(lease.names[0])
            if tries:
                await self.refused(namespace, drafted)
                await asyncio.sleep(random.uniform(0, min(0.001 * tries, 0.02)))
            fresh, tries = True, tries + 1
        return [Edited(result, index in in_doubt) for index, result in enumerate(results)]

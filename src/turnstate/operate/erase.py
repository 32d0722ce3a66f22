"""`store.erase_user`: finds a user's conversations by their tag, and removes what is theirs."""

import time
from dataclasses import dataclass, field

from turnstate.backends.contract import Document, Load, Write
from turnstate.engine import expiry
from turnstate.engine.commit import lease_lost
from turnstate.errors import CorruptRecord
from turnstate.format import layout
from turnstate.format.layout import Commit
from turnstate.operate import delete as deleting
from turnstate.operate.namespace import COMMITS, Changed, Held, Place
from turnstate.operate.redact import redact

_COMMITS_AT_ONCE = 2000


@dataclass
class Erasure:
    """What one call of `erase_user` removed, and where the user's turns left something."""

    user: str
    user_state: bool = False
    """Whether there was a record of the user's own."""
    deleted: list[str] = field(default_factory=list)
    """Conversations that no other user had a turn in. They are gone."""
    redacted: list[str] = field(default_factory=list)
    """Conversations that stay, without this user's turns."""
    messages: int = 0
    shared_scopes: list[str] = field(default_factory=list)
    """The `per="namespace"` scopes that their turns wrote to. The values stay."""
    conversation_scopes: list[tuple[str, str | None]] = field(default_factory=list)
    """Likewise, as (conversation, scope name), in the conversations that stay."""


async def erase_user(place: Place, user: str) -> Erasure:
    return await _Eraser(place, user).run()


class _Eraser:
    def __init__(self, place: Place, user: str) -> None:
        self._place, self._user, self._name = place, user, layout.user_name(user)
        self._began = time.time_ns() // 1000
        self._found_earlier = False
        self._report = Erasure(user)
        self._shared: set[str] = set()
        self._scopes: dict[tuple[str, str | None], None] = {}
        self._damaged: dict[bytes, CorruptRecord] = {}

    async def run(self) -> Erasure:
        place, report = self._place, self._report
        await self._round()
        # A turn that was running, or a copy, may have tagged a conversation behind the scan.
        # Only what dates from before the call is worth another round: a user may go on talking.
        while await place.scan(self._user, b"", 1):
            self._found_earlier = False
            await self._round()
            if not self._found_earlier:
                break
        await place.run(expiry.sweep)  # what has expired is out of the scan's sight
        if self._damaged:
            names = ", ".join(repr(name[1:].decode()) for name in self._damaged)
            raise CorruptRecord(
                f"User {self._user!r} was erased from everything but these damaged conversations: "
                f"{names}. Delete them, or restore a backup and erase again."
            ) from next(iter(self._damaged.values()))
        report.deleted = sorted(set(report.deleted))
        report.redacted = sorted(set(report.redacted))
        report.shared_scopes, report.conversation_scopes = sorted(self._shared), [*self._scopes]
        return report

    async def _round(self) -> None:
        place = self._place
        async for names in place.names(self._user):
            for name in names:
                if name not in self._damaged:
                    await self._conversation(name)
        self._report.user_state |= await deleting.delete(
            place.connector, place.namespace, self._name
        )

    async def _conversation(self, name: bytes) -> None:
        try:
            async with self._place.holding([name, self._name], [Load(name, [COMMITS])]) as hold:
                held, [document] = hold
                if document is not None:
                    await self._erase_from(held, document)
        except Changed:
            raise lease_lost(name) from None
        except CorruptRecord as error:
            self._damaged[name] = error

    async def _erase_from(self, held: Held, document: Document) -> None:
        place, user, name = self._place, self._user, document.name
        conversation, newest = name[1:].decode(), place.head(document).version
        own, others, messages = False, False, 0
        async for _, commit in place.commits(document, newest):
            if commit.user == user:
                own, messages = True, messages + commit.end - commit.start
                self._found_earlier |= commit.time <= self._began
                self._shared.update(s for per, s, _ in commit.changed if s and per == "namespace")
            others |= commit.user not in (user, None)
        if not own:  # deleted and begun anew since the scan, or erased from by another call
            return
        if others:
            await self._redact(held, document, newest)
            self._report.redacted.append(conversation)
        else:
            await held.write(Write(name, document.stamp, b""))
            self._report.deleted.append(conversation)
        self._report.messages += messages

    async def _redact(self, held: Held, document: Document, newest: int) -> None:
        place, name = self._place, document.name
        stamp = document.stamp
        batch: dict[int, Commit] = {}
        async for version, commit in place.commits(document, newest):
            if commit.user == self._user:
                if len(batch) == _COMMITS_AT_ONCE:
                    stamp = await redact(place, held, name, stamp, self._user, batch, last=False)
                    batch = {}
                batch[version] = commit
                for per, scope, _ in commit.changed:
                    if per == "conversation":
                        self._scopes[name[1:].decode(), scope] = None
        await redact(place, held, name, stamp, self._user, batch, last=True)

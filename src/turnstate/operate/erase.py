"""`store.erase_user`: finds a user's conversations by their tag, and removes what is theirs."""

import time
from dataclasses import dataclass, field

from turnstate.backends.contract import Document, Load, Write
from turnstate.engine import expiry
from turnstate.engine.sending import lease_lost
from turnstate.errors import CorruptRecord
from turnstate.format import layout, redaction
from turnstate.format.authorship import Authorship
from turnstate.format.records import Commit
from turnstate.history.notes import after_removal
from turnstate.operate.delete import delete
from turnstate.turn.documents import COMMITS, Changed, Documents
from turnstate.turn.held import Held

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


async def erase_user(documents: Documents, user: str) -> Erasure:
    return await _Eraser(documents, user).run()


class _Eraser:
    def __init__(self, documents: Documents, user: str) -> None:
        self._documents, self._user, self._name = documents, user, layout.user_name(user)
        self._began = time.time_ns() // 1000
        self._found_earlier = False
        self._report = Erasure(user)
        self._shared: set[str] = set()
        self._scopes: dict[tuple[str, str | None], None] = {}
        self._damaged: dict[bytes, CorruptRecord] = {}

    async def run(self) -> Erasure:
        documents, report = self._documents, self._report
        await self._round()
        # A turn that was running, or a copy, may have tagged a conversation behind the scan.
        # Only what dates from before the call is worth another round: a user may go on talking.
        while await documents.scan(self._user, b"", 1):
            self._found_earlier = False
            await self._round()
            if not self._found_earlier:
                break
        await documents.run(expiry.sweep)  # what has expired is out of the scan's sight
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
        documents = self._documents
        async for names in documents.names(self._user):
            for name in names:
                if name not in self._damaged:
                    await self._conversation(name)
        self._report.user_state |= await delete(documents, self._name)

    async def _conversation(self, name: bytes) -> None:
        try:
            async with self._documents.holding([name, self._name], [Load(name, [COMMITS])]) as held:
                [document] = held.documents
                if document is not None:
                    await self._erase_from(held, document)
        except Changed:
            raise lease_lost(name) from None
        except CorruptRecord as error:
            self._damaged[name] = error

    async def _erase_from(self, held: Held, document: Document) -> None:
        documents, user, name = self._documents, self._user, document.name
        conversation, newest = name[1:].decode(), documents.head(document).version
        own, others, messages, whose = False, False, 0, Authorship(user)
        async for version, commit in documents.commits(document, newest):
            whose.add(version, commit)
            if commit.user == user:
                own, messages = True, messages + commit.end - commit.start
                self._found_earlier |= commit.time <= self._began
                self._shared.update(s for per, s, _ in commit.changed if s and per == "namespace")
            others |= commit.user not in (user, None)
        if not own:  # deleted and begun anew since the scan, or erased from by another call
            return
        if others:
            await self._redact(held, document, newest, whose)
            self._report.redacted.append(conversation)
        else:
            await held.write(Write(name, document.stamp, b""))
            self._report.deleted.append(conversation)
        self._report.messages += messages

    async def _redact(self, held: Held, document: Document, newest: int, whose: Authorship) -> None:
        documents, name = self._documents, document.name
        stamp = document.stamp
        batch: dict[int, Commit] = {}
        async for version, commit in documents.commits(document, newest):
            if commit.user == self._user:
                if len(batch) == _COMMITS_AT_ONCE:
                    stamp = await self._redact_some(held, name, stamp, whose, batch, last=False)
                    batch = {}
                batch[version] = commit
                for per, scope, _ in commit.changed:
                    if per == "conversation" and scope not in whose.authored:
                        self._scopes[name[1:].decode(), scope] = None
        await self._redact_some(held, name, stamp, whose, batch, last=True)

    async def _redact_some(
        self,
        held: Held,
        name: bytes,
        stamp: bytes,
        whose: Authorship,
        commits: dict[int, Commit],
        *,
        last: bool,
    ) -> bytes:
        """Returns the new stamp. The `last` write takes the user's tag off."""
        documents, user = self._documents, self._user
        seen = await documents.read(name)
        document = seen and await documents.read(name, redaction.spans(documents.head(seen), whose))
        if document is None or document.stamp != stamp:
            raise lease_lost(name)
        write = redaction.redact(document, documents.envelope(name), whose, commits, after_removal)
        await held.write(write._replace(untag=[user.encode()] if last else []))
        return write.stamp

"""`store.erase_user`: finds a user's conversations by their tag, and removes what is theirs."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from turnstate.backends.contract import Document, Load, Span, Write
from turnstate.engine import expiry
from turnstate.engine.sending import lease_lost
from turnstate.errors import CorruptRecord
from turnstate.format import layout, redaction
from turnstate.format.authorship import Authorship
from turnstate.format.meta import is_same_version
from turnstate.history.notes import after_removal
from turnstate.operate.authors import has_unknown_speaker
from turnstate.operate.delete import delete
from turnstate.operate.erase_work import erase_work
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
    """Conversations in which nobody else spoke or had a turn. They are gone."""
    redacted: list[str] = field(default_factory=list)
    """Conversations that stay, without this user's turns."""
    messages: int = 0
    shared_scopes: list[str] = field(default_factory=list)
    """The `per="namespace"` scopes that their turns wrote to. The values stay."""
    conversation_scopes: list[tuple[str, str | None]] = field(default_factory=list)
    """Likewise, as (conversation, scope name), in the conversations that stay."""
    unattributed: list[str] = field(default_factory=list)
    """Those of `redacted` in which a turn with no user stored a person's words. These stay."""
    pending: int = 0
    """How many of their messages, timers, questions and replies had yet to be done."""
    bytes_remain: bool = field(default=False, compare=False)
    """Whether erased bytes are still in the database's files, until a long reader lets go."""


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
        report.bytes_remain = await documents.scrub()
        if self._damaged:
            names = ", ".join(dict.fromkeys(repr(layout.id_of(name)) for name in self._damaged))
            raise CorruptRecord(
                f"User {self._user!r} was erased from everything but these damaged conversations: "
                f"{names}. Delete them, or restore a backup and erase again."
            ) from next(iter(self._damaged.values()))
        report.deleted = sorted(set(report.deleted))
        report.redacted = sorted(set(report.redacted))
        report.unattributed = sorted(set(report.unattributed))
        report.shared_scopes, report.conversation_scopes = sorted(self._shared), [*self._scopes]
        return report

    async def _round(self) -> None:
        documents = self._documents
        # Their work goes first, so that no worker makes a turn or a reply of it behind the scan.
        for kind in (layout.INBOX, layout.OUTBOX, layout.CONVERSATION):
            erase = self._conversation if kind == layout.CONVERSATION else self._work
            async for names in documents.names(self._user, kind=kind):
                for name in names:
                    try:
                        if name not in self._damaged:
                            await erase(name)
                    except CorruptRecord as error:
                        self._damaged[name] = error
        self._report.user_state |= await delete(documents, self._name)

    async def _work(self, name: bytes) -> None:
        self._report.pending += await erase_work(self._documents, name, self._user)

    async def _conversation(self, name: bytes) -> None:
        try:
            async with self._documents.holding([name, self._name], [Load(name, [COMMITS])]) as held:
                [document] = held.documents
                if document is not None:
                    await self._erase_from(held, document)
        except Changed:
            raise lease_lost(name) from None

    async def _erase_from(self, held: Held, document: Document) -> None:
        documents, report, whose = self._documents, self._report, Authorship(self._user)
        head, conversation = documents.head(document), layout.id_of(document.name)
        envelope, end = documents.envelope(document.name), 0
        scopes: dict[str | None, None] = {}
        async for version, commit in documents.commits(document, head.version):
            end = envelope.end_of(commit, version, head, end)
            whose.add(version, commit)
            if commit.user == self._user:
                self._found_earlier |= commit.time <= self._began
                self._shared.update(s for per, s, _ in commit.changed if s and per == "namespace")
                scopes |= {s: None for per, s, _ in commit.changed if per == "conversation"}
        if not whose.versions:  # deleted and begun anew since the scan, or erased by another call
            return
        if is_mixed := await has_unknown_speaker(documents, document, whose):
            report.unattributed.append(conversation)
        if is_mixed or whose.has_others:
            await self._redact(held, document, whose)
            report.redacted.append(conversation)
            self._scopes |= {(conversation, s): None for s in scopes if s not in whose.authored}
        else:
            await held.write(Write(document.name, document.stamp, b""))
            report.deleted.append(conversation)
        report.messages += whose.involved.below(head.end)

    async def _redact(self, held: Held, document: Document, whose: Authorship) -> None:
        documents, name, stamp = self._documents, document.name, document.stamp
        envelope = documents.envelope(name)

        async def read(spans: Sequence[Span] = (), keys: Sequence[bytes] = ()) -> Document:
            found = await documents.read(name, spans, keys)
            if found is None or not is_same_version(found.stamp, stamp):
                raise lease_lost(name)
            return found

        for stop in range(len(whose.versions), 0, -_COMMITS_AT_ONCE):
            versions = whose.versions[(start := max(stop - _COMMITS_AT_ONCE, 0)) : stop]
            found = await read(keys=list(map(layout.commit_key, versions)))
            commits = {version: envelope.commit(found.cells, version) for version in versions}
            found = await read(redaction.spans(documents.head(found), whose, commits))
            write = redaction.redact(found, envelope, whose, commits, after_removal)
            untag = [] if start else [self._user.encode()]
            await held.write(write._replace(untag=untag), erased=self._user)
            stamp = write.stamp

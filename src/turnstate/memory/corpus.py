"""`Corpus`: what a process knows of one user's memory. Once it is cached, only a copy changes."""

import copy
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from turnstate.backends.contract import Document, Load
from turnstate.engine.database import Database
from turnstate.format import kinds, layout
from turnstate.format.index import BLOCK_MESSAGES
from turnstate.format.memos import Memo, memo_key, memo_vectors_key
from turnstate.format.ranges import Ranges
from turnstate.format.records import microseconds
from turnstate.memory.block import Block, Said
from turnstate.memory.chats import Chat, caught_up
from turnstate.memory.keeping import keep
from turnstate.memory.ranking import Ranking
from turnstate.memory.segment import Piece
from turnstate.turn.documents import Documents

Place = tuple[bytes, int | str]
"""A piece's document and key."""

_PAST_CHATS = layout.kind_span(layout.CONVERSATION).high  # pending work is tagged too
_NEVER = datetime.max.replace(tzinfo=UTC)
_HEADERS_AT_ONCE, _CHATS_AT_ONCE = 1000, 200
_CORPUS_BYTES, _CHAT_BYTES, _NOTE_BYTES = 8000, 1000, 500


class KnownNote(NamedTuple):
    raw: bytes
    memo: Memo


class Corpus:
    def __init__(self, user: str, conversation: str | None) -> None:
        """Of one conversation, or with `None` of them all."""
        self.user, self.name, self._conversation = user, layout.user_name(user), conversation
        self.chats: dict[bytes, Chat] = {}
        self.notes: dict[str, KnownNote] = {}
        self.pieces: dict[Place, Piece] = {}
        self.unembedded: set[Place] = set()
        """The pieces that may lack vectors."""
        self._stamps: dict[bytes, bytes] = {}
        self._notes_stamp, self._next_expiry = b"", _NEVER
        self._ranking: Ranking | None = None
        self._is_ranked = False

    def copy(self) -> "Corpus":
        twin = copy.copy(self)
        vars(twin).update({k: v.copy() for k, v in vars(self).items() if type(v) in (dict, set)})
        return twin

    def ranking(self) -> Ranking:
        if self._ranking is None or not self._is_ranked:
            self._ranking = Ranking(self.user, list(self.pieces.values()), self._ranking)
            self._is_ranked = True
        return self._ranking

    def weight(self) -> int:
        """About how many bytes of memory it takes."""
        notes = sum(2 * len(note.raw) + _NOTE_BYTES for note in self.notes.values())
        others = sum(
            len(block.postings) + len(block.rows) + len(block.metas)
            for chat in self.chats.values()
            for block in chat.blocks
            if self.user not in block.authors
        )
        return (
            _CORPUS_BYTES + self.ranking().weight + len(self.chats) * _CHAT_BYTES + notes + others
        )

    async def refreshed(self, documents: Documents, *, must: bool = False) -> "Corpus":
        """Itself if nothing has been committed since, which one look at the headers tells."""
        now = datetime.now(UTC)
        known = self._notes_stamp if now < self._next_expiry else b""
        stamps, own = await documents.run(partial(self._look, documents.namespace, known))
        has_same_notes = own.stamp == known if own else not self._notes_stamp
        if has_same_notes and stamps == self._stamps:
            return self
        corpus = self.copy()
        if not has_same_notes:
            await corpus.take_notes(documents, own, now, must=must)
        await corpus.take_chats(documents, stamps, must=must)
        return corpus

    async def _look(
        self, namespace: bytes, known: bytes, database: Database
    ) -> tuple[dict[bytes, bytes], Document | None]:
        """Every header is asked for: times cannot tell what is new, as after a restore."""
        loads = [Load(self.name, [layout.kind_span(layout.MEMO)], (), known)]
        if self._conversation is not None:
            loads.append(Load(layout.conversation_name(self._conversation)))
        own, *found = await database.read(namespace, loads)
        stamps = {header.name: header.stamp for header in found if header}
        scan = partial(database.backend.scan, namespace, tag=self.user.encode())
        after = layout.CONVERSATION if self._conversation is None else None
        while after is not None:
            page = await database.call(partial(scan, after=after, limit=_HEADERS_AT_ONCE))
            page = page[: bisect_left(page, _PAST_CHATS, key=lambda header: header.name)]
            stamps.update({header.name: header.stamp for header in page if header.head})
            after = page[-1].name if len(page) == _HEADERS_AT_ONCE else None
        return stamps, own

    async def take_chats(
        self, documents: Documents, stamps: Mapping[bytes, bytes], *, must: bool
    ) -> None:
        changed = [name for name, stamp in stamps.items() if self._stamps.get(name) != stamp]
        for name in self.chats.keys() - stamps.keys():
            self.set_chat(name, None)
        for start in range(0, len(changed), _CHATS_AT_ONCE):
            names = changed[start : start + _CHATS_AT_ONCE]
            chats = await caught_up(documents, names, self.chats, must=must)
            for name in names:
                self.set_chat(name, chats.get(name))

    def set_chat(self, name: bytes, chat: Chat | None) -> None:
        before = self.chats.pop(name, None)
        self._stamps.pop(name, None)
        # Blocks that were read anew may be of other messages than the cached vectors are.
        if before and not (chat and chat.seen.is_after(before.seen)):
            for first in range(0, before.stop, BLOCK_MESSAGES):
                self._drop((name, first))
        if chat is not None:
            self.chats[name], self._stamps[name] = chat, chat.seen.stamp
            self._show(name, chat.blocks, chat.seen.gaps)

    def _show(self, name: bytes, blocks: Iterable[Block], gaps: Ranges) -> None:
        for index, block in enumerate(blocks):
            if self.user in block.authors:
                first = index * BLOCK_MESSAGES
                gone, old = gaps.clipped(first, block.stop), self.pieces.get((name, first))
                if old is None or old.block is not block or old.gone != gone:
                    self.put(Piece(name, first, block, gone, old.vectors if old else {}))

    def hide(self, conversation: str, position: int) -> None:
        """Leave out the messages from this position on, which a turn has removed."""
        if chat := self.chats.get(name := layout.conversation_name(conversation)):
            gaps = chat.seen.gaps
            self._show(name, chat.blocks, gaps.union([(gaps.number(position), chat.stop)]))

    async def take_notes(
        self, documents: Documents, own: Document | None, now: datetime, *, must: bool
    ) -> None:
        unwrap, cells = documents.envelope(self.name).unwrap, own.cells if own else {}
        raws = {kinds.split_key(key)[1]: unwrap(key, stored) for key, stored in cells.items()}
        self.change_notes(dict.fromkeys(self.notes) | raws, now)
        self._notes_stamp = own.stamp if own else b""
        times = {key: note.memo.expires or _NEVER for key, note in self.notes.items()}
        self._next_expiry = min((time for time in times.values() if time > now), default=_NEVER)
        if expired := [key for key, time in times.items() if time <= now]:
            keys = [*map(memo_key, expired), *map(memo_vectors_key, expired)]
            stamp, gone = self._notes_stamp, dict.fromkeys(keys)
            wanted = Load(self.name), lambda found: gone if found.stamp == stamp else {}
            await keep(documents, [wanted], must=must, scrub=True)

    def change_notes(self, raws: Mapping[str, bytes | None], now: datetime) -> None:
        for key, raw in raws.items():
            place, before = (self.name, key), self.notes.pop(key, None)
            if raw is not None:
                is_same = before is not None and before.raw == raw
                note = self.notes[key] = (
                    before if before and is_same else KnownNote(raw, Memo.of(raw))
                )
                if note.memo.is_shown(self._conversation, now):
                    if not (is_same and place in self.pieces):
                        said = Said(0, self.user, microseconds(note.memo.time), note.memo.text)
                        self.put(Piece(*place, Block().extended([said], 1)))
                    continue
            self._drop(place)

    def put(self, piece: Piece) -> None:
        self.pieces[piece[:2]], self._is_ranked = piece, False
        self.unembedded.add(piece[:2])

    def _drop(self, place: Place) -> None:
        if self.pieces.pop(place, None):
            self._is_ranked = False
        self.unembedded.discard(place)

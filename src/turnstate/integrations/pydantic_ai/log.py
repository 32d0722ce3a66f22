"""One Pydantic AI conversation as it is stored: a tree of entries in the history, and a record.

The history only grows, so each message stays in the commit of the user whose turn it was. A
message has a place in the tree, not a link to its parent: `erase_user` may remove the parent.
"""

from collections.abc import Sequence
from typing import Any, Self, TypeVar
from uuid import uuid4

from pydantic import TypeAdapter, ValidationError
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter

from turnstate import InvalidStoredValue, Snapshot, Turn, TurnState
from turnstate.integrations.deposits import deposit, redeem
from turnstate.integrations.pydantic_ai import records
from turnstate.integrations.pydantic_ai.records import RECORD, WAITING, Data
from turnstate.integrations.summaries import mark_summaries

SCOPE = "pydantic_ai"
_WORDS = "pydantic_ai.words"

T = TypeVar("T")
Message = dict[str, Any]
Place = tuple[str, int]
"""A line, which is a run of entries with no branch point, and a depth in the tree.

It is stored as a list, so that an export shows the message as plain JSON.
"""


def as_messages(
    entries: Sequence[ConversationEntry], user: str | None, summaries: Sequence[ModelMessage]
) -> list[Message]:
    """Each entry's message in Pydantic AI's JSON form, with an `entry` key added."""
    dumped = ModelMessagesTypeAdapter.dump_python([e.message for e in entries], mode="json")
    messages: list[Message] = dumped
    for entry, message in zip(entries, messages, strict=True):
        message["entry"] = {"id": entry.id, "user": user}
        if any(entry.message is summary for summary in summaries):
            message["entry"]["summary"] = True
    return messages


def append(turn: Turn[Any], messages: Sequence[Message]) -> None:
    turn.history.extend(messages)
    mark_summaries(turn, [message for message in messages if "summary" in message["entry"]])


def place_of(message: Message) -> Place:
    line, depth = message["entry"]["place"]
    return line, depth


def placed(messages: Sequence[Message], first: Place) -> list[Message]:
    line, start = first
    return [
        {**message, "entry": {**message["entry"], "place": [line, depth]}}
        for depth, message in enumerate(messages, start)
    ]


def new_line() -> str:
    return uuid4().hex[:12]


class Log:
    """The scope has the `record`, and `tickets` for the users' words in it; the `places` of its
    head and its branches' tips; the place where each line `forks` off; and the place of the newest
    message, the `end`."""

    def __init__(
        self, view: Turn[Any] | Snapshot[Any], scope: TurnState, words: TurnState | None
    ) -> None:
        self._view, self.scope, self._words = view, scope, words

    @classmethod
    async def of(cls, view: Turn[Any] | Snapshot[Any], *, with_words: bool = False) -> Self:
        """Most records have no words, so their scope is only loaded to read or to write some."""
        scope, words = await view.scope(SCOPE, per="conversation"), None
        if with_words or "tickets" in scope:
            options = {"authored": True} if isinstance(view, Turn) else {}
            words = await view.scope(_WORDS, per="conversation", **options)
        return cls(view, scope, words)

    @property
    def revision(self) -> str | None:
        return self.scope["record"]["revision"] if "record" in self.scope else None

    def record(self) -> ConversationRecord | None:
        if "record" not in self.scope:
            return None
        data = {**self.data(), "conversation_id": self._view.conversation_id}
        if data["head_id"] and not len(self._view.history):  # `history.clear()` restarted the chat
            data[WAITING] = None
        return self._validated(RECORD, data)

    def data(self) -> Data:
        stored = self.scope.to_dict()
        words = {} if self._words is None else redeem(self._words, stored.get("tickets", {}))
        return records.with_words(stored["record"], words)

    def keep(self, data: Data) -> None:
        """Store the record. Words that it has had in it since release 0.1 have no known author."""
        unknown = records.words_of(self.scope.get("record", {})).values()
        words = {k: v for k, v in records.words_of(data).items() if v not in unknown}
        self.keep_words(words)
        self.scope["record"] = records.without(data, words)

    def keep_words(self, words: Data) -> None:
        if self._words is None:
            assert not words
        elif tickets := deposit(self._words, words):
            self.scope["tickets"] = tickets
        else:
            self.scope.pop("tickets", None)

    async def find(self, entry_id: str | None) -> Place | None:
        if entry_id is None or "record" not in self.scope:
            return None
        if place := self.scope["places"].get(entry_id):
            return place[0], place[1]
        for message in await self._messages(None):
            if message["entry"]["id"] == entry_id:
                return place_of(message)
        return None

    def _reach(self, tip: Place) -> dict[str, int]:
        """How far the path to `tip` goes along each line."""
        reach: dict[str, int] = {}
        place: Place | None = tip
        while place is not None:
            reach[place[0]] = place[1]
            place = self.scope.get("forks", {}).get(place[0])
        return reach

    async def first(self, tip: Place) -> ModelMessage | None:
        """The root of the path to `tip`, unless it was erased."""
        root = list(self._reach(tip))[-1], 0
        oldest = await self._view.history.between(0, 1)
        if not oldest or "entry" not in oldest[0] or place_of(oldest[0])[0] != root[0]:
            oldest = (await self.path(tip))[:1]
        if oldest and place_of(oldest[0]) == root:
            return self._validated(ModelMessagesTypeAdapter, oldest)[0]
        return None

    async def path(self, tip: Place, limit: int | None = None) -> list[Message]:
        """The messages from the root to `tip`, or at least the last `limit` of them."""
        reach, last = self._reach(tip), limit
        while True:
            messages = await self._messages(last)
            found = [m for m in messages if (at := place_of(m))[1] <= reach.get(at[0], -1)]
            if last is None or limit is None or len(found) >= limit or len(messages) < last:
                return found
            last *= 4

    async def entries(self, tip: Place, limit: int | None) -> list[ConversationEntry]:
        path = await self.path(tip, None if limit is None else limit + 1)
        parents = [None, *(message["entry"]["id"] for message in path)]
        start = 0 if limit is None else max(len(path) - limit, 0)
        return [
            ConversationEntry(id=parents[n + 1] or "", parent_id=parents[n], message=message)
            for n, message in enumerate(
                self._validated(ModelMessagesTypeAdapter, path[start:]), start
            )
        ]

    def next_place(self, parent: Place | None) -> Place:
        if parent is not None and list(parent) == self.scope.get("end"):
            return parent[0], parent[1] + 1
        return new_line(), 0 if parent is None else parent[1] + 1

    def write(
        self,
        data: Data,
        places: dict[str, Place],
        parent: Place | None,
        added: Sequence[Message],
    ) -> None:
        """Store the record, and `added` after `parent`. It never waits, so it is never cut off."""
        assert isinstance(self._view, Turn)
        append(self._view, added)
        if added:
            line, _ = self.scope["end"] = list(place_of(added[-1]))
            if parent is not None and parent[0] != line:
                self.scope.setdefault("forks", {})[line] = list(parent)
        self.scope["places"] = {tip: list(at) for tip, at in places.items()}
        self.keep(data)

    def clear(self) -> None:
        self.keep_words({})
        self.scope.clear()

    async def require_no_other_messages(self) -> None:
        await self._messages(1)

    async def _messages(self, last: int | None) -> list[Message]:
        messages = await self._view.history.messages(last)
        if not all("entry" in message for message in messages):
            raise InvalidStoredValue(
                f"Conversation {self._view.conversation_id!r} has a message that did not come "
                "through ConversationStore.save. It stays as it is. Use another conversation id."
            )
        return messages

    def _validated(self, adapter: TypeAdapter[T], data: object) -> T:
        try:
            return adapter.validate_python(data)
        except ValidationError:  # whose text shows the values
            pass
        raise InvalidStoredValue(
            f"Conversation {self._view.conversation_id!r} holds something that this version of "
            "Pydantic AI cannot read. It stays as it is. Use the version that wrote it."
        )

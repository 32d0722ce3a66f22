"""A conversation's messages as a turn sees them: `turn.history`, and its blocking twin."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from turnstate.arguments import require_count
from turnstate.engine.jobs import block, settle
from turnstate.errors import UnsupportedValue
from turnstate.format.codec import decode, decode_many, encode
from turnstate.format.details import detailed
from turnstate.format.records import microseconds, moment
from turnstate.history import compaction, sdk
from turnstate.history.budget import MAX_BYTES, Budget, CountTokens, FormatName
from turnstate.history.notes import DERIVED, fields_of
from turnstate.history.reader import Reader, reading
from turnstate.history.timeline import Credit, Timeline
from turnstate.history.window import choose_window

# Messages are `Any` so that a window type-checks as the input of whichever SDK it goes to.
Summarize = Callable[[list[Any]], str | Awaitable[str | None] | None]


def encode_message(message: object, path: str = "message") -> bytes:
    if type(message) is dict and ("role" in message or not sdk.is_reply(message)):
        try:
            return encode(message, path)
        except UnsupportedValue:
            pass  # it may hold an SDK's objects; if not, the same error comes again below
    plain = sdk.reduce(dict(message) if isinstance(message, Mapping) else message)
    if type(plain) is not dict:
        advice = " Use extend() for several." if isinstance(message, list | tuple) else ""
        advice = " Is an await missing?" if hasattr(type(message), "__await__") else advice
        raise TypeError(
            "A message is a dict, or a message object of the openai, anthropic, google-genai, "
            f"litellm or ollama package, not {type(message).__name__}.{advice}"
        )
    return encode(plain, path)


def require_several(messages: object) -> None:
    """A single message can be iterated too, and would fall apart into its keys."""
    if type(messages) is list:
        return
    if isinstance(messages, Mapping | str | bytes) or hasattr(type(messages), "model_fields"):
        raise TypeError(f"Expected a list of messages, not one {type(messages).__name__}.")


def encode_messages(messages: Iterable[object]) -> list[bytes]:
    require_several(messages)
    return [encode_message(message, f"messages[{n}]") for n, message in enumerate(messages)]


class Entry(NamedTuple):
    """A message, with what is known about it."""

    position: int
    message: Any
    time: datetime
    """The `time` that it was appended with, or else that of its commit."""
    user: str | None
    """Whose turn it came from, also for the model's answer."""
    meta: Any


class History:
    """The messages of a conversation, oldest first. What goes in and what comes out are copies."""

    def __init__(self, timeline: Callable[[], Timeline], user: str | None = None) -> None:
        self._timeline, self._user = timeline, user
        self._writing = threading.Lock()  # tools may run in threads; never held across an await

    def __len__(self) -> int:
        return len(self._timeline())

    if not TYPE_CHECKING:  # which refuses it anyway

        def __iter__(self, *_):
            raise TypeError("A history is no list. Read it with messages(), between() or window().")

        __getitem__ = __iter__

    def append(self, message: object, *, meta: Any = None, time: datetime | None = None) -> None:
        """Add a dict in the provider's shape, or an SDK's message object.

        `meta` is the application's own, and never reaches a model. `time` is for words from the
        past. `entries` gives both back.
        """
        timeline = self._timeline()
        raw = detailed(encode_message(message), meta, time)
        with self._writing:
            timeline.append(raw)

    def extend(self, messages: Iterable[object]) -> None:
        """Add all of `messages`, or none if one is refused."""
        timeline = self._timeline()
        raws = encode_messages(messages)
        with self._writing:
            timeline.extend(raws)

    async def messages(self, last: int | None = None) -> list[Any]:
        """The stored messages, or the `last` few, untouched. For a model, use `window`."""
        if last is not None:
            require_count("last", last, 0)
        while True:
            timeline = self._timeline()
            length, removals = len(timeline), len(timeline.removals)
            raws = await timeline.read(0 if last is None else max(0, length - last), length)
            if removals == len(timeline.removals):
                return decode_many(raws)

    async def between(self, start: int, stop: int) -> list[Any]:
        """What `messages()[start:stop]` would be, without reading the others."""
        require_count("start", start, 0)
        require_count("stop", stop, 0)

        async def read(reader: Reader) -> list[Any]:
            end = min(stop, reader.length)
            return decode_many(await reader.raws(start, end)) if start < end else []

        return await reading(self._timeline, read)

    async def entries(self, start: int = 0, stop: int | None = None) -> list[Entry]:
        """The slice `[start:stop]` of the messages, each with its time, user and meta."""
        for name, bound in ("start", start), ("stop", 0 if stop is None else stop):
            if type(bound) is not int:
                raise TypeError(f"{name} must be an int, not {type(bound).__name__}.")

        async def read(reader: Reader) -> list[Entry]:
            first, end, _ = slice(start, stop).indices(reader.length)
            messages = decode_many(await reader.raws(first, end))
            unsaved = Credit(microseconds(datetime.now(UTC)), self._user, None)
            found = await self._timeline().credits(first, end, unsaved)
            reader.require_unchanged()
            return [
                Entry(at, message, moment(time), user, meta and decode(meta))
                for at, (message, (time, user, meta, _)) in enumerate(
                    zip(messages, found, strict=True), first
                )
            ]

        return await reading(self._timeline, read)

    async def window(
        self,
        *,
        max_messages: int | None = None,
        max_tokens: int | None = None,
        max_bytes: int | None = MAX_BYTES,
        count_tokens: CountTokens | None = None,
        format: FormatName | None = None,
    ) -> list[Any]:
        """A list that the provider accepts: system messages, any summary, the newest exchanges.

        An exchange that does not fit is shortened. With `format`, messages are translated to it.
        """
        budget = Budget(max_messages, max_tokens, max_bytes, count_tokens, format)
        return (await reading(self._timeline, choose_window, budget)).messages()

    async def compact(
        self,
        summarize: Summarize,
        *,
        keep: int = 20,
        max_tokens: int | None = None,
        count_tokens: CountTokens | None = None,
    ) -> bool:
        """Let windows show a summary in place of all but at least `keep` messages.

        `summarize` gets no more than `max_tokens` at a time, each time with its summary so far.
        The originals stay. Returns whether a summary was made.
        """
        timeline = self._timeline()
        timeline.require_whole_turn("history.compact()")
        require_count("keep", keep, 0)
        budget = Budget(max_tokens=max_tokens, count_tokens=count_tokens)
        plan = await reading(self._timeline, compaction.plan, keep, budget)
        if plan is None:
            return False
        removals = len(timeline.removals)
        while (portion := plan.next_portion()) is not None:
            plan.text = compaction.require_text(await settle(summarize(portion)))

        async def finish(reader: Reader) -> bool:
            if any(length <= plan.cut for length in timeline.removals[removals:]):
                return False  # another task removed what this summary is about
            return await compaction.finish(reader, plan)

        return await reading(self._timeline, finish)

    async def pop(self) -> Any:
        """Remove the newest message and return it, or `None` if there is none."""
        self._timeline().require_whole_turn("history.pop()")

        async def remove_last(reader: Reader) -> Any:
            if reader.length == 0:
                return None
            [raw] = await reader.raws(reader.length - 1, reader.length)
            message = decode(raw)
            with self._writing:
                reader.require_unchanged()
                self._timeline().truncate(reader.length - 1)
            return message

        return await reading(self._timeline, remove_last)

    async def truncate(self, n: int) -> None:
        """Keep the first `n` messages, as so many pops would: to edit one, or to answer again."""
        self._timeline().require_whole_turn("history.truncate()")
        require_count("n", n, 0)
        with self._writing:
            if n < len(self):
                self._timeline().truncate(n)

    async def clear(self) -> None:
        """Remove all messages, and their summary."""
        self._timeline().require_whole_turn("history.clear()")
        with self._writing:
            if len(self):
                self._timeline().truncate(0)

    def derive(self, name: str, value: object, *, covers: int) -> None:
        """For adapters: keep what was worked out from the first `covers` messages, such as a
        framework's own summary. It goes when one of them is removed or erased."""
        self._timeline().require_whole_turn("history.derive()")
        if not 0 < covers <= len(self):
            raise ValueError(f"covers must be from 1 to {len(self)}, the number of messages.")
        self._timeline().set_note(DERIVED + name, encode([covers, value], name))

    def derived(self) -> dict[str, Any]:
        """What `derive` was given and still holds, by name."""
        notes = self._timeline().notes()
        return {
            n[len(DERIVED) :]: fields_of(n, notes[n])[1] for n in notes if n.startswith(DERIVED)
        }


class SyncHistory:
    """`History` for blocking code."""

    def __init__(self, history: History) -> None:
        self.asynchronous = history

    def __len__(self) -> int:
        return len(self.asynchronous)

    if not TYPE_CHECKING:
        __iter__ = __getitem__ = History.__iter__

    def append(self, message: object, *, meta: Any = None, time: datetime | None = None) -> None:
        self.asynchronous.append(message, meta=meta, time=time)

    def extend(self, messages: Iterable[object]) -> None:
        self.asynchronous.extend(messages)

    def messages(self, last: int | None = None) -> list[Any]:
        return block(self.asynchronous.messages(last))

    def between(self, start: int, stop: int) -> list[Any]:
        return block(self.asynchronous.between(start, stop))

    def entries(self, start: int = 0, stop: int | None = None) -> list[Entry]:
        return block(self.asynchronous.entries(start, stop))

    def window(
        self,
        *,
        max_messages: int | None = None,
        max_tokens: int | None = None,
        max_bytes: int | None = MAX_BYTES,
        count_tokens: CountTokens | None = None,
        format: FormatName | None = None,
    ) -> list[Any]:
        return block(
            self.asynchronous.window(
                max_messages=max_messages,
                max_tokens=max_tokens,
                max_bytes=max_bytes,
                count_tokens=count_tokens,
                format=format,
            )
        )

    def compact(
        self,
        summarize: Summarize,
        *,
        keep: int = 20,
        max_tokens: int | None = None,
        count_tokens: CountTokens | None = None,
    ) -> bool:
        return block(
            self.asynchronous.compact(
                summarize, keep=keep, max_tokens=max_tokens, count_tokens=count_tokens
            )
        )

    def pop(self) -> Any:
        return block(self.asynchronous.pop())

    def truncate(self, n: int) -> None:
        block(self.asynchronous.truncate(n))

    def clear(self) -> None:
        block(self.asynchronous.clear())

    def derive(self, name: str, value: object, *, covers: int) -> None:
        self.asynchronous.derive(name, value, covers=covers)

    def derived(self) -> dict[str, Any]:
        return self.asynchronous.derived()

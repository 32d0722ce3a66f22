"""`ChatHistoryProvider`: history read before an agent is invoked, and stored after it."""

import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from turnstate.errors import UnsupportedValue
from turnstate.format.codec import decode, decode_many, encode
from turnstate.format.scalars import MarkedDict
from turnstate.history import formats
from turnstate.history.budget import MAX_BYTES, Budget, CountTokens, FormatName
from turnstate.history.item import items_of
from turnstate.history.notes import PROVIDED, STARTS, Starts, fields_of
from turnstate.history.provenance import likeness_of
from turnstate.history.reader import Reader, reading
from turnstate.history.request import messages_of
from turnstate.history.stretch import open_loop
from turnstate.history.timeline import Timeline
from turnstate.history.window import Window, choose_window
from turnstate.turn.history import encode_message, encode_messages, require_several
from turnstate.turn.snapshot import Snapshot, SyncSnapshot
from turnstate.turn.transaction import Transaction
from turnstate.turn.turn import BaseTurn

Filter = Callable[[list[Any]], list[Any]]


@dataclass
class InvokingContext:
    turn: Any
    request_messages: Sequence[Any]


@dataclass
class InvokedContext:
    turn: Any
    request_messages: Sequence[Any]
    response_messages: Sequence[Any] = ()
    exception: BaseException | None = None


class ChatHistoryProvider:
    """Works as it is on `turn.history`. It keeps nothing of a turn, so one serves all of them.

    To keep messages elsewhere, override `provide_chat_history` and `store_chat_history`. To take
    over filtering and error handling too, override `invoking_core` and `invoked_core`.
    """

    # On the class, so that a subclass with a constructor of its own need not call ours.
    _budget = Budget()
    _provide_filter: Filter | None = None
    _store_request_filter: Filter | None = None
    _store_response_filter: Filter | None = None

    def __init__(
        self,
        *,
        max_messages: int | None = None,
        max_tokens: int | None = None,
        max_bytes: int | None = MAX_BYTES,
        count_tokens: CountTokens | None = None,
        format: FormatName | None = None,
        provide_filter: Filter | None = None,
        store_request_filter: Filter | None = None,
        store_response_filter: Filter | None = None,
    ) -> None:
        self._budget = Budget(max_messages, max_tokens, max_bytes, count_tokens, format)
        self._provide_filter = provide_filter
        self._store_request_filter = store_request_filter
        self._store_response_filter = store_response_filter

    async def invoking(self, context: InvokingContext) -> list[Any]:
        """One window over the history and the request together."""
        return await self.invoking_core(context)

    async def invoked(self, context: InvokedContext) -> None:
        """Store what is new in an invocation that succeeded."""
        await self.invoked_core(context)

    async def invoking_core(self, context: InvokingContext) -> list[Any]:
        request = _new(context.turn, context.request_messages)
        raws = encode_messages(request)
        provide = getattr(self.provide_chat_history, "__func__", None)
        if provide is ChatHistoryProvider.provide_chat_history and self._provide_filter is None:
            window = await reading(
                _timeline_of(context.turn),
                lambda reader: choose_window(reader.followed_by(raws), self._budget),
            )
        else:
            provided = await self.provide_chat_history(InvokingContext(context.turn, request))
            history = encode_messages(_filtered(self._provide_filter, provided))
            window = await self._window_over(context.turn, history, raws)
        return _marked(window, raws, context.turn)

    async def invoked_core(self, context: InvokedContext) -> None:
        if context.exception is not None:
            return
        new = _new(context.turn, context.request_messages)
        requests = _filtered(self._store_request_filter, new)
        responses = _filtered(self._store_response_filter, context.response_messages)
        await self.store_chat_history(InvokedContext(context.turn, requests, responses))

    async def provide_chat_history(self, context: InvokingContext) -> list[Any]:
        """The stored messages that fit beside the request, oldest first.

        The last step is as it was stored, since the request may bring an open call's result.
        """
        request = encode_messages(context.request_messages)

        async def stored_part(reader: Reader) -> list[Any]:
            window = await choose_window(reader.followed_by(request), self._budget)
            body = [block.items for block in window.body if block.position < reader.stored]
            later = window.body[len(body) :]
            if body and not (later and later[0].position == reader.stored):
                body[-1] = await reader.items(window.body[len(body) - 1].position, reader.stored)
            shown = window.front + [item for items in body for item in items]
            if not any(item.calls for item in items_of(request)):  # so these are for late results
                shown += [item for block in later for item in block.items if item.calls]
            return decode_many([item.raw for item in shown])

        return await reading(_timeline_of(context.turn), stored_part)

    async def store_chat_history(self, context: InvokedContext) -> None:
        """Add the requests and then the responses: all of them, or none."""
        context.turn.history.extend([*context.request_messages, *context.response_messages])

    async def _window_over(self, turn: Any, history: list[bytes], request: list[bytes]) -> Window:
        """The start that it takes is kept for as long as the provided list only grows."""
        timeline, raws = _timeline_of(turn)(), history + request
        reader = Reader(None, raws)
        length, checksum, starts, *_ = (
            fields_of(PROVIDED, raw) if (raw := timeline.note(PROVIDED)) else (0, 0, b"")
        )
        if starts and checksum == _checksum(history[:length]):
            reader.set_note(STARTS, starts, quiet=True)
        elif loop := await open_loop(reader, await reader.lead()):
            # Find the start that this loop's thinking was signed under.
            await choose_window(reader.followed_by(raws[: loop.start]), self._budget)
        window = await choose_window(reader, self._budget)
        starts = reader.note(STARTS)
        trimmed = Starts.load(starts).first_move is not None
        note = encode([len(history), _checksum(history), starts]) if trimmed else None
        timeline.set_note(PROVIDED, note, quiet=True)
        return window


def _checksum(raws: list[bytes]) -> int:
    return zlib.crc32(b"".join(raws))


def _timeline_of(turn: BaseTurn[Any] | Snapshot[Any] | SyncSnapshot[Any]) -> Callable[[], Timeline]:
    if isinstance(turn, SyncSnapshot):
        turn = turn.asynchronous
    return (lambda: turn.timeline) if isinstance(turn, Snapshot) else turn.transaction.timeline


def _listed(messages: Iterable[Any]) -> list[Any]:
    require_several(messages)
    return list(messages)


def _origin(turn: Any) -> object:
    """Which history this is. What another one provided is new here, as in a handoff."""
    transaction = getattr(turn, "transaction", None)
    if transaction is None:
        return getattr(turn, "conversation_id", None)
    return transaction.origin, transaction.conversation


class _Mark(NamedTuple):
    """It survives a copy, and is never sent."""

    origin: object
    request: Sequence[bytes] = ()  # what this message is to be stored as


class _Given(NamedTuple):
    """A window that was handed out, to be known again if its messages come back rebuilt."""

    raws: Sequence[bytes]
    marks: Sequence[_Mark]
    """Those of its first messages. The rest is the request."""

    def found_in(self, messages: Sequence[bytes]) -> dict[int, _Mark]:
        """The marks by place, if all of the window is there. So a request alone, which may well
        repeat what was said before, never counts. The caller may have reworded the request."""
        rest, found = enumerate(messages), {}
        for nth, raw in enumerate(self.raws):
            aspect = likeness_of if nth < len(self.marks) else _speakers
            for place, other in rest:
                if other == raw or (other and aspect(other) == aspect(raw)):
                    found[place] = nth
                    break
            else:
                return {}
        return dict(zip(found, self.marks, strict=False))


_WINDOWS_KEPT = 16  # for each turn, whose branches may invoke side by side
_given: WeakKeyDictionary[Transaction, deque[_Given]] = WeakKeyDictionary()


def _speakers(raw: bytes) -> object:
    reading = formats.read(decode(raw))
    return {reading.speaker(part) for part in reading.parts}


def _marked(window: Window, request: list[bytes], turn: Any) -> list[Any]:
    """If the window changed the request, its last message stands for the request as it was."""
    items, origin = window.finished(), _origin(turn)
    messages = messages_of(items, window.dialect)
    raws, provided = [item.raw for item in items], len(items) - len(request)
    if provided >= 0 and raws[provided:] == request:
        marks = [_Mark(origin)] * provided
    else:
        marks = [_Mark(origin) for _ in raws[1:]] + [_Mark(origin, request) for _ in raws[:1]]
    for n, mark in enumerate(marks):
        messages[n] = MarkedDict(messages[n])
        messages[n].origin = mark
    if marks and isinstance(turn, BaseTurn):
        given = _given.setdefault(turn.transaction, deque(maxlen=_WINDOWS_KEPT))
        given.appendleft(_Given(raws, marks))
    return messages


def _new(turn: Any, messages: Iterable[Any]) -> list[Any]:
    origin, listed, marks = _origin(turn), _listed(messages), {}
    for place, message in enumerate(listed):
        mark = message.origin if type(message) is MarkedDict else None
        if isinstance(mark, _Mark) and mark.origin == origin:
            marks[place] = mark
    marks = _rebuilt(turn, listed, len(marks)) | marks
    new = []
    for place, message in enumerate(listed):
        new += decode_many(marks[place].request) if place in marks else [message]
    return new


def _rebuilt(turn: Any, messages: list[Any], marked: int) -> dict[int, _Mark]:
    """The marks of a window of this turn that is among the messages, and has lost some."""
    windows = list(_given.get(turn.transaction, ())) if isinstance(turn, BaseTurn) else []
    windows = [each for each in windows if len(each.raws) <= len(messages)]
    if not windows or marked >= len(windows[0].marks):
        return {}
    raws = [b""] * len(messages)
    for place, message in enumerate(messages):
        with suppress(TypeError, UnsupportedValue):  # a filter may yet take it out
            raws[place] = encode_message(message)
    return max((each.found_in(raws) for each in windows), key=len)


def _filtered(filter_: Filter | None, messages: Iterable[Any]) -> list[Any]:
    return _listed(messages) if filter_ is None else _listed(filter_(_listed(messages)))

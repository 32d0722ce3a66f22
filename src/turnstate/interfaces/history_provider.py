"""`ChatHistoryProvider`: history read before an agent is invoked, and stored after it."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from turnstate.format.codec import decode, encode
from turnstate.format.scalars import MarkedDict
from turnstate.history.budget import Budget, CountTokens
from turnstate.history.notes import PROVIDED, STARTS, Starts
from turnstate.history.reader import Reader
from turnstate.history.window import Window, choose_window
from turnstate.turn.history import History, SyncHistory, encode_messages, require_several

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
    _budget = Budget(None, None, None)
    _provide_filter: Filter | None = None
    _store_request_filter: Filter | None = None
    _store_response_filter: Filter | None = None

    def __init__(
        self,
        *,
        max_messages: int | None = None,
        max_tokens: int | None = None,
        count_tokens: CountTokens | None = None,
        provide_filter: Filter | None = None,
        store_request_filter: Filter | None = None,
        store_response_filter: Filter | None = None,
    ) -> None:
        self._budget = Budget(max_messages, max_tokens, count_tokens)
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
        provided = await self.provide_chat_history(InvokingContext(context.turn, request))
        history = encode_messages(_filtered(self._provide_filter, provided))
        window = await self._window_over(context.turn, history, encode_messages(request))
        origin = _origin(context.turn)
        return [
            item.message if item.position >= len(history) else _marked(item.message, origin)
            for item in window.front + window.body
        ]

    async def invoked_core(self, context: InvokedContext) -> None:
        if context.exception is not None:
            return
        new = _new(context.turn, context.request_messages)
        requests = _filtered(self._store_request_filter, new)
        responses = _filtered(self._store_response_filter, context.response_messages)
        await self.store_chat_history(InvokedContext(context.turn, requests, responses))

    async def provide_chat_history(self, context: InvokingContext) -> list[Any]:
        """The stored messages that fit beside the request, oldest first.

        They are not repaired yet, since the request may bring an open call's result.
        """
        request = encode_messages(context.request_messages)

        async def stored_part(reader: Reader) -> list[Any]:
            window = await choose_window(reader.followed_by(request), self._budget)
            items = window.front + window.stored
            return [item.message for item in items if item.position < reader.stored]

        return await _history_of(context.turn).reading(stored_part)

    async def store_chat_history(self, context: InvokedContext) -> None:
        """Add the requests and then the responses: all of them, or none."""
        context.turn.history.extend([*context.request_messages, *context.response_messages])

    async def _window_over(self, turn: Any, history: list[bytes], request: list[bytes]) -> Window:
        """The start that it takes is kept for as long as the provided list only grows."""
        timeline, raws = _history_of(turn).timeline(), history + request
        reader = Reader(None, (), raws)
        length, checksum, starts = decode(raw) if (raw := timeline.note(PROVIDED)) else (0, 0, b"")
        if starts and checksum == _checksum(history[:length]):
            reader.set_note(STARTS, starts, quiet=True)
        elif (loop := await reader.loop_start(await reader.lead())) is not None:
            # Find the start that this loop's thinking was signed under.
            await choose_window(reader.followed_by(raws[: loop + 1]), self._budget)
        window = await choose_window(reader, self._budget)
        starts = reader.note(STARTS)
        trimmed = Starts.load(starts).first_move is not None
        note = encode([len(history), _checksum(history), starts]) if trimmed else None
        timeline.set_note(PROVIDED, note, quiet=True)
        return window


def _checksum(raws: list[bytes]) -> int:
    return zlib.crc32(b"".join(raws))


def _history_of(turn: Any) -> History:
    history: History | SyncHistory = turn.history
    return history.asynchronous if isinstance(history, SyncHistory) else history


def _listed(messages: Iterable[Any]) -> list[Any]:
    require_several(messages)
    return list(messages)


def _origin(turn: Any) -> object:
    """Which history this is. What another one provided is new here, as in a handoff."""
    transaction = getattr(turn, "transaction", None)
    if transaction is None:
        return getattr(turn, "conversation_id", None)
    return transaction.origin, transaction.conversation


def _marked(message: dict[str, Any], origin: object) -> MarkedDict:
    """The mark survives a copy, and is never sent."""
    marked = MarkedDict(message)
    marked.origin = origin
    return marked


def _new(turn: Any, messages: Iterable[Any]) -> list[Any]:
    origin = _origin(turn)
    return [m for m in _listed(messages) if not (type(m) is MarkedDict and m.origin == origin)]


def _filtered(filter_: Filter | None, messages: Iterable[Any]) -> list[Any]:
    return _listed(messages) if filter_ is None else _listed(filter_(_listed(messages)))

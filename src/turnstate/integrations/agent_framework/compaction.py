"""Runs a `CompactionProvider`'s `after_strategy`, which looks for messages in session state only.

The history stays as it was said. What each pass changed is derived from it, so that a summary goes
with any message before it, whoever's turn made the summary.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from agent_framework import (
    EXCLUDED_KEY,
    GROUP_ANNOTATION_KEY,
    SUMMARY_OF_MESSAGE_IDS_KEY,
    AgentSession,
    CompactionProvider,
    ContextProvider,
    InMemoryHistoryProvider,
    Message,
)

from turnstate import History
from turnstate.integrations.agent_framework.dumping import dump_message

Data = dict[str, Any]
Strategy = Callable[[list[Message]], Awaitable[None]]

_NAME = "agent_framework/"
MARKS = {"message_id", "additional_properties"}
# A strategy works these out again when they are missing, and one summary changes them for all.
_GROUPING = ("id", "kind", "index", "has_reasoning", "token_count", "token_count_basis")


class AfterRun(ContextProvider):
    """Stands beside a `CompactionProvider`, so that the agent calls it at the same moments."""

    after_run_once_per_turn = True

    def __init__(
        self,
        provider: CompactionProvider,
        compact: Callable[[str | None, Strategy], Awaitable[None]],
    ) -> None:
        super().__init__(provider.source_id)
        self.provider, self._compact = provider, compact

    async def after_run(self, *, agent: Any, session: Any, context: Any, state: Any) -> None:
        async def strategy(messages: list[Message]) -> None:
            lent = AgentSession(session_id=context.session_id)
            lent.state[self.provider.history_source_id] = {"messages": messages}
            await CompactionProvider.after_run(
                self.provider, agent=agent, session=lent, context=context, state=state
            )

        if self.provider.after_strategy is not None:
            await self._compact(context.session_id, strategy)


def unserved(providers: Sequence[ContextProvider], source_id: str) -> list[CompactionProvider]:
    """Those with no `AfterRun` yet that name this history, or by default one that is not there."""
    default = InMemoryHistoryProvider.DEFAULT_SOURCE_ID
    names = {source_id} | ({default} - {provider.source_id for provider in providers})
    served = [provider.provider for provider in providers if isinstance(provider, AfterRun)]
    return [
        provider
        for provider in providers
        if isinstance(provider, CompactionProvider)
        and provider.history_source_id in names
        and provider not in served
    ]


def compacted(messages: list[Data], derived: Mapping[str, Any]) -> list[Data]:
    """The messages as the passes so far have left them."""
    shown: list[Data] = []
    done = 0
    for name in _passes(derived):
        covers, marks, order = derived[name]
        if covers > len(messages):  # another task of this turn made it meanwhile
            break
        shown += messages[done:covers]
        for index, mark in marks:
            shown[index] = shown[index] | mark
        earlier, shown, done = shown, [], covers
        for piece in order:
            shown += [piece] if isinstance(piece, dict) else earlier[piece[0] : piece[1]]
    return shown + messages[done:]


async def compact(history: History, covers: int, shown: list[Message], strategy: Strategy) -> None:
    """Run a pass over what the first `covers` messages show as, and record what it changes."""
    number = len(_passes(history.derived()))
    before, messages = list(map(_lasting, shown)), list(shown)
    await strategy(messages)
    places = {id(message): index for index, message in enumerate(shown)}
    marks: list[Any] = []
    order: list[Any] = []
    for message in messages:
        now, index = _lasting(message), places.get(id(message))
        mark = {field: now.get(field) for field in sorted(MARKS)}
        if index is None or now | mark != before[index] | mark:
            order.append(now)
            continue
        if now != before[index]:
            marks.append([index, mark])
        if order and isinstance(order[-1], list) and order[-1][1] == index:
            order[-1][1] += 1
        else:
            order.append([index, index + 1])
    if shown and (marks or order != [[0, len(shown)]]):
        history.derive(f"{_NAME}{number:09}", [covers, marks, order], covers=covers)


def is_summary(message: Data) -> bool:
    group = message.get("additional_properties", {}).get(GROUP_ANNOTATION_KEY, ())
    return SUMMARY_OF_MESSAGE_IDS_KEY in group


def _passes(derived: Mapping[str, Any]) -> list[str]:
    return sorted(name for name in derived if name.startswith(_NAME))


def _lasting(message: Message) -> Data:
    data = dump_message(message)
    properties = data.setdefault("additional_properties", {})
    group = properties.pop(GROUP_ANNOTATION_KEY, {})
    if links := {key: value for key, value in group.items() if key not in _GROUPING}:
        properties[GROUP_ANNOTATION_KEY] = links
    if not properties.get(EXCLUDED_KEY):
        properties.pop(EXCLUDED_KEY, None)
    return data

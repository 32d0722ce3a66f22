"""Puts each result beside its call, and gives each call a result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from turnstate.history import formats, steps, tidying, translation
from turnstate.history.formats.format import Format, ProviderFormat
from turnstate.history.item import Item, Tool, new_items, remembered
from turnstate.history.memo import Memo
from turnstate.history.tree import found_at

INTERRUPTED = "interrupted, outcome unknown"
RUNNING = "still running"

Stray = tuple[int, int]
"""A result that is not in its call's step: its message's position, and which of its results."""


@dataclass(slots=True, eq=False)
class Block:
    """What a window holds all of or none of: a user's message, or a step. It is valid by itself."""

    position: int
    items: list[Item]
    opens: bool  # an exchange


@dataclass(slots=True)
class _Settled:
    """Blocks that needed no repair, and that no later message can change."""

    items: list[Item]  # theirs as stored, and then the one that starts the next block
    blocks: list[Block]
    size: int


_NONE_SETTLED = _Settled([], [], 0)
_settled: Memo[_Settled] = Memo(16 * 1024 * 1024)
_SIZE, _UNTIDY = attrgetter("size"), attrgetter("untidy")


class Repair:
    """Makes blocks of the runs of messages that a window holds, which it is given in order."""

    def __init__(
        self, dialect: Format, target: ProviderFormat | None, calls: Mapping[Stray, Item | None]
    ) -> None:
        """`calls` has the message that asked for each stray result, or `None` if none did."""
        self._dialect, self._target, self._calls = dialect, target, calls
        self._running: list[tuple[int, Tool]] = []
        self.blocks: list[Block] = []
        self.unknown: dict[Stray, Item] = {}  # those that `calls` must have for this to be right

    def add(self, items: list[Item], first: int, is_newest: bool) -> None:
        """Goes on from the blocks that an earlier window found settled in these same messages."""
        earlier, key = len(self.blocks), (first, self._dialect, self._target, *items[:3])
        settled, _ = _settled.get(key)
        if settled is None or items[: len(settled.items)] != settled.items:
            settled = _NONE_SETTLED
        done = max(len(settled.items) - 1, 0)
        self.blocks += settled.blocks
        last_sound = self._add(items[done:], first + done, is_newest)
        if last_sound and not self._dialect.after_results:
            stop = last_sound[0] - first + 1
            size = settled.size + sum(map(_SIZE, items[len(settled.items) : stop]))
            _settled.put(
                key, _Settled(items[:stop], self.blocks[earlier : last_sound[1]], size), size
            )
        if is_newest and items and self.blocks:
            self._end_on_user(items[-1])
        if self._dialect.after_results:
            self._part_results_from_users(earlier)

    def _add(self, items: list[Item], first: int, is_newest: bool) -> tuple[int, int] | None:
        """Returns the position and index of the last block before which nothing can change."""
        positions: Sequence[int] = range(first, first + len(items))
        is_sound, last_sound = not self._running, None
        if any(map(_UNTIDY, items)):
            stored, (items, positions) = items, tidying.tidy(items, positions, self._dialect)
            is_sound &= items == stored and not any(item.server_calls for item in items)
        blocks, earlier = self.blocks, len(self.blocks)
        for start, stop, orderly in steps.divide(items, is_newest):
            run = stored = items[start:stop]
            if not orderly:
                run = self._mended(run, positions[start:stop], is_newest and stop == len(items))
                is_sound &= run is stored and not self._running and _is_answered(run)
                if not run:
                    continue
            kind = run[0].kind
            starts_one = kind == "user" or (kind == "model" and not run[0].follows)
            if starts_one and is_sound and start and not run[0].untidy:
                last_sound = positions[start], len(blocks)
            if starts_one or len(blocks) == earlier or not _belongs(run[0], blocks[-1]):
                blocks.append(Block(positions[start], run, kind == "user"))
            else:
                blocks[-1].items += run
        return last_sound

    def _end_on_user(self, last: Item) -> None:
        """Where a user message of nothing but a stray result was left out."""
        if last.results and last.format.results_key and self.blocks[-1].items[-1].kind == "model":
            self.blocks[-1].items += tidying.user_message(tidying.NOTHING_SAID, last.format)

    def _part_results_from_users(self, first: int) -> None:
        last: tuple[Block, Item] | None = None
        for block in self.blocks[first:]:
            items, block.items = block.items, []
            for item in items:
                if last and last[1].results and item.kind == "user":
                    last[0].items += new_items([self._dialect.after_results])
                block.items.append(item)
                last = block, item

    def _mended(self, run: list[Item], positions: Sequence[int], is_last: bool) -> list[Item]:
        if self._target is None and not all(
            item.format.repaired for item in run if item.uses_tools
        ):
            return run
        calls = [(n, call) for n, item in enumerate(run) for call in item.calls]
        waiting: list[tuple[int, Tool]] = []
        answers: dict[tuple[int, Tool], tuple[int, Tool]] = {}
        updates: list[tuple[int, Tool]] = []  # for calls that earlier results left open
        late: list[Item] = []
        is_sound = True
        for n, item in enumerate(run):
            waiting += [(n, call) for call in item.calls]
            for nth, result in enumerate(item.results):
                if call := steps.take(waiting, result):
                    answers[call] = n, result
                    is_sound &= _suits(result, call[1])
                elif self._is_native(item) and (call := steps.take(self._running, result)):
                    updates.append((n, result))
                else:
                    late += self._with_its_call(item, result, (positions[n], nth))
                    is_sound = False
                if call and result.runs_on:
                    self._running.append(call)

        repeats = _repeats(calls)
        # A program that has called a tool is paused, and its output can only come in the reply.
        is_paused = is_last and any(item.follows and item.calls for item in run)
        missing = []
        for each in waiting:
            item = run[each[0]]
            if each[1].runs_on and self._is_native(item):
                self._running.append(each)
            elif each not in repeats and (item.follows or not is_paused or self._target):
                missing.append(each)
        if is_sound and not missing and not repeats and _is_in_order(run, self._is_native(run[0])):
            return run
        return _rebuilt(run, calls, answers, updates, missing, repeats, late)

    def _is_native(self, item: Item) -> bool:
        return self._target is None or self._target.name in item.fits

    def _with_its_call(self, item: Item, result: Tool, stray: Stray) -> list[Item]:
        if stray not in self._calls:
            self.unknown[stray] = item
        elif asker := self._calls[stray]:
            for call in asker.calls:
                if result.answers(call):
                    if result.runs_on:
                        self._running.append((0, call))
                    return _pair(asker, call, item, result)
        return []


def _belongs(item: Item, block: Block) -> bool:
    """Whether what is no step of its own goes with this block."""
    if item.kind == "system":
        return not all(each.kind == "system" for each in block.items[-3:])
    if block.opens or (item.kind == "results" and item.format.repaired):
        return False
    # Unknown shapes may be calls and results, so a run of them is cut where it starts to repeat.
    loose = [each.shape for each in block.items[-steps.REACH :] if each.kind == item.kind]
    return len(loose) < steps.REACH and not (item.shape and loose[:1] == [item.shape])


def _is_answered(run: list[Item]) -> bool:
    return sum(len(item.calls) - len(item.results) for item in run) == 0


def _suits(result: Tool, call: Tool) -> bool:
    """Whether the call's provider takes this result as it is."""
    if call.format is formats.OLLAMA or not call.format.repaired:
        return result.format in (call.format, formats.CHAT)
    return result.format.name == call.format.name


def _repeats(calls: list[tuple[int, Tool]]) -> list[tuple[int, Tool]]:
    seen: set[str | None] = set()
    found = []
    for each in calls:
        if each[1].id and each[1].id in seen and each[1].format.unique_call_ids:
            found.append(each)
        seen.add(each[1].id)
    return found


def _is_in_order(run: list[Item], is_native: bool) -> bool:
    answering = [n for n, item in enumerate(run) if item.results]
    if not answering:
        return True
    format_, last = run[answering[0]].format, answering[-1]
    if is_native and not format_.results_adjacent:
        return all(item.kind != "user" for item in run[:last])
    if any(item.kind == "model" for item in run[answering[0] :]):
        return False
    if format_.results_together and len(answering) > 1:
        return False
    if format_.results_first and not (
        run[last].results_lead and not any(item.has_more for item in run[:last])
    ):
        return False
    return all(item.kind in ("model", "results") for item in run[:last])


def _rebuilt(
    run: list[Item],
    calls: list[tuple[int, Tool]],
    answers: dict[tuple[int, Tool], tuple[int, Tool]],
    updates: list[tuple[int, Tool]],
    missing: list[tuple[int, Tool]],
    repeats: list[tuple[int, Tool]],
    late: list[Item],
) -> list[Item]:
    """The model's messages, their results, results that came late, and all else."""
    results: list[Item] = []
    again: list[Item] = []
    for each in calls:
        asker, call = run[each[0]], each[1]
        if each in answers:
            answer, result = run[answers[each][0]], answers[each][1]
            if each not in repeats:
                results += _answer(asker, call, answer, result)
            elif _answer(asker, call, answer, result)[0].key not in [r.key for r in results]:
                again += _pair(asker, call, answer, result)  # across steps, an id may repeat
        elif each in missing:
            results += _stand_in([asker], call.part)
    for n, result in updates:
        results += tidying.only([run[n]], frozenset([result.part]))
    if results and (key := results[0].format.results_key):
        results = list(tidying.joined(results, key))

    said: list[Item] = []
    others: list[Item] = []
    for n, item in enumerate(run):
        if item.kind == "model":
            said += tidying.without([item], frozenset(c.part for at, c in repeats if at == n))
        elif item.results:
            if item.has_more:
                others += tidying.without([item], frozenset(r.part for r in item.results))
        elif item.kind == "other" and any(each.kind == "model" for each in run[n:]):
            said.append(item)
        else:
            others.append(item)
    return said + results + again + late + others


def _answer(asker: Item, call: Tool, answer: Item, result: Tool) -> Sequence[Item]:
    if _suits(result, call) or not isinstance(call.format, ProviderFormat):
        return tidying.only([answer], frozenset([result.part]))
    return translation.as_answer([answer], result.part, call)


def _pair(asker: Item, call: Tool, answer: Item, result: Tool) -> list[Item]:
    """A step of one call and its result, which can stand anywhere."""
    alone = tidying.only([asker], frozenset([call.part]))
    return [*tidying.detached(alone), *_answer(asker, call, answer, result)] if alone else []


@remembered
def _stand_in(items: Sequence[Item], part: int) -> Sequence[Item]:
    message, reading = items[0].open()
    call = reading.parts[part]
    text = RUNNING if call.outcome == "running" else INTERRUPTED
    return new_items([reading.format.stand_in(call, found_at(message, call.path), text)])

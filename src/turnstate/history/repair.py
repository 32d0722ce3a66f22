"""Makes a run of messages valid for its provider, and divides it into exchanges."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from turnstate.history import formats
from turnstate.history.formats import anthropic
from turnstate.history.formats.item import Item, Pairing, Tool


@dataclass(slots=True)
class _Step:
    """Calls that the model made together, and what became of them. Indexes are into the items."""

    pairing: Pairing
    end: int  # the model's last message of this step
    calls: list[Tool] = field(default_factory=list)
    answers: dict[int, tuple[int, Tool]] = field(default_factory=dict)  # by index into `calls`
    displaced: bool = False  # a result is not where the provider wants it


def repair(items: list[Item], lead: list[Item]) -> tuple[list[list[Item]], bool]:
    """Valid exchanges, and whether they hold just `items`, unchanged.

    The first list is what precedes the first exchange, and is mostly empty.
    """
    if exchanges := _divide_if_orderly(items):
        return exchanges, True
    tidied = formats.tidy(items, lead)
    steps, orphans = _pair(tidied)
    broken = [step for step in steps if step.displaced or len(step.answers) < len(step.calls)]
    if not broken and not orphans:
        return _divide(tidied, set()), tidied is items or _same(tidied, items)
    return _divide(*_mend(tidied, broken, orphans)), False


def in_signed_loop(exchange: list[Item]) -> bool:
    """Whether the model is in the middle of a tool loop that has signed thinking."""
    for item in reversed(exchange):
        if item.kind == "model":
            goes_on = bool(item.calls) or anthropic.awaits_server_tool(item)
            return goes_on and any(item.signed for item in exchange)
    return False


def without_thinking(items: list[Item], before: int) -> list[Item]:
    kept = []
    for item in items:
        if not item.signed or item.position >= before:
            kept.append(item)
        elif message := anthropic.without_thinking(item.message):
            kept.append(replace(item, message=message, signed=False))
    return kept


def _divide_if_orderly(items: list[Item]) -> list[list[Item]] | None:
    """The usual case in one pass: nothing to tidy, and results right after their calls, in turn."""
    exchanges: list[list[Item]] = [[]]
    pairing = None
    unanswered: list[Tool] = []
    for item in items:
        if item.untidy:
            return None
        if item.results:
            if item.pairing is not pairing or (
                pairing is anthropic.PAIRING and len(item.message["content"]) > len(item.results)
            ):
                return None
            for result in item.results:
                if not unanswered or unanswered.pop()[:2] != result[:2]:  # the id and the name
                    return None
        elif unanswered:
            return None
        elif item.calls:
            pairing, unanswered = item.pairing, list(reversed(item.calls))
        elif item.kind == "user":
            exchanges.append([])
        exchanges[-1].append(item)
    return None if unanswered else exchanges


def _same(these: list[Item], those: list[Item]) -> bool:
    return len(these) == len(those) and all(a is b for a, b in zip(these, those, strict=True))


def _pair(items: list[Item]) -> tuple[list[_Step], list[tuple[int, Tool]]]:
    """Ids repeat in a conversation, so a result goes to the latest step that waits for it."""
    steps: list[_Step] = []
    orphans: list[tuple[int, Tool]] = []
    waiting: dict[str | None, list[tuple[_Step, int]]] = defaultdict(list)
    step = None  # the step that a model message would now join
    last_user = last_break = -1  # a break is anything but results

    for index, item in enumerate(items):
        if item.kind != "results":
            last_break = index
            if item.kind == "user":
                last_user = index
            if step and item.kind == "model" and step.pairing.joins_neighbours:
                step.end = index
            else:
                step = None
            if item.calls and item.pairing:
                if step is None or step.pairing is not item.pairing:
                    step = _Step(item.pairing, index)
                    steps.append(step)
                for call in item.calls:
                    waiting[call.name or call.id].append((step, len(step.calls)))
                    step.calls.append(call)
            continue

        step = None
        leading, more = _layout(item)
        for result in item.results:
            found = _take(waiting[result.name or result.id], result, item.pairing)
            if found is None:
                orphans.append((index, result))
                continue
            asked, number = found
            asked.answers[number] = (index, result)
            if not leading or (last_break if asked.pairing.adjacent else last_user) > asked.end:
                asked.displaced = True
        if more:
            last_break = index
    return steps, orphans


def _layout(item: Item) -> tuple[bool, bool]:
    """Whether a message's results come first, where that matters, and whether it holds more."""
    if item.pairing is not anthropic.PAIRING:
        return True, False
    blocks = item.message["content"]
    leading = blocks[len(item.results) - 1] is item.results[-1].body
    return leading, len(blocks) > len(item.results)


def _take(
    waiting: list[tuple[_Step, int]], result: Tool, pairing: Pairing | None
) -> tuple[_Step, int] | None:
    chosen = None
    for at in range(len(waiting) - 1, -1, -1):
        step, number = waiting[at]
        if chosen is not None and step is not waiting[chosen][0]:
            break
        call_id = step.calls[number].id
        if step.pairing is pairing and (not call_id or not result.id or call_id == result.id):
            chosen = at
    return None if chosen is None else waiting.pop(chosen)


def _mend(
    items: list[Item], broken: list[_Step], orphans: list[tuple[int, Tool]]
) -> tuple[list[Item], set[int]]:
    """The items with every result beside its call, and the positions at which a call is open."""
    taken: dict[int, set[int]] = defaultdict(set)
    for index, result in [*orphans, *(a for step in broken for a in step.answers.values())]:
        taken[index].add(id(result.body))
    ending = {step.end: step for step in broken}
    last_spoke = max((n for n, item in enumerate(items) if item.kind == "model"), default=-1)

    mended: list[Item] = []
    inside: set[int] = set()
    open_until = answered_at = -1
    for index, item in enumerate(items):
        if index <= open_until:
            inside.add(item.position)
        if index < answered_at and item.signed and index != last_spoke:
            # It was signed while a stand-in stood where the late result now is.
            kept = without_thinking([item], item.position + 1)
        else:
            kept = [item]
        mended += _remainder(item, taken[index]) if index in taken else kept
        if step := ending.get(index):
            mended += _answers(step, items)
            answered_at = max([answered_at, *(at for at, _ in step.answers.values())])
            # A call may still be running until the model has gone on without it.
            running = index == last_spoke and len(step.answers) < len(step.calls)
            open_until = len(items) if running else answered_at
    return mended, inside


def _remainder(item: Item, taken: set[int]) -> list[Item]:
    key = item.pairing and item.pairing.pieces
    pieces = [piece for piece in item.message[key] if id(piece) not in taken] if key else []
    if not key or not pieces:
        return []
    rest = formats.read({**item.message, key: pieces})
    rest.position = item.position
    return [rest]


def _answers(step: _Step, items: list[Item]) -> list[Item]:
    answers = []
    for number, call in enumerate(step.calls):
        index, result = step.answers.get(number, (step.end, None))
        body = result.body if result else step.pairing.interrupted(call.body)
        answers.append(Item(body, "results", step.pairing, position=items[index].position))
    if step.pairing.pieces is None:
        return answers
    message = {"role": "user", step.pairing.pieces: [answer.message for answer in answers]}
    position = max(answer.position for answer in answers)
    return [Item(message, "results", step.pairing, position=position)]


def _divide(items: list[Item], inside: set[int]) -> list[list[Item]]:
    exchanges: list[list[Item]] = [[]]
    for item in items:
        if item.kind == "user" and item.position not in inside:
            exchanges.append([item])
        else:
            exchanges[-1].append(item)
    return exchanges

"""An agenda's items as the named values that an export has, each with its payload and steps."""

from collections.abc import Iterable
from typing import Any, get_args

from turnstate.arguments import checked_id, optional_id
from turnstate.backends.contract import Document, Load, Span, Write
from turnstate.format import layout
from turnstate.format.agenda.agenda import Agenda
from turnstate.format.agenda.excerpt import ITEMS, Excerpt
from turnstate.format.codec import decode, encode, split_version
from turnstate.format.envelope import Envelope
from turnstate.format.item import Body, Item, ItemKind, StepRecord
from turnstate.format.records import new_stamp

EVERYTHING = Span(ITEMS.low, layout.kind_span(layout.STEP).high)

_PLAIN: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["time", "due", "number", "expires", "attempts", "lead"], (int,)),
    **dict.fromkeys(["has_own_id", "is_queued", "is_parked", "has_begun"], (bool,)),
    **dict.fromkeys(["user", "key", "by", "error"], (str, type(None))),
    "kind": (str,),
    "id": (str,),
    "who": (list,),
    "batch": (list, type(None)),
}
_DEFAULTS: dict[str, Any] = Item._field_defaults | {"who": []}


def values(envelope: Envelope, document: Document, user: str | None = None) -> dict[bytes, bytes]:
    """Of a document that was read with `EVERYTHING`: all its items, or those of one user."""
    agenda = Agenda(Excerpt.of(envelope, Load(document.name, [EVERYTHING]), document), 0, None)
    found = {}
    for item in agenda.scan(ITEMS, len(document.cells)):
        if user in (None, item.user):
            [body], steps = agenda.bodies([item]), agenda.steps(item)
            item = _at_rest(item._replace(who=list(item.who)))
            fields = {name: getattr(item, name) for name in _PLAIN}
            value = {n: held for n, held in fields.items() if (n, held) not in _DEFAULTS.items()}
            value |= {name: decode(raw) for name, raw in body._asdict().items() if raw is not None}
            if steps:
                value["steps"] = list(map(_step_value, steps))
            found[layout.state_key(layout.QUEUE, f"{item.number:012}")] = encode(value)
    return found


def _at_rest(item: Item) -> Item:
    """Nothing is under way where it is restored, and a reply may have gone out meanwhile."""
    if item.kind == "reply" and not item.is_parked:
        return item._replace(is_queued=False, is_parked=True, due=0, error="Restored", batch=None)
    return item._replace(due=0) if item.claim else item


def _step_value(step: StepRecord) -> dict[str, Any]:
    result = {} if step.result is None else {"result": decode(split_version(step.result)[1])}
    return {"name": step.name, "arguments": step.arguments.hex(), **result}


def parsed(name: bytes, raw: bytes) -> tuple[Item, Body, list[StepRecord]]:
    """Raises `ValueError` unless this is an item for the agenda of that name."""
    try:
        value: Any = dict(decode(raw))
        item = Item(**{n: value.get(n) for n in _PLAIN if n in value or n == "user"})
        is_sound = all(type(value[n]) in kinds for n, kinds in _PLAIN.items() if n in value)
        numbers = [*(getattr(item, n) for n in _PLAIN if _PLAIN[n] == (int,)), *(item.batch or ())]
        is_sound &= all(type(each) is int and 0 <= each < 2**58 for each in numbers)
        for text in (item.id, *item.who, *filter(None, [item.by, item.key])):
            is_sound &= checked_id(text, "id") == text
        optional_id(item.user, "user id")
        body = Body(*(encode(value[n]) if n in value else None for n in Body._fields))
        steps = [
            StepRecord(
                checked_id(step["name"], "name"),
                bytes.fromhex(step["arguments"]),
                encode(step["result"]) if "result" in step else None,
            )
            for step in value.get("steps", ())
        ]
    except (TypeError, KeyError, ValueError):
        is_sound = False
    if not (is_sound and item.number and _has_a_place(item, name)):
        raise ValueError("Its 'value' is not such an item of work.")
    return _at_rest(item), body, steps


def _has_a_place(item: Item, name: bytes) -> bool:
    if item.kind not in get_args(ItemKind) or (item.kind == "reply") != (name[:1] == layout.OUTBOX):
        return False
    if item.kind in ("question", "turn", "gone"):
        return not (item.is_queued or item.is_parked) and (item.kind == "question" or not item.due)
    return item.is_queued != item.is_parked or (
        item.kind == "timer" and not item.is_queued and item.due > 0
    )


def written(envelope: Envelope, raws: Iterable[bytes]) -> Write:
    """A new agenda with these items."""
    agenda = Agenda(Excerpt(envelope), 0, None)  # at time 0, so that nothing has expired yet
    for raw in raws:
        item, body, steps = parsed(envelope.document, raw)
        item = agenda.add(item, body)
        for step in steps:
            item = agenda.add_step(item, step)
    agenda.close()
    return agenda.write(new_stamp())[0]

"""Makes the change between two states of a graph on a third, without its reducers."""

from collections import Counter
from typing import Any

from langchain_core.messages import BaseMessage

from turnstate.integrations.langgraph.objects import Objects
from turnstate.integrations.langgraph.outlines import NO_CHANCE
from turnstate.integrations.langgraph.values import GONE


def changed_state(*states: dict[str, Any], objects: Objects, adding: bool) -> dict[str, Any]:
    """Each channel by itself."""
    values = {}
    for name in {name: None for state in states for name in state}:
        old, new, onto = (state.get(name, GONE) for state in states)
        values[name] = changed(old, new, onto, objects, adding=adding)
    return {name: value for name, value in values.items() if value is not GONE}


def changed(old: Any, new: Any, onto: Any, objects: Objects, *, adding: bool) -> Any:
    """`onto`, changed as `old` was to `new`. Unless `adding`, what others did since prevails."""
    if repr(old) == repr(new):
        return onto
    if repr(old) == repr(onto):
        return new
    if {type(old), type(new)} <= {type(onto), type(GONE)}:
        if whole := objects.take_apart(onto):
            old, new = ((objects.take_apart(each) or [{}])[-1] for each in (old, new))
            fields = _dict(old, new, whole[2], objects, adding=adding)
            return objects.assemble(whole[0], whole[1], whole[2] | fields)
        before, after = (() if each is GONE else each for each in (old, new))
        if isinstance(onto, str) and not adding:
            return _without_end(before or "", after or "", onto)
        if isinstance(onto, dict):
            return _dict(dict(before), dict(after), onto, objects, adding=adding)
        if isinstance(onto, set):
            return onto - (set(before) - set(after)) | (
                set(after) - set(before) if adding else set()
            )
        if isinstance(onto, list | tuple):
            return type(onto)(_list(before, after, [*onto], adding=adding))
    return new if adding else onto


def _without_end(grown: str, start: str, text: str) -> str:
    """`text` without what `start` grew by, if it is a text that grows, as with `operator.add`."""
    is_sure = start or (len(grown) >= NO_CHANCE and text.startswith(grown))
    grows = is_sure and grown.startswith(start)
    place = text.rfind(end := grown[len(start) :], 0, len(grown))
    return text[:place] + text[place + len(end) :] if grows and place >= 0 else text


def _dict(old: Any, new: Any, onto: Any, objects: Objects, *, adding: bool) -> Any:
    result = onto.copy()
    # If a text or number in it was replaced since, those that are equal may be so by chance.
    is_replaced = any(
        type(item) in (str, int, float) and item not in (onto.get(key), new.get(key))
        for key, item in old.items()
    )
    for key in {**old, **new}:
        before, after, now = (each.get(key, GONE) for each in (old, new, onto))
        item = changed(before, after, now, objects, adding=adding)
        if item is not GONE:
            result[key] = item
        elif adding or not is_replaced:
            result.pop(key, None)
    return result


def _list(old: Any, new: Any, onto: list[Any], *, adding: bool) -> list[Any]:
    places: dict[str, list[int]] = {}
    for place, item in enumerate(onto):
        places.setdefault(_identity(item), []).append(place)
    gone = set()
    for place, item in _beyond(old, new):
        if equal := places.get(_identity(item)):
            gone.add(nearest := min(equal, key=lambda other: abs(other - place)))
            equal.remove(nearest)
    kept = [item for place, item in enumerate(onto) if place not in gone]
    return kept + [item for _, item in _beyond(new, old) if adding]


def _beyond(items: Any, others: Any) -> list[tuple[int, Any]]:
    """The items that `others` lacks, with their places."""
    left = Counter(map(_identity, others))
    found = []
    for place, item in enumerate(items):
        left[identity := _identity(item)] -= 1
        if left[identity] < 0:
            found.append((place, item))
    return found


def _identity(item: Any) -> str:
    return item.id if isinstance(item, BaseMessage) and item.id else repr(item)

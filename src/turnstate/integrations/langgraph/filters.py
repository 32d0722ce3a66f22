"""What LangGraph's store operations mean by a filter on values, and a condition on namespaces."""

import operator
from collections.abc import Callable
from typing import Any

from langgraph.store.base import MatchCondition

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_EQUALITIES: dict[str, Callable[[Any, Any], Any]] = {"$eq": operator.eq, "$ne": operator.ne}


def passes(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if any(str(key).startswith("$") for key in wanted):
            return all(_holds(value, name, bound) for name, bound in wanted.items())
        return isinstance(value, dict) and all(passes(value.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list | tuple):
        is_alike = isinstance(value, list | tuple) and len(value) == len(wanted)
        return is_alike and all(map(passes, value, wanted))
    return bool(value == wanted)


def _holds(value: Any, name: str, bound: Any) -> bool:
    if name in _EQUALITIES:
        return bool(_EQUALITIES[name](value, bound))
    if name not in _ORDERS:
        raise ValueError(f"A filter cannot have the operator {name!r}.")
    try:
        return bool(_ORDERS[name](float(value) if isinstance(bound, int | float) else value, bound))
    except (TypeError, ValueError):  # as for an item that lacks the field
        return False


def meets(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    if condition.match_type not in ("prefix", "suffix"):
        raise ValueError(f"A match is by prefix or suffix, not {condition.match_type!r}.")
    size = len(condition.path)
    end = namespace[:size] if condition.match_type == "prefix" else namespace[::-1][:size][::-1]
    return len(end) == size and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, end, strict=True)
    )

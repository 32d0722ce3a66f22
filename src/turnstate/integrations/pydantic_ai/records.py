"""A `ConversationRecord` as data, and the parts of it that are some user's words."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.conversation_store import ConversationRecord

Data = dict[str, Any]

RECORD = TypeAdapter(ConversationRecord)
WAITING = "deferred_tool_requests"
_LEFT_WAITING = "branch_deferred_tool_requests"


def as_data(record: ConversationRecord) -> Data:
    return dict(RECORD.dump_python(record, mode="json", exclude={"conversation_id"}))


def words_of(data: Data) -> Data:
    """By label. Deferred calls are the same value on the current branch and on one that is left."""
    words = {field: data[field] for field in ("title", WAITING) if data.get(field) is not None}
    words |= {f"{_LEFT_WAITING}/{tip}": calls for tip, calls in data.get(_LEFT_WAITING, {}).items()}
    return words | {f"metadata/{k}": {k: v} for k, v in (data.get("metadata") or {}).items()}


def without(data: Data, labels: Collection[str]) -> Data:
    rest: Data = {field: None if field in labels else value for field, value in data.items()}
    for field in (_LEFT_WAITING, "metadata"):
        if rest[field]:
            rest[field] = {k: v for k, v in rest[field].items() if f"{field}/{k}" not in labels}
    return rest


def with_words(data: Data, words: Mapping[str, Any]) -> Data:
    whole = dict(data)
    for label, value in words.items():
        field, slash, key = label.partition("/")
        if slash:
            value = whole[field] | (value if field == "metadata" else {key: value})
        whole[field] = value
    return whole

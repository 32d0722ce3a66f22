"""Reads a conversation of ChatGPT's export: a tree, of which the current branch is taken."""

from typing import Any

from turnstate.cli.importing.entries import time_of
from turnstate.cli.importing.talk import Talk, as_text
from turnstate.history.tree import fields
from turnstate.operate.backfill import Refused

_WORDS = (
    *("user_profile", "user_instructions", "model_set_context"),
    *("title", "url", "summary", "text", "result", "content"),
)


def read(row: dict[str, Any]) -> Talk:
    talk = Talk()
    talk.now = time_of(row.get("create_time"))
    for message in _branch(row):
        talk.now = time_of(message.get("create_time")) or talk.now
        _add(talk, message)
    talk.end_thinking()
    return talk


def _branch(row: dict[str, Any]) -> list[dict[str, Any]]:
    """Edited questions and regenerated answers are on the others."""
    nodes = row["mapping"]
    if not isinstance(nodes, dict):
        raise Refused('"mapping" must be an object.')
    at, branch = row.get("current_node") or _newest_leaf(nodes), list[dict[str, Any]]()
    while at is not None:
        if not isinstance(at, str) or at not in nodes:
            raise Refused('Its current branch leads to a node that is not in "mapping".')
        if len(branch) == len(nodes):
            raise Refused("Its current branch goes in a circle.")
        branch.append(fields(fields(nodes[at]).get("message")))
        at = fields(nodes[at]).get("parent")
    return [message for message in reversed(branch) if message]


def _newest_leaf(nodes: dict[str, Any]) -> str | None:
    def age(id: str) -> float:
        time = time_of(fields(fields(nodes[id]).get("message")).get("create_time"))
        return time.timestamp() if time else 0

    parents = {as_text(fields(node).get("parent")) for node in nodes.values()}
    return max([id for id in reversed(nodes) if id not in parents] or nodes, key=age, default=None)


def _add(talk: Talk, message: dict[str, Any]) -> None:
    author, content = fields(message.get("author")), message.get("content")
    role, kind = author.get("role"), fields(content).get("content_type")
    attachments = _items(fields(message.get("metadata")).get("attachments"))
    files = [f"[file: {name}]" for each in attachments if (name := fields(each).get("name"))]
    text = "\n".join(filter(None, [_words(content), *files]))
    if role == "tool":
        if text or talk.open_calls:
            talk.result(text, as_text(author.get("name") or "tool"))
    elif role == "assistant" and (to := message.get("recipient")) not in (None, "all"):
        talk.call(as_text(to), text or {})
    elif not text or kind == "reasoning_recap":  # placeholders, and "Thought for 3 seconds"
        pass
    elif kind == "thoughts":
        talk.think(text)
    elif kind in ("user_editable_context", "model_editable_context"):
        talk.say("system", text)
    elif role in ("system", "user", "assistant"):
        talk.say(role, text)
    else:
        raise Refused(f"A message is by {as_text(role)[:40]!r}, which is no role of ChatGPT's.")


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _words(content: Any) -> str:
    if not isinstance(content, dict):
        return "" if content is None else as_text(content)
    if pointer := content.get("asset_pointer"):
        return f"[{as_text(content.get('content_type')).partition('_')[0]}: {pointer}]"
    parts = [*_items(content.get("parts")), *_items(content.get("thoughts"))]
    if content.keys().isdisjoint((*_WORDS, "parts", "thoughts")):
        return as_text(content)  # of a kind that is not known, and is kept whole
    texts = [as_text(content[name]) for name in _WORDS if content.get(name)]
    return "\n".join(filter(None, [*texts, *map(_words, parts)]))

"""LangChain's messages as dicts: `{"type", "data"}`, or the fields beside the type."""

from turnstate.history.formats import anthropic, content
from turnstate.history.formats.format import Format, Reading
from turnstate.history.part import Part, Role
from turnstate.history.tree import Message, Path, fields, first, pieces

_ROLES: dict[str, Role] = {
    "human": "user",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "system": "system",
    "tool": "tool",
    "function": "tool",
}
_TWINS = ("tool_use", "tool_call", "function_call")


class LangChain(Format):
    name = "LangChain"
    repaired = joins_neighbours = False

    @staticmethod
    def claims(message: Message) -> bool:
        return message["type"] in _ROLES or (message["type"] == "chat" and "data" in message)

    def read(self, message: Message) -> Reading:
        at: Path = ("data",) if isinstance(message.get("data"), dict) else ()
        data = message["data"] if at else message
        reading = Reading(self, _ROLES.get(message["type"]) or content.role_of(data.get("role")))
        parts, said = reading.parts, data.get("content")
        if reading.role == "tool":
            name, call_id = data.get("name"), data.get("tool_call_id")
            outcome = content.outcome_of(data.get("status"))
            parts.append(content.result(name, call_id, said, at, "content", outcome=outcome))
            return reading
        if thought := fields(data.get("additional_kwargs")).get("reasoning_content"):
            path = (*at, "additional_kwargs", "reasoning_content")
            parts.append(Part("thinking", content.words(thought), path=path))
        for piece, path in pieces(said, (*at, "content")):
            block = fields(piece)
            if block.get("type") == "reasoning":
                text = content.words(first(block, "reasoning", "summary"))
                parts.append(Part("thinking", text, path=path))
            elif block.get("type") not in _TWINS or "tool_calls" not in data:
                anthropic.read_block(reading, piece, path)  # which reads the others' pieces too
        for key in ("tool_calls", "invalid_tool_calls"):
            for each, path in pieces(data.get(key), (*at, key)):
                call = fields(each)
                parts.append(content.call(call.get("name"), call.get("id"), call.get("args"), path))
        return reading

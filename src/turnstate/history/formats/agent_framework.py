"""Microsoft Agent Framework's messages: a role, and typed `contents`."""

from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.format import Format, Reading
from turnstate.history.part import Part
from turnstate.history.tree import Message, Path, fields, first, pieces, string

_OUTPUTS = ("items", "result", "output", "outputs")


class AgentFramework(Format):
    name = "Agent Framework"
    repaired = False

    def read(self, message: Message) -> Reading:
        role = message.get("role")
        parts = [_read(*each) for each in pieces(message["contents"], ("contents",))]
        return Reading(self, content.role_of(fields(role).get("value", role)), parts)

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        if body["type"] != "function_result":
            return body
        return {**body, "result": text, "items": [self.text_piece(text, "user"), *media]}


def _read(piece: Any, path: Path) -> Part:
    said = fields(piece)
    type_, call_id = string(said.get("type")) or "", said.get("call_id")
    name, server = first(said, "name", "tool_name"), not type_.startswith("function_")
    if type_ == "text_reasoning":
        return Part("thinking", content.words(said.get("text")), path=path)
    if type_ == "function_approval_request":
        call = fields(said.get("function_call"))
        name = f"approve {call.get('name')}"
        return content.call(name, said.get("id"), call.get("arguments"), path, server=True)
    if type_ == "function_approval_response":
        text, outcome = ("approved", "ok") if said.get("approved") else ("", "denied")
        return content.result(None, said.get("id"), text, path, "", server=True, outcome=outcome)
    if type_.endswith("_call"):
        arguments = first(said, "arguments", "inputs", "commands", "actions")
        name = name or type_.removesuffix("_call")
        return content.call(name, call_id, arguments, path, server=server)
    if type_.endswith("_result"):
        key = next((key for key in _OUTPUTS if said.get(key)), "result")
        outcome = content.outcome_of(said.get("status"), said.get("exception"))
        output = first(said, key, "exception")
        return content.result(name, call_id, output, path, key, server=server, outcome=outcome)
    return content.read_piece(piece, path)

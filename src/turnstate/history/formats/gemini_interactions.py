"""Gemini's Interactions API: a flat list of steps, each with a `type` and no role."""

from typing import Any

from turnstate.history.formats import content, gemini
from turnstate.history.formats.format import ProviderFormat, Reading
from turnstate.history.media import Medium
from turnstate.history.part import Part, Role
from turnstate.history.tree import DROP, Message, as_text, pieces, string

_SPEAKERS: dict[str, Role] = {
    "user_input": "user",
    "model_output": "assistant",
    "system_input": "system",
}
_TOOLS = (
    *("function", "google_search", "google_maps", "url_context", "code_execution", "file_search"),
    *("mcp_server_tool", "retrieval", "processing", "tool_search"),
)
_CALLS = {f"{tool}_call": tool for tool in _TOOLS}
_RESULTS = {f"{tool}_result": tool for tool in _TOOLS}
_RESPONSES_FIELDS = {"call_id", "status", "queries", "execution"}


class GeminiInteractions(ProviderFormat):
    name = "gemini-interactions"
    takes_blanks = has_system_role = strict_tool_names = False
    pairs_server_tools = takes_lone_thinking = True
    model_may_open = "with words"

    @staticmethod
    def claims(step: Message) -> bool:
        type_ = step["type"]
        if type_ in _CALLS:  # OpenAI Responses has three of these names too
            return not step.keys() & _RESPONSES_FIELDS and not string(step.get("arguments"))
        return type_ in _SPEAKERS or type_ in _RESULTS or type_ == "thought"

    def read(self, message: Message) -> Reading:
        type_ = message["type"]
        reading = Reading(self, _SPEAKERS.get(type_, "assistant"))
        parts, server = reading.parts, not type_.startswith("function")
        if type_ in _SPEAKERS:
            for piece, path in pieces(message.get("content"), ("content",)):
                content.add_piece(reading, piece, path)
            for key in ("added_tools", "removed_tools"):
                if message.get(key):
                    parts.append(content.setting(key, {key: message[key]}, (key,)))
            if error := message.get("error"):
                parts.append(Part("unknown", as_text(error), "error", path=("error",)))
        elif type_ == "thought":
            parts.append(Part("thinking", content.words(message.get("summary"))))
            if not message.get("signature") and not message.get("summary"):
                reading.fixes.append(((), DROP))
        elif type_ in _CALLS:
            name = message.get("name") or (_CALLS[type_] if server else None)
            parts.append(
                content.call(name, message.get("id"), message.get("arguments"), (), server=server)
            )
            if not string(message.get("id")):
                reading.fixes.append(((), DROP))
            elif not server:
                content.mend_call(reading, message, (), "arguments", as_json=False)
        else:
            name, call_id, output = (
                message.get("name"),
                message.get("call_id"),
                message.get("result"),
            )
            outcome = content.outcome_of(None, message.get("is_error"))
            parts.append(
                content.result(name, call_id, output, (), "result", server=server, outcome=outcome)
            )
        return reading

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        if body["type"] not in (
            "function_result",
            "mcp_server_tool_result",
            "code_execution_result",
        ):
            return body
        return {**body, "result": [self.text_piece(text, "user"), *media] if media else text}

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        result = Part("tool_result", text, call.name, call.call_id, outcome="failed")
        return self._result(result)

    def takes(self, medium: Medium, role: Role) -> bool:
        return gemini.can_read(medium) and (role != "tool" or medium.kind == "image")

    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        if role == "tool":
            return list(map(self._result, parts))
        said = [self._piece(part) for part in parts if part.kind != "tool_call"]
        type_ = "user_input" if role == "user" else "model_output"
        steps: list[Message] = [{"type": type_, "content": said}] if said else []
        if calls := [part for part in parts if part.kind == "tool_call"]:
            steps += [
                {"type": "function_call", "id": c.call_id, "name": c.name}
                | {"arguments": content.arguments_of(c)}
                for c in calls
            ]
        return steps

    def _result(self, part: Part) -> Message:
        step: Message = {"type": "function_result", "call_id": part.call_id, "name": part.name}
        step["result"] = part.text
        if part.media:
            texts = [self.text_piece(part.text, "user")] if part.text.strip() else []
            step["result"] = texts + list(map(self._piece, part.media))
        return {**step, "is_error": True} if part.outcome in ("failed", "denied") else step

    def _piece(self, part: Part) -> Any:
        if (medium := part.medium) is None:
            return self.text_piece(part.text, "user")
        source = {"data": medium.base64()} if medium.data else {"uri": medium.url}
        return {
            "type": medium.kind,
            **source,
            **({"mime_type": medium.type} if medium.type else {}),
        }

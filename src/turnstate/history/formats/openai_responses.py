"""OpenAI Responses: a flat list of typed items, with calls and outputs paired by `call_id`."""

from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.format import ProviderFormat, Reading
from turnstate.history.media import Medium, medium_of
from turnstate.history.part import Part, Role
from turnstate.history.tree import DROP, Message, as_text, fields, first, pieces, string

# A computer call can only be answered with a picture. This one is a single blank pixel.
_NO_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEA"
    "sTj2FAAAAABJRU5ErkJggg=="
)
_CLIENT_TOOLS = ("function", "custom_tool", "computer", "local_shell", "shell", "apply_patch")
_OUTPUT_OF = {
    **{f"{tool}_call": f"{tool}_call_output" for tool in _CLIENT_TOOLS},
    **{f"{tool}_call": f"{tool}_call_output" for tool in ("video_metadata", "video_read")},
    "tool_search_call": "tool_search_output",
    "program": "program_output",
    "mcp_approval_request": "mcp_approval_response",
}
_OUTPUTS = frozenset(_OUTPUT_OF.values())
_NEEDS_NO_ID = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call")
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
_OWN_PIECES = ("input_text", "output_text", "input_image", "input_file")


class OpenAIResponses(ProviderFormat):
    name = "openai-responses"
    results_adjacent = False

    @staticmethod
    def claims(message: Message) -> bool:
        """For a message that has a role."""
        said = pieces(message.get("content"), ())
        return (
            message.get("type") in ("message", "additional_tools")
            or "phase" in message
            or any(fields(piece).get("type") in _OWN_PIECES for piece, _ in said)
        )

    def read(self, message: Message) -> Reading:
        reading = Reading(self, "assistant", id=string(message.get("id")))
        parts, type_ = reading.parts, string(message.get("type")) or "message"
        if type_ in ("configuration_update", "additional_tools"):
            changed = {key: value for key, value in message.items() if value and key != "id"}
            settings = [(key, sorted(map(str, fields(value)))) for key, value in changed.items()]
            key = None if "tools" in changed else content.digest(str(settings))
            reading.role = "system"
            parts.append(content.setting(type_, changed, (), key))
        elif "role" in message:
            reading.role = content.role_of(message["role"])
            for piece, path in pieces(message.get("content"), ("content",)):
                content.add_piece(reading, piece, path)
        elif type_ == "compaction":
            reading.role = "system"
            parts.append(content.summary(None, ()))
        elif type_ == "reasoning":
            parts.append(Part("thinking", content.words(first(message, "summary", "content"))))
        elif type_ in _OUTPUTS or type_.endswith("_call_output"):
            self._read_output(reading, message, type_)
        elif type_ in _OUTPUT_OF or type_.endswith("_call") or type_ == "mcp_list_tools":
            self._read_call(reading, message, type_)
        else:
            reading.role = "unknown"
            parts.append(Part("unknown", as_text(message), type_))
        return reading

    def _read_call(self, reading: Reading, item: Message, type_: str) -> None:
        server = type_ not in _OUTPUT_OF or item.get("execution") == "server"
        name = item.get("name") or type_.removesuffix("_call")
        name = f"approve {name}" if type_ == "mcp_approval_request" else name
        has_own_id = type_ == "mcp_approval_request" or (server and "call_id" not in item)
        call_id = item.get("id" if has_own_id else "call_id")
        call = content.call(name, call_id, first(item, *_ARGUMENTS), (), server=server)
        call.nested = "caller_id" in fields(item.get("caller"))
        call.outcome = "running" if item.get("async") else "ok"
        reading.parts.append(call)
        if server and "call_id" not in item and type_ not in _OUTPUT_OF:
            reading.parts.append(_own_outcome(item, call))
        elif not server and not string(call_id):
            reading.fixes.append(((), DROP))
        elif type_ == "function_call":
            content.mend_call(reading, item, (), "arguments", as_json=True)

    def _read_output(self, reading: Reading, item: Message, type_: str) -> None:
        server = type_ not in _OUTPUTS or item.get("execution") == "server"
        call_id = first(item, "call_id", "approval_request_id")
        if type_ == "local_shell_call_output":
            call_id, reading.id = call_id or item.get("id"), None
        output = first(item, "output", "result", "tools")
        part = content.result(None, call_id, output, (), "output", server=server)
        part.outcome = content.outcome_of(item.get("status"))
        if type_ == "mcp_approval_response":
            part.text = as_text(item.get("reason") or ("approved" if item.get("approve") else ""))
            part.outcome = "ok" if item.get("approve") else "denied"
        elif type_ == "computer_call_output":
            screenshot = content.read_piece(output, ("output",))
            part.text, part.media = ("", (screenshot,)) if screenshot.medium else (part.text, ())
        elif type_ == "shell_call_output":
            ends = [fields(fields(each).get("outcome")) for each, _ in pieces(output, ())]
            if any(end.get("exit_code") or end.get("type") == "timeout" for end in ends):
                part.outcome = "failed"
        elif type_ == "function_call_output" and not isinstance(item.get("output"), str | list):
            reading.fixes.append((("output",), part.text))
        if part.outcome == "running":
            part.outcome = "ok"  # the status is the item's own, and leaves no call open
        reading.parts.append(part)

    def text_piece(self, text: str, role: Role) -> Message:
        if role == "assistant":
            return {"type": "output_text", "text": text, "annotations": []}
        return {"type": "input_text", "text": text}

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        said: Message
        match body["type"]:
            case "computer_call_output":
                blank = {"type": "computer_screenshot", "image_url": _NO_SCREENSHOT}
                said = {"output": media[0] if media else blank}
            case "shell_call_output":
                ends = [fields(each).get("outcome") for each, _ in pieces(body.get("output"), ())]
                outcome = ends[-1] if ends else {"type": "timeout"}
                said = {"output": [{"stdout": text, "stderr": "", "outcome": outcome}]}
            case "tool_search_output":
                said = {"tools": body.get("tools", [])}  # calls that follow may need them
            case "mcp_approval_response":
                said = {"reason": text}
            case "program_output":
                said = {"result": text}
            case "file_search_call":
                said = {"results": [{"text": text}]}
            case "code_interpreter_call":
                said = {"outputs": [{"type": "logs", "logs": text}]}
            case "image_generation_call":
                said = {"result": media[0] if media else None}
            case _ if "output" not in body:
                said = {}
            case _:
                said = {"output": [self.text_piece(text, "user"), *media] if media else text}
        return body | said

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        type_ = _OUTPUT_OF[body["type"]]
        if type_ == "mcp_approval_response":
            refusal = {"approval_request_id": call.call_id, "approve": False, "reason": text}
            return {"type": type_, **refusal}
        more: dict[str, Message] = {
            "computer_call_output": {"status": "incomplete"},
            "local_shell_call_output": {"id": call.call_id, "output": ""},
            "apply_patch_call_output": {"status": "failed", "output": ""},
            "tool_search_output": {"execution": "client", "status": "incomplete"},
            "program_output": {"id": f"{body.get('id')}_output", "status": "incomplete"},
            "video_read_call_output": {"execution": "client", "status": "completed", "output": ""},
        }
        output = {"type": type_, "call_id": call.call_id, **more.get(type_, {"output": ""})}
        if call.nested:
            output["caller"] = body["caller"]
        return self.with_output(output, text, [])

    def detached(self, message: Message) -> Message | None:
        """With its id, an item must come once, and after its reasoning."""
        type_ = message.get("type")
        if type_ in _NEEDS_NO_ID or type_ in _OUTPUTS or "role" in message:
            return {key: value for key, value in message.items() if key != "id"}
        if type_ == "mcp_approval_request":
            return message  # its id is what its answer names
        if type_ in _OUTPUT_OF:
            return {**message, "id": f"{message.get('id')}_again"}
        return None

    def takes(self, medium: Medium, role: Role) -> bool:
        if role not in ("user", "tool") or not (medium.data or medium.web_url):
            return False
        if medium.kind == "image":
            return not medium.data or medium.type in content.PICTURES
        return medium.kind == "document" and bool(medium.type or medium.web_url)

    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        if role == "tool":
            return list(map(self._output, parts))
        if any(part.medium for part in parts):
            return [{"role": role, "content": list(map(self._piece, parts))}]
        text = content.joined(parts)
        return ([{"role": role, "content": text}] if text else []) + [
            {"type": "function_call", "call_id": part.call_id, "name": part.name}
            | {"arguments": content.json_arguments_of(part)}
            for part in parts
            if part.kind == "tool_call"
        ]

    def _output(self, part: Part) -> Message:
        output: Any = content.said(part)
        if part.media:
            texts = [self.text_piece(output, "user")] if output else []
            output = texts + list(map(self._piece, part.media))
        return {"type": "function_call_output", "call_id": part.call_id, "output": output}

    def _piece(self, part: Part) -> Message:
        if (medium := part.medium) is None:
            return self.text_piece(part.text, "user")
        if medium.kind == "image":
            return {"type": "input_image", "image_url": medium.address(), "detail": "auto"}
        if not medium.data:
            return {"type": "input_file", "file_url": medium.url}
        name = medium.name or ("document.pdf" if medium.type == content.PDF else "document")
        return {"type": "input_file", "filename": name, "file_data": medium.address()}


def _own_outcome(item: Message, call: Part) -> Part:
    """The result of a tool that the provider ran, which is in the same item as its call."""
    outcome = content.outcome_of(item.get("status"), item.get("error"))
    part = Part("tool_result", "", call.name, call.call_id, server=True, outcome=outcome)
    if item["type"] == "image_generation_call" and (picture := string(item.get("result"))):
        part.media = (content.medium_part(medium_of("image", None, picture), ("result",)),)
    elif outputs := pieces(item.get("outputs"), ("outputs",)):
        read = [content.read_piece(fields(each).get("logs", each), path) for each, path in outputs]
        part.text = "\n".join(each.text for each in read if not each.medium)
        part.media = tuple(each for each in read if each.medium)
    else:
        part.text = as_text(first(item, "error", "output", "results", "tools", "status"))
    return part

"""Anthropic Messages: typed blocks, with results in a user message, and signed thinking."""

from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.format import ProviderFormat, Reading
from turnstate.history.media import Medium, medium_in
from turnstate.history.part import Part, Role
from turnstate.history.tree import DROP, Message, Path, as_text, fields, pieces, string

_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_OWN_BLOCKS = (
    *("tool_use", "tool_result", "redacted_thinking", "image", "document", "search_result"),
    *("compaction", "container_upload", "mcp_tool_listing", "fallback"),
    *_SERVER_CALLS,
    *_TOOL_CHANGES,
)


class Anthropic(ProviderFormat):
    name = "anthropic"
    takes_blanks = False
    results_key = "content"
    results_first = unique_call_ids = pairs_server_tools = system_after_user = True
    has_system_role = False  # not at the start, and not for every model
    most_images = 100

    @staticmethod
    def claims(message: Message) -> bool:
        blocks = pieces(message.get("content"), ())
        has_own_field = "output_config" in message or "clear_at" in message
        return has_own_field or any(is_own(fields(block)) for block, _ in blocks)

    def read(self, message: Message) -> Reading:
        reading = Reading(self, content.role_of(message["role"]))
        for block, path in pieces(message.get("content"), ("content",)):
            read_block(reading, block, path)
        if config := fields(message.get("output_config")):
            key = f"output_config {sorted(map(str, config))}"
            reading.parts.append(content.setting("output_config", config, ("output_config",), key))
        return reading

    def with_output(self, body: Message, text: str, media: list[Any]) -> Any:
        if body["type"] in ("tool_result", "mcp_tool_result"):
            return super().with_output(body, text, media)
        return self.text_piece(text, "assistant")  # only the provider can make the others

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        block = {"type": "tool_result", "tool_use_id": call.call_id, "content": text}
        return {"role": "user", "content": [{**block, "is_error": True}]}

    def takes(self, medium: Medium, role: Role) -> bool:
        if role not in ("user", "tool"):
            return False
        if medium.data:
            return medium.type in (*content.PICTURES, content.PDF)
        return bool(medium.web_url) and (medium.kind == "image" or medium.type == content.PDF)

    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        blocks = list(map(self._block, parts))
        return [{"role": "user" if role == "tool" else role, "content": blocks}]

    def _block(self, part: Part) -> Any:
        if medium := part.medium:
            source: Message = {"type": "url", "url": medium.url}
            if medium.data:
                source = {"type": "base64", "media_type": medium.type, "data": medium.base64()}
            return {"type": medium.kind, "source": source}
        if part.kind == "tool_call":
            arguments = content.arguments_of(part)
            return {"type": "tool_use", "id": part.call_id, "name": part.name, "input": arguments}
        if part.kind == "text":
            return self.text_piece(part.text, "user")
        block: Message = {"type": "tool_result", "tool_use_id": part.call_id, "content": part.text}
        if part.media:
            texts = [self.text_piece(part.text, "user")] if part.text.strip() else []
            block["content"] = texts + list(map(self._block, part.media))
        if part.outcome in ("failed", "denied"):
            block |= {"is_error": True, "content": block["content"] or content.NO_OUTPUT}
        return block


def is_own(block: Message) -> bool:
    """Whether no other provider has such a block."""
    type_ = block.get("type")
    if type_ == "thinking":
        return not isinstance(block.get("thinking"), list)
    return type_ in _OWN_BLOCKS or "tool_use_id" in block or "citations" in block


def read_block(reading: Reading, piece: Any, path: Path) -> None:
    block, parts = fields(piece), reading.parts
    type_ = string(block.get("type")) or ""
    if type_ in ("thinking", "redacted_thinking"):
        parts.append(Part("thinking", as_text(block.get("thinking")), path=path, signed=True))
        if not block.get("signature" if type_ == "thinking" else "data"):
            reading.fixes.append((path, DROP))
    elif type_ == "tool_use" or type_ in _SERVER_CALLS:
        server = type_ != "tool_use"
        nested = "tool_id" in fields(block.get("caller"))
        name, call_id, arguments = block.get("name"), block.get("id"), block.get("input")
        parts.append(content.call(name, call_id, arguments, path, server=server, nested=nested))
        if not string(call_id) or reading.role != "assistant":
            reading.fixes.append((path, DROP))
        elif not server:
            content.mend_call(reading, block, path, "input", as_json=False)
    elif type_.endswith("tool_result"):
        _read_result(reading, block, path)
    elif type_ == "compaction" and (block.get("content") or block.get("encrypted_content")):
        parts.append(content.summary(block.get("content"), path))
    elif type_ in _TOOL_CHANGES:
        parts.append(content.setting(type_, block, path))
    else:
        content.add_piece(reading, piece, path)
        if type_ == "compaction" and block.get("content") == "":
            reading.fixes.append((path, DROP))
        for key in ("content", "source"):  # a search result, or a document of blocks
            inner, at = block.get(key), (*path, key)
            if isinstance(inner, dict):
                inner, at = inner.get("content"), (*at, "content")
            _read_inside(reading, inner, at)
    if block.get("cache_control"):
        reading.marks.append((*path, "cache_control"))


def _read_result(reading: Reading, block: Message, path: Path) -> None:
    output, server = block.get("content"), block["type"] != "tool_result"
    inner = fields(output)
    failed = block.get("is_error") or inner.get("error_code") or inner.get("return_code")
    outcome = content.outcome_of(block.get("status"), failed)
    call_id = block.get("tool_use_id")
    part = content.result(None, call_id, output, path, "content", outcome=outcome, server=server)
    if block["type"] == "web_search_tool_result" and (found := content.citations(output)):
        part.text = "\n".join(f"{title} {source}" for title, source in found)
    elif (fetched := medium_in(fields(inner.get("content")))) and fetched.data:
        part.text = as_text(inner.get("url"))
        part.media = (content.medium_part(fetched, (*path, "content", "content")),)
    reading.parts.append(part)
    if server:
        return
    if reading.role != "user":
        reading.fixes.append((path, DROP))
    elif outcome == "failed" and not output:
        reading.fixes.append(((*path, "content"), content.NO_OUTPUT))
    elif not isinstance(output, str | list | tuple | None):
        reading.fixes.append(((*path, "content"), part.text))
    _read_inside(reading, output, (*path, "content"))


def _read_inside(reading: Reading, blocks: Any, path: Path) -> None:
    if not isinstance(blocks, list | tuple):
        return
    inside = Reading(reading.format, reading.role, [], None, None, reading.fixes, reading.blanks)
    for block, at in pieces(blocks, path):
        read_block(inside, block, at)
    reading.marks += inside.marks

"""Bedrock Converse: a block has no type, its one key names it, and roles alternate."""

import re
from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.format import ProviderFormat, Reading
from turnstate.history.media import EXTENSIONS, Medium
from turnstate.history.part import Part, Role
from turnstate.history.tree import DROP, Message, Path, as_text, fields, pieces, string

_FORMATS = {
    **{type_: type_.removeprefix("image/") for type_ in content.PICTURES},
    **{EXTENSIONS[name]: name for name in ("md", "docx", "xlsx", "mp3", "wav")},
    **{f"video/{name}": name for name in ("mp4", "webm", "mpeg")},
    **{f"audio/{name}": name for name in ("mp3", "ogg", "flac", "aac")},
    content.PDF: "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "text/plain": "txt",
    "text/csv": "csv",
    "text/html": "html",
    "video/quicktime": "mov",
}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9()\[\]-]+")
_SEE_DOCUMENT = "[A document is attached.]"


class Bedrock(ProviderFormat):
    name = "bedrock"
    takes_blanks = has_system_role = False
    results_key = "content"
    results_first = unique_call_ids = pairs_server_tools = system_after_user = alternates = True
    most_images, most_documents = 20, 5

    @staticmethod
    def claims(message: Message) -> bool:
        blocks = message.get("content")
        return isinstance(blocks, list | tuple) and any(
            isinstance(block, dict) and len(block) == 1 and "type" not in block for block in blocks
        )

    def read(self, message: Message) -> Reading:
        reading = Reading(self, content.role_of(message["role"]))
        for block, path in pieces(message["content"], ("content",)):
            self._read_block(reading, block, path)
        blocks = list(map(fields, message["content"]))
        if any("document" in block for block in blocks) and not any("text" in b for b in blocks):
            reading.fixes.append((("content",), [*message["content"], {"text": _SEE_DOCUMENT}]))
        return reading

    def _read_block(self, reading: Reading, piece: Any, path: Path) -> None:
        block, parts = fields(piece), reading.parts
        if "toolUse" in block:
            use = fields(block["toolUse"])
            name, call_id, server = use.get("name"), use.get("toolUseId"), bool(use.get("type"))
            parts.append(content.call(name, call_id, use.get("input"), path, server=server))
            if string(call_id) and reading.role == "assistant":
                content.mend_call(reading, use, (*path, "toolUse"), "input", as_json=False)
            else:
                reading.fixes.append((path, DROP))
        elif "toolResult" in block:
            self._read_result(reading, fields(block["toolResult"]), path)
        elif "reasoningContent" in block:
            reasoning = fields(block["reasoningContent"])
            thought = fields(reasoning.get("reasoningText"))
            signed = bool(thought.get("signature") or reasoning.get("redactedContent"))
            parts.append(Part("thinking", as_text(thought.get("text")), path=path, signed=signed))
            if not signed and (not thought.get("text") or "signature" in thought):
                reading.fixes.append((path, DROP))  # some models never sign, and have no such key
        elif cited := fields(block.get("citationsContent")):
            sources = content.citations(cited.get("citations"))
            parts.append(
                Part("text", content.words(cited.get("content")), path=path, citations=sources)
            )
        elif guarded := fields(fields(block.get("guardContent")).get("text")):
            parts.append(Part("text", as_text(guarded.get("text")), path=path))
        elif "cachePoint" in block:
            reading.marks.append(path)
        elif "toolAddition" in block or "toolRemoval" in block:
            parts.append(content.setting(next(iter(block)), block, path))
        else:
            content.add_piece(reading, piece, path)

    def _read_result(self, reading: Reading, result: Message, path: Path) -> None:
        output, at = result.get("content"), (*path, "toolResult")
        part = content.result(None, result.get("toolUseId"), output, at, "content")
        part.path, part.server = path, reading.role == "assistant"
        part.outcome = content.outcome_of(result.get("status"))
        reading.parts.append(part)
        if not result:
            reading.fixes.append((path, DROP))
        elif not output:
            reading.fixes.append(((*at, "content"), [{"text": content.NO_OUTPUT}]))
        for block, inner in pieces(output, (*at, "content")):
            if content.read_piece(block, inner).is_blank:
                reading.blanks.append(inner)

    def text_piece(self, text: str, role: Role) -> Message:
        return {"text": text}

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        return {"toolResult": {**body["toolResult"], "content": [{"text": text}, *media]}}

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        result = {"toolUseId": call.call_id, "content": [{"text": text}], "status": "error"}
        return {"role": "user", "content": [{"toolResult": result}]}

    def finished(self, messages: list[Any]) -> list[Any]:
        """No two documents of a request may have one name."""
        names: set[str] = set()
        for message in messages:
            for block, _ in pieces(fields(message).get("content"), ()):
                inner = pieces(fields(fields(block).get("toolResult")).get("content"), ())
                for each in [block, *(each for each, _ in inner)]:
                    if document := fields(fields(each).get("document")):
                        while (name := as_text(document.get("name"))) in names:
                            document["name"] = f"{name} ({len(names) + 1})"
                        names.add(name)
        return messages

    def takes(self, medium: Medium, role: Role) -> bool:
        is_here = medium.data or (medium.url or "").startswith("s3://")
        has_place = role == "user" or (role == "tool" and medium.kind != "audio")
        return bool(is_here) and has_place and medium.type in _FORMATS

    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        blocks = list(map(self._block, parts))
        if any("document" in b for b in blocks) and not any("text" in b for b in blocks):
            blocks.append({"text": _SEE_DOCUMENT})
        return [{"role": "user" if role == "tool" else role, "content": blocks}]

    def _block(self, part: Part) -> Message:
        if medium := part.medium:
            source = (
                {"bytes": medium.content()} if medium.data else {"s3Location": {"uri": medium.url}}
            )
            name = _NOT_IN_A_NAME.sub(" ", medium.name or "")[:100].strip() or "Document"
            named = {"name": name} if medium.kind == "document" else {}
            return {medium.kind: {"format": _FORMATS[medium.type or ""], **named, "source": source}}
        if part.kind == "tool_call":
            arguments = content.arguments_of(part)
            return {"toolUse": {"toolUseId": part.call_id, "name": part.name, "input": arguments}}
        if part.kind == "text":
            return {"text": part.text}
        blocks = [{"text": part.text}] if part.text.strip() else []
        blocks = blocks + list(map(self._block, part.media)) or [{"text": content.NO_OUTPUT}]
        status = {"status": "error"} if part.outcome in ("failed", "denied") else {}
        return {"toolResult": {"toolUseId": part.call_id, "content": blocks, **status}}

"""Ollama: like OpenAI Chat, with arguments as an object, `images`, and no need of ids."""

from turnstate.history.formats import content
from turnstate.history.formats.format import ProviderFormat, Reading
from turnstate.history.media import Medium, medium_of
from turnstate.history.part import Part, Role
from turnstate.history.tree import DROP, Message, as_text, fields, first, pieces

_PATH_ENDINGS = (".png", ".jpg", ".jpeg", ".webp")


class Ollama(ProviderFormat):
    name = "ollama"
    joins_neighbours = False
    strict_tool_names = needs_ids = False

    @staticmethod
    def claims(message: Message) -> bool:
        if message["role"] == "tool":
            return "tool_call_id" not in message or "tool_name" in message
        calls = [fields(call) for call, _ in pieces(message.get("tool_calls"), ())]
        return (
            isinstance(message.get("thinking"), str)
            or any(isinstance(each, str | bytes) for each, _ in pieces(message.get("images"), ()))
            or any(isinstance(fields(c.get("function")).get("arguments"), dict) for c in calls)
        )

    def read(self, message: Message) -> Reading:
        reading = Reading(self, content.role_of(message["role"]))
        parts, said = reading.parts, message.get("content")
        images = [
            content.medium_part(_picture(image), path)
            for image, path in pieces(message.get("images"), ("images",))
            if isinstance(image, str | bytes)
        ]
        if reading.role == "tool":
            name = first(message, "tool_name", "name")
            parts.append(content.result(name, message.get("tool_call_id"), said, (), "content"))
            parts[0].media += tuple(images)
            return reading
        if thinking := message.get("thinking"):
            parts.append(Part("thinking", as_text(thinking), path=("thinking",)))
        parts += [content.read_piece(*each) for each in pieces(said, ("content",))] + images
        for each, path in pieces(message.get("tool_calls"), ("tool_calls",)):
            body, call_id = fields(fields(each).get("function")), fields(each).get("id")
            parts.append(content.call(body.get("name"), call_id, body.get("arguments"), path))
            if body:
                content.mend_call(reading, body, (*path, "function"), "arguments", as_json=False)
            else:
                reading.fixes.append((path, DROP))
        return reading

    def with_output(self, body: Message, text: str, media: list[object]) -> Message:
        rest = {key: value for key, value in body.items() if key != "images"}
        return {**rest, "content": text, **({"images": media} if media else {})}

    def with_note(self, message: Message, note: str) -> Message:
        return {**message, "content": f"{as_text(message.get('content'))}\n{note}".lstrip("\n")}

    def stand_in(self, call: Part, body: Message, text: str) -> Message:
        answers = {"tool_call_id": call.call_id} if call.call_id else {"tool_name": call.name}
        return {"role": "tool", **answers, "content": text}

    def takes(self, medium: Medium, role: Role) -> bool:
        return role in ("user", "tool") and medium.kind == "image" and bool(medium.data)

    def write(self, role: Role, parts: list[Part]) -> list[Message]:
        if role == "tool":
            return [
                {"role": "tool", "tool_name": part.name, "content": content.said(part)}
                | _images(list(part.media))
                for part in parts
            ]
        message = {"role": role, "content": content.joined(parts)} | _images(parts)
        calls = [
            {"function": {"name": part.name, "arguments": content.arguments_of(part)}}
            for part in parts
            if part.kind == "tool_call"
        ]
        return [{**message, "tool_calls": calls} if calls else message]


def _picture(image: str | bytes) -> Medium:
    if isinstance(image, str) and image[-5:].lower().endswith(_PATH_ENDINGS):
        return Medium("image", name=image)  # a file's path, which Ollama's client would open
    return medium_of("image", None, image)


def _images(parts: list[Part]) -> Message:
    images = [part.medium.base64() for part in parts if part.medium]
    return {"images": images} if images else {}

"""Google ADK's events: an author, and Gemini's content if anything was said."""

from typing import Any

from turnstate.history.formats import content, gemini
from turnstate.history.formats.format import Format, Reading
from turnstate.history.part import Part, Role
from turnstate.history.tree import Message, as_text, fields, first, pieces


class ADK(Format):
    name = "ADK"
    repaired = needs_ids = False
    _content = gemini.Gemini()

    def read(self, message: Message) -> Reading:
        reading = Reading(self, "user" if message["author"] == "user" else "assistant")
        gemini.read_parts(reading, fields(message.get("content")), ("content",))
        texts = [part for part in reading.parts if part.kind == "text"]
        if texts and (grounds := fields(message.get("grounding_metadata"))):
            texts[-1].citations += content.citations(grounds.get("grounding_chunks"))
        if error := first(message, "error_message", "error_code"):
            reading.parts.append(Part("unknown", as_text(error), "error", role="system"))
        if compacted := fields(fields(message.get("actions")).get("compaction")):
            said = pieces(fields(compacted.get("compacted_content")).get("parts"), ())
            reading.parts.append(content.summary(content.words([p for p, _ in said]), ()))
            reading.role = "system"
        if not reading.parts:  # such as a change of state, which nobody said
            return Reading(self, "unknown", [Part("unknown", as_text(message), "event")])
        return reading

    def text_piece(self, text: str, role: Role) -> Message:
        return self._content.text_piece(text, role)

    def with_output(self, body: Message, text: str, media: list[Any]) -> Message:
        return self._content.with_output(body, text, media)

"""Tells the formats apart by shape, a message at a time."""

from typing import Any

from turnstate.history.formats import content
from turnstate.history.formats.adk import ADK
from turnstate.history.formats.agent_framework import AgentFramework
from turnstate.history.formats.anthropic import Anthropic
from turnstate.history.formats.bedrock import Bedrock
from turnstate.history.formats.format import Format, ProviderFormat, Reading
from turnstate.history.formats.gemini import Gemini
from turnstate.history.formats.gemini_interactions import GeminiInteractions
from turnstate.history.formats.langchain import LangChain
from turnstate.history.formats.ollama import Ollama
from turnstate.history.formats.openai_chat import Mistral, OpenAIChat, PlainTalk
from turnstate.history.formats.openai_responses import OpenAIResponses
from turnstate.history.formats.pydantic_ai import PydanticAI
from turnstate.history.part import Part
from turnstate.history.tree import Message, as_text, fields, pieces, string


class Unknown(Format):
    """A shape that is passed on as it is."""

    name = "unknown"
    repaired = False

    def read(self, message: Any) -> Reading:
        known = fields(message)
        name = string(known.get("role")) or string(known.get("type"))
        if said := "role" in known and known.get("content"):
            parts = [content.read_piece(*each) for each in pieces(said, ("content",))]
            return Reading(self, "unknown", parts)
        return Reading(self, "unknown", [Part("unknown", as_text(message), name)])


CHAT, MISTRAL, PLAIN, OLLAMA = OpenAIChat(), Mistral(), PlainTalk(), Ollama()
RESPONSES, ANTHROPIC, BEDROCK = OpenAIResponses(), Anthropic(), Bedrock()
GEMINI, INTERACTIONS = Gemini(), GeminiInteractions()
_LANGCHAIN, _PYDANTIC_AI, _ADK = LangChain(), PydanticAI(), ADK()
_AGENT_FRAMEWORK, _UNKNOWN = AgentFramework(), Unknown()

PROVIDERS: dict[str, ProviderFormat] = {
    each.name: each for each in (CHAT, RESPONSES, ANTHROPIC, GEMINI, INTERACTIONS, BEDROCK, OLLAMA)
}
# A message that has a part in force holds one of these words, so most need not be read to know.
WORDS_IN_FORCE = (b"compaction", b"configuration_update", b"additional_tools", b"system", b"-delta")


def read(message: Any) -> Reading:
    """What any value says. It never fails: a shape that is not known has "unknown" parts."""
    reading = (
        _format_of(message).read(message) if isinstance(message, dict) else _UNKNOWN.read(message)
    )
    if reading.role == "unknown" and (role := string(fields(message).get("role"))):
        lower = role.lower()
        if lower != role and content.role_of(lower) != "unknown":
            reading = read({**message, "role": lower})
            reading.fixes.append((("role",), lower))
            return reading
    parts = reading.parts
    if parts and parts[0].kind == "tool_result" and all(p.kind == "tool_result" for p in parts):
        is_the_models = reading.role == "assistant" and all(part.server for part in parts)
        reading.role = "assistant" if is_the_models else "tool"
    return reading


def _format_of(message: Message) -> Format:
    role = message.get("role")
    if "contents" in message:
        return _AGENT_FRAMEWORK
    if role is None:
        if message.get("kind") in ("request", "response"):
            return _PYDANTIC_AI
        if "author" in message and not isinstance(message.get("content"), str):
            return _ADK
        if not isinstance(message.get("type"), str):
            return GEMINI if "parts" in message else _UNKNOWN
        if LangChain.claims(message):
            return _LANGCHAIN
        return INTERACTIONS if GeminiInteractions.claims(message) else RESPONSES
    if content.role_of(role) == "unknown":
        return _UNKNOWN
    if "parts" in message or (role == "model" and "content" not in message):
        return GEMINI
    if role == "model":
        return _UNKNOWN
    if role in ("tool", "function"):
        return OLLAMA if Ollama.claims(message) else CHAT
    if len(message) == 2 and isinstance(message.get("content"), str):
        return CHAT
    if message.get("tool_calls"):
        return OLLAMA if Ollama.claims(message) else MISTRAL if "prefix" in message else CHAT
    for each in (ANTHROPIC, RESPONSES, BEDROCK, OLLAMA):
        if each.claims(message):
            return each
    return MISTRAL if "prefix" in message else CHAT

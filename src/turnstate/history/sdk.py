"""Reduces the provider SDKs' own objects to what their provider takes as input.

An SDK is known by the module of its classes, so none is imported.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any

_SDKS = ("openai.", "anthropic.", "google.genai.", "litellm.", "ollama.")
_DEEPEST = 100  # no SDK object is deeper, and the codec names what is too deep
_STREAMED = "This is a piece of a stream. Append the finished message."
_PIECES = (None, "function", "custom", "output_text", "refusal")

# Added by the SDKs' parsing and streaming helpers, or sent by the API but not taken back.
_OUTPUT_ONLY = frozenset({"parsed", "parsed_arguments", "parsed_output", "created_by"})


def reduce(message: Any) -> Any:
    """`message` with each SDK object in it as plain data. Anything else is left as it is."""
    plain = _reduce(message, 0, {})
    if is_reply(plain):
        plain = _reduce(_message_in(plain), 0, {})
    if type(plain) is dict and type(message) is not dict and not plain.keys() & {"role", "parts"}:
        module = type(message).__module__
        if module.startswith("anthropic.") or plain.get("type") in _PIECES:
            raise TypeError(
                f"A {type(message).__name__} is part of a message. Append the whole message."
            )
    return plain


def is_reply(message: Any) -> bool:
    """Whether this is a provider's whole reply as a dict, which is how boto3 gives one."""
    if type(message) is not dict or "role" in message:
        return False
    if "stopReason" in message or "ResponseMetadata" in message:
        return "output" in message or "stream" in message
    return ("done" in message and "message" in message) or (
        str(message.get("object")).startswith("chat.completion") and "choices" in message
    )


def _message_in(reply: dict[str, Any]) -> Any:
    if (
        "stream" in reply
        or reply.get("done") is False
        or reply.get("object") == "chat.completion.chunk"
    ):
        raise TypeError(_STREAMED)
    holder = reply.get("output") or (_as_input(reply) if "choices" in reply else reply)
    message = holder.get("message") if isinstance(holder, dict) else None
    if not isinstance(message, dict):
        raise TypeError("This reply holds no message. Its provider may have blocked it.")
    return message


def _reduce(value: Any, depth: int, seen: dict[int, tuple[Any, Any]]) -> Any:
    """`seen` ends cycles, and holds each value so that its id stays its own."""
    if depth > _DEEPEST or type(value) is str:
        return value
    if id(value) not in seen:
        seen[id(value)] = value, value
        seen[id(value)] = value, _plain(value, lambda inner: _reduce(inner, depth + 1, seen))
    return seen[id(value)][1]


def _plain(value: Any, reduced: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: reduced(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(reduced, value))
    if not any(base.__module__.startswith(_SDKS) for base in type(value).__mro__):
        return value
    if isinstance(value, Enum):
        return value.value
    if type(value).__name__ in ("Delta", "ChoiceDelta"):
        raise TypeError(_STREAMED)
    if type(value).__module__.startswith("ollama.") and type(value).__name__ == "Image":
        return value.model_dump()  # its client's own way from a path or bytes to base64
    return reduced(_as_input(_fields(value))) if hasattr(type(value), "model_fields") else value


def _fields(model: Any) -> dict[str, Any]:
    declared = type(model).model_fields
    # Gemini's aliases are camelCase twins. The others' are the only name that the API knows.
    aliased = not any(base.__module__.startswith("google.") for base in type(model).__mro__)
    hidden = _OUTPUT_ONLY.union(getattr(model, "__api_exclude__", ()))
    fields = {}
    for name, value in {**vars(model), **(model.__pydantic_extra__ or {})}.items():
        if name.startswith("_") or (name not in declared and name in vars(model) and not value):
            continue
        field = declared.get(name)
        if name in hidden or (value is None and not (field and field.is_required())):
            continue
        fields[field.alias if aliased and field and field.alias else name] = value
    return fields


def _as_input(fields: dict[str, Any]) -> Any:
    if fields.get("object") == "response":
        raise TypeError("A Response holds several items. Use history.extend(response.output).")
    if "steps" in fields and "status" in fields:
        raise TypeError(
            "An Interaction holds several steps. Use history.extend(interaction.steps)."
        )
    for name in ("choices", "candidates"):
        if name in fields:
            if len(fields[name]) != 1:
                raise TypeError(f"This reply has {len(fields[name])} {name}. Append one of them.")
            return fields[name][0]
    if "delta" in fields:
        raise TypeError(_STREAMED)
    if "finish_reason" in fields or "prompt_feedback" in fields or _holds_content(fields):
        message = fields.get("message") or fields.get("content")
        if message is None:
            raise TypeError("This reply holds no message. Its provider may have blocked it.")
        return message
    if fields.get("type") == "message" and ("usage" in fields or "model" in fields):  # Anthropic
        return {"role": fields.get("role", "assistant"), "content": fields.get("content") or []}
    if fields.get("role") == "assistant" and "type" not in fields:  # OpenAI Chat
        fields.pop("annotations", None)
        for name in (
            "provider_specific_fields",
            "images",
            "thinking_blocks",
            "function_call",
        ):  # LiteLLM sets them all
            extra = fields.get(name)
            if not (any(extra.values()) if isinstance(extra, dict) else extra):
                fields.pop(name, None)
        if not fields.get("tool_calls"):
            fields.pop("tool_calls", None)
        if "audio" in fields:
            fields["audio"] = {"id": fields["audio"].id}
    elif fields.get("type") == "function":  # a Chat tool call, numbered if it was streamed
        fields.pop("index", None)
    return fields


def _holds_content(fields: dict[str, Any]) -> bool:
    """Whether these are a Gemini candidate's fields."""
    return hasattr(fields.get("content"), "parts")

"""Reads ShareGPT's `{"from": ..., "value": ...}`, with LLaMA-Factory's and Hermes's tool calls."""

import re
from itertools import takewhile
from typing import Any

from turnstate.cli.importing import entries
from turnstate.cli.importing.entries import json_in, kind_of, time_of
from turnstate.cli.importing.talk import Talk, as_text, folded, role_of
from turnstate.operate.backfill import Refused

_CALLS = ("function_call", "function-call", "tool_call")
_RESULTS = ("observation", "tool", "function", "function_response", "function-response")


def claims(message: Any) -> bool:
    return isinstance(message, dict) and folded(message).keys() >= {"from", "value"}


def read(messages: list[Any], system: Any) -> Talk:
    talk = Talk()
    if system:
        talk.say("system", as_text(system))
    for number, message in enumerate(messages, 1):
        if not claims(message):
            lacks = 'lacks "from" or "value"' if type(message) is dict else f"is {kind_of(message)}"
            raise Refused(f"Message {number} {lacks}.")
        message = folded(message)
        speaker, value = as_text(message["from"]).strip().lower(), message["value"]
        talk.now = time_of(message.get("timestamp"))
        text = "" if value is None else as_text(value)
        if speaker in _CALLS:
            _calls(talk, text)
        elif speaker in _RESULTS:
            _results(talk, text)
        elif (role := role_of(speaker)) in ("assistant", "model"):
            _reply(talk, text)
        elif role:
            talk.say(role, text)
        else:
            raise Refused(
                f"Message {number} is from {speaker[:40]!r}, who may be the user or the model. "
                "Write human, gpt, system, function_call or observation."
            )
    return talk


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("name"), str)


def _call(talk: Talk, call: dict[str, Any]) -> None:
    talk.call(call["name"], call.get("arguments", call.get("parameters", {})), joins=True)


def _calls(talk: Talk, text: str) -> None:
    calls = found if isinstance(found := json_in(text), list) else [found]
    if not (calls and all(map(_is_call, calls))):
        return _reply(talk, text)
    for call in calls:
        _call(talk, call)
    return None


def _tagged(text: str, tag: str) -> tuple[str, list[str]]:
    """What is outside such tags, and what is in each."""
    if text.count(f"{tag}>") > entries.MAX_VALUES:
        raise entries.too_many_values()
    parts = re.split(f"</?{tag}>", text)
    return ("".join(parts[::2]).strip(), parts[1::2]) if len(parts) % 2 else (text, [])


def _reply(talk: Talk, text: str) -> None:
    words, tagged = _tagged(text, "tool_call")
    calls = list(takewhile(_is_call, map(json_in, tagged)))
    if not calls or len(calls) < len(tagged):
        words, calls = text, []
    talk.say("assistant", (words or None) if calls else text)
    for call in calls:
        _call(talk, call)


def _results(talk: Talk, text: str) -> None:
    """The results of parallel calls come in tags, or as one list."""
    rest, results = _tagged(text, "tool_response")
    if rest or not results:
        several = json_in(text) if len(talk.open_calls) > 1 else None
        fits = isinstance(several, list) and len(several) == len(talk.open_calls)
        results = list(map(as_text, several or ())) if fits else [text]
    else:
        results = [result.strip() for result in results]
    for result in results:
        talk.result(result)

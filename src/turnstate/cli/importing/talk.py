"""`Talk`: builds OpenAI Chat messages out of a format that no provider takes."""

import json
import re
from collections import deque
from datetime import datetime
from typing import Any

from turnstate.cli.importing.entries import json_in

_ROLES = {
    **{role: role for role in ("system", "developer", "model", "tool", "function")},
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "ai", "bot", "bard", "bing"), "assistant"),
}


def role_of(written: object) -> str | None:
    return _ROLES.get(written.strip().lower()) if isinstance(written, str) else None


def folded(fields: dict[str, Any]) -> dict[str, Any]:
    """With names in lower case, unless two would become one."""
    lower = {name.strip().lower(): value for name, value in fields.items()}
    return lower if len(lower) == len(fields) else dict(fields)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Talk:
    def __init__(self) -> None:
        self.messages: list[dict[str, Any]] = []
        self.times: list[datetime | None] = []
        self.now: datetime | None = None
        self.open_calls: deque[str] = deque()
        self._thoughts: list[str] = []
        self._calls = 0

    def _add(self, message: dict[str, Any]) -> None:
        if message["role"] != "tool":
            self.open_calls.clear()
        if self._thoughts and message["role"] == "assistant":
            message["reasoning_content"], self._thoughts = "\n\n".join(self._thoughts), []
        self.messages.append(message)
        self.times.append(self.now)

    def say(self, role: str, text: Any) -> None:
        if role != "assistant":
            self.end_thinking()
        self._add({"role": role, "content": text})

    def think(self, text: str) -> None:
        self._thoughts.append(text)

    def end_thinking(self) -> None:
        if self._thoughts:
            self._add({"role": "assistant", "content": ""})

    def call(self, name: str, arguments: Any, *, joins: bool = False) -> None:
        """With `joins`, it belongs to the model's last message, if nothing has followed that."""
        if not (joins and self.messages and self.messages[-1]["role"] == "assistant"):
            self._add({"role": "assistant", "content": None})
        self._calls += 1
        parsed = json_in(arguments) if isinstance(arguments, str) else arguments
        function = {
            "name": re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "tool",
            "arguments": as_text(arguments if isinstance(parsed, dict) else {"input": arguments}),
        }
        call = {"id": f"call_{self._calls}", "type": "function", "function": function}
        self.messages[-1].setdefault("tool_calls", []).append(call)
        self.open_calls.append(f"call_{self._calls}")

    def result(self, text: str, name: str = "tool") -> None:
        """One that nothing asked for gets a call, since a window leaves out a result with none."""
        if not self.open_calls:
            self.call(name, {})
        self._add({"role": "tool", "tool_call_id": self.open_calls.popleft(), "content": text})

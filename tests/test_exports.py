"""The public names are one short list, and importing them brings in nothing heavy."""

import inspect
import subprocess
import sys

import turnstate
from tests.test_docs import PAGES
from turnstate import errors

PUBLIC = """
    open current sync Store Turn Snapshot ConversationInfo TurnState TurnStateContainer Key History
    AgentState ConversationState UserState CustomKey StatePropertyAccessor
    ChatHistoryProvider InvokingContext InvokedContext RunVar isolated fork parallel race
    generate_key Version Change Marker Erasure Restored Stats Damage Entry
    Worker Incoming Reply Pending Outcome
    Embedder Hit Memory Note
"""
ERRORS = dict(inspect.getmembers(errors, lambda it: isinstance(it, type) and it is not object))


def test_the_top_level_has_exactly_the_public_names_and_every_error():
    ours = {name for name, kind in ERRORS.items() if issubclass(kind, turnstate.TurnstateError)}
    assert set(turnstate.__all__) == {*PUBLIC.split(), *ours}
    assert all(hasattr(turnstate, name) for name in turnstate.__all__)


def test_the_manual_mentions_every_public_name():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [name for name in turnstate.__all__ if name not in manual] == []


def test_a_turn_imports_no_optional_or_heavy_package():
    script = """
import sys, turnstate
with turnstate.open("memory://").sync.turn("c") as turn:
    turn.history.append({"role": "user", "content": "hi"})
    turn.history.window(max_tokens=100)
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = "numpy pydantic rich typer opentelemetry cryptography asyncpg redis openai anthropic"
    assert set(loaded).isdisjoint(heavy.split())

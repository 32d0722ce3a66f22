"""A damaged file is imported or refused, and what came in is sound."""

import gzip
import io
import json
import zipfile
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import msgpack
import pytest
from hypothesis import note

import turnstate
from tests.cli.support import chat, json_lines
from tests.cli.test_import_formats import LAYOUTS, chatgpt_chat
from tests.fuzz.mutations import fuzzed, garbled, reshaped
from tests.history.shapes import ANTHROPIC, step
from turnstate.cli.importing import Source, import_
from turnstate.cli.importing import json_lines as reader
from turnstate.cli.terminal import Failure

CALL = json.dumps({"name": "look", "arguments": {"at": 1}})
SAID = [
    ("human", "Hi"),
    ("function_call", f"[{CALL}, {CALL}]"),
    ("observation", "[1, 2]"),
    ("gpt", f"<tool_call>{CALL}</tool_call>"),
    ("tool", "<tool_response>1</tool_response>"),
]
ROWS = [
    {"id": "a", "user": "ann", "title": "Tea", "created_at": 1709640000, "messages": chat(2)},
    {"messages": [{"role": "User", "content": "Hi", "time": "2024-03-05"}, *step(ANTHROPIC)]},
    {"system": "Be brief.", "conversations": [{"from": f, "value": v} for f, v in SAID]},
    json.loads(json.dumps(chatgpt_chat())),
]
MESSAGE = {"role": "user", "contents": [{"type": "text", "text": "Hi"}]}


def zipped(rows, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(raw := io.BytesIO(), "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("conversations.json"), json.dumps(rows), method)
    return raw.getvalue()


def packed(rows):
    raws = (msgpack.packb(row, unicode_errors="surrogatepass") for row in rows)
    return b"".join(len(raw).to_bytes(4) + raw for raw in raws)


def as_lines(rows):
    return json_lines(*rows)


def imported(raw, name="input", **options):
    """Runs the command's function, since `run` would turn any `ValueError` into a message."""
    with ExitStack() as stack:
        (file := Path(stack.enter_context(TemporaryDirectory()), name)).write_bytes(raw)
        store = stack.enter_context(turnstate.open("memory://").sync)
        try:
            import_(store.asynchronous, str(file), **options)
        except (Failure, turnstate.TurnstateError):
            return False
        finally:
            assert list(store.check()) == []
        return True


@fuzzed(400)
def test_a_damaged_file_of_any_kind_is_imported_or_refused(capped, random):
    rows, layout = random.sample(ROWS, 2), random.choice([*LAYOUTS.values(), as_lines, zipped])
    if random.random() < 0.6:
        raw = layout([reshaped(random, rows[0]), rows[1]])
    else:
        raw = garbled(random, layout(rows))
    note(raw[:3000])
    capped()
    imported(raw)


@fuzzed(60)
def test_a_damaged_file_of_agent_framework_is_imported_or_refused(capped, random):
    name, layout = random.choice([("a.jsonl", as_lines), ("a.msgpack", packed)])
    raw = layout([MESSAGE, reshaped(random, MESSAGE)])
    note(raw := garbled(random, raw) if random.random() < 0.5 else raw)
    capped()
    imported(raw, name, source=Source.AGENT_FRAMEWORK)


@pytest.mark.parametrize("row", ROWS)
def test_the_samples_are_sound(row):
    assert imported(zipped([row]))


@pytest.mark.parametrize("start", [b'{"messages": "', b'[{"messages": "', b"[\n"])
def test_a_decompression_bomb_is_refused_in_little_memory(capped, monkeypatch, start):
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 2**20)
    bomb = gzip.compress(start) + gzip.compress(b"a" * 2**24) * (2 if start[0] == 123 else 256)
    capped()
    assert not imported(bomb)


@pytest.mark.parametrize("depth", [190, 300, 480, 900, 1400, 100_000])
@pytest.mark.parametrize("place", ['"Tea"', '"Hi"', '"Be brief."', '"Four."', '"files"'])
def test_deep_nesting_is_imported_or_refused(capped, depth, place):
    deep = '{"parts": [' * (depth // 2) + "]}" * (depth // 2)
    capped()
    assert not imported(as_lines(ROWS).replace(place.encode(), deep.encode())) or depth < 100_000

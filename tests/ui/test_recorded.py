"""Public conversations, through `show` and the inspector."""

import json
from collections import defaultdict

import pytest

from tests.history.test_recorded import RECORDED
from tests.history.test_transcript import squeezed, what_is_said
from tests.support.needs import data_rows
from tests.ui.reading import chat_of, lines_of
from turnstate.cli.show import show
from turnstate.ui.paging import MESSAGES


def by_speaker(lines):
    texts = defaultdict(str)
    for speaker, text in lines:
        texts[speaker] += squeezed(text)
    return texts


def lacking(said, texts):
    def forms(text):
        return squeezed(text), squeezed(json.dumps(text, ensure_ascii=False)[1:-1])

    return [each for each in said if not any(form in texts[each[0]] for form in forms(each[1]))]


@pytest.mark.parametrize("file", [*RECORDED, "openai_responses_rejected", "airline"])
def test_nothing_is_missing_or_in_anothers_mouth(file, memory, inspect, capsys):
    client, rows = inspect(memory), data_rows(f"{file}.jsonl")
    distinct = {
        json.dumps(m): m for row in rows for m in row["messages"] + (row.get("reply") or [])
    }
    every = list(distinct.values())
    assert every
    for start in range(0, len(every), MESSAGES):
        messages, id = every[start : start + MESSAGES], f"from {start}"
        with memory.sync.turn(id) as turn:
            turn.history.extend(messages)
        said = [each for message in messages for each in what_is_said(message)]
        show(memory, id)
        printed, page = lines_of(capsys.readouterr().out), chat_of(client, id)
        rests = [(who, client.get(client.base_url.join(link)).text) for who, link in page.cut]
        assert lacking(said, by_speaker(printed)) == []
        assert lacking(said, by_speaker(page.lines + rests)) == []
        assert lacking([(who, text[:5000]) for who, text in page.bubbles], by_speaker(said)) == []
        assert "unknown" not in dict(page.lines + printed)


def test_two_replies_with_citations_are_not_split_into_many_bubbles(memory, inspect):
    row = data_rows("anthropic_messages.jsonl")[70]
    with memory.sync.turn("c") as turn:
        turn.history.extend(row["messages"] + row["reply"])
    page = inspect(memory).get("conversation?id=c").text
    assert 2 <= page.count('class="who">assistant') <= 4 and "source: " in page

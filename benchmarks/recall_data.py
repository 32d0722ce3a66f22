"""LoCoMo and BEAM in one shape: for each person, their chats, and questions with evidence."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple


class Said(NamedTuple):
    id: str | int
    role: str
    time: datetime
    text: str


class Person(NamedTuple):
    chats: list[list[Said]]
    questions: list[tuple[str, set]]


def locomo(path):
    """`path` has a line of `{chats, questions}` for each pair of people."""
    for line in Path(path).read_text(encoding="utf-8").splitlines():
        sample = json.loads(line)
        chats = [
            [Said(m["id"], m["role"], datetime.fromisoformat(m["time"]), m["text"]) for m in chat]
            for chat in sample["chats"]
        ]
        yield Person(chats, [(q["text"], set(q["evidence"])) for q in sample["questions"]])


def beam(checkout, numbers=range(1, 11)):
    """`checkout` is a clone of github.com/mohammadtavakoli78/BEAM."""
    for number in numbers:
        folder = Path(checkout, "chats", "100K", str(number))
        chats, time = [], datetime(2024, 1, 1, tzinfo=UTC)
        for batch in json.loads((folder / "chat.json").read_bytes()):
            messages = [message for turn in batch["turns"] for message in turn]
            if anchor := messages[0].get("time_anchor"):
                time = datetime.strptime(anchor, "%B-%d-%Y").replace(tzinfo=UTC)
            chats.append(
                [Said(m["id"], m["role"], time, _unmarked(m["content"])) for m in messages]
            )
        kinds = json.loads((folder / "probing_questions" / "probing_questions.json").read_bytes())
        asked = [(q["question"], _ids(q.get("source_chat_ids"))) for k in kinds.values() for q in k]
        yield Person(chats, [question for question in asked if question[1]])


def _unmarked(text):
    """Without the generator's own numbering."""
    return re.sub(r"\s*->->.*$", "", text)


def _ids(source):
    if isinstance(source, dict | list):
        return set().union(*map(_ids, source.values() if isinstance(source, dict) else source))
    return set() if source is None else {source}

"""Says what a file of the wrong kind looks like, and what to do with it."""

import re
from typing import Any

from turnstate.cli.importing.entries import kind_of
from turnstate.cli.importing.rows import wrapper_field

_SHAPE = 'A conversation is {"messages": [...]}, or as ShareGPT or ChatGPT\'s export has it.'
_STARTS = {
    rb"SQLite format 3\0": (
        "a SQLite file. Pass --from openai-agents, --from langgraph or --from adk; "
        "for a store of turnstate's, import its `export`"
    ),
    rb"\xff\xfe|\xfe\xff|\0?[\[{]\0": "UTF-16 text. Save it as UTF-8",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!|\x1f\x8b|.{257}ustar": (
        "an archive of a kind that is not read. Unpack it first"
    ),
    rb"PAR1|ARROW1": "a Parquet or Arrow table. Write it as JSON Lines first",
    rb"%PDF-": "a PDF",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "a picture",
    rb"(?![\[{]).{0,64}[\0-\x08]": "binary data",
    rb"\s*<": "HTML or XML. Of ChatGPT's export, import the ZIP or conversations.json",
    rb"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the file",
}
_TABLE = re.compile(rb'[\w" ]+([,;\t][\w" ]+)+\s*')


def by_first_bytes(start: bytes) -> str | None:
    found = (what for magic, what in _STARTS.items() if re.match(magic, start[:512], re.DOTALL))
    return next((f"This looks like {what}." for what in found), None)


def by_first_line(line: bytes, cause: str) -> str:
    """For one that is not JSON."""
    if line.lstrip().startswith((b"{", b"[")):
        return f"This looks like JSON, but cannot be read. {cause}"
    if line.lstrip().startswith((b"```", b"//", b"/*")):
        return "This starts with a comment or a Markdown fence, which is not JSON. Remove it."
    what = "a CSV table" if _TABLE.fullmatch(line[:512]) else "plain text"
    return f"This looks like {what}, not JSON. {_SHAPE}"


def by_first_row(row: Any) -> str:
    """For JSON that is no conversation."""
    if not isinstance(row, dict):
        return f"This looks like JSON whose first item is {kind_of(row)}. {_SHAPE}"
    if "role" in row or "from" in row:
        return f"This looks like single messages, not conversations. {_SHAPE}"
    if name := wrapper_field(row):
        return f"This looks like conversations wrapped in an object. Unwrap them: jq .{name[:30]}"
    if "chat_messages" in row:
        return f"This looks like Claude's export, which is not read. {_SHAPE}"
    names = ", ".join(repr(name[:30]) for name in list(row)[:8]) or "none"
    return f"This looks like JSON of another kind, with the fields {names}. {_SHAPE}"

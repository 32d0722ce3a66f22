"""Puts off the expiry of notes, at once and as they are by then, so that none comes back."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from turnstate.backends.contract import Document, Load
from turnstate.format import layout
from turnstate.format.memos import Memo, memo_key
from turnstate.memory.keeping import keep
from turnstate.turn.documents import Documents


async def renew(documents: Documents, user: str, seconds: Mapping[str, float]) -> None:
    """The stamp can stay: whoever has a note cached reads it again when it was to expire."""
    envelope = documents.envelope(name := layout.user_name(user))
    ttls = {memo_key(key): timedelta(seconds=ttl) for key, ttl in seconds.items()}

    def renewed(document: Document) -> dict[bytes, bytes]:
        now = datetime.now(UTC)
        memos = {key: Memo.of(envelope.unwrap(key, raw)) for key, raw in document.cells.items()}
        return {
            key: memo._replace(expires=now + ttls[key]).encoded()
            for key, memo in memos.items()
            if memo.expires is not None and now < memo.expires < now + ttls[key]
        }

    await keep(documents, [(Load(name, keys=list(ttls)), renewed)] if ttls else [], must=False)

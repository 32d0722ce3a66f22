"""What the bots on Microsoft's two activity SDKs share.

They keep their lines in state, but those of a group in the history, where each has its author.
"""

import asyncio

import turnstate
from tests.frameworks.bots import GROUP, exchange, noting

SERVICE_URL = "https://channel.invalid/"


def activity(text="", conversation="chat", user="ann", id="1", **fields):
    return {
        "type": "message",
        "id": id,
        "text": text,
        "channelId": "test",
        "serviceUrl": SERVICE_URL,
        "conversation": {"id": conversation} | ({"isGroup": True} if conversation == GROUP else {}),
        "from": {"id": user},
        "recipient": {"id": "bot"},
        **fields,
    }


def activity_of(message, **fields):
    return activity(message.text, message.conversation, message.user, message.id, **fields)


async def lines_in(history):
    return [(message["role"], message["content"]) for message in await history.messages()]


async def converse(script, activity, lines, notes, user_notes, emit=None):
    """Change the three lists in place as a run with a tool would, and return the reply."""
    text, chat = activity.text, activity.conversation.id
    if chat == GROUP:
        lines = await lines_in(history := turnstate.current().history)
    heard = [said for kind, said in lines if kind == "user"] + [text]
    *steps, _ = exchange(heard)
    await noting(text)
    lines.extend(map(list, steps))
    notes.append(text)
    user_notes.append(text)
    reply = ""
    async for piece in script.pieces(heard):
        reply += piece
        if emit:
            emit(piece)
    lines.append(["reply", reply])
    if chat == GROUP:
        history.extend({"role": kind, "content": said} for kind, said in lines[len(history) :])
    return reply


async def streamed(delivery, texts):
    """The new part of each text that the channel gets. Walking away drops the request."""
    request, shown = asyncio.create_task(delivery), ""
    request.add_done_callback(lambda _: texts.put_nowait(None))
    try:
        while (text := await texts.get()) is not None:
            if piece := text.removeprefix(shown):
                shown = text
                yield piece
        await request
    finally:
        request.cancel()
        await asyncio.wait([request])

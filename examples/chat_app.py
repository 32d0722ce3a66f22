"""Titled chats, edit and regenerate, and a memory across chats, all in one store.

`uvicorn --app-dir examples chat_app:app`
"""

from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qsl
from uuid import UUID, uuid4

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Template

import turnstate

USER = "you"  # A real app takes this from its login, and checks that each chat is theirs.
PAGE = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"), autoescape=True)
CHATS_ON_A_PAGE = 20

store = turnstate.open("chats.db")
app = FastAPI()


async def model(window, recalled, version):
    """Stands in for yours. Give that what was recalled as a user's words, not as its prompt."""
    opening = ["Noted.", "I see.", "Got it."][version % 3]
    if not (recalled and window[-1]["content"].endswith("?")):
        return opening
    return f"{opening} On {recalled[0].time:%B %d} you said: “{recalled[0].text}”"


async def answer(turn):
    [question] = await turn.history.entries(-1)
    hits = await turn.memory.everywhere.search(question.message["content"])
    recalled = [hit for hit in hits if hit.role == "user" and not hit.text.endswith("?")]
    reply = await model(await turn.history.window(max_tokens=8000), recalled, turn.version)
    turn.history.append({"role": "assistant", "content": reply})


async def read_form(request: Request):
    if request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, "Another site sent this form.")
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict, Depends(read_form)]


def back_to(chat):
    return RedirectResponse(f"/chats/{chat}", 303)


@app.get("/")
async def new_chat():
    return back_to(uuid4())


@app.get("/chats/{chat}", response_class=HTMLResponse)
async def show(chat: UUID, after: str | None = None):
    try:
        listing = store.conversations(user=USER, limit=CHATS_ON_A_PAGE, after=after)
    except ValueError as error:
        raise HTTPException(400, str(error)) from None
    chats, saved = [each async for each in listing], await store.read(chat)
    return PAGE.render(
        chat=str(chat),
        chats=chats,
        older=len(chats) == CHATS_ON_A_PAGE and chats[-1].cursor,
        title=saved.meta.get("title"),
        version=saved.version,
        entries=await saved.history.entries(),
    )


@app.post("/chats/{chat}/at/{position}")
async def say(chat: UUID, position: int, version: int, form: Form):
    """Goes on from a position: with a text, to send or edit; without one, to regenerate."""
    async with store.turn(chat, user=USER) as turn:
        if turn.version != version:  # sent twice, or from a page that is out of date
            return back_to(chat)
        text = form.get("text", "").strip()
        if not 0 <= position <= len(turn.history) or bool(text) != (position % 2 == 0):
            raise HTTPException(400, "Nothing can be said there.")
        await turn.history.truncate(position)
        if text:
            turn.history.append({"role": "user", "content": text})
            turn.meta.setdefault("title", text[:40])
        await answer(turn)
    return back_to(chat)


@app.post("/chats/{chat}/title")
async def rename(chat: UUID, form: Form):
    await store.annotate(chat, title=form.get("title", "Untitled")[:80])
    return back_to(chat)


@app.post("/chats/{chat}/delete")
async def delete(chat: UUID, _: Form):
    await store.delete(chat)
    return back_to(uuid4())

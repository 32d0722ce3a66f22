"""The memories that are compared. Each is filled with one person's chats, and gives a function
from a question to the ids of its ten best messages."""

import re
from contextlib import asynccontextmanager

import numpy as np
from google.adk.events import Event
from google.adk.memory._sqlite_memory_service import SqliteMemoryService
from google.adk.sessions import Session
from google.genai import types
from langgraph.store.memory import InMemoryStore
from rank_bm25 import BM25Okapi

import turnstate

USER = "person"


async def fill(store, chats, user=USER):
    """A turn for every two messages, as a bot stores them."""
    for number, chat in enumerate(chats):
        for start in range(0, len(chat), 2):
            async with store.turn(f"{user}/{number}", user=user) as turn:
                for said in chat[start : start + 2]:
                    message = {"role": said.role, "content": said.text}
                    turn.history.append(message, meta=said.id, time=said.time)


def asking(store):
    async def ask(question):
        return [hit.meta for hit in await store.search(question, user=USER)]

    return ask


@asynccontextmanager
async def ours(folder, chats, embed=None):
    embedder = embed and turnstate.Embedder("benchmark", embed)
    async with turnstate.open(folder / "ours.db", embed=embedder) as store:
        await fill(store, chats)
        await store.index()
        yield asking(store)


@asynccontextmanager
async def adk(folder, chats):
    service, ids = SqliteMemoryService(str(folder / "adk.db")), {}
    for number, chat in enumerate(chats):
        events = []
        for said in chat:
            content = types.Content(role=said.role, parts=[types.Part(text=said.text)])
            events.append(Event(author=said.role, content=content, timestamp=said.time.timestamp()))
            ids[said.text] = said.id
        session = Session(id=str(number), app_name="app", user_id=USER, events=events)
        await service.add_session_to_memory(session)

    async def ask(question):
        found = await service.search_memory(app_name="app", user_id=USER, query=question)
        return [ids[entry.content.parts[0].text] for entry in found.memories[:10]]

    yield ask
    await service.close()


@asynccontextmanager
async def langgraph(folder, chats, embed):
    store = InMemoryStore(index={"dims": len(embed(["a"])[0]), "embed": embed, "fields": ["text"]})
    for number, chat in enumerate(chats):
        for said in chat:
            store.put((USER,), f"{number}/{said.id}", {"text": said.text, "id": said.id})

    async def ask(question):
        return [item.value["id"] for item in store.search((USER,), query=question, limit=10)]

    yield ask


@asynccontextmanager
async def bm25(folder, chats):
    messages, words = [said for chat in chats for said in chat], re.compile(r"\w+").findall
    index = BM25Okapi([words(said.text.lower()) for said in messages])

    async def ask(question):
        scores = index.get_scores(words(question.lower()))
        return [messages[at].id for at in np.argpartition(-scores, 10)[:10]]

    yield ask

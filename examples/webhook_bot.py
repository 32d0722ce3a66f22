"""A support bot on webhooks. `python examples/chat_service.py` runs it, and talks to it.

The webhooks only accept what comes. A worker does the rest, so the process can be killed at any
moment: no message is lost, no refund is paid twice, and every reply goes out.
"""

import os
import re
from contextlib import asynccontextmanager
from typing import Annotated

import httpx
from fastapi import FastAPI
from pydantic import BaseModel, Field

import turnstate

MANAGER = "mia"
REMINDER_SECONDS = float(os.environ.get("REMINDER_SECONDS", 3600))

store = turnstate.open("support.db", lease=float(os.environ.get("LEASE_SECONDS", 15)))
service = httpx.AsyncClient(base_url=os.environ["CHAT_SERVICE_URL"], trust_env=False)


async def call(path, key, body):
    response = await service.post(path, json=body, headers={"Idempotency-Key": key})
    return response.raise_for_status().json()


def say(turn, text, **buttons):
    turn.history.append({"role": "assistant", "content": text})
    turn.send({"text": text, **buttons})


def on_messages(turn):
    texts = [each.payload for each in turn.incoming]
    turn.history.extend({"role": "user", "content": text} for text in texts)
    # A real bot asks its model here, with `await turn.history.window(...)`.
    if not (wanted := re.search(r"refund\D*(\d{1,9})", " ".join(texts), re.IGNORECASE)):
        return say(turn, "I can refund an order. Which one?")
    order = int(wanted[1])
    if order in turn.user.get("refunded", []):
        return say(turn, f"Order {order} has been refunded already.")
    # With keys, asking again replaces the question and its reminder.
    question = turn.ask(order, who=[MANAGER], key=f"refund:{order}", timeout=7 * 86_400)
    turn.post(order, after=REMINDER_SECONDS, key=f"reminder:{order}")
    return say(turn, f"@{MANAGER}, may I refund order {order}?", button=question)


async def on_decision(turn, decision):
    order = decision.question
    turn.cancel(f"reminder:{order}")
    if decision.kind == "timeout" or not decision.payload:
        return say(turn, f"The refund of order {order} was not approved.")
    name = f"refund:{order}"
    receipt = await turn.step(name, call, "/refunds", turn.idempotency_key(name), {"order": order})
    turn.user.setdefault("refunded", []).append(order)
    return say(turn, f"Order {order} is refunded. Your receipt is {receipt}.")


async def handle(turn):
    first = turn.incoming[0]
    if first.kind == "message":
        on_messages(turn)
    elif first.kind == "timer":
        say(turn, f"@{MANAGER}, the refund of order {first.payload} still waits for you.")
    else:
        await on_decision(turn, first)


async def deliver(reply):
    await call("/messages", reply.id, {"chat": reply.conversation, **reply.payload})


@asynccontextmanager
async def lifespan(app):
    async with store, service, store.worker(handle, send=deliver, merge=0.5):
        yield


app = FastAPI(lifespan=lifespan)
Id = Annotated[str, Field(pattern=r"^[\w.@-]{1,100}$")]


class Message(BaseModel):
    chat: Id
    user: Id
    id: Id
    text: str = Field(max_length=4000)


class Click(BaseModel):
    chat: Id
    user: Id
    button: Id
    approved: bool


# A real bot first checks the service's signature: `user` decides who may approve.
@app.post("/message")
async def message(it: Message):
    return {"new": await store.post(it.chat, it.text, user=it.user, id=it.id)}


@app.post("/click")
async def click(it: Click):
    return {"counted": await store.answer(it.chat, it.button, it.approved, by=it.user)}

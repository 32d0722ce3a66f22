"""The demo's bot, which takes orders for tea. The demo runs several, each as a process.

It reads a batch of messages from each line of its input, and answers with a line. As a cashier, it
is a worker instead, and takes payments.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import turnstate

CHAT, USER = "tea-shop", "ada"


async def handle(store: turnstate.Store, message_id: str, text: str, *, stall: bool) -> Any:
    try:
        async with store.turn(CHAT, user=USER, id=message_id) as turn:
            turn.conversation["cups"] = cups = turn.conversation.get("cups", 0) + 1
            turn.user["points"] = turn.user.get("points", 0) + 10
            turn.history.append({"role": "user", "content": text})
            if stall:
                tell({"cups": cups, "messages": len(turn.history)})
                await asyncio.to_thread(sys.stdin.read)  # the demo kills it here
                raise SystemExit
            reply = turn.result = await model(await turn.history.window(max_messages=10), cups)
            turn.history.append({"role": "assistant", "content": reply})
    except turnstate.DuplicateTurn as earlier:
        return {"reply": earlier.result, "duplicate": True}
    return {"reply": reply, "duplicate": False}


async def model(window: list[Any], cups: int) -> str:
    await asyncio.sleep(0.005)  # time for the other messages to get in between, if they could
    drink = window[-1]["content"].removeprefix("One ").removesuffix(", please.")
    return f"Here is your {drink}. That is cup number {cups}."


def ledger(path: str | Path) -> Path:
    """The bank's record, which no turn can roll back."""
    return Path(path).with_name("ledger.txt")


async def take_payments(store: turnstate.Store, path: str, *, stall: bool) -> None:
    def charge(amount: int) -> str:
        with ledger(path).open("a") as file:
            print(amount, file=file)
        return f"R-{os.getpid()}"

    async def check_out(turn: turnstate.Turn[Any]) -> None:
        amount = turn.incoming[0].payload
        receipt = await turn.step("charge", charge, amount)
        turn.conversation["paid"] = amount
        turn.send(f"Thank you. Your receipt is {receipt}.")
        if stall:
            tell(receipt)
            await asyncio.to_thread(sys.stdin.read)  # the demo kills it here
            os._exit(1)

    sent: list[turnstate.Reply] = []
    await store.worker(check_out, send=sent.append).drain()
    tell([reply.payload for reply in sent])


def tell(news: object) -> None:
    print(json.dumps(news), flush=True)


async def serve(path: str, *, stall: bool, cashier: bool) -> None:
    # The others wait out a dead holder's lease, so the one that is to die takes a short one.
    async with turnstate.open(path, lease=1 if stall else 15) as store:
        await store.read(CHAT)
        tell(os.getpid())
        while line := await asyncio.to_thread(sys.stdin.readline):
            if cashier:
                await take_payments(store, path, stall=stall)
                return
            turns = (handle(store, id, text, stall=stall) for id, text in json.loads(line))
            tell(await asyncio.gather(*turns))


if __name__ == "__main__":
    options = sys.argv[2:]
    asyncio.run(serve(sys.argv[1], stall="stall" in options, cashier="cashier" in options))

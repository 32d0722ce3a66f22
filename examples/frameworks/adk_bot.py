"""A shopping-list bot on Google ADK, with a scripted model. It keeps `adk.db` in this folder."""

import asyncio
from uuid import uuid4

from google.adk import Agent, Runner
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import ToolContext
from google.genai import types

import turnstate
from turnstate.integrations.adk import SessionService


class ScriptedModel(BaseLlm):
    """Adds what the user said to the list, then reads the list out. Use a real model here."""

    async def generate_content_async(self, llm_request, stream=False):
        last = llm_request.contents[-1].parts[-1]
        if last.function_response:
            part = types.Part(text=f"You have {last.function_response.response['result']}.")
        else:
            part = types.Part.from_function_call(name="add", args={"item": last.text})
        yield LlmResponse(
            content=types.ModelContent(part),
            usage_metadata=types.GenerateContentResponseUsageMetadata(
                prompt_token_count=1, candidates_token_count=1
            ),
        )


def add(item: str, tool_context: ToolContext) -> str:
    """Add an item to the shopping list."""
    items = tool_context.state["items"] = [*tool_context.state.get("items", []), item]
    return ", ".join(items)


store = turnstate.open("adk.db")
sessions = SessionService(store)
agent = Agent(name="shopper", model=ScriptedModel(model="scripted"), tools=[add])
runner = Runner(app_name="shop", agent=agent, session_service=sessions, auto_create_session=True)


async def handle(user, chat, message_id, text):
    ids = {"user_id": user, "session_id": chat}
    try:
        async with sessions.turn(app_name="shop", **ids, id=message_id) as turn:
            async for event in runner.run_async(**ids, new_message=types.UserContent(text)):
                if event.error_code and not event.content:  # so that the turn rolls back
                    raise RuntimeError(event.error_message)
                if event.is_final_response():
                    turn.result = event.content.parts[0].text
    except turnstate.DuplicateTurn as earlier:
        return earlier.result
    return turn.result


async def main():
    chat = uuid4().hex
    # Two messages at once, and the first of them delivered twice.
    messages = [("m1", "tea"), ("m2", "milk"), ("m1", "tea")]
    replies = await asyncio.gather(*(handle("ada", chat, *message) for message in messages))
    print(*replies, sep="\n")
    assert replies == ["You have tea.", "You have tea, milk.", "You have tea."]
    await store.close()


if __name__ == "__main__":
    asyncio.run(main())

"""A `CompactionProvider`'s `after_strategy`, compared with the framework's in-memory history."""

from contextlib import suppress

import pytest
from agent_framework import (
    Agent,
    AgentSession,
    ChatResponse,
    CompactionProvider,
    InMemoryHistoryProvider,
    Message,
    SlidingWindowStrategy,
    SummarizationStrategy,
    ToolResultCompactionStrategy,
)

from tests.frameworks.bots import Script, noted, transcript
from tests.frameworks.bots.agent_framework import Scripted, line, note
from turnstate.integrations.agent_framework import HistoryProvider, TurnMiddleware


class Summarizer:
    async def get_response(self, messages, **_):
        text = messages[-1].text
        words = [word for word in ("apricot", "blueberry", "cherry") if word in text]
        return ChatResponse(messages=[Message("assistant", [f"summary: {' '.join(words)}"])])


async def rewrite(messages):
    messages[0].contents = Message("user", ["rewritten"]).contents
    del messages[1:-4]
    return True


STRATEGIES = {
    "window": lambda: SlidingWindowStrategy(keep_last_groups=4),
    "results": lambda: ToolResultCompactionStrategy(keep_last_tool_call_groups=1),
    "summary": lambda: SummarizationStrategy(client=Summarizer(), target_count=4, threshold=1),
    "custom": lambda: rewrite,
}


@pytest.fixture
def store(open_store):
    return open_store("memory://")


async def say(agent, text, user="ann", session=None):
    session = session or AgentSession(session_id="chat")
    await agent.run(text, session=session, function_invocation_kwargs={"user_id": user})


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("how", ["last", "first", "per call", "no middleware", "default source"])
async def test_it_leaves_the_messages_that_it_leaves_in_memory(store, strategy, how):
    async def views(history, middleware):
        source = {} if how == "default source" else {"history_source_id": history.source_id}
        providers = [history, CompactionProvider(after_strategy=STRATEGIES[strategy](), **source)]
        agent = Agent(
            Scripted(Script()),
            tools=[note],
            context_providers=providers[:: -1 if how == "first" else 1],
            middleware=middleware,
            require_per_service_call_history_persistence=how == "per call",
        )
        session, seen = AgentSession(session_id="chat"), []
        for n in range(5):
            await say(agent, f"cherry {n}", session=session)
            messages = await history.get_messages("chat", state=session.state[history.source_id])
            seen.append(list(map(line, messages)))
        return seen

    middleware = [] if how == "no middleware" else [TurnMiddleware(store)]
    ours = await views(HistoryProvider(store, skip_excluded=True), middleware)
    assert ours == await views(InMemoryHistoryProvider(skip_excluded=True), [])
    assert len(ours[-1]) < len((await store.read("chat")).history) == 20


@pytest.fixture
def agent(store, script):
    history = HistoryProvider(store, skip_excluded=True)
    providers = [CompactionProvider(after_strategy=STRATEGIES["summary"]()), history]
    options = {"context_providers": providers, "middleware": [TurnMiddleware(store)]}
    return Agent(Scripted(script), tools=[note], **options)


async def shown(store):
    return list(map(line, await HistoryProvider(store, skip_excluded=True).get_messages("chat")))


@pytest.mark.parametrize("how", ["erased", "forgotten", "cleared"])
async def test_a_summary_goes_with_what_it_covers_whoevers_turn_made_it(agent, store, how):
    agent.default_options["tools"] = []
    await say(agent, "apricot")
    for _ in range(3):
        await say(agent, "blueberry", "bob")
    assert (await shown(store))[0] == ("reply", "summary: apricot blueberry")
    if how == "erased":
        await store.erase_user("ann")
    else:
        async with store.turn("chat") as turn:
            if how == "cleared":
                await turn.history.clear()
            await turn.forget([0, 1] if how == "forgotten" else [])
    assert b"apricot" not in b"".join([line async for line in store.export()])
    assert len(await shown(store)) == (0 if how == "cleared" else 6)


async def test_a_summary_that_a_run_stores_as_a_message_goes_with_any_user_before_it(store, script):
    def note(text: str) -> str:
        return noted(text)

    agent = Agent(
        Scripted(script),
        tools=[note],
        context_providers=[HistoryProvider(store)],
        middleware=[TurnMiddleware(store)],
        compaction_strategy=STRATEGIES["summary"](),
        require_per_service_call_history_persistence=True,
    )
    await say(agent, "apricot")
    await say(agent, "blueberry", "bob")
    assert ("reply", "summary: apricot") in await shown(store)
    await store.erase_user("ann")
    assert b"apricot" not in b"".join([line async for line in store.export()])
    assert await shown(store) == transcript(["blueberry"])


async def test_a_pass_falls_with_its_turn_and_survives_a_copy(agent, store):
    await say(agent, "apricot")
    with suppress(ZeroDivisionError):
        async with store.turn("chat", user="ann"):
            await say(agent, "blueberry")
            raise ZeroDivisionError
    assert await shown(store) == transcript(["apricot"])
    await say(agent, "cherry")
    await store.copy("chat", "copy")
    copied = await HistoryProvider(store, skip_excluded=True).get_messages("copy")
    assert list(map(line, copied)) == await shown(store)
    assert copied[0].text == "summary: apricot"

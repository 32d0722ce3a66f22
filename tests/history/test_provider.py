"""ChatHistoryProvider."""

import asyncio
import copy
import json

import pytest

from tests.history.judge import FORMATS, Signer
from tests.history.shapes import ANTHROPIC, SYSTEM, calls, chat, results, says, user
from turnstate import ChatHistoryProvider, InvokedContext, InvokingContext, Key, UnsupportedValue


@pytest.fixture
async def turn(memory):
    async with memory.turn("c") as turn:
        yield turn


class Elsewhere(ChatHistoryProvider):
    """Keeps its messages in a list."""

    def __init__(self, **options):
        super().__init__(**options)
        self.kept, self.contexts = [], []

    async def provide_chat_history(self, context):
        return self.kept

    async def store_chat_history(self, context):
        self.contexts.append(context)
        self.kept += [*context.request_messages, *context.response_messages]


async def invoke(provider, turn, request, response):
    window = await provider.invoking(InvokingContext(turn, request))
    await provider.invoked(InvokedContext(turn, window, response))
    return window


async def test_an_overridden_store_adds_the_new_messages_at_the_end_of_the_invocation(turn):
    provider = Elsewhere()
    window = await provider.invoking(InvokingContext(turn, [user()]))
    assert provider.kept == []
    await provider.invoked(InvokedContext(turn, window, [says()]))
    assert provider.kept == [user(), says()]
    assert len(turn.history) == 0


async def test_the_context_holds_request_messages_response_messages_and_any_exception(turn):
    seen, failure = [], RuntimeError()

    class Watching(ChatHistoryProvider):
        async def invoked_core(self, context):
            seen.extend([context.request_messages, context.response_messages, context.exception])

    await Watching().invoked(InvokedContext(turn, [user()], [says()], failure))
    assert seen == [[user()], [says()], failure]


async def test_storing_can_be_cancelled(turn):
    began = asyncio.Event()

    class Slow(ChatHistoryProvider):
        async def store_chat_history(self, context):
            began.set()
            await asyncio.Event().wait()

    storing = asyncio.create_task(Slow().invoked(InvokedContext(turn, [user()])))
    await began.wait()
    storing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await storing


async def test_storing_returns_an_awaitable_for_the_add_operation(turn):
    adding = ChatHistoryProvider().store_chat_history(InvokedContext(turn, [user()]))
    assert len(turn.history) == 0
    assert await adding is None
    assert len(turn.history) == 1


async def test_messages_are_added_in_the_order_they_were_generated(turn):
    context = InvokedContext(turn, [user("1"), user("2")], [says("3"), says("4")])
    await ChatHistoryProvider().invoked(context)
    assert [message["content"] for message in await turn.history.messages()] == list("1234")


async def test_later_invocations_get_the_messages_in_chronological_order(store):
    provider = ChatHistoryProvider()
    for n in range(4):
        question, answer = chat(1, first=n)
        async with store.turn("c") as turn:
            assert await invoke(provider, turn, [question], [answer]) == [*chat(n), question]


async def test_an_implementation_may_validate_messages_as_it_adds_them(turn):
    class Strict(ChatHistoryProvider):
        async def store_chat_history(self, context):
            if any("content" not in message for message in context.response_messages):
                raise ValueError("no content")
            await super().store_chat_history(context)

    with pytest.raises(ValueError, match="no content"):
        await invoke(Strict(), turn, [user()], [{"role": "assistant"}])
    assert len(turn.history) == 0


async def test_an_implementation_may_optimise_what_it_stores(turn):
    class Terse(ChatHistoryProvider):
        async def store_chat_history(self, context):
            context.response_messages = [says(m["content"][:4]) for m in context.response_messages]
            await super().store_chat_history(context)

    await invoke(Terse(), turn, [user()], [says("long-winded")])
    assert await turn.history.messages() == [user(), says("long")]


async def test_an_implementation_may_trigger_maintenance(turn):
    class Compacting(ChatHistoryProvider):
        async def store_chat_history(self, context):
            await super().store_chat_history(context)
            await context.turn.history.compact(lambda messages: "the gist", keep=2)

    for _ in range(3):
        window = await invoke(Compacting(), turn, [user()], [says()])
    assert "the gist" in window[0]["content"]
    assert await turn.history.messages() == [user(), says()] * 3


async def test_store_chat_history_is_called_from_invoked_core(turn):
    provider = Elsewhere()
    await provider.invoked_core(InvokedContext(turn, [user()], [says()]))
    assert provider.contexts == [InvokedContext(turn, [user()], [says()])]


async def test_an_overridden_invoked_core_decides_on_errors_and_whether_to_store(turn):
    class KeepsOnlyFailures(ChatHistoryProvider):
        async def invoked_core(self, context):
            if context.exception:
                await self.store_chat_history(context)

    await KeepsOnlyFailures().invoked(InvokedContext(turn, [user("fine")]))
    await KeepsOnlyFailures().invoked(InvokedContext(turn, [user("bad")], exception=OSError()))
    assert await turn.history.messages() == [user("bad")]


async def test_store_chat_history_only_stores_while_invoked_core_also_filters(turn):
    provider = ChatHistoryProvider(
        store_request_filter=lambda messages: messages[1:],
        store_response_filter=lambda messages: messages[:1],
    )
    context = InvokedContext(turn, [user("1"), user("2")], [says("3"), says("4")])
    await provider.invoked_core(context)
    await provider.store_chat_history(context)
    assert [message["content"] for message in await turn.history.messages()] == list("231234")


async def test_by_default_messages_are_stored_only_if_the_invocation_succeeded(turn):
    provider = Elsewhere()
    await provider.invoked(InvokedContext(turn, [user()], [says()], RuntimeError()))
    assert provider.contexts == []


async def test_invoking_calls_invoking_core(turn):
    class Fixed(ChatHistoryProvider):
        async def invoking_core(self, context):
            return [SYSTEM, *await super().invoking_core(context)]

    assert await Fixed().invoking(InvokingContext(turn, [user()])) == [SYSTEM, user()]


def through_json(messages):
    return json.loads(json.dumps(messages))


@pytest.mark.parametrize("passed_on", [list, copy.deepcopy, through_json, lambda _: [user("yes")]])
async def test_messages_from_history_are_known_by_origin_and_not_by_equality(turn, passed_on):
    provider = ChatHistoryProvider()
    for _ in range(3):
        window = await provider.invoking(InvokingContext(turn, [user("yes")]))
        assert json.loads(json.dumps(window)) == window
        await provider.invoked(InvokedContext(turn, passed_on(window)))
    assert await turn.history.messages() == [user("yes")] * 3


@pytest.mark.parametrize("kind", [ChatHistoryProvider, Elsewhere])
@pytest.mark.parametrize("rebuilt", [slice(None), slice(-2, None)])
async def test_a_window_whose_messages_were_rebuilt_is_not_stored_again(turn, kind, rebuilt):
    provider = kind(store_request_filter=lambda messages: [m for m in messages if m != SYSTEM])
    for _ in range(3):
        window = await provider.invoking(InvokingContext(turn, [user("yes")]))
        window[rebuilt] = [{**message, "name": "someone"} for message in window[rebuilt]]
        window[-1] = user("yes, in other words")
        await provider.invoked(InvokedContext(turn, [SYSTEM, *window], [says()]))
    stored = provider.kept if kind is Elsewhere else await turn.history.messages()
    assert stored == [user("yes, in other words"), says()] * 3


async def test_a_request_that_repeats_the_history_is_stored_with_its_steps(turn):
    provider, steps = ChatHistoryProvider(), [*calls(ANTHROPIC, "a"), *results(ANTHROPIC, "a")]
    turn.history.append(user("yes"))
    await provider.invoking(InvokingContext(turn, [user("yes")]))
    await provider.invoked(InvokedContext(turn, [user("yes"), *steps], [says()]))
    assert await turn.history.messages() == [user("yes"), user("yes"), *steps, says()]


async def test_a_window_that_is_passed_to_invoking_again_is_not_doubled(turn):
    turn.history.extend(chat(2))
    provider = ChatHistoryProvider()
    window = await provider.invoking(InvokingContext(turn, [user()]))
    assert await provider.invoking(InvokingContext(turn, window)) == window


@pytest.mark.parametrize("f", FORMATS)
async def test_a_request_may_carry_an_open_calls_result(turn, f):
    provider = ChatHistoryProvider(max_messages=2)
    await invoke(provider, turn, [user("go", f)], calls(f, "a"))
    window = await invoke(provider, turn, results(f, "a"), [])
    assert window == [user("go", f), *calls(f, "a"), *results(f, "a")]
    assert await turn.history.messages() == window


@pytest.mark.parametrize("f", FORMATS)
async def test_a_stand_in_result_is_not_stored(turn, f):
    turn.history.extend([user("go", f), *calls(f, "a")])
    window = await invoke(ChatHistoryProvider(), turn, [user("well?", f)], [])
    assert "interrupted" in str(window)
    assert "interrupted" not in str(await turn.history.messages())


async def test_provide_filter_shapes_what_is_read_and_not_the_request(turn):
    turn.history.extend(chat(2))
    provider = ChatHistoryProvider(provide_filter=lambda ms: [user(m["content"]) for m in ms[:1]])
    assert await invoke(provider, turn, [user()], []) == [user("question 0"), user()]
    assert await turn.history.messages() == [*chat(2), user()]


@pytest.mark.parametrize("kind", [ChatHistoryProvider, Elsewhere])
async def test_the_budget_covers_history_and_request_and_the_start_stays_put(turn, kind):
    provider = kind(max_messages=17)
    lengths = [len(await invoke(provider, turn, [user()], [says()])) for _ in range(15)]
    assert lengths == [1, 3, 5, 7, 9, 11, 13, 15, 17, 11, 13, 15, 17, 11, 13]


@pytest.mark.parametrize("kind", [ChatHistoryProvider, Elsewhere])
async def test_signed_thinking_holds_through_a_provider(turn, kind):
    provider, signer, request, loop = kind(max_messages=12), Signer(), [user()], []
    for n in range(40):
        window = await provider.invoking(InvokingContext(turn, request))
        assert signer.broken(window) == []
        assert all(message in window for message in loop)
        assert len(window) <= 16
        calling = n % 5 in (1, 2)
        then = calls(ANTHROPIC, "a")[0]["content"] if calling else [{"type": "text", "text": "so"}]
        reply = says([signer.think(window), *then])
        await provider.invoked(InvokedContext(turn, request, [reply]))
        request, loop = (results(ANTHROPIC, "a"), [*loop, reply]) if calling else ([user()], [])


async def test_a_request_that_was_never_stored_leaves_the_next_window_valid(turn):
    turn.history.extend(chat(5))
    await ChatHistoryProvider(max_messages=1).invoking(InvokingContext(turn, [user()]))
    turn.history.append(says("and more"))
    assert await turn.history.window(max_messages=1) == [chat(5)[-2], says("and more")]


async def test_requests_are_not_stored_if_a_response_is_refused(turn):
    with pytest.raises(UnsupportedValue):
        await ChatHistoryProvider().invoked(InvokedContext(turn, [user()], [says(object())]))
    assert len(turn.history) == 0


async def test_provided_messages_can_be_kept_in_state_and_come_back_as_plain_dicts(memory):
    async with memory.turn("c", id="m") as turn:
        turn.history.extend(chat(1))
        window = await ChatHistoryProvider().invoking(InvokingContext(turn, [user()]))
        turn.result = turn.conversation["first"] = window[0]
        turn.conversation["plain"] = turn.conversation[Key("typed", list[dict])] = window
        turn.conversation[Key("loose", list)] = window
        window[0]["bad"] = object()
        with pytest.raises(UnsupportedValue, match=r"again\[0\]\.bad"):
            turn.conversation["again"] = window
        del window[0]["bad"]
    stored = (await memory.read("c")).conversation
    assert stored == {"first": window[0], "plain": window, "typed": window, "loose": window}
    assert {type(message) for message in stored["plain"]} == {dict}


async def test_a_window_that_is_handed_to_another_conversation_is_new_there(memory, turn):
    provider = ChatHistoryProvider()
    turn.history.extend(chat(2))
    window = await provider.invoking(InvokingContext(turn, [user()]))
    for store, name in [(memory, "specialist"), (memory.namespace("other"), "c")]:
        async with store.turn(name) as other:
            assert await invoke(provider, other, window, [says()]) == window
            assert await other.history.messages() == [*window, says()]

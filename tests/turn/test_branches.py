"""Branches have their own variables, and inside a turn each is a nested transaction."""

import asyncio
import signal
import threading

import anyio
import pytest

import turnstate

todos = turnstate.RunVar(list)


def said(text):
    return {"role": "assistant", "content": str(text)}


@pytest.fixture
def store(open_store):
    return open_store("memory://")


@pytest.mark.parametrize("shared", [False, True])
@turnstate.isolated
async def test_parallel_agents_get_their_own_copy_of_a_global_unless_it_is_shared(shared):
    todos.value.append({"by": ["main"]})

    async def research_a():
        todos.value[0]["by"].append("a")
        return todos.value

    def research_b():
        todos.value.append("b")
        return todos.value

    a, b = await turnstate.parallel(research_a, research_b, shared=shared)
    if shared:
        assert a is b is todos.value == [{"by": ["main", "a"]}, "b"]
    else:
        assert (a, b) == ([{"by": ["main", "a"]}], [{"by": ["main"]}, "b"])
        assert todos.value == [{"by": ["main"]}]


@turnstate.isolated
async def test_a_branch_that_starts_late_sees_the_variables_as_of_the_fork():
    parents, running = todos.value, []

    async def branch(n):
        running.append(n)
        await asyncio.sleep(0)
        assert len(running) <= 2
        running.remove(n)
        parents.append("changed meanwhile")
        return n, todos.value

    assert await turnstate.fork(range(5), branch, limit=2) == [(n, []) for n in range(5)]


@turnstate.isolated
async def test_a_value_that_cannot_be_deep_copied_takes_a_copy_function():
    kept = turnstate.RunVar(threading.Lock, copy=lambda lock: lock)
    assert await turnstate.parallel(lambda: kept.value.locked()) == [False]
    lock = kept.value
    assert await turnstate.parallel(lambda: kept.value) == [lock]
    assert turnstate.RunVar(threading.Lock).value
    with pytest.raises(TypeError) as caught:
        await turnstate.parallel(list)
    assert "copy=" in caught.value.__notes__[0]


async def test_plain_functions_run_side_by_side_and_what_they_return_is_awaited():
    together = threading.Barrier(20, timeout=30)

    def branch(n):
        together.wait()
        return asyncio.sleep(0, n)

    assert await turnstate.fork(range(20), branch) == list(range(20))
    assert await turnstate.fork([], branch) == []


async def test_a_failure_cancels_and_awaits_the_rest_and_applies_nothing(store):
    cleaned, failure = [], KeyError()

    async def branch(n):
        turnstate.current().conversation[str(n)] = n
        if n == 0:
            return
        if n == 2:
            raise failure
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(n)

    async with store.turn("c") as turn:
        with pytest.raises(KeyError) as caught:
            await turnstate.fork(range(10), branch, limit=2)
        assert (caught.value, cleaned, turn.conversation) == (failure, [1], {})


async def test_changes_and_messages_are_applied_in_branch_order(store):
    done = [asyncio.Event() for _ in range(4)]
    done[3].set()

    async def branch(n):
        await done[n + 1].wait()
        assert await turn.history.messages() == [said("before")]
        assert turn.conversation["before"]
        turn.conversation[f"by {n}"] = turn.conversation["last"] = n
        turn.user.modify("order", lambda order: [*order, n], [])
        (await turn.scope("all", per="namespace")).modify("n", lambda count: count + 1, 0)
        turn.history.append(said(n))
        done[n].set()

    async with store.turn("c", user="u") as turn:
        turn.conversation["before"] = True
        turn.history.append(said("before"))
        await turnstate.fork(range(3), branch)
        async with store.scope("all", per="namespace") as theirs:
            theirs["n"] = 10
    seen = await store.read("c", user="u")
    assert seen.conversation == {"before": True, "by 0": 0, "by 1": 1, "by 2": 2, "last": 2}
    assert seen.user == {"order": [0, 1, 2]}
    assert await seen.scope("all", per="namespace") == {"n": 13}
    assert await seen.history.messages() == [said(text) for text in ["before", 0, 1, 2]]


async def test_a_clash_between_branches_is_an_error_and_applies_neither(store):
    async def branch(n):
        turn.user[str(n)] = n
        turn.history.append(said(n))
        turn.conversation["n"] = turn.conversation.get("n", 0) + 1

    async with store.turn("c", user="u") as turn:
        with pytest.raises(turnstate.ConflictError, match="'n'"):
            await turnstate.fork(range(2), branch)
        assert (turn.conversation, turn.user, len(turn.history)) == ({}, {}, 0)
        await turnstate.fork(range(2), branch, shared=True)
        assert turn.conversation == {"n": 2}


async def test_what_a_branch_read_of_a_shared_scope_guards_the_turns_commit(store):
    async def branch():
        shared = await turn.scope("all", per="namespace")
        shared["n"] = shared.get("n", 0) + 1

    with pytest.raises(turnstate.ConflictError):
        async with store.turn("c") as turn:
            await turnstate.parallel(branch)
            async with store.scope("all", per="namespace") as theirs:
                theirs["n"] = 1


async def test_branches_nest(store):
    async def inner(name):
        turn.conversation.modify("names", lambda names: [*names, name], [])
        turn.history.append(said(name))

    async def outer(name):
        await turnstate.fork([name + "1", name + "2"], inner)
        return len(turn.history)

    async with store.turn("c") as turn:
        assert await turnstate.fork("ab", outer) == [2, 2]
        assert turn.conversation["names"] == ["a1", "a2", "b1", "b2"]
        assert await turn.history.messages() == [said(n) for n in turn.conversation["names"]]


async def test_a_race_keeps_only_the_first_success(store):
    told, written, go_on, ran_on = [], threading.Event(), threading.Event(), threading.Event()

    def write(name):
        turn.conversation[name] = True
        turn.history.append(said(name))
        turn.after_commit(lambda: told.append(name))

    def branch(name):
        write(name)
        if name == "fails":
            raise KeyError
        if name == "wins":
            written.wait(30)
            return name
        if name == "hangs":
            return asyncio.Event().wait()
        written.set()
        go_on.wait(30)
        write("late")
        return ran_on.set()

    async with store.turn("c") as turn:
        assert await turnstate.race(["fails", "hangs", "thread", "wins"], branch) == "wins"
        go_on.set()
        assert await asyncio.to_thread(ran_on.wait, 30)
        assert (turn.conversation, len(turn.history)) == ({"wins": True}, 1)
    assert told == ["wins"]


async def test_a_race_that_all_lose_raises_the_first_failure():
    async def branch(error):
        raise error

    with pytest.raises(KeyError):
        await turnstate.race([KeyError(), ValueError()], branch)


async def test_changing_a_value_taken_before_the_fork_is_an_error_at_the_join(store):
    async with store.turn("c") as turn:
        cart = turn.conversation.setdefault("cart", [])
        with pytest.raises(turnstate.BranchError, match="'cart'"):
            await turnstate.parallel(lambda: cart.append("tea"))
    assert (await store.read("c")).conversation == {"cart": []}


@pytest.mark.parametrize("run", [turnstate.fork, turnstate.race])
async def test_a_failed_fork_commits_nothing_through_a_value_taken_before_it(store, run):
    async def branch(item):
        cart.append(item)
        raise KeyError

    with pytest.raises(turnstate.ConflictError, match=r"'cart'.*before a fork"):
        async with store.turn("c") as turn:
            cart = turn.conversation.setdefault("cart", [])
            with pytest.raises(KeyError):
                await run(["tea"], branch)
    assert (await store.read("c")).version == 0


async def test_a_join_that_fails_in_one_turn_commits_nothing_of_the_fork_in_another(store):
    async def branch(item):
        outer.conversation["count"] = outer.conversation.get("count", 0) + 1
        cart.append(item)

    async with store.turn("outer") as outer:
        with pytest.raises(turnstate.ConflictError, match=r"'cart'.*before a fork"):
            async with store.turn("inner") as inner:
                cart = inner.conversation.setdefault("cart", [])
                with pytest.raises(turnstate.ConflictError, match="'count'"):
                    await turnstate.fork(["tea", "jam"], branch)
    assert (await store.read("inner")).version == 0


async def test_a_branch_that_raises_a_falsy_exception_does_not_win_a_race(store):
    class Problems(Exception):
        def __len__(self):
            return len(self.args)

    failed = asyncio.Event()

    async def branch(name):
        turn.conversation["by"] = name
        if name == "loser":
            failed.set()
            raise Problems
        await failed.wait()
        return name

    async with store.turn("c") as turn:
        assert await turnstate.race(["loser", "winner"], branch) == "winner"
        assert turn.conversation == {"by": "winner"}


async def test_a_value_that_a_branch_has_outdated_cannot_silently_lose_a_change(store):
    with pytest.raises(turnstate.ConflictError, match="Take the value"):
        async with store.turn("c") as turn:
            cart = turn.conversation.setdefault("cart", [])
            await turnstate.parallel(lambda: turn.conversation["cart"].append("tea"))
            assert turn.conversation["cart"] == ["tea"]
            cart.append("milk")


async def test_a_branch_may_not_do_what_only_the_whole_turn_can(store):
    async def set_result():
        turn.result = 1

    async with store.turn("c") as turn:
        history = turn.history
        for call in [
            turn.save,
            turn.delete,
            history.pop,
            history.clear,
            lambda: history.compact(str),
            set_result,
        ]:
            with pytest.raises(turnstate.BranchError):
                await turnstate.parallel(call)
        await turnstate.parallel(turn.save, set_result, shared=True)
        assert turn.result == 1


async def test_a_task_that_outlives_its_branch_is_told_so(store):
    joined = asyncio.Event()

    async def straggler():
        await joined.wait()
        turn.conversation["late"] = True

    async def branch():
        return [asyncio.create_task(straggler())]

    async with store.turn("c") as turn:
        [[task]] = await turnstate.parallel(branch)
        joined.set()
        with pytest.raises(turnstate.TurnStateSealedError):
            await task


def test_blocking_code_has_all_three(store):
    def branch(n):
        todos.value.append(n)
        turnstate.current().history.append(said(n))
        return todos.value, len(turnstate.current().history.messages())

    with store.sync.turn("c") as turn:
        assert turnstate.sync.fork([1, 2], branch) == [([1], 1), ([2], 1)]
        assert turnstate.sync.parallel(lambda: branch(3)) == [([3], 3)]
        assert turnstate.sync.race([4], branch) == ([4], 4)
        assert (turn.history.messages(), todos.value) == ([said(n) for n in (1, 2, 3, 4)], [])


async def test_a_branch_gets_to_clean_up_under_an_anyio_cancel_scope():
    cleaned = []

    async def branch():
        try:
            scope.cancel()
            await asyncio.Event().wait()
        finally:
            for _ in range(10):
                await asyncio.sleep(0)
            cleaned.append(True)

    with anyio.CancelScope() as scope:
        await turnstate.parallel(branch)
    assert cleaned


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_cancels_a_blocking_fork_and_applies_nothing(store):
    ended = []

    async def branch():
        turn.conversation["half"] = True
        await asyncio.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            await asyncio.sleep(20)
        except asyncio.CancelledError:
            ended.append("cancelled")
            raise

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with store.sync.turn("c") as turn:
            with pytest.raises(KeyboardInterrupt):
                turnstate.sync.parallel(branch)
            assert (ended, turn.conversation) == (["cancelled"], {})
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("shared", [False, True])
async def test_a_branch_that_asks_for_what_its_forker_holds_is_told_at_once(store, shared):
    async def awaiting():
        async with store.turn("sub", user="u", wait=5):
            pass

    def blocking():
        with store.sync.turn("c", wait=5):
            pass

    async def nested():
        await turnstate.parallel(awaiting)

    async def leaves_a_task():
        return [asyncio.create_task(awaiting())]

    async with store.turn("c", user="u"):
        for branch in (awaiting, blocking, nested):
            with pytest.raises(turnstate.AlreadyHeld):
                await turnstate.parallel(branch, shared=shared)
            with pytest.raises(turnstate.AlreadyHeld):
                turnstate.sync.parallel(branch, shared=shared)
        [[task]] = await turnstate.parallel(leaves_a_task, shared=shared)
        await asyncio.sleep(0)
    await task


async def test_branches_queue_for_another_conversation_as_long_as_any_turn(store, monkeypatch):
    monkeypatch.setattr("turnstate.turn.deadlocks.SECOND_TURN_SECONDS", 0)

    async def branch(n):
        async with store.turn("sub") as sub:
            await asyncio.sleep(0.01)
            sub.history.append(said(n))

    async with store.turn("c"):
        await turnstate.fork(range(3), branch)
    assert len((await store.read("sub")).history) == 3


async def test_a_variable_may_hold_the_turn_and_the_store(store):
    def branch(n):
        [(its_store, blocking, its_turn)] = todos.value
        its_turn.conversation[str(n)] = n
        return its_store, blocking.asynchronous

    async with store.turn("c") as turn:
        todos.value.append((store, store.sync, turn))
        assert await turnstate.fork([1, 2], branch) == [(store, store)] * 2
        assert turn.conversation == {"1": 1, "2": 2}


async def test_a_task_beside_a_fork_may_change_what_it_takes_from_the_turn(store):
    started, changed = asyncio.Event(), asyncio.Event()

    async def branch():
        started.set()
        await changed.wait()
        turn.conversation["found"] = True

    async def other_tool():
        await started.wait()
        turn.conversation["cart"].append("tea")
        changed.set()

    async with store.turn("c") as turn:
        turn.conversation["cart"] = []
        await asyncio.gather(turnstate.parallel(branch), other_tool())
    assert (await store.read("c")).conversation == {"cart": ["tea"], "found": True}

"""`turn.forget`, and `history.between`."""

import pytest

import turnstate


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


async def exported(store):
    return [line async for line in store.export()]


async def test_what_is_forgotten_is_in_no_version_and_the_rest_stays(store):
    async with store.turn("chat", user="ann", id="1") as turn:
        turn.history.extend(said("kept", "secret one", "also kept", "secret two"))
        turn.conversation["pin"] = "secret three"
    before = await store.read("chat")
    async with store.turn("chat", user="ann", id="2") as turn:
        await turn.history.pop()
        del turn.conversation["pin"]
        turn.history.extend(said("secret four", "newest"))
        await turn.forget([3, 1, 1])
        assert await turn.history.messages() == said("kept", "also kept", "newest")
        turn.history.extend(said("later"))
    left = said("kept", "also kept", "newest", "later")
    assert await (await store.read("chat")).history.messages() == left
    lines = await exported(store)
    assert b"secret" not in b"".join(lines)
    assert [damage async for damage in store.check()] == []
    with pytest.raises(turnstate.VersionUnavailable):
        await store.read("chat", at=before.version)
    await (other := store.namespace("other")).restore(lines)
    assert await (await other.read("chat")).history.messages() == left


async def test_a_forgotten_message_takes_its_summary_and_others_keep_their_owner(store):
    for user in ("ann", "bob"):
        async with store.turn("chat", user=user) as turn:
            turn.history.extend(said(f"{user} secret", f"{user} stays"))
    async with store.turn("chat") as turn:
        assert await turn.history.compact(lambda messages: "a secret summary", keep=1)
        await turn.forget([0, 2])
        assert await turn.history.window() == said("ann stays", "bob stays")
    assert b"secret" not in b"".join(await exported(store))
    await store.erase_user("ann")
    assert await (await store.read("chat")).history.messages() == said("bob stays")


def test_a_forgotten_message_is_not_left_in_the_file(tmp_path):
    with turnstate.open(tmp_path / "store.db").sync as store:
        with store.turn("chat") as turn:
            turn.history.extend(said("xyzzy"))
        assert any(b"xyzzy" in path.read_bytes() for path in tmp_path.glob("store.db*"))
        with store.turn("chat") as turn:
            turn.forget([0])
        assert not any(b"xyzzy" in path.read_bytes() for path in tmp_path.glob("store.db*"))


@pytest.mark.parametrize(
    ("position", "error"), [(-1, IndexError), (1, IndexError), ("0", TypeError)]
)
async def test_a_position_that_is_not_in_the_history_forgets_nothing(open_store, position, error):
    async with open_store("memory://").turn("chat") as turn:
        turn.history.extend(said("one"))
        with pytest.raises(error):
            await turn.forget([0, position])
        assert (len(turn.history), turn.version) == (1, 0)


def test_between_is_a_slice_of_stored_and_new_messages(open_store):
    with open_store("memory://").sync.turn("chat") as turn:
        turn.history.extend(said("a", "b"))
        turn.save()
        turn.history.extend(said("c"))
        for start in range(5):
            for stop in range(5):
                assert turn.history.between(start, stop) == said("a", "b", "c")[start:stop]


async def test_a_redelivery_does_not_forget_a_second_message(open_store):
    store = open_store("memory://")
    async with store.turn("chat") as turn:
        turn.history.extend(said("secret", "stays"))

    async def handle(result=None):
        async with store.turn("chat", id=f"m{result}") as turn:
            turn.result = result
            await turn.forget([0] if result is None else [])
            raise TimeoutError

    for result in (None, "saved"):
        with pytest.raises(TimeoutError):
            await handle(result)
        with pytest.raises(turnstate.UnfinishedTurn):
            await handle(result)
        async with store.turn("chat", id=f"m{result}", resume=True) as turn:
            assert turn.result == result
    assert await (await store.read("chat")).history.messages() == said("stays")


COMPACTIONS = [
    {"type": "compaction", "id": "cmp_1", "encrypted_content": "the secret, summed up"},
    {"role": "assistant", "content": [{"type": "compaction", "content": "the secret, summed up"}]},
]


@pytest.mark.parametrize("summary", COMPACTIONS)
@pytest.mark.parametrize("saves", [False, True])
async def test_a_providers_summary_goes_with_a_message_that_it_covers(store, summary, saves):
    async with store.turn("chat") as turn:
        turn.history.extend(said("secret", "kept"))
        if saves:
            await turn.save()
        turn.history.extend([summary, *said("later", "last")])
    async with store.turn("chat") as turn:
        await turn.forget([3])
        assert await turn.history.messages() == [*said("secret", "kept"), summary, *said("last")]
        await turn.forget([0])
        assert await turn.history.messages() == said("kept", "last")
    assert b"secret" not in b"".join(await exported(store))
    assert [damage async for damage in store.check()] == []


async def test_a_summary_goes_with_a_message_that_was_added_again_behind_it(store):
    async with store.turn("chat") as turn:
        turn.history.extend(said("dropped", "secret", "kept"))
    for _ in range(2):
        async with store.turn("chat") as turn:
            again = await turn.history.messages(last=2)
            await turn.history.clear()
            turn.history.extend([COMPACTIONS[0], *again])
    async with store.turn("chat") as turn:
        await turn.forget()
        assert await turn.history.messages() == [COMPACTIONS[0], *said("secret", "kept")]
        await turn.forget([1])
    assert await (await store.read("chat")).history.messages() == said("kept")
    assert b"secret" not in b"".join(await exported(store))

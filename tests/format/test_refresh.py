"""A store whose cache is behind reads only what others changed, and sees just what they see."""

import copy
import random
from contextlib import suppress

import pytest

import turnstate
from tests.support.turns import Metered
from turnstate.backends.memory import MemoryBackend
from turnstate.format import journal, layout, records
from turnstate.format.ranges import Ranges


@pytest.fixture
def pair(open_store):
    """Two stores that meet only in one backend, which is the third."""
    backend = Metered()
    return open_store(lambda: backend).sync, open_store(lambda: backend).sync, backend


def said(text):
    return {"role": "user", "content": text}


def scope_of(turn, per):
    return turn.conversation if per is None else turn.scope("big", per=per)


@pytest.mark.parametrize("keys", [0, 1000])
def test_alternating_turns_take_two_calls_and_read_only_what_is_new(pair, keys):
    with pair[0].turn("c", user="u") as turn:
        turn.conversation.update({str(n): random.randbytes(1000) for n in range(keys)})
        turn.history.extend(said(str(n)) for n in range(200))
    for n in range(10):
        pair[2].calls = pair[2].moved = 0
        with pair[n % 2].turn("c", user="u", id=n) as turn:
            assert turn.history.messages(last=40)[-1] == said(str(199 + n))
            assert turn.conversation.get("n", -1) == turn.user.get("n", -1) == n - 1
            turn.history.append(said(str(200 + n)))
            turn.conversation["n"] = turn.user["n"] = n
        assert n < 4 or (pair[2].calls == 2 and pair[2].moved < 300)


@pytest.mark.parametrize("per", [None, "conversation", "member", "user", "namespace"])
def test_changes_to_a_large_scope_cost_what_they_are_however_far_behind(pair, per):
    for store in pair[:2]:
        with store.turn("c", user="u") as turn:
            scope_of(turn, per).update({str(n): "x" * 100 for n in range(3000)})
    for n in range(100):
        with pair[0].turn("c", user="u") as turn:
            scope_of(turn, per)[f"new {n}"] = n
            del scope_of(turn, per)[str(n)]
    pair[2].moved = 0
    with pair[1].turn("c", user="u") as turn:
        scope = scope_of(turn, per)
        assert (len(scope), scope["new 0"], scope["new 99"], "99" in scope) == (3000, 0, 99, False)
    assert pair[2].moved < 30_000


def test_a_pop_writes_as_much_after_500_pops_as_after_100(pair):
    costs = []
    for n in range(500):
        pair[2].moved = 0
        with pair[n % 2].turn("c") as turn:
            turn.history.extend([said(str(n)), said("draft")])
            turn.save()
            turn.history.pop()
        costs.append(pair[2].moved)
    assert sum(costs[-100:]) < 1.3 * sum(costs[100:200])
    assert pair[0].read("c").history.messages() == [said(str(n)) for n in range(500)]

    other = pair[0].namespace("other")
    other.restore(pair[0].export())
    assert list(other.export()) == list(pair[0].export())
    for store in (pair[0], other):
        store.rewind("c", to=920)
        with store.turn("c") as turn:
            assert turn.history.messages() == [said(str(n)) for n in range(460)]
            turn.forget([0])
        assert b"draft" not in b"".join(store.export())
        assert list(store.check()) == []


@pytest.mark.parametrize("seed", range(6))
def test_a_cached_store_sees_what_a_new_one_does_also_when_commits_are_lost(
    open_store, monkeypatch, seed
):
    monkeypatch.setattr(journal, "KEPT_PAGES", 3)
    dice, documents, backup = random.Random(seed), {}, {}
    stores = [open_store(lambda: MemoryBackend(documents)).sync for _ in range(3)]
    pers = [None, "conversation", "member", "user", "namespace"]

    def seen(store):
        view = store.read("c", user="u")
        return view.history.messages(), [scope_of(view, per).to_dict() for per in pers]

    for step in range(150):
        store, move = dice.choice(stores), dice.random()
        if move < 0.04:
            backup = copy.deepcopy(documents)
        elif move < 0.08:  # as in a failover to a replica that was behind
            documents.clear()
            documents.update(copy.deepcopy(backup))
        elif move < 0.12 and (version := store.read("c").version):
            with suppress(turnstate.VersionUnavailable):
                store.rewind("c", to=max(version - 3, 0))
        else:
            with store.turn("c", user="u") as turn:
                scope = scope_of(turn, dice.choice(pers))
                for key in dice.sample(range(40), dice.choice([1, 1, 3, 20])):
                    scope[str(key)] = step
                    if dice.random() < 0.3:
                        del scope[str(key)]
                if move < 0.16:
                    turn.delete_scopes(scope)
                turn.history.pop() if move < 0.4 else turn.history.append(said(str(step)))
        if step % 3 == 0:
            with open_store(lambda: MemoryBackend(documents)).sync as new:
                assert seen(dice.choice(stores)) == seen(new)
    assert list(stores[0].check()) == []


@pytest.mark.parametrize("newer", [False, True])
def test_records_may_gain_fields_and_a_newer_format_is_refused(open_store, newer):
    documents = {}
    store = open_store(lambda: MemoryBackend(documents)).sync
    with store.turn("c", id="m") as turn:
        turn.conversation["n"] = turn.result = 1
    store.close()
    stored, envelope = documents[b"default"][b"cc"], store.asynchronous.documents.envelope(b"cc")
    for key in stored.cells.keys() - {layout.state_key(layout.STATE, "n")}:
        stored.cells[key] = envelope.pack(key, [*envelope.unpack(key, stored.cells[key]), "more"])
    head = envelope.head(stored.header.head)._replace(format=records.FORMAT + newer)
    stored.header = stored.header._replace(head=envelope.pack(b"", [*head, "more"]))
    if newer:
        with pytest.raises(turnstate.StorageError, match=r"newer format .* Upgrade turnstate"):
            store.read("c")
        return
    assert (list(store.check()), store.read("c", at=0).version) == ([], 0)
    with pytest.raises(turnstate.DuplicateTurn) as earlier, store.turn("c", id="m"):
        pass
    assert earlier.value.result == 1


def test_a_pop_beside_a_window_does_not_go_through_the_earlier_pops(pair, monkeypatch):
    looked, real = [], Ranges._range
    monkeypatch.setattr(Ranges, "_range", lambda *args: looked.append(args) or real(*args))
    for n in range(300):
        looked.clear()
        with pair[0].turn("c") as turn:
            turn.history.pop()
            turn.history.extend([said(str(n)), said("draft")])
            turn.history.window(max_messages=10)
    assert len(looked) < 30

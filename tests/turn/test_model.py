"""Any sequence of turns leaves what a few plain dicts and lists would hold."""

import copy
import itertools
from collections import defaultdict

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import turnstate

conversations, users = st.sampled_from("cd"), st.sampled_from("uv")
scopes = st.sampled_from(["main", "main user", "conversation", "user", "member", "namespace"])
steps = st.one_of(
    st.tuples(st.sampled_from(["set", "grow", "modify", "del"]), scopes, st.sampled_from("ab")),
    st.tuples(st.just("append"), st.sampled_from([1, 2, 40]), st.none()),
    st.tuples(st.sampled_from(["pop", "clear", "save", "save", "delete"]), st.none(), st.none()),
)


def place(kind, conversation, user):
    of_conversation = conversation if kind in ("main", "conversation", "member", "history") else ""
    return kind, of_conversation, user if kind in ("main user", "user", "member") else ""


def scope_of(holder, kind):
    main = {"main": holder.conversation, "main user": holder.user}
    return main[kind] if kind in main else holder.scope("x", per=kind)


class Turns(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.numbers = store, itertools.count()
        self.stored = defaultdict(dict)
        self.ids = {}

    @rule(
        conversation=conversations,
        user=users,
        id=st.sampled_from([None, "m", "n"]),
        steps=st.lists(steps, max_size=8),
        fails=st.booleans(),
        hold_user=st.booleans(),
    )
    def turn(self, conversation, user, id, steps, fails, hold_user):
        pending = copy.deepcopy(self.stored)
        context = self.store.turn(conversation, user=user, id=id, hold_user=hold_user, resume=True)
        if (conversation, user, id) in self.ids:
            with pytest.raises(turnstate.DuplicateTurn) as caught:
                context.__enter__()
            assert caught.value.result == self.ids[conversation, user, id]
            return
        turn = context.__enter__()
        for step in steps:
            self.take(turn, pending, *step)
            history = pending[place("history", conversation, user)]
            assert turn.history.messages() == list(history.values())
        turn.result = next(self.numbers)
        context.__exit__(KeyError if fails else None, None, None)
        if not fails:
            self.stored = pending
            if id is not None:
                self.ids[conversation, user, id] = turn.result

    def take(self, turn, pending, action, what, key):
        ids = turn.conversation_id, turn.user_id
        history, n = pending[place("history", *ids)], next(self.numbers)
        if key is not None:
            real, plain = scope_of(turn, what), pending[place(what, *ids)]
        if action == "set":
            real[key], plain[key] = [n], [n]
        elif action == "grow":
            real.setdefault(key, []).append(n)
            plain.setdefault(key, []).append(n)
        elif action == "modify":
            real.modify(key, lambda old: [*old, n], [])
            plain.setdefault(key, []).append(n)
        elif action == "del":
            assert real.pop(key, None) == plain.pop(key, None)
        elif action == "append":
            added = {(n, i): {"role": "user", "content": f"{n}.{i}"} for i in range(what)}
            turn.history.extend(added.values())
            history.update(added)
        elif action == "pop":
            assert turn.history.pop() == (history.popitem()[1] if history else None)
        elif action == "clear":
            turn.history.clear()
            history.clear()
        elif action == "save":
            turn.save()
            self.stored = copy.deepcopy(pending)
        else:
            turn.delete()
            for kind in ("main", "main user"):
                pending[place(kind, *ids)], self.stored[place(kind, *ids)] = {}, {}

    @rule(conversation=conversations)
    def delete(self, conversation):
        self.store.delete(conversation)
        for key in [key for key in self.stored if key[1] == conversation]:
            del self.stored[key]
        self.ids = {key: result for key, result in self.ids.items() if key[0] != conversation}

    @rule()
    def lose_the_cache(self):
        async def forget(database):
            database.cache.__init__()

        turnstate.sync.block(self.store.asynchronous.documents.run(forget))

    @invariant()
    def the_store_holds_what_the_model_does(self):
        for ids in ["cu", "cv", "du"]:
            seen = self.store.read(ids[0], user=ids[1])
            assert seen.history.messages() == list(self.stored[place("history", *ids)].values())
            for kind in scopes.elements:
                assert scope_of(seen, kind) == self.stored[place(kind, *ids)]


def test_the_store_agrees_with_a_plain_model(url, store):
    namespaces = itertools.count()
    run_state_machine_as_test(
        lambda: Turns(store.sync.namespace(next(namespaces))),
        settings=settings(max_examples=60 if url == "memory://" else 10, stateful_step_count=15),
    )

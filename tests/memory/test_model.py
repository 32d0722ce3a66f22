"""The store's stateful test, with notes, and with a second store that searches after each move."""

import itertools
import os

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule, run_state_machine_as_test

import turnstate
from tests.memory.tools import Model, elsewhere, indexed, vector_bytes
from tests.operate import test_model as base
from tests.operate.model import Said
from tests.support.sqlite import bytes_beside
from turnstate.format import envelope, index, layout
from turnstate.memory import chats, corpus
from turnstate.memory.terms import terms
from turnstate.sync import block

_spaces = itertools.count()


def is_memory(said: Said, user):
    return said.authors == {user} and "role" in said.message


class Machine(base.Machine):
    def __init__(self, new_store, others):
        """`others` has a second store for each that `new_store` gave."""
        super().__init__(new_store)
        self.others, self.notes, self.written = others, {user: {} for user in base.USERS}, []

    def words(self, user):
        self.written.append((user, text := super().words(user)))
        return text

    def act(self, action, turn, now, conversation):
        super().act(action, turn, now, conversation)
        if action in ("set", "own") and now.user:
            key, text = f"k{next(self.serial) % 2}", self.words(now.user)
            self.notes[now.user][turn.memory.add(text, key=key)] = text
        elif action == "unset" and now.user:
            turn.memory.remove("k0"), self.notes[now.user].pop("k0", None)

    @initialize()
    def begin_with_a_group(self):
        self.take_turns("a", [(user, None, ["say", "own"]) for user in base.USERS])

    def teardown(self):
        self.erase(base.USERS[0])
        self.search({})
        super().teardown()

    @rule(user=base.users)
    def erase(self, user):
        super().erase(user)
        self.notes[user] = {}
        all_terms, vectors = block(indexed(self.store.asynchronous))
        theirs = {vector_bytes(text) for author, text in self.written if author == user}
        assert all_terms.isdisjoint(terms(user)) and vectors.isdisjoint(theirs)
        if self.path is not None:
            data = bytes_beside(self.path)
            term = (terms(user)[0] >> 4).to_bytes(4, "little")  # the high half of a posting
            assert not [trace for trace in (term, *theirs) if trace in data]

    @rule(pick=st.integers(0, 5), at=st.integers(0, 20))
    def forget_a_message(self, pick, at):
        """The plain model cannot forget, so this is done to a copy."""
        found = self.model.conversations.get(name := self.existing(pick))
        if not (history := found and found.moments[-1].history):
            return
        left = list(history)
        self.store.copy(name, "copy")
        self.search({"copy": left})
        with self.store.turn("copy") as turn:
            turn.forget([at % len(left)])
        del left[at % len(left)]
        self.search({"copy": left})
        self.store.delete("copy")

    @invariant()
    def finds_just_what_is_there(self):
        self.search({})

    def search(self, more):
        other = self.others[self.store.asynchronous]
        histories = {name: c.moments[-1].history for name, c in self.model.conversations.items()}
        histories |= more
        for user in base.USERS:
            hits = other.search(" ".join(base.USERS), user=user, limit=10_000)
            said = {
                (name, position, each.message["content"])
                for name, history in histories.items()
                for position, each in enumerate(history)
                if is_memory(each, user)
            }
            notes = {hit.key: hit.text for hit in hits if hit.kind == "note"}
            assert {(h.conversation, h.position, h.text) for h in hits if not h.key} == said
            assert (notes, len(hits)) == (self.notes[user], len(said) + len(notes))
            found = [h for h in other.find(f"<{user}", user=user) if h.role != "unknown"]
            assert {(h.conversation, h.position, h.text) for h in found} >= said
            assert {(h.conversation, h.position) for h in found} <= {
                (name, position)
                for name, history in histories.items()
                for position, each in enumerate(history)
                if user in each.authors
            }


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(layout, "KEPT_VERSIONS", base.KEPT)
    monkeypatch.setattr(envelope, "_WORTH_COMPRESSING", 2**40)  # so that bytes show in a file
    monkeypatch.setattr(chats, "_WORTH_STORING", 3)
    for module in index, chats, corpus:
        monkeypatch.setattr(module, "BLOCK_MESSAGES", 4)

    def run(new_pair, examples):
        others = {}

        def new_store():
            first, second, path = new_pair()
            others[first] = second.sync
            return first.sync, path

        examples = int(os.environ.get("MODEL_EXAMPLES", examples))
        options = settings(max_examples=examples, stateful_step_count=20, phases=[Phase.generate])
        run_state_machine_as_test(lambda: Machine(new_store, others), settings=options)

    return run


def test_a_second_store_finds_what_a_plain_model_has_after_each_move(url, open_store, run):
    key, model = turnstate.generate_key() if url.startswith("sqlite") else None, Model()
    first = open_store(url, key=key)
    is_shared = url != "memory://"
    second = (
        open_store(url, key=key, embed=model.embedder) if is_shared else elsewhere(first, model)
    )

    def new_pair():
        return first.namespace(name := next(_spaces)), second.namespace(name), None

    run(new_pair, 2 if is_shared else 5)


def test_no_erasure_leaves_a_users_terms_or_vectors_in_a_sqlite_file(tmp_path, open_store, run):
    def new_pair():
        (folder := tmp_path / str(next(_spaces))).mkdir()
        path = folder / "store.db"
        return open_store(path), open_store(path, embed=Model().embedder), path

    run(new_pair, 3)

"""Random turns, copies, rewinds, deletes, erasures, expiries and moves, against a plain model."""

import itertools
import os
from copy import deepcopy

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

import turnstate
from tests.operate.model import Conversation, Model, Said
from tests.operate.tools import everything, expire, message
from tests.support.sqlite import bytes_beside
from turnstate.format import builder, layout
from turnstate.operate import erase
from turnstate.sync import block

KEPT = 5
NAMES = ["a", "b", "c"]
USERS = ["annabelle", "bobbington", "cyrillus"]  # too long to turn up in a random stamp
names, users = st.sampled_from(NAMES), st.sampled_from(USERS)
ACTIONS = ["say", "say", "say", "set", "unset", "further", "member", "own", "pop", "compact"]
turns = st.tuples(
    st.sampled_from([*USERS, *USERS[:2], None]),
    st.sampled_from([None, None, "t1", "t2"]),
    st.lists(
        st.sampled_from(
            [*ACTIONS, *ACTIONS, "clear", "authored", "authored", "remind", "replace", "replace"]
        ),
        min_size=1,
        max_size=4,
    ),
)
_spaces = itertools.count()


class Machine(RuleBasedStateMachine):
    def __init__(self, new_store):
        """`new_store` gives an empty store, and its file if that is to be searched."""
        super().__init__()
        self.new_store, (self.store, self.path) = new_store, new_store()
        self.model, self.serial = Model(), itertools.count()

    def existing(self, pick):
        known = sorted(self.model.conversations)
        return known[pick % len(known)] if known else "a"

    @rule(name=names, some=st.lists(turns, min_size=1, max_size=5))
    def take_turns(self, name, some):
        for each in some:
            self.turn(name, *each)
        self.compare(name)

    @rule(some=st.lists(turns, min_size=2, max_size=5))
    def talk_in_a_group(self, some):
        self.take_turns("a", [(user, id, ["say", *actions]) for user, id, actions in some])

    def turn(self, name, user, turn_id, actions):
        conversation = self.model.conversations.get(name, Conversation())
        if turn_id and (result := conversation.result_of(user, turn_id)):
            with (
                pytest.raises(turnstate.DuplicateTurn) as earlier,
                self.store.turn(name, user=user, id=turn_id),
            ):
                pass
            assert earlier.value.result == result
            return
        now = conversation.moments[-1].successor(user=user, turn_id=turn_id)
        with self.store.turn(name, user=user, id=turn_id) as turn:
            turn.conversation["n"] = now.write("state", "n", next(self.serial))
            turn.result = now.result = self.words(user)
            for action in actions:
                self.act(action, turn, now, conversation)
        self.model.conversations[name] = conversation
        conversation.add(now, KEPT)

    def words(self, user):
        return f"<{user} {next(self.serial)}>"

    def append(self, turn, now, entries):
        said = [Said(frozenset(authors), each, next(self.serial)) for authors, each in entries]
        turn.history.extend(each.message for each in said)
        now.history += said
        now.appended += said

    def act(self, action, turn, now, conversation):
        number, user = next(self.serial), now.user
        key = f"k{number % 2}"
        if action in ("say", "remind"):
            roles = ["user", "assistant"] if action == "say" else ["assistant"]
            self.append(turn, now, [({user}, message(self.words(user), role)) for role in roles])
        elif action == "replace":  # as a provider's compaction does
            before, stored = list(now.history), conversation.moments[-1].history
            covered = [s for s in conversation.said if stored and s.serial >= stored[0].serial]
            assert turn.history.messages() == [each.message for each in before]
            self.act("clear", turn, now, conversation)
            asked = [each[:2] for each in before if each.message.get("role") == "user"]
            authors = {user}.union(*(each.authors for each in covered))
            recap = {"type": "compaction", "encrypted_content": " ".join(map(self.words, authors))}
            self.append(turn, now, [*asked, (authors, recap)])
        elif action == "set":
            turn.conversation[key] = now.write("state", key, (number, {1}))
        elif action == "unset":
            turn.conversation.pop("k0", None), now.state.pop("k0", None)
        elif action == "further":
            turn.scope("s", per="conversation")["k"] = now.write("further", "k", number)
        elif action == "authored":
            scope = turn.scope("a", per="conversation", authored=True)
            scope[key] = now.write("authored", key, self.words(user))
        elif action == "member" and user:
            now.members[user] = {"k": self.words(user)}
            turn.scope("s", per="member").update(now.members[user])
        elif action == "own" and user:
            self.model.users[user] = {"k": self.words(user)}
            turn.user.update(self.model.users[user])
        elif action in ("pop", "clear"):
            getattr(turn.history, action)()
            length = max(len(now.history) - 1, 0) if action == "pop" else 0
            unsaved = min(len(now.appended), len(now.history) - length)
            now.truncate(length)
            now.appended = now.appended[: len(now.appended) - unsaved]
            now.removed -= unsaved
        elif action == "compact" and all("role" in each.message for each in now.history):
            asked = [n for n, each in enumerate(now.history) if each.message["role"] == "user"]
            covered = now.history[: asked[-1]] if asked else []
            text = "summary of " + " ".join(each.message["content"] for each in covered)
            if turn.history.compact(lambda _: text, keep=1):
                now.summary = text, len(covered)

    @rule(pick=st.integers(0, 5), new=names, back=st.none() | st.integers(0, KEPT + 1))
    def copy(self, pick, new, back):
        source = self.model.conversations.get(name := self.existing(pick))
        at = None if back is None or source is None else source.version - back
        if new in self.model.conversations:
            with pytest.raises(turnstate.AlreadyExists):
                self.store.copy(name, new, at=at)
        elif source is None or (at is not None and at < source.oldest):
            with pytest.raises(turnstate.VersionUnavailable):
                self.store.copy(name, new, at=at)
        elif version := self.store.copy(name, new, at=at):
            assert version == (source.version if at is None else at)
            moments = deepcopy(source.moments[: version + 1])
            self.model.conversations[new] = Conversation(moments, source.oldest)
        self.compare(new)

    @rule(pick=st.integers(0, 5), back=st.integers(0, KEPT + 1))
    def rewind(self, pick, back):
        found = self.model.conversations.get(name := self.existing(pick))
        if found is None or (to := found.version - back) < found.oldest:
            with pytest.raises(turnstate.VersionUnavailable):
                self.store.rewind(name, to=to if found else 0)
            return
        now = found.moments[to].successor()
        now.removed = sum(entry not in now.history for entry in found.moments[-1].history)
        found.add(now, KEPT)
        assert self.store.rewind(name, to=to) == found.version
        self.compare(name)

    @rule(name=names, how=st.sampled_from(["delete", "expire", "sweep"]))
    def forget(self, name, how):
        existed = self.model.conversations.pop(name, None) is not None
        if how == "delete":
            assert self.store.delete(name) == existed
        elif existed:
            block(expire(self.store.asynchronous, name))
        if how == "sweep":
            self.store.sweep()
        self.compare(name)

    @rule(user=users)
    def erase(self, user):
        report = self.store.erase_user(user)
        assert (report.deleted, report.redacted) == self.model.erase(user)
        assert user.encode() not in block(everything(self.store.asynchronous))
        assert user.encode() not in b"".join(self.store.export())
        if self.path is not None:
            assert user.encode() not in bytes_beside(self.path)
        self.compare(*NAMES)

    @rule(user=users)
    def export_one_user(self, user):
        data = b"".join(self.store.export(user=user))
        assert not [other for other in USERS if other != user and other.encode() in data]
        theirs, _ = self.new_store()
        theirs.restore(data.splitlines())
        for name, found in self.model.conversations.items():
            shown = [
                m for m in theirs.read(name).history.messages() if user in m.get("content", "")
            ]
            own = [each.message for each in found.moments[-1].history if each.authors == {user}]
            assert shown == [each for each in own if "role" in each]
        assert theirs.read(user=user).user.to_dict() == self.model.users.get(user, {})

    @rule()
    def move(self):
        lines = list(self.store.export())
        self.store, self.path = self.new_store()
        self.store.restore(lines)
        assert list(self.store.export()) == lines

    def teardown(self):
        self.compare(*NAMES)
        assert list(self.store.check()) == []
        for user in [*USERS, None]:
            listed = {each.id: each.version for each in self.store.conversations(user=user)}
            known = self.model.conversations.items()
            assert listed == {n: c.version for n, c in known if user in {None, *c.users}}
            if user is not None:
                assert self.store.read(user=user).user.to_dict() == self.model.users.get(user, {})

    def compare(self, *some):
        for name in some:
            found = self.model.conversations.get(name, Conversation())
            assert self.store.read(name).version == found.version
            for version in range(found.oldest, found.version + 1):
                self.compare_version(name, version, found.moments[version])
            with pytest.raises(turnstate.VersionUnavailable, match=f"kept is {found.oldest},"):
                self.store.read(name, at=found.oldest - 1)
            self.compare_log(name, found)

    def compare_version(self, name, version, moment):
        user = USERS[version % 3]
        snapshot = self.store.read(name, user=user, at=version)
        assert snapshot.conversation.to_dict() == moment.state
        assert snapshot.scope("s", per="conversation").to_dict() == moment.further
        assert snapshot.scope("a", per="conversation").to_dict() == moment.authored
        assert snapshot.scope("s", per="member").to_dict() == moment.members.get(user, {})
        assert snapshot.history.messages() == [each.message for each in moment.history]
        window = str(snapshot.history.window())
        assert moment.summary[0] in window if moment.summary else "summary of" not in window

    def compare_log(self, name, found):
        log = list(self.store.log(name))
        assert [each.version for each in log] == list(range(found.version, 0, -1))
        for each in log:
            then, moment = found.moments[each.version - 1 : each.version + 1]
            assert (each.user, each.turn_id) == (moment.user, moment.turn_id)
            assert (each.result, each.removed) == (moment.result, moment.removed)
            assert each.message_count == len(moment.appended)
            if each.version > found.oldest:
                assert each.messages() == [said.message for said in moment.appended]
                main = [c for c in each.changes if (c.per, c.scope) == ("conversation", None)]
                seen = {c.key: (c.before, c.after) for c in main}
                erased = turnstate.Marker.ABSENT, turnstate.Marker.ABSENT
                assert {k: pair for k, pair in seen.items() if pair != erased} == changes(
                    then, moment
                )


def changes(then, now):
    absent = turnstate.Marker.ABSENT
    pairs = {
        k: (then.state.get(k, absent), now.state.get(k, absent)) for k in then.state | now.state
    }
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


@pytest.fixture
def run(monkeypatch):
    # Small limits, so that short runs go round the ring of versions, stage, and erase in steps.
    monkeypatch.setattr(layout, "KEPT_VERSIONS", KEPT)
    monkeypatch.setattr(builder, "WRITE_BYTES", 2000)
    monkeypatch.setattr(erase, "_COMMITS_AT_ONCE", 2)

    def run(new_store, examples):
        examples = int(os.environ.get("MODEL_EXAMPLES", examples))
        options = settings(max_examples=examples, stateful_step_count=20, phases=[Phase.generate])
        run_state_machine_as_test(lambda: Machine(new_store), settings=options)

    return run


def test_a_store_does_what_a_plain_model_does(url, open_store, run):
    key = turnstate.generate_key() if url.startswith("sqlite") else None
    root = open_store(url, key=key).sync
    run(lambda: (root.namespace(next(_spaces)), None), 30 if url == "memory://" else 8)


def test_no_erasure_leaves_a_users_name_or_words_in_a_sqlite_file(tmp_path, open_store, run):
    def new_store():
        (folder := tmp_path / str(next(_spaces))).mkdir()
        return open_store(path := folder / "store.db").sync, path

    run(new_store, 6)

"""What one conversation's durable work should do, with lists and no database."""

from dataclasses import dataclass, field
from itertools import count, takewhile

ATTEMPTS = 2
NEVER = float("inf")

_numbers = count()


@dataclass(eq=False)
class Work:
    kind: str
    user: str | None
    payload: dict | None = None
    id: object = field(default_factory=object)
    key: str | None = None
    due: float | None = None
    expires: float = NEVER
    who: tuple = ()
    by: str | None = None
    question: dict | None = None
    was_posted: bool = False
    is_parked: bool = False
    has_begun: bool = False
    has_step: bool = False
    attempts: int = 0
    batch: list | None = None
    number: int = field(default_factory=lambda: next(_numbers))

    @property
    def is_queued(self):
        waits = self.is_parked or self.due is not None
        return not (waits or self.kind in ("question", "turn", "gone"))

    def asks_for(self, what):
        return bool(self.payload and self.payload[what])


class Chat:
    def __init__(self, ttl):
        self.work, self.committed, self._users = [], set(), set()
        self._ttl, self._now, self._expires = ttl or NEVER, 0, NEVER

    def wait(self, seconds):
        self._now += seconds
        self.work = [each for each in self.work if each.expires > self._now]
        if self._expires < self._now:
            self.committed, self._users = set(), set()

    def find(self, user, id):
        return next((each for each in self.work if (each.user, each.id) == (user, id)), None)

    def post(self, user, payload, id=None, after=None, key=None):
        earlier = id and self.find(user, id)
        if (user, id) in self.committed or (earlier and earlier.was_posted):
            return False
        new = self._add(Work("timer" if after else "message", user, payload, key=key), after)
        if id:
            new.id, new.was_posted = id, True
        if earlier:
            self.work.remove(earlier)
            new.has_step = earlier.has_step
        return True

    def send(self, user, payload):
        self.work.append(Work("reply", user, payload))

    def ask(self, user, payload, id, who, key, timeout):
        question = self._add(Work("question", user, payload, id, key, who=who), timeout)
        question.expires = NEVER if timeout else self._now + self._ttl

    def _add(self, new, after):
        self._cancel(lambda each: (each.user, each.key) == (new.user, new.key))
        new.due = after and self._now + after
        self.work.append(new)
        return new

    def cancel(self, user, key):
        self._cancel(lambda each: each.key == key and user in (None, each.user))

    def _cancel(self, is_meant):
        for each in list(filter(is_meant, self.work)):
            if each.key and each.kind in ("timer", "question") and not each.has_begun:
                self.drop(each)

    def answer(self, id, value, by):
        for each in self.work:
            is_open = each.kind == "question" and (each.due or NEVER) > self._now
            if is_open and each.id == id and by in each.who:
                self._settle(each, "answer", value, by)
                return True
        return False

    def _settle(self, asked, kind, value=None, by=None):
        self.work.remove(asked)
        self.work.append(
            Work(kind, asked.user, value, key=asked.key, by=by, question=asked.payload)
        )

    def step(self, user, id):
        """Of a turn that no worker runs. Says whether its function is called."""
        if (item := self.find(user, id)) is None:
            self.work.append(item := Work("gone", user, id=id))
        if item.kind == "gone":
            item.kind, item.expires = "turn", self._now + self._ttl
        runs, item.has_step = not item.has_step, True
        return runs

    def commit(self, user, *ids):
        self._expires = self._now + self._ttl
        self._users |= {user} - {None}
        self.committed.update((user, id) for id in ids)
        self.work = [each for each in self.work if each.user != user or each.id not in ids]

    def drop(self, item):
        self.work.remove(item)
        if item.was_posted:
            expires = self._now + self._ttl
            self.work.append(Work("gone", item.user, id=item.id, was_posted=True, expires=expires))

    def retry(self, item):
        if not item.is_parked:
            return False
        group = next((each.batch for each in self.work if item in (each.batch or ())), [item])
        for each in group:
            each.is_parked, each.attempts, each.expires = False, 0, NEVER
        return True

    def erase(self, user):
        self.work = [each for each in self.work if each.user != user]
        if self._users == {user}:  # the whole conversation was theirs
            self.committed.clear()
        self._users.discard(user)
        self.committed = {each for each in self.committed if each[0] != user}
        for each in self.work:
            each.who = tuple(name for name in each.who if name != user)
            each.by = None if each.by == user else each.by

    def delete(self):
        self.work, self.committed, self._users = [], set(), set()

    def restore(self):
        for each in self.work:
            each.is_parked |= each.kind == "reply"

    def drain(self, merges, is_broken):
        """Gives the turns that commit, the payloads whose steps run, and the replies sent."""
        fired = [each for each in self.work if each.due and each.due < self._now]
        for each in sorted(fired, key=lambda each: (each.due, each.number)):
            if each.kind == "question":
                self._settle(each, "timeout")
            else:
                each.due, each.number = None, next(_numbers)
        turns, effects, sent = [], [], []
        while queue := [each for each in self._queue() if each.kind != "reply"]:
            lead, *_ = batch = self._batch(queue, merges)
            if lead.asks_for("step"):
                effects += [] if lead.has_step else [lead.payload]
                lead.has_step, lead.batch = True, batch
            if any(is_broken(each.payload) for each in batch):
                self._park(*batch)
                continue
            turns.append([(e.kind, e.user, e.payload, e.key, e.question, e.by) for e in batch])
            self.commit(lead.user, *(each.id for each in batch))
            if lead.asks_for("reply"):
                self.send(lead.user, lead.payload["reply"])
        for reply in self._queue():
            if is_broken(reply.payload):
                self._park(reply)
            else:
                self.work.remove(reply)
                sent.append((reply.user, reply.payload))
        return turns, effects, sent

    def _queue(self):
        return sorted((each for each in self.work if each.is_queued), key=lambda each: each.number)

    def _batch(self, queue, merges):
        def joins(later):
            return (later.kind, later.user, later.has_step) == ("message", lead.user, False)

        lead, *rest = queue
        if lead.batch:
            return [each for each in lead.batch if each in queue]
        return [lead, *takewhile(joins, rest)] if merges and lead.kind == "message" else [lead]

    def _park(self, *batch):
        for each in batch:
            each.is_parked = each.has_begun = True
            each.attempts, each.expires = ATTEMPTS, self._now + self._ttl

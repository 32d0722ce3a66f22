"""The torture test: workers append to shared lists while faults strike, then all is checked.

Run it as `python -m tests.faults.torture`; docs/faults.md has the method.
"""

import argparse
import asyncio
import itertools
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import turnstate
from tests.faults import checker, work_checker, work_load, workload
from tests.faults.databases import BACKENDS, IMPATIENT, WITH_STANDBY, private_database
from tests.faults.processes import CONTEXT, Processes, freeze, thaw

WORKERS = 4
FREEZE_SECONDS = workload.LEASE_SECONDS * 1.5
STALL_SECONDS = 90
COMMIT = workload.LIST.encode()

# How often each kind of fault comes in a round.
FILE_FAULTS = {"kill_worker": 14, "freeze_worker": 5, "kill_all_workers": 1}
SERVER_FAULTS = {
    "kill_worker": 9,
    "freeze_worker": 7,
    "cut_before_commit": 12,
    "cut_after_commit": 15,
    "delay_commit": 6,
    "crash_server": 1,
}
STANDBY_FAULTS = {
    "kill_worker": 45,
    "freeze_worker": 35,
    "freeze_standby": 8,
    "cancel_waits": 9,
    "crash_and_promote": 1,
    "freeze_and_promote": 1,
    "restart_alone_and_promote": 1,
}


class Report(NamedTuple):
    faults: Counter
    outcomes: Counter
    findings: list


class Nemesis:
    """Keeps the workers running, and strikes. Each fault returns only once it has happened."""

    def __init__(self, database, processes, folder, kinds, seed, keys, flaw):
        self._database, self._processes, self._rng = database, processes, random.Random(seed)
        self._pair = database.pair
        issued, self._acknowledged = (CONTEXT.RawArray("q", WORKERS) for _ in range(2))
        shared = {"flaw": flaw, "seed": seed, "keys": keys, "issued": issued}
        self._kinds = [partial(kind, acknowledged=self._acknowledged, **shared) for kind in kinds]
        self._journals = (folder / f"{number}.journal" for number in itertools.count())
        self._workers = [self._start(slot) for slot in range(WORKERS)]
        self._thaw_at = {}

    def run(self, faults, turns):
        """Spread the faults over the turns, with some turns between any two."""
        mix = Counter(SERVER_FAULTS if self._database.server else FILE_FAULTS)
        if self._pair:
            mix = Counter(STANDBY_FAULTS)
        # Every kind comes once at the start, so that a short run has them all.
        plan = self._rng.sample(list(mix), len(mix))
        while len(plan) < faults:
            plan += self._rng.sample(list(mix.elements()), mix.total())
        for done, fault in enumerate(plan[:faults], 1):
            self._await_turns(max(turns * done // (faults + 1), sum(self._acknowledged) + 5))
            getattr(self, fault)()
        self._until(lambda: not self._thaw_at)
        self._await_turns(max(turns, sum(self._acknowledged) + 50))
        return Counter(plan[:faults])

    def kill_worker(self):
        self._replace(self._victim())

    def kill_all_workers(self):
        self._replace(*range(WORKERS))

    def freeze_worker(self):
        slot = self._victim()
        freeze(self._workers[slot])
        self._thaw_at[slot] = time.monotonic() + FREEZE_SECONDS

    def cut_before_commit(self):
        self._until(self._database.proxy.cut_before(COMMIT).happened.is_set)

    def cut_after_commit(self):
        self._until(self._database.proxy.cut_after(COMMIT).happened.is_set)

    def delay_commit(self):
        self._until(self._database.proxy.cut_and_delay(COMMIT).happened.is_set)
        time.sleep(self._rng.random() * 0.1)
        self._database.proxy.deliver()

    def crash_server(self):
        self._database.server.crash()
        self._database.server.start()

    def freeze_standby(self):
        self._pair.standby.freeze()
        time.sleep(FREEZE_SECONDS)
        self._pair.standby.thaw()

    def cancel_waits(self):
        self._pair.standby.freeze()
        self._until(self._cancel_waits)
        self._pair.standby.thaw()

    def crash_and_promote(self):
        self._pair.primary.crash()
        self._pair.promote()
        self._pair.rebuild()

    def freeze_and_promote(self):
        """The old primary wakes up, and for a while there are two."""
        self._pair.primary.freeze()
        self._pair.promote()
        time.sleep(1.5)  # past the workers' timeouts
        self._pair.standby.thaw()
        time.sleep(0.5)
        self._pair.standby.crash()
        self._pair.rebuild()

    def restart_alone_and_promote(self):
        """The primary shows commits that its standby never gets."""
        self._pair.standby.crash()
        self._until(self._cancel_waits)
        self._pair.primary.crash()
        self._pair.primary.start()
        time.sleep(1)
        self.crash_and_promote()

    def _cancel_waits(self):
        waiting = "from pg_stat_activity where wait_event = 'SyncRep'"
        return self._pair.primary.sql(f"select pg_cancel_backend(pid) {waiting}")

    def _start(self, slot):
        # Half of the workers go round the proxy, which costs as much CPU as a worker does.
        url = self._database.proxied_url if slot % 2 else self._database.url
        journal = next(self._journals)
        workers = [kind(url, journal=journal, slot=slot) for kind in self._kinds]
        return self._processes.start(workload.run_together, workers)

    def _replace(self, *slots):
        self._processes.kill(*(self._workers[slot] for slot in slots))
        for slot in slots:
            self._thaw_at.pop(slot, None)
            self._workers[slot] = self._start(slot)

    def _victim(self):
        self._until(lambda: len(self._thaw_at) < WORKERS - 1)
        return self._rng.choice([slot for slot in range(WORKERS) if slot not in self._thaw_at])

    def _await_turns(self, count):
        self._until(lambda: sum(self._acknowledged) >= count)

    def _until(self, condition):
        progress = None
        while not condition():
            now = time.monotonic()
            for slot in [slot for slot, at in self._thaw_at.items() if at <= now]:
                thaw(self._workers[slot])
                del self._thaw_at[slot]
            if progress != (acknowledged := sum(self._acknowledged)):
                progress, deadline = acknowledged, now + STALL_SECONDS
            if now > deadline:
                raise RuntimeError(f"No turn has committed for {STALL_SECONDS} s.")
            if not all(worker.is_alive() for worker in self._workers):
                raise RuntimeError("A worker died by itself.")
            time.sleep(0.01)


async def final_lists(url, messages):
    """What a new store reads, and what it could not read."""
    lists, findings = {}, []
    async with turnstate.open(url, lease=workload.LEASE_SECONDS) as store:
        for place in {place for message in messages for place in checker.places(message)}:
            try:
                lists[place] = await read_list(store, *place)
            except turnstate.CorruptRecord as error:
                lists[place] = []
                findings.append(checker.Finding("unreadable", f"{place}: {error}"))
    return lists, findings


async def read_list(store, kind, name):
    if kind == "shared":
        async with store.turn("reader") as turn:
            return (await turn.scope(name, per="namespace")).get("values", [])
    view = await (store.read("reader", user=name) if kind == "user" else store.read(name, user="-"))
    return (await workload.lists_of(view))[kind]


def judge_turns(database, folder, seed, keys):
    records = checker.read_journals(folder.glob("*.journal"))
    if database.pair:
        for record in records:
            # The others may have seen a commit that was never acknowledged, and then lost.
            if record.get("outcome") != "acknowledged":
                record.pop("saw", None)
    message_of = cache(partial(workload.message, seed, keys))
    messages = {message_of(record["message"]) for record in records}
    lists, unreadable = asyncio.run(final_lists(database.url.removesuffix(IMPATIENT), messages))
    return checker.outcomes(records), [*unreadable, *checker.check(records, lists, message_of)]


def judge_work(database, folder, seed, keys):
    async def finish(note):
        async with work_load.open_store(database.url.removesuffix(IMPATIENT)) as store:
            return await work_load.finish(store, note)

    with work_load.journal(folder / "last.events") as note:
        lists, left = asyncio.run(finish(note))
    events = work_checker.read_journals(folder.glob("*.events"))
    return work_checker.outcomes(events, lists), list(work_checker.check(events, lists, left))


WORKLOADS = {"turns": (workload.Worker, judge_turns), "work": (work_load.Worker, judge_work)}


def torture(backend, folder, workloads=WORKLOADS, *, faults, turns, seed=0, keys=96, flaw=None):
    """Each process runs all the `workloads` at once. Fewer `keys` mean more contention, and more
    time spent waiting for lapsing leases."""
    kinds, judges = zip(*map(WORKLOADS.get, workloads), strict=True)
    with private_database(backend, folder) as database:
        with Processes() as processes:
            nemesis = Nemesis(database, processes, folder, kinds, seed, keys, flaw)
            report = Report(nemesis.run(faults, turns), Counter(), [])
        crash_once_more(database)
        for judge in judges:
            outcomes, findings = judge(database, folder, seed, keys)
            report.outcomes.update(outcomes)
            report.findings.extend(findings)
    return report


def crash_once_more(database):
    if database.server:
        # No killed worker's last request may land while the lists are being read.
        database.proxy.go_away()
        database.server.crash()
        database.server.start()
    if database.pair:
        database.pair.primary.crash()
        database.pair.promote()
        database.pair.rebuild()


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.faults.torture", description=__doc__)
    every = [*BACKENDS, WITH_STANDBY]
    parser.add_argument("--backend", choices=every, action="append", help="default: all")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: both")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=100_000, help="acknowledged, at least")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    failed = False
    for backend in options.backend or every:
        folder, started = Path(tempfile.mkdtemp(prefix="turnstate-torture-")), time.monotonic()
        print(f"{backend}, seed {options.seed}, journals in {folder}", flush=True)
        size = {"faults": options.faults, "turns": options.turns, "seed": options.seed}
        report = torture(backend, folder, options.workload or WORKLOADS, **size)
        kinds = Counter(finding.kind for finding in report.findings)
        for title, counts in zip(report._fields, [*report[:2], kinds], strict=True):
            print(f"  {title}: {counts.total():,}")
            for kind, count in counts.most_common():
                print(f"    {count:>9,}  {kind.replace('_', ' ')}")
        for finding in report.findings[:20]:
            print(f"  {finding.kind}: {finding.detail}")
        print(f"  {time.monotonic() - started:.0f} s", flush=True)
        if report.findings:
            failed = True
        else:
            shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""A short torture run on each durable backend, and proof that the checks can fail."""

import pytest

from tests.faults import broken, torture
from tests.faults.databases import BACKENDS, WITH_STANDBY
from turnstate.testing import BackendConformance


@pytest.mark.parametrize("backend", BACKENDS)
def test_turns_messages_replies_and_steps_keep_their_promises_under_faults(backend, tmp_path):
    report = torture.torture(backend, tmp_path, faults=12, turns=600, keys=24)
    assert report.findings == []
    assert set(report.faults) in (set(torture.FILE_FAULTS), set(torture.SERVER_FAULTS))
    assert report.outcomes["acknowledged"] + report.outcomes["turns committed"] >= 600
    for outcome in ("DuplicateTurn", "snapshot", "timers fired", "steps recorded", "replies sent"):
        assert report.outcomes[outcome]


def test_no_acknowledged_turn_is_lost_when_a_synchronous_standby_takes_over(tmp_path):
    report = torture.torture(WITH_STANDBY, tmp_path, faults=7, turns=200)
    assert report.findings == []
    assert set(report.faults) == set(torture.STANDBY_FAULTS)


@pytest.mark.parametrize(
    ("flaw", "kind"),
    [
        (broken.no_fencing, "lost"),
        (broken.two_steps, "half"),
        (broken.forgotten_turn_id, "doubled"),
    ],
)
def test_the_torture_test_catches_a_broken_backend(flaw, kind, tmp_path_factory):
    def kinds_found(seed):
        folder = tmp_path_factory.mktemp("broken")
        report = torture.torture(
            "sqlite", folder, ["turns"], faults=4, turns=100, seed=seed, keys=12, flaw=flaw
        )
        return {finding.kind for finding in report.findings}

    # A run this short can miss the moment that a flaw needs.
    assert any(kind in kinds_found(seed) for seed in range(15))


@pytest.mark.parametrize(
    ("flaw", "test", "backends"),
    [
        (broken.no_fencing, "test_losing_one_name_fences_the_whole_commit", 2),
        (broken.two_steps, "test_one_wrong_stamp_makes_a_commit_change_nothing", 1),
        (broken.forgotten_turn_id, "test_a_key_can_start_with_any_byte", 1),
    ],
)
async def test_the_conformance_suite_catches_a_broken_backend(flaw, test, backends):
    backend = broken.broken_backend("memory://", flaw)
    with pytest.raises(AssertionError):
        await getattr(BackendConformance(), test)(*[backend] * backends)


def test_the_command_prints_its_counts_by_kind(capsys):
    options = "--workload turns --backend sqlite --faults 3 --turns 20"
    assert torture.main(options.split()) == 0
    printed = capsys.readouterr().out
    for line in ("faults: 3", "1  freeze worker", "acknowledged", "findings: 0"):
        assert line in printed

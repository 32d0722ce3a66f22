"""Decides when a commit is safe from a failover."""

import re
from typing import Any

from turnstate.backends.contract import Disconnected
from turnstate.backends.redis.admission import Admission, count_replicas
from turnstate.backends.redis.client import Command
from turnstate.backends.redis.sentinels import find_primary
from turnstate.backends.redis.url import Address, Target

_COMINGS_AND_GOINGS = re.compile(rb"(?:connected_slaves|sync_full|sync_partial_ok):\d+")


class Replicas:
    """Those of one primary. They are counted behind each batch of commits, in its round trip."""

    def __init__(self, target: Target, address: Address, admission: Admission) -> None:
        self._target, self._address, self._quorum = target, address, admission.quorum
        self.wanted = min(admission.replicas, admission.quorum)
        self._vouched: list[bytes] | None = None

    def questions(self) -> list[Command]:
        count = (b"INFO", b"replication", b"stats")[: 3 if self._target.service else 2]
        patience = int(self._target.timeout * 250) + 1
        return [(b"WAIT", self.wanted, patience), count] if self.wanted else [count]

    async def have_all(self, wanted: int, replies: list[Any]) -> bool:
        """Judges the replies to `questions`. False if a replica is new, and so they must be asked
        again. Raises `Disconnected` if the commits before them may yet be lost."""
        report = replies[-1]
        self.wanted = min(count_replicas(report), self._quorum)
        if wanted and not (isinstance(replies[0], int) and replies[0] >= wanted):
            raise Disconnected(f"The replicas of {self._target.location} did not confirm a commit.")
        if self._target.service and not wanted and not self.wanted:
            await self._rule_out_promotion(report if isinstance(report, bytes) else b"")
        return self.wanted <= wanted

    async def _rule_out_promotion(self, report: bytes) -> None:
        """A primary whose replica was promoted takes commits for some seconds, and then discards
        them. The Sentinels' word that it was not holds until another replica comes or goes."""
        history = _COMINGS_AND_GOINGS.findall(report)
        if history != self._vouched or b"state=online" in report:
            if await find_primary(self._target) != self._address:
                raise Disconnected(f"{self._target.location} has had a failover.")
            self._vouched = history

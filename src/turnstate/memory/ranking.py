"""`Ranking`: orders a user's messages and notes for a query. It does no I/O, and never changes.

A message scores as its best passage does by BM25, and by meaning where there are vectors. An answer
often lacks its question's words, so it borrows from its neighbours. benchmarks/recall.py measures
the weights below, on short chats between people and on an assistant's long replies alike.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from turnstate.memory.months import named_months
from turnstate.memory.period import Period
from turnstate.memory.segment import Piece, Segment
from turnstate.memory.terms import query_words
from turnstate.memory.vectors import Floats

_SATURATION, _LENGTH_NORM = 0.8, 0.75  # BM25's k1 and b
_NEIGHBOURS = ((1, 0.5, 0.1), (2, 0.35, 0.25))  # how far, the share from before, and from after
_LENDS_FULLY = 25  # terms; a longer neighbour matches more by chance, and lends less
_USERS_OWN, _NAMED_MONTH = 1.6, 2.5
_SUBSTANCE, _SUBSTANTIAL = 0.3, 40  # more for a message of up to this many terms
_NOTE = 3.0  # as for a user's substantial message, and for the neighbours that a note lacks
_MEANING = 0.4
_TERMS_OF_A_PART = 3
_REBUILD_SHARE = 8


class Ranked(NamedTuple):
    piece: Piece
    number: int
    passage: int
    time: int
    score: float


class Ranking:
    """A large segment is kept from the ranking `before`, and a small one has what changed since."""

    def __init__(self, user: str, pieces: Sequence[Piece], before: "Ranking | None" = None) -> None:
        self.pieces = pieces
        large = before.large if before else Segment(user, ())
        current, merged = set(map(id, pieces)), set(map(id, large.pieces))
        fresh = [piece for piece in pieces if id(piece) not in merged]
        alive = np.array([id(piece) in current for piece in large.pieces], bool)[large.owners]
        changed = sum(piece.block.size for piece in fresh) + np.count_nonzero(~alive)
        if changed * _REBUILD_SHARE > len(alive):
            large, fresh = Segment(user, pieces), []
            alive = np.ones(len(large.rows), bool)
        self.large: Segment = large
        small = self._small = Segment(user, fresh)
        self.weight = large.weight + small.weight

        self._merged = [*large.pieces, *fresh]
        self._alive = np.concatenate([alive, np.ones(len(small.rows), bool)])
        self._rows = rows = np.concatenate([large.rows, small.rows])
        self._count = int(np.count_nonzero(self._alive))
        lengths = rows["length"].astype(np.float32)
        mean = max(float(lengths[self._alive].sum()), 1) / max(self._count, 1)
        self._norms = _SATURATION * (1 - _LENGTH_NORM + _LENGTH_NORM * lengths / mean)

        # From here on, an entry is a whole message or note.
        self._firsts = firsts = np.flatnonzero(rows["passage"] == 0)
        self._entries = np.cumsum(rows["passage"] == 0) - 1
        owners = np.concatenate([large.owners, small.owners + len(large.pieces)])
        self._owners = owners = owners[firsts]
        self._times = rows["time"][firsts]
        self._is_note = np.array([type(each.key) is str for each in self._merged], bool)[owners]
        lengths = np.bincount(self._entries, lengths).astype(np.float32)
        prior = 1 + _SUBSTANCE * np.minimum(lengths / _SUBSTANTIAL, 1)
        prior[rows["is_users"][firsts]] *= _USERS_OWN
        prior[self._is_note] = _NOTE
        self._prior = prior
        lends = _LENDS_FULLY / np.maximum(lengths, _LENDS_FULLY)
        self._shares = []
        for far, earlier, later in _NEIGHBOURS:
            near = owners[far:] == owners[:-far]
            self._shares.append((far, lends[:-far] * near * earlier, lends[far:] * near * later))

    def best(
        self, query: str, vector: bytes | None, limit: int, kind: str | None, period: Period
    ) -> list[Ranked]:
        if not self._count:
            return []
        by_row = self._by_keyword(query)
        own = self._by_entry(by_row)
        scores = own + self._borrowed(own)
        if vector is not None:
            by_row /= by_row.max() or 1
            near = self._by_meaning(vector, by_row)
            by_row, near = by_row + _MEANING * near, self._by_entry(near)
            own = own + near
            near += self._borrowed(near) / 2
            scores *= (1 - _MEANING) / (scores.max() or 1)
            scores += near * _MEANING / (near.max() or 1)

        found = np.flatnonzero(own > 0)
        times = self._times[found]
        wanted = (period.since <= times) & (times < period.until)
        if kind is not None:
            wanted &= self._is_note[found] == (kind == "note")
        found, times = found[wanted], times[wanted]
        scores = scores[found] * self._prior[found]
        if months := named_months(query):
            said = times.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)
            named = np.zeros(len(said), bool)
            for year, month in months:
                named |= said == (year - 1970) * 12 + month - 1 if year else said % 12 == month - 1
            scores[named] *= _NAMED_MONTH
        if len(found) > limit:
            top = scores >= np.partition(scores, -limit)[-limit]
            found, times, scores = found[top], times[top], scores[top]
        order = np.lexsort((found, times, scores))[::-1][:limit]
        best = zip(found[order].tolist(), scores[order].tolist(), strict=True)
        return [self._ranked(entry, score, by_row) for entry, score in best]

    def _by_keyword(self, query: str) -> Floats:
        """A word counts where most of its terms are, or enough for one part of a compound."""
        scores, words = np.zeros(len(self._rows), np.float32), query_words(query)
        by_term = self._by_term([term for word in words for term in word])
        for word in words:
            found = list(islice(by_term, len(word)))
            held = np.bincount(np.concatenate([rows for rows, _ in found])) if word[1:] else None
            enough = min(len(word) // 2 + 1, _TERMS_OF_A_PART)
            for rows, score in found:
                scores[rows] += score if held is None else score * (held[rows] >= enough)
        return scores

    def _by_term(self, terms: Sequence[int]) -> Iterator[tuple[NDArray[np.intp], Floats]]:
        for (rows, counts), more in zip(
            self.large.find(terms), self._small.find(terms), strict=True
        ):
            if self._count != len(self.large.rows) or len(self._small.rows):
                alive = self._alive[rows]
                rows = np.concatenate([rows[alive], more[0] + len(self.large.rows)])
                counts = np.concatenate([counts[alive], more[1]])
            rarity = math.log(1 + (self._count - len(rows) + 0.5) / (len(rows) + 0.5))
            yield rows, rarity * counts / (counts + self._norms[rows])

    def _by_meaning(self, vector: bytes, by_keyword: Floats) -> Floats:
        """From 0 to 1. A row that has no vector yet counts as near as its keywords are."""
        cosines = np.concatenate([s.matrix.cosines(vector) for s in (self.large, self._small)])
        known = self._alive & ~np.isnan(cosines)
        if not known.any():
            return by_keyword.copy()
        # Any two texts are somewhat alike, so what counts is how far one stands out.
        near = np.maximum(cosines - max(cosines[known].mean(), 0), np.maximum(cosines / 100, 0))
        scaled: Floats = np.where(known, near / (near[known].max() or 1), by_keyword)
        return scaled

    def _by_entry(self, by_row: Floats) -> Floats:
        if len(by_row) == len(self._firsts):
            return by_row.copy()
        best, rows = np.zeros(len(self._firsts), np.float32), np.flatnonzero(by_row > 0)
        np.maximum.at(best, self._entries[rows], by_row[rows])
        return best

    def _borrowed(self, scores: Floats) -> Floats:
        borrowed = np.zeros_like(scores)
        for far, earlier, later in self._shares:
            borrowed[far:] += earlier * scores[:-far]
            borrowed[:-far] += later * scores[far:]
        return borrowed

    def _ranked(self, entry: int, score: float, by_row: Floats) -> Ranked:
        start = self._firsts[entry]
        stop = self._firsts[entry + 1] if entry + 1 < len(self._firsts) else len(by_row)
        time, number, passage, *_ = self._rows[start + by_row[start:stop].argmax()].item()
        return Ranked(self._merged[self._owners[entry]], number, passage, time, score)

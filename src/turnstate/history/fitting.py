"""Decides what a window that is over its budget gives up, oldest parts first."""

from collections.abc import Callable, Sequence
from operator import add, sub

from turnstate.history.budget import Scale, Size
from turnstate.history.item import Item
from turnstate.history.repair import Block
from turnstate.history.shortening import ALL, MASK, MASK_RESULTS, Cut

# Each change costs the provider's cached prefix, so it makes room for several requests.
# These are shares of the budget. benchmarks/window.py measures the trade.
FILL = 0.75
FILL_IN_A_LOOP = 0.4  # where requests come fastest, and what goes is the least missed
_FILL_OF_MARKERS = 0.875
# One large exchange must not leave the model with next to nothing.
_SPARSE, _FILL_IF_SPARSE = 0.4, 0.9
_LEAST_CHARACTERS, _MOST_TRIES = 200, 10
_MOST_HIDDEN = 64 * 1024 * 1024  # bytes behind markers, which each window must read

Show = Callable[[Block, Cut | None], Sequence[Item]]


class Fitting:
    """Works on the blocks of the window as it is, and leaves `dropped` and `cuts` to be noted."""

    def __init__(
        self, blocks: list[Block], cuts: dict[int, Cut], front: Size, scale: Scale, show: Show
    ) -> None:
        self._blocks, self._scale, self._show = blocks, scale, show
        self.cuts = dict(cuts)
        self.dropped: set[Block] = set()
        self._sizes = {block: self._size(block, cuts.get(block.position)) for block in blocks}
        self._total = _sum([front, *self._sizes.values()])

    def fit(self) -> None:
        blocks = self._blocks
        newest = self._exchange_of(len(blocks) - 1)
        spoke = next((n for n in reversed(range(newest)) if not blocks[n].opens), None)
        before = newest if spoke is None else self._exchange_of(spoke)
        if self._move_start(before):
            return
        if spoke is not None:
            self._shorten_question(blocks[before : spoke + 1])
            if self._share() <= 1:
                return
            if not self._question_stays(blocks[before:newest], blocks[newest:]):
                self._drop(blocks[before : spoke + 1])
                if self._move_start(newest):
                    return
        self._shorten_newest(blocks[newest:])

    def fit_after(self, frozen: int) -> None:
        """Change nothing in the blocks up to this index but the newest results.

        The window may stay over its budget, so these always get some room.
        """
        if later := self._blocks[frozen + 1 :]:
            self._shorten(later, {later[-1], *_spoken(later)}, FILL_IN_A_LOOP)
        last = self._blocks[-1]
        if self._share() > 1 and last.position not in self.cuts:
            least = self._share(self._size(last, MASK_RESULTS), self._sizes[last])
            self._cut_results(last, max(FILL, least + 1 - FILL))

    def _exchange_of(self, index: int) -> int:
        return next((n for n in range(index, 0, -1) if self._blocks[n].opens), 0)

    def _move_start(self, furthest: int) -> bool:
        """Drop whole exchanges, up to the one at this index. Returns whether the rest fits."""
        kept = [block for block in self._blocks[: furthest + 1] if block not in self.dropped]
        total, choice, fuller = self._total, 0, 2.0
        for n, block in enumerate(kept):
            if block.opens:
                share = max(self._scale.shares(total))
                if share < _SPARSE and fuller <= _FILL_IF_SPARSE:
                    break
                choice, fuller = n, share
                if share <= FILL:
                    break
            total = list(map(sub, total, self._sizes[block]))
        self._drop(kept[:choice])
        return self._share() <= 1

    def _shorten_question(self, exchange: list[Block]) -> None:
        opening = exchange[0]
        self._shorten(exchange, {exchange[-1], *[opening] * opening.opens}, FILL, mask_last=True)
        if opening.opens and self._share() > 1:
            self._cut_words(opening)

    def _cut_words(self, block: Block) -> None:
        self._cut(block, self._largest(block, lambda n: Cut(0, 0, n), FILL))

    def _question_stays(self, question: list[Block], newest: list[Block]) -> bool:
        """While it fits, unless it is large and all that keeps the newest words from fitting."""
        asked = self._sum(question)
        whole = self._sum(newest)
        needed = self._needed(newest)
        uncut = self._sum(list(needed))
        needs_a_cut = self._share(uncut, whole) > 1
        if needs_a_cut:
            least = _sum([self._size(b, None if b.opens else MASK_RESULTS) for b in needed])
            if self._share(least, whole) > 1:
                return False
        if max(self._scale.shares(asked)) <= 1 - FILL:
            return True
        without = _sum([whole, asked])
        spares_a_cut = needs_a_cut and self._share(uncut, without) <= 1
        return self._share(whole, without) > 1 and not spares_a_cut

    def _shorten_newest(self, exchange: list[Block]) -> None:
        needed = self._needed(exchange)
        self._shorten(exchange, needed, FILL_IN_A_LOOP)
        is_last = not any(item.kind == "user" for block in exchange[1:] for item in block.items)
        if self._share() > 1 and exchange[0].opens and not is_last:
            self._cut_words(exchange[0])
        if self._share() > 1 and not exchange[-1].opens:
            self._cut_results(exchange[-1], FILL)

    def _needed(self, exchange: list[Block]) -> set[Block]:
        return {exchange[-1], *[exchange[0]] * exchange[0].opens, *_spoken(exchange)}

    def _shorten(
        self, blocks: list[Block], needed: set[Block], fill: float, *, mask_last: bool = False
    ) -> None:
        """Markers first, and then whole steps. Markers cannot help a limit on messages."""
        others = [b for b in reversed(blocks) if b not in needed and b not in self.dropped]
        while others and self._scale.shares(self._total)[0] > FILL:
            self._drop([others.pop()])
        # What cannot go, such as a long system prompt, must not take all the room from the steps.
        fixed = self._weight(list(map(sub, self._total, self._sum(others))))
        fill = max(fill, min(FILL, fixed + (1 - fixed) / 4))
        for block in blocks if mask_last else blocks[:-1]:
            if self._weight(self._total) <= fill:
                break
            if block not in self.dropped:
                self._cut(block, MASK_RESULTS if block in needed and not mask_last else MASK)
        masked = [block for block in others if block.position in self.cuts]
        hidden = sum(len(item.raw) for block in masked for item in block.items)
        # To drop a step changes the whole prefix, so that waits until markers fill the room.
        # The newest result does not count, as it will give way to one soon.
        weight = settled = self._weight(self._total)
        if weight > _FILL_OF_MARKERS:
            settled = self._weight(self._with(blocks[-1], MASK_RESULTS))
        if settled > _FILL_OF_MARKERS or weight > 1 or hidden > _MOST_HIDDEN:
            while others and (self._weight(self._total) > fill or hidden > _MOST_HIDDEN / 2):
                hidden -= sum(len(item.raw) for item in others[-1].items)
                self._drop([others.pop()])

    def _cut_results(self, block: Block, fill: float) -> None:
        """Keep as many media as fit at all, and then as much of the text as leaves room."""
        media = sum(item.images + item.documents for item in block.items) + 1
        most = max(1.0, fill)
        for kept in [ALL, *reversed(range(media))]:
            if self._fits(block, Cut(_LEAST_CHARACTERS, kept), most):
                least = self._weight(self._with(block, Cut(_LEAST_CHARACTERS, kept)))
                room = max(fill, (least + most) / 2)
                self._cut(block, self._largest(block, lambda n: Cut(n, kept), room))  # noqa: B023
                return
        self._cut(block, MASK_RESULTS)

    def _largest(self, block: Block, cut: Callable[[int], Cut], fill: float) -> Cut:
        """Each try reads the whole block, so it goes by proportion and stops when it is near."""
        fits, too_many = _LEAST_CHARACTERS, max(item.size for item in block.items) + 1
        weight, guess = self._weight(self._with(block, cut(fits))), 10 * fits
        for _ in range(_MOST_TRIES):
            guess = min(guess, (fits + too_many) // 2)
            if guess <= fits or weight > 0.97 * fill:
                break
            tried = self._weight(self._with(block, cut(guess)))
            each = (tried - weight) / (guess - fits)
            if tried <= fill:
                fits, weight = guess, tried
            else:
                too_many = guess
            guess = fits + int((0.99 * fill - weight) / each) if each > 0 else 10 * fits
        return cut(fits)

    def _fits(self, block: Block, cut: Cut, fill: float) -> bool:
        return self._weight(self._with(block, cut)) <= fill

    def _with(self, block: Block, cut: Cut) -> Size:
        return list(map(add, map(sub, self._total, self._sizes[block]), self._size(block, cut)))

    def _cut(self, block: Block, cut: Cut) -> None:
        if self.cuts.get(block.position) == cut:
            return
        size = self._size(block, cut)
        if self._weight(size) < self._weight(self._sizes[block]):
            self._total = list(map(add, map(sub, self._total, self._sizes[block]), size))
            self._sizes[block], self.cuts[block.position] = size, cut

    def _drop(self, blocks: list[Block]) -> None:
        for block in blocks:
            if block not in self.dropped:
                self.dropped.add(block)
                self.cuts.pop(block.position, None)
                self._total = list(map(sub, self._total, self._sizes[block]))

    def _size(self, block: Block, cut: Cut | None) -> Size:
        return self._scale.size(self._show(block, cut))

    def _sum(self, blocks: list[Block]) -> Size:
        kept = [self._sizes[block] for block in blocks if block not in self.dropped]
        return _sum([self._scale.size(()), *kept])

    def _share(self, new: Size | None = None, instead_of: Size | None = None) -> float:
        total = self._total
        if new and instead_of:
            total = list(map(add, map(sub, total, instead_of), new))
        return max(self._scale.shares(total))

    def _weight(self, total: Size) -> float:
        """The share of all limits but the one on messages."""
        return max(self._scale.shares(total)[1:], default=0)


def _spoken(blocks: list[Block]) -> list[Block]:
    """The one with the user's last words."""
    return [block for block in blocks if any(item.speaks for item in block.items)][-1:]


def _sum(sizes: list[Size]) -> Size:
    return list(map(sum, zip(*sizes, strict=True)))

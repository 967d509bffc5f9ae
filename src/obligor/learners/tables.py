"""Short tables whose sum comes closest to given log-odds, by weighted least squares.

The weights are in units of information, so a gain or a loss is a chi-square. The log-odds come from a model that has
shrunk its noise away, so the bars are far lower than they could be for outcomes.
"""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

_MOST_BINS, _MOST_BANDS, _PAIRED = 10, 4, 10
_ENTRY, _DOUBTFUL_ENTRY, _PAIR_ENTRY = 0.3, 6.635, 1.0
_DISTINCT = 0.1  # The loss that keeps two neighbours apart.
_TURNING = 4.0  # What a shape that turns must gain over the best monotone one.
_RIDGE, _SMOOTHING = 1.0, 5.0

type Axis = tuple[int, np.ndarray]
"""One side of a pair: a term's position, and the band of each of its classes, or -1."""


@dataclass
class Classes:
    """What is known of one column's classes. The `ordinary` ones come first, and only they are merged."""

    support: np.ndarray
    """Each one's cases, in units of what a bin needs to earn better than neutral points."""
    is_neutral: np.ndarray
    ordinary: int
    is_ordered: bool = True
    direction: int = 0
    is_by_hand: bool = False
    is_significant: bool = True
    """Whether the outcomes alone show that they differ."""


@dataclass
class Term:
    """A column, or the cells of a pair."""

    classes: Classes
    of: np.ndarray
    """Each case's class."""
    bins: np.ndarray = field(init=False)
    """Each class's bin."""
    direction: int = field(init=False)
    """The one that was declared, or else one that the data supports."""

    def __post_init__(self) -> None:
        self.bins, self.direction = np.arange(len(self.classes.support)), self.classes.direction

    def summed(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.of, values, len(self.bins))

    def means(self, values: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """For each case, its class's mean."""
        return np.asarray((self.summed(weight * values) / (self.summed(weight) + _RIDGE))[self.of])

    def ranks(self, weight: np.ndarray) -> np.ndarray:
        sizes = self.summed(weight)[: self.classes.ordinary]
        middles = (np.cumsum(sizes) - sizes / 2) / max(sizes.sum(), 1e-9)
        return np.asarray(np.append(middles, np.full(len(self.bins) - len(sizes), 0.5))[self.of])


def _leniency(z: np.ndarray, weight: np.ndarray) -> float:
    """The factor on the lowest bars, for centred log-odds. With few bads, even their whole spread is a small gain."""
    return float(np.clip(weight @ z**2 / 200, 0.15, 1))


def strongest(terms: list[Term], z: np.ndarray, weight: np.ndarray, required: int, most: int) -> list[int]:
    """The first `required` terms, then each time the one that explains most of what is left of `z`.

    Three shapes stand for a term: its rank, its own effect, and its effect beside the ranks of all the others.
    """
    z, root = z - np.average(z, weights=weight), np.sqrt(weight)

    def scaled(columns: list[np.ndarray]) -> np.ndarray:
        values = np.array(columns, np.float32)
        values -= (values @ (weight / weight.sum()).astype(np.float32))[:, None]
        values *= root
        return np.asarray(values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-3))

    own, target = scaled([term.means(z, weight) for term in terms]), (z * root).astype(np.float32)
    ranks = scaled([term.ranks(weight) for term in terms])
    is_labels = [not term.classes.is_ordered for term in terms]
    ranks[is_labels] = own[is_labels]
    left = z - np.linalg.solve(ranks @ ranks.T + 0.01 * np.eye(len(terms)), ranks @ target) @ ranks / root
    shapes = np.concatenate([ranks, own, scaled([term.means(left, weight) for term in terms])])
    gram, pull = shapes @ shapes.T + 0.003 * np.eye(len(shapes)), (shapes @ target).astype(float)
    alone, is_significant = pull, np.array([term.classes.is_significant for term in terms])
    entry = _ENTRY * _leniency(z, weight)
    rows, taken = np.arange(len(shapes)).reshape(3, -1).T, list[int]()
    while len(waiting := np.setdiff1d(np.arange(len(terms)), taken)) and len(taken) < max(most, required):
        at = rows[waiting]
        steps = np.linalg.solve(gram[at[:, :, None], at[:, None]], pull[at, None])[..., 0]
        gains = (steps * pull[at]).sum(axis=1)
        # A term is doubtful if its outcomes alone show nothing, or if it would now point the other way.
        is_plausible = is_significant[waiting] & ((steps * alone[at]).sum(axis=1) > 0)
        gains[gains < np.where(is_plausible, entry, _DOUBTFUL_ENTRY)] = 0
        if len(taken) >= required and not gains.any():
            break
        best = 0 if len(taken) < required else int(gains.argmax())
        taken.append(int(waiting[best]))
        shared = gram[:, at[best]]
        pull, gram = pull - shared @ steps[best], gram - shared @ np.linalg.solve(shared[at[best]], shared.T)
    return taken


class Tables:
    """Terms, and the effect of each of their classes on `z`.

    The cases are counted once, into sums for each two classes. Merging and solving again then reads no case.
    """

    def __init__(self, z: np.ndarray, weight: np.ndarray) -> None:
        self.z, self.weight = z - np.average(z, weights=weight), weight
        self.terms: list[Term] = []
        self.effects: list[np.ndarray] = []
        self._gram, self._pull, self._starts = np.zeros((0, 0)), np.zeros(0), [0]

    @property
    def total(self) -> np.ndarray:
        parts = (effect[term.of] for term, effect in zip(self.terms, self.effects, strict=True))
        return sum(parts, np.zeros(len(self.z)))

    def add(self, term: Term) -> None:
        self.terms.append(term)
        count = len(term.bins)
        sums = [np.bincount(each.of * count + term.of, self.weight, len(each.bins) * count) for each in self.terms]
        shared = np.concatenate(sums).reshape(-1, count)
        self._gram = np.block([[self._gram, shared[:-count]], [shared.T]])
        self._pull = np.append(self._pull, term.summed(self.weight * self.z))
        self._starts.append(len(self._pull))

    def solve(self, smoothing: float = 0.0) -> None:
        """Each term's effects average 0, which its neutral classes get. `smoothing` draws ranges together."""
        firsts = np.cumsum([0, *(term.bins.max() + 1 for term in self.terms)])
        bins = np.concatenate([first + term.bins for first, term in zip(firsts, self.terms, strict=False)])
        order = np.argsort(bins, kind="stable")
        starts = np.searchsorted(bins[order], np.arange(firsts[-1]))
        gram = np.add.reduceat(np.add.reduceat(self._gram[order], starts)[:, order], starts, axis=1)
        for first, end, term in zip(firsts[:-1], firsts[1:], self.terms, strict=True):
            own = gram[first:end, first:end]
            own += 10 * np.outer(sizes := np.diag(own), sizes) / sizes.sum()
            own += np.diag(_RIDGE + 1e12 * np.bincount(term.bins, term.classes.is_neutral))
            if smoothing and term.classes.is_ordered:
                steps = np.diff(np.eye(len(own))[: term.bins[term.classes.ordinary - 1] + 1], axis=0)
                own += smoothing * steps.T @ steps
        self.effects = np.split(np.linalg.solve(gram, np.bincount(bins, self._pull))[bins], self._starts[1:-1])

    def coarsen(self) -> None:
        """Merge each term's classes into a few bins, which are monotone unless that clearly fits worse."""
        distinct = _DISTINCT * _leniency(self.z, self.weight)
        for at, term in enumerate(self.terms):
            if term.classes.ordinary > 1:
                self.solve(_SMOOTHING)
                _coarsen(term, *self._alone(at), distinct)
        self.settle()

    def settle(self) -> None:
        """Solve, and tie the neighbours that run against their term's direction, until none do."""
        is_settled = False
        while not is_settled:
            self.solve()
            is_settled = True
            for term, effect in zip(self.terms, self.effects, strict=True):
                if (steps := np.diff(effect[: term.classes.ordinary]) * term.direction).min(initial=0) < 0:
                    term.bins[steps.argmin() + 1 :] -= 1
                    is_settled = False

    def _alone(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """The weight of each of a term's ordinary classes, and its mean of what the other terms leave."""
        rows = self._starts[at] + np.arange(self.terms[at].classes.ordinary)
        sizes, effects = self._gram[rows, rows] + 1e-9, np.concatenate(self.effects)
        return sizes, effects[rows] + (self._pull[rows] - self._gram[rows] @ effects) / sizes

    def axes(self) -> list[Axis]:
        """Each term's bins in a few bands, strongest term first. A pair could undo a declared direction."""
        found, strengths = [], []
        for at, term in enumerate(self.terms):
            own = term.bins[: term.classes.ordinary]
            if own.any() and not term.classes.direction:
                sizes = np.bincount(own, self._alone(at)[0])
                means = np.bincount(own, self.effects[at][: len(own)]) / np.bincount(own)
                starts = _merged(sizes, means, np.ones(len(sizes)), np.arange(len(sizes)), _MOST_BANDS, 0)
                bands = np.searchsorted(starts, own, "right") - 1
                found.append((at, np.append(bands, np.full(len(term.bins) - len(own), -1))))
                strengths.append(sizes @ means**2)
        return [found[at] for at in np.argsort(strengths)[::-1]]

    def best_pairs(self, most: int) -> list[tuple[Axis, Axis]]:
        """Each time, the pair whose cells explain most of what is left."""
        left, found = self.z - self.total, list[tuple[Axis, Axis]]()
        waiting = list(combinations(self.axes()[: _PAIRED * bool(most)], 2))
        cells = [self.crossed(*pair) for pair in waiting]
        sizes = [term.summed(self.weight) + 3 * _RIDGE for term in cells]
        while waiting and len(found) < most:
            pull = self.weight * left
            gains = [(term.summed(pull) ** 2 / size)[:-1].sum() for term, size in zip(cells, sizes, strict=True)]
            if gains[best := int(np.argmax(gains))] < _PAIR_ENTRY:
                break
            found.append(waiting.pop(best))
            left = left - cells.pop(best).means(left, self.weight)
            del sizes[best]
        return found

    def crossed(self, first: Axis, second: Axis) -> Term:
        grid = cells_of(first[1], second[1])
        count, of = grid.max() + 1, grid[self.terms[first[0]].of, self.terms[second[0]].of]
        return Term(Classes(np.ones(count), np.arange(count) == count - 1, 0, is_ordered=False), of)


def cells_of(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The cell for each two classes, from their bands. A last cell takes the classes that are in no band."""
    cells = rows[:, None] * (columns.max() + 1) + columns
    return np.where((rows[:, None] < 0) | (columns < 0), cells.max() + 1, cells)


def _coarsen(term: Term, sizes: np.ndarray, means: np.ndarray, distinct: float) -> None:
    from scipy.optimize import isotonic_regression

    classes = term.classes
    order = np.arange(len(sizes)) if classes.is_ordered else np.argsort(means, kind="stable")
    sizes, means, support = sizes[order], means[order], classes.support[order]

    def merged(starts: np.ndarray) -> np.ndarray:
        return starts if classes.is_by_hand else _merged(sizes, means, support, starts, _MOST_BINS, distinct)

    def explained(starts: np.ndarray) -> float:
        return float((np.add.reduceat(sizes * means, starts) ** 2 / np.add.reduceat(sizes, starts)).sum())

    starts = merged(np.arange(len(order)))
    # A thin bin that was set by hand stays, and may have to break the run.
    if classes.is_ordered and (term.direction or not classes.is_by_hand or support.min() >= 1):
        ways = [term.direction] if term.direction else [1, -1]
        tried = {way: merged(isotonic_regression(means, weights=sizes, increasing=way > 0).blocks[:-1]) for way in ways}
        best = max(tried, key=lambda way: explained(tried[way]))
        if term.direction or explained(starts) - explained(tried[best]) < _TURNING:
            term.direction, starts = best, tried[best]
    term.bins[order] = np.searchsorted(starts, np.arange(len(order)), "right") - 1
    term.bins[len(order) :] = len(starts) + np.arange(len(term.bins) - len(order))


def _merged(
    sizes: np.ndarray, means: np.ndarray, support: np.ndarray, starts: np.ndarray, most: int, distinct: float
) -> np.ndarray:
    """Merge the closest neighbours until few are left, all of them distinct, and none both thin and favourable."""
    while len(starts) > 1:
        size = np.add.reduceat(sizes, starts)
        mean = np.add.reduceat(sizes * means, starts) / size
        losses = np.diff(mean) ** 2 / (1 / size[:-1] + 1 / size[1:])
        if (is_thin := (np.add.reduceat(support, starts) < 1) & (mean < 0)).any():
            losses[~is_thin[:-1] & ~is_thin[1:]] = np.inf
        elif len(starts) == 2 or (len(starts) <= most and losses.min() >= distinct):
            break
        starts = np.delete(starts, losses.argmin() + 1)
    return starts

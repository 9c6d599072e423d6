"""The best rule of each form, given each arm's lead over the first for every patient."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.optimize import minimize

from bayesdtr.regimes.learning.bins import Bins
from bayesdtr.regimes.learning.effects import Effects
from bayesdtr.regimes.learning.trees import Split, TreeSearch
from bayesdtr.regimes.rules import syntax
from bayesdtr.regimes.rules.open_rule import Scores, Trees
from bayesdtr.runtime.arrays import Booleans, Floats
from bayesdtr.runtime.errors import InputError

_MOST_TERMS = 20
_SMOOTHING = 0.1  # of the scores' standard deviation
_DIGITS = 3
_SLIDES = 128


def earned(leads: Floats, codes: np.ndarray) -> Floats:
    """Each patient's lead under the arm in `codes`."""
    return sum((lead * (codes == arm) for arm, lead in enumerate(leads, 1)), np.zeros(len(codes)))


class TreeFitter:
    def __init__(self, members: Trees, bins: Bins) -> None:
        self.members, self.bins, self.depth = members, bins, members.depth

    def fit(self, leads: Floats, weights: Floats, cost: float, columns: Sequence[int]) -> Floats:
        """Any column may stand in for the `columns` that the leads rest on.

        A split must add more than `cost` to the weighted sum of the leads.
        """
        orderings, coarse = self.bins.orderings(leads, weights)
        search = TreeSearch(orderings, coarse, leads * weights, np.full(len(orderings), cost))
        tree = np.zeros(self.members.width)

        def write(node: int, split: Split | None, rows: Booleans) -> None:
            if split is None:
                tree[2 * node + 1] = np.r_[0, search.statistics @ rows].argmax()
                return
            ordering, holds = orderings[split.ordering], search.holds(split)
            write(2 * node + 1, split.no, rows & ~holds)
            write(2 * node + 2, split.yes, rows & holds)
            children = tree[4 * node + 2 : 4 * node + 6]
            if children[::2].any() or children[1] != children[3]:
                tree[2 * node : 2 * node + 2] = ordering.column + 1, ordering.questions[split.cut]
            else:  # moving a threshold has left this split nothing to do
                tree[2 * node + 1], children[:] = children[1], 0

        for depth in range(self.depth, 0, -1):  # long lists of categories can overfill a text
            tree[:] = 0
            write(0, search.best(depth), np.ones(len(weights), dtype=bool))
            if len(self.members.text(tree)) <= syntax.MAX_LENGTH:
                return tree
        raise InputError(
            f"A rule's text may have {syntax.MAX_LENGTH:,} characters, too few for one question "
            f"about {self.members.names[int(tree[0]) - 1]}. Shorten its name or its categories'."
        )

    def variations(self, tree: Floats, effects: Effects) -> Iterator[Floats]:
        """The tree with one question moved, or with a last question about a trend."""
        orderings, _ = self.bins.orderings(effects.fitted, np.ones(effects.fitted.shape[1]))
        asked = [(tree, int(node), int(tree[2 * node]) - 1) for node in np.flatnonzero(tree[::2])]
        for node, arms in self._last_questions(tree, 0):
            for column in effects.trends:
                asked.append((each := tree.copy(), node, column))
                each[2 * node], each[[4 * node + 3, 4 * node + 5]] = column + 1, arms
        for (each, node, column), ordering in itertools.product(asked, orderings):
            if ordering.column == column:
                most = _SLIDES if each is tree else _SLIDES // 2
                for question in ordering.questions[:: 1 + len(ordering.questions) // most]:
                    yield np.r_[each[: 2 * node + 1], question, each[2 * node + 2 :]]

    def _last_questions(self, tree: Floats, node: int) -> Iterator[tuple[int, tuple[float, ...]]]:
        """Each leaf that has room for a question and each question on the lowest level, with the
        arms for no and yes that it could then have."""
        lowest, own = node >= 2 ** (self.depth - 1) - 1, tree[2 * node + 1]
        if tree[2 * node] and not lowest:
            yield from self._last_questions(tree, 2 * node + 1)
            yield from self._last_questions(tree, 2 * node + 2)
            return
        pairs = [(own, arm) for arm in range(len(self.members.arms)) if arm != own]
        for pair in [(tree[4 * node + 3], tree[4 * node + 5])] if tree[2 * node] else pairs:
            yield from [(node, pair), (node, pair[::-1])]


class ScoreFitter:
    depth = 1  # of the regression tree among the terms that may modify the effect

    def __init__(self, members: Scores) -> None:
        self.members = members
        self._owners = np.array([column for column, _ in members.terms])

    def fit(self, leads: Floats, weights: Floats, cost: float, columns: Sequence[int]) -> Floats:
        """Among the `columns` that the leads rest on, a term must add more than `cost` to the
        weighted sum of the leads."""
        members = self.members
        best = members.static(int(np.r_[0, leads @ weights].argmax()))
        merit = float(earned(leads, members.assign(best)) @ weights)
        terms = np.flatnonzero(np.isin(self._owners, columns))
        values = members.term_values(terms)
        varies = np.ptp(values, axis=1) > 0
        if not varies.any():
            return best
        terms, values = terms[varies], values[varies]
        centres, scales = values.mean(axis=1), values.std(axis=1)
        design = np.vstack([np.ones(len(weights)), (values - centres[:, None]) / scales[:, None]])

        # Terms enter in the order of least squares, and the path is cut where it earns most.
        rows, slopes = [0], None
        for path, fit in _forward(design, leads, weights):
            own = _worth(fit @ design[path], leads, weights) - cost * (len(path) - 1)
            if own > merit:
                merit, rows, slopes = own, path, fit
        if slopes is None:
            return best
        slopes, kept = _polished(slopes, design[rows], leads, weights), np.array(rows[1:]) - 1
        while True:
            score = self._written(slopes, terms[kept], centres[kept], scales[kept])
            if len(members.text(score)) <= syntax.MAX_LENGTH:
                return score
            slopes, kept = slopes[:, :-1], kept[:-1]

    def _written(
        self, slopes: Floats, terms: np.ndarray, centres: Floats, scales: Floats
    ) -> Floats:
        """In the columns' own units and few digits, with the leading coefficient as 1."""
        score = np.zeros(self.members.width)
        if not slopes[:, 1:].any():
            return self.members.static(int(np.r_[0, slopes[:, 0]].argmax()))
        arm, term = np.unravel_index(abs(slopes[:, 1:]).argmax(), slopes[:, 1:].shape)
        slopes = slopes * scales[term] / abs(slopes[arm, 1 + term])
        coefficients, places = self.members.coefficients(score), _places(scales[term])
        for row, (level, *own) in zip(coefficients, slopes, strict=True):
            row[1 + terms] = [
                round(x / scale, _places(scales[term] / scale))
                for x, scale in zip(own, scales, strict=True)
            ]
            row[0] = round(level - row[1 + terms] @ centres, places)
        return score + 0.0

    def variations(self, score: Floats, effects: Effects) -> Iterator[Floats]:
        """The scores with one arm's intercept moved. Those without a trend also get a little of
        it, to divide patients whose scores tie."""
        members, arms = self.members, np.arange(len(self.members.arms))
        used = members.used(score)
        scores, raised = [score] if used.any() else [], arms if len(arms) > 2 else arms[1:]
        for column, arm, sign in itertools.product(effects.trends, raised, (-1, 1)):
            term = np.argmax(self._owners == column)
            if not used[column] and (scale := members.term_values(term[None]).std()):
                slope = 10.0 ** -math.ceil(math.log10(10 * scale)) if used.any() else 1
                table = members.coefficients(each := score.copy())
                table[:, 1 + term] = sign * slope * _moved(arms, arm)
                scores.append(each)
        for each in scores:
            table = members.coefficients(each)
            terms = np.flatnonzero(table[:, 1:].any(axis=0))
            leads = table[:, :1] + table[:, 1 + terms] @ members.term_values(terms)
            heights = np.vstack([np.zeros(leads.shape[1]), leads])
            for arm in range(len(arms)):
                gaps = np.delete(heights, arm, axis=0).max(axis=0) - heights[arm]
                places = _places(gaps.std() or 1) + (each is not score and used.any())
                for shift in np.unique(np.quantile(gaps, np.linspace(0, 1, _SLIDES)[1:-1])):
                    intercepts = members.coefficients(moved := each.copy())[:, 0]
                    intercepts[:] = np.round(intercepts + shift * _moved(arms, arm), places)
                    yield moved


def _moved(arms: np.ndarray, arm: int) -> Floats:
    """How raising one arm's score by 1 changes each lead over the first arm."""
    return (arms[1:] == arm) - float(arm == 0)


def _places(size: float) -> int:
    return _DIGITS - 1 - math.floor(math.log10(size) + 0.5)


def _forward(design: Floats, leads: Floats, weights: Floats) -> Iterator[tuple[list[int], Floats]]:
    """Forward selection: the rows of `design` in use, and their coefficients for each arm."""
    gram, moments = (design * weights) @ design.T, (design * weights) @ leads.T
    left, rest, rows = gram.copy(), moments.copy(), [0]
    for _ in range(min(len(design) - 1, _MOST_TERMS)):
        pivot = left[rows[-1]] / left[rows[-1], rows[-1]]
        rest -= np.outer(pivot, rest[rows[-1]])
        left -= np.outer(pivot, left[rows[-1]])
        free = np.diag(left) > 1e-8 * gram[0, 0]
        if not free.any():
            return
        rows = [*rows, int((free * (rest**2).sum(axis=1) / np.diag(left).clip(1e-12)).argmax())]
        yield rows, np.linalg.solve(gram[np.ix_(rows, rows)], moments[rows]).T


def _polished(slopes: Floats, design: Floats, leads: Floats, weights: Floats) -> Floats:
    """Least squares gives the best rule only if the leads are linear. From there, this climbs the
    rule's value, made smooth by giving each arm a softmax probability."""
    shares, fitted = weights / weights.sum(), slopes @ design
    spread = fitted.std(axis=1).max()
    if spread <= 0 or (leads - fitted).std(axis=1).max() < 0.05 * spread:
        return slopes
    gains = leads / spread

    def loss(flat: Floats) -> tuple[float, Floats]:
        heights = flat.reshape(slopes.shape) @ design / _SMOOTHING
        top = heights.max(axis=0, initial=0)
        odds = np.exp(heights - top)
        chances = odds / (odds.sum(axis=0) + np.exp(-top))
        value = (chances * gains).sum(axis=0)
        gradient = (chances * (gains - value) * shares) @ design.T / _SMOOTHING
        return -value @ shares, -gradient.ravel()

    found = minimize(loss, slopes.ravel() / spread, jac=True, options={"maxiter": 15}).x
    return max(slopes, found.reshape(slopes.shape), key=lambda x: _worth(x @ design, leads, shares))


def _worth(scores: Floats, leads: Floats, weights: Floats) -> float:
    """Of giving each patient the arm with the highest score; the first arm's is 0."""
    return float(earned(leads, np.insert(scores, 0, 0, axis=0).argmax(axis=0)) @ weights)

"""Take the noise out of doubly robust scores, by a sparse regression on what modifies the effect.

The terms on offer are the outcome model's own predicted effects, a regression tree, each
candidate's line and curves, and a few products. Stepwise selection charges each term the critical
value of a Bonferroni test among its kind. Patients are weighted by the precision of their scores.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from bayesdtr.regimes.history.decisions import Decision
from bayesdtr.regimes.learning.bins import COARSE, Bins
from bayesdtr.regimes.learning.stepwise import Block, Sample, Stepwise, Term
from bayesdtr.regimes.learning.trees import TreeSearch, splits
from bayesdtr.regimes.nuisance.coding import code
from bayesdtr.regimes.rules.open_rule import Scores, Trees
from bayesdtr.runtime.arrays import Floats

_LEVEL = 0.1  # the chance that a useless term of one kind gets in, beside useful ones
_BENDS_IN_SCORES = 10  # times less likely than in a tree: who asks for a score expects lines
_KNOTS = 6
_PAIRED = 4  # columns
_LEAF_PRIOR = 5  # patients with no effect, in each leaf of the regression tree


@dataclass(frozen=True)
class Effects:
    """Each arm's lead over the first."""

    fitted: Floats  # (arm but the first, patient)
    columns: list[int]  # the candidates that it rests on
    # By which an arm can be rationed: the candidate that says most on its own, however little,
    # and the one that does so among those with many values.
    trends: list[int]
    noise: float  # the standard deviation of a patient's score


class EffectModel:
    """What all replicates share: the candidates' lines and curves, and the patients' precision."""

    def __init__(
        self, decision: Decision, members: Trees | Scores, bins: Bins, precision: Floats, depth: int
    ) -> None:
        self.bins, self.precision, self.depth = bins, precision, depth
        self.count, self.contrasts = len(members.names), len(members.arms) - 1
        # A score, unlike a tree, can give a doubtful column a small part.
        self.averages = isinstance(members, Scores)
        self._bends = _BENDS_IN_SCORES if isinstance(members, Scores) else 1
        rows, self.terms = [np.ones(len(precision))], list[Term]()
        for column, name in enumerate(decision.plan.rule.required):
            values, levels = members.values[column], members.levels[column]
            if not np.ptp(values):
                continue
            if levels:
                shapes = [(values == k, len(levels) - 1) for k in np.unique(values)]
            else:
                line, curves, _ = code(decision.table, name, decision.decides, _KNOTS)
                shapes = [
                    (x[decision.decides, 0], 1 if x is line else 4 * self._bends)
                    for x in (line, *curves)
                ]
            for shape, looks in shapes:
                self.terms.append(Term((len(rows),), (column,), self.cost(looks * self.count)))
                rows.append((shape - shape.mean()) / shape.std())
        self.design = np.array(rows)
        self._values = [min(len(np.unique(x)), COARSE) for x in members.values]
        firsts = {term.columns[0]: term for term in reversed(self.terms)}
        self._lines = [term for column, term in firsts.items() if not members.levels[column]]

    def cost(self, looks: float, freedom: int = 1) -> float:
        return float(chdtri(freedom * self.contrasts, _LEVEL / looks))

    def fit(
        self, scores: Floats, predicted: Floats, freedom: int, shrunk: float, sample: Sample
    ) -> Effects:
        """`predicted` holds the outcome model's leads, which have `freedom` parameters for each
        arm. Fitting that model has `shrunk` the variance of its residuals by this factor."""
        weights, residuals = sample.weights * self.precision, scores - predicted
        if not weights.any():  # no patient could have had two arms
            return Effects(np.zeros(scores.shape), [], [0], 1.0)
        covariance = (residuals * weights) @ residuals.T / sample.weights.sum() / shrunk
        floor = 1e-10 * max(np.trace(covariance), np.mean(scores**2), 1e-200)
        root = np.linalg.cholesky(covariance + floor * np.eye(len(scores)))
        mean = (scores @ weights / weights.sum())[:, None]
        targets = np.linalg.inv(root) @ (scores - mean)

        marginal = (((targets * weights) @ self.design[1:].T) ** 2).sum(axis=0)
        leading: dict[int, Floats] = {}
        for term in (order := np.argsort(-marginal))[: _KNOTS * _PAIRED]:
            leading.setdefault(self.terms[term].columns[0], self.design[1 + term])
        products = [
            Block((leading[j] * leading[k])[None], (j, k), self.cost(self._bends * self.count**2))
            for j, k in itertools.combinations(list(leading)[:_PAIRED], 2)
        ]
        noise = math.sqrt(np.trace(covariance) / len(scores) / self.precision.mean() + floor)
        models = self._tree(targets, weights)
        if (spread := predicted.std(axis=1, keepdims=True)).min() > 1e-8 * noise:
            # Its parameters are charged once more, for the noise that they bring.
            cost = self.cost(self._bends, freedom) + freedom * self.contrasts
            models.append(Block((predicted - predicted.mean(axis=1)[:, None]) / spread, (), cost))

        stepwise = Stepwise(self.design, self.terms, products, models, targets, weights)
        chosen = stepwise.confirmed(stepwise.best(), sample, self.precision, shrunk)
        columns = sorted({j for term in chosen for j in term.columns})
        if any(not term.columns for term in chosen):  # the outcome model may use any of them
            columns = list(range(self.count))
        fitted = stepwise.fitted(chosen)
        if chosen and self.averages:
            fitted += stepwise.doubtful(chosen, self._lines)
            columns = list(range(self.count))
        ranked = [self.terms[term].columns[0] for term in order] or [0]
        finest = max(ranked, key=self._values.__getitem__)
        return Effects(mean + root @ fitted, columns, sorted({ranked[0], finest}), noise)

    def _tree(self, targets: Floats, weights: Floats) -> list[Block]:
        orderings, coarse = self.bins.orderings(targets, weights)
        looks = np.array([ordering.looks * self.count * self._bends for ordering in orderings])
        costs = chdtri(self.contrasts, _LEVEL / looks)
        statistics = np.vstack([targets * weights, weights])
        search = TreeSearch(orderings, coarse, statistics, costs, _LEAF_PRIOR * weights.mean())
        if (tree := search.best(self.depth)) is None:
            return []
        leaves = search.leaves(tree, np.ones(len(weights), dtype=bool))
        used = [split.ordering for split in splits(tree)]
        columns = tuple(orderings[j].column for j in used)
        return [Block(np.array(leaves[1:], dtype=float), columns, costs[used].sum())]

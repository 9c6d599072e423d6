"""The best tree of a given depth, when each split has a cost.

A tree is judged by the sums of some *statistics* of the patients within its leaves. A policy tree
sums each arm's lead over the first, and a leaf earns the largest sum, or 0. A regression tree sums
weighted targets and, last, the weights; a leaf earns the sum of squares that it explains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesdtr.regimes.learning.bins import Ordering
from bayesdtr.runtime.arrays import Booleans, Floats, Integers
from bayesdtr.runtime.jit import jit

_ROOTS = 2  # best single splits that a tree of depth 3 tries as its root


@dataclass(frozen=True)
class Split:
    ordering: int
    cut: int
    no: "Split | None" = None  # None is a leaf
    yes: "Split | None" = None


def splits(tree: Split | None) -> Iterator[Split]:
    if tree:
        yield from (tree, *splits(tree.no), *splits(tree.yes))


@dataclass(frozen=True)
class TreeSearch:
    orderings: Sequence[Ordering]
    coarse: np.ndarray  # (ordering, patient)
    statistics: Floats  # (statistic, patient)
    costs: Floats  # of a split on each ordering
    ridge: float = 0.0  # if positive, a regression tree whose leaves have this much more weight

    def best(self, depth: int) -> Split | None:
        """Exact over the coarse bins up to depth 2. Thresholds then move among the fine ones."""
        everyone = np.ones(self.coarse.shape[1], dtype=bool)
        if not self.orderings:
            return None
        _, tree = self.exact(everyone, depth) if depth < 3 else self._deep(everyone)
        return self._refined(tree, everyone)

    def exact(self, rows: Booleans, depth: int) -> tuple[float, Split | None]:
        merits, children = self._roots(rows, depth)
        unsplit = float(self._earned(self.statistics @ rows))
        if merits.max() <= unsplit:
            return unsplit, None
        root, cut = divmod(int(merits.argmax()), merits.shape[1])
        no, yes = (self._split(*child) if child[0] >= 0 else None for child in children[root, cut])
        return merits.max(), replace(self._split(root, cut), no=no, yes=yes)

    def _split(self, ordering: int, coarse_cut: int) -> Split:
        return Split(int(ordering), int(self.orderings[ordering].coarse_cuts[coarse_cut]))

    def _roots(self, rows: Booleans, depth: int) -> tuple[Floats, Integers]:
        coarse, statistics = self.coarse.compress(rows, 1), self.statistics.compress(rows, 1)
        cuts = np.array([len(ordering.coarse_cuts) for ordering in self.orderings])
        sides, children = jit(_scan)(coarse, cuts, statistics, self.costs, self.ridge, depth > 1)
        return sides.sum(axis=2) - self.costs[:, None], children

    def _deep(self, rows: Booleans) -> tuple[float, Split | None]:
        """Exact below each of a few roots: the splits of the best tree of depth 2, and the best
        single ones. So it is never worse than that tree."""
        best, (single, _) = self.exact(rows, 2), self._roots(rows, 1)
        roots = [Split(each.ordering, each.cut) for each in splits(best[1])]
        roots += [self._split(j, single[j].argmax()) for j in single.max(1).argsort()[-_ROOTS:]]
        for root in dict.fromkeys(roots):
            holds = self.holds(root)
            (low, no), (high, yes) = self.exact(~holds, 2), self.exact(holds, 2)
            if (merit := low + high - self.costs[root.ordering]) > best[0]:
                best = merit, replace(root, no=no, yes=yes)
        return best

    def _earned(self, sums: Floats) -> Floats:
        if self.ridge:
            return (sums[:-1] ** 2).sum(axis=0) / (sums[-1] + self.ridge)
        return sums.max(axis=0, initial=0)

    def holds(self, split: Split) -> Booleans:
        return self.orderings[split.ordering].fine > split.cut

    def leaves(self, tree: Split | None, rows: Booleans) -> list[Booleans]:
        if tree is None:
            return [rows]
        holds = self.holds(tree)
        return self.leaves(tree.no, rows & ~holds) + self.leaves(tree.yes, rows & holds)

    def _refined(self, tree: Split | None, rows: Booleans) -> Split | None:
        """Each threshold in turn at its best, given the rest of the tree."""
        if tree is None:
            return None
        ordering = self.orderings[tree.ordering]
        count = len(ordering.questions)
        if count > len(ordering.coarse_cuts):
            merits = np.zeros(count)
            for above, child in enumerate([tree.no, tree.yes]):
                for leaf in self.leaves(child, rows):
                    sums = np.cumsum(
                        [np.bincount(ordering.fine, x * leaf, count + 1) for x in self.statistics],
                        axis=1,
                    )
                    merits += self._earned(sums[:, -1:] - sums[:, :-1] if above else sums[:, :-1])
            tree = replace(tree, cut=int(merits.argmax()))
        holds = self.holds(tree)
        no, yes = self._refined(tree.no, rows & ~holds), self._refined(tree.yes, rows & holds)
        tree = replace(tree, no=no, yes=yes)
        if no and yes and no.ordering == yes.ordering:  # the two may now ask much the same
            return max(self._refined(no, rows), tree, key=lambda each: self._merit(each, rows))
        return tree

    def _merit(self, tree: Split | None, rows: Booleans) -> float:
        sums = self.statistics @ np.transpose(self.leaves(tree, rows))
        return self._earned(sums).sum() - sum(self.costs[x.ordering] for x in splits(tree))


def _scan(
    codes: np.ndarray, cuts: Integers, statistics: Floats, costs: Floats, ridge: float, deep: bool
) -> tuple[Floats, Integers]:
    """For each root (ordering, cut) and each of its sides: the most that it earns, and the
    (ordering, cut) of the split that does so, or -1.

    One table of sums for each pair of orderings serves every tree that joins the two, so the time
    is linear in patients.
    """
    count, size, most = len(codes), len(statistics), cuts.max()
    best = np.full((count, most, 2), -np.inf)
    children = np.full((count, most, 2, 2), -1)
    tables, earned = np.empty((size, most + 1, most + 1)), np.empty((4, most + 1))
    for j in range(count):
        for k in range(j, count if deep else j + 1):
            last, end = cuts[j], cuts[k]
            first, second = codes[j], codes[k]
            for s in range(size):
                table, values = tables[s], statistics[s]
                table[: last + 1] = 0
                for i in range(len(values)):
                    table[first[i], second[i]] += values[i]
                for a in range(last + 1):
                    running = 0.0
                    for b in range(end + 1):
                        running += table[a, b]
                        table[a, b] = running + (table[a - 1, b] if a else 0.0)
            for a in range(last):
                earned[:] = 0  # by the answers to j and k: no no, no yes, yes no, yes yes
                for s in range(size):
                    row, total = tables[s, a], tables[s, last]
                    for b in range(end + 1):
                        low, high = row[b], total[b] - row[b]
                        sums = low, row[end] - low, high, total[end] - row[end] - high
                        for q in range(4):
                            if not ridge:
                                earned[q, b] = max(earned[q, b], sums[q])
                            elif s < size - 1:
                                earned[q, b] += sums[q] ** 2
                            else:
                                earned[q, b] /= sums[q] + ridge
                for side in range(2):
                    if j == k and earned[2 * side, end] >= best[j, a, side]:
                        best[j, a, side], children[j, a, side, 0] = earned[2 * side, end], -1
                    for b in range(end if deep else 0):
                        merit = earned[2 * side, b] + earned[2 * side + 1, b] - costs[k]
                        if merit > best[j, a, side]:
                            best[j, a, side] = merit
                            children[j, a, side, 0], children[j, a, side, 1] = k, b
                        merit = earned[side, b] + earned[side + 2, b] - costs[j]
                        if merit > best[k, b, side]:
                            best[k, b, side] = merit
                            children[k, b, side, 0], children[k, b, side, 1] = j, a
    return best, children

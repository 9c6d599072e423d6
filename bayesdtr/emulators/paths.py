"""Sample paths of the surface, and where they peak."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack, solve_triangular

from bayesdtr.emulators.gp.posterior import Posterior, systematic_sample
from bayesdtr.emulators.inference.bfgs import ascend
from bayesdtr.runtime.arrays import Booleans, Floats, Integers

_BLOCK = 1024
_MOST_RANK = 4096
_MOST_FACTOR_CELLS = 2**26
# A point that trails another by this many SDs of their difference is no path's peak.
_HOPELESS = 4.0
_SHARE_FOR_PEAKS = 1e-4  # a hundredth of the largest SD hardly moves a peak


def shares(posterior: Posterior, paths: int, most_draws: int) -> Iterator[tuple[Posterior, int]]:
    """Single hyperparameter draws, each with its number of paths; each costs a factorization."""
    few = posterior.thinned(most_draws)
    kept, weights = systematic_sample(few.weights, paths)
    for index, weight in zip(kept, weights, strict=True):
        yield few.draw(index), round(weight * paths)


def _pivoted_cholesky(covariance: Floats, negligible: float) -> tuple[Floats, Integers]:
    """A factor with as many columns as the matrix has rank, and its rows in pivot order."""
    packed, pivots, rank, _ = lapack.dpstrf(covariance.T, tol=negligible, lower=1, overwrite_a=1)
    return np.tril(packed[:, :rank]), pivots - 1


def _rounding(one: Posterior, points: Floats) -> float:
    """The posterior variance below which there is only rounding error."""
    return 1e-13 * float(one.prior_covariance(0, points[:1], points[:1])[0, 0])


def _factor(
    one: Posterior, points: Floats, left: Floats, negligible: float, rng: np.random.Generator
) -> Iterator[Floats]:
    """Blocks of columns of the covariance's factor, at pivots drawn where most variance is `left`,
    which is kept up to date. A large grid thus never needs its full matrix."""
    most_rank = min(_MOST_RANK, _MOST_FACTOR_CELLS // len(points))
    factor = np.empty((len(points), 0))
    while (open_ := np.flatnonzero(left > negligible)).size and factor.shape[1] < most_rank:
        size = min(len(open_), _BLOCK // 4, most_rank)
        block = rng.choice(open_, size, replace=False, p=left[open_] / left[open_].sum())
        columns = one.covariance(0, points, points[block]) - factor @ factor[block].T
        lower, order = _pivoted_cholesky(columns[block], negligible)
        rank = lower.shape[1]
        new = solve_triangular(lower[:rank], columns[:, order[:rank]].T, lower=True).T
        factor = np.hstack([factor, new])
        left -= (new**2).sum(axis=1)
        left[block] = 0
        yield new


def draw_paths(
    one: Posterior, points: Floats, count: int, rng: np.random.Generator, share: float = 1e-6
) -> Floats:
    """Joint draws at `points` under one hyperparameter draw, (path, point).

    The covariance is factored until no point has more than `share` of the largest variance left.
    If the rank passes its cap before that, the rest is added as independent noise.
    """
    [mean], [left] = one.moments(points)
    negligible = max(share * left.max(), _rounding(one, points))
    if len(points) <= _BLOCK:
        lower, order = _pivoted_cholesky(one.covariance(0, points, points), negligible)
        paths = rng.standard_normal((count, lower.shape[1])) @ lower[order.argsort()].T
        return np.add(paths, mean, out=paths)
    paths = np.tile(mean, (count, 1))
    for new in _factor(one, points, left, negligible, rng):
        paths += rng.standard_normal((count, new.shape[1])) @ new.T
    if (rest := np.flatnonzero(left > negligible)).size:
        paths[:, rest] += np.sqrt(left[rest]) * rng.standard_normal((count, len(rest)))
    return paths


def contenders(one: Posterior, points: Floats, sign: float) -> tuple[Integers, Floats]:
    """The points that could be a path's peak, and how many SDs each lies below the best mean."""
    [mean], [variance] = one.moments(points)
    best = (sign * mean).argmax()
    gap, sd = sign * (mean[best] - mean), np.sqrt(variance)
    kept = np.flatnonzero(gap <= _HOPELESS * (sd + sd[best]))  # whatever their correlation
    [shared] = one.covariance(0, points[best, None], points[kept])
    of_gap = np.maximum(variance[kept] + variance[best] - 2 * shared, 0)
    kept = kept[gap[kept] ** 2 <= _HOPELESS**2 * of_gap]
    return kept, gap[kept] / sd[kept]


def peaks_among(
    one: Posterior, points: Floats, sign: float, count: int, rng: np.random.Generator
) -> tuple[Integers, Floats]:
    """Which of `points` each path is best at, and its height there."""
    kept, _ = contenders(one, points, sign)
    paths = draw_paths(one, points[kept], count, rng, _SHARE_FOR_PEAKS)
    best = paths.argmax(axis=1) if sign > 0 else paths.argmin(axis=1)
    return kept[best], paths[np.arange(count), best]


class AnchoredPaths:
    """Paths drawn exactly at `anchors`, and elsewhere equal to their expectation given those draws.

    Each is then a weighted sum of kernels, which can be climbed in any number of dimensions.
    """

    def __init__(
        self, one: Posterior, anchors: Floats, count: int, rng: np.random.Generator
    ) -> None:
        covariance = one.covariance(0, anchors, anchors)
        negligible = max(1e-5 * covariance.diagonal().max(), 1e3 * _rounding(one, anchors))
        lower, order = _pivoted_cholesky(covariance, negligible)
        rank = lower.shape[1]
        normals = rng.standard_normal((count, rank))
        self.anchors = anchors[order]
        self.at_anchors = one.mean(self.anchors) + normals @ lower.T
        pivots = self.anchors[:rank] if rank else self.anchors[:1]
        on_pivots = np.zeros((count, len(pivots)))
        on_pivots[:, :rank] = solve_triangular(lower[:rank], normals.T, lower=True, trans="T").T
        on_data = one.alphas[0] - on_pivots @ (one.explained(0, pivots) @ one.whiteners[0])
        self._one = one
        self._centers = np.vstack([one.density.points, pivots])
        self._weights = np.hstack([on_data, on_pivots])

    def at(self, points: Floats, paths: Integers) -> tuple[Floats, Floats]:
        """The height and gradient of each of `paths` at its own point."""
        density = self._one.density
        return density.compiled.expansion(
            self._one.thetas[0], self._centers, density.profile, points, self._weights[paths]
        )

    def peaks(
        self, sign: float, movable: Booleans, settle: Callable[[Floats], tuple[Floats, Booleans]]
    ) -> tuple[Floats, Floats]:
        """Climb each path from its best anchor. `settle` rounds points and vets them."""
        density, paths = self._one.density, np.arange(len(self.at_anchors))
        (low, span), scale = density.box, sign / density.scale
        best = (sign * self.at_anchors).argmax(axis=1)
        starts, start_heights = self.anchors[best], self.at_anchors[paths, best]

        def objective(unit: Floats, which: Integers) -> tuple[Floats, Floats]:
            heights, gradients = self.at(low + span * unit, which)
            return scale * heights, gradients * (scale * span * movable)

        maxima = ascend(
            objective,
            np.clip((starts - low) / span, 0, 1),
            bounds=(0.0, 1.0),
            reach=0.02 * np.sqrt(len(span)),
            tolerance=1e-4,
            iterations=8 + 4 * len(span),
        )
        points, allowed = settle(low + span * maxima.positions)
        heights = self.at(points, paths)[0]
        better = allowed & (sign * heights > sign * start_heights)
        return np.where(better[:, None], points, starts), np.where(better, heights, start_heights)

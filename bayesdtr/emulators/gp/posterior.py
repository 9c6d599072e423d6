"""The surface given the data: a mixture of Gaussian processes, one for each hyperparameter draw."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dgemm

from bayesdtr.emulators.gp.density import LogDensity
from bayesdtr.emulators.gp.normal import to_whiteners
from bayesdtr.runtime.arrays import Floats, Integers
from bayesdtr.runtime.chunks import chunks
from bayesdtr.runtime.jit import jit

_MOST_CELLS = 2**22  # in one temporary array
# Relative to the prior variance. Noise-free kernel matrices near singularity as points cluster.
_INTERPOLATION_JITTER = 1e-10
_LEAST_VARIANCE = 1e-13  # as a share of the prior's: below it there is only rounding error


@dataclass(frozen=True)
class Posterior:
    density: LogDensity
    thetas: Floats  # (draw, hyperparameter)
    weights: Floats  # (draw,), summing to 1
    alphas: Floats
    whiteners: Floats

    @classmethod
    def condition(cls, density: LogDensity, thetas: Floats, weights: Floats) -> "Posterior":
        count = len(density.values)
        alphas, whiteners = np.empty((len(thetas), count)), np.empty((len(thetas), count, count))
        condition = density.conditioner
        for draw in range(len(thetas)):
            alphas[draw], whiteners[draw] = condition(thetas[draw], *density.arguments)[1:3]
        return cls(density, thetas, weights, alphas, whiteners)

    @classmethod
    def in_blocks(cls, density: LogDensity, thetas: Floats) -> Iterator["Posterior"]:
        """Equally weighted draws, few enough at a time to bound the memory."""
        for draws in chunks(len(thetas), len(density.values) ** 2, _MOST_CELLS):
            block = thetas[draws]
            yield cls.condition(density, block, np.full(len(block), 1 / len(block)))

    def thinned(self, count: int) -> "Posterior":
        """At most `count` draws that stand for all."""
        if len(self.weights) <= count:
            return self
        return self._subset(*systematic_sample(self.weights, count))

    def draw(self, index: int) -> "Posterior":
        return self._subset(slice(index, index + 1), np.ones(1))

    def _subset(self, kept: Integers | slice, weights: Floats) -> "Posterior":
        thetas, alphas, whiteners = self.thetas[kept], self.alphas[kept], self.whiteners[kept]
        return Posterior(self.density, thetas, weights, alphas, whiteners)

    def fantasize(self, pending: Floats) -> "Posterior":
        """As if `pending` points had returned their predicted values, so that proposals spread."""
        points = np.vstack([self.density.points, pending])
        values = np.concatenate([self.density.values, self.mean(pending)])
        return Posterior.condition(self.density.on(points, values), self.thetas, self.weights)

    @cached_property
    def _noise_free_whiteners(self) -> Floats:
        _, _, matrices = self._prior(self.density.points)
        to_whiteners(matrices, _INTERPOLATION_JITTER)
        return matrices

    def _prior(self, new: Floats) -> tuple[Floats, Floats, Floats]:
        density = self.density
        return density.compiled.prior(self.thetas, density.points, density.profile, new)

    def moments(self, new: Floats, *, reinterpolated: bool = False) -> tuple[Floats, Floats]:
        """The surface's mean and variance under each draw, (draw, point).

        Re-interpolation (Forrester et al., 2006) passes a noise-free process through the posterior
        means at the evaluated points. Its mean is the same everywhere; its variance is zero
        at them.
        """
        if len(new) > 1 and len(new) * self.alphas.size > _MOST_CELLS:
            parts = [
                self.moments(new[rows], reinterpolated=reinterpolated)
                for rows in chunks(len(new), self.alphas.size, _MOST_CELLS)
            ]
            return np.hstack([part[0] for part in parts]), np.hstack([part[1] for part in parts])
        whiteners = self._noise_free_whiteners if reinterpolated else self.whiteners
        return _conditional_moments(*self._prior(new), self.alphas, whiteners)

    def mean(self, new: Floats) -> Floats:
        return self.weights @ self.moments(new)[0]

    @cached_property
    def fitted(self) -> Floats:
        """Posterior means at the evaluated points, (draw, point)."""
        means, _, covariances = self._prior(self.density.points)
        return means[:, None] + (self.alphas[:, None] @ covariances)[:, 0]

    def surprise(self, start: int) -> float:
        """The most SDs that a value from `start` on lies from what the others predict; NaN if a
        factor failed."""
        precisions = np.square(self.whiteners[:, start:, start:]).sum(axis=1)
        squares = self.weights.dot(np.square(self.alphas[:, start:]) / precisions)
        return math.sqrt(squares.max(initial=0))

    def prior_covariance(self, draw: int, a: Floats, b: Floats) -> Floats:
        density = self.density
        _, _, [covariance] = density.compiled.prior(self.thetas[draw, None], a, density.profile, b)
        return covariance

    def explained(self, draw: int, new: Floats) -> Floats:
        """Rows whose inner products are what the data take off the prior covariance."""
        return self.prior_covariance(draw, new, self.density.points) @ self.whiteners[draw].T

    def covariance(self, draw: int, a: Floats, b: Floats) -> Floats:
        left, covariance = self.explained(draw, a), self.prior_covariance(draw, a, b)
        right = left if b is a else self.explained(draw, b)
        return dgemm(-1, right, left, 1, covariance.T, trans_b=True, overwrite_c=True).T  # in place

    def leave_one_out(self) -> tuple[Floats, Floats]:
        """The exact mean and SD of each value given all the others, (draw, point)."""
        precision = (self.whiteners**2).sum(axis=1)
        return self.density.values - self.alphas / precision, precision**-0.5


@jit
def _conditional_moments(
    means: Floats, variances: Floats, covariances: Floats, alphas: Floats, whiteners: Floats
) -> tuple[Floats, Floats]:
    """A normal's conditional mean and variance, (draw, point), from `CompiledProcess.prior`."""
    mean, variance = np.empty(variances.shape), np.empty(variances.shape)
    for draw in range(len(means)):
        explained = whiteners[draw] @ covariances[draw]
        for new in range(mean.shape[1]):
            mean[draw, new], variance[draw, new] = means[draw], variances[draw, new]
        for i in range(len(explained)):
            alpha = alphas[draw, i]
            for new in range(mean.shape[1]):
                mean[draw, new] += alpha * covariances[draw, i, new]
                variance[draw, new] -= explained[i, new] * explained[i, new]
        for new in range(mean.shape[1]):
            variance[draw, new] = max(variance[draw, new], _LEAST_VARIANCE * variances[draw, new])
    return mean, variance


def systematic_sample(weights: Floats, count: int) -> tuple[Integers, Floats]:
    """The distinct draws at `count` even steps through the weights, and their shares."""
    steps = (np.arange(count) + 0.5) / count
    chosen = np.searchsorted(weights.cumsum(), steps).clip(max=len(weights) - 1)
    kept, repeats = np.unique(chosen, return_counts=True)
    return kept, repeats / count

"""What a new point is worth. Each acquisition turns a posterior into a log score for inputs.

Expected gains are computed in log space, where they never underflow.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from bayesdtr.emulators.gp.posterior import Posterior
from bayesdtr.emulators.paths import contenders, peaks_among
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import require_option
from bayesdtr.runtime.jit import jit

type Score = Callable[[Floats], Floats]

_REFERENCE_POINTS = 48
_PEAKS_PER_DRAW = 16
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class AcquisitionContext(NamedTuple):
    """What an acquisition may consult."""

    posterior: Posterior
    sign: float  # 1 to maximize, -1 to minimize
    candidates: Floats  # inputs that cover the space
    rng: np.random.Generator


def _improvement(context: AcquisitionContext, reinterpolated: bool) -> Score:
    """On the best posterior mean. Re-interpolation leaves evaluated points no more to tell."""
    posterior, sign = context.posterior, context.sign
    best = sign * (sign * posterior.fitted).max(axis=1)

    def score(inputs: Floats) -> Floats:
        mean, variance = posterior.moments(inputs, reinterpolated=reinterpolated)
        return log_expected_improvement(mean, variance, best, posterior.weights, sign)

    return score


def _averaged(posterior: Posterior, for_draw: Callable[[Posterior], Score]) -> Score:
    scores = [for_draw(posterior.draw(index)) for index in range(len(posterior.weights))]
    log_weights = np.log(posterior.weights)[:, None]
    return lambda inputs: logsumexp([score(inputs) for score in scores] + log_weights, axis=0)


def _likeliest(one: Posterior, context: AcquisitionContext, count: int) -> Floats:
    inputs = np.vstack([one.density.points, context.candidates])
    kept, shortfall = contenders(one, inputs, context.sign)
    return inputs[kept[shortfall.argsort()[:count]]]


def _knowledge_gradient(context: AcquisitionContext) -> Score:
    """The expected rise of the best posterior mean, over the new point and the likeliest optima."""

    def for_draw(one: Posterior) -> Score:
        likely = _likeliest(one, context, 4 * _REFERENCE_POINTS)
        # The very likeliest crowd round one peak; every fourth of the others reaches rival ones.
        reference = np.vstack([likely[:8], likely[8::4]])
        reference_means = one.mean(reference)

        def score(inputs: Floats) -> Floats:
            [mean], [variance] = one.moments(inputs)
            [noise] = one.density.noise_variance(one.thetas, inputs)
            heights = np.column_stack([np.tile(reference_means, (len(inputs), 1)), mean])
            covariances = np.column_stack([one.covariance(0, inputs, reference), variance])
            spread = np.sqrt(variance + noise + 1e-6 * one.density.scale**2)
            return log_expected_rise(context.sign * heights, covariances / spread[:, None])

        return score

    return _averaged(context.posterior, for_draw)


def _max_value_entropy(context: AcquisitionContext) -> Score:
    """What the surface's value at a point tells about its optimum (Wang and Jegelka, 2017)."""
    sign = context.sign

    def for_draw(one: Posterior) -> Score:
        _, peaks = peaks_among(
            one, _likeliest(one, context, 256), sign, _PEAKS_PER_DRAW, context.rng
        )

        def score(inputs: Floats) -> Floats:
            mean, variance = one.moments(inputs)
            gap = sign * (peaks[:, None] - mean) / np.sqrt(variance)
            return logsumexp(_log_entropy_drop(gap), axis=0) - np.log(len(peaks))

        return score

    return _averaged(context.posterior, for_draw)


def _log_entropy_drop(gap: Floats) -> Floats:
    """log of the entropy that a standard normal loses on being truncated above at `gap`."""
    near, far = np.clip(gap, -100, 20), np.maximum(gap, 20)
    log_mass = log_ndtr(near)
    exact = near / 2 * np.exp(-(near**2) / 2 - log_mass) / np.sqrt(2 * np.pi) - log_mass
    tail = np.log((far / 2 + 1 / far) / np.sqrt(2 * np.pi)) - far**2 / 2
    return np.where(gap < 20, np.log(exact), tail)


class Acquisition(NamedTuple):
    name: str
    build: Callable[[AcquisitionContext], Score]
    noisy: bool = True  # whether it takes the function to vary from call to call
    measures_improvement: bool = False  # whether its score is an expected improvement


def expected_improvement(*, noisy: bool) -> Acquisition:
    name = "noisy_expected_improvement" if noisy else "expected_improvement"
    build = partial(_improvement, reinterpolated=not noisy)
    return Acquisition(name, build, noisy, measures_improvement=True)


ACQUISITIONS = {
    acquisition.name: acquisition
    for acquisition in (
        expected_improvement(noisy=False),
        expected_improvement(noisy=True),
        Acquisition("knowledge_gradient", _knowledge_gradient),
        Acquisition("max_value_entropy", _max_value_entropy),
    )
}


def as_acquisition(name: str) -> Acquisition:
    require_option("acquisition", name, ACQUISITIONS)
    return ACQUISITIONS[name]


@jit
def _log_gain(z: float) -> float:
    """log E max(z + Z, 0) for standard normal Z, to 1e-9 or better."""
    log_density = -0.5 * z * z - _LOG_ROOT_TWO_PI
    if z > -30:
        return math.log(math.exp(log_density) + 0.5 * z * math.erfc(-z / math.sqrt(2)))
    t = 1 / (z * z)  # beyond, the two terms cancel and underflow: use the asymptotic series
    return log_density + math.log(t * (1 - t * (3 - t * (15 - 105 * t))))


@jit
def log_expected_improvement(
    mean: Floats, variance: Floats, best: Floats, weights: Floats, sign: float
) -> Floats:
    """log Σ weight × E max(sign × (value - best), 0), for moments shaped (draw, point)."""
    out = np.empty(mean.shape[1])
    for j in range(len(out)):
        top, total = -np.inf, 0.0
        for s in range(len(weights)):
            sd = math.sqrt(variance[s, j])
            term = _log_gain(sign * (mean[s, j] - best[s]) / sd)
            if term > top:
                top, total = term, total * math.exp(top - term) + weights[s] * sd
            elif term > -np.inf:
                total += weights[s] * sd * math.exp(term - top)
        out[j] = top + math.log(total)
    return out


@jit
def log_expected_rise(heights: Floats, slopes: Floats) -> Floats:
    """For each row, log(E max(heights + slopes × Z) - max(heights)), exactly.

    Walks the lines' upper envelope outwards from Z = 0; each corner adds a term (Frazier, Powell
    and Dayanik, 2009).
    """
    out = np.full(len(heights), -np.inf)
    for row in range(len(heights)):
        a, b = heights[row], slopes[row]
        for side in (1.0, -1.0):
            current = a.argmax()
            while True:
                corner, following = np.inf, -1
                for line in range(len(a)):
                    rise = side * (b[line] - b[current])
                    if rise > 0 and (a[current] - a[line]) / rise < corner:
                        corner, following = (a[current] - a[line]) / rise, line
                if following < 0:
                    break
                term = math.log(side * (b[following] - b[current])) + _log_gain(-abs(corner))
                out[row], current = np.logaddexp(out[row], term), following
    return out

"""What a new point is worth. Each acquisition turns a posterior into a log score for inputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp

from bayesdtr.emulators.paths import contenders, peaks_among
from bayesdtr.emulators.posterior import Posterior
from bayesdtr.runtime.arrays import Floats
from bayesdtr.search.improvement import log_expected_improvement, log_expected_rise

type Score = Callable[[Floats], Floats]

_REFERENCE_POINTS = 48
_PEAKS_PER_DRAW = 16


class Outlook(NamedTuple):
    """What an acquisition may consult."""

    posterior: Posterior
    sign: float  # 1 to maximize, -1 to minimize
    candidates: Floats  # inputs that cover the space
    rng: np.random.Generator


def _improvement(outlook: Outlook, reinterpolated: bool) -> Score:
    posterior, sign = outlook.posterior, outlook.sign
    best = sign * (sign * posterior.fitted).max(axis=1)

    def score(inputs: Floats) -> Floats:
        mean, variance = posterior.moments(inputs, reinterpolated=reinterpolated)
        return log_expected_improvement(mean, variance, best, posterior.weights, sign)

    return score


def expected_improvement(outlook: Outlook) -> Score:
    """For a rough function that repeats its values: evaluated points have no more to tell."""
    return _improvement(outlook, reinterpolated=True)


def noisy_expected_improvement(outlook: Outlook) -> Score:
    """For a function that varies from call to call: improvement on the best posterior mean."""
    return _improvement(outlook, reinterpolated=False)


def _averaged(posterior: Posterior, scores: list[Score]) -> Score:
    log_weights = np.log(posterior.weights)[:, None]
    return lambda inputs: logsumexp([score(inputs) for score in scores] + log_weights, axis=0)


def _likeliest(one: Posterior, outlook: Outlook, count: int) -> Floats:
    inputs = np.vstack([one.problem.points, outlook.candidates])
    kept, shortfall = contenders(one, inputs, outlook.sign)
    return inputs[kept[shortfall.argsort()[:count]]]


def knowledge_gradient(outlook: Outlook) -> Score:
    """The expected rise of the best posterior mean, over the new point and the likeliest optima."""

    def for_draw(one: Posterior) -> Score:
        likely = _likeliest(one, outlook, 4 * _REFERENCE_POINTS)
        # The very likeliest crowd round one peak; every fourth of the others reaches rival ones.
        reference = np.vstack([likely[:8], likely[8::4]])
        reference_means = one.mean(reference)

        def score(inputs: Floats) -> Floats:
            [mean], [variance] = one.moments(inputs)
            [noise] = one.problem.noise_variance(one.thetas, inputs)
            heights = np.column_stack([np.tile(reference_means, (len(inputs), 1)), mean])
            covariances = np.column_stack([one.covariance(0, inputs, reference), variance])
            spread = np.sqrt(variance + noise + 1e-6 * one.problem.scale**2)
            return log_expected_rise(outlook.sign * heights, covariances / spread[:, None])

        return score

    posterior = outlook.posterior
    return _averaged(
        posterior, [for_draw(posterior.draw(i)) for i in range(len(posterior.weights))]
    )


def max_value_entropy(outlook: Outlook) -> Score:
    """What the surface's value at a point tells about its optimum (Wang and Jegelka, 2017)."""
    sign = outlook.sign

    def for_draw(one: Posterior) -> Score:
        _, peaks = peaks_among(
            one, _likeliest(one, outlook, 256), sign, _PEAKS_PER_DRAW, outlook.rng
        )

        def score(inputs: Floats) -> Floats:
            mean, variance = one.moments(inputs)
            gap = sign * (peaks[:, None] - mean) / np.sqrt(variance)
            return logsumexp(_log_entropy_drop(gap), axis=0) - np.log(len(peaks))

        return score

    posterior = outlook.posterior
    return _averaged(
        posterior, [for_draw(posterior.draw(i)) for i in range(len(posterior.weights))]
    )


def _log_entropy_drop(gap: Floats) -> Floats:
    """log of the entropy that a standard normal loses on being truncated above at `gap`."""
    near, far = np.clip(gap, -100, 20), np.maximum(gap, 20)
    log_mass = log_ndtr(near)
    exact = near / 2 * np.exp(-(near**2) / 2 - log_mass) / np.sqrt(2 * np.pi) - log_mass
    tail = np.log((far / 2 + 1 / far) / np.sqrt(2 * np.pi)) - far**2 / 2
    return np.where(gap < 20, np.log(exact), tail)


class Acquisition(NamedTuple):
    build: Callable[[Outlook], Score]
    repeatable: bool  # whether it takes the function to give one value at a point
    most_draws: int  # of hyperparameters to average over


ACQUISITIONS = {
    "expected_improvement": Acquisition(expected_improvement, True, 100),
    "noisy_expected_improvement": Acquisition(noisy_expected_improvement, False, 100),
    "knowledge_gradient": Acquisition(knowledge_gradient, False, 8),
    "max_value_entropy": Acquisition(max_value_entropy, False, 8),
}

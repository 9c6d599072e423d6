"""Correct a chosen regime's value for its having been chosen."""

import numpy as np

from bayesdtr.runtime.arrays import Floats


def reflected_values(observed: Floats, own: Floats, partner: Floats) -> Floats:
    """Draws of the true value of the recommended regime, one for each replicate.

    Each argument is the value of the regime that a replicate chose: on the observed data, under
    that replicate's weights, and under its partner's. `own - observed` is how much a search
    flatters its choice, so the mean of that is taken off; `partner` brings sampling error that is
    independent of the choice, and the choices themselves vary as the recommendation would.
    """
    return partner - (own - observed).mean()


def constraint_shifts(observed: Floats, constrained: Floats) -> Floats:
    """How much of each replicate's `observed` value comes from its looser or tighter constraints.

    A replicate in which regimes look cheap can afford a better one. That is doubt about which
    regime is best, but not about what the recommended one is worth, so it is regressed out.
    `constrained`, shaped (replicate, constraint), is each replicate's view of the recommendation.
    """
    errors = np.nan_to_num(constrained - constrained.mean(axis=0))
    errors /= np.maximum(errors.std(axis=0), 1e-300)
    return errors @ np.linalg.lstsq(errors, observed - observed.mean())[0]

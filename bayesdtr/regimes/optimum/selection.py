"""Correct a chosen regime's value for its having been chosen."""

from bayesdtr.runtime.arrays import Floats


def reflected_values(observed: Floats, own: Floats, partner: Floats) -> Floats:
    """Draws of the true value of the recommended regime, one for each replicate.

    Each argument is the value of the regime that a replicate chose: on the observed data, under
    that replicate's weights, and under its partner's. `own - observed` is how much a search
    flatters its choice, so the mean of that is taken off; `partner` brings sampling error that is
    independent of the choice, and the choices themselves vary as the recommendation would.
    """
    return partner - (own - observed).mean()

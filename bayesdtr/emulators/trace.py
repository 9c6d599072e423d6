"""An emulator's fit as an ArviZ DataTree, which is also how it is stored."""

import numpy as np
import xarray as xr

from bayesdtr.emulators.nuts import Chains
from bayesdtr.emulators.posterior import Posterior
from bayesdtr.emulators.priors import HYPERPARAMETERS
from bayesdtr.emulators.problem import Box, Problem
from bayesdtr.runtime.arrays import Floats

DRAWS = ("chain", "draw")


def build_trace(
    problem: Problem,
    names: list[str],
    positions: Floats,
    chains: Chains | None = None,
    notice: str | None = None,
) -> xr.DataTree:
    """Label `positions`, shaped (chain, draw, hyperparameter)."""
    shape = positions.shape[:2]
    thetas = problem.theta(positions.reshape(shape[0] * shape[1], problem.size))

    def group(variables: dict[str, tuple[tuple[str, ...], np.ndarray]]) -> xr.Dataset:
        dataset = xr.Dataset(variables)
        return dataset.assign_coords(
            {d: names if d == "parameter" else np.arange(n) for d, n in dataset.sizes.items()}
        )

    def drawn(array: Floats, *dims: str) -> tuple[tuple[str, ...], Floats]:
        return (*DRAWS, *dims), array.reshape(shape + array.shape[1:])

    posterior = {
        name: drawn(draws, *_dims(name, draws.ndim - 1))
        for name, draws in problem.compiled.natural(thetas, problem.arguments).items()
        if name in problem.position_names
    }
    groups = {
        "posterior": group(posterior) if posterior else xr.Dataset(),
        "unconstrained_posterior": group({"theta": drawn(thetas, "coordinate")}),
        "observed_data": group({"values": (("point",), problem.values)}),
        "constant_data": group(
            {
                "points": (("point", "parameter"), problem.points),
                "low": (("parameter",), problem.box.low),
                "span": (("parameter",), problem.box.span),
            }
        ),
    }
    # The residual method estimates each value's noise from that value, so none is truly left out.
    if problem.known_noise is None:
        groups["log_likelihood"] = group({"values": drawn(_pointwise(problem, thetas), "point")})
    if chains is not None:
        statistics = group({name: (DRAWS, array) for name, array in chains.statistics.items()})
        groups["sample_stats"] = statistics.assign_attrs(target_accept=chains.target_accept)
    tree = xr.DataTree.from_dict(groups)
    if notice:
        tree.attrs["notice"] = notice
    return tree


def read_trace(tree: xr.DataTree) -> tuple[Floats, Floats, Box]:
    """The points, values and box that a trace was fitted to."""
    paths = (
        "constant_data/points",
        "observed_data/values",
        "constant_data/low",
        "constant_data/span",
    )
    points, values, low, span = (np.array(tree[path], dtype=float, order="C") for path in paths)
    return points, values, Box(low, span)


def _dims(name: str, count: int) -> list[str]:
    known = HYPERPARAMETERS[name].dim if name in HYPERPARAMETERS else None
    return [known] if known and count == 1 else [f"{name}_dim_{axis}" for axis in range(count)]


def _pointwise(problem: Problem, thetas: Floats) -> Floats:
    """log p(value | the other values, hyperparameters).

    The marginal likelihood is no product over points, but importance sampling with these exact
    conditionals still gives leave-one-out predictions (Bürkner, Gabry and Vehtari, 2021).
    """
    blocks = []
    for block in Posterior.in_blocks(problem, thetas):
        mean, sd = block.leave_one_out()
        blocks.append(-0.5 * ((problem.values - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi)))
    return np.vstack(blocks)

"""An emulator fitted to data, with labelled output."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import xarray as xr

from bayesdtr.emulators.inputs import as_points
from bayesdtr.emulators.mode import find_mode
from bayesdtr.emulators.model import build_model
from bayesdtr.emulators.nuts import run_checked_nuts
from bayesdtr.emulators.paths import draw_paths, shares
from bayesdtr.emulators.posterior import Posterior
from bayesdtr.emulators.problem import Box, Problem
from bayesdtr.emulators.trace import DRAWS, build_trace, read_trace
from bayesdtr.emulators.updating import pose
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import BayesDTRWarning, InputError, require_count
from bayesdtr.runtime.seeds import RandomSeed, resolve_seed, stream
from bayesdtr.runtime.threads import one_blas_thread

if TYPE_CHECKING:
    from bayesdtr.emulators.emulator import Emulator

MAX_PATH_CELLS = 100_000_000
_DRAWS_FOR_PATHS = 100
_DRAWS_FOR_SEARCH = 400


@dataclass(frozen=True, eq=False, repr=False)
class EmulatorFit:
    """What `Emulator.fit` returns.

    `idata` holds the hyperparameters' draws (one, for a point estimate) in the data's units, the
    data, and each value's leave-one-out log-likelihood. `model` is the PyMC model behind them.
    """

    emulator: "Emulator | None"  # None after loading one with custom priors or kernel
    idata: xr.DataTree

    @classmethod
    @one_blas_thread()
    def from_data(
        cls,
        emulator: "Emulator",
        points: Floats,
        values: Floats,
        box: Box,
        names: list[str],
        seed: int,
    ) -> "EmulatorFit":
        problem, _ = pose(emulator, points, values, box)
        mode = find_mode(problem).position
        if emulator.inference != "nuts" or problem.size == 0:
            return cls(emulator, build_trace(problem, names, mode[None, None]))
        chains, report = run_checked_nuts(problem, emulator.nuts, mode, stream(seed, "nuts"))
        if report:
            warnings.warn(report, BayesDTRWarning, stacklevel=4)
        return cls(emulator, build_trace(problem, names, chains.positions, chains, report))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.emulator, self.idata)

    def _repr_html_(self) -> str:
        from bayesdtr.report.emulators import fit_html

        return fit_html(self)

    def __repr__(self) -> str:
        sizes = self.idata["constant_data"].sizes
        return f"<EmulatorFit: {sizes['point']} points in {self.names}, {len(self._thetas)} draws>"

    @property
    def names(self) -> list[str]:
        return np.asarray(self.idata["constant_data/parameter"]).tolist()

    @property
    def notices(self) -> list[str]:
        """What needs attention: sampler problems that stricter settings did not cure."""
        return [self.idata.attrs["notice"]] if "notice" in self.idata.attrs else []

    @cached_property
    def problem(self) -> Problem:
        if self.emulator is None:
            raise InputError(
                "This emulator had priors or a kernel of your own, which a saved result does not "
                "hold. Give it again: bd.load(path, emulator=...)."
            )
        return pose(self.emulator, *read_trace(self.idata))[0]

    @cached_property
    def _thetas(self) -> Floats:
        draws = np.asarray(self.idata["unconstrained_posterior/theta"])
        return np.array(draws.reshape(-1, draws.shape[-1]), order="C")

    def posterior(self, most_draws: int = _DRAWS_FOR_SEARCH) -> Posterior:
        """The surface under evenly thinned draws, for numerical work."""
        most_draws = min(most_draws, max(8, 2**25 // len(self.problem.values) ** 2))
        thetas = self._thetas[:: -(-len(self._thetas) // most_draws)].copy()
        return Posterior.condition(self.problem, thetas, np.full(len(thetas), 1 / len(thetas)))

    @cached_property
    def model(self) -> pm.Model:
        problem = self.problem
        coords = {"point": range(len(problem.values)), "parameter": self.names}
        if "noise_weights" in problem.priors:
            coords["noise_basis"] = range(len(problem.data["frequencies"]))
        return build_model(problem.data, problem.priors, problem.emulator.own_kernel, coords).model

    def _labelled(self, points: Floats) -> dict[str, Any]:
        # A parameter that shares a name with an output keeps its column under a longer name.
        taken = {"mean", "sd", "noise_sd", "point", "draw"}
        return {
            f"parameter_{name}" if name in taken else name: ("point", column)
            for name, column in zip(self.names, points.T, strict=True)
        }

    @one_blas_thread()
    def predict(self, points: Any, *, reinterpolated: bool = False) -> xr.Dataset:
        """The surface's posterior `mean` and `sd`, and the `noise_sd` of a new value, by `point`.

        All average over the hyperparameters' draws. With `reinterpolated`, `sd` is the one that
        expected improvement uses, which is zero at evaluated points.
        """
        new, _ = as_points(points, self.names)
        origin = self.problem.values.mean()  # sums of squares lose digits far from zero
        totals = np.zeros((3, len(new)))
        for block in Posterior.in_blocks(self.problem, self._thetas):
            for rows in np.array_split(np.arange(len(new)), -(-len(new) // 256)):
                mean, variance = block.moments(new[rows], reinterpolated=reinterpolated)
                noise = self.problem.noise_variance(block.thetas, new[rows])
                parts = [mean - origin, variance + (mean - origin) ** 2, noise]
                totals[:, rows] += np.sum(parts, axis=1) / len(self._thetas)
        shift, square, noise = totals
        columns = {
            "mean": origin + shift,
            "sd": np.sqrt(np.maximum(square - shift**2, 0)),
            "noise_sd": np.sqrt(noise),
        }
        return xr.Dataset({k: ("point", v) for k, v in columns.items()}, self._labelled(new))

    @one_blas_thread()
    def sample_paths(
        self, points: Any, *, draws: int = 250, random_seed: RandomSeed = None
    ) -> xr.DataArray:
        """Joint posterior draws of the surface, without noise, by `draw` and `point`."""
        new, _ = as_points(points, self.names)
        require_count(f"With {len(new):,} points, draws", draws, 1, MAX_PATH_CELLS // len(new))
        rng = stream(resolve_seed(random_seed), "paths")
        groups = shares(self.posterior(_DRAWS_FOR_PATHS), draws, _DRAWS_FOR_PATHS)
        paths = np.vstack([draw_paths(one, new, count, rng) for one, count in groups])
        return xr.DataArray(rng.permutation(paths), self._labelled(new), ("draw", "point"), "path")

    def sample_prior_predictive(
        self, draws: int = 500, *, random_seed: RandomSeed = None
    ) -> xr.DataTree:
        """A copy of `idata` with the groups `prior` and `prior_predictive`."""
        require_count("draws", draws, 1, 100_000)
        variables = [*self.model.free_RVs, self.model["values"]]
        sampled = pm.draw(variables, max(draws, 2), resolve_seed(random_seed), mode="FAST_COMPILE")
        arrays = {
            variable.name: xr.DataArray(
                array[None, :draws], dims=(*DRAWS, *self._dims(variable.name, array.ndim - 1))
            )
            for variable, array in zip(variables, sampled, strict=True)
        }
        return self._with(prior_predictive={"values": arrays.pop("values")}, prior=arrays)

    def _dims(self, name: str, count: int) -> tuple[str, ...]:
        fallback = tuple(f"{name}_dim_{axis}" for axis in range(count))
        return tuple(self.model.named_vars_to_dims.get(name, fallback))

    @one_blas_thread()
    def sample_posterior_predictive(
        self, *, leave_one_out: bool = False, random_seed: RandomSeed = None
    ) -> xr.DataTree:
        """A copy of `idata` with `posterior_predictive`: new noisy values at the evaluated points.

        With `leave_one_out`, each is drawn given the other values only, as `az.loo_pit` needs.
        """
        rng, points = stream(resolve_seed(random_seed), "predictive"), self.problem.points
        blocks = []
        for block in Posterior.in_blocks(self.problem, self._thetas):
            if leave_one_out:
                blocks.append(rng.normal(*block.leave_one_out()))
                continue
            paths = [draw_paths(block.draw(i), points, 1, rng)[0] for i in range(len(block.thetas))]
            blocks.append(
                rng.normal(paths, np.sqrt(self.problem.noise_variance(block.thetas, points)))
            )
        shape = (*self.idata["unconstrained_posterior"]["theta"].shape[:2], len(points))
        values = xr.DataArray(np.vstack(blocks).reshape(shape), dims=(*DRAWS, "point"))
        return self._with(posterior_predictive={"values": values})

    def _with(self, **groups: dict[str, xr.DataArray]) -> xr.DataTree:
        tree = self.idata.copy()
        for name, arrays in groups.items():
            group = xr.Dataset(arrays)
            labels = {dim: np.arange(size) for dim, size in group.sizes.items()}
            tree[name] = group.assign_coords(
                labels | ({"parameter": self.names} if "parameter" in labels else {})
            )
        return tree

"""Run any method on the observed data and on the replicates, and assemble the result."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from joblib import hash as fingerprint

from bayesdtr.regimes.estimators import IPW, EstimatorLike, as_estimator
from bayesdtr.regimes.labels import regime_name
from bayesdtr.regimes.optimum import tree
from bayesdtr.regimes.optimum.feasibility import Constraints, Feasibility, read_constraints
from bayesdtr.regimes.optimum.method import Finding, Method
from bayesdtr.regimes.optimum.notices import bound_notices, mode_notices
from bayesdtr.regimes.optimum.replicates import Replicator
from bayesdtr.regimes.optimum.result import Result
from bayesdtr.regimes.optimum.selection import constraint_shifts, reflected_values
from bayesdtr.regimes.optimum.widening import (
    jackknife_gains,
    stretch,
    unseen_follower,
    unseen_influence,
)
from bayesdtr.regimes.study import Study
from bayesdtr.regimes.support import Support
from bayesdtr.regimes.weights import observed_weights, replicate_weights
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.checkpoint import Record
from bayesdtr.runtime.compute import Compute, as_compute, run_pieces
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.progress import phase
from bayesdtr.runtime.seeds import RandomSeed, stream
from bayesdtr.runtime.storage import library_versions
from bayesdtr.runtime.threads import one_blas_thread
from bayesdtr.search.loop import SIGNS
from bayesdtr.search.region import Region

_EXCLUDED_TO_ESTIMATE = 256
_FEW_REPLICATES = 100


class Analysis:
    """What every method shares: the study, its estimator, the limits on regimes and the seed."""

    def __init__(
        self,
        study: Study,
        estimator: EstimatorLike,
        constraints: Constraints,
        compute: Compute | None,
        random_seed: RandomSeed,
    ) -> None:
        if not isinstance(study, Study):
            raise InputError(f"Expected a bd.Study; got {type(study).__name__}.")
        if not len(study.space):
            raise InputError("The study has no parameters, so nothing to search. Use bd.evaluate.")
        self.study, self.estimator = study, as_estimator(estimator)
        limits, bounded = read_constraints(constraints)
        self.support = study.support if limits is None else Support(study, limits)
        with one_blas_thread():
            self.feasibility = Feasibility(bounded, study, self.estimator) if bounded else None
        self.feasible = self.feasibility.observed if self.feasibility else None
        self.compute = as_compute(compute)
        self.seed = self.compute.seed(random_seed)
        self.sign = SIGNS[study.direction]

    def region(self, resolution: float = 1e-6) -> Region:
        """The regimes that the data support."""
        region = Region(self.study.space, self.support.allowed, resolution)
        self._exclude(region.excluded, region.excluded_share)
        return region

    def supported(self, grid: Floats) -> Floats:
        """The regimes of `grid` that the data support."""
        allowed = self.support.allowed(grid)
        self._exclude(grid[~allowed], 1 - float(allowed.mean()))
        if self.feasibility:
            self.feasibility.require_any(grid[allowed])
        return grid[allowed]

    def _exclude(self, regimes: Floats, share: float) -> None:
        if share == 1:
            raise InputError(
                f"The data support none of these regimes. For "
                f"{self._explain(regimes[len(regimes) // 2])} Change the rules or bounds, or relax "
                "constraints=bd.SupportLimits(...)."
            )
        self._excluded, self._excluded_share = regimes, share

    def _explain(self, regime: Floats) -> str:
        return f"{regime_name(self.study.space, regime)}: {' '.join(self.support.reasons(regime))}"

    @one_blas_thread()
    def run(self, method: Method, replicates: int, progressbar: bool) -> Result:
        study, space = self.study, self.study.space
        self.prepared = self.estimator.prepare(study)
        self.observed = self.prepared.surface(observed_weights(study))
        settings = {
            "method": method.name,
            "estimator": self.estimator.describe(),
            "support": asdict(self.support.limits),
            "random_seed": self.seed,
            **method.describe(),
        }
        if self.feasibility:
            settings["constraints"] = self.feasibility.describe()
        checkpoint = self.compute.open_checkpoint(lambda: settings | self._identity(method))
        finding = method.find(self.observed, progressbar)
        [regime] = finding.choices.regime
        [[estimate]] = self.observed.values(regime[None])
        static = {name: float(value[0]) for name, value in self.observed.static_values().items()}

        record = {"peaks": finding.choices.peaks, "heights": finding.choices.heights}
        if replicates:
            job = Replicator(study, self.prepared, method, regime, self.seed, self.feasibility)
            with phase(
                f"Searching {replicates:,} replicates", replicates, shown=progressbar
            ) as advance:
                records = run_pieces(job, job.pieces(replicates), self.compute, checkpoint, advance)
            record = {name: np.concatenate([each[name] for each in records]) for name in records[0]}

        groups = self._draws(method, record, regime, static)
        groups["search"] = tree.search_group(space, method.steps, finding)
        diagnostics = groups["diagnostics"] = self._diagnostics(regime)
        notices = [
            *self._support_notices(estimate, diagnostics["small_cells"].item()),
            *self.prepared.notices(),
            *self._optimum_notices(method, finding, record, replicates),
        ]
        assessed = []
        if self.feasibility:
            assessed = self.feasibility.assess(regime, record.get("constrained"))
            notices += self.feasibility.notices(assessed, record.get("unmet", ()))
        about = {
            "constraints": assessed,
            "regime": space.as_dict(regime),
            "estimate": float(estimate),
            "comparators": static,
            "stopped_by": finding.stopped_by,
            "notices": notices,
            "study": study.describe(),
            "policy": study.policy.describe(),
            "settings": settings | {"replicates": replicates},
            "versions": library_versions(),
        }
        idata = xr.DataTree.from_dict(groups)
        idata.attrs = {name: json.dumps(part, default=_plain) for name, part in about.items()}
        return Result(idata, finding.emulator, study.policy)

    def _identity(self, method: Method) -> dict[str, Any]:
        """Rules and estimators can be any code, so they are known by the values that they give."""
        surface = self.prepared.surface(replicate_weights(self.study, self.seed, [0]))
        values = surface.values(method.reference[:: 1 + len(method.reference) // 16])
        return {
            "data": fingerprint(self.study.data.to_dict("series")),
            "study": json.dumps(
                [self.study.describe(), self.study.policy.describe()], default=_plain
            ),
            "estimates": [f"{value:.9g}" for value in values[0]],
        }

    def _draws(
        self, method: Method, record: Record, regime: Floats, static: dict[str, float]
    ) -> dict[str, xr.Dataset]:
        space = self.study.space
        by_step = tree.peak_draws(space, method.steps, record["peaks"], record["heights"])
        groups = {"posterior": by_step.isel(step=-1, drop=True)}
        if method.name == "emulator":
            groups["by_step"] = by_step
        if "regime" in record:
            value, gain = self._corrected(record, regime, static)
            paths = record["heights"].shape[-1]
            corrected = tree.value_draws(value, gain, list(static), paths)
            if self.feasibility:
                quantities, names = record["constrained"], self.feasibility.names
                corrected["constrained"] = tree.constrained_draws(quantities, names, paths)
            groups["posterior"] = corrected.merge(groups["posterior"], join="exact")
            groups["replicates"] = tree.replicate_group(space, record, value, method.reference)
        return groups

    def _corrected(
        self, record: Record, regime: Floats, static: dict[str, float]
    ) -> tuple[Floats, Floats]:
        """Each replicate's draw of the recommendation's value, and of its gains."""
        chosen, which = np.unique(record["regime"], axis=0, return_inverse=True)
        observed = self.observed.values(chosen)[0, which]
        value = reflected_values(observed, record["own_value"], record["partner_value"])
        if np.isnan(value).any():
            raise InputError(
                "The estimator gave NaN for a regime that a replicate chose. It must give a "
                "number for every regime that the data support, under any weights."
            )
        if self.feasibility:
            binding = ~self.feasibility.observed.within(record["constrained"]).all(axis=0)
            value -= constraint_shifts(observed, record["constrained"][:, binding])
        return value, self._gains(record, regime, static, value, record["partner_value"] - observed)

    def _gains(
        self, record: Record, regime: Floats, static: dict[str, float], value: Floats, error: Floats
    ) -> Floats:
        """`error` is the part of each draw of `value` that its partner's weights caused."""
        study, rng = self.study, stream(self.seed, "jackknife")
        jackknife = jackknife_gains(study, self.prepared, regime, rng)
        # Centred, as the reflection centres the value's: chance in their means is no gain.
        static_error = record["partner_static"] - record["partner_static"].mean(axis=0)
        gain = value[:, None] - (np.array(list(static.values())) + static_error)
        gain_error = (error - error.mean())[:, None] - static_error
        gain += gain_error * (stretch(jackknife, record["recommended_gain"]) - 1)
        gain += unseen_influence(jackknife, len(value), rng)
        if isinstance(self.estimator, IPW):
            gain -= unseen_follower(study, static, len(value), rng)
        # Whatever other replicates chose, a regime gains nothing on itself.
        gain[:, np.isin(list(static), study.support.static_twins(regime))] = 0
        return gain

    def _diagnostics(self, regime: Floats) -> xr.Dataset:
        diagnostics = self.study.diagnose(
            self.study.space.as_dict(regime),
            limits=self.support.limits,
            max_weight=getattr(self.estimator, "max_weight", None),
        )
        return diagnostics.reset_coords(drop=True)

    def _support_notices(self, estimate: float, small_cells: str) -> Iterator[str]:
        if len(self._excluded):
            sample = self._excluded[:: 1 + len(self._excluded) // _EXCLUDED_TO_ESTIMATE]
            merits = np.nan_to_num(self.sign * self.observed.values(sample)[0], nan=-np.inf)
            if self.feasible:
                merits[~self.feasible(sample)[0]] = -np.inf
            share = self._excluded_share
            opening = f"The data barely support {share:.1%} of the regimes, which were ruled out."
            if merits.max() > self.sign * estimate:
                opening += " That limit changed the answer: some of them have better estimates."
            yield f"{opening} For {self._explain(sample[merits.argmax()])}"
        if small_cells:
            yield f"{small_cells} The interval may be too narrow."

    def _optimum_notices(
        self, method: Method, finding: Finding, record: Record, replicates: int
    ) -> Iterator[str]:
        space = self.study.space
        grid = finding.search["points"][1] if method.name == "grid" else None
        estimates = finding.search["estimate"][1]
        if len(estimates) > 1 and np.nanstd(estimates) <= 1e-12 * np.nanmax(np.abs(estimates)):
            yield (
                "Every regime tried has the same estimate, so the recommendation is arbitrary. "
                "Check that the parameters' bounds lie within the range of the data."
            )
        yield from bound_notices(space, finding.choices.regime[0], grid)
        yield from finding.notices
        if not replicates:
            yield "Without replicates there is no interval, and no value corrected for selection."
            return
        yield from mode_notices(space, record["peaks"][:, -1].reshape(-1, len(space)))
        if troubled := np.count_nonzero(record["trouble"]):
            yield f"NUTS diverged or mixed badly in {troubled} of {replicates} replicates (kept)."
        if replicates < _FEW_REPLICATES:
            yield f"With only {replicates} replicates, intervals are rough. Use 500 to report them."


def _plain(item: Any) -> Any:
    """What JSON can hold of an object that it does not know."""
    if isinstance(item, np.generic | np.ndarray):
        return item.tolist()
    return type(item).__name__

"""What a search of policies returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesdtr.calibration.columns import unstored
from bayesdtr.calibration.decisions.information import chosen, expected_given, value_of_knowing
from bayesdtr.runtime.arrays import Floats, Integers
from bayesdtr.runtime.result import BaseResult
from bayesdtr.space.space import Space


@dataclass(frozen=True, eq=False, repr=False)
class PolicyResult(BaseResult):
    """`idata["runs"]` holds the `policy` and net `benefit` of each run, by round and draw. In the
    first rounds all draws share one policy, and in the rest each tries its own. It also holds
    what every draw is `emulated` to get from the best of the latter."""

    kind = "policy search"
    _required = ("settings", "runs", "inputs")

    @property
    def settings(self) -> dict[str, Any]:
        return self.about("settings")

    @cached_property
    def space(self) -> Space:
        return Space.from_description(self.settings["policy"])

    @property
    def inputs(self) -> pd.DataFrame:
        """The draws that were used."""
        return unstored(self.idata.children["inputs"])

    @property
    def runs(self) -> int:
        """How many times the model was run."""
        return self._benefits.size

    @property
    def _benefits(self) -> Floats:
        return np.asarray(self.idata["runs/benefit"])

    @property
    def _policies(self) -> Floats:
        return np.asarray(self.idata["runs/policy"])

    @cached_property
    def _ranked(self) -> Integers:
        """The shared rounds in which every run succeeded, the best on average first."""
        means = self._benefits[: self.settings["shared_rounds"]].mean(axis=1)
        return np.argsort(-means, kind="stable")[: np.isfinite(means).sum()]

    @property
    def best(self) -> dict[str, Any]:
        """The policy with the highest mean net benefit."""
        return self.space.as_dict(self._policies[self._ranked[0], 0]) | self.settings["fixed"]

    @property
    def value(self) -> float:
        """Its mean net benefit."""
        return float(self._benefits[self._ranked[0]].mean())

    def policies(self) -> pd.DataFrame:
        """Those run on every draw, the best first: their mean `net_benefit`, their `shortfall` from
        the best with its Monte Carlo error, and their `probability_best`."""
        benefits = self._benefits[self._ranked]
        gaps, tops = benefits[0] - benefits, np.nanmax(self._benefits, axis=0)
        return pd.DataFrame(self.space.labels(self._policies[self._ranked, 0])).assign(
            net_benefit=benefits.mean(axis=1),
            shortfall=gaps.mean(axis=1),
            mcse_shortfall=gaps.std(axis=1, ddof=1) / np.sqrt(gaps.shape[1]),
            probability_best=(benefits == tops).mean(axis=1),
        )

    def optima(self) -> pd.DataFrame:
        """The posterior of the optimum: the best policy found for each draw, its `net_benefit`,
        and its `gain` over `best`."""
        rounds, draws = np.nanargmax(self._benefits, axis=0), np.arange(self._benefits.shape[1])
        found = self._benefits[rounds, draws]
        table = pd.DataFrame(self.space.labels(self._policies[rounds, draws]))
        return table.assign(net_benefit=found, gain=found - self._benefits[self._ranked[0]])

    def evpi(self) -> float:
        """The mean gain from knowing the draw before choosing. Every gain was seen in a run, so a
        longer search could only find that the best for a draw is better."""
        return float(self.optima()["gain"].mean())

    def evppi(self, inputs: str | Sequence[str]) -> float:
        """The same from knowing only `inputs`, for a choice among `policies()` and the draws' own
        best, whose net benefits for the other draws are emulated."""
        benefits = np.vstack([self._benefits[self._ranked], self.idata["runs/emulated"]]).T
        gains = benefits - benefits[:, :1]
        return value_of_knowing(expected_given(chosen(self.inputs, inputs), gains))

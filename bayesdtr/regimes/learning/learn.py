"""The entry point that learns a rule's form."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesdtr.regimes.bootstrap.settings import Bootstrap, replicates_alone
from bayesdtr.regimes.estimators import EstimatorLike, as_estimator
from bayesdtr.regimes.learning.method import Learning
from bayesdtr.regimes.optimum.analysis import Analysis
from bayesdtr.regimes.optimum.constraints import ArmShare
from bayesdtr.regimes.optimum.corrections import Corrected
from bayesdtr.regimes.optimum.feasibility import Constraints, read_constraints
from bayesdtr.regimes.optimum.methods.base import Method
from bayesdtr.regimes.optimum.result import Result
from bayesdtr.regimes.rules.open_rule import OpenRule
from bayesdtr.regimes.study.study import Study
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.checkpoints.folder import Record
from bayesdtr.runtime.compute import Compute
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.preparation import Work, entry_point
from bayesdtr.runtime.seeds import RandomSeed
from bayesdtr.runtime.storage import as_json


@entry_point
def learn(
    study: Study,
    *,
    estimator: EstimatorLike = "dr",
    bootstrap: int | Bootstrap = 500,
    constraints: Constraints = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    compute: Compute | None = None,
) -> Work[Result]:
    """Find the rule of each stage that has a `Tree` or a `LinearScore`, from the last to the first.

    The whole search runs on the observed data, which gives the recommendation, and again under each
    replicate's weights. The result also has `rule_texts` and `inclusion()`.

    Parameters
    ----------
    estimator
        "dr", or a `DoublyRobust` with its options.
    bootstrap
        The number of replicates.
    constraints
        `ArmShare`, `SupportLimits`, or a list of them.

    Returns
    -------
    Result
        The recommended `rules`, and the posterior of their value and gains, which are corrected for
        the whole search. Its `regime` is empty, as there are no parameters.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> trial = bd.datasets.actg175().query("arms in (1, 2)")
    >>> stage = bd.Stage("arms", rule=bd.Tree(["age", "cd40"], depth=1), propensity="1")
    >>> result = bd.learn(bd.Study(trial, "cd420", [stage]), bootstrap=20, random_seed=1)
    >>> result.rule_texts  # arm 1 for everyone: these data do not support tailoring
    ['1']
    """
    if as_estimator(estimator).name != "dr":
        raise InputError(
            "bd.learn works on doubly robust scores, so estimator must be 'dr' or "
            f"bd.DoublyRobust(...); got {estimator!r}."
        )
    replicates = replicates_alone(bootstrap)
    _, bounded = read_constraints(constraints)
    shares = [each for each in bounded if isinstance(each, ArmShare)]
    if others := [each.name for each in bounded if each not in shares]:
        raise InputError(
            f"bd.learn cannot bound the {others[0]}. Learn the rule without that, give its "
            "thresholds names as parameters, and search those with bd.optimize."
        )
    analysis = _LearningAnalysis(study, estimator, constraints, compute, random_seed)
    max_weight = analysis.driver.estimator.max_weight
    method = Learning(analysis.support, analysis.sign, max_weight, shares, analysis.feasibility)
    return partial(analysis.run, method, replicates, progressbar)


class _LearningAnalysis(Analysis):
    """Its result holds regimes as the text of their rules, since they have no parameters."""

    def _require_family(self, study: Study) -> None:
        self._forms, self._members = {}, {}
        for k, decision in enumerate(study.history.decisions):
            if isinstance(rule := decision.plan.rule, OpenRule):
                self._forms[k] = rule.form
                self._members[k] = rule.members(decision.table, decision.decides, decision.arms)
        if not self._members:
            raise InputError(
                "No stage has a rule to learn. Give one rule=bd.Tree([...]) or "
                "rule=bd.LinearScore([...]), or search parameters with bd.optimize."
            )

    def _lead(self, method: Method, record: Record) -> Floats | float:
        assert isinstance(method, Learning)
        return method.lead_over(record["regime"])

    def _draws(
        self, method: Method, record: Record, corrected: Corrected | None, comparators: list[str]
    ) -> dict[str, xr.Dataset]:
        regimes = record["regime"] if corrected else np.empty((0, 0))
        groups = super()._draws(method, record | {"regime": regimes[:, :0]}, corrected, comparators)
        return groups | ({"learned": self._rules(regimes)} if corrected else {})

    def _rules(self, regimes: np.ndarray) -> xr.Dataset:
        """Each replicate's rules, and which candidates they use."""
        rules = regimes.reshape(len(regimes), len(self.study.stages), -1)
        texts = [[x.text(rule[k]) for k, x in self._members.items()] for rule in rules]
        used = [np.hstack([x.used(rule[k]) for k, x in self._members.items()]) for rule in rules]
        forms = self._forms
        stages, columns = zip(*((k + 1, x) for k in forms for x in forms[k].columns), strict=True)
        return xr.Dataset(
            {"rule": (("replicate", "stage"), texts), "used": (("replicate", "candidate"), used)},
            {
                "stage": [k + 1 for k in forms],
                "candidate_stage": ("candidate", list(stages)),
                "candidate_column": ("candidate", list(columns)),
            },
        )

    def run(self, method: Method, replicates: int, progressbar: bool) -> Result:
        result = super().run(method, replicates, progressbar)
        rules = np.asarray(result.idata["search/coordinates"]).reshape(len(self.study.stages), -1)
        policy = result.policy.with_texts({k: x.text(rules[k]) for k, x in self._members.items()})
        result.idata.attrs["policy"] = as_json(policy.describe())
        return replace(result, policy=policy)

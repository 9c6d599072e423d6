"""Value a recommended rule on patients who had no part in choosing it."""

from dataclasses import replace
from typing import Any

from bayesdtr.regimes.bootstrap.driver import require_study
from bayesdtr.regimes.bootstrap.evaluate import evaluate
from bayesdtr.regimes.bootstrap.evaluation import Evaluation
from bayesdtr.regimes.estimators import EstimatorLike
from bayesdtr.regimes.history.stage import Dose, Stage
from bayesdtr.regimes.study.policy import Policy, PolicyStage
from bayesdtr.regimes.study.study import Study
from bayesdtr.runtime.compute import Compute
from bayesdtr.runtime.errors import InputError
from bayesdtr.runtime.preparation import Work, entry_point, prepare
from bayesdtr.runtime.seeds import RandomSeed
from bayesdtr.runtime.storage import as_json

RECOMMENDED = "recommended"


@entry_point
def validate(
    study: Study,
    result: Any,
    *,
    estimator: EstimatorLike | None = None,
    bootstrap: int = 500,
    by: str | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    compute: Compute | None = None,
) -> Work[Evaluation]:
    """Evaluate the rule that a search recommended, unchanged, on another study's patients.

    The rule is the `result`'s, whatever the study's own stages say. The outcome, the models and the
    comparators are the study's. The other arguments are those of `evaluate`, and by default the
    estimator is the search's.

    Returns
    -------
    Evaluation
        The rule's value in this study, under the name "recommended", and the comparators'.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> trial = bd.datasets.actg175().query("arms in (1, 2)")
    >>> stage = bd.Stage("arms", rule="1 if age > cutoff else 2", propensity="cd40 + wtkg")
    >>> halves = trial.iloc[::2], trial.iloc[1::2]
    >>> first, second = (bd.Study(x, "cd420", [stage], {"cutoff": (20, 50)}) for x in halves)
    >>> found = bd.grid_search(first, 7, bootstrap=0)
    >>> bd.validate(second, found, bootstrap=20).contrasts("always 2").index.tolist()
    ['recommended vs always 2']
    """
    if not isinstance(policy := getattr(result, "policy", None), Policy):
        raise InputError(f"validate needs the result of a search; got {type(result).__name__}.")
    frozen = with_rules_of(require_study(study), policy)
    searched, given = (_course(x) for x in (result.about("study"), study.describe()))
    if searched != given:
        raise InputError(
            f"The regime was found with {searched}, and this study has {given}. That is part of "
            "the regime, so declare the same."
        )
    work = prepare(
        evaluate,
        frozen,
        {RECOMMENDED: result.regime},
        estimator=result.estimator if estimator is None else estimator,
        bootstrap=bootstrap,
        by=by,
        random_seed=random_seed,
        progressbar=progressbar,
        compute=compute,
    )
    rules = (frozen.policy if frozen.policy.labels else policy).in_words(result.regime)

    def run() -> Evaluation:
        tree = work().idata
        origin = {key: result.about("study")[key] for key in ("patients", "outcome")}
        tree.attrs["validation"] = as_json(origin | {"rules": rules})
        twins = frozen.support.static_twins(frozen.space.points(result.regime)[0])
        for node in tree.subtree:  # the whole study, and each subgroup
            if "study" in node.attrs:
                node.attrs["twins"] = as_json(twins)
        return Evaluation(tree)

    return run


def _course(described: dict[str, Any]) -> str:
    if not (repeated := described.get("repeated")):
        return "no bd.Repeated"
    grace = repeated["grace"]
    window = f", grace=bd.Grace({grace['periods']}, {grace['timing']!r})" * bool(grace["periods"])
    return f"bd.Repeated(..., absorbing={repeated['absorbing']!r}{window})"


def with_rules_of(study: Study, policy: Policy) -> Study:
    if len(study.stages) != len(policy.stages):
        raise InputError(
            f"The rule has {len(policy.stages)} stages, and this study {len(study.stages)}. "
            "Describe the same decisions."
        )
    rules: list[Any] = [
        x.rule or own for x, own in zip(policy.stages, policy.functions, strict=True)
    ]
    if not all(rules):
        raise InputError("The rule is a function, which is never saved. Give bd.load rules=.")
    stages = [_with_rule(*each) for each in zip(study.stages, policy.stages, rules, strict=True)]
    same_limits = [x.limits for x in study.policy.stages] == [x.limits for x in policy.stages]
    same_space = study.space.describe() == policy.space.describe()
    if same_space and same_limits and rules == [stage.rule for stage in study.stages]:
        return study
    return study.with_rules(stages, policy.space)


def _with_rule(stage: Stage, chosen: PolicyStage, rule: Any) -> Stage:
    """A dose's limits are part of its rule."""
    if isinstance(model := stage.propensity, Dose) != bool(chosen.limits):
        raise InputError(
            f"{stage.treatment!r} is a dose in one study and has arms in the other. Describe the "
            "same decisions."
        )
    model = replace(model, limits=chosen.limits) if isinstance(model, Dose) else model
    return replace(stage, rule=rule, propensity=model)

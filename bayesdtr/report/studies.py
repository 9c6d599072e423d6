"""What a study declares: its design, its estimand, and what must hold for a causal reading."""

from collections.abc import Mapping
from typing import Any

from bayesdtr.regimes.study import Study
from bayesdtr.report.blocks import Block, Bullets, Facts, Paragraph, Table, display
from bayesdtr.report.wording import counted, parameter_ranges, plain

type Description = Mapping[str, Any]  # as a result's `about("study")`

_STAGE_FIELDS = {
    "rule": "Rule",
    "propensity": "Treatment model",
    "covariates": "Covariates",
    "outcome_model": "Outcome model",
    "eligible": "Eligible",
    "offered": "Arms on offer",
    "censoring": "Dropout model",
}
_ESTIMATORS = {
    "ipw": ("normalized inverse probability weighting", "the treatment models must be right"),
    "ipw_unnormalized": ("inverse probability weighting", "the treatment models must be right"),
    "dr": (
        "doubly robust estimation",
        "either the treatment models or the outcome models must be right",
    ),
    "gformula": ("the g-formula", "the outcome models must be right"),
}


def describe(study: Study) -> Description:
    return {
        "outcome": study.outcome_name,
        "direction": study.direction,
        "patients": study.n_patients,
        "clusters": None if study.clusters is None else study.n_clusters,
        "stages": [
            vars(stage)
            | {"propensity": getattr(stage.propensity, "probabilities", stage.propensity)}
            for stage in study.stages
        ],
    }


def better(direction: str) -> str:
    return "higher is better" if direction == "maximize" else "lower is better"


def estimator_name(name: str) -> str:
    return _ESTIMATORS[name][0] if name in _ESTIMATORS else f"a custom estimator ({name})"


def headline(study: Description) -> str:
    clusters = f" in {study['clusters']:,} clusters" if study["clusters"] else ""
    return (
        f"{study['patients']:,} patients{clusters}, {counted(len(study['stages']), 'decision')}. "
        f"Outcome: {study['outcome']} ({better(study['direction'])})."
    )


def design(study: Description, space: Description) -> list[Block]:
    stages = [
        Facts(_stage_facts(stage), f"Stage {index} ({stage['treatment']})")
        for index, stage in enumerate(study["stages"], 1)
    ]
    return [*stages, *([Facts(parameter_ranges(space), "Parameters")] if space else [])]


def _stage_facts(stage: Description) -> dict[str, str]:
    stage = {**stage, "rule": stage["rule"] if isinstance(stage["rule"], str) else "a function"}
    if isinstance(stage["propensity"], Mapping):
        chances = [f"{plain(chance)} for {arm}" for arm, chance in stage["propensity"].items()]
        stage["propensity"] = f"known probabilities: {', '.join(chances)}"
    return {label: plain(stage[key]) for key, label in _STAGE_FIELDS.items() if stage.get(key)}


def estimand(outcome: str, estimator: str) -> Paragraph:
    return Paragraph(
        f"A regime's value is the mean of {outcome} in the population that this study represents, "
        "had every patient been treated by that regime at every decision and stayed in the study. "
        f"It is estimated by {estimator_name(estimator)}. It is an average over patients, not a "
        "forecast for any one of them."
    )


def assumptions(study: Description | None, estimator: str) -> Bullets:
    stages = study["stages"] if study else []
    known = bool(stages) and all(isinstance(stage["propensity"], Mapping) for stage in stages)
    items = [
        "No unmeasured confounding: the treatment probabilities were declared as known, so this "
        "holds if treatment was really randomized with them."
        if known
        else "No unmeasured confounding: everything that influenced both a treatment and the "
        "outcome is in the models. Only randomization can ensure this; data cannot test it.",
        "Positivity: every kind of patient had some chance of the treatment that the regime gives "
        "them. The diagnostics below check this as far as data can.",
        "Consistency: each arm means the same treatment for everyone, and one patient's treatment "
        "does not affect another's outcome.",
    ]
    if not study or any(stage.get("censoring") for stage in stages):
        items.append(
            "Dropout at random: patients who left the study would have fared like those who stayed "
            "and had the same recorded history, and the dropout models are right."
        )
    if estimator in _ESTIMATORS:
        items.append(f"Models: with this estimator, {_ESTIMATORS[estimator][1]}.")
    return Bullets(items, "The values are causal effects only if these hold")


def study_html(study: Study) -> str:
    described = describe(study)
    rows = [
        [
            decision.plan.title,
            str(arm),
            f"{(decision.decides & (decision.received == code)).sum():,}",
        ]
        for decision in study.decisions
        for code, arm in enumerate(decision.arms)
    ]
    return display(
        [
            Paragraph(f"Study of {headline(described)}", "lead"),
            *design(described, study.space.describe()),
            Table(["Decision", "Arm", "Patients"], rows, "Treatments received"),
        ]
    )

"""Mechanisms with known truths for survival outcomes, learners and constraints."""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

import bayesdtr as bd

NODES = norm.ppf((np.arange(20_000) + 0.5) / 20_000)
HORIZON = 2.0


def _mechanism(simulate, study, true_value, observed_care) -> bd.Mechanism:
    """For the rule "x > cut" with cut from -1.5 to 1.5."""
    values = np.vectorize(true_value)
    return bd.Mechanism(
        simulate=simulate,
        study=study,
        true_value=values,
        optimal_value=float(values(np.linspace(-1.5, 1.5, 121)).max()),
        comparator_values={
            (0,): float(true_value(np.inf)),
            (1,): float(true_value(-np.inf)),
            "observed care": float(observed_care),
        },
    )


def _event_rate(x, arm):
    return 0.5 * np.exp(0.8 * x - 0.7 * arm * x)


def survival_data(n: int, rng: np.random.Generator, visits: float = 0.0) -> pd.DataFrame:
    """The frail are treated and censored more often. With `visits`, censoring falls on multiples
    of that time, so that it is heavily tied."""
    x = rng.normal(size=n)
    arm = (rng.random(n) < expit(0.6 * x)).astype(int)
    event = rng.exponential(1 / _event_rate(x, arm))
    lost = rng.exponential(1 / (0.25 * np.exp(0.7 * x + 0.3 * arm)))
    lost = np.ceil(lost / visits) * visits if visits else lost
    return pd.DataFrame({"x": x, "a": arm, "t": np.minimum(event, lost), "seen": event <= lost})


def survival_study(data, measure="rmst", censoring="x", horizon=HORIZON, **design) -> bd.Study:
    outcome = bd.Survival("t", event="seen", horizon=horizon, measure=measure)
    stage = bd.Stage("a", rule="x > cut", propensity="x", censoring=censoring, covariates=["x"])
    return bd.Study(data, outcome, [stage], {"cut": (-1.5, 1.5)}, **design)


def _survival_mean(arm, measure):
    rate = _event_rate(NODES, arm)
    return np.exp(-rate * HORIZON) if measure == "survival" else -np.expm1(-rate * HORIZON) / rate


def survival(measure: str = "rmst") -> bd.Mechanism:
    untreated, treated = (_survival_mean(arm, measure) for arm in (0, 1))
    return _mechanism(
        survival_data,
        lambda data: survival_study(data, measure),
        lambda cut: np.where(cut < NODES, treated, untreated).mean(),
        np.mean(untreated + expit(0.6 * NODES) * (treated - untreated)),
    )


def _bend(z):
    return np.minimum(z**2, 3) - 1


def nonlinear_data(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Treatment and outcome both rise with z², which no linear model sees."""
    x, z, noise = rng.normal(size=(3, n))
    arm = (rng.random(n) < expit(0.9 * _bend(z) + 0.3 * x)).astype(int)
    y = rng.normal(1.5 * _bend(z) + np.sin(2 * x) + arm * (x + 0.3))
    return pd.DataFrame({"x": x, "z": z, "noise": noise, "a": arm, "y": y})


def boosting() -> dict:
    return {
        "propensity": GradientBoostingClassifier(),
        "outcome_model": GradientBoostingRegressor(),
    }


LINEAR = {"propensity": "x + z + noise", "outcome_model": "a * (x + z + noise)"}


def nonlinear_study(data, models=None, **design) -> bd.Study:
    stage = bd.Stage("a", rule="x > cut", covariates=["x", "z", "noise"], **models or boosting())
    return bd.Study(data, "y", [stage], {"cut": (-1.5, 1.5)}, **design)


def nonlinear() -> bd.Mechanism:
    base, coarse = 1.5 * _bend(NODES).mean(), NODES[10::20]
    chance = expit(0.9 * _bend(coarse)[:, None] + 0.3 * coarse)
    return _mechanism(
        nonlinear_data,
        nonlinear_study,
        lambda cut: base + norm.pdf(cut) + 0.3 * norm.sf(cut),
        base + np.mean(chance * (coarse + 0.3)),
    )


def costly_data(n: int, rng: np.random.Generator) -> pd.DataFrame:
    """Treatment helps all with x above -1, and costs 2 on average."""
    x = rng.normal(size=n)
    arm = (rng.random(n) < expit(0.6 * x)).astype(int)
    y, cost = rng.normal(x + arm * (1 + x)), rng.gamma(4, (1 + 2 * arm) / 4)
    return pd.DataFrame({"x": x, "a": arm, "y": y, "cost": cost})


def costly_study(data, **design) -> bd.Study:
    stage = bd.Stage("a", rule="x > cut", propensity="x")
    return bd.Study(data, "y", [stage], {"cut": (-1.5, 1.5)}, **design)


def costly() -> bd.Mechanism:
    """The mean cost under a regime is 1 + 2 P(x > cut)."""
    return _mechanism(
        costly_data,
        costly_study,
        lambda cut: norm.sf(cut) + norm.pdf(cut),
        np.mean(expit(0.6 * NODES) * (1 + NODES)),
    )

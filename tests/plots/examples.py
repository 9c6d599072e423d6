"""Small analyses that the tests of plots and reports share, each made once."""

from functools import cache

import numpy as np
import pandas as pd

import bayesdtr as bd

QUIET = {"random_seed": 1, "progressbar": False, "compute": bd.Compute(cores=1)}
GRID = {"a": np.linspace(-1, 1, 5), "b": np.linspace(-1, 1, 9)}
COST = r"cost $\frac$ <script>alert(1)</script> 費"
ARMS = ["_usual", "<b>new</b>", "$x^$"]


def simulate(n, rng):
    """Treating is worth 4x, so the best threshold for x is 0; z does not matter."""
    x, z = rng.uniform(-1, 1, (2, n))
    treated = rng.random(n) < 1 / (1 + np.exp(-x))
    y = 10 + 4 * x * treated + rng.normal(0, 0.5, n)
    return pd.DataFrame({"x": x, "z": z, "t": treated.astype(int), "y": y})


def declare(data):
    stage = bd.Stage("t", rule="x > a and z > b", propensity="x")
    return bd.Study(data, "y", stage, {"a": (-1, 1), "b": (-1, 1)})


MECHANISM = bd.Mechanism(
    simulate=simulate,
    study=declare,
    true_value=lambda a, b: 10 + (1 - a**2) * (1 - b) / 2,
    optimal_value=11.0,
    comparator_values={(0,): 10.0, (1,): 10.0},
    optimum={"a": 0.0, "b": -1.0},
)


@cache
def study():
    data = simulate(400, np.random.default_rng(0))
    return declare(data.set_axis([f"patient-{i}" for i in range(len(data))]))


@cache
def odd_study():
    """Minimizes, over a choice, an integer and a log-scale parameter, with hostile labels."""
    rng = np.random.default_rng(0)
    arm, age, level = rng.choice(ARMS, 600), rng.uniform(20, 30, 600), 10 ** rng.uniform(0, 3, 600)
    cost = 50 - 9 * (arm == ARMS[1]) * (age - 25) + 5 * (arm == ARMS[2]) + rng.normal(0, 2, 600)
    data = pd.DataFrame({"arm": arm, "age": age, "level": level, COST: cost})
    stage = bd.Stage(
        "arm",
        rule="drug if age > years and level > cut else '_usual'",
        propensity=bd.Known(dict.fromkeys(ARMS, 1 / 3)),
    )
    parameters = {
        "drug": bd.Choice(ARMS[1:]),
        "years": bd.Integer(21, 28),
        "cut": bd.Real(1, 100, log=True),
    }
    return bd.Study(data, COST, stage, parameters, direction="minimize")


def _optimize(study, emulator):
    bootstrap = bd.Bootstrap(8, paths=10, report_steps=[1])
    return bd.optimize(
        study, estimator="ipw", emulator=emulator, steps=3, bootstrap=bootstrap, **QUIET
    )


@cache
def emulated():
    return _optimize(study(), bd.Emulator())


@cache
def odd_emulated():
    return _optimize(odd_study(), bd.Emulator(inference="map"))


@cache
def gridded():
    return bd.grid_search(study(), GRID, estimator="ipw", bootstrap=100, **QUIET)


@cache
def odd_gridded():
    return bd.grid_search(
        odd_study(), {"cut": [1, 10, 100]}, estimator="ipw", bootstrap=100, **QUIET
    )


@cache
def modelled():
    return bd.fit_msm(study(), "a + I(a**2) + b", GRID, estimator="ipw", bootstrap=20, **QUIET)


@cache
def without_intervals():
    return bd.grid_search(study(), GRID, estimator="ipw", bootstrap=0, **QUIET)


@cache
def evaluated():
    regimes = {"good": {"a": 0, "b": -1}, "nobody": {"a": 1, "b": 1}}
    return bd.evaluate(study(), regimes, estimator="ipw", bootstrap=100, random_seed=1)


def decay(rate, start):
    if start > 2.6:
        raise ValueError("<i>too high</i>")
    curve = start * np.exp(-rate * np.arange(3))
    return {"curve": curve, "first": start, "half_life": np.log(2) / rate}


def _calibrate(targets):
    parameters = {"rate": bd.Real(0.1, 2, log=True), "start": (1, 3)}
    return bd.calibrate(
        decay, parameters, targets, budget=12, sampling=bd.Sampling(draws=200), **QUIET
    )


@cache
def calibrated():
    curve = bd.targets.Normal([2.0, 1.2, 0.75], se=[0.1, 0.05, 0.05])
    return _calibrate({"curve": curve, "first": bd.targets.Normal(2.1, se=0.2)})


@cache
def calibrated_by_distance():
    return _calibrate({"curve": bd.targets.Distance([2.0, 1.2, 0.75])})


@cache
def simulated():
    options = {"grid": GRID, "estimator": "ipw", "bootstrap": 0}
    return bd.simulate_study(MECHANISM, bd.grid_search, n=100, data_sets=7, **options, **QUIET)


def artist(ax, label):
    [found] = [child for child in ax.get_children() if child.get_label() == label]
    return found

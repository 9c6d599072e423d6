"""The Bayesian g-formula, against closed forms. Draws are exact or made up, and not sampled."""

import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats
from scipy.special import expit

import bayesdtr as bd
from tests.regimes.cohorts.test_estimates import cohort
from tests.regimes.forward.test_parametric import exact_risk, logistic_fits, switching
from tests.studies.bayesian_models import (
    as_idata,
    two_stage_draws,
    two_stage_model,
    two_stage_study,
    two_stage_trial,
    two_stage_values,
)

pytestmark = pytest.mark.filterwarnings("ignore:The data barely support")

QUIET = {"random_seed": 1, "progressbar": False}


def fixed(**parameters):
    """A posterior with all its mass on one point."""
    return as_idata({k: np.broadcast_to(x, (8, *np.shape(x))) for k, x in parameters.items()})


@pytest.fixture(scope="module")
def trial():
    return two_stage_trial(300, np.random.default_rng(0))


@pytest.fixture(scope="module")
def conjugate(trial):
    draws = two_stage_draws(trial, np.random.default_rng(1), 2000)
    return draws, bd.BayesianGFormula(two_stage_model(trial), as_idata(draws))


def test_values_and_gains_are_the_closed_form_posterior(trial, conjugate, tmp_path):
    draws, estimator = conjugate
    grid = {"c1": [-1.0, 0.0, 1.0], "c2": [-1.0, 0.5]}
    found = bd.grid_search(
        two_stage_study(trial), grid, estimator=estimator, bootstrap=2000, **QUIET
    )
    found.save(tmp_path / "result.nc")
    result = bd.load(tmp_path / "result.nc")
    weights = np.random.default_rng(2).dirichlet(np.ones(len(trial)), 2000)

    def exact(c1, c2):
        return np.vecdot(two_stage_values(draws, trial["x1"].to_numpy(), c1, c2), weights)

    best = max(((a, b) for a in grid["c1"] for b in grid["c2"]), key=lambda x: exact(*x).mean())
    assert tuple(result.regime.values()) == best
    posterior = result.idata["posterior"]
    gain = posterior["gain"].sel(comparator="always 0")
    for ours, truth in [(posterior["value"], exact(*best)), (gain, exact(*best) - exact(99, 99))]:
        assert ours.mean() == pytest.approx(truth.mean(), abs=0.08 * truth.std())
        assert ours.std() == pytest.approx(truth.std(), rel=0.08)
    assert not [x for x in result.notices if "model" in x]
    assert "corrected" not in str(result)
    check = result.model_check().iloc[0]
    assert check["model"] == pytest.approx(result.about("estimate"))
    assert check["data"] == pytest.approx(two_stage_study(trial).estimate(result.regime))


def test_draws_repeat_in_workers_and_checkpoints(trial, conjugate, tmp_path):
    def values(**compute):
        options = {"estimator": conjugate[1], "bootstrap": 8, "compute": bd.Compute(**compute)}
        result = bd.evaluate(two_stage_study(trial), {"c1": 0, "c2": 0}, **options, **QUIET)
        return result.idata["posterior"]["value"]

    alone = values(cores=1, checkpoint=tmp_path)
    np.testing.assert_array_equal(values(cores=1, checkpoint=tmp_path), alone)
    prepared = conjugate[1].prepare(two_stage_study(trial))
    expected = prepared.surface().values(np.zeros((1, 2)))
    copy = pickle.loads(cloudpickle.dumps(prepared))
    np.testing.assert_array_equal(copy.surface().values(np.zeros((1, 2))), expected)


def test_a_wrong_model_and_a_poor_sampler_are_noticed(trial, conjugate, tmp_path):
    draws = {name: x[:200].copy() for name, x in conjugate[0].items()}
    draws["b"][:100, 0] += 3
    idata = as_idata(draws)
    idata["sample_stats"] = xr.Dataset(
        {"diverging": (("chain", "draw"), np.eye(2, 100, dtype=bool))}
    )
    estimator = bd.BayesianGFormula(conjugate[1].model, idata)
    result = bd.evaluate(
        two_stage_study(trial), {"c1": 0, "c2": 0}, estimator=estimator, bootstrap=8, **QUIET
    )
    bd.write_report(result, tmp_path / "report.html")
    for text in " ".join(result.notices), (tmp_path / "report.html").read_text("utf-8"):
        assert all(
            x in text for x in ("2 divergences", "R-hat is 1.", "disagree by more than chance")
        )


@pytest.fixture(scope="module")
def clinics():
    rng, n = np.random.default_rng(0), 200
    columns = {"x": rng.normal(size=n), "a": rng.choice(["drug", "none"], n)}
    y = np.where(rng.random(n) < 0.9, rng.integers(3, size=n), np.nan)
    return pd.DataFrame(columns | {"clinic": rng.integers(101, 104, n), "y": y})


def one_stage(data):
    stage = bd.Stage(
        "a",
        rule="'drug' if x > c else 'none'",
        propensity="1",
        censoring="1",
        covariates=["x", "clinic"],
    )
    return bd.Study(data, "y", [stage], {"c": (-1, 1)})


@pytest.mark.parametrize(
    ("likelihood", "mean", "tolerance"),
    [
        (
            lambda m, **k: pm.HurdleLogNormal("y", 0.4, m, 2, **k),
            lambda m: 0.4 * np.exp(m + 2),
            1e-9,
        ),
        (
            lambda m, **k: pm.HurdlePoisson("y", 0.4, np.exp(m), **k),
            lambda m: 0.4 * np.exp(m) / -np.expm1(-np.exp(m)),
            1e-9,
        ),
        (
            lambda m, **k: pm.ZeroInflatedPoisson("y", 0.4, np.exp(m), **k),
            lambda m: 0.4 * np.exp(m),
            1e-9,
        ),
        (
            lambda m, **k: pm.OrderedLogistic("y", m, [0, 1], **k),
            lambda m: expit(m) + expit(m - 1),
            1e-9,
        ),
        (
            lambda m, **k: pm.TruncatedNormal("y", m, 1, lower=0, **k),
            lambda m: stats.truncnorm.mean(-m, np.inf, m),
            1e-9,
        ),
        (
            lambda m, **k: pm.Censored("y", pm.Normal.dist(m), 0, None, **k),
            lambda m: m * stats.norm.cdf(m) + stats.norm.pdf(m),
            0.02,
        ),
    ],
)
def test_likelihoods_groups_labels_centring_and_dropout(clinics, likelihood, mean, tolerance):
    seen, effects = clinics["y"].notna().to_numpy(), np.array([0.0, 0.3, -0.2])
    with pm.Model() as model:
        a, clinic = (
            pm.Data("a", 1 * (clinics["a"] == "drug")),
            pm.Data("clinic", clinics["clinic"] - 101),
        )
        m = (
            pm.Normal("u", shape=3)[clinic]
            + pm.Normal("b") * (a - a.mean()) * clinics["x"].to_numpy()
        )
        likelihood(m[seen], observed=clinics["y"][seen].astype(int))
    value = one_stage(clinics).estimate(
        {"c": 0}, bd.BayesianGFormula(model, fixed(u=effects, b=0.5))
    )
    centred = (clinics["x"] > 0) - (clinics["a"] == "drug").mean()
    expected = mean(effects[clinics["clinic"] - 101] + 0.5 * centred * clinics["x"]).mean()
    assert value == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    ("covariate", "above"),
    [
        (lambda a, **k: pm.Poisson("x2", 1 + a, **k), stats.poisson(2).sf(1)),
        (
            lambda a, **k: pm.Categorical(
                "x2", pm.math.stack([0.5 - a / 4, 0.5 - a / 4, a / 2]).T, **k
            ),
            0.5,
        ),
        (lambda a, **k: pm.Exponential("x2", 1 + a, **k), np.exp(-3)),
        (lambda a, **k: pm.TruncatedNormal("x2", a, lower=0, **k), stats.truncnorm.sf(0.5, -1, 99)),
    ],
)
def test_covariates_of_other_distributions(trial, covariate, above):
    data = trial.assign(x2=1 + trial["a1"] * (trial["x2"] > 0))
    with pm.Model() as model:
        x2 = covariate(pm.Data("a1", data["a1"]), observed=data["x2"])
        pm.Normal("y", pm.Normal("b") * pm.Data("a2", data["a2"]) + (x2 > 1.5), observed=data["y"])
    estimator = bd.BayesianGFormula(model, fixed(b=2.0), simulations=5000)
    value = two_stage_study(data).estimate({"c1": -99, "c2": 1.5}, estimator)
    assert value == pytest.approx(3 * above, abs=0.03)


def test_a_cohort_is_simulated_as_the_parametric_g_formula_is():
    data = cohort(1500, 2, absorbing=False)  # month by month, and not in the study's order
    last, seen = data.groupby("id")[["x", "a"]].shift(), data["y"].notna().to_numpy()
    later, alive = data["month"].to_numpy() > 0, seen & (data["d"] == 0).to_numpy()
    with pm.Model() as model:
        g, b, c = pm.Normal("g", shape=3), pm.Normal("b", shape=3), pm.Normal("c", shape=2)
        last_x, last_a = (pm.Data(f"lag({k}, 1)", last[k][later]) for k in "xa")
        pm.Bernoulli("x", logit_p=g[0] + g[1] * last_x + g[2] * last_a, observed=data["x"][later])
        x, a = pm.Data("I(x)", data["x"]), pm.Data("a", data["a"])
        pm.Bernoulli("d", logit_p=(c[0] + c[1] * x)[seen], observed=data["d"][seen])
        pm.Bernoulli("y", logit_p=(b[0] + b[1] * x + b[2] * a)[alive], observed=data["y"][alive])
    marker, competing, hazard = logistic_fits(data)
    estimator = bd.BayesianGFormula(model, fixed(g=marker, c=competing, b=hazard), simulations=6000)
    result = bd.evaluate(switching(data), {"c": 1}, estimator=estimator, bootstrap=4, **QUIET)
    risk = result.curves().loc["c=1", "estimate"]
    assert risk[6] == pytest.approx(exact_risk(data, lambda x: x), abs=0.002)
    assert risk[3] == pytest.approx(exact_risk(data, lambda x: x, periods=3), abs=0.002)
    assert {"risk", "mean x", "value of c=1"} <= set(result.model_check().index.unique("quantity"))


@pytest.mark.filterwarnings("ignore::pandas.errors.Pandas4Warning")  # from within Bambi
@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_a_bambi_model(clinics):
    bambi = pytest.importorskip("bambi")
    model = bambi.Model("y ~ x * a", clinics.dropna(), family="poisson")
    model.build()
    idata = fixed(Intercept=0.1, x=0.2, a=[0.3], **{"x:a": [-0.4]}, sigma=1.0)
    with pytest.raises(bd.InputError, match="hold 'sigma', which the model lacks"):
        one_stage(clinics).estimate({"c": 0}, bd.BayesianGFormula(model, idata))
    posterior = idata["posterior"].to_dataset().drop_vars("sigma")
    idata["posterior"] = posterior.assign_coords({"a_dim": ["none"], "x:a_dim": ["none"]})
    x = clinics["x"]
    expected = np.exp(0.1 + 0.2 * x + (x <= 0) * (0.3 - 0.4 * x)).mean()
    value = one_stage(clinics).estimate({"c": 0}, bd.BayesianGFormula(model, idata))
    assert value == pytest.approx(expected)
    with pytest.raises(bd.InputError, match="'x' differs from the study's"):
        one_stage(clinics.assign(x=x + 1)).estimate({"c": 0}, bd.BayesianGFormula(model, idata))


def faulty(data, fault):
    with pm.Model() as model:
        b, a1 = pm.Normal("b"), pm.Data("a1", data["a1"])
        a2 = data["a2"].to_numpy() if fault == "constant" else pm.Data("a2", data["a2"])
        if fault == "unmodelled":
            x2 = pm.Data("x2", data["x2"])
        else:
            x2 = pm.Normal("x2", b * (a2 if fault == "future" else a1), observed=data["x2"])
        mean = b * (a1 + x2 + a2 if fault != "absent" else a1 + x2)
        if fault == "product":
            mean += b * (data["a1"] * data["x1"]).to_numpy()
        if fault == "centred product":
            mean += b * ((data["a1"] - 0.5) * (data["x1"] + 2)).to_numpy()
        if fault == "curved product":
            mean += b * ((2 * data["a1"] - 1) * np.sin(3 * data["x1"])).to_numpy()
        if fault == "curve":
            mean += b * (np.cos(data["x2"]) * data["x1"]).to_numpy()
        if fault == "constant covariate":
            mean += b * data["x2"].to_numpy()
        if fault == "other rows":
            mean += pm.math.cumsum(a1)
        if fault == "latent":
            mean += pm.Normal("z", a1)
        y = {"other data": data["y"] + 1, "fewer": data["y"][:100]}.get(fault, data["y"])
        mean = mean[np.arange(100)] if fault == "fewer" else mean
        kind = pm.Cauchy if fault == "no mean" else pm.Normal
        kind("outcome" if fault == "misnamed" else "y", mean, 1, observed=y)
    draws = {"latent": {"z": np.zeros(len(data))}, "more": {"c": 1.0}, "shape": {"b": [1.0, 2.0]}}
    idata = fixed(**({"c": 1.0} if fault == "lacking" else {"b": 1.0} | draws.get(fault, {})))
    if fault == "refitted":
        idata["observed_data"] = xr.Dataset({"y": ("row", data["y"] * 2)})
    if fault == "density":
        idata = as_idata({"b": np.linspace(0, 1, 8)})
        recorded = {"lp": np.zeros((2, 4)), "diverging": np.zeros((2, 4), dtype=bool)}
        idata["sample_stats"] = xr.Dataset({k: (("chain", "draw"), x) for k, x in recorded.items()})
    return bd.BayesianGFormula(model, idata)


@pytest.mark.parametrize(
    ("fault", "message"),
    {
        "constant": "treatment 'a2' entered the model as a constant array",
        "product": "treatment 'a1' entered the model as a constant array",
        "centred product": "treatment 'a1' entered the model as a constant array",
        "curved product": "treatment 'a1' entered the model as a constant array",
        "curve": "'x2' entered the model as a constant array",
        "constant covariate": "'x2' entered the model as a constant array",
        "absent": "treatment 'a2' is not an input",
        "unmodelled": "'x2' comes after a treatment, which may change it, and has no model",
        "future": "'x2' reads 'a2', which comes after it",
        "other data": "'y' differs from the study's",
        "fewer": "has 100 rows of 'y', where the study has 300",
        "misnamed": "no observed variable named 'y'",
        "lacking": "draws lack the model's 'b'",
        "more": "draws hold 'c', which the model lacks",
        "shape": "draws of 'b' have the shape",
        "refitted": "fitted to another 'y'",
        "density": "log densities that the sampler recorded are not this model's",
        "other rows": "'y' cannot be replayed.*depends on other rows",
        "latent": "'y' cannot be replayed.*latent variable",
        "no mean": "'y' cannot be replayed.*undefined",
    }.items(),
)
def test_a_model_that_would_give_a_wrong_answer_is_refused(trial, fault, message):
    with pytest.raises(bd.InputError, match=message):
        two_stage_study(trial).estimate({"c1": 0, "c2": 0}, faulty(trial, fault))


def test_arrays_made_from_the_baseline_are_accepted(trial):
    terms = np.c_[np.sin(3 * trial["x1"]), trial["x1"] ** 2, trial["x1"] > 0, np.arange(300) % 7]
    with pm.Model() as model:
        a1, a2 = (pm.Data(name, trial[name]) for name in ("a1", "a2"))
        pm.Normal("x2", a1, observed=trial["x2"])
        pm.Normal("y", terms @ pm.Normal("b", shape=4) + a2, observed=trial["y"])
    estimator = bd.BayesianGFormula(model, fixed(b=np.ones(4)))
    value = two_stage_study(trial).estimate({"c1": 0, "c2": -99}, estimator)
    assert value == pytest.approx(terms.sum(axis=1).mean() + 1)


def test_other_estimators_do_not_import_pymc():
    code = "import sys, bayesdtr as bd; bd.ForwardGFormula; sys.exit('pymc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_smart_whose_responders_have_no_second_decision():
    rng, n = np.random.default_rng(0), 200
    a1, a2, responded = rng.integers(2, size=(3, n))
    later = {k: np.where(responded, np.nan, x) for k, x in [("x2", rng.normal(size=n)), ("a2", a2)]}
    data = pd.DataFrame({"a1": a1, "r": responded, "y": rng.normal(size=n), **later})
    stages = [
        bd.Stage("a1", rule="1", propensity="1"),
        bd.Stage("a2", rule="x2 > c", propensity="x2", eligible="r == 0"),
    ]
    with pm.Model() as model:
        b, a1, a2 = pm.Normal("b"), pm.Data("a1", a1), pm.Data("a2", data["a2"].fillna(0))
        r = pm.Bernoulli("r", 0.2 + 0.1 * a1, observed=responded)
        pm.Normal("x2", b * a1[responded == 0], observed=data["x2"].dropna())
        pm.Normal("y", r + a2 + pm.Data("I(x2)", data["x2"].fillna(0)), observed=data["y"])
    estimator = bd.BayesianGFormula(model, fixed(b=1.0), simulations=5000)
    value = bd.Study(data, "y", stages, {"c": (-1, 1)}).estimate({"c": 1}, estimator)
    assert value == pytest.approx(0.3 + 0.7 * (0.5 + 1), abs=0.02)

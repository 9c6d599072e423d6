import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression

import bayesdtr as bd
from tests.regimes import dose_truths as truths
from tests.regimes.dose_truths import line, one_stage, study, true_value, two_stages
from tests.spec.examples import REGIMES, check

QUIET = {"estimator": "gformula", "random_seed": 1, "progressbar": False}
BEST = {"base": 5, "slope": 0.06}
PARABOLA = "age + (dose + weight)**2 + I(dose**2) + I(weight**2)"


def value(study, regime):
    return float(study.estimate(regime, "gformula"))


@pytest.fixture(scope="module")
def data():
    return one_stage(600, 0)


@pytest.fixture(scope="module")
def searched(data):
    given = study(data, options={"comparators": {"fixed": "5"}})
    return given, bd.grid_search(given, 64, bootstrap=20, **QUIET)


@pytest.mark.parametrize("response", truths.RESPONSES)
def test_the_default_splines_find_the_true_values(response):
    given = study(one_stage(4000, 1, response))
    for regime in (BEST, {"base": 3.5, "slope": 0}, {"base": 6.5, "slope": -0.02}):
        assert value(given, regime) == pytest.approx(true_value(line(**regime), response), abs=0.12)


@pytest.mark.parametrize("binary", [False, True])
def test_a_formula_agrees_with_scikit_learn_within_the_limits(data, binary):
    def design(dose):
        return np.column_stack([np.log(dose + 1), abs(dose - data.weight / 15), data.age / 10])

    data = data.assign(y=1 * (data.y > -1)) if binary else data
    formula = "log(dose + 1) + abs(dose - weight / 15) + age"
    given = study(data, outcome_model=formula, propensity=bd.Dose("weight + age", (4, 6.5)))
    model = LogisticRegression(C=1e12, tol=1e-10) if binary else LinearRegression()
    model.fit(design(data.dose), data.y)
    linear = design(line(**BEST)(data.weight).clip(4, 6.5)) @ model.coef_.ravel() + model.intercept_
    expected = (expit(linear) if binary else linear).mean()
    assert value(given, BEST) == pytest.approx(expected, abs=1e-5)


def test_replicates_refit_the_model_and_travel_to_workers(data):
    prepared = bd.GFormula().prepare(study(data, outcome_model="dose * weight + age"))
    weights = np.random.default_rng(0).exponential(size=(3, len(data)))
    points = np.array([[5, 0.06], [4, 0.0]])
    values = pickle.loads(pickle.dumps(prepared)).surface(weights).values(points)

    def design(dose):
        return np.column_stack([dose, data.weight, dose * data.weight, data.age])

    for row, own in zip(values, weights, strict=True):
        model = LinearRegression().fit(design(data.dose), data.y, own)
        predictions = [model.predict(design(line(*x)(data.weight))) for x in points]
        assert row == pytest.approx(np.average(predictions, axis=1, weights=own), abs=1e-6)


def test_a_function_gives_the_same_doses_as_text(data):
    given = study(data, rule=lambda weight, base, slope: base + slope * (weight - 75))
    assert value(given, BEST) == pytest.approx(value(study(data), BEST))


@pytest.mark.parametrize(
    "models",
    [
        (None, None),
        ("x1 * d1 + I(d1**2)", "x1 * d1 + x2 * d2 + I(d1**2) + I(d2**2) + I(x1**2) + I(x2**2)"),
    ],
)
def test_two_stages_count_the_first_doses_effect_on_the_marker(models):
    stages = [
        bd.Stage("d1", rule="a + 0.3 * x1", propensity=bd.Dose("x1"), outcome_model=models[0]),
        bd.Stage("d2", rule="b * x2", propensity=bd.Dose("x2 + d1"), outcome_model=models[1]),
    ]
    given = bd.Study(two_stages(4000, 2), "y", stages, {"a": (-1, 1), "b": (0, 1)})
    for a, b in [(0.6, 0.5), (-0.5, 0.1)]:
        truth = two_stages(400_000, 3, lambda x, a=a: a + 0.3 * x, lambda x, b=b: b * x).y.mean()
        assert value(given, {"a": a, "b": b}) == pytest.approx(truth, abs=0.08)


def test_arms_and_a_dose_that_only_some_get_with_dropout():
    rng, n = np.random.default_rng(4), 3000
    x, z, a = rng.normal(size=n), rng.normal(size=n), rng.integers(2, size=n)
    dose, b = np.where(a == 1, rng.normal(3 + 0.3 * z, 1), np.nan), rng.integers(2, size=n)
    y = x + np.nan_to_num(2 - (dose - 3.5) ** 2) + 0.5 * b + rng.normal(0, 0.5, n)
    y[rng.random(n) < expit(x - 2)] = np.nan
    data = pd.DataFrame({"x": x, "z": z, "a": a, "dose": dose, "b": b, "y": y})
    stages = [
        bd.Stage("a", rule="x > cut", propensity="x"),
        bd.Stage("dose", rule="level", propensity=bd.Dose("z"), eligible="a == 1"),
        bd.Stage("b", rule="1", propensity="1", covariates=[], censoring="x"),
    ]
    given = bd.Study(data, "y", stages, {"cut": (-1, 1), "level": (2, 4)})
    assert value(given, {"cut": 0, "level": 2.5}) == pytest.approx(0.5 * 1 + 0.5, abs=0.1)
    result = bd.grid_search(given, {"cut": [-1, 0], "level": [2.5, 3.5]}, bootstrap=4, **QUIET)
    assert result.regime == {"cut": -1, "level": 3.5}
    new = pd.DataFrame({"x": 0.0, "z": 0.0, "a": [np.nan, 1, 1, 0], "dose": [None, None, 3, None]})
    advice = result.recommend(new)
    assert advice["stage"].tolist() == [1, 2, 3, 3]
    assert advice["treatment"].tolist() == [1, 3.5, 1, 1]
    assert advice["probability"].isna().tolist() == [False, True, False, False]
    tables = bd.report_tables(result)
    assert tables["Doses given"].index.tolist() == ["Stage 2"]
    assert len(tables["Share of patients to whom the regime gives each arm"]) == 2


def test_support_asks_what_similar_patients_got():
    data = one_stage(1500, 5)
    noise = np.random.default_rng(5).normal(0, 0.4, len(data))
    given = study(data.assign(dose=truths.best_dose(data.weight) + noise))
    assert given.diagnose(BEST)["supported"]
    assert given.diagnose(BEST)["mean_weight"] == pytest.approx(1, abs=0.1)
    flat = {"base": 5, "slope": 0}  # a usual dose, but not for the light or the heavy
    assert given.diagnose(flat)["unsupported_share"][0] == pytest.approx(0.45, abs=0.1)
    with pytest.warns(bd.BayesDTRWarning, match="a dose that such patients hardly ever got"):
        value(given, flat)


def test_a_gap_between_the_doses_given_is_not_supported(data):
    given = study(data.assign(dose=np.resize([1, 9], len(data)) + data.dose / 20))
    assert not given.diagnose({"base": 5, "slope": 0})["supported"]


def test_only_stated_limits_make_a_dose_beyond_the_data_supported(data):
    beyond = {"base": 30, "slope": 0}
    data = data.assign(dose=data.dose.clip(upper=7))
    assert not study(data, propensity=bd.Dose("weight + age")).diagnose(beyond)["supported"]
    capped = study(data, propensity=bd.Dose("weight + age", (0, 7))).diagnose(beyond)
    assert capped["supported"]
    assert (capped["mean_dose"][0], capped["share_at_limit"][0]) == pytest.approx((7, 1))


def test_a_search_recommends_doses_after_loading(data, searched, tmp_path):
    _, result = searched
    assert true_value(line(**result.regime)) > -0.1
    assert result.summary().loc["gain[fixed]", "lower"] > 0
    result.save(tmp_path / "dose.nc")
    loaded = bd.load(tmp_path / "dose.nc")
    patients = pd.DataFrame({"weight": [50, 100, 190, 70], "dose": [None, None, None, 4.2]})
    advice = loaded.recommend(patients)
    expected = line(**result.regime)(patients.weight[:3]).clip(0, 10)
    assert advice["treatment"][:3].tolist() == pytest.approx(expected.tolist())
    assert expected[2] == 10
    assert (advice["lower"] <= advice["upper"]).tolist() == [True, True, True, False]
    assert "kept within 0 to 10" in loaded.rules[0]
    doses = bd.report_tables(loaded)["Doses given"]
    assert float(doses.loc["Stage 1", "Mean dose"]) == pytest.approx(
        line(**result.regime)(data.weight).mean(), abs=1e-3
    )


def test_a_recommendation_is_rounded_but_not_past_a_constraint(data):
    given = study(data.assign(cost=data.dose), outcome_model=PARABOLA)
    free = bd.grid_search(given, 64, bootstrap=0, **QUIET).regime
    assert all(x == round(x, 5) for x in free.values())
    # Only this point of the grid meets the constraint, and no short rounding of it does.
    cost = given.with_outcome("cost")
    exact = value(cost, {"base": 2 + 6 * 3 / 7, "slope": -0.1 + 0.25 * 4 / 7})
    narrow = bd.SecondOutcome("cost", at_least=exact - 1e-6, at_most=exact + 1e-6)
    result = bd.grid_search(given, 64, bootstrap=0, constraints=narrow, **QUIET)
    assert result.constraints["estimate"].item() == pytest.approx(exact, abs=1.1e-6)


def test_a_spec_declares_a_dose(data, tmp_path):
    data.to_csv(tmp_path / "trial.csv", index=False)
    dose = {"dose": "weight + age", "limits": [0, 10]}
    stage = {"treatment": "dose", "rule": truths.RULE, "propensity": dose}
    parameters = {name: list(ends) for name, ends in truths.FAMILY.items()}
    spec = REGIMES | {"method": "grid", "grid": 16, "stages": [stage], "parameters": parameters}
    _, _, job = check(tmp_path, spec | {"estimator": "gformula"})
    assert value(job.arguments["study"], BEST) == pytest.approx(value(study(data), BEST))
    with pytest.raises(bd.InputError, match="is a dose"):
        check(tmp_path, spec)


def test_validation_keeps_the_rules_limits(searched):
    other = one_stage(500, 6)
    narrower = study(other, propensity=bd.Dose("weight + age", (4.9, 5)))
    checked = searched[1].validate(narrower, bootstrap=4, progressbar=False)
    assert checked.idata["estimate/value"].item() == pytest.approx(
        value(study(other), searched[1].regime)
    )


def test_a_rule_gains_nothing_only_on_a_comparator_with_the_same_doses(searched):
    given, _ = searched
    assert given.support.static_twins(np.array([5, 0.0])) == ["fixed"]
    assert given.support.static_twins(np.array([5 + 1e-6, 0.0])) == []


@pytest.mark.parametrize("estimator", ["dr", "ipw", "ipw_unnormalized", lambda s, r, w: 0.0])
def test_other_estimators_name_the_way_out(data, estimator):
    with pytest.raises(bd.InputError, match=r"'dose' is a dose\. Use estimator='gformula'"):
        study(data).estimate(BEST, estimator)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda d: study(d, propensity="age"), r"bd\.Dose"),
        (lambda d: bd.Dose("age", (5, 1)), "low, high"),
        (lambda d: study(d, rule="weight > base + slope"), "must give a number"),
        (lambda d: study(d, rule=lambda base, slope: "high"), "must return doses"),
        (lambda d: study(d, rule="base + log(slope)"), "undefined"),
        (lambda d: study(d.assign(dose="high")), "must hold numbers"),
        (lambda d: study(d.assign(dose=1.0)), "nothing to compare"),
        (lambda d: study(d, offered={1: "age > 40"}), "concerns arms"),
        (lambda d: study(d, rule=bd.Tree(["age"])), "cannot use bd.Tree"),
        (lambda d: study(d, outcome_model=LinearRegression()), "cannot use bd.Learner"),
        (lambda d: study(d, options={"missing": bd.Impute()}), "cannot use bd.Impute"),
        (
            lambda d: study(d, outcome=bd.Survival("age", event="y", horizon=50)),
            "cannot use bd.Survival",
        ),
        (lambda d: bd.Study(d, "y", bd.Repeated(study(d).stages[0])), "cannot use bd.Repeated"),
        (lambda d: bd.sensitivity(study(d), BEST), "needs arms"),
        (lambda d: bd.plots.overlap(study(d)), "needs arms"),
        (lambda d: bd.IPW().prepare(study(d)), "needs arms"),
        (
            lambda d: bd.grid_search(study(d), constraints=bd.ArmShare(5, at_most=0.5), **QUIET),
            "needs arms",
        ),
        (
            lambda d: value(
                study(d[d.dose > 0], outcome_model="log(dose)"), {"base": 0, "slope": 0}
            ),
            "undefined at a dose",
        ),
        (
            lambda d: value(
                study(d.assign(dose=d.dose.round()), outcome_model="C(dose)"),
                {"base": 5.5, "slope": 0},
            ),
            "as a category",
        ),
    ],
)
def test_refusals(data, attempt, message):
    with pytest.raises(bd.InputError, match=message):
        attempt(data)


def test_support_follows_skewed_doses():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 20_000)
    data = pd.DataFrame({"x": x, "dose": np.exp(3 + x + 0.5 * rng.normal(size=len(x))), "y": x})
    stage = bd.Stage("dose", rule="base", propensity=bd.Dose("x"))
    found = bd.Study(data, "y", [stage], {"base": (1, 99)}).diagnose({"base": np.exp(3.5)})
    # A window of half an SD holds 1% of a normal at 2.47 SDs, which is where x < -0.735.
    assert found["unsupported_share"].item() == pytest.approx(0.265 / 2, abs=0.02)
    assert "patients with x <= -0." in found["reasons"].item()

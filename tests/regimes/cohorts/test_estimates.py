"""A cohort's values and curves, against known truths and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

import bayesdtr as bd
from models.simulations import when_to_start

pytestmark = pytest.mark.filterwarnings("ignore:The data barely support")

QUIET = {"bootstrap": 10, "random_seed": 1, "progressbar": False}
GRACES = [bd.Grace(0), bd.Grace(3), bd.Grace(3, "uniform")]


@pytest.mark.parametrize(
    ("grace", "simulated"),
    list(zip(GRACES, [[0.2067, 0.1508], [0.2356, 0.1612], [0.2253, 0.1565]], strict=True)),
)
def test_the_mechanisms_truth_matches_a_million_simulated_patients(grace, simulated):
    np.testing.assert_allclose(when_to_start.true_value([16, 20], grace), simulated, atol=1e-3)


def cohort(n, seed, regime=None, absorbing=True, between=False):
    """Six periods of a binary marker, with strong confounding. `regime` is `(rule, grace)`."""
    rng = np.random.default_rng(seed)
    id, a, clock = np.arange(n), np.zeros(n, dtype=int), np.full(n, -1)
    x, dose, parts = rng.random(n) < 0.4, np.zeros(n), []
    for month in range(6):
        u = rng.random((5, len(id)))
        x = u[0] < expit(-1 + 2 * x - 1.5 * a) if month else x
        own = u[1] < expit(-1.5 + 1.5 * x + 1.5 * a)
        if regime:
            says, grace = x >= regime[0], regime[1]
            clock = clock + ((clock >= 0) | says)
            left = np.maximum(grace.periods - clock, 0)
            chance = own | (left == 0) if grace.timing == "natural" else u[1] < 1 / (left + 1)
            own = (clock >= 0) & chance if absorbing else says
        a = own | (a * absorbing)
        dose += a
        lost = (u[2] < expit(-3.5 + 2 * x)) & (not regime)
        d = u[3] < 0.03 + 0.03 * x
        y = ~d & (u[4] < expit(-3.5 + 2.5 * x - a))
        hidden = lost & (not between)
        columns = {"x": 1 * x, "a": a, "d": 1 * (d & ~hidden), "y": np.where(hidden, np.nan, y)}
        parts.append(pd.DataFrame({"id": id, "month": month, "dose": dose, **columns}))
        id, x, a, clock, dose = (each[~(lost | d | y)] for each in (id, x, a, clock, dose))
    return pd.concat(parts, ignore_index=True)


def study(data, grace=0, absorbing=True, outcome=None, **models):
    models = {"propensity": "x + lag(a, default=0)", "censoring": "x"} | models
    stage = bd.Stage("a", rule="x >= level", **models)
    decision = bd.Repeated(stage, absorbing=1 if absorbing else None, grace=grace)
    outcome = outcome or bd.Event("y", periods=6, competing="d")
    return bd.Study(data, outcome, decision, {"level": bd.Integer(0, 2)}, id="id", time="month")


@pytest.mark.parametrize(
    ("grace", "absorbing", "between"),
    [
        (GRACES[0], True, True),
        (GRACES[1], True, False),
        (GRACES[2], True, True),
        (GRACES[0], False, False),
    ],
)
def test_every_estimator_is_consistent_and_the_default_doubly_robust(grace, absorbing, between):
    truth = cohort(150_000, 1, (1, grace), absorbing)["y"].sum() / 150_000
    data = cohort(40_000, 2, None, absorbing, between)
    right = study(data, grace, absorbing)
    wrong_weights = study(data, grace, absorbing, propensity="1", censoring="1")
    estimates = [
        *(right.estimate({"level": 1}, x) for x in ("ipw", "ipw_unnormalized", "gformula", "dr")),
        wrong_weights.estimate({"level": 1}),
        study(data, grace, absorbing, outcome_model="1").estimate({"level": 1}),
    ]
    np.testing.assert_allclose(estimates, truth, atol=0.012)
    if not absorbing:
        assert abs(wrong_weights.estimate({"level": 1}, "ipw") - truth) > 0.012


def test_the_g_formula_lets_the_rules_variables_interact():
    """The event needs the marker and a last treatment, which the rule gives only as a first."""
    rng, n = np.random.default_rng(0), 8000
    x = rng.integers(2, size=(n, 1)).repeat(3, axis=1)
    a = rng.random((n, 3)) < np.where(x, 0.8, 0.3)
    a[:, 1:] = rng.random((n, 2)) < 0.5
    y = x * a * [0, 0, 1] * (rng.random((n, 3)) < 0.8)
    rows = {"id": np.arange(n).repeat(3), "month": [0, 1, 2] * n, "x": x, "a": 1 * a, "y": y}
    data = pd.DataFrame({name: np.ravel(cells) for name, cells in rows.items()})
    rule = "month == 2 and x >= level and lag(cumsum(a), default=0) < 1"
    stage = bd.Stage("a", rule=rule, propensity="x * C(month)", outcome_model="x * a * C(month)")
    event, levels = bd.Event("y", periods=3), {"level": (0, 1)}
    capped = bd.Study(data, event, bd.Repeated(stage), levels, id="id", time="month")
    assert capped.estimate({"level": 1}, "gformula") == pytest.approx(0.4, abs=0.02)


def test_the_g_formula_follows_a_value_that_bends_in_a_tail():
    """The rule leaves a narrow band of low markers at risk, where few go untreated."""
    rng, n = np.random.default_rng(0), 20_000
    x = rng.normal(22, 3, (n, 1)) + rng.normal(0, 0.5, (n, 2))
    a = rng.random((n, 2)) < np.where((x > 15) & (x < 17), 0.8, 0.2)
    y = (x < 17) & ~a & [False, True]
    rows = {"id": np.arange(n).repeat(2), "month": [0, 1] * n, "x": x, "a": 1 * a, "y": 1 * y}
    data = pd.DataFrame({name: np.ravel(cells) for name, cells in rows.items()})
    stage = bd.Stage("a", rule="x < cut", propensity="1", outcome_model="month * I(x < 17) * a")
    event, cuts = bd.Event("y", periods=2), {"cut": (14, 16)}
    tail = bd.Study(data, event, bd.Repeated(stage), cuts, id="id", time="month")
    truth = ((x[:, 1] >= 15) & (x[:, 1] < 17)).mean()
    assert tail.estimate({"cut": 15}, "gformula") == pytest.approx(truth, abs=0.004)


def incidence(time, status, at):
    fitted = CumIncidenceRight(time, status)
    return np.r_[0, fitted.cinc[0]][fitted.times.searchsorted(at, "right")]


@pytest.mark.parametrize("estimator", ["ipw", "dr"])
@pytest.mark.parametrize("between", [False, True])
@pytest.mark.parametrize("censoring", [None, "1"])
def test_without_covariates_curves_are_aalen_johansen(estimator, between, censoring):
    data = cohort(1000, 3, between=between).assign(a=lambda rows: rows["id"] % 2)
    stage = bd.Stage("a", rule="arm", propensity="lag(a)", censoring=censoring)
    event = bd.Event("y", periods=6, competing="d")
    simple = bd.Study(
        data, event, bd.Repeated(stage), {"arm": bd.Choice([0, 1])}, id="id", time="month"
    )
    curves = bd.evaluate(simple, estimator=estimator, **QUIET).curves()
    last = data.groupby("id").tail(1)
    last = last.assign(
        time=last["month"] + last["y"].notna(), status=last["y"].fillna(0) + 2 * last["d"]
    )
    for label, rows in {
        "arm=0": last.query("a == 0"),
        "always 1": last.query("a == 1"),
        "observed care": last,
    }.items():
        expected = incidence(rows["time"], rows["status"], np.arange(1, 7))
        np.testing.assert_allclose(curves.loc[label, "estimate"], expected, atol=1e-8)


def test_a_competing_event_as_censoring_is_another_estimand():
    data = cohort(1000, 3)
    event = bd.Event("y", periods=6, competing="d", competing_as="censoring")
    curves = bd.evaluate(study(data, outcome=event, censoring=None), **QUIET).curves()
    last = data.groupby("id").tail(1)
    fitted = SurvfuncRight(last["month"] + (last["y"].notna() & (last["d"] == 0)), last["y"] == 1)
    np.testing.assert_allclose(curves.loc["observed care", "estimate"], 1 - fitted.surv_prob)


@pytest.mark.parametrize("outcome_model", [None, "x + cumsum(a)"])
def test_an_outcome_at_the_end_of_follow_up(outcome_model):
    rng = np.random.default_rng(0)
    n, rows, means = 20_000, [], []
    for follows in (False, True):
        x, a, dose, id = np.zeros(n), np.zeros(n), np.zeros(n), np.arange(n)
        for month in range(4):
            x = 1 * (rng.random(len(id)) < expit(x - a))
            a = x if follows else 1 * (rng.random(len(id)) < expit(-1 + 2 * x))
            dose = dose + a
            score = dose - 3 * x + rng.normal(size=len(id)) if month == 3 else np.nan
            rows += (
                []
                if follows
                else [pd.DataFrame({"id": id, "month": month, "x": x, "a": a, "score": score})]
            )
            stays = follows | (rng.random(len(id)) > 0.2 * x)
            x, a, dose, id = x[stays], a[stays], dose[stays], id[stays]
        means.append(np.mean(score))
    end = study(pd.concat(rows), absorbing=False, outcome="score", outcome_model=outcome_model)
    assert end.direction == "maximize"
    for estimator in ("ipw", "gformula", "dr"):
        assert end.estimate({"level": 1}, estimator) == pytest.approx(means[1], abs=0.06)


@pytest.mark.parametrize("estimator", ["ipw", "dr"])
def test_survival_with_a_competing_event_is_aalen_johansen(estimator):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "a": np.arange(400) % 2,
            "time": rng.integers(1, 15, 400),
            "status": rng.integers(0, 3, 400),
        }
    )
    outcome = bd.Survival("time", event="status", horizon=10, measure="risk", competing=2)
    stage = bd.Stage("a", rule="arm", propensity="1")
    trial = bd.Study(data, outcome, stage, {"arm": bd.Choice([0, 1])})
    curves = bd.evaluate(trial, estimator=estimator, **QUIET).curves()
    assert trial.direction == "minimize"
    for arm, rows in data.groupby("a"):
        curve = curves.loc[f"arm={arm}", "estimate"]
        expected = incidence(rows["time"], rows["status"], curve.index)
        np.testing.assert_allclose(curve, expected, atol=1e-8)
        assert trial.estimate({"arm": arm}, "ipw") == pytest.approx(expected[-1], abs=1e-8)
    with pytest.raises(bd.InputError, match="give competing=2"):
        bd.Study(
            data, bd.Survival("time", event="status", horizon=10), stage, {"arm": bd.Choice([0, 1])}
        )


def test_constraints_measure_what_the_regime_would_do():
    had = cohort(100_000, 1, (1, bd.Grace(2))).groupby("id")
    event = bd.Event("d", periods=6, competing="y")
    data = cohort(20_000, 2)
    data = data.assign(d=data["d"].mask(data["y"].isna()))
    data["periods"] = (
        data.groupby("id")["dose"]
        .transform("last")
        .mask(
            data.groupby("id")["y"].transform("count") < data.groupby("id")["y"].transform("size")
        )
    )
    constraints = [
        bd.ArmShare(1, at_most=1),
        bd.ArmShare(1, at_most=1, stage=3),
        bd.SecondOutcome(event, at_most=1),
        bd.SecondOutcome("periods", at_most=9),
    ]
    result = bd.grid_search(study(data, 2), {"level": [1]}, constraints=constraints, bootstrap=0)
    third = had.nth(2)["a"].sum() / 100_000
    expected = [had["a"].max().mean(), third, had["d"].max().mean(), had["dose"].last().mean()]
    np.testing.assert_allclose(result.constraints["estimate"], expected, rtol=0.04)


def test_learners_serve_as_pooled_models():
    from sklearn.linear_model import LogisticRegression

    data, learner = cohort(3000, 4), LogisticRegression(C=100)
    models = dict.fromkeys(["propensity", "censoring", "outcome_model"], learner)
    learned = study(data, covariates=["x"], **models)
    assert learned.estimate({"level": 1}) == pytest.approx(
        float(study(data).estimate({"level": 1})), abs=0.01
    )
    folds = pd.Series(learned.nuisance.cross_fitter.folds).groupby(learned.history.periods.patient)
    assert (folds.nunique() == 1).all()


def test_an_arm_that_some_never_start_is_unsupported():
    data = cohort(3000, 5).assign(frail=lambda rows: rows["id"] % 3 == 0)
    data["a"] *= ~data["frail"]
    diagnostics = study(data, propensity="x + frail").diagnose({"level": [1, 2]})
    assert diagnostics["supported"].values.tolist() == [False, True]
    assert "rows with frail = 1" in diagnostics["reasons"].values[0]
    never = data.query("a == 0 and y.notna()").groupby("month").size()
    np.testing.assert_array_equal(diagnostics["followers_at_risk"][1], never)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    data = when_to_start.simulate(4000, np.random.default_rng(0), months=12)
    found = bd.grid_search(when_to_start.study(data, bd.Grace(2)), {"threshold": [19, 20]}, **QUIET)
    found.save(path := tmp_path_factory.mktemp("cohort") / "result.nc")
    return bd.load(path)


def test_a_saved_search_has_monotone_curves_that_end_at_its_estimate(result):
    curves = result.curves()
    assert list(curves.index.unique("regime")) == [
        "recommended",
        "always 0",
        "always 1",
        "observed care",
    ]
    assert (curves.groupby("regime").diff().dropna() >= 0).all().all()
    assert (curves["lower"] < curves["upper"]).all()
    assert curves.loc[("recommended", 12), "estimate"] == pytest.approx(result.about("estimate"))
    [rule] = result.rules
    assert rule.startswith("Each period (a): give 1 if x < ")
    assert "within 2 periods" in rule


def test_patients_in_mid_course_get_their_next_treatment(result):
    courses = {
        "waits": [(25, 0), (24, None)],
        "starts": [(25, 0), (25, 0), (15, None)],
        "in grace": [(15, 0), (25, None)],
        "stays on": [(25, 1), (25, None)],
        "decided": [(25, 0)],
    }
    rows = [(id, k, *row) for id, course in courses.items() for k, row in enumerate(course)]
    advice = result.recommend(pd.DataFrame(rows, columns=["id", "month", "x", "a"])).loc[
        list(courses)
    ]
    assert advice["treatment"].tolist() == [0, 1, 1, 1, None]
    assert advice["stage"].tolist()[:4] == [2, 3, 2, 2]
    ended = pd.DataFrame({"id": [1, 1, 2, 2], "month": [0, 1] * 2, "x": 15, "a": [0, None] * 2})
    advice = result.recommend(ended.assign(y=[1, None, 0, None]))
    assert advice["treatment"].tolist() == [None, 1]


@pytest.mark.parametrize("grace", GRACES[1:])
def test_influences_give_the_spread_of_the_doubly_robust_estimate(grace):
    whole = study(cohort(3000, 6, between=True), grace)
    prepared, regime = bd.DoublyRobust().prepare(whole), np.array([[1.0]])
    parts = prepared.surface().decompose(regime)
    assert parts.gformula[0] == pytest.approx(float(whole.estimate({"level": 1}, "gformula")))
    weights = np.random.default_rng(0).exponential(size=(100, 3000))
    values, linear = prepared.surface(weights).values(regime)[:, 0], weights @ parts.influences[0]
    assert linear.std() == pytest.approx(values.std(), rel=0.15)
    assert np.corrcoef(linear, values)[0, 1] > 0.9


def test_the_default_search_runs_on_a_cohort():
    data = when_to_start.simulate(1000, np.random.default_rng(0), months=6)
    found = bd.optimize(when_to_start.study(data), steps=2, **QUIET | {"bootstrap": 2})
    assert found.curves().loc[("recommended", 6), "estimate"] == pytest.approx(
        found.about("estimate")
    )


@pytest.mark.parametrize("measure", ["risk", "survival", "rmst"])
def test_a_searchs_curve_is_corrected_for_selection_as_its_value_is(measure):
    rng, n = np.random.default_rng(0), 300  # treatment does nothing, so the peak is all luck
    data = pd.DataFrame({"x": rng.normal(size=n), "a": rng.integers(2, size=n), "seen": 1})
    outcome = bd.Survival("time", event="seen", horizon=1, measure=measure)
    stage = bd.Stage("a", rule="sin(k * x) > 0", propensity="1")
    noise = bd.Study(data.assign(time=rng.exponential(size=n)), outcome, stage, {"k": (1, 200)})
    found = bd.grid_search(noise, 200, estimator="ipw", **QUIET | {"bootstrap": 200})
    curve = found.curves().loc["recommended", "median"]
    area = np.trapezoid([0, *curve], [0, *curve.index])
    read = {"risk": curve.iloc[-1], "survival": 1 - curve.iloc[-1], "rmst": 1 - area}[measure]
    value = found.summary().loc["value", "median"]
    assert abs(found.about("estimate") - value) > 0.03
    assert read == pytest.approx(value, abs=0.008)

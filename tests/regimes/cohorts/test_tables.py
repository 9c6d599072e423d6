"""Reading a row for each patient and period."""

import numpy as np
import pandas as pd
import pytest

import bayesdtr as bd
from models.simulations import when_to_start

pytestmark = pytest.mark.filterwarnings("ignore:The data barely support")

DATA = when_to_start.simulate(800, np.random.default_rng(0), months=8)
REGIMES = {"threshold": [18, 21]}
FIRST = DATA.index[(DATA["id"] == DATA.query("month == 7")["id"].iloc[0])]
WHO = f"id {DATA.loc[FIRST[0], 'id']}"


def study(data=DATA, rule="x < threshold", outcome=None, absorbing=1, **settings):
    settings = {"propensity": "x + age", "censoring": "x + a"} | settings
    decision = bd.Repeated(bd.Stage("a", rule=rule, **settings), absorbing=absorbing)
    outcome = outcome or bd.Event("y", periods=8, competing="d")
    return bd.Study(data, outcome, decision, {"threshold": (16, 22)}, id="id", time="month")


def values(data=DATA, **settings):
    return study(data, **settings).estimate(REGIMES, "ipw").values


def changed(row, **cells):
    data = DATA.copy()
    data.loc[row, list(cells)] = list(cells.values())
    return data


ENTRY = pd.to_datetime("2019-01-31") + pd.to_timedelta(DATA["id"], "D")


@pytest.mark.parametrize(
    "month",
    [
        DATA["month"] + 1,
        DATA["month"] * 0.1,
        ENTRY + pd.to_timedelta(30 * DATA["month"], "D"),
        (ENTRY + pd.to_timedelta(7 * DATA["month"], "D")).dt.strftime("%Y-%m-%d"),
        ENTRY.dt.to_period("M") + DATA["month"],
        (ENTRY.dt.to_period("M") + 3 * DATA["month"]).dt.end_time.dt.date,
        pd.Categorical.from_codes(DATA["month"], list("hgfedcba"), ordered=True),
    ],
    ids=["from 1", "tenths", "30 days", "text", "periods", "quarter ends", "ordered"],
)
def test_periods_may_be_numbered_or_dated_and_rows_come_in_any_order(month):
    shuffled = DATA.assign(month=month).sample(frac=1, random_state=0)
    np.testing.assert_allclose(values(shuffled), values())


def test_a_competing_event_may_be_a_code_or_leave_the_event_empty():
    coded = DATA.assign(y=DATA["y"].mask(DATA["d"] == 1, 2)).drop(columns="d")
    np.testing.assert_allclose(
        values(coded, outcome=bd.Event("y", periods=8, competing=2)), values()
    )
    np.testing.assert_allclose(values(DATA.assign(y=DATA["y"].mask(DATA["d"] == 1))), values())


def test_rows_past_the_horizon_are_not_used():
    event = bd.Event("y", periods=5, competing="d")
    np.testing.assert_allclose(
        values(outcome=event), values(DATA.query("month < 5"), outcome=event)
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA.drop(FIRST[3]), f"a gap.*{WHO} at month 4"),
        (DATA.drop(FIRST[0]), f"{WHO} at month 1.* should begin at 0"),
        (pd.concat([DATA, DATA.loc[[FIRST[2]]]]), f"repeated in.*{WHO} at month 2"),
        (changed(FIRST[6], y=1), f"1 row .{WHO} at month 7.* after the event"),
        (changed(FIRST[5], d=1), f"2 rows .{WHO} at month 6.* after the competing event"),
        (changed(FIRST[6], y=np.nan), f"{WHO} at month 7.* after an empty 'y'"),
        (changed(FIRST[7], y=2), f"is 2 for 1 row .{WHO} at month 7"),
        (changed(FIRST[7], y=1, d=1), f"Both 'y' and 'd' are 1 for 1 row .{WHO}"),
    ],
)
def test_errors_name_the_rows(data, message):
    with pytest.raises(bd.InputError, match=message):
        study(data)


def test_leaving_an_absorbing_arm_and_empty_cells_are_refused():
    data = changed(FIRST[6], a=1)
    data.loc[FIRST[7], "a"] = 0
    with pytest.raises(bd.InputError, match=f"absorbing arm 1 in 1 row .{WHO} at month 7"):
        study(data)
    with pytest.raises(bd.InputError, match=f"'x' is missing for 1 row .{WHO} at month 2"):
        study(changed(FIRST[2], x=np.nan))


@pytest.mark.parametrize(
    "settings",
    [{"propensity": "cumsum(a)"}, {"rule": "a and x < threshold"}, {"propensity": "lag(y)"}],
)
def test_what_is_not_known_before_the_decision_is_refused(settings):
    with pytest.raises(bd.InputError, match="not known before this decision"):
        study(**settings)


X = DATA.groupby("id")["x"]
BY_PANDAS = {
    "lag(x, 2, default=x + 1)": X.shift(2).fillna(DATA["x"] + 1),
    "cummin(x)": X.cummin(),
    "cummax(x)": X.cummax(),
    "cumsum(x) / 3": X.cumsum() / 3,
    "cummean(x)": X.cumsum() / (DATA["month"] + 1),
    "lag(cummean(x), default=20)": (X.cumsum() - DATA["x"]).div(DATA["month"]).fillna(20),
    "19 - since(x < 21)": 20 - (X.cummin() < 21).groupby(DATA["id"]).cumsum(),
}


@pytest.mark.parametrize("text", BY_PANDAS)
def test_summaries_of_the_past_match_pandas_in_rules_and_formulas(text):
    data = DATA.assign(z=BY_PANDAS[text])
    expected = values(data, rule="z < threshold", propensity="z + age")
    actual = values(rule=f"{text} < threshold", propensity=f"I({text}) + age")
    np.testing.assert_allclose(actual, expected)


def test_a_summary_may_hold_a_parameter():
    np.testing.assert_allclose(values(rule="since(x < threshold) >= 0"), values())
    with pytest.raises(bd.InputError, match="depends on a parameter"):
        study(rule="since(x < threshold) >= 2").estimate(REGIMES, "gformula")


def test_a_function_reads_declared_summaries():
    def rule(history, threshold):
        return history["cummean(x)"] < threshold

    expected = values(rule="cummean(x) < threshold")
    np.testing.assert_allclose(values(rule=rule, covariates=["cummean(x)"]), expected)


def test_a_lag_without_a_default_is_empty_at_first():
    np.testing.assert_allclose(
        values(propensity="lag(x)"), values(propensity="lag(x, default=0) + I(month == 0)")
    )
    with pytest.raises(bd.InputError, match=r"default=0"):
        study(rule="lag(x) < threshold")


def test_a_sampling_weight_of_two_is_a_patient_counted_twice():
    twice = pd.concat([DATA, DATA.query("id < 300").assign(id=lambda rows: rows["id"] + 1000)])
    stage = bd.Stage("a", rule="x < threshold", propensity="x + age", censoring="x + a")
    weighted = bd.Study(
        DATA.assign(w=1 + (DATA["id"] < 300), clinic=DATA["id"] % 40),
        bd.Event("y", periods=8, competing="d"),
        bd.Repeated(stage, absorbing=1),
        {"threshold": (16, 22)},
        id="id",
        time="month",
        weights="w",
        cluster="clinic",
    )
    np.testing.assert_allclose(weighted.estimate(REGIMES, "ipw"), values(twice), rtol=1e-6)
    assert weighted.diagnose(REGIMES)["followers"].min() > 0


def test_arms_may_be_text():
    named = DATA.assign(a=DATA["a"].map({0: "wait", 1: "art"}))
    rule = "'art' if x < threshold else 'wait'"
    estimates = study(named, rule, absorbing="art").estimate(REGIMES)
    np.testing.assert_allclose(estimates, study().estimate(REGIMES), atol=2e-3)


def test_the_competing_event_as_a_second_outcome_has_the_main_ones_losses():
    swapped = bd.Event("d", periods=8, competing="y")
    marked = study(DATA.assign(d=DATA["d"].mask(DATA["y"].isna())), outcome=swapped)
    np.testing.assert_allclose(
        study().with_outcome(swapped).estimate(REGIMES, "ipw"), marked.estimate(REGIMES, "ipw")
    )


@pytest.mark.parametrize(("propensity", "told"), [("x", True), ("x + C(lag(a))", False)])
def test_a_treatment_model_that_forgets_the_previous_treatment_gets_a_notice(propensity, told):
    rng = np.random.default_rng(0)
    switches = pd.Series(rng.random(len(DATA)) < 0.3).groupby(DATA["id"]).cumsum()
    stopping = study(DATA.assign(a=switches % 2), absorbing=None, propensity=propensity)
    notices = stopping.estimate(REGIMES, "ipw").attrs["notices"]
    assert any("Add C(lag(a))" in notice for notice in notices) == told


def test_an_idle_second_variable_in_the_rule_leaves_the_values_as_they_were():
    both = study(DATA, "x < threshold or cummin(x) < -99").estimate(REGIMES, "gformula")
    np.testing.assert_allclose(both, study().estimate(REGIMES, "gformula"), atol=0.01)

"""Users' functions: what they may read, and how their output is matched."""

import json
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LinearRegression, LogisticRegression

import bayesdtr as bd

COIN = bd.Known({0: 0.5, 1: 0.5})
QUIET = {"random_seed": 1, "progressbar": False}


def trial(n=1000):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    data = data.assign(a=rng.integers(2, size=n), sex=rng.choice(["F", "M"], n))
    data = data.assign(contra_liver=0, contra_renal=np.arange(n) >= 0.7 * n)
    data["y"] = data.z + data.a * (data.x - 5 * data.contra_renal) + rng.normal(size=n)
    return data


def study(rule, data=None, **options):
    stage = bd.Stage("a", rule=rule, propensity=COIN, **options)
    return bd.Study(trial() if data is None else data, "y", [stage], {"c": (-1, 1)})


def value(rule, data=None, estimator="ipw", **options):
    return study(rule, data, **options).estimate({"c": 0}, estimator).item()


CONTRAINDICATED = {
    "filter": lambda h, c: (h["x"] > c) & (h.filter(like="contra_").sum(axis=1) == 0),
    "any": lambda h, c: (h["x"] > c) & ~h.filter(like="contra_").any(axis=1),
    "get": lambda h, c: (h["x"] > c) & (h.get("contra_renal", 0) == 0),
    "isin": lambda h, c: (h["x"] > c) & ~h["contra_renal"].isin([True]),
    "all isin": lambda h, c: (h["x"] > c) & ~h.filter(like="contra_").isin([1]).any(axis=1),
    "map": lambda h, c: (h["x"] > c) & h["contra_renal"].map({True: 1, False: 0}).ne(1),
    "fillna": lambda h, c: (h["x"] > c) & ~h["contra_renal"].fillna(False),
    "dtypes": lambda h, c: (h["x"] > c) & ~h.select_dtypes(bool).any(axis=1),
    "where": lambda h, c: np.where(h["contra_renal"].to_numpy(), 0, h["x"] > c),
    "eval": lambda h, c: h.eval(f"x > {c} and not contra_renal"),
    "rows": lambda h, c: [row.x > c and not row.contra_renal for row in h.itertuples()],
    "named": lambda x, contra_renal, c: (x > c) & ~contra_renal,
}


@pytest.mark.parametrize("rule", CONTRAINDICATED.values(), ids=CONTRAINDICATED)
def test_a_column_that_matters_only_in_late_rows_is_read_or_missed_aloud(rule, tmp_path):
    data = trial().assign(unused=np.nan, day=pd.Timestamp("2020-01-01"))
    assert value(rule, data) == pytest.approx(value("x > c and not contra_renal"))
    bd.grid_search(study(rule, data), {"c": [0]}, bootstrap=0, **QUIET).save(tmp_path / "r.nc")
    result = bd.load(tmp_path / "r.nc", rules=rule)
    patients = pd.DataFrame({"x": 1.0, "contra_liver": 0, "contra_renal": [0, 1]})
    assert result.recommend(patients)["treatment"].tolist() == [1, 0]
    for lacking in patients.drop(columns="contra_renal"), patients.assign(contra_renal=[0, None]):
        with pytest.raises(bd.InputError, match="'contra_renal' is missing"):
            result.recommend(lacking)


def test_a_function_can_choose_among_many_columns():
    names = [f"v{k}" for k in range(12)]
    data = trial().assign(
        **dict(zip(names, np.random.default_rng(2).normal(size=(12, 1000)), strict=True))
    )
    data["y"] += 5 * data.a * data.v4
    stage = bd.Stage("a", rule=lambda history, v: history[v] > 0, propensity=COIN, covariates=names)
    choosing = bd.Study(data, "y", [stage], {"v": bd.Choice(names)})
    assert bd.grid_search(choosing, bootstrap=0, **QUIET).regime == {"v": "v4"}


@pytest.mark.parametrize(
    "rule",
    [lambda h, c: h["x"] > c, lambda h, c: h.apply(lambda row: row["x"] > c, axis=1)],
)
def test_gaps_and_codes_stop_only_a_function_that_reads_them(rule):
    data, last = trial(200), np.arange(200) > 195
    assert value(rule, data.assign(z=data.z.mask(last))) == pytest.approx(value("x > c", data))
    with pytest.raises(bd.InputError, match="'x' is missing for 4 patients"):
        study(rule, data.assign(x=data.x.mask(last)))
    with pytest.raises(bd.InputError, match="9999"):
        study(rule, data.assign(x=data.x.mask(last, 9999)))


def test_a_new_label_is_refused_and_rare_text_is_not_saved():
    data = trial().assign(name=[f"patient {k}" for k in range(1000)])
    policy = study(lambda h, c: (h["x"] > c) & (h["sex"] == "F"), data).policy
    assert "patient 1" not in str(policy.describe())
    with pytest.raises(bd.InputError, match="'f', which no patient"):
        policy.next_treatment(pd.DataFrame({"x": [1], "sex": ["f"]}), np.zeros((1, 1)))


def test_the_g_formula_needs_what_the_rule_reads_among_the_covariates():
    def rule(history, c):
        return history["x"] > c

    with pytest.raises(bd.InputError, match=r"reads 'x'.*covariates"):
        value(rule, estimator="gformula", covariates=["z"])
    expected = value("x > c", estimator="gformula")
    assert value(rule, estimator="gformula", covariates=["x"]) == pytest.approx(expected)


def by_group(history, c):
    low, high = history[history["z"] < 0], history[history["z"] >= 0]
    return pd.concat([low["x"] > c, high["x"] > c + 0.2]).astype(int)


@pytest.mark.parametrize("index", [range(1000), range(3000, 0, -3), [0, 1] * 500])
@pytest.mark.parametrize(
    "wrap", [pd.Series, pd.Series.to_frame, pd.Series.to_dict, pd.Series.to_xarray]
)
def test_labelled_output_is_matched_by_label(wrap, index):
    data = trial().assign(unused=np.nan).set_axis(index)
    expected = value("x > (c if z < 0 else c + 0.2)")
    assert value(lambda history, c: wrap(by_group(history, c)), data) == pytest.approx(expected)


def test_labels_that_do_not_say_whose_treatment_is_whose_are_refused():
    def numbered(history, c):
        return pd.Series(history["x"].to_numpy() > c)

    assert value(numbered, trial().set_axis(range(5, 1005))) == pytest.approx(value("x > c"))
    with pytest.raises(bd.InputError, match="row numbers"):
        study(numbered, trial().sample(frac=1, random_state=0))
    with pytest.raises(bd.InputError, match="0 is not among them"):
        study(lambda history, c: (history["x"] > c).set_axis(history.index + 1))


def follower_mean(study, regime, weights):
    return np.average(study.data["y"], weights=weights * study.followers(regime))


class Batched:
    def __init__(self, wrap, study=None, weights=None):
        self.wrap, self.study, self.weights = wrap, study, weights

    def prepare(self, study):
        return Batched(self.wrap, study)

    def surface(self, weights):
        return Batched(self.wrap, self.study, weights)

    def values(self, regimes):
        rows = [[follower_mean(self.study, {"c": c}, w) for [c] in regimes] for w in self.weights]
        return self.wrap(np.array(rows))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: pd.DataFrame(values).iloc[::-1, ::-1],
        lambda values: xr.DataArray(values.T, dims=("regime", "replicate")),
    ],
)
def test_an_estimators_labelled_values_are_matched_by_label(wrap):
    given, expected = (
        bd.evaluate(study("x > c"), {"c": [-1, 0, 1]}, estimator=each, bootstrap=3, **QUIET)
        for each in (Batched(wrap), follower_mean)
    )
    pd.testing.assert_frame_equal(given.summary(), expected.summary())


@pytest.mark.parametrize(
    "run",
    [
        lambda study, **options: bd.evaluate(study, {"c": 0}, **options),
        lambda study, **options: bd.grid_search(study, 5, **options),
        lambda study, **options: bd.fit_msm(study, "c", 5, **options),
    ],
)
def test_an_estimator_that_ignores_its_weights_is_refused(run):
    def unweighted(study, regime, weights):
        return study.data["y"][study.followers(regime)].mean()

    with pytest.raises(bd.InputError, match="whatever its weights"):
        run(study("x > c"), estimator=unweighted, bootstrap=4, **QUIET)


def test_a_sound_estimator_may_stand_still():
    def median(study, regime, weights):
        weights = weights * study.followers(regime)
        return np.quantile(study.data["y"], 0.5, weights=weights, method="inverted_cdf")

    data = trial().assign(y=lambda d: 1.0 * (d.a != (d.x > 0)) * (d.z > 1))
    for estimator in follower_mean, median:
        result = bd.evaluate(study("x > c", data), {"c": 0}, estimator=estimator, **QUIET)
        assert result.idata["estimate"]["value"].item() == 0


def test_a_study_with_a_withheld_column_travels_to_workers():

    original = study(by_group, trial().assign(unused=np.nan))
    assert pickle.loads(cloudpickle.dumps(original)).estimate({"c": 0}) == original.estimate(
        {"c": 0}
    )


def test_a_result_of_the_first_version_shows_its_function_every_column(tmp_path):
    rule = CONTRAINDICATED["filter"]
    result = bd.grid_search(study(rule), {"c": [0]}, bootstrap=0, **QUIET)
    policy = result.about("policy")
    policy["stages"][0]["visible"] = {"x": "x"}
    del policy["stages"][0]["kinds"]
    result.idata.attrs["policy"] = json.dumps(policy)
    result.save(tmp_path / "result.nc")
    patients = pd.DataFrame({"x": 1.0, "contra_renal": [0, 1]})
    advice = bd.load(tmp_path / "result.nc", rules=rule).recommend(patients)
    assert advice["treatment"].tolist() == [1, 0]


def test_a_mechanisms_labelled_values_are_matched_by_label():
    mechanism = bd.Mechanism(
        simulate=lambda n, rng: trial(n),
        study=lambda data: study("x > c", data),
        true_value=lambda c: pd.Series(c).sort_values(),
        optimal_value=1,
        comparator_values={},
    )
    values = mechanism.true_values(study("x > c").space, np.array([[0.5], [-1], [0]]))
    assert values.tolist() == [0.5, -1, 0]


class Shuffling(LogisticRegression):
    def predict_proba(self, inputs):
        chances = pd.DataFrame(super().predict_proba(inputs), inputs.index, self.classes_)
        return chances.iloc[::-1, ::-1]


class ShufflingRegression(LinearRegression):
    def predict(self, inputs):
        return pd.Series(super().predict(inputs), inputs.index).sort_values()


def test_a_learners_labelled_predictions_are_matched_by_label():
    def estimate(propensity, outcome_model):
        models = {"propensity": propensity, "outcome_model": outcome_model}
        stage = bd.Stage("a", rule="x > c", covariates=["x", "z"], **models)
        return bd.Study(trial(), "y", [stage], {"c": (-1, 1)}).estimate({"c": 0}).item()

    expected = estimate(LogisticRegression(), LinearRegression())
    assert estimate(Shuffling(), ShufflingRegression()) == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["x > c", lambda history, c: history["x"] > c])
def test_a_declared_missing_code_is_missing_in_a_new_patient_too(rule, tmp_path):
    stage = bd.Stage("a", rule=rule, propensity=COIN)
    coded = bd.Study(trial(), "y", [stage], {"c": (-1, 1)}, missing_codes={"x": 9999})
    bd.grid_search(coded, 3, bootstrap=0, **QUIET).save(tmp_path / "result.nc")
    result = bd.load(tmp_path / "result.nc", rules=rule if callable(rule) else None)
    with pytest.raises(bd.InputError, match="missing for 1 patient"):
        result.recommend(pd.DataFrame({"x": [1, 9999]}))


def test_a_function_reads_the_stages_row_of_a_long_table():
    visits = trial().assign(patient=np.arange(1000) // 2, visit=[0, 6] * 500)
    visits["y"] = visits.groupby("patient")["y"].transform("sum")
    text, function = (
        bd.Study(
            visits,
            "y",
            [bd.Stage("a", rule=rule, propensity=COIN)] * 2,
            {"c": (-1, 1)},
            id="patient",
            time="visit",
        )
        for rule in ("x > c and not contra_renal", CONTRAINDICATED["filter"])
    )
    assert function.estimate({"c": 0}, "ipw") == text.estimate({"c": 0}, "ipw")
    patient = {"patient": 1, "visit": [0, 6], "a": [0, None], "x": [-1, 1], "contra_liver": 0}
    advice = function.policy.next_treatment(
        pd.DataFrame(patient | {"contra_renal": 0}), np.zeros((1, 1))
    )
    assert (advice.stage.tolist(), advice.labels.tolist()) == ([1], [[1]])
    with pytest.raises(bd.InputError, match="contra_renal"):
        function.policy.next_treatment(pd.DataFrame(patient), np.zeros((1, 1)))


OFFSETS = pd.DataFrame({"sex": ["M", "F"], "offset": 0})


@pytest.mark.parametrize("index", [range(1000), range(5, 1005)])
@pytest.mark.parametrize(
    "rule",
    [
        lambda h, c: h.sort_values("x", ignore_index=True)["x"] > c,
        lambda h, c: OFFSETS.merge(h, on="sex")["x"] > c,
        lambda h, c: np.where(OFFSETS.merge(h, on="sex")["x"] > c, 1, 0),
        lambda h, c: (h.sort_values("x")["x"] > c).tolist(),
        lambda x, c: np.sort(x) > c,
    ],
)
def test_a_function_that_reorders_and_renumbers_the_patients_is_refused(rule, index):
    with pytest.raises(bd.InputError, match=r"another order.*how='left'"):
        value(rule, trial().set_axis(index))


@pytest.mark.parametrize(
    "rule",
    [
        lambda h, c: pd.Series(np.where(h["x"] > c, 1, 0)),
        lambda h, c: h.merge(OFFSETS, how="left")["x"] > c,
        lambda h, c: (h.sort_values("x")["x"] > c).sort_index(),
        lambda h, c: trial().loc[h.index, "x"] > c,
    ],
)
def test_row_numbers_in_the_patients_order_are_accepted(rule):
    assert value(rule) == pytest.approx(value("x > c"))


def test_new_patients_are_not_reordered_either():
    def rule(history, c):
        return (history if len(history) > 2 else history.sort_values("x", ignore_index=True)).x > c

    result = bd.grid_search(study(rule), {"c": [0]}, bootstrap=0, **QUIET)
    with pytest.raises(bd.InputError, match="another order"):
        result.recommend(pd.DataFrame({"x": [1.0, -1.0]}))


@pytest.mark.parametrize("rule", [lambda x, c: 1 if x > c else 0, lambda h, c: h.x > c and h.z > 0])
def test_a_rule_for_one_patient_is_told_of_np_where(rule):
    with pytest.raises(bd.InputError, match=r"^(?!.*any\(\)).*np\.where"):
        value(rule)


def test_bands_from_pd_cut_are_categories():
    data = trial().assign(band=lambda t: pd.cut(t["x"], [-99, 0, 99]))
    assert value("band == '(0, 99]' and c < 9", data) == pytest.approx(value("x > c"))

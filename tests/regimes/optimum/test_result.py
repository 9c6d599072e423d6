import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesdtr as bd
from bayesdtr.regimes.optimum.notices import bound_notices, modes
from bayesdtr.space.space import Space
from models.simulations import MECHANISMS

QUIET = {"random_seed": 1, "progressbar": False, "compute": bd.Compute(cores=1)}


def test_a_saved_result_returns_whole(trial_result, tmp_path):
    trial_result.save(tmp_path / "result.nc")
    loaded = bd.load(tmp_path / "result.nc")
    assert loaded.idata.equals(trial_result.idata)
    assert loaded.emulator.idata.equals(trial_result.emulator.idata)
    assert repr(loaded) == repr(trial_result)
    assert loaded.summary().equals(trial_result.summary())
    assert loaded.emulator.predict(loaded.regime).equals(
        trial_result.emulator.predict(loaded.regime)
    )
    loaded.save(tmp_path / "again.nc")
    assert bd.load(tmp_path / "again.nc").regime == trial_result.regime


def test_what_was_code_is_asked_for_again_after_loading(trial, tmp_path):
    def rule(wtkg, cd40, weight, cd4):
        return np.where((wtkg > weight) & (cd40 > cd4), 2, 1)

    study = bd.Study(
        trial.data, "cd420", bd.Stage("arms", rule=rule, propensity="1"), trial.space.parameters
    )
    emulator = bd.Emulator(kernel=120 * pm.gp.cov.ExpQuad(2, ls=[25, 150]), inference="map")
    result = bd.optimize(study, estimator="ipw", emulator=emulator, steps=2, bootstrap=2, **QUIET)
    result.save(path := tmp_path / "result.nc")
    patients = pd.DataFrame({"wtkg": [40, 120], "cd40": [700, 700]})
    with pytest.raises(bd.InputError, match="rules="):
        bd.load(path).recommend(patients)
    with pytest.raises(bd.InputError, match="emulator="):
        bd.load(path).emulator.predict(result.regime)
    restored = bd.load(path, rules=rule, emulator=emulator)
    assert restored.recommend(patients)["treatment"].tolist() == [1, 2]
    assert restored.emulator.predict(result.regime).equals(result.emulator.predict(result.regime))


def test_recommendations_follow_each_history_and_the_posterior(tmp_path):
    mechanism = MECHANISMS["simulation_2"]
    study = mechanism.study(mechanism.simulate(400, np.random.default_rng(0)))
    bd.grid_search(study, 100, estimator="ipw", bootstrap=200, **QUIET).save(tmp_path / "result.nc")
    result = bd.load(tmp_path / "result.nc")
    first, second = result.regime
    patients = pd.DataFrame(
        {"x1": [0.5, 0.5, 0.5], "z1": [None, 1, 0], "x2": [None, -0.4, 1], "z2": [None, None, 1]},
        index=["new", "halfway", "finished"],
        dtype=float,
    )
    advice = result.recommend(patients)
    assert advice["stage"].tolist() == [1, 2, pd.NA]
    for patient, x, name in [("new", 0.5, first), ("halfway", -0.4, second)]:
        arm = int(x > result.regime[name])
        assert advice.loc[patient, "treatment"] == arm
        agreeing = ((x > result.idata.posterior[name]) == arm).mean()
        assert advice.loc[patient, "probability"] == pytest.approx(agreeing)
    assert advice.loc["finished"].isna().all()


def test_uncertainty_splits_the_variance_between_and_within_replicates(trial_result):
    draws = trial_result.idata.posterior["cd4"].values.reshape(100, 20)
    shares = trial_result.uncertainty()
    assert shares.loc["cd4", "sampling"] == pytest.approx(draws.mean(axis=1).var() / draws.var())
    assert shares.loc["apparent_value", "emulator"] < 0.05


def test_without_replicates_no_interval_is_offered(trial):
    result = bd.grid_search(trial, 16, estimator="ipw", bootstrap=0, **QUIET)
    assert result.summary()[["lower", "upper"]].isna().all(axis=None)
    assert "value" not in result.summary().index
    with pytest.raises(bd.InputError, match="needs the bootstrap"):
        result.near_optimal(1)


def test_modes_are_found_and_neither_grids_nor_skew_fake_them():
    rng, unit = np.random.default_rng(0), bd.Real(0, 1)
    two = np.concatenate([rng.normal(0.2, 0.04, 125), rng.normal(0.8, 0.04, 375)])
    np.testing.assert_allclose(modes(unit, two), [(0.2, 0.25), (0.8, 0.75)], atol=0.02)
    for one in (rng.beta(8, 1, 500), rng.binomial(3, 0.5, 500) / 3, rng.random(5000), np.ones(9)):
        assert len(modes(unit, one)) == 1


def test_a_recommendation_on_a_bound_is_noticed():
    space = Space({"a": (0, 1), "b": (0, 1), "c": bd.Integer(1, 5)})
    notices = list(bound_notices(space, np.array([1.0, 0.5, 1.0])))
    assert ["a, 1, is on the upper" in notices[0], "c, 1, is on the lower" in notices[1]] == [
        True
    ] * 2
    assert len(notices) == 2


def test_a_parameters_interval_takes_in_what_the_search_cannot_tell_apart(trial):
    """The search keeps its regimes 1% of the range apart."""
    options = {"emulator": bd.Emulator(inference="map"), "bootstrap": bd.Bootstrap(4, paths=10)}
    result = bd.optimize(trial, estimator="ipw", steps=1, **options, **QUIET)
    for name, parameter in trial.space.parameters.items():
        ends = np.quantile(result.posterior()[name], [0.025, 0.975])
        ends += np.array([-0.01, 0.01]) * (parameter.high - parameter.low)
        found = result.summary().loc[name, ["lower", "upper"]]
        np.testing.assert_allclose(found, ends.clip(parameter.low, parameter.high))

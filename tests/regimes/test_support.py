import numpy as np
import pandas as pd
import pytest

from bayesdtr.regimes.stage import Known, Stage
from bayesdtr.regimes.study import Study
from bayesdtr.regimes.support import Support, SupportLimits
from bayesdtr.runtime.errors import InputError
from tests.regimes import known_truths as truths


def test_diagnostics_in_closed_form():
    data = pd.DataFrame(
        {
            "x": [0] * 20 + [1] * 20,
            "p": [0.5] * 20 + [0.2] * 20,
            "a": [0, 1] * 10 + [1] * 5 + [0] * 15,
            "y": range(40),
        }
    )
    study = Study(data, "y", [Stage("a", rule="x", propensity=Known({1: "p", 0: "1 - p"}))])
    found = study.diagnose()
    assert found["followers"] == 15
    assert found["effective_sample_size"] == pytest.approx(45**2 / (10 * 4 + 5 * 25))
    assert found["largest_weight"] == pytest.approx(5)
    assert found["mean_weight"] == pytest.approx(45 / 40)
    assert found["arm_share"].sel(stage=1).values.tolist() == [0.5, 0.5]
    assert found["imbalance"].sel(stage=1, covariate="x") == pytest.approx((25 / 45 - 0.5) / 0.5)
    assert found["small_cells"] == "Stage 1 (a): arm 1 rests on 5 followers for 50% of patients."
    strict = Support(study, SupportLimits(min_followers=16, min_effective_size=13))
    assert len(strict.reasons({})) == 2


@pytest.mark.parametrize("propensity", ["x2 + a1", "x2", "1"])
def test_stopping_a_drug_that_nobody_stops(propensity):
    data = truths.chain_data(2000, 2, np.random.default_rng(0))
    data.loc[data["a1"] == 1, "a2"] = 1
    stages = [
        Stage("a1", rule="x1 > start", propensity="x1"),
        Stage("a2", rule="x2 > keep", propensity=propensity),
    ]
    study = Study(data, "y", stages, {"start": (-3, 3), "keep": (-3, 3)})
    found = study.diagnose({"start": [0, 0, 3], "keep": [1, -3, 0]})
    assert found["supported"].values.tolist() == [False, True, True]
    assert found["effective_sample_size"][0] > 100
    assert "Stage 2 (a2)" in found["reasons"].values[0]
    assert "1 then 0" not in study.support.static_regimes


def test_an_arm_withheld_beyond_a_threshold():
    data = truths.chain_data(2000, 1, np.random.default_rng(0))
    data.loc[data["x1"] < -1, "a1"] = 0
    allowed = truths.chain_study(data).support.allowed(np.array([[-2.0], [-0.9]]))
    assert allowed.tolist() == [False, True]


def test_ordinary_regimes_are_not_excluded_by_chance():
    rng, cuts = np.random.default_rng(0), np.linspace(-1, 1.5, 20)[:, None]
    for _ in range(30):
        assert truths.chain(500, rng, stages=3).study.support.allowed(cuts).all()


def test_bad_limits():
    with pytest.raises(InputError, match="from 0 to 1"):
        SupportLimits(max_unsupported_share=5)

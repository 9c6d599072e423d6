import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdtr as bd
from bayesdtr.regimes.optimum.widening import jackknife_gains, stretches


def test_the_jackknife_of_a_difference_of_means_leaves_out_whole_clusters():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"z": [0, 1] * 30, "y": rng.normal(size=60), "site": np.arange(60) // 4})
    stage = bd.Stage("z", rule="arm", propensity=bd.Known({0: 0.5, 1: 0.5}))
    study = bd.Study(data, "y", [stage], {"arm": bd.Choice([0, 1])}, cluster="site")
    found = jackknife_gains(study, bd.IPW().prepare(study), np.array([1.0]), rng)
    expected = [data[data.site != site].groupby("z").y.mean().diff()[1] for site in range(15)]
    np.testing.assert_allclose(np.sort(found[:, 0]), np.sort(expected), atol=1e-6)


def test_errors_become_student_t_when_a_few_groups_carry_the_variance():
    rng = np.random.default_rng(1)
    errors = rng.normal(size=(200_000, 3)) * [1, 1, 0]
    even, carried_by_two = np.tile([0.1, -0.1], 50), np.r_[2.0, -2.0, np.zeros(98)]
    widened = errors * stretches(np.column_stack([even, carried_by_two, 0 * even]), errors, rng)
    upper = np.quantile(widened, 0.975, axis=0)
    assert upper[0] == pytest.approx(stats.t.ppf(0.975, 99), rel=0.02)
    assert upper[1] == pytest.approx(np.sqrt(0.99 * 8) * stats.t.ppf(0.975, 2 / 0.49), rel=0.02)
    assert upper[2] == 0

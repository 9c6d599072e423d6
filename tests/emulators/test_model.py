"""The density that is fitted comes from the PyMC model's observed variable."""

import gc
import weakref

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import stats

import bayesdtr as bd

POINTS, VALUES = np.array([[0.0], [0.4], [1.0]]), np.array([1.0, 3.0, 2.5])


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """Each test has a model of its own, which would be slow to compile."""

    def function(inputs, outputs, _):
        return pytensor.function(inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    monkeypatch.setattr("bayesdtr.emulators.gp.compiled.compile_pure", function)


def emulator():
    fixed = {"variance": 2.0, "noise_variance": 0.5}
    return bd.Emulator(kernel=pm.gp.cov.ExpQuad(1, ls=0.5), priors=fixed, inference="map")


def test_the_fit_follows_the_mean_and_covariance_of_the_observed_variable(monkeypatch):
    normal = pm.MvNormal
    monkeypatch.setattr(
        pm, "MvNormal", lambda name, mu, cov, **rest: normal(name, mu + 100, 3 * cov, **rest)
    )
    found = emulator().fit(POINTS, VALUES).idata.posterior["mean"].item()

    covariance = 3 * (2 * stats.norm.pdf(POINTS, POINTS.T, 0.5) / stats.norm.pdf(0, 0, 0.5))
    weights = np.linalg.solve(covariance + 3 * 0.5 * np.eye(3), np.ones(3))
    pull = weights @ (VALUES - 100) + VALUES.mean() / VALUES.var()
    assert found == pytest.approx(pull / (weights.sum() + 1 / VALUES.var()), abs=1e-3)


def test_any_other_distribution_is_refused(monkeypatch):
    monkeypatch.setattr(
        pm,
        "MvNormal",
        lambda name, mu, cov, **rest: pm.MvStudentT(name, nu=3, mu=mu, scale=cov, **rest),
    )
    with pytest.raises(TypeError, match="must be one MvNormal"):
        emulator().fit(POINTS, VALUES)


def test_a_compiled_model_is_shared_by_an_emulators_fits_and_goes_with_them():
    own = emulator()
    compiled = weakref.ref(own.fit(POINTS, VALUES).density.compiled)
    assert own.with_inference("mle").fit(POINTS, -VALUES).density.compiled is compiled()
    del own
    gc.collect()
    assert compiled() is None

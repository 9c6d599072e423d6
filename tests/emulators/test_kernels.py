import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.gradient import verify_grad
from pytensor.graph.replace import vectorize_graph

from bayesdtr.emulators.gp.kernels import ProductKernel
from bayesdtr.emulators.gp.structure import PROFILES

PYMC_KERNELS = {
    "matern52": pm.gp.cov.Matern52,
    "matern32": pm.gp.cov.Matern32,
    "squared_exponential": pm.gp.cov.ExpQuad,
}


@pytest.mark.parametrize("name", PROFILES)
def test_is_the_product_of_pymc_kernels(name):
    rng = np.random.default_rng(0)
    a, b, lengthscale = rng.random((5, 3)), rng.random((7, 3)), np.array([0.2, 0.7, 3.0])
    factors = [PYMC_KERNELS[name](3, ls=ls, active_dims=[d]) for d, ls in enumerate(lengthscale)]
    expected = (factors[0] * factors[1] * factors[2])(a, b).eval(mode="FAST_COMPILE")
    found = ProductKernel(lengthscale, PROFILES[name])(a, b).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("name", PROFILES)
def test_gradients_match_finite_differences(name):
    rng = np.random.default_rng(1)
    verify_grad(
        lambda a, b, lengthscale: ProductKernel(lengthscale, PROFILES[name])(a, b),
        [rng.random((4, 2)), rng.random((3, 2)), np.array([0.3, 0.8])],
        rng=rng,
        mode="FAST_COMPILE",
    )


@pytest.mark.parametrize("draws", [(3,), (2, 3)])
def test_many_lengthscales_give_a_matrix_each(draws):
    rng, lengthscale = np.random.default_rng(2), pt.dvector()
    points, many = rng.random((5, 2)), 0.1 + rng.random((*draws, 2))
    one = ProductKernel(lengthscale, PROFILES["squared_exponential"])(points)
    found = vectorize_graph(one, {lengthscale: pt.as_tensor(many)}).eval(mode="FAST_COMPILE")
    gaps = (points[:, None] - points) / many[..., None, None, :]
    np.testing.assert_allclose(found, np.exp(-(gaps**2).sum(axis=-1) / 2))


def test_distant_points_in_many_dimensions_are_uncorrelated():
    kernel = ProductKernel(np.full(100, 1e-300), PROFILES["matern52"])
    found = kernel(np.zeros((1, 100)), np.ones((1, 100))).eval(mode="FAST_COMPILE")
    assert 0 <= found.item() < 1e-20


def test_correlations_are_exact_to_rounding_at_every_distance():
    gaps = np.linspace(0, 30, 10_001)[:, None]
    kernel = ProductKernel(np.ones(1), PROFILES["squared_exponential"])
    found = kernel(gaps, np.zeros((1, 1))).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(found, np.exp(-(gaps**2) / 2), rtol=1e-15)

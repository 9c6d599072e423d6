import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import optimize, stats

import bayesdtr as bd


@pytest.fixture(autouse=True)
def interpreted():
    """The reference computations in PyMC run once each, so compiling them would only cost time."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def estimates(fit):
    return {name: draws.values[0, 0] for name, draws in fit.idata.posterior.data_vars.items()}


def product_matern(hyperparameters):
    first, second = (
        pm.gp.cov.Matern52(2, ls=ls, active_dims=[d])
        for d, ls in enumerate(hyperparameters["lengthscale"])
    )
    return float(hyperparameters["variance"]) * first * second


def marginal_prediction(points, values, new, hyperparameters, kernel=None, diag=True):
    with pm.Model():
        gp = pm.gp.Marginal(
            mean_func=pm.gp.mean.Constant(hyperparameters["mean"]),
            cov_func=kernel or product_matern(hyperparameters),
        )
        sigma = np.sqrt(hyperparameters["noise_variance"])
        gp.marginal_likelihood("y", X=points.to_numpy(), y=values, sigma=sigma, jitter=0)
        return gp.predict(new.to_numpy(), point={}, diag=diag, jitter=0)


def test_predictions_match_pymc_marginal(sample, new_points, map_fit):
    mean, variance = marginal_prediction(*sample, new_points, estimates(map_fit))
    found = map_fit.predict(new_points)
    np.testing.assert_allclose(found["mean"], mean, rtol=0, atol=1e-6)
    np.testing.assert_allclose(found["sd"], np.sqrt(variance), rtol=0, atol=1e-6)
    np.testing.assert_allclose(found["noise_sd"] ** 2, estimates(map_fit)["noise_variance"])


def test_numbers_fix_hyperparameters_in_the_users_units(sample, new_points):
    fixed = {"mean": 390, "variance": 150.0, "lengthscale": [20, 130], "noise_variance": 2.0}
    fit = bd.Emulator(priors=fixed).fit(*sample)
    mean, variance = marginal_prediction(*sample, new_points, fixed)
    np.testing.assert_allclose(fit.predict(new_points)["mean"], mean, rtol=0, atol=1e-6)
    np.testing.assert_allclose(fit.predict(new_points)["sd"] ** 2, variance, rtol=0, atol=1e-6)
    assert not fit.model.free_RVs


def model_density(fit):
    """The log density of the public model, as a function of the compiled model's position."""
    model, problem = fit.model, fit.density
    logp = model.compile_logp()

    def density(position):
        natural = problem.estimates(problem.theta(position[None]))
        point = {}
        for variable in model.free_RVs:
            value, transform = natural[variable.name][0], model.rvs_to_transforms[variable]
            point[model.rvs_to_values[variable].name] = np.log(value) if transform else value
        return float(logp(point))

    return density


@pytest.mark.parametrize("noise", ["none", "homoskedastic", "heteroskedastic", "residual"])
def test_compiled_density_and_gradient_are_the_public_models(sample, noise):
    fit = bd.Emulator(noise=noise, inference="map").fit(*sample)
    density, problem = model_density(fit), fit.density
    a, b = np.random.default_rng(2).normal(0, 0.3, (2, problem.size))
    difference = problem.with_gradient(a)[0] - problem.with_gradient(b)[0]
    assert difference == pytest.approx(density(a) - density(b), abs=1e-6)
    step = 1e-5 * (b - a)
    slope = (density(a + step) - density(a - step)) / 2
    assert problem.with_gradient(a)[1] @ step == pytest.approx(slope, rel=1e-4)


def test_empirical_bayes_maximizes_the_marginal_likelihood(sample):
    points, values = sample

    def minus_likelihood(x):
        r = np.sqrt(5) * np.abs(points.values[:, None] - points.values) / np.exp(x[3:])
        covariance = np.exp(x[1]) * ((1 + r + r**2 / 3) * np.exp(-r)).prod(axis=2)
        covariance += np.exp(x[2]) * np.eye(len(values))
        return -stats.multivariate_normal.logpdf(values, np.full(len(values), x[0]), covariance)

    expected = optimize.minimize(minus_likelihood, [400, 4, 0, 3, 5]).x
    found = estimates(bd.Emulator(inference="mle").fit(*sample))
    logs = np.log([found["variance"], found["noise_variance"], *found["lengthscale"]])
    np.testing.assert_allclose([found["mean"], *logs], expected, atol=0.02)


@pytest.mark.parametrize(("shift", "factor"), [(0, 1e-9), (0, 1e9), (1e9, 1), (-400, -1)])
def test_units_do_not_matter(sample, new_points, map_fit, shift, factor):
    points, values = sample
    fit = bd.Emulator(inference="map").fit(points * [1e6, 1e-6] + 3, shift + factor * values)
    found, expected = fit.predict(new_points * [1e6, 1e-6] + 3), map_fit.predict(new_points)
    np.testing.assert_allclose((found["mean"].values - shift) / factor, expected["mean"], atol=0.01)
    np.testing.assert_allclose(found["sd"].values / abs(factor), expected["sd"], rtol=0.002)


def test_reinterpolation_keeps_the_mean_and_has_no_variance_at_evaluated_points(
    sample, new_points, map_fit
):
    points, _ = sample
    fitted = map_fit.predict(points)["mean"].values
    mean, variance = marginal_prediction(
        points, fitted, new_points, estimates(map_fit) | {"noise_variance": 1e-8}
    )
    found = map_fit.predict(new_points, reinterpolated=True)
    np.testing.assert_allclose(found["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(found["sd"] ** 2, variance, atol=1e-4)
    assert map_fit.predict(points, reinterpolated=True)["sd"].max() < 1e-3


def test_without_noise_it_interpolates(sample):
    found = bd.Emulator(noise="none", inference="map").fit(*sample).predict(sample[0])
    np.testing.assert_allclose(found["mean"], sample[1], atol=0.01)


def test_nuts_converges_and_arviz_reads_it(nuts_fit):
    summary = az.summary(nuts_fit.idata, round_to="none")
    assert set(summary.index) == {
        "mean", "variance", "noise_variance", "lengthscale[dose]", "lengthscale[count]"
    }  # fmt: skip
    assert summary["r_hat"].max() <= 1.01
    assert not nuts_fit.idata.sample_stats["diverging"].any()
    assert (
        summary.loc["noise_variance", "eti89_lb"]
        < 1.5**2
        < summary.loc["noise_variance", "eti89_ub"]
    )


def test_nuts_matches_a_conjugate_posterior(sample):
    points, values = sample
    fixed = {"variance": 50.0, "lengthscale": [20, 130], "noise_variance": 2.0}
    fit = bd.Emulator(priors=fixed).fit(*sample, random_seed=3)
    covariance = product_matern(fixed)(points.values).eval() + 2 * np.eye(len(values))
    weights = np.linalg.solve(covariance, np.ones(len(values)))
    precision = weights.sum() + 1 / values.var()
    draws = fit.idata.posterior["mean"]
    assert draws.mean() == pytest.approx(
        (weights @ values + values.mean() / values.var()) / precision, abs=0.4
    )
    assert draws.std() == pytest.approx(precision**-0.5, rel=0.08)


def test_pointwise_likelihood_is_the_leave_one_out_prediction(sample, map_fit):
    (points, values), hyperparameters = sample, estimates(map_fit)
    mean, variance = marginal_prediction(points[1:], values[1:], points[:1], hyperparameters)
    sd = np.sqrt(variance + hyperparameters["noise_variance"])
    found = map_fit.idata.log_likelihood["values"].values[0, 0, 0]
    assert found == pytest.approx(stats.norm.logpdf(values[0], mean, sd).item(), abs=1e-6)


@pytest.fixture(scope="module")
def fanning():
    rng = np.random.default_rng(4)
    x = np.linspace(0, 1, 80)
    noise_sd = 0.04 * 15**x
    return x, np.sin(5 * x) + noise_sd * rng.normal(size=80), noise_sd


@pytest.mark.parametrize("noise", ["heteroskedastic", "residual"])
def test_point_estimates_recover_a_noise_curve(fanning, noise):
    x, values, noise_sd = fanning
    found = bd.Emulator(noise=noise, inference="map").fit(x, values).predict(x)["noise_sd"]
    assert np.abs(np.log(found / noise_sd)).mean() < 0.3


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_prefers_the_true_noise_model(fanning):
    x, values, noise_sd = fanning
    fits = {
        noise: bd.Emulator(noise=noise, nuts=bd.Nuts(draws=500, tune=300, chains=2)).fit(
            x, values, random_seed=1
        )
        for noise in ("homoskedastic", "heteroskedastic")
    }
    ranking = az.compare({noise: fit.idata for noise, fit in fits.items()})
    assert ranking.index[0] == "heteroskedastic"
    assert np.abs(np.log(fits["heteroskedastic"].predict(x)["noise_sd"] / noise_sd)).mean() < 0.3


def test_predictive_draws_have_the_right_moments(sample, nuts_fit):
    points, values = sample
    expected = nuts_fit.predict(points)
    drawn = nuts_fit.sample_posterior_predictive(random_seed=1).posterior_predictive["values"]
    np.testing.assert_allclose(drawn.mean(("chain", "draw")), expected["mean"], atol=0.15)
    spread = np.hypot(expected["sd"], expected["noise_sd"])
    np.testing.assert_allclose(drawn.std(("chain", "draw")), spread, rtol=0.07)
    left_out = nuts_fit.sample_posterior_predictive(leave_one_out=True, random_seed=1)
    assert (left_out.posterior_predictive["values"].std(("chain", "draw")) > spread).mean() > 0.9

    prior = nuts_fit.sample_prior_predictive(2000, random_seed=1)
    assert prior.prior_predictive["values"].shape == (1, 2000, 30)
    assert prior.prior["mean"].std() == pytest.approx(values.std(), rel=0.07)
    median = prior.prior["lengthscale"].sel(parameter="dose").median()
    assert median == pytest.approx(0.4 * np.ptp(points.dose), rel=0.1)


def test_pymc_can_use_the_model_with_the_draws(nuts_fit):
    with nuts_fit.model:
        few = nuts_fit.idata.isel(draw=slice(5))
        drawn = pm.sample_posterior_predictive(few, progressbar=False, random_seed=1)
    assert drawn.posterior_predictive["values"].shape == (4, 5, 30)


def test_distributions_replace_priors_in_the_users_units(sample):
    priors = {
        "lengthscale": pm.Gamma.dist(10_000, 10_000 / np.array([15, 90])),
        "mean": pm.Uniform.dist(350, 351),
    }
    emulator = bd.Emulator(priors=priors, nuts=bd.Nuts(chains=2))
    posterior = emulator.fit(*sample, random_seed=1).idata.posterior
    np.testing.assert_allclose(
        posterior["lengthscale"].mean(("chain", "draw")), [15, 90], rtol=0.01
    )
    assert 350 < posterior["mean"].min() < posterior["mean"].max() < 351
    assert emulator.with_inference("map").fit(*sample).model["mean"].owner.op.name == "uniform"


def test_a_kernel_with_an_amplitude_is_used_as_it_is(sample, new_points):
    kernel = 120 * pm.gp.cov.ExpQuad(2, ls=[25, 150])
    fit = bd.Emulator(kernel=kernel, inference="map").fit(*sample)
    mean, variance = marginal_prediction(*sample, new_points, estimates(fit), kernel)
    np.testing.assert_allclose(fit.predict(new_points)["mean"], mean, rtol=0, atol=1e-6)
    np.testing.assert_allclose(fit.predict(new_points)["sd"] ** 2, variance, rtol=0, atol=1e-6)


def test_unresolved_sampler_trouble_is_retried_then_reported(sample):
    with pytest.warns(bd.BayesDTRWarning, match="after 2 retries"):
        fit = bd.Emulator(nuts=bd.Nuts(draws=10, tune=10)).fit(*sample, random_seed=1)
    assert fit.idata.sample_stats.attrs["target_accept"] == 0.9  # as no step diverged
    assert "R-hat" in fit.notices[0]


def test_divergences_are_retried_with_smaller_steps(sample):
    reckless = bd.Nuts(draws=10, tune=10, target_accept=0.01)
    with warnings.catch_warnings(action="ignore", category=bd.BayesDTRWarning):
        fit = bd.Emulator(nuts=reckless).fit(*sample, random_seed=1)
    assert fit.idata.sample_stats.attrs["target_accept"] >= 0.97


def test_sample_paths_have_the_posterior_covariance(sample, new_points, map_fit):
    mean, covariance = marginal_prediction(*sample, new_points, estimates(map_fit), diag=False)
    paths = map_fit.sample_paths(new_points, draws=40_000, random_seed=1)
    sd = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose((paths.mean("draw") - mean) / sd, 0, atol=0.03)
    np.testing.assert_allclose(
        (np.cov(paths.values.T) - covariance) / np.outer(sd, sd), 0, atol=0.04
    )


def test_paths_on_a_large_grid_have_it_too(sample, map_fit):
    grid = pd.merge(
        pd.DataFrame({"dose": np.linspace(50, 100, 40)}),
        pd.DataFrame({"count": np.linspace(200, 600, 40)}),
        how="cross",
    )
    watched = [0, 1, 40, 500, 501, 1599]
    _, covariance = marginal_prediction(*sample, grid.loc[watched], estimates(map_fit), diag=False)
    paths = map_fit.sample_paths(grid, draws=8000, random_seed=1).values[:, watched]
    assert np.var(paths[:, 3] - paths[:, 4]) == pytest.approx(
        covariance[3, 3] + covariance[4, 4] - 2 * covariance[3, 4], rel=0.08
    )
    np.testing.assert_allclose(paths.var(axis=0), covariance.diagonal(), rtol=0.08)


def test_threads_do_not_mix_up_their_predictions(sample, new_points):
    points, values = sample
    fits = [bd.Emulator(inference="map").fit(points, values * scale) for scale in (1, 2, 3, 4)]
    expected = [fit.predict(new_points) for fit in fits]
    with ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda fit: fit.predict(new_points), fits * 25)
    assert all(a.identical(b) for a, b in zip(found, expected * 25, strict=True))


def test_labelled_values_are_matched_to_their_rows(sample, map_fit):
    shuffled = pd.Series(sample[1]).sample(frac=1, random_state=0)
    assert bd.Emulator(inference="map").fit(sample[0], shuffled).idata.equals(map_fit.idata)


def test_columns_are_matched_by_name_and_fits_pickle(map_fit, new_points):
    swapped = pickle.loads(pickle.dumps(map_fit)).predict(new_points[["count", "dose"]])
    assert swapped.identical(map_fit.predict(new_points))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "matern"}, "Did you mean 'matern"),
        ({"noise": "homoscedastic"}, "Did you mean 'homoskedastic'"),
        ({"priors": {"length_scale": 1}}, "Did you mean 'lengthscale'"),
        ({"priors": {"variance": -1}}, "positive"),
        ({"priors": {"variance": "big"}}, "a number or a distribution"),
        ({"priors": {"lengthscale": [1, 2, 3]}}, "3 values, but there are 2"),
        ({"priors": {"lengthscale": pm.Gamma.dist([1, 2, 3], 1)}}, "shape"),
        ({"priors": {"variance": pm.Normal.dist(0, 1)}}, "allows negative"),
        ({"priors": {"mean": pm.Flat.dist()}}, "proper"),
        ({"priors": {"mean": pm.Poisson.dist(400)}}, "continuous"),
        ({"noise": "none", "priors": {"noise_variance": 1}}, "no hyperparameter"),
        ({"inference": "mle", "priors": {"variance": pm.Gamma.dist(2, 1)}}, "ignore the priors"),
        ({"kernel": pm.gp.cov.ExpQuad(3, ls=1)}, "input_dim=3"),
        ({"kernel": pm.gp.cov.ExpQuad(2, ls=pm.Gamma.dist(2, 1))}, "Pass a function"),
    ],
)
def test_bad_settings_name_the_cause(sample, settings, message):
    with pytest.raises(bd.InputError, match=message):
        bd.Emulator(**settings).fit(*sample)


@pytest.mark.parametrize(
    ("points", "values", "message"),
    [
        ([[0.0], [np.nan]], [1, 2], "row 1"),
        ([[0.0], [1.0]], [1, np.inf], "row 1"),
        ([[0.0], [1.0]], [1, 2, 3], "2 points"),
        ([["a"], ["b"]], [1, 2], "must be numbers"),
        (np.empty((0, 2)), [], "a row each"),
        (np.zeros((2001, 1)), np.zeros(2001), "at most 2,000"),
    ],
)
def test_bad_data_name_the_cause(points, values, message):
    with pytest.raises(bd.InputError, match=message):
        bd.Emulator().fit(points, values)

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesdtr as bd
from bayesdtr.search.acquisition import ACQUISITIONS

MAP = bd.Emulator(inference="map")
SQUARE = {"x": (0, 1), "y": (0, 1)}


def hill(x, y):
    return -((x - 0.3) ** 2) - 2 * (y - 0.6) ** 2


def test_the_calibration_texts_worked_example():
    def loss(p):
        return abs(100 * (1 - (1 - p) ** 10) - 30)

    fixed = {"mean": 20, "variance": 100, "lengthscale": 0.02}
    search = bd.Search(
        {"p": (0.01, 0.06)},
        emulator=bd.Emulator(kernel="squared_exponential", noise="none", priors=fixed),
        direction="minimize",
        design={"p": [0.01, 0.06]},
    )
    search.run(loss, steps=0)
    candidates = {"p": np.arange(15, 56, 5) / 1000}

    predicted = search.predict({"p": 0.04})
    assert predicted["mean"].item() == pytest.approx(17.839, abs=5e-4)
    assert predicted["sd"].item() == pytest.approx(7.370, abs=5e-4)
    assert search.acquisition_values({"p": 0.04}).item() == pytest.approx(2.168, abs=5e-4)
    point = search.ask(candidates)
    assert point == {"p": 0.04}
    search.tell(point, loss(**point))

    found = search.acquisition_values({"p": [0.035, 0.03]})
    np.testing.assert_allclose(found, [0.463, 0.288], atol=5e-4)
    point = search.ask(candidates)
    search.tell(point, loss(**point))
    assert search.best == {"p": 0.035}
    assert search.best_value == pytest.approx(0.028, abs=5e-4)


@pytest.mark.parametrize("acquisition", ACQUISITIONS)
@pytest.mark.parametrize("direction", ["maximize", "minimize"])
def test_every_acquisition_finds_a_noisy_optimum(acquisition, direction):
    rng, sign = np.random.default_rng(0), 1 if direction == "maximize" else -1
    search = bd.Search(
        SQUARE, emulator=MAP, acquisition=acquisition, direction=direction, random_seed=1
    )
    result = search.run(lambda x, y: sign * hill(x, y) + rng.normal(0, 0.005), steps=25)
    assert hill(**search.predicted_best) > -0.004
    assert np.median(hill(result.history.x, result.history.y)[8:]) > -0.1
    assert not result.history[["x", "y"]].duplicated().any()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"kernel": "matern32", "inference": "mle"},
        {"kernel": "squared_exponential", "noise": "none", "inference": "map"},
        {"noise": "heteroskedastic", "inference": "map"},
        {"noise": "residual", "inference": "map"},
    ],
    ids=str,
)
def test_every_emulator_option_finds_the_optimum(settings):
    result = bd.Search(SQUARE, emulator=bd.Emulator(**settings), random_seed=2).run(hill, steps=15)
    assert result.best_value > -1e-3
    assert (len(result.history), result.stopped_by) == (23, "budget")


@pytest.mark.parametrize(
    ("emulator", "seeds"), [(MAP, 40), (bd.Emulator(), 4)], ids=["map", "nuts"]
)
def test_the_proposal_is_as_good_as_any_on_a_fine_grid(emulator, seeds):
    """A narrow hill escapes the candidates about once in a hundred times."""
    axis = np.linspace(0, 1, 81)
    grid = {"x": axis[:, None], "y": axis}
    shortfalls = []
    for seed in range(seeds):
        search = bd.Search(SQUARE, emulator=emulator, random_seed=seed)
        search.run(lambda x, y: np.sin(7 * x) * np.cos(5 * y) + x, steps=4)
        best_on_grid = search.acquisition_values(grid).max().item()
        point = search.ask()
        search._loop.release(search.space.points(point))
        shortfalls.append(search.acquisition_values(point).item() / best_on_grid)
    assert np.mean(np.array(shortfalls) > 0.97) >= 0.95


def test_an_optimum_in_a_corner_is_hit_exactly_and_once():
    bounds = {"x": (0.1, 0.7), "y": bd.Real(1e-3, 0.3, log=True)}
    result = bd.Search(bounds, emulator=MAP, random_seed=1).run(
        lambda x, y: x - np.log(y), steps=15
    )
    assert result.best == {"x": 0.7, "y": 1e-3}
    assert not result.history.duplicated().any()


FOUR = dict.fromkeys("abcd", (0, 1))


def two_hills(**point):
    x = np.array(list(point.values()))
    wide, narrow = ((x - 0.25) ** 2).sum() / 0.15, ((x - 0.75) ** 2).sum() / 0.1
    return max(0.8 * np.exp(-wide), np.exp(-narrow))


def test_restarts_find_the_higher_of_two_hills():
    """Without them, about three searches in ten stay on the wider, lower one."""
    searches = [bd.Search(FOUR, emulator=MAP, random_seed=seed) for seed in range(100, 120)]
    assert sum(search.run(two_hills, steps=50).best_value > 0.99 for search in searches) >= 19


def test_ask_and_tell_and_copies_follow_run_through_restarts():
    whole, search = (bd.Search(FOUR, emulator=MAP, random_seed=1) for _ in range(2))
    expected = whole.run(two_hills, steps=50).history
    assert np.isnan(whole._loop.improvements).any()  # a restart's steps
    for _ in range(len(expected)):
        point = search.ask()
        search = pickle.loads(pickle.dumps(search))
        search.tell(point, two_hills(**point))
    pd.testing.assert_frame_equal(search.history, expected, check_exact=True)


def test_a_restart_does_not_break_a_plateau():
    search = bd.Search(FOUR, emulator=MAP, random_seed=1)
    result = search.run(two_hills, bd.Stopping(steps=70, plateau=0.02, patience=14))
    assert result.stopped_by == "plateau"
    assert np.isnan(search._loop.improvements).any()


def test_a_point_whose_evaluation_raised_is_asked_for_again():
    search, twin = (bd.Search(SQUARE, emulator=MAP, random_seed=1) for _ in range(2))
    with pytest.raises(ZeroDivisionError):
        search.run(lambda x, y: 1 / 0)
    pd.testing.assert_frame_equal(search.run(hill, 3).history, twin.run(hill, 3).history)


def test_mixed_parameters():
    def loss(rate, visits, drug):
        return np.log10(rate / 0.01) ** 2 + (visits - 7) ** 2 / 9 + {"a": 1, "b": 0, "c": 2}[drug]

    parameters = {
        "rate": bd.Real(1e-4, 1, log=True),
        "visits": bd.Integer(1, 12),
        "drug": bd.Choice(["a", "b", "c"]),
    }
    best = (
        bd.Search(parameters, emulator=MAP, direction="minimize", random_seed=1).run(loss, 30).best
    )
    assert (best["visits"], best["drug"]) == (7, "b")
    assert type(best["visits"]) is int
    assert best["rate"] == pytest.approx(0.01, rel=0.2)


def test_a_finite_space_is_exhausted_without_repeats():
    search = bd.Search({"k": bd.Integer(1, 9)}, emulator=MAP, random_seed=1)
    result = search.run(lambda k: -abs(k - 4), steps=50)
    assert (sorted(result.history.k), result.stopped_by) == (list(range(1, 10)), "exhausted")
    with pytest.raises(bd.InputError, match="Every point"):
        search.ask()


@pytest.mark.parametrize("acquisition", ["expected_improvement", "knowledge_gradient"])
def test_a_plateau_ends_the_search(acquisition):
    search = bd.Search(SQUARE, emulator=MAP, acquisition=acquisition, random_seed=1)
    result = search.run(hill, bd.Stopping(steps=100, plateau=1e-2))
    assert result.stopped_by == "plateau"
    assert len(result.history) < 50
    assert hill(**search.predicted_best) > -1e-3


@pytest.mark.parametrize(
    ("acquisition", "emulator"),
    [*((name, MAP) for name in ACQUISITIONS), ("expected_improvement", bd.Emulator())],
)
def test_ask_and_tell_equal_run_and_looking_changes_nothing(acquisition, emulator):
    whole, search = (
        bd.Search(SQUARE, emulator=emulator, acquisition=acquisition, random_seed=5)
        for _ in range(2)
    )
    expected = whole.run(hill, steps=4).history
    for _ in range(len(expected)):
        point = search.ask()
        search.tell(point, hill(**point))
        assert search.predicted_best.keys() == search.best.keys()
    pd.testing.assert_frame_equal(search.history, expected)


def test_pending_points_are_distinct():
    search = bd.Search(SQUARE, emulator=MAP, random_seed=1)
    search.run(lambda x, y: np.sin(7 * x) * np.cos(5 * y), steps=0)
    asked = pd.DataFrame([search.ask() for _ in range(4)]).to_numpy()
    assert np.sort(np.linalg.norm(asked[:, None] - asked, axis=2))[:, 1].min() > 0.01


def test_pending_points_may_be_told_rounded_twice_and_in_any_order():
    search = bd.Search(SQUARE, emulator=MAP, random_seed=1)
    search.run(hill, steps=0)
    first, second = search.ask(), search.ask()
    for point in (second, second, first, first):
        search.tell({name: round(value, 4) for name, value in point.items()}, hill(**point))
    assert not len(search._loop.pending)


def test_failures_are_kept_and_avoided():
    search = bd.Search(SQUARE, emulator=MAP, random_seed=1)
    result = search.run(lambda x, y: np.nan if x > 0.6 else hill(x, y), steps=25)
    assert 0 < result.history.value.isna().sum() < 10
    assert result.best_value > -1e-3


def test_predicted_optima_keep_away_from_failures():
    search = bd.Search({"x": (0, 1)}, emulator=MAP, random_seed=1)
    search.run(lambda x: None if x > 0.6 else x, steps=15)
    assert search.predicted_best["x"] == pytest.approx(0.6, abs=0.02)
    assert search.sample_optima(50)["x"].max() < 0.62


def test_the_best_of_a_noisy_function_is_not_its_luckiest_value():
    search = bd.Search({"x": (0, 1)}, emulator=MAP, acquisition="noisy_expected_improvement")
    rng = np.random.default_rng(0)
    for x in np.repeat(np.linspace(0, 1, 11), 6):
        search.tell({"x": x}, -4 * (x - 0.5) ** 2 + rng.normal(0, 0.2))
    search.tell({"x": 0.1}, 0.6)
    assert abs(search.best["x"] - 0.5) < 0.15
    assert search.best_value < 0.2


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    noise=st.sampled_from(["none", "homoskedastic", "heteroskedastic", "residual"]),
    kernel=st.sampled_from(["matern52", "squared_exponential"]),
    inference=st.sampled_from(["map", "mle"]),
    acquisition=st.sampled_from(list(ACQUISITIONS)),
    level=st.sampled_from([0, 1e-9, 1e9]),
    amplitude=st.sampled_from([0, 1e-9, 1, 1e9]),
    gaps=st.lists(st.sampled_from([0, 1e-13, 1e-7, 0.1]), min_size=1, max_size=5),
)
def test_degenerate_histories_never_crash_or_give_nan(
    noise, kernel, inference, acquisition, level, amplitude, gaps
):
    def function(x, y):
        return level + amplitude * hill(x, y)

    emulator = bd.Emulator(noise=noise, kernel=kernel, inference=inference)
    start = [{"x": 0.5, "y": 0.5}]
    search = bd.Search(
        SQUARE, emulator=emulator, acquisition=acquisition, design=start, random_seed=1
    )
    for x in 0.5 + np.cumsum([0, *gaps[1:]]):
        search.tell({"x": x, "y": 0.5}, function(x, 0.5))
    history = search.run(function, steps=4).history
    assert len(history) == len(gaps) + 4
    assert np.isfinite(history).all(axis=None)
    assert np.isfinite(search.predict(history[["x", "y"]]).to_dataframe()).all(axis=None)
    assert np.isfinite(search.sample_optima(10)).all(axis=None)


@pytest.mark.parametrize("function", [lambda x: 3.0, lambda x: 1e9 + x, lambda x: 1e-9 * x])
def test_nuts_copes_with_one_initial_point_and_extreme_values(function):
    result = bd.Search({"x": (0, 1)}, design=[{"x": 0.5}], random_seed=1).run(function, steps=4)
    assert np.isfinite(result.history).all(axis=None)
    assert result.best_value == function(1)


def test_free_optima_of_paths_match_those_on_a_fine_grid():
    search = bd.Search(SQUARE, emulator=MAP, random_seed=1)
    search.run(lambda x, y: np.sin(6 * x) * np.cos(4 * y), steps=4)
    axis = np.linspace(0, 1, 45)
    grid = pd.DataFrame({"x": np.repeat(axis, 45), "y": np.tile(axis, 45)})
    paths = search.fit.sample_paths(grid, draws=2000, random_seed=2).values
    expected = grid.loc[paths.argmax(axis=1)].assign(value=paths.max(axis=1))
    found = pd.concat([search.sample_optima(500, random_seed=seed) for seed in range(4)])
    for name in ("x", "y", "value"):
        assert stats.wasserstein_distance(found[name], expected[name]) < 0.15 * expected[name].std()


def test_optima_of_paths_in_ten_dimensions_surround_the_true_one():
    names, truth = [f"x{d}" for d in range(10)], np.linspace(0.25, 0.75, 10)
    search = bd.Search(dict.fromkeys(names, (0, 1)), emulator=MAP, random_seed=1)
    search.run(lambda **point: -((np.array(list(point.values())) - truth) ** 2).sum(), steps=90)
    optima = search.sample_optima(200)[names]
    assert (np.abs(optima.median() - truth) < 0.05).all()
    assert ((optima.quantile(0.01) < truth) & (truth < optima.quantile(0.99))).sum() >= 9


@pytest.mark.parametrize("value", ["3", [1, 2], np.inf])
def test_a_bad_value_is_refused_and_the_history_kept(value):
    search = bd.Search(SQUARE, emulator=MAP)
    search.tell({"x": 0, "y": 0}, 1)
    with pytest.raises(bd.InputError, match="The value at"):
        search.tell({"x": 1, "y": 1}, value)
    assert len(search.history) == 1


def test_its_own_points_are_never_taken_for_single_precision():
    search = bd.Search({"x": (0, 1)}, design=bd.Design("sobol", 256), random_seed=1)
    asked = [search.ask() for _ in range(256)]
    for point in asked:
        search.tell(point, 0.0)
    search.tell({"x": float(np.float32(0.3))}, 0.0)
    *own, users = search.history["x"]
    assert own == [point["x"] for point in asked]
    assert not np.any(np.array(own) * 2**30 % 1)  # as Sobol's sequence gave them
    assert users == 0.3


def test_hyperparameters_are_estimated_as_the_data_grow_and_at_a_surprise():
    search = bd.Search({"x": (0, 1)}, emulator=bd.Emulator(inference="map"), random_seed=1)
    for x in np.linspace(0, 1, 20):
        search.tell({"x": x}, np.sin(5 * x))
    estimated_at = []
    for step in range(9):
        point = search.ask()
        estimated_at.append(search._loop.working_fit.estimated_at)
        search.tell(point, np.sin(5 * point["x"]) + (step == 7))
    assert estimated_at == [20] * 5 + [25] * 3 + [28]


def test_a_surprise_counts_anywhere_in_a_batch():
    emulator = bd.Emulator(inference="map", priors={"lengthscale": 0.01})
    search = bd.Search({"x": (0, 1)}, emulator=emulator, random_seed=1)
    for x in np.linspace(0, 0.5, 20):
        search.tell({"x": x}, np.sin(99 * x))
    search.ask()
    search.tell({"x": 0.7}, 100.0)
    search.tell({"x": 0.9}, 0.0)
    assert search._loop.working_fit.estimated_at == 22

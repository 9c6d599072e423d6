"""Value surfaces, and what an emulator does not know of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bayesdtr.plots.canvas import Canvas, Names, panels, require
from bayesdtr.plots.landscapes.drawing import curves, draw, finish, label_slices
from bayesdtr.plots.landscapes.landscape import Landscape
from bayesdtr.plots.landscapes.sources import (
    Source,
    check_estimator,
    landscape_of,
    truth_of,
    where_supported,
)
from bayesdtr.regimes.estimators import EstimatorLike
from bayesdtr.regimes.optimum.result import Result
from bayesdtr.regimes.simulation.mechanism import Mechanism
from bayesdtr.regimes.study.study import Study
from bayesdtr.runtime.draws import interval_levels
from bayesdtr.runtime.errors import InputError, require_count
from bayesdtr.runtime.seeds import RandomSeed, resolve_seed, stream


def surface(
    source: Source,
    parameters: Names = None,
    *,
    at: Mapping[str, Any] | None = None,
    compare: Source | None = None,
    estimator: EstimatorLike | None = None,
    study: Study | None = None,
    ci_prob: float = 0.95,
    resolution: int | None = None,
    figure: Canvas | None = None,
) -> Canvas:
    """The value of each regime, with the evaluated points and the optimum.

    One parameter gives a curve, two a contour plot, and more a slice along each.

    Parameters
    ----------
    source
        A result, a `Search` or an emulator's fit; a `Study`, for its estimates; or a `Mechanism`,
        for its true values.
    parameters, at
        The parameters to draw, and where to hold the others: by default, at the optimum.
    compare
        A second source, drawn as a line or as contour lines.
    estimator
        For a `Study`: by default that of the result beside it, or "dr".
    study
        A result's study, to leave blank the regimes that its data do not support.
    ci_prob
        Of an emulator's band, which leaves out sampling uncertainty.
    resolution
        Points along each axis.
    figure
        A Figure or SubFigure to draw in.

    Examples
    --------
    After the example of `bd.optimize`:

    >>> figure = bd.plots.surface(result)
    """
    interval_levels(ci_prob)
    check_estimator(estimator, source, compare)
    if estimator is None and isinstance(source, Result) and isinstance(compare, Study):
        estimator = source.estimator
    landscape = landscape_of(source, estimator)
    if study is not None:
        if not isinstance(source, Result):
            raise InputError(f"study= goes with a result, not a {type(source).__name__}. Omit it.")
        landscape = where_supported(landscape, source, study)
    if isinstance(compare, Mechanism):
        compare = truth_of(compare, landscape.space, landscape.quantity)
    other = None if compare is None else _comparable(landscape_of(compare, estimator), landscape)
    return draw(landscape.view(parameters, at, resolution), figure, other, ci_prob)


def _comparable(other: Landscape, landscape: Landscape) -> Landscape:
    if other.space.names != landscape.space.names:
        raise InputError(
            f"compare has the parameters {list(other.space.names)}; it needs "
            f"{list(landscape.space.names)}, in that order."
        )
    if other.height is None:
        raise InputError("compare is known only at scattered points. Draw it by itself.")
    return (
        replace(other, name=f"{other.name} (compared)") if other.name == landscape.name else other
    )


def uncertainty(
    source: Source,
    parameters: Names = None,
    *,
    at: Mapping[str, Any] | None = None,
    resolution: int | None = None,
    figure: Canvas | None = None,
) -> Canvas:
    """The emulator's posterior SD, which more steps shrink. Arguments are as for `surface`.

    Examples
    --------
    After the example of `bd.optimize`:

    >>> figure = bd.plots.uncertainty(result)
    """
    spread = _spread(source, "sd", "Emulator uncertainty", "Posterior SD")
    return draw(spread.view(parameters, at, resolution), figure)


def noise(
    source: Source,
    parameters: Names = None,
    *,
    at: Mapping[str, Any] | None = None,
    resolution: int | None = None,
    figure: Canvas | None = None,
) -> Canvas:
    """The fitted SD of values about the emulator's surface. Arguments are as for `surface`.

    Examples
    --------
    After the example of `bd.optimize`:

    >>> figure = bd.plots.noise(result)
    """
    spread = _spread(source, "noise_sd", "Fitted noise", "Noise SD")
    return draw(spread.view(parameters, at, resolution), figure)


def _spread(source: Source, variable: str, name: str, quantity: str) -> Landscape:
    landscape = landscape_of(source)
    if (predict := landscape.predict) is None:
        raise InputError(
            f"{name} needs an emulator, and this {type(source).__name__} has none. Use "
            "bd.optimize; if you gave it priors or a kernel, load with bd.load(path, emulator=...)."
        )
    spread = replace(landscape, name=name, quantity=quantity, predict=None, valued=False)
    return replace(spread, height=lambda points: predict(points)[variable].values)


def estimated_surfaces(
    mechanism: Mechanism,
    parameters: Names = None,
    *,
    patients: int = 500,
    data_sets: int = 50,
    estimator: EstimatorLike = "dr",
    at: Mapping[str, Any] | None = None,
    resolution: int | None = None,
    random_seed: RandomSeed = None,
    figure: Canvas | None = None,
) -> Canvas:
    """The estimates of many simulated data sets around the true value, along each parameter.

    Examples
    --------
    After the example of `bd.simulate_study`:

    >>> figure = bd.plots.estimated_surfaces(mechanism, data_sets=5)
    """
    require(mechanism, Mechanism, "a bd.Mechanism")
    require_count("patients", patients, 2, 10_000_000)
    require_count("data_sets", data_sets, 1, 1000)
    truth, seed = landscape_of(mechanism), resolve_seed(random_seed)
    view = truth.view(parameters, at, resolution)
    figure, axes = panels(figure, len(view.columns), sharey=True)
    for index in range(data_sets):
        data = mechanism.simulate(patients, stream(seed, "data set", index))
        estimated = landscape_of(mechanism.study(data), estimator)
        label = None if index else f"{estimated.name}s"
        curves(view, axes, estimated, color="C0", alpha=0.4, linewidth=0.7, label=label)
    curves(view, axes, truth, color="C1", linewidth=2.5, label=truth.name)
    label_slices(view, axes)
    return finish(view, figure)

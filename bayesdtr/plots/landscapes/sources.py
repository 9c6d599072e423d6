"""The landscape of each thing that has one: a result, a study, a mechanism, a search or a fit."""

import inspect
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr

from bayesdtr.emulators.fit import EmulatorFit
from bayesdtr.plots.landscapes.landscape import Evaluated, Landscape
from bayesdtr.plots.words import value_label
from bayesdtr.regimes.bootstrap.evaluation import check_study
from bayesdtr.regimes.estimators import EstimatorLike, as_estimator
from bayesdtr.regimes.optimum.result import Result
from bayesdtr.regimes.positivity.support import Support, SupportLimits
from bayesdtr.regimes.simulation.mechanism import Mechanism
from bayesdtr.regimes.study.study import Study
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError
from bayesdtr.search.search import Search
from bayesdtr.space.encoding import Encoding
from bayesdtr.space.space import Space

type Source = Result | Study | Mechanism | Search | EmulatorFit | Landscape

_MOST_DRAWS = 200  # of the hyperparameters: more do not change a picture
_SPARSEST_LATTICE = 0.2  # scattered points fill almost none of the grid that their values span
_ESTIMATES = {
    "ipw": "IPW",
    "ipw_unnormalized": "IPW",
    "dr": "Doubly robust",
    **dict.fromkeys(["gformula", "forward_gformula", "bayesian_gformula"], "G-formula"),
}


def require_parameters(space: Space) -> None:
    if not len(space):
        raise InputError(
            "A learned rule has no parameters to draw. Use bd.plots.tree or bd.plots.inclusion."
        )


def landscape_of(source: Source, estimator: EstimatorLike | None = None) -> Landscape:
    if isinstance(source, Landscape):  # shared by several plots, which then predict only once
        return source
    if isinstance(source, Result):
        require_parameters(source.policy.space)
        return _of_result(source)
    if isinstance(source, Study):
        return _of_study(source, "dr" if estimator is None else estimator)
    if isinstance(source, Mechanism):
        # By itself a mechanism states its parameters only through a study, which needs patients.
        study = source.study(source.simulate(500, np.random.default_rng(0)))
        truth = truth_of(source, study.space, value_label(study.describe()))
        best = None if source.optimum is None else study.space.points(source.optimum)[0]
        return replace(truth, best=best, best_name="True optimum")
    if isinstance(source, Search):
        return _of_search(source)
    if isinstance(source, EmulatorFit):
        return _of_fit(source)
    raise InputError(
        "A surface is drawn from the result of a search of regimes, a Study, a Mechanism, a Search "
        f"or an emulator's fit; got {type(source).__name__}."
    )


def check_estimator(estimator: EstimatorLike | None, *sources: Source | None) -> None:
    if estimator is not None and not any(isinstance(source, Study) for source in sources):
        raise InputError(
            f"estimator= is for a Study, and cannot change a {type(sources[0]).__name__}. Pass the "
            "study instead, or as compare=."
        )


def where_supported(landscape: Landscape, result: Result, study: Study) -> Landscape:
    """The result's landscape, left blank where its search ruled regimes out."""
    check_study(result, study)
    if landscape.predict is None:  # it holds only evaluated regimes, which are all supported
        return landscape
    limits = SupportLimits(**result.about("settings")["support"])
    usual = limits == SupportLimits()
    return _within(landscape, study.support_within(None if usual else limits))


def _remembering[T](function: Callable[[Floats], T]) -> Callable[[Floats], T]:
    """A curve, its band and the plots of the emulator's SDs all ask for the same points."""
    answers: dict[bytes, T] = {}

    def remembered(points: Floats) -> T:
        if (key := points.tobytes()) not in answers:
            answers[key] = function(points)
        return answers[key]

    return remembered


def _within(landscape: Landscape, support: Support) -> Landscape:
    height, predict = landscape.height, landscape.predict

    @_remembering
    def blanks(points: Floats) -> Floats:
        return np.where(support.allowed(points), 0, np.nan)

    return replace(
        landscape,
        height=height and (lambda points: height(points) + blanks(points)),
        predict=predict and (lambda points: predict(points) + xr.Variable("point", blanks(points))),
    )


def _estimate_name(estimator: str) -> str:
    return f"{_ESTIMATES.get(estimator, 'Custom')} estimate"


def _of_result(result: Result) -> Landscape:
    space, search = result.policy.space, result.idata["search"].to_dataset()
    points, values = search["points"].values, search["estimate"].values
    added = search["added_at"].values > 0 if "added_at" in search else False
    known = Landscape(
        space=space,
        quantity=value_label(result.about("study")),
        name=_estimate_name(result.about("settings")["estimator"]["name"]),
        evaluated=Evaluated(points, values, added),
        best=space.points(result.regime)[0],
    )
    if result.emulator is not None:
        return _emulated(known, result.emulator)
    if "fitted" in search:
        modelled = _gridded(replace(known, name="Structural model"), search["fitted"].values)
        return modelled if modelled.height else known
    gridded = _gridded(known, values)
    return replace(gridded, evaluated=None) if gridded.height else known


def _gridded(known: Landscape, values: Floats) -> Landscape:
    assert known.evaluated is not None
    points = known.evaluated.points
    lattice = [np.unique(column) for column in points.T]
    if len(points) < _SPARSEST_LATTICE * math.prod(map(len, lattice)):
        return known
    table = dict(zip(map(tuple, points), values, strict=True))
    return replace(
        known,
        lattice=lattice,
        height=lambda new: np.array([table.get(tuple(point), np.nan) for point in new]),
    )


def _emulated(known: Landscape, fit: EmulatorFit) -> Landscape:
    if fit.emulator is None:  # loaded without its custom priors or kernel
        return known
    sizes, encoding = fit.idata["unconstrained_posterior"].sizes, Encoding(known.space)
    if (stride := sizes["chain"] * sizes["draw"] // _MOST_DRAWS) > 1:
        fit = EmulatorFit(fit.emulator, fit.idata.isel(draw=slice(None, None, stride)))
    predict = _remembering(lambda points: fit.predict(encoding.inputs(points)))
    return replace(
        known, name="Emulator mean", predict=predict, height=lambda x: predict(x)["mean"].values
    )


def _of_fit(fit: EmulatorFit) -> Landscape:
    data = fit.idata["constant_data"].to_dataset()
    values = fit.idata["observed_data"].to_dataset()["values"].values
    ends = zip(fit.names, data["low"].values, data["span"].values, strict=True)
    space = Space({str(name).replace("/", "∕"): (low, low + span) for name, low, span in ends})
    known = Landscape(space=space, evaluated=Evaluated(data["points"].values, values))
    return _emulated(known, fit)


def _of_search(search: Search) -> Landscape:
    space, history = search.space, search.history
    points, values = space.points(history.drop(columns="value")), history["value"].to_numpy()
    [best] = space.points(search.best)
    known = Landscape(space=space, evaluated=Evaluated(points, values), best=best, best_name="Best")
    return _emulated(known, search.fit)


def _of_study(study: Study, estimator: EstimatorLike) -> Landscape:
    if not len(study.space):
        raise InputError("The study has no parameters, so it has no surface. Use bd.evaluate.")
    chosen = as_estimator(estimator)
    surface = chosen.prepare(study).surface()
    estimated = Landscape(
        space=study.space,
        quantity=value_label(study.describe()),
        name=_estimate_name(chosen.name),
        height=lambda points: surface.values(points)[0],
    )
    return _within(estimated, study.support)


def truth_of(mechanism: Mechanism, space: Space, quantity: str) -> Landscape:
    try:
        inspect.signature(mechanism.true_value).bind(**space.parameters)
    except TypeError as error:
        raise InputError(
            f"true_value must take the parameters {[*space.names]}: {error}."
        ) from None
    return Landscape(
        space=space,
        quantity=quantity,
        name="True value",
        height=lambda points: mechanism.true_values(space, points),
    )

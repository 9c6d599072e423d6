"""The posterior of the best regime's parameters."""

import numpy as np

from bayesdtr.plots.canvas import Canvas, label_parameter, legend, panels, text
from bayesdtr.plots.draws import posterior_of
from bayesdtr.plots.histograms import corner, marginal
from bayesdtr.plots.landscape import chosen_columns
from bayesdtr.plots.surfaces import Names
from bayesdtr.regimes.optimum.result import Result
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.draws import interval_levels
from bayesdtr.runtime.errors import InputError
from bayesdtr.search.parameters import Choice, Parameter


def require_search(result: object) -> None:
    if not isinstance(result, Result):
        raise InputError(
            f"Expected the result of bd.optimize, grid_search or fit_msm; got {type(result).__name__}."
        )


def _optima(
    result: Result, names: Names
) -> tuple[dict[str, Parameter], dict[str, Floats], dict[str, float]]:
    """The chosen parameters, with their draws and recommended coordinates."""
    require_search(result)
    space, posterior = result.policy.space, posterior_of(result)
    chosen = [space.names[column] for column in chosen_columns(space.names, names)]
    return (
        {name: space.parameters[name] for name in chosen},
        {name: posterior[name].values.ravel() for name in chosen},
        dict(zip(space.names, space.points(result.regime)[0], strict=True)),
    )


def optimum(result: Result, parameters: Names = None, *, figure: Canvas | None = None) -> Canvas:
    """The posterior of each parameter of the best regime, over its whole range."""
    chosen, draws, best = _optima(result, parameters)
    figure, axes = panels(figure, len(chosen))
    for ax, (name, parameter) in zip(axes, chosen.items(), strict=True):
        marginal(ax, name, parameter, draws[name], ("Recommended", best[name]))
    figure.supylabel("Posterior probability", fontsize=axes[0].xaxis.label.get_fontsize())
    legend(figure)
    return figure


def pairs(result: Result, parameters: Names = None, *, figure: Canvas | None = None) -> Canvas:
    """The joint posterior of each pair of parameters, darker where it is more probable."""
    chosen, draws, best = _optima(result, parameters)
    return corner(chosen, draws, ("Recommended", best), figure)


def optimum_by_step(
    result: Result,
    parameters: Names = None,
    *,
    ci_prob: float = 0.95,
    figure: Canvas | None = None,
) -> Canvas:
    """The posterior of the optimum and of its apparent value, had the search stopped earlier."""
    chosen, levels = _optima(result, parameters)[0], interval_levels(ci_prob)
    if not result.steps:
        raise InputError("Only bd.optimize takes steps. For this result use bd.plots.optimum.")
    figure, axes = panels(figure, len(chosen) + 1)
    for ax, name in zip(axes, [*chosen, "apparent_value"], strict=True):
        draws = result.idata["by_step"][name].transpose(..., "step").values
        draws, parameter = draws.reshape(-1, len(result.steps)), chosen.get(name)
        if isinstance(parameter, Choice):
            for code, option in enumerate(parameter.options):
                ax.plot(result.steps, (draws == code).mean(axis=0), "o-", color=f"C{code + 1}")
                ax.lines[-1].set_label(text(f"Option {option}"))
            ax.set(ylabel=text(f"Probability of {name}", 22), ylim=(0, 1))
        else:
            median, lower, upper = np.quantile(draws, levels, axis=0)
            ax.vlines(result.steps, lower, upper, color="C0", label=f"{100 * ci_prob:g}% interval")
            ax.plot(result.steps, median, "o", color="C0", label="Median")
            if parameter:
                label_parameter(ax, "y", name, parameter)
        ax.set(xlabel="Steps", xticks=result.steps)
    axes[-1].set_ylabel("Apparent value\n(optimistic)")
    legend(figure)
    return figure

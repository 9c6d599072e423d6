"""A calibration, as a display and as a report."""

from typing import Any

import numpy as np
import pandas as pd

from bayesdtr import plots
from bayesdtr.calibration.result import Calibration
from bayesdtr.plots.calibration import MOST_PANELS
from bayesdtr.plots.histograms import MOST_PAIRED
from bayesdtr.report import wording
from bayesdtr.report.blocks import (
    Block,
    Bullets,
    Document,
    Facts,
    Paragraph,
    Table,
    attention,
    display,
)
from bayesdtr.report.emulators import emulator_facts, settings_facts
from bayesdtr.report.pictures import picture
from bayesdtr.report.wording import CI_PROB, INTERVAL, counted, number, percent, plain

_MOST_TARGET_ROWS = 60
_DESIGNS = {"sobol": "Sobol sequence", "latin_hypercube": "Latin hypercube"}


def calibration_html(result: Calibration) -> str:
    return display(_opening(result))


def calibration_document(result: Calibration) -> Document:
    settings = result.settings
    sections: dict[str, list[Block]] = {
        "Summary": _opening(result),
        "Fit to the targets": _fit(result),
        _sets(result): _parameters(result),
    }
    if outputs := result.scalar_outputs:
        caption = (
            "Outputs with no target, predicted by emulators for each set. An ICER is the ratio of "
            "the means of cost and effect, never the mean of their ratios."
        )
        sections["Decision outputs"] = [
            picture(
                "Variation over the sets that fit",
                caption,
                plots.decision_outputs,
                result,
                outputs[:MOST_PANELS],
            )
        ]
    stated = ("parameters", "targets", "versions", "budget", "acquisition", "design")
    sections["The search"] = _search(result)
    sections["Settings"] = [
        settings_facts({k: v for k, v in settings.items() if k not in stated}),
        Facts(settings["versions"], "Versions"),
    ]
    subtitle = (
        f"Model {settings['model']}: {counted(len(result.space), 'parameter')} and "
        f"{counted(len(settings['targets']), 'target')}."
    )
    return Document("Calibration report", subtitle, sections)


def _sets(result: Calibration) -> str:
    return "Posterior" if result.has_posterior else "Near-optimal sets"


def _range(result: Calibration) -> str:
    return INTERVAL if result.has_posterior else f"Central {CI_PROB:.0%}"


def _opening(result: Calibration) -> list[Block]:
    best = ", ".join(f"{name} = {plain(value)}" for name, value in result.best.items())
    loss = f"Its loss is {number(result.best_loss)} after {counted(len(result.runs), 'run')}"
    freedom = result.findings["degrees_of_freedom"]
    if not result.has_posterior:
        loss += ", as a distance from the targets"
    elif freedom > 0:
        loss += f": a deviance, which for a model that fits is about {freedom:,}"
    return [
        Bullets([best], "Best-fitting parameters", "answer"),
        Paragraph(f"{loss}.", "lead"),
        Table(["", "Best fit", "Mean", "SD", _range(result)], _summary_rows(result), _sets(result)),
        *attention(result.notices),
    ]


def _summary_rows(result: Calibration) -> list[list[str]]:
    options = {
        f"{name}={option}"
        for name, parameter in result.space.parameters.items()
        for option in getattr(parameter, "options", ())
    }
    return [
        [str(name), plain(bool(row["best"])), percent(row["mean"]), "", ""]
        if name in options
        else _summary_row(str(name), row)
        for name, row in result.summary(CI_PROB).iterrows()
    ]


def _summary_row(name: str, row: pd.Series) -> list[str]:
    _, interval = wording.estimate_and_interval(row["median"], row["lower"], row["upper"])
    width = row["upper"] - row["lower"]
    return [name, *(number(row[key], width) for key in ("best", "mean", "sd")), interval]


def _fit(result: Calibration) -> list[Block]:
    table, targets = result.fit(CI_PROB).reset_index(), result.settings["targets"]
    losses = table.groupby("target")["loss"].agg(["size", "sum"])
    totals = [
        [name, target["kind"], f"{losses.at[name, 'size']:,}", number(losses.at[name, "sum"], 1)]
        for name, target in targets.items()
    ]
    title = "Each value"
    if len(table) > _MOST_TARGET_ROWS:
        title = f"The {_MOST_TARGET_ROWS} worst-fitting of {len(table):,} values"
        table = table.nlargest(_MOST_TARGET_ROWS, "loss")
    header = ["Target", "Observed", "SE", "Best fit", f"Model, {_range(result).lower()}", "Loss"]
    return [
        picture(
            "Model against targets",
            "The model's range is for its expected output, as emulators predict it. A new "
            "measurement would scatter more widely. A target's SE includes any discrepancy.",
            plots.target_fit,
            result,
            list(targets)[:MOST_PANELS],
        ),
        *_residuals(result),
        Table(["Target", "Kind", "Values", "Loss"], totals, "Each target"),
        Table(header, [_fit_row(row, losses) for row in table.itertuples()], title),
    ]


def _residuals(result: Calibration) -> list[Block]:
    if not result.has_posterior:
        return []
    caption = "If the model fits, the best fit misses at most about 1 in 20 targets' intervals."
    targets = list(result.settings["targets"])[:MOST_PANELS]
    return [picture("Misfit", caption, plots.target_fit, result, targets, standardized=True)]


def _fit_row(row: Any, losses: pd.DataFrame) -> list[str]:
    scale = 10 * row.se if np.isfinite(row.se) else None
    place = getattr(row, "label", "") or row.position
    return [
        row.target if losses.at[row.target, "size"] == 1 else f"{row.target}[{place}]",
        *(number(value, scale) for value in (row.observed, row.se, row.best)),
        f"{number(row.lower, scale)} to {number(row.upper, scale)}",
        number(row.loss, 1),
    ]


def _parameters(result: Calibration) -> list[Block]:
    caption = "Axes show the part of each range that the sets occupy."
    if 1 < len(result.space) <= MOST_PAIRED:
        caption += " A narrow band or separate clumps mean that the targets cannot tell sets apart."
        drawn = picture("Parameters and their pairs", caption, plots.pairs, result)
    else:
        drawn = picture("Parameters", caption, plots.optimum, result)
    modes, ridges = result.modes, result.ridges
    found = (
        f"The sets form {counted(len(modes), 'mode')} and {counted(len(ridges), 'ridge')}: the "
        f"targets {'identify' if result.identifiable else 'do not identify'} the parameters."
    )
    blocks: list[Block] = [Paragraph(found), drawn]
    if len(modes) > 1:
        shown = modes.map(lambda x: number(x) if isinstance(x, float) else str(x))
        shown["mass"] = modes["mass"].map(percent)
        blocks.append(_numbered(shown, "Mode", "Separate modes"))
    if len(ridges):
        title = "Directions that the targets leave open, in shares of each range"
        blocks.append(_numbered(ridges.map(lambda x: number(x, 1)), "Ridge", title))
    return blocks


def _numbered(table: pd.DataFrame, noun: str, title: str) -> Table:
    """A column for each row of `table`, since those are few and the parameters can be many."""
    header = ["", *(f"{noun} {index + 1}" for index in range(len(table)))]
    return Table(header, [[str(name), *column] for name, column in table.items()], title)


def _search(result: Calibration) -> list[Block]:
    settings, runs = result.settings, result.runs
    purposes = runs["purpose"].value_counts(sort=False)
    design = settings["design"]
    facts = {
        "Budget": counted(settings["budget"], "run"),
        "Runs made": "; ".join(f"{name}: {count:,}" for name, count in purposes.items()),
        "Runs that failed": f"{(runs['error'] != '').sum():,}",
        "Initial design": f"{_DESIGNS.get(design['kind'], design['kind'])}, "
        f"{counted(design['points'], 'point')}",
        "Acquisition": settings["acquisition"],
    }
    return [
        Facts(facts | emulator_facts(settings["emulator"])),
        Facts(wording.parameter_ranges(settings["parameters"]), "Region searched"),
        picture(
            "Progress",
            "Runs that explore the sets that fit are not meant to lower the loss."
            + " The model is stochastic, so the lowest run owes something to luck."
            * settings["stochastic"],
            plots.progress,
            result,
        ),
    ]

"""What every result on regimes reports: paired contrasts, and support in the data."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from bayesdtr import plots
from bayesdtr.plots.limits import MOST_CURVES
from bayesdtr.plots.words import better, better_sign, capitalized, quantity, regime_words
from bayesdtr.regimes.bootstrap.evaluation import Evaluation, Reference, RegimeResult
from bayesdtr.regimes.history.stage import Dose, Known
from bayesdtr.regimes.optimum.result import Result
from bayesdtr.regimes.positivity.diagnostics import BALANCE_LIMIT, worst_imbalance
from bayesdtr.regimes.study.study import Study
from bayesdtr.report.blocks import Blocks, Facts, Heading, Paragraph, Picture, Table
from bayesdtr.report.wording import (
    CI_PROB,
    INTERVAL,
    MISSING,
    estimate_and_interval,
    number,
    percent,
    plain,
    summary_of,
)
from bayesdtr.runtime.arrays import Floats

BETTER, WORSE, UNCLEAR, SAME = "better", "worse", "no clear difference", "the same regime"


def value_lead(result: RegimeResult, draws: Floats, noun: str, standing: str) -> Paragraph:
    study, (median, interval) = result.about("study"), summary_of(draws)
    value = f"{capitalized(quantity(study))} under this {noun}: {median} ({INTERVAL} {interval})"
    return Paragraph(f"{value}; {better(study)}. {standing}", "lead")


def contrast_table(result: RegimeResult, reference: Reference, title: str) -> Table:
    """A row is named for the regime, or without a `reference` for the comparator."""
    table, pairs = result.contrasts(reference, CI_PROB), result.differences(reference)
    rows = []
    for row, ((name, other), draws) in zip(table.itertuples(), pairs.items(), strict=True):
        reading = UNCLEAR if draws.any() else SAME
        if row.lower > 0 or row.upper < 0:
            reading = BETTER if row.probability_better > 0.5 else WORSE
        rows.append(
            [
                regime_words(result, other if reference is None else name),
                *estimate_and_interval(row.median, row.lower, row.upper),
                percent(row.probability_better),
                MISSING if np.isnan(row.lower) else reading,
            ]
        )
    first = "Compared with" if reference is None else "Regime"
    header = [first, "Difference", INTERVAL, "Probability better", "Reading"]
    return Table(header, rows, f"{title} ({better_sign(result.about('study'))})")


def relative_table(result: RegimeResult, reference: Reference) -> Blocks:
    """The contrasts of a probability, on the other scales."""
    if not result.is_probability:
        return
    tables = [result.contrasts(reference, CI_PROB, scale=x) for x in ("ratio", "odds_ratio", "nnt")]
    ratios, odds, needed = (table[["median", "lower", "upper"]].to_numpy() for table in tables)
    rows = [
        [
            regime_words(result, other if reference is None else name),
            *(_ratio(*table[k]) for table in (ratios, odds)),
            _needed(*needed[k]),
        ]
        for k, (name, other) in enumerate(result.differences(reference))
    ]
    header = ["Compared with" if reference is None else "Regime", "Ratio", "Odds ratio"]
    against = f"each regime against {reference}" if reference else "this regime against each"
    title = f"Other scales: {against} ({INTERVAL}s)"
    yield Table([*header, "Number needed to treat"], rows, title)


def _ratio(*ends: float) -> str:
    return "{} ({} to {})".format(*("infinity" if np.isinf(x) else number(x, 1) for x in ends))


def _needed(median: float, lower: float, upper: float) -> str:
    """In Altman's (1998) form."""
    if not np.isfinite(median):
        return MISSING
    middle, *ends = (
        "infinity" if np.isinf(x) else f"{number(abs(x), x)} to {'benefit' if x > 0 else 'harm'}"
        for x in (median, lower, upper)
    )
    return f"{middle} ({(', through infinity, ' if lower > 0 > upper else '; ').join(ends)})"


def gains_picture(result: Result | Evaluation, title: str) -> Picture:
    caption = "An interval that crosses the dashed line is compatible with no difference."
    return Picture(title, lambda: plots.gains(result), caption)


def curves_picture(result: Result | Evaluation) -> Blocks:
    if "curves" in result.idata and result.idata["curves"].sizes["regime"] <= MOST_CURVES:
        caption = "Each band is a 95% interval at each time."
        yield Picture("Cumulative incidence", lambda: plots.curves(result), caption)


def diagnostics_section(noun: str, named: Mapping[str, xr.Dataset], study: Study | None) -> Blocks:
    """`named` holds `study.diagnose` for one regime at a time."""
    yield Heading("Diagnostics")
    measures = [_measures(diagnostics) for diagnostics in named.values()]
    rows = [[name, *each.values()] for name, each in zip(named, measures, strict=True)]
    if len(rows) == 1:
        yield Facts(measures[0], "Support in the data")
    else:
        yield Table([noun, *measures[0]], rows, "Support in the data")
    yield Paragraph(
        "Followers received what the regime gives at every decision, and have an outcome. "
        "Weighting makes them stand for everyone: the effective sample size is what they are then "
        "worth, and the mean weight should be near 1. A covariate is out of balance if its "
        f"standardized difference exceeds {BALANCE_LIMIT} after weighting, which chance alone can "
        "do among few.",
        "aside",
    )
    if any("mean_dose" in diagnostics for diagnostics in named.values()):
        yield Paragraph(
            "A patient follows a dose if theirs was within half a standard deviation of it, among "
            "similar patients. These weights describe the data, and do not enter the estimates.",
            "aside",
        )
    if study and not all(isinstance(stage.propensity, Known | Dose) for stage in study.stages):
        caption = (
            "Fitted probabilities of treatment. Where only one of the two groups appears, the data "
            "cannot compare the arms for such patients."
        )
        yield Picture("Overlap", lambda: plots.overlap(study), caption)


def model_check_section(result: RegimeResult) -> Blocks:
    if "model_check" not in result.idata:
        return
    table = result.model_check().reset_index()
    last = table["period"].max()
    shown = table[table["period"].isin(np.ceil(np.linspace(0, last, 5)))]
    rows = [
        [x.quantity, str(x.period), *(number(v, x.standard_error * 10) for v in x[3:])]
        for x in shown.itertuples()
    ]
    header = ["Quantity", "Stage or period", "Model", "Data", "Standard error of the difference"]
    yield Table(header, rows, "The model beside the data")
    yield Paragraph(
        "A regime's value is set beside its doubly robust estimate. Anything else is simulated "
        "under observed care, and set beside the data weighted for losses. A gap of more than "
        "three standard errors suggests a wrong model, but agreement does not prove it right.",
        "aside",
    )


def _measures(diagnostics: xr.Dataset) -> dict[str, str]:
    worst = worst_imbalance(diagnostics["imbalance"].transpose("stage", "covariate").values)
    return {
        "Followers": f"{diagnostics['followers'].item():,}",
        "Effective sample size": number(diagnostics["effective_sample_size"].item(), 100),
        "Largest weight": number(diagnostics["largest_weight"].item(), 1),
        "Mean weight": number(diagnostics["mean_weight"].item(), 1),
        "Covariates out of balance": f"{(worst > BALANCE_LIMIT).sum()} of {(worst >= 0).sum()}",
        "Weights truncated": f"{diagnostics['truncated'].item():,}",
        "Supported": plain(diagnostics["supported"].item()),
    }

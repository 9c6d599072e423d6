"""A result as text for a terminal."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

type Block = str | Table

_MEANINGS = (
    "value: the mean {outcome} under the recommended regime, corrected for having chosen it.\n"
    "gain: that value minus the comparator's. apparent_value: the estimated peak, which flatters it."
)


def describe(result: Any) -> Iterator[Block]:
    yield from _regime_search(result)


def _regime_search(result: Any) -> Iterator[Block]:
    outcome = result.about("study")["outcome"]
    yield "\n".join(["Recommended regime", *(f"  {rule}" for rule in result.rules)])
    if not result.has_intervals:
        yield f"Its estimated mean {outcome}: {result.about('estimate'):.5g}"
        return
    yield _posterior(result.summary())
    yield _MEANINGS.format(outcome=outcome)
    if len(result.steps) > 1:
        yield "Median (95% interval) as the search went on"
        yield _by_step({step: result.summary(step=step) for step in result.steps})


def _posterior(summary: pd.DataFrame) -> Table:
    rows = [
        [
            name,
            *_estimate(row),
            "" if math.isnan(row["mcse_median"]) else f"{row['mcse_median']:.2g}",
        ]
        for name, row in summary.iterrows()
    ]
    return _table(["", "median", "95% interval", "Monte Carlo error"], rows)


def _by_step(summaries: dict[int, pd.DataFrame]) -> Table:
    names = next(iter(summaries.values())).index
    rows = [
        [name, *("{} ({})".format(*_estimate(each.loc[name])) for each in summaries.values())]
        for name in names
    ]
    return _table(
        ["steps", *names],
        [list(x) for x in zip([f"+{s}" for s in summaries], *[r[1:] for r in rows], strict=True)],
    )


def _estimate(row: pd.Series) -> tuple[str, str]:
    return f"{row['median']:.4g}", f"{row['lower']:.4g} to {row['upper']:.4g}"


def _table(headers: list[str], rows: list[list[str]]) -> Table:
    """Cells are `Text`, so that users' labels are never read as markup, and fold when cramped."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, header in enumerate(headers):
        table.add_column(Text(header), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table

"""Paired differences in value, read in the study's direction."""

from collections.abc import Mapping

import numpy as np

from bayesdtr.report.blocks import Table
from bayesdtr.report.wording import CI_PROB, INTERVAL, MISSING, percent, summary_of
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.draws import interval_levels

BETTER, WORSE, UNCLEAR, SAME = "better", "worse", "no clear difference", "the same regime"


def _advantage(difference: Floats, direction: str) -> Floats:
    return difference if direction == "maximize" else -difference


def verdict(difference: Floats, direction: str) -> str:
    _, lower, upper = np.quantile(_advantage(difference, direction), interval_levels(CI_PROB))
    if np.isnan(lower):
        return MISSING
    if not np.any(difference):
        return SAME
    return BETTER if lower > 0 else WORSE if upper < 0 else UNCLEAR


def comparison_table(
    differences: Mapping[str, Floats], direction: str, first_column: str, title: str
) -> Table:
    rows = [
        [
            name,
            *summary_of(draws),
            percent((np.sign(_advantage(draws, direction)).mean() + 1) / 2),  # a tie counts half
            verdict(draws, direction),
        ]
        for name, draws in differences.items()
    ]
    favoured = "positive" if direction == "maximize" else "negative"
    header = [first_column, "Difference", INTERVAL, "Probability better", "Reading"]
    return Table(header, rows, f"{title} ({favoured} is better)")

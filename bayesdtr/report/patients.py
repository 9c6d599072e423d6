"""Who the patients were, what became of them, their balance, and what was imputed."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesdtr.plots.words import Description, labels_of
from bayesdtr.regimes.bootstrap.evaluation import RegimeResult
from bayesdtr.regimes.study.characteristics import FEWEST, as_frames
from bayesdtr.report.blocks import Blocks, Heading, Paragraph, Table
from bayesdtr.report.wording import MISSING, number, percent
from bayesdtr.runtime.result import BaseResult


def section(result: RegimeResult, most: int | None = None) -> Blocks:
    yield from tables(result)
    if "by_imputation" in result.idata.attrs and result.about("settings")["replicates"]:
        shares = result.imputation_variance()[:most]
        rows = [[str(name), number(sd, sd), percent(x)] for name, sd, x in shares.itertuples()]
        header = ["", "SD between imputations", "Share of the variance"]
        yield Table(header, rows, "What imputing adds to the uncertainty")


def tables(result: BaseResult) -> Blocks:
    if "characteristics" not in result.idata.attrs:  # stored by the first release
        return
    found = as_frames(result.about("characteristics"))
    yield Heading("Patients")
    yield _baseline(found["baseline"], found["follow_up"]["patients"])
    yield _follow_up(found["follow_up"], result.about("study")["outcome"])
    yield Paragraph(
        "Patients are grouped by the arm of their first decision, and are not weighted. Cells are "
        f"a mean (SD) or a count (share) of the recorded values, and are left out below {FEWEST}.",
        "aside",
    )
    if len(balance := found["balance"]):
        rows = [
            [covariate, str(stage), number(before, 1), number(after, 1)]
            for (stage, covariate), before, after in balance.itertuples()
        ]
        title = "Largest standardized difference between arms"
        yield Table(["Covariate", "Stage", "Before weighting", "After weighting"], rows, title)
    yield from _filled(result.about("study"))


def _cells(by_arm: pd.DataFrame, counts: str) -> Iterator[str]:
    """A row's, all with the same decimals."""
    scale = by_arm["sd"].max()
    for count, mean, sd in by_arm[[counts, "mean", "sd"]].to_numpy():
        if np.isnan(mean):
            yield MISSING
        elif np.isnan(count):
            yield f"{number(mean, scale)} ({number(sd, scale)})"
        else:
            yield f"{count:,.0f} ({mean:.1%})"


def _baseline(table: pd.DataFrame, sizes: pd.Series) -> Table:
    rows = [["Patients", *(f"{size:,.0f}" for size in sizes)]]
    for name, by_arm in table.groupby("covariate", sort=False):
        rows.append([str(name), *_cells(by_arm, "count")])
        if by_arm["missing"].any() and not by_arm["count"].notna().any():
            rows.append([f"{name}, not recorded", *(f"{x:,.0f}" for x in by_arm["missing"])])
    return Table(["", *sizes.index], rows, "Baseline characteristics")


def _follow_up(table: pd.DataFrame, outcome: str) -> Table:
    names = {"patients": "Patients", "lost": "Lost or censored", "events": "Events"}
    rows = [
        [name, *(number(x, 100) for x in table[key])]
        for key, name in (names | {"person_time": "Time at risk"}).items()
        if table[key].notna().any()
    ]
    if table["mean"].notna().any():
        rows.append([outcome, *_cells(table, "events")])
    return Table(["", *table.index], rows, "Outcomes and follow-up")


def _filled(study: Description) -> Blocks:
    missing = study.get("missing", {})
    how = {
        "carried_forward": "carried forward",
        "imputed": f"imputed {missing.get('imputations')} times",
    }
    rows = [
        [labels_of(study).term(name), f"{count:,}", words]
        for key, words in how.items()
        for name, count in missing.get(key, {}).items()
    ]
    if rows:
        yield Table(["Column", "Cells", "Filled by being"], rows, "Missing covariates")
    if missing.get("imputed"):
        yield Paragraph(
            "Estimates are means over the completed tables, and the replicates are spread over "
            "them. Balance and the other diagnostics describe the first.",
            "aside",
        )

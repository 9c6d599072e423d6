"""The values of regimes that were fixed beforehand, as a display and as a report."""

import json

from bayesdtr.regimes.evaluation import Evaluation
from bayesdtr.regimes.study import Study
from bayesdtr.regimes.surface import OBSERVED_CARE
from bayesdtr.report import studies, support, wording
from bayesdtr.report.blocks import Block, Document, Facts, Paragraph, Table, attention
from bayesdtr.report.comparisons import comparison_table
from bayesdtr.report.wording import INTERVAL
from bayesdtr.runtime.storage import library_versions

_MOST_IN_DISPLAY = 20
_MOST_IN_REPORT = 200


def evaluation_display(evaluation: Evaluation, most: int = _MOST_IN_DISPLAY) -> list[Block]:
    attrs, posterior = evaluation.idata.attrs, evaluation.idata["posterior"]
    rows = [
        [str(name), *wording.summary_of(draws.sel({dim: name}).values)]
        for draws, dim in [
            (posterior["value"], "regime"),
            (posterior["comparator_value"], "comparator"),
        ]
        for name in draws[dim].values[:most]
    ]
    title = f"Mean {attrs['outcome']} under each regime ({studies.better(attrs['direction'])})"
    count = posterior.sizes["regime"]
    omitted = f"Only the first {most} of {count:,} regimes are shown; summary() has all. "
    return [
        Table(["Regime", "Median", INTERVAL], rows, title),
        Paragraph(
            f"{omitted if count > most else ''}The intervals hold for regimes chosen without "
            "looking at these outcomes. The best of many looks better than it is.",
            "aside",
        ),
        _contrasts(evaluation, most),
        *attention(evaluation.notices),
    ]


def _contrasts(evaluation: Evaluation, most: int) -> Table:
    posterior = evaluation.idata["posterior"]
    comparators = posterior["comparator"].values.tolist()
    reference = OBSERVED_CARE if OBSERVED_CARE in comparators else comparators[0]
    gains = posterior["value"] - posterior["comparator_value"].sel(comparator=reference)
    return comparison_table(
        {str(name): gains.sel(regime=name).values for name in gains["regime"].values[:most]},
        evaluation.idata.attrs["direction"],
        "Regime",
        f"Each regime minus {reference}",
    )


def evaluation_document(evaluation: Evaluation, study: Study | None) -> Document:
    attrs = evaluation.idata.attrs
    estimator = json.loads(attrs["estimator"])
    described = studies.describe(study) if study else None
    settings = {"estimator": estimator} | {key: attrs[key] for key in ("replicates", "random_seed")}
    sections: dict[str, list[Block]] = {
        "Results": evaluation_display(evaluation, _MOST_IN_REPORT),
        "Estimand and assumptions": [
            studies.estimand(attrs["outcome"], estimator["name"]),
            studies.assumptions(described, estimator["name"]),
            *(studies.design(described, {}) if described else []),
        ],
        "Diagnostics": [_support_table(evaluation), support.EXPLANATION],
        "Settings": [
            Facts(wording.settings(settings)),
            Facts(library_versions(), "Versions when this report was written"),
        ],
    }
    outcome = f"Outcome: {attrs['outcome']} ({studies.better(attrs['direction'])})."
    subtitle = studies.headline(described) if described else outcome
    return Document("Values of treatment regimes", subtitle, sections)


def _support_table(evaluation: Evaluation) -> Table:
    diagnostics = evaluation.diagnostics
    measures = {
        str(name): support.measures(diagnostics.sel(regime=name))
        for name in diagnostics["regime"].values[:_MOST_IN_REPORT]
    }
    header = ["Regime", *next(iter(measures.values()))]
    rows = [[name, *each.values()] for name, each in measures.items()]
    return Table(header, rows, "Support in the data")

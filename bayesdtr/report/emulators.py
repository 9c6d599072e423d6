"""An emulator's settings and its fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from bayesdtr.emulators.emulator import Emulator
from bayesdtr.emulators.fit import EmulatorFit
from bayesdtr.plots.draws import along
from bayesdtr.report import wording
from bayesdtr.report.blocks import Block, Facts, Paragraph, Table, attention, display
from bayesdtr.report.wording import INTERVAL, MISSING, number, plain, summary_of
from bayesdtr.runtime.arrays import Floats

_KERNELS = {
    "matern52": "Matérn 5/2",
    "matern32": "Matérn 3/2",
    "squared_exponential": "squared exponential",
}
_INFERENCES = {"map": "posterior mode (MAP)", "mle": "maximum likelihood (empirical Bayes)"}


def emulator_html(emulator: Emulator) -> str:
    facts = Facts(emulator_facts(emulator.describe()))
    return display([Paragraph("Gaussian-process emulator", "lead"), facts])


def fit_html(fit: EmulatorFit) -> str:
    points = fit.idata["constant_data"].sizes["point"]
    title = f"Gaussian-process emulator fitted to {points:,} points in {', '.join(fit.names)}"
    facts = [Facts(emulator_facts(fit.emulator.describe()))] if fit.emulator else []
    return display([Paragraph(title, "lead"), *attention(fit.notices), *facts, *fit_blocks(fit)])


def emulator_facts(described: Mapping[str, Any]) -> dict[str, str]:
    """From `Emulator.describe`."""
    nuts = "NUTS, {chains} chains of {draws:,} draws".format(**described["nuts"])
    priors = [
        f"{name}: {'custom' if given == 'custom' else f'fixed at {plain(given)}'}"
        for name, given in described["priors"].items()
    ]
    return {
        "Kernel": _KERNELS.get(described["kernel"], described["kernel"]),
        "Noise": described["noise"],
        "Inference": _INFERENCES.get(described["inference"], nuts),
        "Priors": "; ".join([*priors, "otherwise the defaults"]) if priors else "the defaults",
    }


def settings_facts(settings: Mapping[str, Any]) -> Facts:
    """A result's settings, with its emulator's in words."""
    if "emulator" not in settings:
        return Facts(wording.settings(settings))
    described = settings["emulator"]
    worded = {name.lower(): fact for name, fact in emulator_facts(described).items()}
    if "nuts" in (described["inference"], settings.get("replicate_inference")):
        worded["nuts"] = described["nuts"]
    return Facts(wording.settings({**settings, "emulator": worded}))


def fit_blocks(fit: EmulatorFit) -> list[Block]:
    if not (draws := _hyperparameters(fit.idata)):
        return []
    title = "The emulator's hyperparameters"
    if "sample_stats" not in fit.idata:
        rows = [[name, number(row[0])] for name, row in draws.items()]
        return [Table(["", "Estimate"], rows, title)]
    diverging = fit.idata["sample_stats"]["diverging"]
    rows = [
        [name, *summary_of(row), *_convergence(row.reshape(diverging.shape))]
        for name, row in draws.items()
    ]
    return [
        Table(["", "Median", INTERVAL, "R-hat", "Effective draws"], rows, title),
        Paragraph(
            f"{int(diverging.sum()):,} of {diverging.size:,} draws diverged. R-hat should be at "
            "most 1.01.",
            "aside",
        ),
    ]


def _hyperparameters(idata: xr.DataTree) -> dict[str, Floats]:
    draws = {}
    for name, variable in idata["posterior"].data_vars.items() if "posterior" in idata else ():
        if variable.ndim == 2:
            draws[str(name)] = variable.values.ravel()
        elif variable.ndim == 3 and name != "noise_weights":  # a basis's weights say nothing alone
            draws |= {f"{name}[{k}]": row for k, row in along(variable, variable.dims[2]).items()}
    return draws


def _convergence(chains: Floats) -> tuple[str, str]:
    if not np.ptp(chains):
        return MISSING, MISSING
    rhat = float(array_stats.rhat(chains)) if len(chains) > 1 else np.nan
    return number(rhat, 0.1), number(float(array_stats.ess(chains)), 100)

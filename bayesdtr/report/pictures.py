"""Plots as images inside a page, in one style whatever the user's."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import arviz_plots  # noqa: F401 (registers its styles)
from matplotlib import style

from bayesdtr.report.blocks import Picture

_SIZES = ("axes.labelsize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize")
_STYLE: dict[str, Any] = dict.fromkeys(_SIZES, "medium") | {
    "font.size": 10,
    "axes.titlesize": 11,
    "figure.figsize": (6, 4.6),
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "bayesdtr",  # so that the same result gives the same page
}


def picture(
    title: str, caption: str, plot: Callable[..., Any], *args: Any, **options: Any
) -> Picture:
    image = io.BytesIO()
    with style.context(["default", "arviz-variat", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = plot(*args, **options)
        figure.savefig(image, format="svg", dpi=200, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    return Picture(source, figure.get_figwidth(), title, caption)

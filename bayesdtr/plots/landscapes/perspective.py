"""A surface over two parameters in three dimensions: still for print, or rotatable."""

import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex

from bayesdtr.plots.canvas import Canvas, Names, canvas, ink, label_parameter, text, thin_ticks
from bayesdtr.plots.landscapes.drawing import finish
from bayesdtr.plots.landscapes.landscape import View
from bayesdtr.plots.landscapes.sources import Source, check_estimator, landscape_of
from bayesdtr.regimes.estimators import EstimatorLike
from bayesdtr.runtime.arrays import Floats
from bayesdtr.runtime.errors import InputError
from bayesdtr.space.parameters import Choice, Parameter

if TYPE_CHECKING:
    import plotly.graph_objects as go


def _pair(source: Source, estimator: EstimatorLike | None, *part: Any) -> View:
    check_estimator(estimator, source)
    view = landscape_of(source, estimator).view(*part)
    if len(names := [name for name, _ in view.parameters]) != 2:
        raise InputError(
            f"A 3-D surface needs two parameters; got {names}. Choose two with parameters=[...], "
            "or use bd.plots.surface."
        )
    return view


def _dots(view: View) -> dict[str, Floats]:
    """Rows of (x, y, height), by name. Points off the plane are left out: they would float."""
    landscape, columns, dots = view.landscape, view.columns, {}
    evaluated, whole = landscape.evaluated, len(landscape.space) == 2
    if evaluated and (not landscape.height or (whole and not landscape.lattice)):
        dots["Evaluated"] = np.column_stack([evaluated.points[:, columns], evaluated.values])
    if landscape.height and landscape.best is not None:
        best = landscape.nearest(landscape.best)
        others = np.delete(range(len(view.anchor)), columns)
        if np.array_equal(best[others], view.anchor[others]):
            top = landscape.height(best[None])
            dots[landscape.best_name] = np.append(landscape.best[columns], top)[None]
    return dots


def surface_3d(
    source: Source,
    parameters: Names = None,
    *,
    at: Mapping[str, Any] | None = None,
    estimator: EstimatorLike | None = None,
    resolution: int | None = None,
    figure: Canvas | None = None,
) -> Canvas:
    """A still perspective view. Turn it with `figure.axes[0].view_init(elev, azim)`.

    Arguments are as for `surface`.

    Examples
    --------
    After the example of `bd.optimize`:

    >>> figure = bd.plots.surface_3d(result)
    """
    view, figure = _pair(source, estimator, parameters, at, resolution), canvas(figure)
    ax: Any = figure.add_subplot(projection="3d", computed_zorder=False)
    if sheet := view.plane(view.landscape):
        x, y, heights = sheet
        look = {"cmap": mpl.rcParams["image.cmap"], "rcount": len(y), "ccount": len(x)}
        ax.plot_surface(*np.meshgrid(x, y), heights, linewidth=0, antialiased=False, **look)
    for name, rows in _dots(view).items():
        look = {"s": 10} if name == "Evaluated" else {"s": 200, "marker": "*", "facecolor": "C1"}
        ax.scatter(*rows.T, label=name, depthshade=False, **{"facecolor": ink()} | look)
    for side, (name, parameter) in zip("xy", view.parameters, strict=True):
        label_parameter(ax, side, name, parameter)
        thin_ticks(getattr(ax, f"{side}axis"), parameter)
    ax.set(zlabel=text(view.landscape.quantity, 26), title=view.landscape.name)
    ax.tick_params(labelsize="small", pad=1)
    ax.xaxis.labelpad = ax.yaxis.labelpad = ax.zaxis.labelpad = 8
    ax.set_box_aspect(None, zoom=0.9)  # the layout does not count the labels of a 3-D axis
    return finish(view, figure)


def rotatable_surface(
    source: Source,
    parameters: Names = None,
    *,
    at: Mapping[str, Any] | None = None,
    estimator: EstimatorLike | None = None,
    resolution: int | None = None,
) -> "go.Figure":
    """A Plotly figure to turn with the mouse, in a notebook or in the page that its
    `write_html(path)` saves. Neither needs a network. Arguments are as for `surface`.

    Examples
    --------
    After the example of `bd.optimize`:

    >>> figure = bd.plots.rotatable_surface(result)
    """
    import plotly.graph_objects as go

    view, figure = _pair(source, estimator, parameters, at, resolution), go.Figure()
    landscape = view.landscape
    if sheet := view.plane(view.landscape):
        shades = mpl.colormaps.get_cmap(mpl.rcParams["image.cmap"])(np.linspace(0, 1, 16))
        x, y, heights = sheet
        figure.add_surface(
            x=x, y=y, z=heights, colorscale=[*map(to_hex, shades)], name=landscape.name
        )
    for name, rows in _dots(view).items():
        look = {"size": 3, "color": "#262626"} if name == "Evaluated" else {"color": to_hex("C1")}
        x, y, z = rows.T
        figure.add_scatter3d(x=x, y=y, z=z, mode="markers", marker=look, name=name)
    xaxis, yaxis = (_plotly_axis(*named) for named in view.parameters)
    return figure.update_layout(
        title={"text": landscape.name, "subtitle": {"text": _literal(view.note)}},
        scene={"xaxis": xaxis, "yaxis": yaxis, "zaxis": {"title": _in_scene(landscape.quantity)}},
        scene_aspectratio={"x": 1, "y": 1, "z": 0.7},
        scene_camera_eye={"x": -1.1, "y": -1.6, "z": 0.8},
        modebar_remove=["sendChartToCloud"],  # one click should not publish a study's results
        template="plotly_white",
        legend={"orientation": "h"},
        margin={"l": 0, "r": 0, "t": 60, "b": 0},
        height=600,
    )


def _literal(label: object) -> str:
    """Plotly reads tags in a label, and mathematics between dollar signs."""
    return html.escape(str(label), quote=False).replace("$", "&#36;")


def _in_scene(label: object) -> str:
    """A scene reads tags but not entities, so a zero-width space has to break the tags."""
    return str(label).replace("<", "<\N{ZERO WIDTH SPACE}")


def _plotly_axis(name: str, parameter: Parameter) -> dict[str, Any]:
    axis: dict[str, Any] = {"title": _in_scene(name)}
    if isinstance(parameter, Choice):
        labels = [_in_scene(option) for option in parameter.options]
        return axis | {"tickvals": list(range(parameter.levels)), "ticktext": labels}
    if getattr(parameter, "log", False):  # where Plotly would label 200 as a small 2
        labels = [f"{value:.3g}" for value in np.geomspace(parameter.low, parameter.high, 5)]
        return axis | {"type": "log", "tickvals": list(map(float, labels)), "ticktext": labels}
    return axis

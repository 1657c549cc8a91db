"""Figures of predictions over slices of the design space: surfaces, design windows and one-input sweeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from matdesign.data.columns import Column
from matdesign.data.training_set import TrainingSet
from matdesign.report.figures import base
from matdesign.report.figures.base import AMBER, BLUE, GREEN, ORANGE, PURPLE, defer_figure, wrap_label
from matdesign.report.figures.slices import SliceCanvas, format_center_value, is_among_nearest
from matdesign.report.numbers import format_percent
from matdesign.space.slices import SliceScan, SpaceSlice
from matdesign.utils.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LIMIT_STYLES = [(color, line_style) for line_style in ("--", ":", "-.") for color in (ORANGE, PURPLE, GREEN, AMBER)]
ZOOM_MARGIN = 0.2
PROBABILITY_LABEL = "chance of meeting every requirement (%)"


@defer_figure
def plot_kriged_surface(
    space_slice: SpaceSlice,
    output: Column,
    mean: FloatArray,
    sd: FloatArray,
    extrapolated: BoolArray,
    tested_inputs: FloatArray,
    observed: FloatArray,
) -> Figure:
    """Plot the kriging `mean` and `sd` of `output` as two contour maps or, over one input, as a line with a band.

    `mean`, `sd` and `extrapolated` are by feasible point; `tested_inputs` and `observed` are by specimen.
    """
    figure, axes = base.create_panels(len(space_slice.axes), size=(4.6, 3.6))
    panels = ((mean, "viridis", "mean"), (sd, "magma_r", "model error, sd"))
    for ax, (values, colormap, title) in zip(axes, panels, strict=False):
        canvas = SliceCanvas(ax, space_slice)
        handles: list[Artist] = []
        if canvas.is_line:
            low, high = space_slice.to_grid(mean - sd), space_slice.to_grid(mean + sd)
            handles += ax.plot(space_slice.ticks[0], space_slice.to_grid(mean), color=BLUE, label="mean")
            band: Any = ax.fill_between(space_slice.ticks[0], low, high, color=BLUE, alpha=0.2, lw=0, label="± 1 sd")
            handles.append(band)
            ax.set_ylabel(wrap_label(output.label))
        else:
            figure.colorbar(canvas.fill_contours(values, 7, cmap=colormap), ax=ax)
            ax.set_title(f"{wrap_label(output.label)}\n{title}")
        handles += canvas.mark_tested(tested_inputs, observed, any_age=bool(output.fresh))
        handles += canvas.mark_extrapolated(extrapolated)
        canvas.draw_labels()
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return figure


def _draw_window(
    canvas: SliceCanvas, scan: SliceScan, confidence: float, tested_inputs: FloatArray
) -> tuple[Any, list[Artist]]:
    """Draw a map of pass probability with requirement limits. Return its contours (None in 1-D) and legend handles."""
    from matplotlib.lines import Line2D

    contours = None
    if canvas.is_line:
        canvas.ax.plot(scan.space_slice.ticks[0], 100 * scan.space_slice.to_grid(scan.probability), color=BLUE)
        canvas.ax.set(ylabel=PROBABILITY_LABEL, ylim=(-3, 103))
    else:
        contours = canvas.fill_contours(100 * scan.probability, np.linspace(0, 100, 11), cmap="Blues")
    handles = canvas.mark_tested(tested_inputs, np.zeros(len(tested_inputs)))
    handles += canvas.mark_extrapolated(scan.extrapolated)
    lines = [(scan.probability, confidence, f"{format_percent(confidence)} chance", ("black", "-"))]
    for index, (source, gap) in enumerate(scan.gaps.items()):
        lines.append((gap, 0.0, f"expected limit of {source}", LIMIT_STYLES[index % len(LIMIT_STYLES)]))
    for values, level, name, (color, line_style) in lines:
        if canvas.draw_contour(values, level, color, line_style):
            handles.append(Line2D([], [], color=color, ls=line_style, lw=2, label=wrap_label(name, 50)))
    canvas.draw_labels()
    return contours, handles


def _zoom_to_feasible(axes: Sequence[Axes], slices: Sequence[SpaceSlice]) -> None:
    """Zoom all rectangular maps to the same limits around their feasible points, which may fill only a corner."""
    first = slices[0]
    if first.third_axis is not None or len(first.axes) < 2:
        return
    points = np.vstack([first.center, *(space_slice.inputs for space_slice in slices)])
    for axis, name in zip(first.axes, "xy", strict=True):
        if first.space.log_scale_min[axis]:
            continue
        low, high = getattr(axes[0], f"get_{name}lim")()
        margin = ZOOM_MARGIN * np.ptp(points[:, axis])
        limits = max(low, points[:, axis].min() - margin), min(high, points[:, axis].max() + margin)
        for ax in axes:
            ax.set(**{f"{name}lim": limits})


@defer_figure
def plot_design_window(scan: SliceScan, confidence: float, tested_inputs: FloatArray) -> Figure:
    """Plot the probability of meeting every requirement as one or two inputs vary, and mark the best mix."""
    figure, (ax,) = base.create_panels(1, size=(6.8, 4.8 + 0.1 * len(scan.gaps)))
    canvas = SliceCanvas(ax, scan.space_slice)
    contours, handles = _draw_window(canvas, scan, confidence, tested_inputs)
    _zoom_to_feasible([ax], [scan.space_slice])
    x, *rest = canvas.project_points(scan.space_slice.center[None])[0]
    if canvas.is_line:
        y = 100 * np.interp(x, canvas.project_points(scan.space_slice.inputs)[:, 0], scan.probability)
    else:
        y = rest[0]
    star = ax.scatter(x, y, 260, marker="*", facecolor="gold", edgecolor="black", zorder=4, clip_on=False)
    star.set_label("best mix")
    if contours:
        figure.colorbar(contours, ax=ax, label=PROBABILITY_LABEL)
    is_reached = scan.probability.max() >= confidence
    ax.set_title("Design window" if is_reached else f"No mix on this map reaches {format_percent(confidence)}")
    figure.legend(handles=[star, *handles], loc="outside lower center", ncols=2)
    return figure


@defer_figure
def plot_parallel_slices(
    scans: Sequence[SliceScan], varied_axis: int, confidence: float, tested_inputs: FloatArray
) -> Figure:
    """Plot side-by-side maps of the probability of meeting every requirement, one per value of a further input."""
    figure, axes = base.create_panels(len(scans), size=(3.5, 3.4))
    handles: dict[object, Artist] = {}
    for scan, ax in zip(scans, axes, strict=True):
        contours, panel_handles = _draw_window(SliceCanvas(ax, scan.space_slice), scan, confidence, tested_inputs)
        handles |= {handle.get_label(): handle for handle in panel_handles}
        ax.set_title(wrap_label(format_center_value(scan.space_slice, varied_axis)))
    _zoom_to_feasible(axes, [scan.space_slice for scan in scans])
    figure.colorbar(contours, ax=axes, label="chance (%)")
    figure.legend(handles=list(handles.values()), loc="outside lower center", ncols=min(3, len(axes)))
    return figure


def _draw_sweep(
    ax: Axes, space_slice: SpaceSlice, table: pd.DataFrame, output: Column, tested_x: FloatArray, observed: FloatArray
) -> None:
    """Draw one output's prediction and 90 % interval as a single input varies, with nearby measured results."""
    x = space_slice.inputs[:, space_slice.axes[0]]
    is_categorical = bool(space_slice.space.columns.inputs[space_slice.axes[0]].categories)
    mean, lower, upper = (table[f"{output.name}_{part}"] for part in ("predicted", "lower", "upper"))
    if output.scale != "pass_fail":
        draw_band = ax.vlines if is_categorical else ax.fill_between
        draw_band(x, lower, upper, color=BLUE, alpha=0.2, lw=8 if is_categorical else 0, label="90 % of specimens")
    ax.plot(x, mean, "s" if is_categorical else "-", color=BLUE, label="expected")
    ax.plot(tested_x, observed, "o", color="black", ms=2.5, label="measured nearby")
    if not is_categorical:
        extrapolated = table[output.get_extrapolation_flag(table)]
        SliceCanvas(ax, space_slice).mark_extrapolated(extrapolated.to_numpy())
    if output.scale == "log":
        ax.set_yscale("log")
        base.format_log_ticks(ax.yaxis)


@defer_figure
def plot_sweeps(data: TrainingSet, sweeps: Sequence[tuple[SpaceSlice, pd.DataFrame]]) -> Figure:
    """Plot a grid of response curves: each output's prediction (rows) as each input varies in turn (columns)."""
    outputs = data.columns.outputs
    figure = base.create_figure(max(5, 0.6 + 2.4 * len(sweeps)), 0.9 + 1.7 * len(outputs))
    grid = figure.subplots(len(outputs), len(sweeps), sharex="col", sharey="row", squeeze=False)
    base.limit_ticks(grid.flat)
    for axes, (space_slice, table) in zip(grid.T, sweeps, strict=True):
        input_index = space_slice.axes[0]
        for ax, output, observed in zip(axes, outputs, data.outputs.T, strict=True):
            is_measured = ~np.isnan(observed)
            tested_inputs, results = data.inputs[is_measured], observed[is_measured]
            is_nearby = is_among_nearest(space_slice, tested_inputs, any_age=bool(output.fresh))
            _draw_sweep(ax, space_slice, table, output, tested_inputs[is_nearby, input_index], results[is_nearby])
        base.label_input_axis(axes[-1], data.columns.inputs[input_index])
        SliceCanvas(axes[-1], space_slice).set_log_axes()
    for ax, output in zip(grid[:, 0], outputs, strict=True):
        ax.set_ylabel(wrap_label(output.label, 20))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


@defer_figure
def plot_response_surfaces(
    space_slice: SpaceSlice,
    outputs: Sequence[Column],
    means: FloatArray,
    extrapolated: BoolArray,
    tested_inputs: FloatArray,
) -> Figure:
    """Plot a contour map over two inputs for each output's predictions, of shape (feasible points, outputs)."""
    figure, axes = base.create_panels(len(outputs), size=(3.7, 2.9))
    for ax, output, values, mask in zip(axes, outputs, means.T, extrapolated.T, strict=True):
        canvas = SliceCanvas(ax, space_slice)
        figure.colorbar(canvas.fill_contours(values, 8, cmap="viridis"), ax=ax)
        handles = canvas.mark_tested(tested_inputs, any_age=bool(output.fresh)) + canvas.mark_extrapolated(mask)
        ax.set_title(wrap_label(output.label))
        canvas.draw_labels()
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    return figure

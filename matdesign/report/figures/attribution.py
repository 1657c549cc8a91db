"""Figures of SHAP values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from matdesign.data.columns import Column
from matdesign.data.text import SourceLines
from matdesign.report.figures import base
from matdesign.report.figures.base import BLUE, GRAY, ORANGE, SKY_BLUE, defer_figure, wrap_label
from matdesign.report.numbers import append_unit, format_number
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.units import format_unit_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_SHAP_INPUTS = 12
MAX_DEPENDENCE_PANELS = 4
SHAP_PANEL_TITLES = ("mean |SHAP value|", "SHAP value", "waterfall", "decision paths")


@dataclass(frozen=True)
class OutputShapValues:
    """The SHAP values of one output. A row's prediction is `base` plus the sum of its `values`."""

    features: FloatArray  # (rows, inputs)
    values: FloatArray  # (rows, inputs)
    base: float
    lines: SourceLines  # the source line of each row

    def collapse_other_inputs(self, order: Sequence[int]) -> FloatArray:
        """Return the SHAP values of the selected inputs, preceded by one column that sums any other inputs."""
        rest = np.delete(self.values, order, axis=1)
        others = [rest.sum(axis=1)] if rest.size else []
        return np.column_stack([*others, self.values[:, order]])


def _draw_waterfall(ax: Axes, values: FloatArray, base_value: float, color: str, offset: float, label: str) -> None:
    """Draw one row's SHAP `values` as cumulative bars that start at `base_value`, shifted vertically by `offset`."""
    ends, heights = base_value + np.cumsum(values), np.arange(len(values)) + offset
    ax.barh(heights, values, 0.36, left=ends - values, color=color, label=label)
    ax.plot(ends, heights, "|", color="black", ms=6)


def _draw_beeswarm(figure: Figure, ax: Axes, values: FloatArray, features: FloatArray, heights: IntArray) -> None:
    """Draw a dot for each SHAP value in `values` (rows, inputs), coloured by the input's value in `features`."""
    from matplotlib import colormaps
    from matplotlib.cm import ScalarMappable

    spans = np.ptp(features, axis=0)
    color_values = (features - features.min(axis=0)) / np.where(spans > 0, spans, 1)
    jitter = (np.arange(len(values))[:, None] * 0.618 % 1 - 0.5) * 0.6
    ax.scatter(values, heights + jitter, 12, colormaps["cividis"](color_values.ravel()), lw=0)
    ax.axvline(0, color=GRAY, lw=0.6)
    mappable = ScalarMappable(cmap="cividis")
    figure.colorbar(mappable, ax=ax, ticks=[0, 1], format=lambda tick, _: "high" if tick else "low", aspect=35)


def _draw_decision_paths(ax: Axes, values: FloatArray, base_value: float, color: str) -> None:
    """Draw a SHAP decision plot: a line for each sample, accumulating from the base value to its prediction."""
    from matplotlib.collections import LineCollection

    paths = base_value + np.cumsum(np.pad(values, ((0, 0), (1, 0))), axis=1)
    heights = np.arange(paths.shape[1]) - 0.5
    segments = [np.column_stack([path, heights]) for path in paths]
    ax.add_collection(LineCollection(segments, colors=color, linewidths=0.7, alpha=0.8))


@defer_figure
def plot_shap_summary(
    output: Column, inputs: Sequence[Column], training: OutputShapValues, held_out: OutputShapValues
) -> Figure:
    """Plot one output's SHAP values as bar, beeswarm, waterfall and decision panels, most important input on top."""
    order = np.argsort(np.abs(training.values).mean(axis=0), kind="stable")[-MAX_SHAP_INPUTS:].tolist()
    names = [base.truncate_label(inputs[index].name) for index in order]
    if len(order) < len(inputs):
        names.insert(0, "all others")
    figure = base.create_figure(11, 2.3 + 0.3 * len(names))
    bar_ax, swarm_ax, waterfall_ax, decision_ax = figure.subplots(1, 4, sharey=True, width_ratios=[2, 3, 3, 3])
    values = training.collapse_other_inputs(order)
    heights = np.arange(len(names))
    bar_ax.barh(heights, np.abs(values).mean(axis=0), color=BLUE)
    bar_ax.set(yticks=heights, yticklabels=names, ylim=(-0.6, len(names) - 0.4))
    _draw_beeswarm(figure, swarm_ax, values[:, -len(order) :], training.features[:, order], heights[-len(order) :])

    for rows, color, offset, kind in ((training, SKY_BLUE, 0.2, "training"), (held_out, ORANGE, -0.2, "held-out")):
        parts = rows.collapse_other_inputs(order)
        top_row = int(parts.sum(axis=1).argmax())
        prediction = append_unit(format_number(rows.base + parts[top_row].sum()), output.unit)
        label = f"{kind} rows; the highest is {rows.lines[np.array([top_row])].format_lines()}: {prediction}"
        _draw_waterfall(waterfall_ax, parts[top_row], rows.base, color, offset, label)
        _draw_decision_paths(decision_ax, parts, rows.base, color)
    waterfall_ax.use_sticky_edges = False
    decision_ax.autoscale_view(scaley=False)
    for ax, title in zip((bar_ax, swarm_ax, waterfall_ax, decision_ax), SHAP_PANEL_TITLES, strict=True):
        ax.set_xlabel(wrap_label(format_unit_label(title, output.unit), 28))
    base.limit_ticks([bar_ax, swarm_ax, waterfall_ax, decision_ax])
    figure.suptitle(wrap_label(output.label, 90))
    figure.legend(*waterfall_ax.get_legend_handles_labels(), loc="outside lower right", ncols=2)
    return figure


@defer_figure
def plot_shap_dependence(
    outputs: Sequence[Column], inputs: Sequence[Column], shap_values: Sequence[OutputShapValues]
) -> Figure:
    """Plot SHAP value against input value, with a row of panels for each output's most important inputs."""
    count = min(MAX_DEPENDENCE_PANELS, len(inputs))
    figure, axes = base.create_panels(count * len(outputs), size=(2.7, 1.9), n_columns=count)
    for row, (output, shap) in enumerate(zip(outputs, shap_values, strict=True)):
        ranking = np.argsort(-np.abs(shap.values).mean(axis=0), kind="stable")
        for ax, index in zip(axes[row * count : (row + 1) * count], ranking, strict=False):
            ax.plot(shap.features[:, index], shap.values[:, index], "o", color=BLUE, ms=3, alpha=0.7)
            base.label_input_axis(ax, inputs[index])
        axes[row * count].set_ylabel(wrap_label(f"SHAP of {output.label}", 22))
    return figure

"""Figures of model training: equation fronts, GMDH networks, learning curves and ensemble members."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from matdesign.data.columns import Column
from matdesign.report.figures import base
from matdesign.report.figures.base import BLUE, GRAY, ORANGE, defer_figure, wrap_label
from matdesign.results.models import FrontEquation
from matdesign.utils.arrays import FloatArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CURVE_METRICS = {"mse": "MSE", "mae": "MAE", "mape": "MAPE (%)", "msle": "MSLE", "log_cosh": "log-cosh", "r2": "R²"}


@defer_figure
def plot_equation_front(output: Column, front: Sequence[FrontEquation]) -> Figure:
    """Plot cross-validated RMSE against size for the candidate equations, and highlight the one that was chosen."""
    figure, (ax,) = base.create_panels(1, (5.0, 3.0))
    sizes = [equation["size"] for equation in front]
    errors = [equation["inner_rmse"] for equation in front]
    ax.step(sizes, list(accumulate(errors, min)), where="post", color=BLUE, linewidth=1)
    ax.scatter(sizes, errors, s=16, color=BLUE)
    (selected,) = (equation for equation in front if equation["chosen"])
    ax.scatter(selected["size"], selected["inner_rmse"], s=70, color=ORANGE, marker="D", zorder=3, label="chosen")
    ax.set(xlabel="size (numbers, names and operations)", ylabel="RMSE on inner held-out mixes")
    ax.set(title=wrap_label(output.label), ylim=(0, 1.1 * max(errors)))
    ax.legend()
    return figure


@defer_figure
def plot_gmdh_network(network: Mapping[str, Sequence[str]]) -> Figure:
    """Plot a GMDH network by layer. `network` maps each neuron to its parents, and each input to an empty list."""

    def get_neuron_layer_index(name: str) -> int:
        return 1 + max(map(get_neuron_layer_index, network[name]), default=-1)

    layer_count = 1 + max(map(get_neuron_layer_index, network))
    layers = [[name for name in network if get_neuron_layer_index(name) == level] for level in range(layer_count)]
    positions = {name: (x, (y + 0.5) / len(layer)) for x, layer in enumerate(layers) for y, name in enumerate(layer)}
    figure, (ax,) = base.create_panels(1, (1.9 * len(layers), 0.8 + 0.55 * len(layers[0])))
    for name, (x, y) in positions.items():
        for parent in network[name]:
            ax.plot(*zip(positions[parent], (x, y), strict=True), color=GRAY, linewidth=0.9)
        color = GRAY if x == 0 else ORANGE if x == len(layers) - 1 else BLUE
        box = {"boxstyle": "round,pad=0.45", "facecolor": "white", "edgecolor": color, "linewidth": 1.4}
        ax.text(x, y, wrap_label(name, 20), ha="center", va="center", bbox=box)
    ax.set(xlim=(-0.5, len(layers) - 0.5), ylim=(1, 0))
    ax.set_axis_off()
    return figure


@defer_figure
def plot_learning_curves(curves: pd.DataFrame, step_column: str) -> Figure:
    """Plot each metric, averaged over outputs, against training step, with a line per ensemble member and split."""
    figure, axes = base.create_panels(len(CURVE_METRICS), size=(3.3, 2.3))
    means = curves.groupby(["rows", step_column, "member"])[list(CURVE_METRICS)].mean()
    for (metric, title), ax in zip(CURVE_METRICS.items(), axes, strict=True):
        for rows, color in zip(means.index.unique("rows"), (BLUE, ORANGE), strict=False):
            lines = means.loc[rows, metric].unstack()
            ax.plot(lines.index, lines.to_numpy(), color=color, lw=0.8, alpha=0.7)[0].set_label(rows)
        ax.set(xlabel=step_column, title=title)
        if metric == "r2":
            ax.set_ylim(max(-1, ax.get_ylim()[0]), 1.02)
        elif (means[metric] > 0).any():
            ax.set_yscale("log")
            base.format_log_ticks(ax.yaxis)
    base.add_shared_legend(figure, axes[0])
    return figure


@defer_figure
def plot_member_fits(outputs: Sequence[Column], observed: FloatArray, members: FloatArray) -> Figure:
    """Plot each ensemble member's fitted values, of shape (members, rows, outputs), against the measured values."""
    figure, axes = base.create_panels(len(outputs))
    for index, (column, ax) in enumerate(zip(outputs, axes, strict=True)):
        measured, fitted = observed[:, index], members[..., index]
        ax.plot(np.tile(measured, len(fitted)), fitted.ravel(), ".", color=BLUE, alpha=0.4, ms=3, label="each member")
        ax.plot(measured, fitted.mean(axis=0), "o", color=ORANGE, ms=3, label="their mean")
        ax.axline((float(np.nanmean(measured)),) * 2, slope=1, color=GRAY, lw=0.8)
        ax.set(xlabel="measured", ylabel="fitted", title=wrap_label(column.label))
    base.add_shared_legend(figure, axes[0])
    return figure

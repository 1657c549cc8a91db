"""Figures of the table's columns, alone and in pairs, and of synthetic rows beside measured ones.

The histogram and matrix figures draw all their cells on one Axes, which stays fast with many columns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from matdesign.data.columns import Column
from matdesign.data.training_set import ORIGINS, TrainingSet
from matdesign.report.figures import base
from matdesign.report.figures.base import BLUE, COLORS, GRAY, SKY_BLUE, defer_figure, wrap_label
from matdesign.report.numbers import format_number
from matdesign.utils.arrays import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_SCATTER_POINTS = 300
MAX_LARGE_MARKERS = 100
HISTOGRAM_BINS = 12
HISTOGRAMS_PER_ROW = 6
MAX_PLOTTED_MIXES = 40
MAX_PLOTTED_ROWS = 4000


def _normalize_columns(frame: pd.DataFrame) -> FloatArray:
    """Scale each column's range to [0.08, 0.92], which leaves a margin in a unit cell."""
    return (0.08 + 0.84 * ((frame - frame.min()) / (frame.max() - frame.min()).replace(0, 1))).to_numpy()


def _draw_histogram(ax: Axes, values: FloatArray, left: float, bottom: float, height: float) -> None:
    """Draw a small histogram of normalized values inside one cell of a grid that shares a single Axes."""
    counts, edges = np.histogram(values[np.isfinite(values)], HISTOGRAM_BINS, (0.079, 0.921))
    ax.stairs(bottom + height * counts / counts.max(), left + edges, baseline=bottom, fill=True, color=SKY_BLUE)


def _create_matrix_axes(frame: pd.DataFrame, cell_size: float) -> tuple[Figure, Axes]:
    """Return a figure and its Axes, with a labelled cell of `cell_size` inches for each pair of columns."""
    size, names = frame.shape[1], [base.truncate_label(name) for name in frame]
    figure = base.create_figure(2.6 + cell_size * size, 1.8 + cell_size * size)
    ax = figure.add_subplot(xlim=(0, size), ylim=(0, size))
    ax.set_xticks(np.arange(size) + 0.5, names, rotation=40, ha="right")
    ax.set_yticks(np.arange(size)[::-1] + 0.5, names)
    return figure, ax


@defer_figure
def plot_histograms(frame: pd.DataFrame) -> Figure:
    """Plot a histogram of each column of the numeric `frame`, labelled with its minimum and maximum."""
    n_rows = math.ceil(frame.shape[1] / HISTOGRAMS_PER_ROW)
    width = min(HISTOGRAMS_PER_ROW, frame.shape[1])
    figure = base.create_figure(1.75 * width, 1.35 * n_rows, layout=None)
    ax = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(1 - n_rows, 1))
    ax.set_axis_off()
    for index, (name, values) in enumerate(zip(frame, _normalize_columns(frame).T, strict=True)):
        left, bottom = index % HISTOGRAMS_PER_ROW, -(index // HISTOGRAMS_PER_ROW)
        _draw_histogram(ax, values, left, bottom + 0.2, 0.58)
        ax.plot([left + 0.08, left + 0.92], [bottom + 0.2] * 2, color="black", lw=0.8)
        ax.text(left + 0.5, bottom + 0.85, base.truncate_label(name), ha="center", fontsize=8)
        ax.text(left + 0.08, bottom + 0.08, format_number(frame[name].min()), fontsize=7, color=GRAY)
        ax.text(left + 0.92, bottom + 0.08, format_number(frame[name].max()), fontsize=7, color=GRAY, ha="right")
    return figure


@defer_figure
def plot_correlations(correlation: pd.DataFrame) -> Figure:
    """Plot the square `correlation` matrix as an annotated heat map."""
    figure, ax = _create_matrix_axes(correlation, 0.4)
    cells = correlation.to_numpy()[::-1]
    figure.colorbar(ax.pcolormesh(cells, cmap="RdBu_r", vmin=-1, vmax=1), ax=ax, label="Pearson's r")
    for row, column in np.argwhere(np.isfinite(cells)):
        text_color = "white" if abs(cells[row, column]) > 0.6 else "black"
        text = f"{cells[row, column]:z.2f}"
        ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=7, color=text_color, in_layout=False)
    return figure


@defer_figure
def plot_scatter_matrix(frame: pd.DataFrame) -> Figure:
    """Plot each pair of columns of the numeric `frame`, with histograms on the diagonal. Long tables are subsampled."""
    figure, ax = _create_matrix_axes(frame, min(1, 9 / frame.shape[1]))
    size, scaled = frame.shape[1], _normalize_columns(frame)
    sample = scaled[:: 1 + len(frame) // MAX_SCATTER_POINTS]
    rows, columns = np.nonzero(~np.eye(size, dtype=bool))
    x, y = (sample[:, columns] + columns).ravel(), (sample[:, rows] + size - 1 - rows).ravel()
    ax.plot(x, y, ".", color=BLUE, ms=2.5 if len(sample) > MAX_LARGE_MARKERS else 5, mew=0, rasterized=True)
    for index, values in enumerate(scaled.T):
        _draw_histogram(ax, values, index, size - 1 - index, 0.9)
    ax.hlines(range(size + 1), 0, size, color=GRAY, lw=0.4)
    ax.vlines(range(size + 1), 0, size, color=GRAY, lw=0.4)
    return figure


def _get_origin_color(origin: str) -> str:
    """Return the plot colour for a row's origin: black if measured, else one for each augmentation method."""
    return "black" if origin == ORIGINS[0] else COLORS[ORIGINS.index(origin) - 1]


@defer_figure
def plot_synthetic_similarity(outputs: Sequence[Column], similarity: pd.DataFrame) -> Figure:
    """Plot the mean and standard deviation of each mix's synthetic rows against those of its measured rows."""
    figure = base.create_figure(6.8, 2.7 * len(outputs) + 0.5)
    grid = figure.subplots(len(outputs), 2, squeeze=False)
    for column, row in zip(outputs, grid, strict=True):
        output_rows = similarity[similarity["output"] == column.name]
        for ax, moment in zip(row, ("mean", "sd"), strict=True):
            measured, synthetic = f"measured_{moment}", f"made_{moment}"
            for origin, rows in output_rows.groupby("origin", sort=False):
                color = _get_origin_color(origin)
                ax.plot(rows[measured], rows[synthetic], "o", ms=4, alpha=0.7, color=color, label=origin)
            if output_rows[measured].notna().any():
                ax.axline((output_rows[measured].mean(),) * 2, slope=1, color=GRAY, lw=0.8)
            else:
                ax.text(0.5, 0.5, "no replicates were measured", ha="center", color=GRAY, transform=ax.transAxes)
            ax.set(xlabel=f"measured {moment}", ylabel=f"made {moment}", title=wrap_label(column.label))
    base.add_shared_legend(figure, grid[0, 0])
    return figure


@defer_figure
def plot_synthetic_rows(data: TrainingSet) -> Figure:
    """Plot the outputs of measured and synthetic training rows against the index of their nearest or parent mix."""
    figure, axes = base.create_panels(data.outputs.shape[1], size=(9, 2.2), n_columns=1)
    plotted_rows = np.flatnonzero(data.mix < MAX_PLOTTED_MIXES)
    origins = np.unique(data.origin)
    for column, ax, values in zip(data.columns.outputs, axes, data.outputs.T, strict=True):
        for offset, origin in zip(np.linspace(-0.25, 0.25, len(origins)), origins, strict=True):
            rows = plotted_rows[data.origin[plotted_rows] == origin]
            rows = rows[:: 1 + len(rows) // MAX_PLOTTED_ROWS]
            size, alpha = (5, 1.0) if origin == 0 else (3, 0.4)
            name, x = ORIGINS[origin], data.mix[rows] + offset
            ax.plot(x, values[rows], ".", color=_get_origin_color(name), label=name, ms=size, alpha=alpha)
        ax.set_ylabel(wrap_label(column.label, 24))
        ax.locator_params(axis="x", integer=True)
    axes[-1].set_xlabel("mix number")
    base.add_shared_legend(figure, axes[0])
    return figure


@defer_figure
def plot_normal_quantiles(outputs: Sequence[Column], deviations: dict[str, FloatArray]) -> Figure:
    """Plot a normal Q-Q plot of the replicates' standardized `deviations`, which are keyed by output name."""
    columns = [column for column in outputs if column.name in deviations]
    figure, axes = base.create_panels(len(columns), size=(3.3, 2.8))
    for column, ax in zip(columns, axes, strict=True):
        sorted_values = np.sort(deviations[column.name])
        quantiles = ndtri((np.arange(len(sorted_values)) + 0.5) / len(sorted_values))
        ax.plot(quantiles, sorted_values, "o", ms=3, color=BLUE)
        ax.axline((0, 0), slope=1, color=GRAY, lw=0.8)
        ax.set(xlabel="normal quantile", ylabel="deviation / sd", title=wrap_label(column.label))
    return figure

"""Figures that compare models' scores, and one model's predictions with the measurements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from matdesign.data.columns import Column
from matdesign.report.figures import base
from matdesign.report.figures.base import BLUE, COLORS, GRAY, ORANGE, defer_figure, wrap_label
from matdesign.report.numbers import format_percent
from matdesign.utils.arrays import FloatArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MARKERS = "osD^vP<>X*h"
CORRELATION_TICKS = (0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
BAR_TITLES = {"rmse": "RMSE", "obj": "OBJ", "u95": "U95"}
SUBSET_R2_LABEL = "R² on subsets, cut at −1"
MAX_INTERVAL_BARS = 200  # with more specimens, the bars would hide the points
MAX_VECTOR_POINTS = 2000  # with more specimens, the points are rasterized in the SVG
BAND_LINE_STYLES = ("--", ":", "-.")


def _get_series_style(index: int) -> Mapping[str, Any]:
    """Return the matplotlib colour and marker keywords for the model at `index`."""
    return {"color": COLORS[index % len(COLORS)], "marker": MARKERS[index % len(MARKERS)]}


@defer_figure
def plot_model_scores(outputs: Sequence[Column], leaderboard: pd.DataFrame, stability: pd.DataFrame) -> Figure:
    """Plot a comparison of the models for each output: held-out RMSE, OBJ and U95 errors, and R² on random subsets."""
    models = list(dict.fromkeys(stability["model"]))
    figure = base.create_figure(10, (0.75 + 0.24 * len(models)) * len(outputs) + 0.4)
    grid = figure.subplots(len(outputs), len(BAR_TITLES) + 1, sharey=True, squeeze=False)
    held_out = leaderboard.query("protocol == 'honest' and rows == 'held_out'")
    scores = held_out.set_index(["output", "metric", "model"]).sort_index()
    for column, (*bar_axes, subset_ax) in zip(outputs, grid, strict=True):
        for ax, metric in zip(bar_axes, BAR_TITLES, strict=True):
            by_model = scores.loc[column.name, metric].loc[models]
            ax.barh(range(len(models)), by_model["value"], color=BLUE, alpha=0.6)
            ax.hlines(range(len(models)), by_model["low"], by_model["high"], color="black", linewidth=1)
            ax.locator_params(axis="x", nbins=4)
        _draw_subset_scores(subset_ax, stability[stability["output"] == column.name], models)
        bar_axes[0].set_ylabel(wrap_label(column.label, 14))
    for ax, title in zip(grid[0], [*BAR_TITLES.values(), SUBSET_R2_LABEL], strict=True):
        ax.set_title(title)
    grid[0, 0].set(yticks=range(len(models)), yticklabels=models, ylim=(len(models) - 0.4, -0.6))
    return figure


def _draw_subset_scores(ax: Axes, subsets: pd.DataFrame, models: list[str]) -> None:
    """Draw a strip plot of each model's R² on subsets of the data, clipped at -1."""
    ax.plot(subsets["r2"].clip(lower=-1), subsets["model"].map(models.index), "o", color=ORANGE, ms=3, alpha=0.7)
    ax.locator_params(axis="x", nbins=4)


@defer_figure
def plot_stability(outputs: Sequence[Column], stability: pd.DataFrame, title: str) -> Figure:
    """Plot each model's R² on subsets of the rows. `stability` has the columns output, model and r2."""
    models = list(dict.fromkeys(stability["model"]))
    figure, axes = base.create_panels(len(outputs), size=(4.5, 1 + 0.2 * len(models)), title=title)
    for column, ax in zip(outputs, axes, strict=True):
        _draw_subset_scores(ax, stability[stability["output"] == column.name], models)
        ax.set(yticks=range(len(models)), yticklabels=models, ylim=(len(models) - 0.4, -0.6))
        ax.set(xlabel=SUBSET_R2_LABEL, title=wrap_label(column.label))
    return figure


def _compute_taylor_point(predictions: pd.DataFrame) -> tuple[float, float]:
    """Return (x, y) in a Taylor diagram: radius sd(predicted) / sd(observed), at the angle arccos(correlation)."""
    (variance, covariance), (_, predicted_variance) = np.cov(predictions["observed"], predictions["predicted"], ddof=0)
    if variance > 0:
        x = covariance / variance
        return x, np.sqrt(max(predicted_variance / variance - x**2, 0))
    return 0.0, 0.0


def _draw_taylor_grid(ax: Axes, max_radius: float) -> None:
    """Draw arcs of equal standard deviation, dotted arcs of equal centred RMSE, and rays of equal correlation."""
    arc, radii = np.linspace(0, np.pi, 91), [0.5, 1, max_radius]
    ax.plot(np.outer(np.cos(arc), radii), np.outer(np.sin(arc), radii), color=GRAY, lw=0.5)
    for radius in (0.25, 0.5, 0.75):
        arc_x, arc_y = 1 + radius * np.cos(arc), radius * np.sin(arc)
        ax.plot(arc_x, np.where(np.hypot(arc_x, arc_y) <= max_radius, arc_y, np.nan), ":", color=GRAY, lw=0.7)
    for r in CORRELATION_TICKS:
        x, y = max_radius * r, max_radius * np.sqrt(1 - r**2)
        ax.plot([0, x], [0, y], color=GRAY, lw=0.3)
        ax.text(1.02 * x, 1.02 * y, f"{r:g}", fontsize=7, color=GRAY)


@defer_figure
def plot_taylor_diagram(outputs: Sequence[Column], predictions: pd.DataFrame, title: str = "") -> Figure:
    """Plot a Taylor diagram for each output. `predictions` has the columns output, model, observed and predicted."""
    figure, axes = base.create_panels(len(outputs), size=(3.3, 3.4), title=title)
    # The panels have a fixed aspect ratio, so a long legend needs extra height.
    legend_rows = math.ceil((1 + predictions["model"].nunique()) / base.count_legend_columns(figure))
    figure.set_figheight(figure.get_figheight() + 0.2 * legend_rows)
    figure.set_layout_engine("compressed")
    for column, ax in zip(outputs, axes, strict=True):
        by_model = predictions[predictions["output"] == column.name].groupby("model", sort=False)
        points = {model: _compute_taylor_point(rows) for model, rows in by_model}
        max_radius = max([1.25, *(1.08 * np.hypot(*point) for point in points.values())])
        _draw_taylor_grid(ax, max_radius)
        ax.set_aspect("equal")  # errors are read as distances
        ax.plot(1, 0, "*", color="black", ms=10, clip_on=False, label="measured")
        for index, (model, (x, y)) in enumerate(points.items()):
            ax.plot(x, y, ls="", ms=6, clip_on=False, label=model, **_get_series_style(index))
        x_min = min([0, *(1.2 * x for x, _ in points.values())])
        ax.set(xlim=(x_min, 1.15 * max_radius), ylim=(0, 1.12 * max_radius))
        ax.set(xlabel="sd / measured sd", title=wrap_label(column.label))
    base.add_shared_legend(figure, axes[0])
    return figure


@defer_figure
def plot_r2_by_input_count(outputs: Sequence[Column], scores: pd.DataFrame) -> Figure:
    """Plot held-out R² against the number of inputs kept. `scores` has the columns output, model, n_inputs and r2."""
    figure, axes = base.create_panels(len(outputs), size=(3.3, 2.8))
    for column, ax in zip(outputs, axes, strict=True):
        for index, (model, rows) in enumerate(scores[scores["output"] == column.name].groupby("model", sort=False)):
            ax.plot(rows["n_inputs"], rows["r2"], label=model, **_get_series_style(index))
        ax.set(xlabel="inputs kept, at most", ylabel="R² on unseen mixes", title=wrap_label(column.label))
        ax.set_xticks(scores["n_inputs"].unique())
    base.add_shared_legend(figure, axes[0])
    return figure


def _draw_tolerance_bands(ax: Axes, limits: FloatArray, bands: Sequence[float], *, log_scale: bool) -> None:
    """Draw a pair of lines around the parity line for each relative error in `bands`."""
    for index, band in enumerate(bands):
        factors = np.array([1 - band, 1 + band])
        edges = limits[:, None] + np.log10(factors) if log_scale else limits[:, None] * factors
        lines = ax.plot(limits, edges, BAND_LINE_STYLES[index % len(BAND_LINE_STYLES)], color=GRAY, linewidth=0.7)
        lines[0].set_label(f"± {format_percent(band)}")


@defer_figure
def plot_parity(
    outputs: Sequence[Column], predictions: pd.DataFrame, r2: dict[str, float], bands: Sequence[float], title: str = ""
) -> Figure:
    """Plot predicted against measured values with relative error bands. `r2` has a key per output that has rows."""
    figure, axes = base.create_panels(len(outputs), title=title)
    for column, ax in zip(outputs, axes, strict=True):
        if column.name not in r2:
            ax.set_title(f"{wrap_label(column.label)}\nno rows")
            continue
        specimens = predictions[predictions["output"] == column.name]
        is_inside = specimens["observed"].between(specimens["lower"], specimens["upper"])
        show_bars = len(specimens) <= MAX_INTERVAL_BARS
        if show_bars:
            ax.vlines(specimens["observed"], specimens["lower"], specimens["upper"], color=BLUE, alpha=0.18, lw=1)
        for rows, color, marker, label in ((is_inside, BLUE, "o", "inside"), (~is_inside, ORANGE, "D", "outside")):
            x, y = specimens.loc[rows, ["observed", "predicted"]].to_numpy().T
            markers = ax.scatter(x, y, s=14 if show_bars else 5, color=color, marker=marker, lw=0)
            markers.set(label=f"{label} its 90 % interval", rasterized=len(specimens) > MAX_VECTOR_POINTS)
        values = specimens[["observed", "predicted"]].to_numpy()
        limits = np.array([values.min(), values.max()]) + np.array([-0.12, 0.12]) * (np.ptp(values) or 1)
        ax.plot(limits, limits, color=GRAY, linewidth=0.8)
        if column.scale != "pass_fail":
            _draw_tolerance_bands(ax, limits, bands, log_scale=column.scale == "log")
        ax.set(xlim=limits, ylim=limits, xlabel="measured", ylabel="predicted")
        ax.set_title(f"{wrap_label(column.label)}\nR² {r2[column.name]:.2f}")
    base.add_shared_legend(figure, axes[0])
    return figure


@defer_figure
def plot_by_sample(outputs: Sequence[Column], predictions: pd.DataFrame) -> Figure:
    """Plot each output's predictions and measurements by table row, beside a histogram of predicted / measured."""
    figure = base.create_figure(10, 2.1 * len(outputs) + 0.5)
    grid = figure.subplots(len(outputs), 2, width_ratios=[3, 1], squeeze=False)
    base.limit_ticks(grid.flat)
    for column, (series_ax, ratio_ax) in zip(outputs, grid, strict=True):
        rows = predictions[(predictions["output"] == column.name) & (predictions["repeat"] == 0)]
        x, size = rows["row"], 3.5 if len(rows) <= MAX_INTERVAL_BARS else 1.5
        series_ax.vlines(x, rows["lower"], rows["upper"], color=BLUE, alpha=0.25, lw=size / 2, label="90 % interval")
        series_ax.plot(x, rows["predicted"], "s", color=BLUE, ms=size, label="predicted")
        series_ax.plot(x, rows["observed"], "o", color=ORANGE, ms=size, label="measured")
        series_ax.set_ylabel(wrap_label(column.label, 24))
        linear_rows = 10 ** rows[["observed", "predicted"]] if column.scale == "log" else rows
        nonzero = linear_rows[linear_rows["observed"] != 0]
        ratio_ax.hist((nonzero["predicted"] / nonzero["observed"]).clip(0, 3), bins=20, color=BLUE)
        ratio_ax.set_ylabel("specimens")
        ratio_ax.locator_params(axis="y", integer=True)
        ratio_ax.axvline(1, color="black", linewidth=0.8)
    series_ax.set_xlabel("row")
    ratio_ax.set_xlabel("predicted / measured, cut at 3")
    base.add_shared_legend(figure, series_ax)
    return figure

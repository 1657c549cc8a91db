"""Figures of the Pareto front, of the cost of confidence, and of the posterior over mixes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from matdesign.data.columns import Column
from matdesign.report.figures import base
from matdesign.report.figures.base import BLUE, GRAY, GREEN, ORANGE, defer_figure, wrap_label
from matdesign.utils.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_OBJECTIVE_PAIRS = 9
N_TRACES = 4


class ParetoPlotData(NamedTuple):
    """The objective values that a Pareto plot shows, in the user's units."""

    front: FloatArray  # (mixes, objectives)
    best: FloatArray  # (objectives,)
    current: FloatArray | None
    tested: FloatArray  # (tested mixes, objectives), NaN where one was not measured
    is_compliant: BoolArray  # (tested mixes,) whether its measured results meet the requirements
    is_short: bool  # whether the front is too short to be a trade-off


@defer_figure
def plot_pareto_front(objectives: Sequence[Column], points: ParetoPlotData) -> Figure:
    """Plot the Pareto front and the tested, current and best mixes, with a panel for each pair of objectives."""
    pairs = list(combinations(range(len(objectives)), 2))[:MAX_OBJECTIVE_PAIRS]
    figure, axes = base.create_panels(len(pairs), size=(5.2, 3.8) if len(pairs) == 1 else (3.3, 3.2))
    for (first, second), ax in zip(pairs, axes, strict=True):
        pair = [first, second]
        compliant, others = (points.tested[rows][:, pair].T for rows in (points.is_compliant, ~points.is_compliant))
        ax.plot(*others, "o", mfc="none", mec=GRAY, mew=0.5, ms=3.5, label="other tested mixes")
        ax.plot(*compliant, "s", color=GREEN, ms=3.5, label="tested, and complies")
        ax.plot(*points.front[:, pair].T, "o", color=BLUE, ms=4, label="on the front")
        if points.current is not None:
            ax.plot(*points.current[pair], "D", color=ORANGE, mec="black", ms=7, label="current mix")
        ax.plot(*points.best[pair], "*", color="gold", mec="black", ms=13, label="recommended")
        ax.set(xlabel=wrap_label(objectives[first].label), ylabel=wrap_label(objectives[second].label))
    if points.is_short:
        figure.suptitle("The front is too short to be a trade-off")
    base.add_shared_legend(figure, axes[0])
    return figure


@defer_figure
def plot_confidence_cost(objective: Column, levels: FloatArray, values: FloatArray) -> Figure:
    """Plot the best attainable objective value against the required probability of passing, given as fractions."""
    figure, (ax,) = base.create_panels(1, size=(4.8, 2.6))
    ax.plot(100 * levels, values, "o-", color=BLUE)
    ax.set(xlabel="confidence asked for (%)", ylabel=wrap_label(objective.label))
    return figure


@defer_figure
def plot_posterior(inputs: Sequence[Column], draws: FloatArray, joint_mode: FloatArray) -> Figure:
    """Plot MCMC traces and a histogram for each mix input, from draws of shape (steps, chains, inputs)."""
    figure = base.create_figure(9, 1.5 * len(inputs) + 0.7)
    grid = figure.subplots(len(inputs), 2, width_ratios=[3, 1], sharey="row", squeeze=False)
    draws_by_input = np.moveaxis(draws, -1, 0)
    for column, values, mode, (trace_ax, histogram_ax) in zip(inputs, draws_by_input, joint_mode, grid, strict=True):
        trace_ax.plot(values[:, :N_TRACES], lw=0.5)
        bins = np.arange(len(column.categories) + 1) - 0.5 if column.categories else 30
        histogram_ax.hist(values.ravel(), bins, orientation="horizontal", color=BLUE, density=True)
        histogram_ax.axhline(mode, color=ORANGE, label="joint mode")
        histogram_ax.set_xticks([])
        trace_ax.set_ylabel(wrap_label(column.label, 18))
        if column.categories:
            trace_ax.set_yticks(range(len(column.categories)), column.categories)
    trace_ax.set_xlabel("step")
    base.add_shared_legend(figure, histogram_ax)
    return figure

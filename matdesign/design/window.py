"""Predictions over slices of the space, and polynomial fits to the edges of the window that passes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from matdesign.data.output_types import to_score_scale
from matdesign.design.problem import DesignProblem
from matdesign.models.numerics.device import to_array
from matdesign.pipeline.fitted import Pipeline
from matdesign.results.design import WindowBoundary, WindowEdge
from matdesign.space.base import DesignSpace
from matdesign.space.slices import SliceScan, SpaceSlice, rank_axes, select_default_axes, select_mixture_parts
from matdesign.utils.arrays import BoolArray, FloatArray

MAX_EDGE_DEGREE = 3
EDGE_FIT_TOLERANCE = 2e-4  # a lower degree is accepted if its error is within this fraction of the axis
PARALLEL_GRID_SIZE = 31
MAX_PARALLEL_SLICES = 6
SWEEP_POINT_COUNT = 41


def _fit_edge(x: FloatArray, y: FloatArray, span: float) -> WindowEdge | None:
    """Fit a polynomial of the least adequate degree to one edge of the passing region of a 2-D map; None if all NaN."""
    is_valid = ~np.isnan(y)
    if not is_valid.any():
        return None
    x, y = x[is_valid], y[is_valid]
    for degree in range(min(MAX_EDGE_DEGREE, len(x) - 1) + 1):
        curve = Polynomial.fit(x, y, degree).convert() if degree else Polynomial([y.mean()])
        errors = curve(x) - y
        if np.abs(errors).max() <= EDGE_FIT_TOLERANCE * span:
            break
    r2 = 1 - errors.var() / y.var() if np.ptp(y) > EDGE_FIT_TOLERANCE * span else 1.0
    coefficients = curve.coef.astype(float).tolist()
    return WindowEdge(coefficients=coefficients, r2=r2, largest_error=np.abs(errors).max(), valid=(x[0], x[-1]))


def _find_longest_run(mask: BoolArray) -> tuple[int, int]:
    """Return the first and last index of the longest run of True."""
    starts, ends = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    longest = (ends - starts).argmax()
    return int(starts[longest]), int(ends[longest]) - 1


def _find_zero_crossing(y: FloatArray, field: FloatArray, inside: int, outside: int) -> float:
    """Return the `y` at which `field` crosses 0 between indices `inside` and `outside`, by linear interpolation."""
    if np.isnan(field[outside]):
        return y[inside]
    return y[inside] + (y[outside] - y[inside]) * field[inside] / (field[inside] - field[outside])


def _find_window_end(y: FloatArray, fields: FloatArray, inside: int, outside: int) -> float:
    """Return the interpolated y at which a column of a 2-D map stops passing; NaN if it passes to the axis's end."""
    if not 0 <= outside < len(y):
        return np.nan
    crossings = [_find_zero_crossing(y, field, inside, outside) for field in fields if not field[outside] <= 0]
    return min(crossings, key=lambda position: abs(position - y[inside]))


def fit_boundary(x: FloatArray, y: FloatArray, fields: FloatArray) -> WindowBoundary | None:
    """Fit polynomials to the lower and upper edges of the 2-D region where all `fields` are <= 0; None if empty."""
    passing = np.asarray((fields <= 0).all(axis=0))
    if not passing.any():
        return None
    first, last = _find_longest_run(np.asarray(passing.any(axis=0)))
    lower_ends, upper_ends = [], []
    n_covered = 0
    for column in range(first, last + 1):
        low, high = _find_longest_run(passing[:, column])
        n_covered += high - low + 1
        lower_ends.append(_find_window_end(y, fields[..., column], low, low - 1))
        upper_ends.append(_find_window_end(y, fields[..., column], high, high + 1))
    return WindowBoundary(
        x_range=(x[first], x[last]),
        y_range=(y[0], y[-1]),
        lower=_fit_edge(x[first : last + 1], np.array(lower_ends), np.ptp(y)),
        upper=_fit_edge(x[first : last + 1], np.array(upper_ends), np.ptp(y)),
        whole=bool(n_covered == passing.sum()),
    )


def fit_scan_boundary(scan: SliceScan, shortfalls: Iterable[FloatArray]) -> WindowBoundary | None:
    """Fit polynomials to the edges of the part of a 2-D scan that passes and may be recommended; None if empty."""
    fields = [scan.space_slice.to_grid(np.where(scan.searchable, shortfall, np.nan)) for shortfall in shortfalls]
    return fit_boundary(scan.space_slice.ticks[0], scan.space_slice.ticks[1], np.array(fields))


def _rank_by_effect(pipeline: Pipeline, space: DesignSpace, center: FloatArray, outputs: Sequence[str]) -> list[int]:
    """Return the free numeric inputs in descending order of their effect on `outputs`."""
    is_selected = [column.name in outputs for column in pipeline.columns.outputs]
    std = np.nanstd(to_score_scale(pipeline.data, pipeline.data.outputs), axis=0)
    return rank_axes(space, center, lambda inputs: (pipeline.predict_scored_means(inputs) / std)[:, is_selected])


def choose_slice(
    pipeline: Pipeline,
    space: DesignSpace,
    center: FloatArray,
    outputs: Sequence[str],
    axis_names: Sequence[str],
    size: int,
) -> SpaceSlice:
    """Return a grid of mixes to plot, along the named inputs or, by default, those that most affect `outputs`.

    The default is ternary for a mixture. If no point of the grid is feasible, the slice holds only `center`.
    """
    ranked = [] if axis_names else _rank_by_effect(pipeline, space, center, outputs)
    if parts := select_mixture_parts(space, center, ranked):
        space_slice = SpaceSlice.build_ternary(space, center, parts, size)
    else:
        axes = list(map(space.columns.get_feature_index, axis_names)) or select_default_axes(space, ranked)
        space_slice = SpaceSlice.from_axes(space, center, axes, size)
    if space_slice.feasible_mask.any():
        return space_slice
    return SpaceSlice(space, center, (), (), center[None], np.ones(1, dtype=bool))


def build_parallel_slices(design: DesignProblem, space_slice: SpaceSlice) -> tuple[int, list[SpaceSlice]] | None:
    """Return the most influential input not on a 2-D grid of mixes, and that grid at several of its values; or None."""
    space, tested_inputs = design.space, design.pipeline.data.inputs
    ranked = [*_rank_by_effect(design.pipeline, space, space_slice.center, design.used_outputs), *space.levels]
    is_free = ~space.dependent_mask & (space.span > 0) & ~space_slice.adjusted_mask
    free_axes = [axis for axis in ranked if is_free[axis] and axis not in space_slice.axes]
    if len(space_slice.axes) < 2 or not free_axes:
        return None
    axis = free_axes[0]
    points = np.tile(space_slice.center, (3, 1))
    points[:, axis] = np.quantile(np.clip(tested_inputs[:, axis], space.low[axis], space.high[axis]), [0.1, 0.5, 0.9])
    levels = space.levels.get(axis)
    values = np.unique(space.round(points)[:, axis]) if levels is None else levels[:MAX_PARALLEL_SLICES]
    shifted = (_shift_slice(space, space_slice, axis, value) for value in values)
    slices = [parallel for parallel in shifted if parallel is not None and parallel.is_plottable]
    return (axis, slices) if len(slices) > 1 else None


def _shift_slice(space: DesignSpace, space_slice: SpaceSlice, axis: int, value: float) -> SpaceSlice | None:
    """Return a 2-D grid of mixes rebuilt with another input held at `value`; None if a ternary grid has no room."""
    is_fixed = np.arange(len(space_slice.center)) == axis
    fixed_space = replace(space, low=np.where(is_fixed, value, space.low), high=np.where(is_fixed, value, space.high))
    center = space.restore_equalities(np.where(is_fixed, value, space_slice.center)[None], [axis])[0]
    if space_slice.third_axis is None:
        return SpaceSlice.from_axes(fixed_space, center, space_slice.axes, PARALLEL_GRID_SIZE)
    parts = [*space_slice.axes, space_slice.third_axis]
    has_headroom = (center - space.low)[parts].sum() > 0
    return SpaceSlice.build_ternary(fixed_space, center, parts, PARALLEL_GRID_SIZE) if has_headroom else None


def build_surface_table(pipeline: Pipeline, inputs: FloatArray) -> pd.DataFrame:
    """Return each output's mean and `sd` at `inputs` (points, inputs). `sd` is the model's error, without noise."""
    fields = pipeline.columns.decode_features(inputs)
    for name, output in pipeline.predict(inputs[:, None]).items():
        fields[f"{name}_mean"] = to_array(output.compute_mean())[:, 0]
        fields[f"{name}_sd"] = to_array(output.compute_model_sd())[:, 0]
    return pd.DataFrame(fields | pipeline.flag_extrapolation(inputs))


def scan_slice(design: DesignProblem, space_slice: SpaceSlice) -> tuple[SliceScan, pd.DataFrame]:
    """Evaluate the requirements at each feasible mix of a grid. Return the results and a table of predictions."""
    requirements, inputs = design.requirements, space_slice.inputs
    assessment, extrapolated = requirements.assess(inputs), design.is_extrapolated(inputs)
    fields = design.space.columns.decode_features(inputs)
    for name, means in zip(requirements.outputs, design.pipeline.predict_means(inputs).T, strict=True):
        fields[f"{name}_predicted"] = means
    table = pd.DataFrame(fields | {"probability": assessment.probability, "extrapolated": extrapolated})
    gaps = dict(zip(design.spec.require, assessment.gap.T, strict=True))
    return SliceScan(space_slice, assessment.probability, gaps, extrapolated, design.is_supported(inputs)), table


def sweep_input(
    pipeline: Pipeline, space: DesignSpace, center: FloatArray, axis: int
) -> tuple[SpaceSlice, pd.DataFrame]:
    """Return mixes that vary one input of `center`, and their predictions. Others move only to keep equalities."""
    if (levels := space.levels.get(axis)) is not None:
        grid = np.where(np.arange(len(center)) == axis, levels[:, None], center)
        sweep = SpaceSlice(space, center, (axis,), (levels,), grid, space.constraints.is_feasible(grid))
    else:
        sweep = SpaceSlice.from_axes(space, center, [axis], SWEEP_POINT_COUNT)
    return sweep, pipeline.predict_table(sweep.inputs) if sweep.feasible_mask.any() else pd.DataFrame()

"""How far the inputs may move while a mix still passes: one at a time, and all together."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint, minimize
from scipy.special import ndtri

from matdesign.design.problem import DesignProblem
from matdesign.results.design import RangeStopReason
from matdesign.space.base import DesignSpace, remove_roundoff
from matdesign.space.build import drop_input_outliers
from matdesign.space.slices import list_numeric_axes
from matdesign.utils.arrays import BoolArray, FloatArray

TOLERANCE_SWEEP_POINTS = 201
N_BOX_PROBES, N_INITIAL_PROBES = 512, 64
TRUST_RADII = (0.2, 0.2, 0.15, 0.15, 0.1, 0.1, 0.05, 0.05, 0.03, 0.02, 0.01, 0.01)
BOX_SHRINK_FACTORS = (1, 0.98, 0.95, 0.9, 0.8, 0.65, 0.5, 0.3)
SLACK_PENALTY = 100
# The probability changes in steps of one draw, so finite differences span a wide fraction of each range.
BOX_GRADIENT_STEP = 0.01


def compute_input_tolerances(design: DesignProblem, center: FloatArray) -> pd.DataFrame:
    """Return how far each numeric input of a mix can move alone and still pass, and what stops it; NaN if it fails."""
    space, rows = design.space, []
    for axis in list_numeric_axes(space):
        values = _build_sweep_values(space, center, axis)
        points = space.restore_equalities(_build_axis_points(center, axis, values), [axis])
        is_allowed = space.contains(points) & design.is_supported(points)
        assessment = design.requirements.assess(np.where(is_allowed[:, None], points, center))
        passing = {
            "expected": (assessment.gap <= 0).all(axis=1),
            "confident": assessment.probability >= design.spec.confidence,
        }
        ends: dict[str, float] = {}
        stops: dict[str, RangeStopReason | None] = {}
        for kind, passes in passing.items():
            low, high = _find_passing_interval(center[axis], values, is_allowed & passes)
            below, above = points[values < low][::-1], points[values > high]
            for key, end, outer_points in ((f"{kind}_low", low, below), (f"{kind}_high", high, above)):
                ends[key] = end
                stops[f"{key}_stop"] = None if np.isnan(end) else _find_stop_reason(design, axis, end, outer_points)
        rows.append({"input": space.columns.inputs[axis].name, "value": center[axis], **ends, **stops})
    return pd.DataFrame(rows)


def _find_stop_reason(design: DesignProblem, axis: int, end: float, outer_points: FloatArray) -> RangeStopReason:
    """Return why an input's tolerance interval ends: its range, a constraint, no data, or a mix that would fail."""
    if not len(outer_points):
        # The space ends where the tested range does, unless the spec narrows or extends it.
        tested_values = drop_input_outliers(design.pipeline.data).inputs[:, axis]
        gap = min(abs(end - tested_values.min()), abs(end - tested_values.max()))
        return "untested" if gap < design.space.resolution[axis] else "range"
    next_point = outer_points[:1]
    if not design.space.contains(next_point)[0]:
        return "constraint"
    if design.is_near_failure(next_point)[0]:
        return "uncastable"
    return "fails" if design.is_supported(next_point)[0] else "untested"


def _build_axis_points(center: FloatArray, axis: int, values: FloatArray) -> FloatArray:
    """Return copies of a mix in which one input takes each of `values` in turn."""
    points = np.tile(center, (len(values), 1))
    points[:, axis] = values
    return points


def _build_sweep_values(space: DesignSpace, center: FloatArray, axis: int) -> FloatArray:
    """Return the sorted values at which to sweep one input, on its steps, including the mix's own and tiny doses."""
    points = _build_axis_points(center, axis, space.compute_ticks(axis, TOLERANCE_SWEEP_POINTS))
    clipped = replace(space, min_dose=np.zeros_like(space.min_dose)).clip_points(points)
    return np.unique(np.append(space.round(clipped)[:, axis], center[axis]))


def _find_passing_interval(value: float, values: FloatArray, passes: BoolArray) -> tuple[float, float]:
    """Return the ends of the run of passing `values` that contains `value`, or NaNs if `value` fails."""
    is_value = values == value
    if not passes[is_value].all():
        return np.nan, np.nan
    n_failures_before = np.cumsum(~passes)
    run = values[passes & (n_failures_before == n_failures_before[is_value])]
    return run[0], run[-1]


class ToleranceBoxSearch:
    """Finds the largest box of passing mixes by sequential linearization in a trust region.

    A box has shape (2, free inputs), in fractions of each range. Probes are points in fractions of a box.
    """

    def __init__(self, design: DesignProblem, center: FloatArray) -> None:
        """Choose which inputs of the central mix vary in the tolerance box, and which are solved from equalities."""
        space = design.space
        self.design, self.center, self.balance_mask = design, center, space.select_balance_inputs(center)
        is_omitted = space.constraints.switchable_mask & (center == 0)
        self.free_mask: BoolArray = space.adjustable_mask & ~self.balance_mask & ~is_omitted
        self.low, self.span = space.low[self.free_mask], space.span[self.free_mask]

    def to_mixes(self, fractions: FloatArray) -> FloatArray:
        """Map `fractions` of the free inputs' ranges to mixes, with the equalities solved."""
        points = np.tile(self.center, (len(fractions), 1))
        points[:, self.free_mask] = self.low + fractions * self.span
        return self.design.space.solve_balance_inputs(points, self.balance_mask)

    def _compute_min_slack(self, fractions: FloatArray) -> FloatArray:
        """Return each point's slack on its tightest limit, which is negative where the mix is not acceptable."""
        return self.compute_slacks(self.to_mixes(fractions)).min(axis=1)

    def is_feasible(self, fractions: FloatArray) -> bool:
        """Return whether all the given points are feasible, within the tested region and likely enough to pass."""
        chunks = np.split(fractions, [N_INITIAL_PROBES])  # a box that is too large usually fails in the first chunk
        return all(self._compute_min_slack(chunk).min() >= 0 for chunk in chunks if len(chunk))

    def compute_slacks(self, points: FloatArray) -> FloatArray:
        """Return each mix's slack on the pass probability, the tested region and each constraint; >= 0 is met."""
        design, space = self.design, self.design.space
        features = space.columns.compute_features(points)
        is_defined = np.isfinite(features).all(axis=1, keepdims=True)
        probability = design.requirements.assess(np.where(is_defined, points, self.center)).probability
        parts = [(ndtri(np.clip(probability, 1e-4, 1 - 1e-4)) - ndtri(min(design.spec.confidence, 1 - 1e-4))) / 4]
        parts.append(-design.compute_excess(points))
        bound_distances = np.minimum(points - space.low, space.high - points)
        parts += [bound_distances[:, index] / space.span[index] for index in np.flatnonzero(self.balance_mask)]
        if space.constraints.sources:
            gaps, is_equality = space.constraints.compute_gaps(points)
            scales = np.abs(space.constraints.compute_gaps(design.pipeline.data.inputs)[0]).max(axis=0)
            parts += list((1e-9 - gaps / np.where(scales > 0, scales, 1))[:, ~is_equality].T)
        return np.column_stack(parts)

    def grow_box(self, midpoint: FloatArray, probes: FloatArray) -> FloatArray:
        """Grow a box of input ranges in which mixes pass, by trust-region steps on its tightest sample points."""
        box = np.clip(midpoint + np.array([[-0.05], [0.05]]), 0, 1)
        is_active = np.zeros(len(probes), dtype=bool)
        for iteration, radius in enumerate(TRUST_RADII):
            if iteration % 2 == 0:
                slack = self._compute_min_slack(_scale_to_box(probes, box))
                is_active[np.argsort(np.where(is_active, np.inf, slack))[: 4 + len(midpoint)]] = True
            box = self._maximize_volume(box, probes[is_active], radius)
        return box

    def _linearize_slacks(self, box: FloatArray, probes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each sample point's slack on each limit, and its gradient in the box's lower, then upper, bounds."""
        size, fractions = box.shape[1], _scale_to_box(probes, box)
        deltas = np.where(fractions < 0.5, BOX_GRADIENT_STEP, -BOX_GRADIENT_STEP)  # inward, to stay in range
        perturbed = fractions[:, None] + deltas[:, None] * np.vstack([np.zeros(size), np.eye(size)])
        slack = self.compute_slacks(self.to_mixes(perturbed.reshape(-1, size))).reshape(len(probes), size + 1, -1)
        by_input = (slack[:, 1:] - slack[:, :1]) / deltas[..., None]
        slopes = np.concatenate([by_input * (1 - probes[..., None]), by_input * probes[..., None]], axis=1)
        return slack[:, 0].ravel(), slopes.swapaxes(1, 2).reshape(-1, 2 * size)

    def _maximize_volume(self, box: FloatArray, probes: FloatArray, radius: float) -> FloatArray:
        """Return the largest box within the trust radius whose sample points meet the linearized limits."""
        size, start = box.shape[1], box.ravel()
        slack, slopes = self._linearize_slacks(box, probes)

        def compute_objective(variables: FloatArray) -> tuple[float, FloatArray]:
            """Return minus the box's mean log width, plus a penalty on the slack variable, and the gradient."""
            widths = np.maximum(variables[size:-1] - variables[:size], 0) + 1e-3
            slope = np.concatenate([1 / widths, -1 / widths, [SLACK_PENALTY * size]]) / size
            return -np.log(widths).mean() + SLACK_PENALTY * variables[-1], slope

        limits = [
            LinearConstraint(np.column_stack([slopes, np.ones(len(slack))]), slopes @ start - slack),
            LinearConstraint(np.hstack([-np.eye(size), np.eye(size), np.zeros((size, 1))]), 0),
        ]
        bounds = [*zip(np.maximum(start - radius, 0), np.minimum(start + radius, 1), strict=True), (0, None)]
        initial = np.append(start, max(0, -slack.min()))
        solution = minimize(compute_objective, initial, jac=True, method="SLSQP", bounds=bounds, constraints=limits).x
        return np.sort(solution[:-1].reshape(2, size), axis=0)

    def round_to_steps(self, box: FloatArray) -> FloatArray:
        """Return `box` with its ends rounded inward to each input's steps."""
        space = self.design.space
        origin, step = space.origin[self.free_mask], space.resolution[self.free_mask]
        counts = (self.low + box * self.span - origin) / step
        first, last = np.ceil(counts[0] - 1e-6), np.floor(counts[1] + 1e-6)
        counts = np.where(first <= last, [first, last], counts.mean(axis=0).round())
        return (origin + counts * step - self.low) / self.span


def find_largest_box(design: DesignProblem, candidates: FloatArray, rng: np.random.Generator) -> pd.DataFrame | None:
    """Return the widest ranges over which all inputs can vary together while every sampled mix passes, or None.

    The box grows from the one of `candidates` (mixes, inputs) with most slack. One input balances each equality, and
    its range follows from the others'.
    """
    initial_search = ToleranceBoxSearch(design, candidates[0])
    center = candidates[initial_search.compute_slacks(candidates).min(axis=1).argmax()]
    search = ToleranceBoxSearch(design, center)
    size = int(search.free_mask.sum())
    if not size:
        return None
    probes = _sample_box_probes(size, rng)
    midpoint = (center[search.free_mask] - search.low) / search.span
    box = search.grow_box(midpoint, probes)
    # Growth used linearized slacks at a few probes, so shrink the box until every probe passes.
    for anchor in (box.mean(axis=0), midpoint):
        for factor in BOX_SHRINK_FACTORS:
            fractions = _scale_to_box(probes, search.round_to_steps(anchor + factor * (box - anchor)))
            if search.is_feasible(fractions) and design.space.contains(mixes := search.to_mixes(fractions)).all():
                return _build_box_table(design, mixes, search.balance_mask)
    return None


def _sample_box_probes(size: int, rng: np.random.Generator) -> FloatArray:
    """Return distinct points in the unit cube of `size` dimensions: half at corners, the rest on faces or inside."""
    points = rng.random((N_BOX_PROBES, size))
    on_edge = rng.random(points.shape) < np.where(np.arange(N_BOX_PROBES) % 2, 1, rng.random(N_BOX_PROBES))[:, None]
    return np.unique(np.where(on_edge, points.round(), points), axis=0)


def _scale_to_box(probes: FloatArray, box: FloatArray) -> FloatArray:
    """Map sample points from the unit cube into a box of input ranges."""
    return box[0] + probes * (box[1] - box[0])


def _build_box_table(design: DesignProblem, mixes: FloatArray, balance_mask: BoolArray) -> pd.DataFrame:
    """Return a table of each numeric input's range over the mixes, and whether it is solved from an equality."""
    space = design.space
    low, high = remove_roundoff(np.array([mixes.min(axis=0), mixes.max(axis=0)]), space.magnitude)
    axes = list_numeric_axes(space)
    names = [space.columns.inputs[axis].name for axis in axes]
    return pd.DataFrame({"input": names, "low": low[axes], "high": high[axes], "balance": balance_mask[axes]})

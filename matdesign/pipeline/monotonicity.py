"""Enforce that a predicted output is monotonic in an input.

A line is one mix with that input varied from knot to knot. Arrays of lines have shape (lines, knots, outputs).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from matdesign.data.training_set import rank_unique_rows
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.serialization import stored_as

# Extra knots beyond each end of the tested range, as fractions of it. Beyond the last, the response is constant.
OUTER_KNOT_OFFSETS = np.array([0.15, 0.5, 1.5, 5])
FLAT_RISE_TOLERANCE = 1e-9  # a rise below this fraction of the value is roundoff

MeanFunction = Callable[[FloatArray], FloatArray]  # (rows, inputs) to (rows, outputs)


@stored_as("input", "sign", "knots", "straight")
@dataclass(frozen=True)
class MonotonicConstraint:
    """The constraint that an output increases (`sign` 1) or decreases (-1) with one input, enforced at `knots`."""

    input: int
    sign: int
    knots: tuple[float, ...]
    # Linear interpolation between the knots is monotonic everywhere, for any model. Following the model's own curve
    # suits a smooth model, whose predictions are then unchanged where they are already monotonic.
    is_piecewise_linear: bool

    def enforce_monotonicity(self, means: MeanFunction) -> MeanFunction:
        """Wrap a mean-prediction function so that it only rises, or only falls, with the constrained input."""
        interpolate = self._interpolate_linearly if self.is_piecewise_linear else self._interpolate_along_model

        def predict_negated_if_decreasing(inputs: FloatArray) -> FloatArray:
            return self.sign * means(inputs)

        return lambda inputs: self.sign * interpolate(predict_negated_if_decreasing, inputs)

    def _build_knot_lines(self, inputs: FloatArray, knots: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return a sweep of the constrained input over the knots for each distinct mix, and each row's sweep index."""
        other_inputs = np.delete(inputs, self.input, axis=1)
        line = rank_unique_rows(other_inputs) if other_inputs.size else np.zeros(len(inputs), dtype=np.int64)
        first_rows = np.unique(line, return_index=True)[1]
        points = np.repeat(inputs[first_rows, None], len(knots), axis=1)
        points[..., self.input] = knots
        return points.reshape(-1, inputs.shape[1]), line

    def _interpolate_linearly(self, signed_means: MeanFunction, inputs: FloatArray) -> FloatArray:
        """Return predictions made non-decreasing at the knots of the constrained input, and linear between them."""
        positions, inner_knots = inputs[:, self.input], np.array(self.knots)
        offsets = np.ptp(inner_knots) * OUTER_KNOT_OFFSETS
        below = inner_knots[0] - offsets[::-1] if positions.min() < inner_knots[0] else np.empty(0)
        above = inner_knots[-1] + offsets if positions.max() > inner_knots[-1] else np.empty(0)
        knots = np.concatenate([below, inner_knots, above])
        points, line = self._build_knot_lines(inputs, knots)
        knot_values = signed_means(points).reshape(line.max() + 1, len(knots), -1)
        knot_values = np.where(np.isfinite(knot_values), knot_values, np.nan)  # a derived input may be undefined there
        monotone = _make_monotone_outward(*np.split(knot_values, [len(below), len(below) + len(inner_knots)], axis=1))
        left, fraction = _locate_knot_interval(knots, positions)
        return _interpolate_clipped(monotone[line, left], monotone[line, left + 1], fraction[:, None])

    def _interpolate_along_model(self, signed_means: MeanFunction, inputs: FloatArray) -> FloatArray:
        """Return predictions made non-decreasing at the knots, following the model's own curve between them."""
        positions, knots = inputs[:, self.input], np.array(self.knots)
        points, line = self._build_knot_lines(inputs, knots)
        values, knot_values = np.split(signed_means(np.vstack([inputs, points])), [len(inputs)])
        knot_values = knot_values.reshape(line.max() + 1, len(knots), -1)[line]  # now a line for each row
        knot_values = np.where(np.isfinite(knot_values), knot_values, values[:, None])
        monotone = _make_monotone(knot_values)

        rows = np.arange(len(inputs))
        left, fraction = _locate_knot_interval(knots, positions)
        rise_fraction = _compute_rise_fraction(values, knot_values[rows, left], knot_values[rows, left + 1], fraction)
        inside = _interpolate_clipped(monotone[rows, left], monotone[rows, left + 1], rise_fraction)
        # Beyond the knots the model is followed only where it is monotonic.
        below = monotone[:, 0] + np.minimum(values - knot_values[:, 0], 0)
        above = monotone[:, -1] + np.maximum(values - knot_values[:, -1], 0)
        return np.select([positions[:, None] < knots[0], positions[:, None] > knots[-1]], [below, above], inside)


def _locate_knot_interval(knots: FloatArray, positions: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the index of the knot to the left of each position, and the fraction of the way to the next knot."""
    left = np.clip(np.searchsorted(knots, positions) - 1, 0, len(knots) - 2)
    return left, (positions - knots[left]) / np.diff(knots)[left]


def _interpolate_clipped(start: FloatArray, end: FloatArray, fraction: FloatArray) -> FloatArray:
    """Interpolate linearly from `start` to `end`, with `fraction` clipped to [0, 1]."""
    return start + fraction.clip(0, 1) * (end - start)


def _compute_rise_fraction(values: FloatArray, start: FloatArray, end: FloatArray, default: FloatArray) -> FloatArray:
    """Return (values - start) / (end - start), of shape (rows, outputs); `default` (rows,) where there is no rise."""
    rise = end - start
    fractions = default[:, None] + np.zeros_like(rise)
    return np.divide(values - start, rise, out=fractions, where=rise > FLAT_RISE_TOLERANCE * np.abs(values))


def _compute_upper_envelope(lines: FloatArray) -> FloatArray:
    """Return the lowest non-decreasing curve at or above each curve of predictions: its running maximum."""
    return np.fmax.accumulate(lines, axis=1)


def _compute_lower_envelope(lines: FloatArray) -> FloatArray:
    """Return the highest non-decreasing curve at or below each curve of predictions: its reverse running minimum."""
    return np.fmin.accumulate(lines[:, ::-1], axis=1)[:, ::-1]


def _make_monotone(lines: FloatArray) -> FloatArray:
    """Make curves non-decreasing by averaging their upper and lower monotone envelopes; NaN ends take the nearest."""
    upper, lower = _compute_upper_envelope(lines), _compute_lower_envelope(lines)
    upper = np.where(np.isnan(upper), np.fmin.reduce(upper, axis=1, keepdims=True), upper)
    lower = np.where(np.isnan(lower), np.fmax.reduce(lower, axis=1, keepdims=True), lower)
    return (upper + lower) / 2


def _make_monotone_outward(before: FloatArray, inside: FloatArray, after: FloatArray) -> FloatArray:
    """Make curves non-decreasing in the tested range first, then beyond it, so that extrapolation never changes it."""
    inside = _make_monotone(inside)
    before = np.fmin(_compute_lower_envelope(before), inside[:, :1])
    after = np.fmax(_compute_upper_envelope(after), inside[:, -1:])
    return np.concatenate([before, inside, after], axis=1)

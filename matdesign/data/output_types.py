"""Output types (fresh or hardened; linear, log or pass/fail), and conversions between their scales."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from matdesign.data.ages import compute_age_increments, infer_age_direction, is_same_age
from matdesign.data.columns import Column
from matdesign.data.similarity import tokenize_header
from matdesign.data.training_set import TrainingSet
from matdesign.utils.arrays import BoolArray, FloatArray

FRESH_PROPERTY_PATTERN = re.compile(
    r"\b(fresh|slump|flow|flowability|spread|workability|consistenc[ey]|fluidity|vebe|funnel|marsh|[lu] box|j ring"
    r"|bleed|bleeding|viscosity|yield stress|setting|(initial|final) set|air|wet density|compacti(ng|on) factor"
    r"|segregation|ausbreitmass|setzmass|affaissement|asentamiento)\b|坍落"
)
MIN_COPIED_FRACTION = 0.9  # of the retests, that must repeat the previous value; the rest may be typing errors
# A log scale needs the 90th percentile to be these multiples of the 10th percentile and of the median.
MIN_PERCENTILE_RATIO, MIN_SKEW_RATIO = 50, 4
MIN_LOG_SAMPLE_COUNT = 8
MAX_ZERO_FRACTION = 0.2
DETECTION_LIMIT_FRACTION = 0.5  # on a log scale, a zero becomes this fraction of the smallest positive value
# Predictions are capped at this multiple of the largest result. On a log scale the margin is at least this fraction
# of the results' range.
MAX_PREDICTION_RATIO, LOG_PREDICTION_MARGIN = 2.5, 0.25

AxisValues = Mapping[int, float]  # by the input index of the age or of a test condition


def mark_fresh_outputs(data: TrainingSet) -> TrainingSet:
    """Return the training set with each output marked as a fresh-concrete property or not, unless the spec says."""
    outputs = [
        column.model_copy(update={"fresh": _is_fresh_output(data, output) if column.fresh is None else column.fresh})
        for output, column in enumerate(data.columns.outputs)
    ]
    return replace(data, columns=data.columns.with_outputs(outputs))


def _is_fresh_output(data: TrainingSet, output: int) -> bool:
    """Return whether an output is a fresh-concrete property: it repeats at each age, or is so named with no trend."""
    if data.columns.age_index is None:
        return False
    column = data.columns.outputs[output]
    return _is_copied_to_each_age(data, output) or (has_fresh_name(column) and not infer_age_direction(data, output))


def has_fresh_name(column: Column) -> bool:
    """Return whether the name or a header of `column` names a fresh property, such as slump or air content."""
    texts = (" ".join(tokenize_header(text)) for text in (column.name, *column.headers))
    return any(map(FRESH_PROPERTY_PATTERN.search, texts))


def _is_copied_to_each_age(data: TrainingSet, output: int) -> bool:
    """Return whether an output's value (almost) always repeats across a mix's test ages, in two or more mixes."""
    values = data.select_rows_with_output(output).outputs[:, output]
    mixes, _, changes = compute_age_increments(data, output)
    repeated = np.abs(changes) <= 1e-12 * np.abs(values).max()
    # Results with few levels, such as pass/fail, often repeat by coincidence.
    min_fraction = MIN_COPIED_FRACTION if len(np.unique(values)) > 5 else 1
    return bool(len(np.unique(mixes)) >= 2 and repeated.mean() >= min_fraction)


def _is_log_distributed(values: FloatArray) -> bool:
    """Return whether `values` are non-negative, right-skewed and span orders of magnitude."""
    positive = np.sort(values[values > 0])
    if len(positive) < max(MIN_LOG_SAMPLE_COUNT, (1 - MAX_ZERO_FRACTION) * len(values)) or values.min() < 0:
        return False
    trim_count = max(1, len(positive) // 10)  # so that no one value decides
    low, high = positive[trim_count], positive[-1 - trim_count]
    return bool(high >= MIN_PERCENTILE_RATIO * low and high >= MIN_SKEW_RATIO * np.median(positive))


def infer_output_scale(values: FloatArray) -> str:
    """Return "pass_fail", "log" or "linear" for the measured `values`, which must not contain NaN."""
    if np.isin(values, (0, 1)).all():
        return "pass_fail"
    return "log" if _is_log_distributed(values) else "linear"


def assign_output_scales(data: TrainingSet) -> TrainingSet:
    """Return the training set with a scale (linear, log or pass/fail) inferred for each output that has none."""
    if all(column.scale for column in data.columns.outputs):
        return data
    outputs = []
    for column, values in zip(data.columns.outputs, data.outputs.T, strict=True):
        scale = column.scale or infer_output_scale(values[~np.isnan(values)])
        outputs.append(column.model_copy(update={"scale": scale}))
    return replace(data, columns=data.columns.with_outputs(outputs))


def impute_non_detects(values: FloatArray, measured: FloatArray) -> FloatArray:
    """Return `values` with each non-positive entry replaced by half the smallest positive value in `measured`."""
    positive = measured[measured > 0]
    return np.where(values <= 0, DETECTION_LIMIT_FRACTION * (positive.min() if len(positive) else 1), values)


def to_model_scale(data: TrainingSet) -> TrainingSet:
    """Return the training set with each log-scale output y replaced by ln(y / geometric mean), for model fitting."""
    if all(column.scale != "log" or column.reference for column in data.columns.outputs):
        return data
    columns = list(data.columns.outputs)
    outputs = data.outputs.copy()
    for output, column in enumerate(data.columns.outputs):
        if column.scale == "log":
            logs = np.log(impute_non_detects(outputs[:, output], outputs[:, output]))
            outputs[:, output] = logs - np.nanmean(logs)
            columns[output] = column.model_copy(update={"reference": float(np.exp(np.nanmean(logs)))})
    return replace(data, columns=data.columns.with_outputs(columns), outputs=outputs)


def from_model_scale(outputs: Sequence[Column], modeled: FloatArray) -> FloatArray:
    """Convert model predictions back to the outputs' own units, by undoing the log transform of log-scale outputs."""
    values = modeled.copy()
    for output, column in enumerate(outputs):
        if column.reference:
            values[..., output] = column.reference * np.exp(np.minimum(modeled[..., output], 300))
    return values


def to_score_scale(data: TrainingSet, values: FloatArray) -> FloatArray:
    """Return output `values` on the scale that errors are scored on: log10 for log-scale outputs, else unchanged."""
    scored = values.copy()
    for output, column in enumerate(data.columns.outputs):
        if column.scale == "log":
            scored[..., output] = np.log10(impute_non_detects(values[..., output], data.outputs[:, output]))
    return scored


def to_score_column(column: Column) -> Column:
    """Return the column metadata with "log10" prefixed to its unit if the output is scored on a log scale."""
    return column.model_copy(update={"unit": f"log10 {column.unit or ''}".strip()}) if column.scale == "log" else column


def compute_prediction_bounds(
    column: Column, modeled: FloatArray, forecast: float | None = None
) -> tuple[float, float]:
    """Return the (low, high) clipping limits of predictions: within declared bounds, and near the training values.

    Both are on the model's scale. `forecast` is the largest value expected at ages later than those in the table.
    """
    minimum, maximum = float(np.nanmin(modeled)), float(np.nanmax(modeled))
    low, high = column.bounds or (None, None)
    if column.scale == "pass_fail":  # the model predicts a score that is thresholded at 0.5
        return 1 - MAX_PREDICTION_RATIO, MAX_PREDICTION_RATIO
    if column.reference:
        margin = max(math.log(MAX_PREDICTION_RATIO), LOG_PREDICTION_MARGIN * (maximum - minimum))
        low, high = (math.log(end / column.reference) if end and end > 0 else None for end in (low, high))
    else:
        margin = (MAX_PREDICTION_RATIO - 1) * max(abs(minimum), abs(maximum)) or math.inf
        low = 0.0 if low is None and minimum >= 0 else low
    floor = minimum - margin if low is None else max(minimum - margin, low)
    ceiling = max(maximum + margin, forecast or -math.inf)
    return floor, ceiling if high is None else min(ceiling, high)


def list_output_axes(data: TrainingSet, output: int) -> list[int]:
    """Return the input indices of the age and the test conditions that an output depends on.

    A fresh property ignores the age, and also a test condition if it was recorded at one value of it only.
    """
    columns, column = data.columns, data.columns.outputs[output]
    is_fresh = bool(column.fresh) or has_fresh_name(column)
    inputs = data.inputs[~np.isnan(data.outputs[:, output])]

    def is_ignored(axis: int) -> bool:
        """Return whether the output is treated as independent of this age or test-condition input."""
        if axis == columns.age_index:
            return data.is_age_independent(output)
        return is_fresh and len(np.unique(inputs[:, axis])) == 1

    return [axis for axis in columns.test_axes if not is_ignored(axis)]


def select_rows_at(data: TrainingSet, values: AxisValues) -> BoolArray:
    """Return a mask of the rows tested at the given age and test conditions. Numbers within 10 % count as equal."""
    selected = np.ones(len(data), dtype=bool)
    for axis, value in values.items():
        tested = data.inputs[:, axis]
        selected &= is_same_age(tested, value) if data.columns.numeric_mask[axis] else tested == value
    return selected

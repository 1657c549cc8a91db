"""Detection and removal of the outliers that need no model: placeholders, extreme values and deviant replicates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from matdesign.data.columns import Column
from matdesign.data.mixes import find_input_outliers, find_range_outliers
from matdesign.data.output_types import assign_output_scales, to_score_scale
from matdesign.data.screening.placeholders import find_placeholder_zeros, find_sentinels
from matdesign.data.training_set import TrainingSet
from matdesign.results.data import OutlierReason
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray
from matdesign.utils.serialization import stored_as

# A replicate is an outlier if its deviation exceeds these multiples of both the typical and the large deviation.
# For normal scatter that is about ten standard deviations.
TYPICAL_DEVIATION_FACTOR, LARGE_DEVIATION_FACTOR = 7, 5
MIN_REPLICATED_CONDITIONS = 6
# If a larger fraction of the conditions have a replicate outlier, the scatter is real and none is flagged.
MAX_REPLICATE_OUTLIER_RATE = 0.02


@stored_as("condition", "name", "value", "reason", "expected")
@dataclass(frozen=True)
class Outlier:
    """An outlying value, identified by condition, name and value, which are the same in every fold and row order."""

    condition: int
    name: str  # of an input or an output
    value: float
    reason: OutlierReason = field(compare=False)  # what it was compared with
    expected: float = field(compare=False)  # the nearest other value, the other replicates, or the prediction

    def get_row_mask(self, data: TrainingSet) -> BoolArray:
        """Return a mask of the training rows that hold this outlying value."""
        column = data.columns.by_name[self.name]
        if column.role != "output":  # an outlying input belongs to one mix, at every age
            return data.inputs[:, data.columns.get_feature_index(self.name)] == self.value
        rows = data.condition == self.condition
        if column.fresh:  # it may have been copied to each age
            rows = np.isin(data.mix, data.mix[rows])
        return rows & (data.outputs[:, data.columns.outputs.index(column)] == self.value)

    def get_value_mask(self, data: TrainingSet) -> BoolArray:
        """Return a rows-by-outputs mask of the results this outlier invalidates: all in its row if it is an input."""
        outputs = np.array([column.name == self.name for column in data.columns.outputs])
        return np.outer(self.get_row_mask(data), outputs if outputs.any() else ~outputs) & ~np.isnan(data.outputs)


def build_outlier_mask(data: TrainingSet, outliers: Sequence[Outlier]) -> BoolArray:
    """Return a mask (rows, outputs) of the results in `data` that `outliers` affect."""
    mask = np.zeros(data.outputs.shape, dtype=bool)
    for outlier in outliers:
        mask |= outlier.get_value_mask(data)
    return mask


def remove_outliers(data: TrainingSet, outliers: Sequence[Outlier]) -> TrainingSet:
    """Return `data` with the results that `outliers` affect set to NaN, and without the rows left with none."""
    if not outliers:
        return data
    outputs = np.where(build_outlier_mask(data, outliers), np.nan, data.outputs)
    return replace(data, outputs=outputs).take_rows(np.flatnonzero(~np.isnan(outputs).all(axis=1)))


def find_model_free_outliers(data: TrainingSet) -> list[Outlier]:
    """Return the outliers found without a model: missing-value placeholders, extreme values and deviant replicates."""
    # Placeholders are removed first, since they would distort the scale and hide other outliers.
    placeholders = _find_placeholders(data)
    data = assign_output_scales(remove_outliers(data, placeholders))
    outliers = list(_iter_extreme_inputs(data))
    if np.isnan(remove_outliers(data, outliers).outputs).all(axis=0).any():
        outliers = []  # removing them would leave some output with no results
    remaining = remove_outliers(data, outliers)
    for output, column in enumerate(data.columns.outputs):
        if not column.trusted and column.scale != "pass_fail":
            extremes = list(_iter_extreme_outputs(remaining.select_rows_with_output(output), output))
            inliers = remove_outliers(remaining, extremes).select_rows_with_output(output)
            outliers += extremes + _find_replicate_outliers(inliers, output)
    return list(dict.fromkeys([*placeholders, *outliers]))


def _find_placeholders(data: TrainingSet) -> list[Outlier]:
    """Return, as outliers, the input and output values that stand for a missing value, such as -1, 999 or a false 0."""
    outliers: list[Outlier] = []
    for column, values in zip(data.columns.inputs, data.inputs.T, strict=True) if len(data) else ():
        if column.categories is None and column.role != "age" and not column.trusted:
            outliers += _build_placeholders(data, column, values, find_sentinels(values, data.mix))
    if np.isnan(remove_outliers(data, outliers).outputs).all(axis=0).any():
        outliers = []  # removing them would leave some output with no results
    for output, column in enumerate(data.columns.outputs):
        for zero_pass in (False, True):
            remaining = remove_outliers(data, outliers).select_rows_with_output(output)
            values = remaining.outputs[:, output]
            if len(remaining) and not column.trusted and not np.isin(values, (0, 1)).all():
                rows = find_placeholder_zeros(remaining, output) if zero_pass else find_sentinels(values, remaining.mix)
                outliers += _build_placeholders(remaining, column, values, rows)
    return outliers


def _build_placeholders(data: TrainingSet, column: Column, values: FloatArray, rows: BoolArray) -> list[Outlier]:
    """Return outlier records for a column's missing-value placeholders on `rows`, merging repeats of the same entry."""
    group_ids = np.zeros_like(data.mix) if column.role != "output" else data.mix if column.fresh else data.condition
    outliers = []
    for key, value in sorted(set(zip(group_ids[rows].tolist(), values[rows].tolist(), strict=True))):
        condition = int(data.condition[(group_ids == key) & (values == value)].min())
        nearest = float(np.clip(value, values[~rows].min(), values[~rows].max()))
        outliers.append(Outlier(condition, column.name, value, "placeholder", nearest))
    return outliers


def remove_model_free_outliers(data: TrainingSet) -> TrainingSet:
    """Return the training set without its missing-value placeholders, extreme values and deviant replicates."""
    return remove_outliers(data, find_model_free_outliers(data))


def find_nearest_inlier(values: FloatArray, is_outlier: BoolArray, row: int) -> float:
    """Return the value at `row`, clipped to the range of the `values` that are not outliers."""
    return float(np.clip(values[row], values[~is_outlier].min(), values[~is_outlier].max()))


def _iter_extreme_inputs(data: TrainingSet) -> Iterator[Outlier]:
    """Yield an outlier for each input value so far from the rest of its column that it is probably a typo."""
    outliers = find_input_outliers(data.columns, data.inputs)
    for row, index in np.argwhere(outliers.is_extreme):
        name, values = data.columns.inputs[index].name, data.inputs[:, index]
        nearest = find_nearest_inlier(values, outliers.is_outlier[:, index], row)
        yield Outlier(int(data.condition[values == values[row]].min()), name, float(values[row]), "column", nearest)


def _iter_extreme_outputs(data: TrainingSet, output: int) -> Iterator[Outlier]:
    """Yield an outlier for each result of one output that lies extremely far from all its other results."""
    column, values = data.columns.outputs[output], data.outputs[:, output]
    if column.scale == "log":
        logs = to_score_scale(data, data.outputs)[:, output]
        # The offset disables the ratio test, so that the gap alone decides, in any unit.
        is_outlier = find_range_outliers(logs + 1000, data.mix).is_outlier & (values > 0)
    else:
        is_outlier = find_range_outliers(values, data.mix).is_extreme
    for row in np.flatnonzero(is_outlier).tolist():
        condition = data.condition[values == values[row]].min() if column.fresh else data.condition[row]
        nearest = find_nearest_inlier(values, is_outlier, row)
        yield Outlier(int(condition), column.name, float(values[row]), "column", nearest)


def _find_replicate_outliers(data: TrainingSet, output: int) -> list[Outlier]:
    """Return the results far from their replicates. Of a pair, both are outliers unless just one is out of range."""
    n_conditions = len(np.unique(data.condition))
    if len(data) - n_conditions < MIN_REPLICATED_CONDITIONS:
        return []
    is_outlier = _flag_replicate_deviations(data, output)
    if not 0 < len(np.unique(data.condition[is_outlier])) <= max(2, MAX_REPLICATE_OUTLIER_RATE * n_conditions):
        return []
    name, values = data.columns.outputs[output].name, data.outputs[:, output]
    outliers = []
    for row in np.flatnonzero(is_outlier).tolist():
        others = (data.condition == data.condition[row]) & (np.arange(len(data)) != row)
        out_of_range = (values < values[~is_outlier].min()) | (values > values[~is_outlier].max())
        if out_of_range[row] or not (out_of_range & others).any():
            expected = float(np.median(values[others]))
            outliers.append(Outlier(int(data.condition[row]), name, float(values[row]), "replicates", expected))
    return outliers


def _flag_replicate_deviations(data: TrainingSet, output: int) -> BoolArray:
    """Return a mask of the results that deviate unusually far from the median of their replicate group."""
    scored = to_score_scale(data, data.outputs)[:, output]
    inverse = np.unique(data.condition, return_inverse=True)[1]
    counts, medians = np.bincount(inverse)[inverse], _compute_group_medians(scored, inverse)[inverse]
    # The median of two lies halfway between them.
    deviations = np.abs(scored - medians) * np.where(counts == 2, 2, 1)
    is_outlier = (deviations > scored.std() / 2) & _is_large_deviation(deviations, data)
    if is_outlier.any() and data.columns.outputs[output].scale != "log":  # scatter may grow with the value
        magnitudes = np.maximum(np.maximum(abs(scored), abs(medians)), 1e-300)
        is_outlier &= _is_large_deviation(deviations / magnitudes, data, factor=0.5)
    return is_outlier


def _compute_group_medians(values: FloatArray, group: IntArray) -> FloatArray:
    """Return the median of each `group`, numbered from 0. This runs in every fold, and pandas is ten times slower."""
    ordered, counts = values[np.lexsort([values, group])], np.bincount(group)
    starts = counts.cumsum() - counts
    return (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2


def _is_large_deviation(deviations: FloatArray, data: TrainingSet, factor: float = 1.0) -> BoolArray:
    """Return a mask of the `deviations` several times larger than is usual for a replicate group's largest one."""
    max_deviations = np.zeros(data.condition.max() + 1)
    np.fmax.at(max_deviations, data.condition, deviations)
    max_deviations = max_deviations[max_deviations > 0]
    if len(max_deviations) < MIN_REPLICATED_CONDITIONS:
        return np.zeros(len(deviations), dtype=bool)
    typical, large = np.quantile(max_deviations, [0.7, 0.9], method="lower")
    return deviations > factor * max(TYPICAL_DEVIATION_FACTOR * typical, LARGE_DEVIATION_FACTOR * large)

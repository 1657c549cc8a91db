"""Grouping of rows into mixes, and detection of the range outliers that would distort the grouping."""

from typing import NamedTuple

import numpy as np

from matdesign.data.columns import Columns
from matdesign.data.training_set import rank_unique_rows
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray

# The gap to an outlier exceeds this multiple of every other gap, and this fraction of the other values' range.
MIN_GAP_RATIO = 2.5
MIN_GAP_FRACTION = 0.4
# An extreme outlier also differs from its neighbor by this factor. If alone, it needs only this gap fraction.
EXTREME_VALUE_RATIO = 3
EXTREME_GAP_FRACTION = 0.25
MIN_INLIERS, MIN_INLIERS_IF_EXTREME = 7, 5
MIN_CONCLUSIVE_INLIERS = 12
MAX_OUTLIERS_PER_TAIL = 2

MIX_TOLERANCE = 0.01  # as a fraction of each input's range
# Doses that differ by more than this fraction of the larger are distinct, even if both are small next to the range.
MAX_RELATIVE_DOSE_GAP = 0.25
MIN_KDTREE_SIZE = 10_000


class RangeOutliers(NamedTuple):
    is_outlier: BoolArray
    is_extreme: BoolArray  # the outliers as far off as a misplaced decimal point would put them


def find_range_outliers(values: FloatArray, group_ids: IntArray) -> RangeOutliers:
    """Return masks of the outliers and extreme outliers in a column: values far beyond the rest, in one group only."""
    levels, level = np.unique(values, return_inverse=True)
    level_group = np.full(len(levels), -1)
    level_group[level] = group_ids
    shared = np.bincount(level, group_ids != level_group[level]) > 0
    n_groups = len(np.unique(group_ids))
    outliers, extremes = np.zeros((2, len(levels)), dtype=bool)
    for sign in (1, -1, 1):  # an outlier in one tail can mask one in the other
        inward = np.flatnonzero(~outliers)[::-sign]
        for count in range(MAX_OUTLIERS_PER_TAIL, 0, -1):
            outer, others = inward[:count], inward[count:]
            if len(others) < 2 or shared[outer].any() or len(set(level_group[outer])) < count:
                continue
            n_others = (n_groups - count) // count
            is_outlier, is_extreme = _classify_gap(levels[outer[-1]], levels[others], n_others, is_alone=count == 1)
            outliers[outer] |= is_outlier
            extremes[outer] |= is_extreme
    return RangeOutliers(outliers[level], extremes[level])


def _classify_gap(value: float, others: FloatArray, n_others: int, *, is_alone: bool) -> tuple[bool, bool]:
    """Return (is outlier, is extreme outlier) for `value`, from its gap to the column's other distinct values."""
    is_far = _has_wrong_scale_or_sign(value, others)
    if n_others < (MIN_INLIERS_IF_EXTREME if is_far else MIN_INLIERS) or is_series_continuation(value, others):
        return False, False
    few_levels = 2 * len(others) <= n_others  # a designed experiment has wide steps between its levels
    min_ratio = 1 if is_far and few_levels else MIN_GAP_RATIO
    min_fraction = EXTREME_GAP_FRACTION if is_far and is_alone else MIN_GAP_FRACTION
    gap = abs(value - others[0])
    is_outlier = bool(gap > min_ratio * np.abs(np.diff(others)).max() and gap > min_fraction * np.ptp(others))
    # Among a few mixes such a gap can be random, so a misplaced decimal point must also explain it.
    is_extreme = is_outlier and is_far and (n_others >= MIN_CONCLUSIVE_INLIERS or _is_decimal_shift(value, others))
    return is_outlier, is_extreme


def _has_wrong_scale_or_sign(value: float, others: FloatArray) -> bool:
    """Return whether `value` is several times above or below its neighbor, or negative among large positives."""
    span = np.ptp(others)
    small, large = sorted((abs(value), abs(others[0])))
    wrong_sign = value < 0 and span < others.min()  # the other values are well above zero
    near_zero = 0 < value < others[0] and span > EXTREME_VALUE_RATIO * others[0]  # large ratios are normal near zero
    return bool(small > 0 and ((large >= EXTREME_VALUE_RATIO * small and not near_zero) or wrong_sign))


def _is_decimal_shift(value: float, others: FloatArray) -> bool:
    """Return whether a misplaced decimal point explains `value`: a power of ten brings it near the others' range."""
    shifted = abs(value) * 10.0 ** np.arange(-6, 7)
    return bool(((shifted >= np.abs(others).min() / 1.15) & (shifted <= np.abs(others).max() * 1.15)).any())


def is_series_continuation(value: float, others: FloatArray) -> bool:
    """Return whether `value` extends a geometric series in `others` (nearest first), as 100 does 10, 1 and 0.1."""
    positive = others[others > 0]
    if value < others[0] or len(positive) < 2:
        return False
    upper_steps = -np.diff(np.log(positive[: 2 + len(positive) // 2]))
    return bool(np.log(value / others[0]) <= 1.5 * upper_steps.max())


def _has_wide_gap(values: FloatArray) -> bool:
    """Return whether `values` have a gap wide enough for an outlier: a cheap necessary condition."""
    gaps = np.diff(np.unique(values))
    return len(gaps) > 1 and bool(gaps.max() > EXTREME_GAP_FRACTION / (2 + 2 * MAX_OUTLIERS_PER_TAIL) * gaps.sum())


def find_input_outliers(columns: Columns, inputs: FloatArray) -> RangeOutliers:
    """Return masks of outlying and extreme input values. Age and test conditions, spread by design, are exempt."""
    is_checked = [index not in columns.test_axes for index in range(len(columns.inputs))]
    is_outlier, is_extreme = np.zeros((2, *inputs.shape), dtype=bool)
    candidates = [
        index
        for index, column in enumerate(columns.inputs)
        if is_checked[index] and column.categories is None and not column.trusted and _has_wide_gap(inputs[:, index])
    ]
    if candidates:
        row_ids = rank_unique_rows(inputs[:, is_checked])
        for index in candidates:
            is_outlier[:, index], is_extreme[:, index] = find_range_outliers(inputs[:, index], row_ids)
    return RangeOutliers(is_outlier, is_extreme)


def find_inlier_rows(columns: Columns, inputs: FloatArray) -> BoolArray:
    """Return a mask of the rows of `inputs` that have no outlier; all rows if every row has one."""
    rows = ~np.asarray(find_input_outliers(columns, inputs).is_outlier.any(axis=1))
    return rows if rows.any() else ~rows


def assign_mix_ids(columns: Columns, inputs: FloatArray) -> IntArray:
    """Return a mix id for each row, so that rows with nearly the same proportions share one (leader clustering).

    In sorted order, each row joins the first leader with its categories and within `MIX_TOLERANCE` of every range.
    """
    indices = get_mix_input_indices(columns)
    row_ids = rank_unique_rows(inputs[:, indices])
    unique_mixes = inputs[np.unique(row_ids, return_index=True)[1]][:, indices]
    spans = np.ptp(inputs[find_inlier_rows(columns, inputs)][:, indices], axis=0)
    # Steps of exactly 1 % are levels that the lab chose; the 1e-9 keeps them apart despite roundoff.
    tolerance = np.where(columns.numeric_mask[indices], MIX_TOLERANCE * (1 - 1e-9) * spans, 0)
    return np.unique(_find_cluster_leaders(unique_mixes, tolerance), return_inverse=True)[1][row_ids]


def get_mix_input_indices(columns: Columns) -> list[int]:
    """Return the indices of the inputs that identify a mix: the controllable, else the measured, else the first."""
    for role in ("set", "measured"):
        if indices := [index for index, column in enumerate(columns.inputs) if column.role == role]:
            return indices
    return [0]


def _find_cluster_leaders(unique_mixes: FloatArray, tolerance: FloatArray) -> IntArray:
    """Cluster near-identical mixes greedily: return for each the index of the first cluster leader within tolerance."""
    is_amount = unique_mixes.min(axis=0) >= 0
    # Only neighbours along the most finely divided input need comparing.
    key = int(np.argmax([len(np.unique(column)) for column in unique_mixes.T]))
    order = np.argsort(unique_mixes[:, key])
    starts = np.searchsorted(unique_mixes[order, key], unique_mixes[:, key] - tolerance[key], side="left")
    ends = np.searchsorted(unique_mixes[order, key], unique_mixes[:, key] + tolerance[key], side="right")
    leader = np.where(_find_isolated_mixes(unique_mixes, tolerance), np.arange(len(unique_mixes)), -1)
    for index, point in enumerate(unique_mixes):
        if leader[index] < 0:
            neighbors = order[starts[index] : ends[index]]
            neighbors = neighbors[leader[neighbors] < 0]
            others = unique_mixes[neighbors]
            relative = MAX_RELATIVE_DOSE_GAP * (1 + 1e-9) * np.maximum(others, point) + 1e-7 * tolerance
            is_close = np.abs(others - point) <= np.where(is_amount, np.minimum(tolerance, relative), tolerance)
            leader[neighbors[is_close.all(axis=1)]] = index
    return leader


def _find_isolated_mixes(unique_mixes: FloatArray, tolerance: FloatArray) -> BoolArray:
    """Return a mask of the mixes with no neighbor within `tolerance`; all false if too few to justify a k-d tree."""
    if len(unique_mixes) < MIN_KDTREE_SIZE:
        return np.zeros(len(unique_mixes), dtype=bool)
    from scipy.spatial import KDTree

    scaled = (unique_mixes - unique_mixes.min(axis=0)) / np.where(tolerance > 0, tolerance, 0.5)
    return np.isinf(KDTree(scaled).query(scaled, k=[2], p=np.inf, distance_upper_bound=1.001)[0][:, 0])

"""Detection of numbers that were entered in place of a missing value, such as 0, -1 or 999."""

from math import comb

import numpy as np

from matdesign.config.columns import STANDARD_AGE_DAYS
from matdesign.data.ages import get_standard_age
from matdesign.data.mixes import EXTREME_VALUE_RATIO, MIN_GAP_FRACTION, MIN_GAP_RATIO, is_series_continuation
from matdesign.data.output_types import has_fresh_name
from matdesign.data.training_set import TrainingSet
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray

NEGATIVE_SENTINELS = (-1, -9, -99, -999, -9999, -99999, -99.9, -999.9)
POSITIVE_SENTINELS = (99, 999, 9999, 99999, 999999, 99.9, 99.99, 999.9, 999.99)
MIN_SENTINEL_LEVELS = 5
MIN_SHARED_RATIO = 1.5  # of a positive sentinel that several mixes share to the largest other value
MIN_PEERS, MIN_PEERS_FOR_REGRESSION = 3, 8
# Zero is a possible result if the peers' results over their references fall below these, at the 0 and 10 % quantiles.
MIN_PEER_RATIOS = {0.0: 0.1, 0.1: 0.3}
MIN_REFERENCE_CORRELATION = 0.9  # of another output that serves as the reference
MIN_AGE_DAYS = 2  # before this, a retarded mix may have no strength
# Without a paired result, zero is possible if a peer falls below this fraction of the peers' median.
MIN_MEDIAN_RATIO = 0.5
RANK_SIGNIFICANCE = 0.05


def find_sentinels(values: FloatArray, mix: IntArray) -> BoolArray:
    """Return a mask of the values that are missing-value codes, such as -1 or 999, outside the range of the others."""
    is_sentinel = np.zeros(len(values), dtype=bool)
    for value in (values.min(), values.max()):
        if value in NEGATIVE_SENTINELS or value in POSITIVE_SENTINELS:
            rows = values == value
            levels = np.unique(values[~rows & ~is_sentinel])
            if len(levels) >= MIN_SENTINEL_LEVELS:
                is_sentinel |= rows & _is_out_of_range(value, levels, is_shared=len(np.unique(mix[rows])) > 1)
    return is_sentinel


def _is_out_of_range(value: float, levels: FloatArray, *, is_shared: bool) -> bool:
    """Return whether a suspected missing-value code, such as 999, is too far from the other values to be real."""
    steps = np.diff(levels)
    if value < 0:
        is_integer_scale = levels[0] <= 1 and steps.min() == 1  # as in -1, 0, 1, 2
        is_below_amounts = is_shared and levels[0] < -value and not is_integer_scale
        return bool(levels[0] >= 0 and (is_below_amounts or levels[0] - value > steps.max()))
    gap = value - levels[-1]
    is_isolated = gap > max(MIN_GAP_RATIO * steps.max(), MIN_GAP_FRACTION * steps.sum())
    min_ratio = MIN_SHARED_RATIO if is_shared else EXTREME_VALUE_RATIO
    return bool(is_isolated and value >= min_ratio * levels[-1] and not is_series_continuation(value, levels[::-1]))


def find_placeholder_zeros(data: TrainingSet, output: int) -> BoolArray:
    """Return a mask of the zero results that probably mean "not measured", since their mix is otherwise ordinary.

    Each age's zeros are judged against its positive results, their peers. Every row must measure `output`.
    """
    column, values = data.columns.outputs[output], data.outputs[:, output]
    is_placeholder = np.zeros(len(data), dtype=bool)
    # A stiff mix has no slump, however far that is from the other mixes.
    if values.min() != 0 or column.fresh or has_fresh_name(column):
        return is_placeholder
    ages = np.zeros(len(data)) if data.columns.age_index is None else data.inputs[:, data.columns.age_index]
    min_age = 0.0
    if data.columns.age_index is not None:
        min_age = MIN_AGE_DAYS * get_standard_age(data.columns.inputs[data.columns.age_index]) / STANDARD_AGE_DAYS
    for age in np.unique(ages[(values == 0) & (ages >= min_age)]):
        zeros, peers = (ages == age) & (values == 0), (ages == age) & (values > 0)
        # The reference is the same mix's result: a replicate if there is one, or else that of the nearest age.
        for other_age in sorted(np.unique(ages), key=lambda other: abs(other - age)):
            reference = _compute_mix_means(data.mix, values, (ages == other_age) & (values > 0))
            paired_zeros, paired_peers = zeros & (reference > 0), peers & (reference > 0)
            if paired_zeros.any() and len(np.unique(data.mix[paired_peers])) >= MIN_PEERS:
                # Replicates are their own reference, so their distance from zero is measured by the median.
                scale = np.median(values[peers]) if other_age == age else reference[paired_peers]
                quantiles = np.quantile(values[paired_peers] / scale, list(MIN_PEER_RATIOS), method="lower")
                if (quantiles >= list(MIN_PEER_RATIOS.values())).all():
                    is_placeholder |= paired_zeros & _has_typical_rank(reference, data.mix, paired_zeros, paired_peers)
                zeros &= ~paired_zeros
        is_placeholder |= zeros & _has_typical_fitted_rank(data, output, zeros, peers)
    return is_placeholder


def _compute_mix_means(mix: IntArray, values: FloatArray, rows: BoolArray) -> FloatArray:
    """Return for every row the mean of `values` over the selected `rows` of the same mix; 0 if there are none."""
    return (np.bincount(mix, values * rows) / np.maximum(np.bincount(mix, rows), 1))[mix]


def _has_typical_rank(
    reference: FloatArray, mix: IntArray, zeros: BoolArray, peers: BoolArray, min_rank: float = 0.0
) -> bool:
    """Return whether the mixes with a zero result rank normally on a reference measure; true zeros would rank low.

    The highest of them must exceed more than the fraction `min_rank` of the other mixes on `peers`.
    """
    zero_count = len(np.unique(mix[zeros]))
    others = peers & ~np.isin(mix, mix[zeros])
    other_count = len(np.unique(mix[others]))
    lower_count = len(np.unique(mix[others & (reference < reference[zeros].max())]))
    # The probability that as many mixes, drawn at random, would all rank so low.
    p_value = comb(lower_count + zero_count, zero_count) / comb(other_count + zero_count, zero_count)
    return lower_count > min_rank * other_count and p_value > RANK_SIGNIFICANCE


def _has_typical_fitted_rank(data: TrainingSet, output: int, zeros: BoolArray, peers: BoolArray) -> bool:
    """Return whether mixes whose only results are zero look ordinary, which suggests that zero means "not measured".

    They are ranked by another output that is proportional to `output`, or else by a linear fit to the `peers`.
    """
    if not zeros.any() or len(np.unique(data.mix[peers])) < MIN_PEERS_FOR_REGRESSION:
        return False
    blocks = [np.ones((len(data), 1))]
    for column, inputs in zip(data.columns.inputs, data.inputs.T, strict=True):
        blocks.append(inputs[:, None] if column.categories is None else inputs[:, None] == np.unique(inputs))
    design, values = np.hstack(blocks), data.outputs[:, output]
    # The inputs may explain a zero that lies outside the peers' ranges.
    zeros = zeros & ((design >= design[peers].min(axis=0)) & (design <= design[peers].max(axis=0))).all(axis=1)
    if not zeros.any():
        return False
    for reference in data.outputs.T:
        if (reference[zeros | peers] > 0).all() and _is_proportional(values[peers], reference[peers]):
            return _has_typical_rank(reference, data.mix, zeros, peers)
    if not _is_far_from_zero(values[peers]):
        return False
    fitted = design @ np.linalg.lstsq(design[peers], values[peers])[0]
    return _has_typical_rank(fitted, data.mix, zeros, peers, min_rank=0.25)


def _is_far_from_zero(values: FloatArray) -> bool:
    """Return whether the smallest of `values` is at least `MIN_MEDIAN_RATIO` of their median."""
    return bool(values.min() >= MIN_MEDIAN_RATIO * np.median(values))


def _is_proportional(values: FloatArray, reference: FloatArray) -> bool:
    """Return whether `values` correlate strongly with `reference`, and their ratio to it never falls near zero."""
    is_varied = bool(np.ptp(values) > 0 and np.ptp(reference) > 0)
    is_correlated = is_varied and np.corrcoef(values, reference)[0, 1] > MIN_REFERENCE_CORRELATION
    return is_correlated and _is_far_from_zero(values / reference)

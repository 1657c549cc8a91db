"""Detection of columns that hold the same quantity, from their headers and values."""

import re
from typing import NamedTuple

import numpy as np

from matdesign.data.text import to_cell_text
from matdesign.utils.arrays import FloatArray

MIN_DISTINCT_VALUES = 5
MAX_COMPARED_ROWS = 2000
# An output that depends on one input alone can reach the first correlation, but hardly the second.
LEAKAGE_CORRELATION, CONVERSION_CORRELATION = 0.999, 0.9999
STATISTIC_WORDS = frozenset({"mean", "avg", "average", "median", "sd", "std", "stdev", "cv", "cov", "mittelwert"})


def tokenize_header(header: str) -> list[str]:
    """Return the case-folded runs of letters and runs of digits in `header`."""
    return re.findall(r"[^\W\d_]+|\d+", to_cell_text(header).casefold())


def _get_header_stem(header: str) -> list[str]:
    """Return the words of `header` that name the quantity, without a unit, a replicate number or a statistic."""
    words = tokenize_header(re.sub(r"[(\[].*", "", header))
    return [word for word in words if not word.isdigit() and word not in STATISTIC_WORDS]


class ColumnSimilarity(NamedTuple):
    correlation: float
    difference: float  # mean absolute difference, in standard deviations of the second column


def _compute_column_similarity(first: FloatArray, second: FloatArray) -> ColumnSimilarity:
    """Return two columns' correlation and mean absolute difference in stds; (0, inf) with too few distinct values."""
    both = np.isfinite(first) & np.isfinite(second)
    first, second = first[both][:MAX_COMPARED_ROWS], second[both][:MAX_COMPARED_ROWS]
    if min(len(np.unique(first)), len(np.unique(second))) < MIN_DISTINCT_VALUES:
        return ColumnSimilarity(0.0, np.inf)
    scaled = [(values - values.min()) / np.ptp(values) for values in (first, second)]
    std = scaled[1].std() * np.ptp(second)
    return ColumnSimilarity(float(np.corrcoef(scaled)[0, 1]), float(np.abs(first - second).mean() / std))


def is_replicate_pair(first: FloatArray, second: FloatArray) -> bool:
    """Return whether two columns are correlated and close enough to be replicates of one measurement."""
    correlation, difference = _compute_column_similarity(first, second)
    return correlation > 0.8 and difference < 0.5


def has_target_leakage(
    header: str, values: FloatArray, output_header: str, output: FloatArray, threshold: float = LEAKAGE_CORRELATION
) -> bool:
    """Return whether a candidate input leaks an output: it is a statistic, replicate or unit conversion of it."""
    is_statistic = not STATISTIC_WORDS.isdisjoint(tokenize_header(header))
    if is_statistic and _get_header_stem(header) == _get_header_stem(output_header):
        return True
    return abs(_compute_column_similarity(values, output).correlation) > threshold or is_replicate_pair(values, output)

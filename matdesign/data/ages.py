"""Age at test: its unit, the tolerance between equal ages, and the trend of an output with age."""

import numpy as np
import pandas as pd

from matdesign.config.columns import AGE_TOLERANCE, STANDARD_AGE_DAYS, UNITS_PER_DAY
from matdesign.data.columns import Column
from matdesign.data.similarity import tokenize_header
from matdesign.data.training_set import TrainingSet, rank_unique_rows
from matdesign.utils.arrays import BoolArray, FloatArray

MIN_RETESTS = 4
MIN_T_STATISTIC = 2.0


def infer_standard_age(column: Column) -> float | None:
    """Return 28 days in the age column's time unit, read from its unit, header or name; None if none states one."""
    for text in (column.unit or "", *column.headers, column.name):
        if units := [word for word in tokenize_header(text) if word in UNITS_PER_DAY]:
            return round(STANDARD_AGE_DAYS * UNITS_PER_DAY[units[-1]], 9)
    return None


def get_standard_age(column: Column) -> float:
    """Return the standard test age, 28 days, in the time unit of the age column (days if it states none)."""
    return infer_standard_age(column) or STANDARD_AGE_DAYS


def select_default_age(column: Column, tested_ages: FloatArray) -> float | None:
    """Return the default test age, 28 days in the age column's unit; None if the tested ages do not span it.

    If `column` has no unit, the ages are assumed to be days only if one of them is 28.
    """
    age = infer_standard_age(column)
    if age is None and is_same_age(tested_ages, STANDARD_AGE_DAYS).any():
        age = STANDARD_AGE_DAYS
    return age if age is not None and tested_ages.min() <= age <= tested_ages.max() else None


def is_same_age(ages: FloatArray, age: float) -> BoolArray:
    """Return a mask of the `ages` within the relative tolerance `AGE_TOLERANCE` of `age`."""
    return np.abs(ages - age) <= AGE_TOLERANCE * abs(age)


def find_tested_span(data: TrainingSet, axis: int) -> tuple[float, float]:
    """Return the lowest and highest tested value of an input such as age, ignoring an extreme only one mix has."""
    by_mix = pd.Series(data.inputs[:, axis]).groupby(data.mix)
    earliest = _get_supported_extreme(np.sort(by_mix.min()))
    latest = _get_supported_extreme(np.sort(by_mix.max())[::-1])
    return min(earliest, latest), max(earliest, latest)


def _get_supported_extreme(ages: FloatArray) -> float:
    """Return the most extreme of the sorted per-mix `ages` if a second mix shares it; otherwise the runner-up."""
    return float(ages[0] if len(ages) < 2 or is_same_age(ages[1], ages[0]) else ages[1])


def compute_age_increments(data: TrainingSet, output: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return (mix id, age, change in the mean result since its previous age) for each later-age test of a mix."""
    measured = data.select_rows_with_output(output)
    tests = np.column_stack([measured.mix, measured.inputs[:, data.columns.age_index]])
    test = rank_unique_rows(tests)
    means = np.bincount(test, measured.outputs[:, output]) / np.bincount(test)
    mix, age = tests[np.unique(test, return_index=True)[1]].T
    is_retest = mix[1:] == mix[:-1]
    return mix[1:][is_retest], age[1:][is_retest], np.diff(means)[is_retest]


def _get_significant_sign(changes: FloatArray) -> int:
    """Return the sign of the mean of `changes`, or 0 if it is within `MIN_T_STATISTIC` standard errors of zero."""
    count = len(changes)
    is_significant = count > 1 and abs(changes.mean()) > MIN_T_STATISTIC * changes.std(ddof=1) / np.sqrt(count)
    return int(np.sign(changes.mean())) if is_significant else 0


def infer_age_direction(data: TrainingSet, output: int) -> int:
    """Return 1 or -1 if `output` significantly rises or falls with age and never significantly reverses; else 0."""
    if data.columns.age_index is None:
        return 0
    _, ages, changes = compute_age_increments(data, output)
    sign = _get_significant_sign(changes) if len(changes) >= MIN_RETESTS else 0
    has_reversal = any(_get_significant_sign(changes[ages == age]) == -sign for age in np.unique(ages))
    return 0 if has_reversal else sign

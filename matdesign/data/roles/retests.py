"""Role signals from repeated tests of one mix: the age, the test conditions, and columns that vary like results."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from matdesign.config.columns import STANDARD_AGE_DAYS, UNITS_PER_DAY
from matdesign.config.names import AGE_NAME_PATTERN
from matdesign.data.ages import MIN_RETESTS
from matdesign.data.roles import headers
from matdesign.data.roles.levels import MAX_FACTOR_LEVELS, has_repeated_values
from matdesign.data.roles.profile import (
    ColumnHeading,
    ColumnProfile,
    RoleSignal,
    Weight,
    compute_group_ids,
    is_constant_per_group,
)
from matdesign.data.similarity import tokenize_header
from matdesign.utils.arrays import IntArray

COMMON_TEST_DAYS = (0, 1, 2, 3, 4, 5, 7, 14, 21, 28, 42, 56, 60, 90, 91, 112, 120, 180, 270, 360, 365)
TIME_WORD_PATTERN = re.compile(r"\b(t|time|period|duration|curing|cure)\b")
MIN_MAJORITY_FRACTION = 0.8
MAX_HEAT_CURING_HOURS = 96
# The largest fraction of a column's variance that may lie within mixes, for that to count as test noise.
MAX_WITHIN_MIX_VARIANCE = 0.25

TEST_CONDITION_PATTERN = re.compile(
    r"\b(cycles?|ciclos|zyklen|freez\w+|thaw\w*|wet dry|exposure|exposed|immersion|immersed|soak\w*|elapsed|confining"
    r"|confinement|(test|testing|heating|fire|furnace|elevated) temp\w*|(shear|strain|loading) rate|normal stress"
    r"|cell pressure|(time|minutes|hours) (after|since) mixing)\b|循环"
)
# Cycles of mixing or of curing are part of how a mix is made.
PROCESS_NAME_PATTERN = re.compile(
    rf"(?<!after )(?<!since )\b({headers.PROCESS_REGEX}|milling|grinding|aggregates?|pre)\b"
)
MIN_CROSSED_MIXES = 4
MIN_RETESTED_FRACTION = 0.5
# An input that is not named like a condition needs this many levels in this fraction of the mixes.
MIN_UNNAMED_LEVEL_COUNT, MIN_UNNAMED_FRACTION = 3, 0.8


def _get_units_per_day(heading: ColumnHeading) -> float | None:
    """Return how many of the time unit in `heading` make a day, or None if it has no time unit."""
    # A lone letter in a name is more often a label, a diameter or a height.
    is_time = headers.AGE_WORD_PATTERN.search(heading.normalized) or TIME_WORD_PATTERN.search(heading.normalized)
    tokens = [word for word in heading.words if len(word) > 1 or is_time]
    units = [word for word in (tokenize_header(heading.unit) if heading.unit else tokens) if word in UNITS_PER_DAY]
    return UNITS_PER_DAY[units[-1]] if units else None


def has_day_unit(heading: ColumnHeading) -> bool:
    """Return whether `heading` has a time unit of a day or longer."""
    return (_get_units_per_day(heading) or np.inf) <= 1


def _has_common_ages(column: ColumnProfile) -> bool:
    """Return whether most values are standard test ages, such as 7 and 28 days."""
    days = column.values[~np.isnan(column.values)] / (_get_units_per_day(column.heading) or 1)
    is_typical = STANDARD_AGE_DAYS in days or (7 in days and (14 in days or 3 in days))
    return is_typical and bool(np.isin(days, COMMON_TEST_DAYS).mean() >= MIN_MAJORITY_FRACTION)


def _infer_retest_direction(column: ColumnProfile, mix_ids: IntArray, age: ColumnProfile) -> int:
    """Return 1 if `column` rises with `age` in nearly all retests of a mix, -1 if it falls, and otherwise 0."""
    means = pd.Series(column.values).groupby([mix_ids, age.values]).mean().dropna()
    changes = np.sign(means.groupby(level=0).diff().dropna())
    if len(changes) < MIN_RETESTS:
        return 0
    return next((sign for sign in (1, -1) if (changes == sign).mean() >= MIN_MAJORITY_FRACTION), 0)


class AgeEvidence(NamedTuple):
    """Evidence that a column is the age. The fields are in order of importance, so that instances can be compared."""

    is_retested: bool
    has_common_ages: bool
    has_age_name: bool
    has_growth: bool
    is_in_days: bool
    has_curing_name: bool

    @property
    def rationale(self) -> str:
        """A clause that tells the user why the column is taken to be the test age."""
        if self.has_growth:
            return "recipes are tested again along it, and gain"
        return "it holds the usual ages of testing" if self.has_common_ages else "it is named like one"


def _collect_age_evidence(column: ColumnProfile, columns: Sequence[ColumnProfile]) -> AgeEvidence | None:
    """Return the evidence, from name, unit and values, that a column is the test age, or None if it cannot be."""
    heading = column.heading
    if column.categories or column.levels[0] < 0 or headers.has_output_name(heading) or heading.days is not None:
        return None
    if headers.has_ingredient_name(heading) and not _get_units_per_day(heading):
        return None
    has_age_name = bool(headers.AGE_WORD_PATTERN.search(heading.normalized))
    has_curing_name = bool(AGE_NAME_PATTERN.fullmatch(heading.normalized))
    in_days = has_day_unit(heading) and has_repeated_values(column) and column.n_distinct <= 2 * MAX_FACTOR_LEVELS
    is_common = _has_common_ages(column)
    if not (has_age_name or has_curing_name or in_days or is_common):
        return None
    # The columns that repeat enough to stay the same from one test to the next define the mixes.
    n_rows, others = len(column.values), [other for other in columns if other is not column]
    stable = [other for other in others if other.n_distinct <= n_rows / min(column.n_distinct, 3)]
    mix_ids = compute_group_ids(stable, n_rows)
    is_retested = not is_constant_per_group(mix_ids, column)
    results = [other for other in others if not (other.categories or other in stable)]
    has_growth = any(_infer_retest_direction(result, mix_ids, column) > 0 for result in results)
    evidence = AgeEvidence(is_retested, is_common, has_age_name, has_growth, in_days, has_curing_name)
    is_time = has_age_name or has_curing_name or (in_days and is_retested)
    may_be_time = _get_units_per_day(heading) or TIME_WORD_PATTERN.search(heading.normalized)
    is_unnamed_age = is_common and (may_be_time or (has_growth and not heading.unit))
    return evidence if is_time or is_unnamed_age else None


def _is_curing_duration(column: ColumnProfile, evidence: AgeEvidence, headings: Sequence[ColumnHeading]) -> bool:
    """Return whether a time column is a curing time, not the test age, judging by other age or temperature columns."""
    if evidence.has_age_name:
        return False
    others = [heading for heading in headings if heading.title != column.heading.title]
    has_other_age = any(other.days or headers.AGE_WORD_PATTERN.search(other.normalized) for other in others)
    if _get_units_per_day(column.heading) == UNITS_PER_DAY["h"] and column.levels[-1] <= MAX_HEAT_CURING_HOURS:
        return has_other_age or any(re.search(r"\btemp", other.normalized) for other in others)
    return has_other_age and not evidence.is_retested


def find_age_column(
    candidates: Sequence[ColumnProfile], columns: Sequence[ColumnProfile], headings: Sequence[ColumnHeading]
) -> tuple[ColumnProfile, AgeEvidence] | None:
    """Return the candidate column most likely to be the test age, with its evidence, or None."""
    matches = [
        (column, evidence)
        for column in candidates
        if (evidence := _collect_age_evidence(column, columns)) and not _is_curing_duration(column, evidence, headings)
    ]
    return max(matches, key=lambda pair: pair[1], default=None)


def get_retest_signal(
    column: ColumnProfile, inputs: Sequence[ColumnProfile], age: ColumnProfile | None
) -> RoleSignal | None:
    """Return evidence that a column is an output if it trends with age or varies a little among replicates, or None."""
    n_rows = len(column.values)
    if age and _infer_retest_direction(column, compute_group_ids(inputs, n_rows), age):
        return RoleSignal(-Weight.STRONG, "it changes with the age of a recipe")
    conditions = compute_group_ids([*inputs, *filter(None, [age])], n_rows)
    scaled = pd.Series((column.values - column.levels[0]) / np.ptp(column.levels))
    variances = scaled.groupby(conditions).var().dropna()
    varies_within = len(variances) >= 3 and (variances > 0).mean() >= MIN_MAJORITY_FRACTION
    if varies_within and variances.mean() <= MAX_WITHIN_MIX_VARIANCE * scaled.var():
        return RoleSignal(-Weight.DECISIVE, "it differs a little between rows of one recipe")
    return None


def _count_levels_by_mix(column: ColumnProfile, others: Sequence[ColumnProfile]) -> IntArray:
    """Return the number of distinct values of `column` for each distinct combination of `others`."""
    pairs = np.unique(np.column_stack([compute_group_ids(others, len(column.values)), column.codes]), axis=0)
    return np.bincount(pairs[:, 0])


def _has_condition_name(column: ColumnProfile) -> bool:
    """Return whether a column is named like a test condition, such as freeze-thaw cycles, not a production step."""
    words = column.heading.normalized
    return bool(TEST_CONDITION_PATTERN.search(words)) and not PROCESS_NAME_PATTERN.search(words)


def find_named_conditions(inputs: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    """Return the `inputs` that are named like a test condition, and along which most mixes are retested."""
    named = list(filter(_has_condition_name, inputs))
    mix_inputs = [column for column in inputs if column not in named]
    counts = (_count_levels_by_mix(column, mix_inputs) for column in named if mix_inputs)
    return [column for column, count in zip(named, counts, strict=False) if np.mean(count > 1) >= MIN_RETESTED_FRACTION]


def is_possible_condition(column: ColumnProfile, inputs: Sequence[ColumnProfile]) -> bool:
    """Return whether an input may be a test condition: most mixes are tested at several of its values.

    It must not be named like a mix input. A factorial design is no evidence, since every factor there varies that way.
    """
    signal = headers.get_name_signal(column.heading)
    is_named_input = signal is not None and signal.weight >= Weight.DECISIVE
    others = [other for other in inputs if other is not column]
    if column.categories or is_named_input or not any(headers.has_ingredient_name(other.heading) for other in others):
        return False
    counts = _count_levels_by_mix(column, others)
    is_sparse = math.prod(other.n_distinct for other in others) >= len(counts) ** 1.5
    is_crossed = np.mean(counts >= MIN_UNNAMED_LEVEL_COUNT) >= MIN_UNNAMED_FRACTION
    return bool(len(counts) >= MIN_CROSSED_MIXES and is_sparse and is_crossed)

"""Grouping of the columns that hold one quantity: replicates, and tests at several ages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from matdesign.config.columns import STANDARD_AGE_DAYS
from matdesign.data.output_types import FRESH_PROPERTY_PATTERN
from matdesign.data.roles.headers import get_quantity_words, has_output_name
from matdesign.data.roles.profile import ColumnProfile
from matdesign.data.roles.retests import COMMON_TEST_DAYS
from matdesign.data.similarity import STATISTIC_WORDS, is_replicate_pair

REPLICATE_LABEL_SEQUENCES = (list(map(str, range(1, 13))), list("abcdefgh"), ["i", "ii", "iii", "iv", "v", "vi"])
SPECIMEN_WORDS = frozenset({"specimen", "sample", "cube", "cylinder", "rep", "replicate", "trial", "test", "no", "s"})
MAX_MEAN_DEVIATION = 0.25  # of the specimens' standard deviation
STOP_WORDS = frozenset({"at", "after", "of", "a"})


@dataclass(frozen=True)
class ColumnGroup:
    """The columns of one output."""

    columns: tuple[ColumnProfile, ...]
    words: tuple[str, ...]  # that name the quantity

    @property
    def first(self) -> ColumnProfile:
        return self.columns[0]

    @property
    def by_age(self) -> dict[float, list[ColumnProfile]]:
        """The columns by age in days, in ascending order; empty if the headers state no age."""
        by_days: dict[float, list[ColumnProfile]] = {}
        for column in self.columns:
            if column.heading.days is not None:
                by_days.setdefault(column.heading.days, []).append(column)
        return dict(sorted(by_days.items()))

    @property
    def is_fresh(self) -> bool:
        """Whether the columns are named like a property of fresh concrete, such as slump."""
        return bool(FRESH_PROPERTY_PATTERN.search(" ".join(self.words)))


def parse_bare_ages(columns: list[ColumnProfile]) -> list[ColumnProfile]:
    """Return `columns` with bare numbers in headers, as in "fc7" and "fc28", parsed as ages in days."""
    numbered: dict[tuple[str, ...], dict[ColumnProfile, int]] = {}
    for column in columns:
        heading = column.heading
        numbers = [word for word in heading.words if word.isdecimal()]
        if numbers and heading.days is None and not column.categories:
            stem = tuple(heading.words[: heading.words.index(numbers[0])])
            numbered.setdefault(stem, {})[column] = int(numbers[0][:9])
    updated = {}
    for stem, days in numbered.items():
        ages = set(days.values())
        is_plausible = len(ages) > 1 or has_output_name(next(iter(days)).heading)
        if is_plausible and ages <= set(COMMON_TEST_DAYS) and (STANDARD_AGE_DAYS in ages or ages >= {7, 14}):
            for column, age in days.items():
                title = re.sub(rf"0*{age}", " ", column.heading.title, count=1).strip(" _-") if stem else ""
                updated[column] = replace(column, heading=replace(column.heading, title=title, days=float(age)))
    return [updated.get(column, column) for column in columns]


def _is_replicate_group(columns: Sequence[ColumnProfile]) -> bool:
    """Return whether columns are replicates: labelled 1, 2, 3 or a, b, c, and close by row or, if results, in mean."""
    labels = [column.heading.words[-1] for column in columns]
    if len(columns) < 2 or not any(labels == sequence[: len(labels)] for sequence in REPLICATE_LABEL_SEQUENCES):
        return False
    n_values = [column.n_values for column in columns]
    if "#" in columns[-1].header and min(n_values) < 0.6 * max(n_values):
        return False  # under one header, a sparse column is more likely each mix's mean
    heading = columns[0].heading
    is_result = heading.days is not None or has_output_name(heading) or SPECIMEN_WORDS & set(heading.words) - {"s"}
    return all(
        is_replicate_pair(first.values, other.values) or (is_result and _has_equal_means(first, other))
        for first, other in pairwise(columns)
    )


def _has_equal_means(first: ColumnProfile, second: ColumnProfile) -> bool:
    """Return whether the mean paired difference of two columns is within three standard errors of 0."""
    differences = (first.values - second.values)[~np.isnan(first.values - second.values)]
    return len(differences) > 2 and bool(abs(differences.mean()) <= 3 * differences.std() / np.sqrt(len(differences)))


def group_replicate_columns(columns: Sequence[ColumnProfile]) -> list[ColumnGroup]:
    """Group the `columns` that are replicates of one another. Every other column forms its own group."""
    numbered: dict[object, list[ColumnProfile]] = {}
    for column in columns:
        heading = column.heading
        if heading.words and not column.categories and not column.error:
            numbered.setdefault((*heading.words[:-1], heading.unit, heading.days), []).append(column)
    by_column: dict[ColumnProfile, ColumnGroup] = {}
    for candidates in numbered.values():
        members = tuple(c for c in candidates if any(c.heading.words[-1] in s for s in REPLICATE_LABEL_SEQUENCES))
        if len(members) > 2 and _is_mean_of_specimens(members[-1], members[:-1]):
            members = members[:-1]
        if _is_replicate_group(members):
            name_words = [word for word in members[0].heading.words[:-1] if word not in SPECIMEN_WORDS]
            by_column |= dict.fromkeys(members, ColumnGroup(members, tuple(name_words)))
    groups = (by_column.get(column) or ColumnGroup((column,), get_quantity_words(column.heading)) for column in columns)
    return list(dict.fromkeys(groups))


def is_summary_statistic(group: ColumnGroup, others: Sequence[ColumnGroup]) -> bool:
    """Return whether a column is a statistic, such as the mean, of replicate columns elsewhere in the table."""
    heading = group.first.heading
    if len(group.columns) > 1:
        return False
    is_named = bool(STATISTIC_WORDS.intersection(heading.words))
    for other in (other for other in others if len(other.columns) > 1):
        is_same_quantity = other.first.heading.days == heading.days and other.words in (group.words, ())
        if (is_named and (is_same_quantity or not group.words)) or _is_mean_of_specimens(group.first, other.columns):
            return True
    return False


def _is_mean_of_specimens(column: ColumnProfile, specimens: Sequence[ColumnProfile]) -> bool:
    """Return whether a column is much closer to the mean of replicate columns than another replicate would be."""
    values = np.array([specimen.values for specimen in specimens])
    residuals, stds = np.abs(column.values - values.mean(axis=0)), values.std(axis=0)
    is_valid = ~np.isnan(residuals)
    return is_valid.sum() > 2 and bool(residuals[is_valid].mean() <= MAX_MEAN_DEVIATION * stds[is_valid].mean())


def merge_groups_by_age(groups: Sequence[ColumnGroup]) -> list[ColumnGroup]:
    """Merge the output columns that hold one quantity at different ages. A slump at 0 and 30 minutes stays separate."""
    merged: list[ColumnGroup] = []
    for group in groups:
        name_words = tuple(word for word in group.words if word not in STOP_WORDS)
        earlier = (i for i in reversed(range(len(merged))) if _is_same_age_series(merged[i], group, name_words))
        if (index := next(earlier, None)) is None:
            merged.append(replace(group, words=name_words) if group.by_age else group)
        else:
            merged[index] = replace(merged[index], columns=merged[index].columns + group.columns)
    return merged


def _is_same_age_series(earlier: ColumnGroup, group: ColumnGroup, name_words: tuple[str, ...]) -> bool:
    """Return whether output columns hold the same quantity as earlier ones at a new age. A bare age matches any."""
    heading = group.first.heading
    if not (heading.days and earlier.by_age) or group.is_fresh or earlier.is_fresh or heading.days in earlier.by_age:
        return False
    return name_words in (earlier.words, ()) and heading.unit in (earlier.first.heading.unit, None)

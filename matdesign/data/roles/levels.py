"""Role signals from repeated values: a lab uses few levels, evenly, whereas measurements tie by coincidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matdesign.data.roles.headers import has_ingredient_name
from matdesign.data.roles.profile import ColumnProfile, RoleSignal, Weight, compute_group_ids, is_constant_per_group
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.units import round_significant

MAX_TIE_SAMPLE_SIZE = 300
MAX_DISTINCT_FRACTION = 0.6  # of the values
MIN_ON_GRID_FRACTION = 0.6
MIN_EXCESS_TIE_RATIO = 4  # times the ties that rounding would give
TIE_COUNT_MARGIN = 2.5

MAX_FACTOR_LEVELS = 12
MAX_REPEATING_DISTINCT_RATIO = 0.6  # distinct values over rows, in a column that counts as repeating
MIN_CONTINUOUS_RATIO = MIN_ROUND_LEVEL_FRACTION = 0.75
MAX_IMBALANCE_RATIO = 1.5  # count of a design's most frequent level over its rarest, allowing for lost runs
MAX_CROSSED_CORRELATION = 0.1
MAX_COMPARED_PEERS = 12
MIN_ZERO_FRACTION = 0.25
MAX_COARSE_LEVELS = 3
MIN_STEP_COUNT = 8
RUN_EXCESS_FRACTION, STABLE_EXCESS_FRACTION = 0.2, 0.4


def _has_excess_ties(values: FloatArray) -> bool:
    """Return whether `values` tie far more often than rounded measurements would.

    Those tie about as often as they differ by one step. The extremes are ignored, as they may be limits of the test.
    """
    inner = values[(values > values.min()) & (values < values.max())]
    inner = inner[:: 1 + len(inner) // MAX_TIE_SAMPLE_SIZE]
    levels, counts = np.unique(inner, return_counts=True)
    if (counts > 1).sum() < 3 or len(levels) > MAX_DISTINCT_FRACTION * len(inner):
        return False
    step = _estimate_rounding_step(inner, levels)
    gaps = np.abs(inner[:, None] - inner)[np.triu_indices(len(inner), 1)]
    # Several window sizes are used, since measurements may cluster around one value.
    window_sizes = (2, 10, max(2, round(inner.std() / 2 / step)))
    expected = max(np.count_nonzero((gaps > 0) & (gaps <= (n + 0.5) * step)) / (2 * n) for n in window_sizes)
    return bool(np.count_nonzero(gaps == 0) >= MIN_EXCESS_TIE_RATIO * (expected + TIE_COUNT_MARGIN))


def _estimate_rounding_step(values: FloatArray, levels: FloatArray) -> float:
    """Estimate the step that values were rounded to: a round number or, for converted units, a gap between them."""
    exponent = np.floor(np.log10(np.ptp(levels)))
    round_steps = [mantissa * 10.0 ** (exponent - offset) for offset in range(7) for mantissa in (5, 2.5, 2, 1.25, 1)]
    gaps = np.diff(levels)
    for step in sorted([*round_steps, gaps.min(), float(np.median(gaps))], reverse=True):
        is_round = step in round_steps
        steps = values / step if is_round else gaps / step
        is_on_grid = np.abs(steps - steps.round()) < (1e-6 if is_round else 0.1)
        if step <= np.ptp(levels) / 2 and np.mean(is_on_grid) >= MIN_ON_GRID_FRACTION:
            return float(step)
    return round_steps[-1]


def has_repeated_values(column: ColumnProfile) -> bool:
    """Return whether a column repeats its values: its distinct values number at most 60 % of its non-blank cells."""
    return column.n_distinct <= MAX_REPEATING_DISTINCT_RATIO * column.n_values


@dataclass(frozen=True)
class LevelAnalysis:
    """Statistics of a column's levels, counted once per mix so that a value copied to its specimens is no repeat."""

    column: ColumnProfile
    others: Sequence[ColumnProfile]  # the columns that may distinguish mixes: not the age, an id or a replicate number

    @cached_property
    def peers(self) -> list[ColumnProfile]:
        """The other columns with about as few distinct values as this one, or fewer. One with more may be a result."""
        max_levels = max(MAX_FACTOR_LEVELS, MAX_IMBALANCE_RATIO * self.column.n_distinct)
        return [other for other in self.others if has_repeated_values(other) and other.n_distinct <= max_levels]

    @cached_property
    def ingredients(self) -> list[ColumnProfile]:
        """The other columns that are named like ingredients."""
        return [other for other in self.others if has_ingredient_name(other.heading)]

    @cached_property
    def rows(self) -> IntArray:
        """The index of the first row of each mix, where the column is not blank."""
        values = self.column.values
        mix_ids = compute_group_ids([self.column, *self.peers, *self.ingredients], len(values))
        first = np.unique(mix_ids, return_index=True)[1]
        return first[~np.isnan(values[first])]

    @cached_property
    def counts(self) -> IntArray:
        """The number of mixes that have each distinct value of the column."""
        return np.bincount(self.column.codes[self.rows])

    @cached_property
    def count_arrays(self) -> tuple[IntArray, IntArray]:
        """How often each distinct value occurs, by mix and by row. By mix alone, any column may look balanced."""
        return self.counts, np.bincount(self.column.codes)[: self.column.n_distinct]

    @property
    def is_balanced(self) -> bool:
        """Whether the column's distinct values occur about equally often, counted both by mix and by row."""
        return all(counts.max() <= MAX_IMBALANCE_RATIO * counts.min() for counts in self.count_arrays)

    @property
    def is_symmetric(self) -> bool:
        """Whether the levels and their counts are symmetric about the centre, as in a response surface design."""
        levels = self.column.levels
        is_mirrored = np.allclose(levels + levels[::-1], levels[0] + levels[-1], rtol=0, atol=0.02 * np.ptp(levels))
        return is_mirrored and all(np.array_equal(counts, counts[::-1]) for counts in self.count_arrays)

    @property
    def is_small_integer_scale(self) -> bool:
        """Whether the levels are consecutive integers from 0 or 1, which may be a pass/fail, a rating or an id."""
        levels = self.column.levels
        return not self.column.categories and levels[0] in (0, 1) and bool((np.diff(levels) == 1).all())

    @property
    def has_even_steps(self) -> bool:
        """Whether the column has three or more distinct numeric values, and they are evenly spaced."""
        steps = np.diff(self.column.levels)
        return not self.column.categories and len(steps) > 1 and bool(np.ptp(steps) <= 0.02 * steps.mean())

    @cached_property
    def is_redundant_with_peer(self) -> bool:
        """Whether the column's value determines another few-valued column, as a slump copied to a mix's rows does."""
        coarser = (peer for peer in self.peers if peer.n_distinct <= self.column.n_distinct + 1)
        return any(is_constant_per_group(self.column.codes, peer) for peer in coarser)

    @cached_property
    def crossed_fraction(self) -> float:
        """The fraction of the other few-valued columns that this one is uncorrelated with, as in a factorial design."""
        values, step = self.column.values[self.rows], 1 + len(self.peers) // MAX_COMPARED_PEERS
        correlations = [_compute_pair_correlation(values, peer.values[self.rows]) for peer in self.peers[::step]]
        return float(np.mean(np.abs(correlations) < MAX_CROSSED_CORRELATION)) if correlations else 0.0

    @property
    def is_design_factor(self) -> bool:
        """Whether the column looks like a designed factor: balanced or symmetric, and orthogonal or evenly spaced."""
        if not (self.is_balanced or self.is_symmetric):
            return False
        n_levels, is_crossed = len(self.counts), self.crossed_fraction >= 0.5
        if self.is_small_integer_scale:  # a pass/fail that one factor decides is crossed with all the others
            is_even = self.is_balanced and self.counts.min() == self.counts.max() > 2
            return n_levels <= 4 and is_even and self.crossed_fraction == 1 and len(self.peers) > 1
        if self.has_even_steps and self.is_balanced and n_levels <= 2 * MAX_FACTOR_LEVELS:
            return is_crossed or (n_levels > 3 and not _has_last_digit_steps(self.column.levels))
        return self.counts.mean() >= 2 and is_crossed and not self.is_redundant_with_peer

    def iter_signals(self) -> Iterator[RoleSignal]:
        """Yield evidence, from how a column's values repeat and are spaced, on whether it is an input or an output."""
        column = self.column
        if self.is_design_factor:
            reason = f"it has {column.n_distinct} levels that are used evenly"
            yield RoleSignal(Weight.STRONG, reason, is_design_factor=True)
            return
        if not column.categories and not self.is_redundant_with_peer and _has_excess_ties(column.values[self.rows]):
            # Converted dial readings tie too, but not in runs of consecutive rows.
            has_runs = self._has_excess_repeats(np.diff(column.values[np.sort(self.rows)]), RUN_EXCESS_FRACTION)
            weight = Weight.DECISIVE if has_runs else Weight.MODERATE
            yield RoleSignal(weight, "its values recur from mix to mix, more than rounding explains")
        elif self.counts.mean() >= 2 and (column.n_distinct <= MAX_FACTOR_LEVELS or self.is_redundant_with_peer):
            yield RoleSignal(Weight.MODERATE, "it repeats a few values")
        elif self.has_even_steps and not _has_last_digit_steps(column.levels):
            yield RoleSignal(Weight.MODERATE, "it rises in even steps")
        elif self.is_dose_series and not self.is_small_integer_scale:
            yield RoleSignal(Weight.MODERATE, "it rises from 0 in round numbers")
        elif column.n_distinct >= MIN_CONTINUOUS_RATIO * column.n_values and not column.categories:
            yield RoleSignal(-Weight.WEAK, "it is different in nearly every row")
        if self.is_optional_dose:
            yield RoleSignal(Weight.WEAK, "it is 0 in many mixes, and otherwise in round doses")
        if self.is_stable_across_mixes:
            yield RoleSignal(Weight.MODERATE, "it stays the same while an ingredient is changed")

    @property
    def is_stable_across_mixes(self) -> bool:
        """Whether the value stays the same unusually often while an ingredient changes, which a result would not."""
        column = self.column
        changes = np.diff(compute_group_ids(self.ingredients, len(column.values))) != 0
        # A coarse result that follows one sorted ingredient would also stay the same.
        has_enough_levels = column.n_distinct > MAX_COARSE_LEVELS and not column.categories
        return has_enough_levels and self._has_excess_repeats(np.diff(column.values)[changes], STABLE_EXCESS_FRACTION)

    @property
    def is_dose_series(self) -> bool:
        """Whether the values rise from 0 in round numbers down the rows, such as 0, 1, 5, 10 and 20."""
        levels, values = self.column.levels, self.column.values[np.sort(self.rows)]
        round_flags = [f"{level:.1e}"[2] in "05" and round_significant(level, 2) == level for level in levels]
        is_round = np.mean(round_flags) >= MIN_ROUND_LEVEL_FRACTION
        return len(levels) > 3 and levels[0] == 0 and bool(is_round and (np.diff(values) >= 0).all())

    def _has_excess_repeats(self, steps: FloatArray, margin: float) -> bool:
        """Return whether consecutive values are equal more often, by `margin`, than they would be in random order."""
        steps = steps[~np.isnan(steps)]
        expected = np.square(self.counts / self.counts.sum()).sum()
        return len(steps) >= MIN_STEP_COUNT and bool((steps == 0).mean() >= expected + margin)

    @property
    def is_optional_dose(self) -> bool:
        """Whether the value is 0 in many mixes and otherwise a round dose, unlike bleeding or a crack count."""
        levels = self.column.levels
        is_from_zero = not self.column.categories and levels[0] == 0 and len(levels) >= 3
        if not is_from_zero or self.counts[0] < MIN_ZERO_FRACTION * len(self.rows):
            return False
        steps = levels / levels[1]
        is_in_doses = np.allclose(steps, steps.round(), atol=0.02) and steps[-1] <= 2 * len(levels)
        return bool(is_in_doses and not _has_last_digit_steps(levels))


def _has_last_digit_steps(levels: FloatArray) -> bool:
    """Return whether the smallest gap between values is 1, 0.1, 0.01 and so on, as in a rounded measurement."""
    power = np.log10(np.diff(levels).min())
    return bool(power < 0.01 and abs(power - power.round()) < 0.01)


def _compute_pair_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return the Pearson correlation over the rows that have both values, or 1 if it cannot be estimated."""
    both = ~np.isnan(first) & ~np.isnan(second)
    if both.sum() < 4 or not np.ptp(first[both]) or not np.ptp(second[both]):
        return 1.0
    scaled = [(values - values.min()) / np.ptp(values) for values in (first[both], second[both])]
    return float(np.corrcoef(*scaled)[0, 1])


def is_row_counter(column: ColumnProfile, others: Sequence[ColumnProfile]) -> bool:
    """Return whether `column` only numbers the rows, in any order, or the specimens of each mix as 1, 2, 3."""
    values, levels = column.values, column.levels
    if column.categories or column.n_values < len(values) or (np.diff(levels) != 1).any() or levels[0] % 1:
        return False
    if len(levels) == len(values):
        return len(values) > 9
    increments = np.diff(values) == 1
    peers = [other for other in others if has_repeated_values(other) and other.n_distinct <= len(values) / len(levels)]
    mix_ids = compute_group_ids(peers, len(values))
    is_valid_step = (values[1:] == 1) | increments
    return bool(levels[0] == 1 and is_valid_step.all() and mix_ids.any() and not np.diff(mix_ids)[increments].any())

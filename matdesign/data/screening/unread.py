"""The columns of the lab's table that the spec does not read, which may explain errors or identify studies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from matdesign.config.root import Spec
from matdesign.data.columns import normalize_category
from matdesign.data.reading.rows import get_label_headers, list_headers
from matdesign.data.reading.specimens import LabTable
from matdesign.data.roles import headers
from matdesign.data.roles.classification import get_pass_fail_signal
from matdesign.data.roles.levels import MAX_FACTOR_LEVELS
from matdesign.data.roles.profile import ColumnHeading, ColumnProfile, parse_headings
from matdesign.data.text import BLANK_NUMBERS, parse_cell_number, to_cell_key
from matdesign.utils.arrays import FloatArray

MAX_UNREAD_COLUMNS = 200
# A column with this fraction of numbers among its distinct cells is numeric, and its other cells are blanks.
MIN_NUMERIC_FRACTION = 0.8
# A factor repeats each of its levels in this many mixes on average, which a measurement does not.
MIN_MIXES_PER_LEVEL = 3


@dataclass(frozen=True)
class UnreadColumns:
    """The varying `columns` that the spec does not read, each with one value for each specimen of `table`."""

    table: LabTable
    columns: list[ColumnProfile]

    @classmethod
    def from_table(cls, spec: Spec, table: LabTable) -> "UnreadColumns":
        """Collect the table's non-constant columns that the spec does not use."""
        columns = (_read_unread_column(table, index, heading) for index, heading in _iter_unread_headings(spec, table))
        return cls(table, [column for column in columns if column.n_distinct + (column.n_values < len(table.data)) > 1])

    @property
    def possible_causes(self) -> list[ColumnProfile]:
        """The unused table columns that could explain prediction errors: all but those that are test results."""
        return [column for column in self.columns if not self._is_result(column)]

    def _is_result(self, column: ColumnProfile) -> bool:
        """Return whether an unused column looks like a test result, or is computed or predicted, and so is no cause."""
        heading = column.heading
        is_derived = headers.has_dispersion_name(heading) or headers.has_computed_name(heading)
        if is_derived or get_pass_fail_signal(column) or headers.PREDICTION_NAME_PATTERN.search(heading.normalized):
            return True
        mix_count = len(np.unique(self.table.data.mix[~np.isnan(column.values)]))
        is_factor = column.n_distinct <= min(MAX_FACTOR_LEVELS, mix_count / MIN_MIXES_PER_LEVEL)
        signals = filter(None, [*headers.iter_header_signals(heading), headers.get_unit_signal(heading)])
        return sum(signal.weight for signal in signals) < 0 and not is_factor

    @property
    def study_column(self) -> ColumnProfile | None:
        """The first unused column that labels which study each mix comes from, several mixes per study; or None."""
        mix_count = len(np.unique(self.table.data.mix))
        return next((column for column in self.columns if headers.is_study_column(column, mix_count)), None)


def _iter_unread_headings(spec: Spec, table: LabTable) -> Iterator[tuple[int, ColumnHeading]]:
    """Yield the index and heading of each column in the table's first file that the spec neither uses nor ignores."""
    if not table.files:
        return
    sheet, columns = table.files[0].sheet, table.data.columns
    names = [*list_headers(columns), *get_label_headers(spec, columns).values()]
    read_indices = set(map(sheet.locate_column, [*names, *filter(None, [spec.data.round]), *spec.data.ignore]))
    unread = [pair for pair in enumerate(parse_headings(sheet.header)) if pair[0] not in read_indices]
    yield from [(index, heading) for index, heading in unread if sheet.headers[index]][:MAX_UNREAD_COLUMNS]


def _read_unread_column(table: LabTable, index: int, heading: ColumnHeading) -> ColumnProfile:
    """Return the parsed values of a column that the spec does not use, matched by header across the table's files."""
    header = table.files[0].sheet.headers[index]
    cells = np.full(len(table.data), None, dtype=object)
    for file_index, file in enumerate(table.files):
        rows = table.lines.files == file_index
        for position in file.sheet.header.find_columns(header)[:1] if file_index else [index]:
            by_line = file.sheet.cells[position].to_numpy(dtype=object)
            cells[rows] = by_line[np.searchsorted(file.sheet.lines, table.lines.numbers[rows])]
    codes, distinct_cells = pd.factorize(cells)
    values, categories = _parse_cells(list(map(to_cell_key, distinct_cells)), table.files[0].decimal or ".")
    return ColumnProfile(header, heading, np.append(values, np.nan)[codes], categories)


def _parse_cells(texts: list[str], decimal: str) -> tuple[FloatArray, tuple[str, ...] | None]:
    """Parse a column's cells as numbers, else ISO dates in days, else category codes; also return any categories."""
    cells = pd.Series([None if text in BLANK_NUMBERS else text for text in texts], dtype=object)
    numbers = cells.map(lambda text: parse_cell_number(text, decimal), na_action="ignore").astype(float)
    if numbers.count() >= MIN_NUMERIC_FRACTION * cells.count():
        return numbers.to_numpy(), None
    dates = pd.to_datetime(cells.str[:10], format="%Y-%m-%d", errors="coerce")
    if dates.count() >= MIN_NUMERIC_FRACTION * cells.count():
        return ((dates - dates.min()) / pd.Timedelta(days=1)).to_numpy(dtype=float), None
    codes, categories = pd.factorize(cells.map(normalize_category, na_action="ignore"), sort=True)
    return np.where(codes < 0, np.nan, codes), tuple(categories)

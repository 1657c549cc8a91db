"""Conversion of tables with a column for each age to a row for each age, and of ages such as "28 days"."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from matdesign.config.columns import STANDARD_AGE_DAYS, parse_age
from matdesign.data.ages import get_standard_age
from matdesign.data.columns import Column, Columns
from matdesign.data.output_types import has_fresh_name
from matdesign.data.reading.files import MAX_CELLS, MAX_ROWS
from matdesign.data.reading.sheet import Sheet
from matdesign.data.text import to_cell_text
from matdesign.errors import DataError
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class WideAgeFormat:
    """The age of each output column. `age_by_header` is empty if the table already has a row for each age."""

    columns: Columns
    age_by_header: dict[str, float]

    @classmethod
    def from_columns(cls, columns: Columns) -> Self:
        """Assign a test age to each output column, if the table has a column per age rather than a row per age."""
        listed_ages = {age for column in columns.outputs for age in column.ages}
        if not listed_ages or columns.age_index is None:
            return cls(columns, {})
        standard_age = get_standard_age(columns.inputs[columns.age_index])
        fallback_age = min(listed_ages, key=lambda age: abs(age - standard_age))
        age_by_header: dict[str, float] = {}
        for column in columns.outputs:
            ages = column.ages or [_get_header_age(column, standard_age) or fallback_age] * len(column.headers)
            age_by_header |= dict(zip(column.headers, ages, strict=True))
        return cls(columns, age_by_header)

    @property
    def ages(self) -> list[float]:
        return sorted(set(self.age_by_header.values()))

    def get_replicate_indices(self, column: Column) -> list[int]:
        """Return the replicate index of each table column of one output: how many earlier ones have the same age."""
        ages = [self.age_by_header.get(header) for header in column.headers]
        return [ages[:index].count(age) for index, age in enumerate(ages)]

    def get_source_rows(self, sheet: Sheet) -> IntArray:
        """Return each row's original index after reshaping to one row per age. Raise DataError if too large."""
        n_rows = len(sheet) * max(1, len(self.ages))
        if n_rows > MAX_ROWS or n_rows * len(sheet.headers) > MAX_CELLS:
            limits = f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells"
            raise DataError(f"{sheet.source}: with a row for each age, a table may hold {limits} at most.")
        return np.repeat(np.arange(len(sheet)), max(1, len(self.ages)))

    def get_row_ages(self, n_stacked: int) -> FloatArray:
        """Return the test age of each row of the table after it is reshaped to one row per age."""
        return np.resize(np.array(self.ages), n_stacked)

    def stack_sheet(self, sheet: Sheet) -> Sheet:
        """Reshape wide to long: repeat each row for each test age, with the results of the other ages blank."""
        if not self.ages:
            return sheet
        self._check_no_age_column(sheet)
        source_rows = self.get_source_rows(sheet)
        cells = sheet.cells.iloc[source_rows].reset_index(drop=True)
        for header, age in self.age_by_header.items():
            position = sheet.locate_column(header)
            cells[position] = cells[position].where(self.get_row_ages(len(source_rows)) == age)
        notes = (*sheet.notes, *self._describe_assumed_ages())
        return replace(sheet, cells=cells, lines=sheet.lines[source_rows], notes=notes)

    def _check_no_age_column(self, sheet: Sheet) -> None:
        """Raise DataError if the table has an age column although the spec gives the ages by output column."""
        name = next(column.name for column in self.columns.inputs if column.role == "age")
        if sheet.header.find_columns(name):
            raise DataError(
                f'{sheet.source}: the table has a column "{name}", and the spec gives ages under its outputs. '
                "Take those `ages` out or, to pass over the column, give the age another name under inputs."
            )

    def find_skipped_rows(self, has_result: BoolArray) -> BoolArray:
        """Return a mask of the one-per-age rows with no result although a later age has one: skipped, not pending."""
        by_line = has_result.reshape(-1, max(1, len(self.ages)))
        has_later = np.logical_or.accumulate(by_line[:, ::-1], axis=1)[:, ::-1]
        return (has_later & ~by_line).ravel()

    def _describe_assumed_ages(self) -> list[str]:
        """Return a note for each output whose age had to be assumed."""
        age = next(column for column in self.columns.inputs if column.role == "age")
        return [
            f'"{column.name}" is taken to be tested at {age.name} {self.age_by_header[column.headers[0]]:g}. '
            "If it is not, give it `ages`, or `fresh: true`."
            for column in self.columns.outputs
            if not (column.ages or column.fresh or has_fresh_name(column) or parse_age(column.headers[0]))
        ]


def _get_header_age(column: Column, standard_age: float) -> float | None:
    """Return the test age in an output's header, scaled so 28 days is `standard_age`; None if absent or fresh."""
    parsed_age = parse_age(column.headers[0])
    if parsed_age is None or column.fresh or has_fresh_name(column):
        return None
    return round(parsed_age.days * standard_age / STANDARD_AGE_DAYS, 4)


def convert_age_column(sheet: Sheet, inputs: Mapping[int, Column]) -> Sheet:
    """Replace cells such as "28 days" in the age column by numbers in its unit. `inputs` are keyed by column index."""
    for position, column in inputs.items():
        if column.role == "age":
            return convert_age_cells(sheet, position, get_standard_age(column) / STANDARD_AGE_DAYS)
    return sheet


def convert_age_cells(sheet: Sheet, index: int, units_per_day: float) -> Sheet:
    """Return `sheet` with each cell such as "28 days" in column `index` replaced by days × `units_per_day`."""
    texts = {cell for cell in sheet.cells[index].tolist() if isinstance(cell, str)}
    days = {text: age.days for text in texts if (age := parse_age(to_cell_text(text))) and age.is_age_only}
    if not days:
        return sheet
    ages = {text: round(day_count * units_per_day, 4) for text, day_count in days.items()}
    cells = sheet.cells.copy(deep=False)
    cells[index] = cells[index].astype(object).map(lambda cell: ages.get(cell, cell) if isinstance(cell, str) else cell)
    return replace(sheet, cells=cells)

"""Profiling of a table that has no spec yet: its orientation, and the type and values of each column."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np
import pandas as pd

from matdesign.config.columns import parse_age
from matdesign.data.columns import Column
from matdesign.data.reading.blanks import DITTO_MARKS, fill_merged_cells, has_continuation_rows, match_cell_texts
from matdesign.data.reading.cells import DURATION_PATTERN, CellReader
from matdesign.data.reading.files import Grid
from matdesign.data.reading.header import Header, is_name_cell, is_value_cell
from matdesign.data.reading.sheet import Sheet
from matdesign.data.reading.summaries import exclude_summary_rows, parse_number_leniently
from matdesign.data.reading.wide import convert_age_cells
from matdesign.data.roles.headers import has_ingredient_name
from matdesign.data.roles.profile import ColumnHeading, ColumnProfile, parse_headings
from matdesign.data.text import BLANK_NUMBERS, DASHES, NUMBER_PATTERNS, to_cell_key
from matdesign.errors import DataError
from matdesign.utils.arrays import FloatArray
from matdesign.utils.units import find_unit_factor

CODED_CATEGORY_PATTERN = re.compile(r"(source|type|supplier|brand|method)$", re.IGNORECASE)
TYPE_SAMPLE_SIZE = 200
MAX_DRAFT_COLUMNS = 500
DRAFT_SENTINELS = (-1, -99, -999, -9999)

ORIENTATION_SAMPLE_SIZE = 80  # rows and columns
MIN_TRANSPOSED_STD_RATIO = 2.0


def profile_sheet(sheet: Sheet, decimal: str | None, missing: list[str]) -> tuple[Sheet, list[ColumnProfile]]:
    """Return the sheet without summary rows such as means, and the parsed header and values of each named column."""
    indices = [index for index, name in enumerate(sheet.headers) if name or _is_unnamed_numeric_column(sheet, index)]
    if len(indices) > MAX_DRAFT_COLUMNS:
        hint = f"Write the spec by hand. This table has {len(indices):,}."
        raise DataError(f"{sheet.source}: init drafts for {MAX_DRAFT_COLUMNS} columns at most. {hint}")
    headings = parse_headings(sheet.header)
    numeric = [index for index in indices if _is_mostly_numeric(sheet, index, headings[index].unit)]
    sheet = fill_merged_cells(exclude_summary_rows(sheet, numeric), indices)
    reader = CellReader(sheet, missing, decimal)
    decimal = decimal or reader.detect_decimal_mark({i: reader.factorize_numeric_column(i) for i in numeric})
    numbered = _get_duplicate_ordinals(sheet.header, indices)
    columns = []
    for index in indices:
        first, number = numbered.get(index, (index, None))
        header, heading = _find_shortest_header(sheet.header, first, headings[first]), headings[first]
        if number:
            header = f"{header} #{number}"
            heading = replace(heading, text=f"{heading.text} {number}", title=f"{heading.title} {number}")
        by_index = {index: Column(name=header, role="output", unit=heading.unit)}
        # A separate reader for each column keeps their errors separate.
        reader = CellReader(sheet, [*missing, *DITTO_MARKS], decimal, columns=by_index)
        column = _profile_column(reader, index, header, heading, is_numeric=index in numeric)
        columns.append(replace(column, has_header=bool(sheet.headers[index])))
    return sheet, _fill_continuation_rows(columns)


def _is_unnamed_numeric_column(sheet: Sheet, index: int) -> bool:
    """Return whether column `index` holds numbers under a header merged from the left, as a replicate does."""
    is_filled = index in sheet.header.duplicate_ordinals and not match_cell_texts(sheet, [index], [""]).all()
    return is_filled and _is_mostly_numeric(sheet, index)


def _get_duplicate_ordinals(header: Header, indices: list[int]) -> dict[int, tuple[int, int]]:
    """Map each column that shares its header with other selected columns to (first such column, its ordinal)."""
    counts = Counter(header.duplicate_ordinals[index][0] for index in indices if index in header.duplicate_ordinals)
    return {index: ordinal for index, ordinal in header.duplicate_ordinals.items() if counts[ordinal[0]] > 1}


def _fill_continuation_rows(columns: list[ColumnProfile]) -> list[ColumnProfile]:
    """Forward-fill the leading input columns if each mix is written only on its first row."""
    numeric = [column for column in columns if not column.categories and column.n_values]
    blanks = (np.isnan(column.values) for column in numeric[:2])
    is_continuation = next((blank for blank in blanks if has_continuation_rows(blank) and not blank[0]), None)
    if is_continuation is None:
        return columns
    start = next(position for position, column in enumerate(columns) if np.isnan(column.values[is_continuation]).all())
    block = list(takewhile(lambda column: np.isnan(column.values[is_continuation]).all(), columns[start:]))
    has_ingredients = any(has_ingredient_name(column.heading) for column in numeric if column not in block)
    if has_ingredients or sum(column.n_values > 0 for column in block) < 2:
        return columns
    source_rows = np.maximum.accumulate(np.where(is_continuation, 0, np.arange(len(is_continuation))))
    return [replace(c, values=c.values[source_rows], unfilled=c) if c in block else c for c in columns]


def _profile_column(
    reader: CellReader, index: int, header: str, heading: ColumnHeading, *, is_numeric: bool
) -> ColumnProfile:
    """Parse one table column as numbers, categories or ages, and return it with its header and any error."""
    sheet = reader.sheet
    values = _round_float_noise(reader.read_numbers([index])[index]) if is_numeric else None
    categories = None
    if values is None or _is_coded_category(sheet.headers[index], values):
        labels = reader.read_categories(index)
        values, categories = labels.codes, labels.categories
    error = reader.errors[0].removeprefix(f"{sheet.source}, ") if reader.errors else None
    if sheet.header.find_columns(header) != [index]:
        error = "another column has the same header"
    dashes = match_cell_texts(sheet, [index], list(DASHES))[:, 0]
    has_dash_blanks = bool(dashes.any() and (dashes == np.isnan(values)).all())
    if categories and heading.days is not None:  # such as "3D printed"
        heading = replace(heading, title=heading.text, days=None)
    column = ColumnProfile(header, heading, values, categories, error, has_dash_blanks)
    return _parse_age_profile(column, reader, index) or column


def _round_float_noise(values: FloatArray) -> FloatArray:
    """Round `values` to about 12 digits, so that a spreadsheet's 1e-16 and 0 count as one level."""
    max_abs = np.abs(values[np.isfinite(values)]).max(initial=0)
    return values.round(12 - int(np.log10(max_abs))) if 1e-100 < max_abs < 1e100 else values


def _parse_age_profile(column: ColumnProfile, reader: CellReader, index: int) -> ColumnProfile | None:
    """Return `column` as numbers of days if all its cells are like "28 days", and otherwise None."""
    ages = [parse_age(text) for text in column.categories or () if to_cell_key(text) not in BLANK_NUMBERS]
    if not ages or not all(age and age.is_age_only for age in ages):
        return None
    days = replace(reader, sheet=convert_age_cells(reader.sheet, index, 1), errors=[]).read_numbers([index])[index]
    heading = replace(column.heading, unit="days")
    return replace(column, heading=heading, values=days, categories=None, text_profile=column)


def _is_coded_category(header: str, values: FloatArray) -> bool:
    """Return whether the numbers under `header` are category codes, as in cement type 1 and 2."""
    return bool(CODED_CATEGORY_PATTERN.search(header) and np.isin(values[~np.isnan(values)], range(10)).all())


def _find_shortest_header(header: Header, index: int, heading: ColumnHeading) -> str:
    """Return the shortest header that identifies a column, omitting its unit and any "Inputs" title if possible."""
    names = header.parts[index][bool(heading.banner) :]
    ends_in_unit = len(names) > 1 and heading.unit and heading.unit in names[-1] and not heading.days
    candidates = (" ".join(names[:-1] if ends_in_unit else names), " ".join(names))
    return next((text for text in candidates if header.find_columns(text) == [index]), header.names[index])


def _is_mostly_numeric(sheet: Sheet, column: int, unit: str | None = None) -> bool:
    """Return whether at least half of the sampled cells are numbers. 1:10 counts only under a `unit` of time."""
    cells = sheet.cells[column]
    sample = map(to_cell_key, cells[cells != ""].iloc[:TYPE_SAMPLE_SIZE])
    texts = [text for text in sample if text not in (*BLANK_NUMBERS, *DITTO_MARKS)]
    has_times = any(map(DURATION_PATTERN.fullmatch, texts)) and find_unit_factor(unit or "", "s") is not None
    patterns = [*NUMBER_PATTERNS.values(), DURATION_PATTERN] if has_times else NUMBER_PATTERNS.values()
    return 2 * sum(any(pattern.fullmatch(text) for pattern in patterns) for text in texts) >= len(texts)


def detect_missing_markers(columns: list[ColumnProfile]) -> list[int]:
    """Return the sentinels, such as -1, that are the only negative value in a column of positive measurements."""
    markers = set()
    for column in columns:
        negative = column.levels[column.levels < 0]
        if len(negative) == 1 and negative[0] in DRAFT_SENTINELS and column.n_distinct > 5 and 0 not in column.values:
            markers.add(int(negative[0]))
    return sorted(markers)


def is_transposed_grid(grid: Grid) -> bool:
    """Return whether each mix is a column: the rows have names, and magnitudes vary far less along them."""
    sample = (cells[:ORIENTATION_SAMPLE_SIZE] for _, cells in islice(grid.iter_rows(), ORIENTATION_SAMPLE_SIZE))
    rows = [cells for cells in sample if sum(map(is_value_cell, cells)) >= 3]
    labels = [next(filter(is_name_cell, cells[:3]), None) for cells in rows]
    if len(rows) < 2 or len(set(labels) - {None}) < 0.7 * len(rows):
        return False
    magnitudes = pd.DataFrame([[abs(parse_number_leniently(to_cell_key(cell))) for cell in cells] for cells in rows])
    logs = np.log10(magnitudes.where(magnitudes > 0))
    row_std, column_std = (logs.std(axis=axis).dropna().mean() for axis in (1, 0))
    return bool(column_std > MIN_TRANSPOSED_STD_RATIO * row_std)

"""Parsing of cells as numbers, durations, pass/fail results or categories."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from matdesign.data.columns import CategoryCodes, Column, normalize_category
from matdesign.data.reading.files import Cell
from matdesign.data.reading.sheet import Sheet
from matdesign.data.text import (
    BLANK_CATEGORIES,
    BLANK_NUMBERS,
    NUMBER_PATTERNS,
    is_numeric_cell,
    is_text_cell,
    parse_cell_number,
    to_cell_key,
    to_cell_text,
)
from matdesign.errors import DataError, join_messages
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray
from matdesign.utils.units import TIME_FORMATS, extract_header_unit, find_unit_factor, get_unit_factor, is_quantity

# The prefix is how Python and pandas write a duration of a day or more.
DURATION_PATTERN = re.compile(r"(?:([0-9]{1,4}) days?,? )?([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]{1,9})?))?")
# A workbook's cell of 24 h or more is read as a date in January 1900, unless its format is [h]:mm.
OVERFLOWED_DURATION_PATTERN = re.compile(r"1900-01-([0-9]{2})( [0-9:.]+)?")
SETTING_TIME_PATTERN = re.compile(
    r"(?<![a-z])(set|setting|vicat|ist|fst)(?![a-z])|^(initial|final)(?! ?[a-z])", re.IGNORECASE
)
SECONDS_PER_HOUR = 3600

MAX_MAGNITUDE = 1e100
MAX_SAMPLED_CELLS = 1000
MAGNITUDE_TOLERANCE = 10  # as a factor. The two readings of 1.234 differ by 1,000
BARE_NUMBER_PATTERNS = {".": re.compile(r"[-+.0-9eE]*"), ",": re.compile(r"[-+,0-9eE]*")}
SPREADSHEET_ERROR_PATTERN = re.compile(r"#(div/0!|ref!|value!|name\?|num!|null!|spill!|calc!)|#{3,}")
MISSING_HINT = "list it under data.missing."
CELL_ERROR_HINTS = {
    r".*[0-9] ?(±|\+/?-)": "Keep the value alone here, or give each specimen a row or a column of its own.",
    r"[<>≤≥]": f"It is only a limit: write the value to use in its place, or {MISSING_HINT}",
    r"#": f"The spreadsheet's formula failed: correct it, or {MISSING_HINT}",
    r"[0-9.,]+ ?: ?[0-9]": "Write a ratio as one number, and a time as h:mm with two digits for the minutes.",
    r"[0-9]{4}-[0-9]{2}-[0-9]{2}": "The spreadsheet may have turned it into a date: type it again.",
    r"[-+]?[0-9.,]+ ?[^\W\de]{2,}|[0-9]+ [dhs]$": f"Move the unit to the header, or {MISSING_HINT}",
}
PASS_FAIL_VALUES = {
    **dict.fromkeys(("pass", "passed", "yes", "y", "true", "ok"), 1.0),
    **dict.fromkeys(("fail", "failed", "no", "n", "false", "not ok", "nok"), 0.0),
}


class TimeFormatError(ValueError):
    """A column's durations cannot be interpreted. The message continues a sentence that starts with the cell's text."""


def _restore_duration(text: str) -> str:
    """Convert a duration that a workbook reported as a date in January 1900. Return any other `text` unchanged."""
    match = OVERFLOWED_DURATION_PATTERN.fullmatch(text)
    return f"{match[1]} days{match[2] or ' 0:00:00'}" if match else text


def _parse_durations(texts: list[str], header: str, column: Column | None, *, is_workbook: bool) -> dict[str, float]:
    """Map each time text, such as 3:45, to a number in the column's declared unit, or else in its header's unit.

    Raises TimeFormatError if that is no unit of time, or if the fields could be either h:mm or min:s.
    """
    labels = [header, column.name, column.unit or ""] if column else [header]
    declared_unit = next((unit for unit, pattern in TIME_FORMATS.items() if any(map(pattern.search, labels))), None)
    header_unit = extract_header_unit(header) or ""
    unit = (column and column.unit) or ("" if is_quantity(header_unit) else header_unit)
    if find_unit_factor(unit, "s") is None:
        if declared_unit is None or (column and column.unit):
            hint = "If it is a time, give the column a `unit` such as h. Write a ratio as one number."
            raise TimeFormatError(f"is not a number. {hint}")
        unit = declared_unit
    unit_seconds = get_unit_factor(unit, "s")
    is_in_hours = unit_seconds >= SECONDS_PER_HOUR or any(map(SETTING_TIME_PATTERN.search, labels))
    first_field = declared_unit or ("h" if is_in_hours else None)
    fields = {text: match.groups() for text in texts if (match := DURATION_PATTERN.fullmatch(text))}

    # A spreadsheet stores a typed 3:45 as 3:45:00, whatever was meant.
    may_be_padded = (is_workbook or declared_unit == "min") and any(
        seconds and not float(seconds) and (int(hours) or int(days or 0)) for days, hours, _, seconds in fields.values()
    )
    if first_field == "min" and may_be_padded:
        raise TimeFormatError("is in a column of min:s that holds whole hours. Write 3 min 45 s as 0:03:45.")
    if first_field is None and (may_be_padded or any(seconds is None for *_, seconds in fields.values())):
        raise TimeFormatError(
            "could be hours and minutes, or minutes and seconds. Add (h:mm) or (min:s) to the header."
        )

    values = {}
    for text, (days, first, second, third) in fields.items():
        seconds = ((24 * int(days or 0) + int(first)) * 60 + int(second)) * 60 + float(third or 0)
        values[text] = (seconds / 60 if third is None and first_field == "min" else seconds) / unit_seconds
    return values


class DistinctCells(NamedTuple):
    """A factorized column, so that each distinct cell is parsed once."""

    codes: IntArray  # (rows,) into `cells`
    cells: list[Cell]  # the last is blank


@dataclass
class CellReader:
    """Parses the columns of one sheet, and collects the errors of all cells so that they are reported together."""

    sheet: Sheet
    missing: Sequence[str] = ()
    decimal: str | None = None  # if None, `read_numbers` detects it from the cells
    output_indices: Sequence[int] = ()  # the columns in which a word may mark a failed mix
    columns: Mapping[int, Column] = field(default_factory=dict)  # by index, for their units and `missing`
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def _get_missing_markers(self, column: int) -> list[str]:
        """Return the texts that the spec declares to mean a missing value, for the whole table or this column."""
        return [*self.missing, *(self.columns[column].missing if column in self.columns else ())]

    def _get_blank_keys(self, column: int) -> frozenset[str]:
        """Return the normalized texts that mean a missing number in `column`."""
        return BLANK_NUMBERS | set(map(to_cell_key, self._get_missing_markers(column)))

    def format_code_location(self, column: int, codes: IntArray | FloatArray, code: int) -> str:
        """Return the file, line and header, for a message, of the first cell in a column with the given value code."""
        return self.sheet.format_location(int(np.argmax(codes == code)), column)

    def _factorize_column(self, column: int) -> DistinctCells:
        """Return a column's distinct cells, and each row's index into them."""
        try:
            codes, uniques = pd.factorize(self.sheet.cells[column])
        except TypeError:  # a DataFrame's cell may be a list
            codes, uniques = pd.factorize(self.sheet.cells[column].map(str))
        cells = [cell if isinstance(cell, str | float) else str(cell) for cell in uniques.tolist()]
        return DistinctCells(np.where(codes < 0, len(cells), codes), [*cells, ""])

    def factorize_numeric_column(self, column: int) -> DistinctCells:
        """Return a column's codes and distinct cells, reading ambiguous text like 30.745 by its numbers' magnitude."""
        codes, cells = self._factorize_column(column)
        magnitudes = [abs(cell) for cell in cells if isinstance(cell, float) and cell]
        if self.decimal is None and magnitudes:
            low, high = min(magnitudes) / MAGNITUDE_TOLERANCE, max(magnitudes) * MAGNITUDE_TOLERANCE
            cells = [disambiguate_number(cell, low, high) if isinstance(cell, str) else cell for cell in cells]
        return DistinctCells(codes, cells)

    def read_numbers(self, columns: Sequence[int]) -> dict[int, FloatArray]:
        """Parse table columns as floats, with NaN where missing. Invalid cells are added to `errors`."""
        numeric_cells = {c: self.sheet.cells[c] for c in columns if self.sheet.cells[c].dtype.kind in "fiub"}
        text_cells = {c: self.factorize_numeric_column(c) for c in columns if c not in numeric_cells}
        self.decimal = self.decimal or self.detect_decimal_mark(text_cells)
        parsed = {c: cells.to_numpy(dtype=float, na_value=np.nan, copy=True) for c, cells in numeric_cells.items()}
        parsed |= {c: self._parse_numbers(c, distinct, self.decimal or ".") for c, distinct in text_cells.items()}
        for column, values in parsed.items():
            markers = [parse_cell_number(to_cell_key(marker), ".") for marker in self._get_missing_markers(column)]
            values[np.isin(values, [marker for marker in markers if marker is not None])] = np.nan
            self._check_magnitudes(column, values)
        return parsed

    def _check_magnitudes(self, column: int, values: FloatArray) -> None:
        """Record errors for a column's absurdly large values, and a note if its percentages look like fractions."""
        for row in np.flatnonzero(np.abs(values) > MAX_MAGNITUDE)[:3]:
            self.errors.append(f"{self.sheet.format_location(row, column)}: {values[row]:g} is too large.")
        header = self.sheet.headers[column]
        if self.sheet.grid.worksheet is not None and "%" in header and 0 < np.nanmax(values, initial=0) <= 1:
            self.notes.append(f'"{header}" is never above 1. A workbook stores a cell shown as 10% as 0.1.')

    def read_pass_fail(self, column: int) -> FloatArray | None:
        """Return 1, 0 or NaN for each row of a column of words such as pass and fail; None for any other column."""
        if self.sheet.cells[column].dtype.kind != "O":
            return None
        codes, cells = self._factorize_column(column)
        blank_keys = self._get_blank_keys(column)
        value_by_key = PASS_FAIL_VALUES | dict.fromkeys(blank_keys, np.nan)
        sampled_keys = map(to_cell_key, cells[:MAX_SAMPLED_CELLS])
        if not any(key in PASS_FAIL_VALUES and key not in blank_keys for key in sampled_keys):
            return None
        invalid_codes = [code for code, cell in enumerate(cells) if to_cell_key(cell) not in value_by_key]
        if any(is_numeric_cell(cells[code]) for code in invalid_codes):
            return None
        for code in invalid_codes[:20]:
            location, text = self.format_code_location(column, codes, code), to_cell_text(cells[code])[:60]
            self.errors.append(f'{location}: "{text}" is not pass or fail. Correct it, or {MISSING_HINT}')
        return np.array([value_by_key.get(to_cell_key(cell), np.nan) for cell in cells])[codes]

    def detect_decimal_mark(self, text_cells: dict[int, DistinctCells]) -> str | None:
        """Return "." or ",", whichever most unambiguous cells use, or None. Raise DataError if all are like 1,234."""
        votes: Counter[str] = Counter()
        ambiguous_cell = None
        # Where commas separate the cells, 1.234 is not a way to write 1234.
        ambiguous_marks = "," if self.sheet.grid.separator == "," else ".,"
        for column, (codes, cells) in text_cells.items():
            candidates = ((i, c) for i, c in enumerate(cells) if isinstance(c, str) and ("," in c or "." in c))
            for code, cell in islice(candidates, MAX_SAMPLED_CELLS):
                marks = [mark for mark in NUMBER_PATTERNS if NUMBER_PATTERNS[mark].fullmatch(to_cell_key(cell))]
                if len(marks) == 1:
                    votes[marks[0]] += 1
                elif marks and not ambiguous_cell and any(mark in cell for mark in ambiguous_marks):
                    ambiguous_cell = f'{self.format_code_location(column, codes, code)}: "{to_cell_text(cell)}"'
        if ambiguous_cell and not votes:
            hint = 'Set data.decimal to "," or ".".'
            raise DataError(f"{ambiguous_cell} could hold a decimal mark or a thousands mark. {hint}")
        return max(NUMBER_PATTERNS, key=votes.__getitem__) if votes else None

    def _parse_numbers(self, column: int, distinct: DistinctCells, decimal: str) -> FloatArray:
        """Parse a column of text cells as floats. Blanks are NaN, and invalid cells are added to `errors`."""
        codes, cells = distinct
        blank_keys = self._get_blank_keys(column)
        if (bare_numbers := _parse_bare_numbers(cells, decimal, blank_keys)) is not None:
            return bare_numbers[codes]
        texts = [to_cell_key(cell) if isinstance(cell, str) else cell for cell in cells]
        texts = self._convert_times(column, codes, texts, blank_keys, decimal)
        numbers = [
            text if isinstance(text, float) else np.nan if text in blank_keys else parse_cell_number(text, decimal)
            for text in texts
        ]
        values = np.array(numbers, dtype=float)[codes]
        invalid_rows = np.flatnonzero(np.array([number is None for number in numbers])[codes])
        all_text = len(invalid_rows) > 1 and np.isnan(values).all()
        for row in invalid_rows[: 1 if all_text else 20]:
            hint = _get_cell_error_hint(str(texts[codes[row]]), decimal)
            if all_text:
                hint += " If this column is an input of categories, give it `categorical: true`."
            elif column in self.output_indices and is_text_cell(texts[codes[row]]) and hint.startswith("Correct"):
                hint += " If it says that the mix failed, list it under data.failed."
            cell_text = to_cell_text(cells[codes[row]])[:60]
            self.errors.append(f'{self.sheet.format_location(row, column)}: "{cell_text}" is not a number. {hint}')
        self._check_percentages(column, values, np.array([str(text).endswith("%") for text in texts])[codes])
        return values

    def _convert_times(
        self, column: int, codes: IntArray, cells: list[Cell], blank_keys: frozenset[str], decimal: str
    ) -> list[Cell]:
        """Return the distinct `cells` of a column with each time, such as 3:45, as a number in the column's unit."""
        if not any(isinstance(c, str) and c not in blank_keys and DURATION_PATTERN.fullmatch(c) for c in cells):
            return cells
        cells = [_restore_duration(cell) if isinstance(cell, str) else cell for cell in cells]
        nonblank = [cell for cell in cells if cell not in blank_keys]
        texts = [cell for cell in nonblank if isinstance(cell, str) and DURATION_PATTERN.fullmatch(cell)]
        location = self.format_code_location(column, codes, cells.index(texts[0]))
        header, is_workbook = self.sheet.headers[column], self.sheet.grid.worksheet is not None
        try:
            times = _parse_durations(texts, header, self.columns.get(column), is_workbook=is_workbook)
        except TimeFormatError as error:
            self.errors.append(f'{location}: "{texts[0]}" {error}')
            times = dict.fromkeys(texts, np.nan)
        else:
            for cell in nonblank:
                number = parse_cell_number(cell, decimal) if isinstance(cell, str) else cell
                if number and number % 1 > 0:
                    location = self.format_code_location(column, codes, cells.index(cell))
                    self.errors.append(
                        f"{location}: {to_cell_text(cell)} could be a decimal or a mistyped time, "
                        f'since other cells here are like "{texts[0]}". Write them all one way.'
                    )
                    break
        return [times.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]

    def _check_percentages(self, column: int, values: FloatArray, is_percent: BoolArray) -> None:
        """Record an error if a column mixes cells like "5%" with bare values up to 1, which may be fractions."""
        if is_percent.any() and len(bare := np.flatnonzero(~is_percent & (np.abs(values) > 0) & (np.abs(values) <= 1))):
            problem = f"{values[bare[0]]:g} could be a percentage or a fraction, since other cells here end in %"
            self.errors.append(f"{self.sheet.format_location(bare[0], column)}: {problem}. Write them all one way.")

    def read_categories(self, column: int) -> CategoryCodes:
        """Parse a column into category codes (NaN if blank) and sorted categories, each in its commonest spelling."""
        codes, cells = self._factorize_column(column)
        texts = list(map(to_cell_text, cells))
        markers = map(to_cell_text, self._get_missing_markers(column))
        blank_keys = BLANK_CATEGORIES | set(map(normalize_category, markers))
        counts = zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True)
        spellings = {key: text for key, text in select_spellings(counts).items() if key not in blank_keys}
        for text in spellings.values():
            if SPREADSHEET_ERROR_PATTERN.fullmatch(text.casefold()):
                location = self.format_code_location(column, codes, texts.index(text))
                self.errors.append(f'{location}: "{text}" is not a category. {CELL_ERROR_HINTS["#"]}')
        keys = sorted(spellings)
        return CategoryCodes(_encode_texts(texts, keys)[codes], tuple(spellings[key] for key in keys))

    def raise_errors(self) -> None:
        """Raise one DataError that lists the invalid cells recorded so far, if there are any."""
        if self.errors:
            raise DataError(join_messages(list(dict.fromkeys(self.errors))))


def select_spellings(counts: Iterable[tuple[str, int]]) -> dict[str, str]:
    """Map each normalized category to its most frequent spelling among the (text, count) pairs in `counts`."""
    spellings: dict[str, str] = {}
    for text, _ in sorted(counts, key=lambda pair: (-pair[1], pair[0])):
        spellings.setdefault(normalize_category(text), text)
    return spellings


def _encode_texts(texts: Iterable[str], keys: Iterable[str]) -> FloatArray:
    """Return the index of each of `texts` among the normalized categories `keys`, or NaN if it is absent."""
    code_by_key = {key: code for code, key in enumerate(keys)}
    return np.array([code_by_key.get(normalize_category(text), np.nan) for text in texts], dtype=float)


def recode_labels(labels: CategoryCodes, categories: Iterable[str]) -> FloatArray:
    """Re-encode a categorical column as indices into another category list, with NaN for blank or unknown."""
    by_code = np.append(_encode_texts(labels.categories, map(normalize_category, categories)), np.nan)
    return by_code[np.nan_to_num(labels.codes, nan=-1).astype(int)]


def disambiguate_number(text: str, low: float, high: float) -> Cell:
    """Parse a text like "1,234" by the one decimal mark that gives a magnitude in [`low`, `high`]; else keep it."""
    candidates = {n for mark in NUMBER_PATTERNS if (n := parse_cell_number(to_cell_key(text), mark)) is not None}
    in_range = [number for number in candidates if low <= abs(number) <= high]
    return in_range[0] if len(candidates) == 2 and len(in_range) == 1 else text


def _parse_bare_numbers(cells: list[Cell], decimal: str, blank_keys: frozenset[str]) -> FloatArray | None:
    """Fast path: return the values of `cells` if all are plain numbers or blanks, and otherwise None."""
    with suppress(TypeError, ValueError):
        texts: list[str] = cells  # type: ignore[assignment]  # `join` refuses a workbook's numbers
        if BARE_NUMBER_PATTERNS[decimal].fullmatch("".join(texts)):
            return np.array([np.nan if text in blank_keys else float(text.replace(",", ".")) for text in texts])
    return None


def _get_cell_error_hint(text: str, decimal: str) -> str:
    """Return advice on how to correct a cell that could not be parsed as a number."""
    if parse_cell_number(text, "," if decimal == "." else ".") is not None:
        return f'The decimal mark in the rest of the table is "{decimal}".'
    hints = (hint for pattern, hint in CELL_ERROR_HINTS.items() if re.match(pattern, text))
    return next(hints, f"Correct it, or {MISSING_HINT}")

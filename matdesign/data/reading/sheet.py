"""A file or DataFrame as a header and the unparsed cells below it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path

import numpy as np
import pandas as pd

from matdesign.config.columns import DataSpec
from matdesign.data.reading.files import MAX_CELLS, MAX_ROWS, Cell, Grid, Row, open_grids
from matdesign.data.reading.header import ExpectedHeaders, Header, find_header
from matdesign.data.text import SourceLines, is_text_cell, normalize_header, to_cell_text
from matdesign.errors import DataError, format_count, format_line_numbers, format_list, join_messages, suggest_name
from matdesign.utils.arrays import IntArray


@dataclass(frozen=True)
class Sheet:
    """The header and unparsed data cells of one table. `lines` has the source line number of each row."""

    grid: Grid
    header: Header
    cells: pd.DataFrame  # columns are labelled by index
    lines: IntArray
    excluded_rows: dict[int, str] = field(default_factory=dict)  # the reason, by line
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def source(self) -> str:
        return self.grid.source

    @property
    def headers(self) -> list[str]:
        return self.header.names

    @property
    def all_lines(self) -> SourceLines:
        """The line number of every data row, with the file's name, for use in messages."""
        return SourceLines(self.lines, np.zeros_like(self.lines), (self.source,))

    def exclude_lines(self, reasons: dict[int, str]) -> "Sheet":
        """Return a copy without the given lines, recording why each was dropped. `reasons` is keyed by line number."""
        if not reasons:
            return self
        kept = ~np.isin(self.lines, list(reasons))
        return replace(self, cells=self.cells[kept], lines=self.lines[kept], excluded_rows=self.excluded_rows | reasons)

    def locate_column(self, *headers: str) -> int:
        """Return the column index of the first of `headers` present. Raise DataError if absent or ambiguous."""
        indices = self.header.find_first_match(headers)
        if not indices:
            hint = suggest_name(headers[0], filter(None, self.headers))
            if encoding := self.grid.guessed_encoding:
                hint += f" The file was read as {encoding}: if that garbles it, set data.encoding or save it as UTF-8."
            raise DataError(f'{self.source}: there is no column "{headers[0]}". {hint}')
        if len(indices) > 1:
            full_names = [self.headers[index] for index in indices]
            hint = f'Rename one, or count them from the left, as in "{headers[0]} #2".'
            if len(set(full_names)) > 1:
                hint = f"Name one in full, or list replicates under `columns`: {format_list(full_names)}."
            conflict = f'columns {indices[0] + 1} and {indices[1] + 1} are both headed "{headers[0]}"'
            raise DataError(f"{self.source}, line {self.header.rows[0][0]}: {conflict}. {hint}")
        return indices[0]

    def format_location(self, row: int, column: int) -> str:
        """Return the file, line and header of a cell, for use in a message."""
        row_label, column_label = ("column", "row") if self.grid.is_transposed else ("line", "column")
        return f'{self.source}, {row_label} {self.lines[row]}, {column_label} "{self.headers[column]}"'


def open_sheet(source: Path | pd.DataFrame, expected: ExpectedHeaders, options: DataSpec) -> Sheet:
    """Open a file or DataFrame as a header and unparsed cells, finding the header by the expected column names.

    With none expected, the header is guessed. Raise DataError if a column is missing or the file is malformed.
    """
    if not isinstance(source, Path):
        sheet = _build_sheet_from_frame(source)
        _check_required_headers(sheet, expected)
        return sheet
    match = find_header(open_grids(source, options), expected)
    if match is None:
        raise DataError(f"{source}: the {'file' if options.sheet is None else 'sheet'} is empty.")
    header_only = Sheet(match.grid, match.header, pd.DataFrame(), np.zeros(0, dtype=np.int64))
    try:
        _check_required_headers(header_only, expected)
    except DataError:
        _check_orientation(source, expected, options)
        raise
    return _read_sheet_body(match.grid, match.header)


def _check_orientation(source: Path, expected: ExpectedHeaders, options: DataSpec) -> None:
    """Raise DataError, advising to flip data.transposed, if the expected headers appear in the other orientation."""
    flipped = options.model_copy(update={"transposed": not options.transposed})
    try:
        match = find_header(open_grids(source, flipped), expected)
    except DataError:
        return
    if match and len(expected) > 1 and all(map(Header(match.header.rows[:1]).find_first_match, expected)):
        layout = "down a column, so the mixes run across" if flipped.transposed else "in a row, so the mixes run down"
        setting = str(flipped.transposed).lower()
        raise DataError(f"{match.grid.source}: the names stand {layout}. Set data.transposed to {setting}.")


def _build_sheet_from_frame(frame: pd.DataFrame) -> Sheet:
    """Wrap `frame` as a sheet, with lines numbered as in a file with one header row."""
    if len(frame) > MAX_ROWS:
        raise DataError(f"the DataFrame: a table may hold {MAX_ROWS:,} rows at most. It has {len(frame):,}.")
    levels = [frame.columns.get_level_values(level) for level in range(frame.columns.nlevels)]
    header = Header(tuple((1, list(map(to_cell_text, level))) for level in levels))
    cells = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)
    return Sheet(Grid("the DataFrame", lambda: iter(())), header, cells, np.arange(len(frame)) + 2)


def _check_required_headers(sheet: Sheet, expected: ExpectedHeaders) -> None:
    """Raise one DataError that lists every expected column that is missing or ambiguous in the table."""
    errors = []
    for headers in expected:
        try:
            sheet.locate_column(*headers)
        except DataError as error:
            errors.append(str(error))
    if errors:
        raise DataError(join_messages(errors))


def _read_sheet_body(grid: Grid, header: Header) -> Sheet:
    """Read the rows under `header`, check their widths, and exclude repeated headers and notes."""
    width = len(header.names)
    body = _read_rows_below_header(grid, header)
    is_raw_text = grid.separator and not grid.is_transposed
    if is_raw_text:
        _check_quotes_closed(grid, body, width)
    excluded = {line: "it is read as part of the header" for line, _ in header.rows[1:]}
    excluded |= _find_non_data_lines(header, body)
    body = [row for row in body if row[0] not in excluded]
    notes = _check_row_widths(grid, body, width) if is_raw_text else []
    if grid.is_transposed:
        notes.append("The mixes run across the table, so a line's number counts its columns: line 2 is column B.")
    if grid.guessed_encoding:
        notes.append(f"The file is not UTF-8, and was read as {grid.guessed_encoding}. data.encoding names another.")
    lines = np.array([line for line, _ in body], dtype=np.int64)
    return Sheet(grid, header, _build_cell_frame(body, width), lines, excluded, tuple(notes))


def _read_rows_below_header(grid: Grid, header: Header) -> list[Row]:
    """Return a table's non-blank rows after its header. Raise DataError if there are too many rows or cells."""
    width = len(header.names)
    body: list[Row] = []
    for row in dropwhile(lambda row: row[0] <= header.last_line, grid.iter_rows()):
        body.append(row)
        if len(body) > MAX_ROWS or len(body) * max(width, len(row[1])) > MAX_CELLS:
            raise DataError(f"{grid.source}: a table may hold {MAX_ROWS:,} rows and {MAX_CELLS:,} cells at most.")
    return body


def _build_cell_frame(body: list[Row], width: int) -> pd.DataFrame:
    """Return the data rows as a DataFrame of raw cells, each row truncated or padded with blanks to `width`."""
    padding: list[Cell] = [""] * width
    cells = np.empty((len(body), width), dtype=object)
    if body:
        cells[:] = [row if len(row) == width else (row + padding)[:width] for _, row in body]
    return pd.DataFrame(cells, dtype=object, copy=False)


def _find_non_data_lines(header: Header, body: list[Row]) -> dict[int, str]:
    """Return a reason, by line, for each repeated header and each title or footnote that is alone on its line."""
    width = len(header.names)

    def normalize_row_cells(cells: list[Cell]) -> tuple[str, ...]:
        return tuple(normalize_header(to_cell_text(cell)) for cell in cells[:width]) + ("",) * (width - len(cells))

    header_rows = {normalize_row_cells(cells) for _, cells in header.rows}
    first_keys = {row[0] for row in header_rows}
    reasons = {}
    for line, cells in body:
        if normalize_header(str(cells[0])) in first_keys and normalize_row_cells(cells) in header_rows:
            reasons[line] = "it repeats the header"
        elif width > 2 and len(row := cells[:width]) - row.count("") == 1 and any(map(is_text_cell, row)):
            reasons[line] = "it holds only a note"
    return reasons


def _check_quotes_closed(grid: Grid, body: list[Row], width: int) -> None:
    """Raise DataError if a multi-line cell has enough separators to be rows enclosed by an unclosed quote."""
    next_lines = [line for line, _ in body[1:]] + [0]
    for (line, cells), next_line in zip(body, next_lines, strict=False):
        if next_line != line + 1:
            for text in map(str, cells):
                if ("\n" in text or "\r" in text) and text.count(str(grid.separator)) >= width - 1 > 0:
                    location = f"{grid.source}, line {line}"
                    raise DataError(f"{location}: a quote opens here and swallows the next rows. Close it.")


def _check_row_widths(grid: Grid, body: list[Row], width: int) -> list[str]:
    """Raise DataError for a row with extra cells, which may be shifted. Return a warning if any rows are short."""
    n_rows_by_width = Counter(len(cells) for _, cells in body)
    modal_width = max(n_rows_by_width, key=n_rows_by_width.__getitem__, default=width)
    for line, cells in body:
        # An unquoted decimal comma can push a blank cell past the last header, so even that is an error.
        shifted = grid.separator == "," and len(cells) > modal_width
        if len(cells) > width and (shifted or any(map(to_cell_text, cells[width:]))):
            raise DataError(
                f"{grid.source}, line {line}: {len(cells)} cells under {width} headers. "
                f'Put quotes around any cell that holds "{grid.separator}", or give the last column a header.'
            )
    short_lines = [line for line, cells in body if len(cells) < min(modal_width, width)]
    if not short_lines:
        return []
    message = f"Cells are missing from {format_count(len(short_lines), 'row')}"
    return [f"{message}, and are taken to be the last: see {format_line_numbers(short_lines)}."]

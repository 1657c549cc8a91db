"""Reading of a text file or a workbook as rows of cells, within size limits."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import dropwhile, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from ftfy import guess_bytes
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from matdesign.config.columns import DataSpec
from matdesign.errors import DataError, suggest_name
from matdesign.results.formats import CsvDialect

MAX_BYTES = 100_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 2_000
MAX_CELLS = 10_000_000
MAX_LINES = 1_100_000  # a spreadsheet may save all its empty rows
MAX_LINE_LENGTH = 1_000_000
FIELD_SEPARATORS = ",;\t|"
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# The start tag of a non-empty cell, with any namespace prefix and attribute order. The atomic group keeps it linear.
CELL_REFERENCE_PATTERN = re.compile(
    rb"""<(?:[\w.-]+:)?c(?=\s)(?>[^<>]*?\sr\s*=\s*["']([A-Z]{1,3})([0-9]{1,9})["'])[^<>]*(?<!/)>"""
)

# A workbook's numbers stay numbers, so no decimal mark can be mistaken in them.
Cell = str | float
Row = tuple[int, list[Cell]]  # the line where it starts, and its cells; a plain tuple, for the speed of large tables


class MergedCell(NamedTuple):
    """A cell that is merged vertically."""

    column: int
    first_line: int
    last_line: int


@dataclass(frozen=True)
class Grid:
    """One interpretation of a file as a table: a worksheet, or the text split at one separator."""

    source: str
    iter_rows: Callable[[], Iterator[Row]]  # yields the non-blank rows
    separator: str | None = None
    worksheet: str | None = None
    merged: tuple[MergedCell, ...] = ()
    guessed_encoding: str | None = None
    dialect: CsvDialect | None = None  # of a text file: only its encoding, byte order mark and newline are set
    is_transposed: bool = False


def open_grids(path: Path, options: DataSpec) -> Iterator[Grid]:
    """Return a file's candidate tables, one per worksheet or CSV separator. Raise DataError if it cannot be read."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DataError(f"{path}: cannot read the table: {error.strerror}.") from None
    except ValueError:
        raise DataError(f"{path}: cannot read the table: no file can have this name.") from None
    if len(content) > MAX_BYTES:
        raise DataError(f"{path}: a table may hold 100 MB at most.")
    may_have_workbooks = any(entry.lower().endswith((*WORKBOOK_SUFFIXES, "*")) for entry in options.paths)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        grids = _iter_worksheets(path, content, options.sheet)
    elif options.sheet is not None and not may_have_workbooks:
        raise DataError(f'{path}: a text table has no sheets. Take out data.sheet ("{options.sheet}").')
    else:
        grids = _iter_text_grids(path, content, options.encoding)
    return map(_transpose_grid, grids) if options.transposed else grids


def _transpose_grid(grid: Grid) -> Grid:
    """Return the raw table with its columns as rows, so that line 2 is column B. Leading title rows are dropped."""

    @cache
    def read_columns_as_rows() -> list[Row]:
        rows = [cells for _, cells in islice(grid.iter_rows(), MAX_COLUMNS + 1)]
        if len(rows) > MAX_COLUMNS:
            raise DataError(f"{grid.source}: with data.transposed, a table may hold {MAX_COLUMNS:,} lines at most.")
        table_rows = dropwhile(lambda cells: len(cells) - cells.count("") < 2, rows)
        numbered_columns = enumerate(map(list, zip_longest(*table_rows, fillvalue="")), start=1)
        return [(number, cells) for number, cells in numbered_columns if any(str(cell).strip() for cell in cells)]

    return replace(grid, iter_rows=lambda: iter(read_columns_as_rows()), merged=(), is_transposed=True)


def _iter_text_grids(path: Path, content: bytes, encoding: str | None) -> Iterator[Grid]:
    """Decode a CSV file, guessing the encoding if none is given, and yield a candidate table per field separator."""
    try:
        text, codec = (content.decode(encoding), encoding) if encoding else guess_bytes(content)
    except UnicodeError:
        hint = "Save it as CSV UTF-8 or .xlsx, or set data.encoding."
        raise DataError(f"{path}: this is not {encoding or 'UTF-16'} text. {hint}") from None
    guessed_encoding = None if encoding or codec.startswith("utf") else codec.removeprefix("sloppy-")
    dialect = CsvDialect(encoding=codec, has_bom=text.startswith("\ufeff"), newline="\r\n" if "\r\n" in text else "\n")
    # A stream over bytes shares them, where one over text would copy it for each separator.
    utf8_bytes = text.removeprefix("\ufeff").encode(errors="replace")
    for separator in FIELD_SEPARATORS:
        rows = partial(_iter_text_rows, path, utf8_bytes, separator)
        yield Grid(str(path), rows, separator, guessed_encoding=guessed_encoding, dialect=dialect)


def _iter_text_lines(path: Path, text: bytes) -> Iterator[str]:
    """Yield the lines of UTF-8 bytes. Raise DataError if there are too many or one is too long."""
    stream = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")
    for number, line in enumerate(stream, start=1):
        if number > MAX_LINES or len(line) > MAX_LINE_LENGTH:
            limits = f"{MAX_LINES:,} lines of {MAX_LINE_LENGTH:,} characters"
            raise DataError(f"{path}, line {number}: a table may hold {limits} at most, blank ones included.")
        yield line


def _iter_text_rows(path: Path, text: bytes, separator: str) -> Iterator[Row]:
    """Yield the line number and cells of each non-blank CSV row. Raise DataError if it is malformed or too wide."""
    reader = csv.reader(_iter_text_lines(path, text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                raise DataError(f"{path}, line {line}: a table may hold {MAX_COLUMNS:,} columns at most.")
            if "".join(row).strip():
                yield line, row  # type: ignore[misc]
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: {error}. Look for a quote that is never closed.") from None


@contextmanager
def _translate_workbook_errors(path: Path) -> Iterator[None]:
    """Re-raise any failure to read a workbook as a DataError that advises saving the file again."""
    try:
        yield
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError) as error:
        hint = "Open it and save it again as .xlsx with no password, or as CSV UTF-8."
        raise DataError(f"{path}: cannot read the workbook ({error}). {hint}") from None


def _check_workbook_archive(path: Path, archive: zipfile.ZipFile) -> None:
    """Raise DataError if the workbook unpacks to more than `MAX_BYTES`, or has a cell too far from the origin.

    calamine allocates every cell up to the farthest, and its own limit is fixed at 100 million cells (3.2 GB).
    """
    members = [member for member in archive.infolist() if "media/" not in member.filename]
    if sum(member.file_size for member in members) > MAX_BYTES:
        raise DataError(f"{path}: a workbook may hold 100 MB at most once unpacked. Save the sheet as CSV.")
    for member in members:
        if "worksheets/" in member.filename and (references := CELL_REFERENCE_PATTERN.findall(archive.read(member))):
            letters = max({letters for letters, _ in references}, key=lambda letters: (len(letters), letters))
            n_columns = sum((letter - ord("A") + 1) * 26**position for position, letter in enumerate(reversed(letters)))
            _check_sheet_extent(str(path), max(int(line) for _, line in references), n_columns)


def _check_sheet_extent(source: str, n_lines: int, n_columns: int) -> None:
    """Raise DataError if a worksheet's used range has too many columns or cells."""
    if n_columns > MAX_COLUMNS or n_lines * n_columns > 2 * MAX_CELLS:
        extent = f"line {n_lines:,} and column {n_columns:,}"
        raise DataError(f"{source}: cells reach to {extent}, which is too far. Delete any stray cells there.")


def _iter_worksheets(path: Path, content: bytes, sheet_name: str | None) -> Iterator[Grid]:
    """Yield the named worksheet of a workbook as a raw table or, with no name, every visible worksheet."""
    with _translate_workbook_errors(path):
        if zipfile.is_zipfile(stream := io.BytesIO(content)):
            _check_workbook_archive(path, zipfile.ZipFile(stream))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        tabs = [tab for tab in workbook.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
        if sheet_name is None:
            names = [tab.name for tab in tabs if tab.visible == SheetVisibleEnum.Visible]
        else:
            names = [tab.name for tab in tabs if tab.name.strip().casefold() == sheet_name.strip().casefold()]
            if not names:
                hint = suggest_name(sheet_name, workbook.sheet_names)
                raise DataError(f'{path}: there is no sheet "{sheet_name}". {hint}')
        has_merges = path.suffix.lower() != ".ods"
        for name in names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
            source = f'{path}, sheet "{name}"' if len(tabs) > 1 else str(path)
            ranges = sheet.merged_cell_ranges if has_merges else []
            merged = tuple(MergedCell(left, top + 1, bottom + 1) for (top, left), (bottom, _) in ranges if bottom > top)
            yield Grid(source, partial(_iter_worksheet_rows, source, sheet), worksheet=name, merged=merged)


def _iter_worksheet_rows(source: str, sheet: CalamineSheet) -> Iterator[Row]:
    if sheet.start is None or sheet.end is None:
        return
    _check_sheet_extent(source, sheet.end[0] + 1, sheet.end[1] + 1)
    # Rows come from the top of the sheet, but cells only from the first column in use.
    margin: list[Cell] = [""] * sheet.start[1]
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for line, row in enumerate(rows, start=1):
        if row.count("") < len(row):
            cells = margin + [_as_cell(value) for value in row]
            if any(not isinstance(cell, str) or cell.strip() for cell in cells):
                yield line, cells


def _as_cell(value: object) -> Cell:
    """Convert a value from the workbook reader: a number to float, and anything else, errors included, to text."""
    if type(value) in (int, float):
        return float(value)  # type: ignore[arg-type]
    return value.value if isinstance(value, CellError) else str(value)

"""Detection of a table's header: the one to three rows that hold the column names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product, zip_longest
from typing import NamedTuple

from matdesign.config.columns import parse_age
from matdesign.data.reading.files import Cell, Grid, Row
from matdesign.data.text import is_numeric_cell, is_text_cell, normalize_header, to_cell_key, to_cell_text
from matdesign.errors import DataError, format_list
from matdesign.utils.units import parse_unit

HEADER_SEARCH_ROWS = 100
MAX_HEADER_ROWS = 3
# What a name cell adds to its row's plausibility as a header.
ABOVE_NUMBERS_SCORE, ABOVE_OTHER_SCORE = 3, 1
MAX_SHEET_PLAUSIBILITY = 3 * ABOVE_NUMBERS_SCORE
# What an expected name adds to a header's score. A duplicate cannot be used, but still locates the header.
UNIQUE_MATCH_SCORE, DUPLICATE_MATCH_SCORE = 2, 1

UNIT_SYMBOL_PATTERN = re.compile(r"[(\[].*[)\]]|\S*[%°℃]\S*|\S+/\S+")
BANNER_PATTERNS = {
    "set": re.compile(r"(inputs?|factors?|components?|independent|predictors?)( (variable|parameter)s?)?( ?\d+)?|x"),
    "result": re.compile(r"(outputs?|responses?|(test )?results?|dependent)( (variable|parameter)s?)?( ?\d+)?|y"),
}

# For each expected column, the alternative headers under which it may appear.
ExpectedHeaders = Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Header:
    rows: tuple[Row, ...]

    @property
    def last_line(self) -> int:
        return self.rows[-1][0]

    @cached_property
    def parts(self) -> list[list[str]]:
        """Each column's non-empty header texts, top down. A group name, merged or not, spans blanks to its right."""
        columns: list[list[str]] = []
        for cells in zip_longest(*(row for _, row in self.rows), fillvalue=""):
            texts = list(map(to_cell_text, cells))
            first = next((depth for depth, text in enumerate(texts) if text), 0)
            columns.append(columns[-1][:first] + texts[first:] if columns else texts)
        return [[text for text in texts if text] for texts in columns]

    @cached_property
    def aliases(self) -> list[set[str]]:
        """The names accepted for each column: every run of its consecutive header rows' texts, joined by spaces."""
        return [
            {" ".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)}
            for parts in self.parts
        ]

    @cached_property
    def indices_by_key(self) -> dict[str, list[int]]:
        """A map from each normalized column name, full or partial, to the indices of the columns that it matches."""
        indices: dict[str, list[int]] = {}
        for index, aliases in enumerate(self.aliases):
            for key in set(map(normalize_header, aliases)):
                indices.setdefault(key, []).append(index)
        return indices

    @cached_property
    def names(self) -> list[str]:
        """Each column's full name: the texts of its header rows, joined by spaces."""
        return [" ".join(parts) for parts in self.parts]

    @cached_property
    def duplicate_ordinals(self) -> dict[int, tuple[int, int]]:
        """Map each column that shares a name to (first such column, ordinal). A blank repeats the last name."""
        indices_by_name: dict[str, list[int]] = {}
        name = ""
        for index, column_name in enumerate(self.names):
            name = column_name or name
            indices_by_name.setdefault(name, []).append(index)
        groups = (group for name, group in indices_by_name.items() if name and len(group) > 1)
        return {index: (group[0], number) for group in groups for number, index in enumerate(group, start=1)}

    def find_columns(self, target: str) -> list[int]:
        """Return the indices of the columns with a name; exact spelling wins (d vs D). "x #2" is the second x."""
        matches = self.indices_by_key.get(normalize_header(target), [])
        if not matches and "#" in target:
            name, _, number = target.rpartition("#")
            named = self.indices_by_key.get(normalize_header(name), [])
            return [i for i, (first, n) in self.duplicate_ordinals.items() if first in named and str(n) == number]
        text = to_cell_text(target)
        exact = [index for index in matches if self.names[index] == text]
        return exact or [index for index in matches if text in self.aliases[index]] or matches

    def find_first_match(self, headers: Iterable[str]) -> list[int]:
        """Return the column indices of the first of `headers` that matches any column, or an empty list."""
        return next((indices for header in headers if (indices := self.find_columns(header))), [])

    def score_match(self, expected: ExpectedHeaders) -> int:
        """Score this candidate header by how many expected column names it has. Duplicated names count for less."""
        matches = filter(None, map(self.find_first_match, expected))
        return sum(UNIQUE_MATCH_SCORE if len(positions) == 1 else DUPLICATE_MATCH_SCORE for positions in matches)


def parse_banner_role(cell: Cell) -> str | None:
    """Return "set" for a header cell like "Inputs", "result" for one like "Response 2", and otherwise None."""
    return next((role for role, banner in BANNER_PATTERNS.items() if banner.fullmatch(to_cell_key(cell))), None)


def is_name_cell(cell: Cell) -> bool:
    """Return whether `cell` can be a column name: text, or an age such as "28 days" or "7d strength"."""
    return is_text_cell(cell) or (isinstance(cell, str) and parse_age(to_cell_text(cell)) is not None)


def is_value_cell(cell: Cell) -> bool:
    """Return whether `cell` is numeric and is not an age label such as "28 days"."""
    return is_numeric_cell(cell) and not is_name_cell(cell)


def is_unit_text(text: str) -> bool:
    """Return whether a header cell looks like a unit of measurement, such as MPa or kg/m3."""
    if re.fullmatch(r"\d.*|[A-Z]\d?|\w{1,2}/\w", text) and text not in ("m/s", "g/l", "g/L", "1/s"):
        return False  # a value or an age, a label such as S1, or a ratio such as w/c
    return is_text_cell(text) and bool(parse_unit(text) or UNIT_SYMBOL_PATTERN.fullmatch(text))


class HeaderMatch(NamedTuple):
    grid: Grid
    header: Header
    score: int
    plausibility: int


def find_header(grids: Iterable[Grid], expected: ExpectedHeaders) -> HeaderMatch | None:
    """Find the header rows, among a file's candidate tables, with the most expected names; ties go by plausibility.

    Return None if all `grids` are empty. Raise DataError if several worksheets contain all the columns.
    """
    best = None
    complete_sheets = []
    for grid in grids:
        if (match := _find_header_in_grid(grid, expected)) is None:
            continue
        if best is None or (match.score, match.plausibility) > (best.score, best.plausibility):
            best = match
        if expected and match.score == UNIQUE_MATCH_SCORE * len(expected) and grid.worksheet is not None:
            complete_sheets.append(grid.worksheet)
    if best and len(complete_sheets) > 1:
        raise DataError(
            f"{best.grid.source}: each of the sheets {format_list(complete_sheets)} holds these columns. "
            "Name one under data.sheet, or save it as a file of its own."
        )
    return best


def _find_header_in_grid(grid: Grid, expected: ExpectedHeaders) -> HeaderMatch | None:
    """Return the likeliest header among a raw table's top rows, with its scores, or None if the table is empty."""
    top_rows = list(islice(grid.iter_rows(), HEADER_SEARCH_ROWS))
    if not top_rows:
        return None
    best = _find_best_header(top_rows, expected) if expected else None
    header = _extend_header(best or _guess_header(top_rows), top_rows)
    plausibility = max(_score_header_row(row, top_rows) for row in header.rows)
    # The separator that gives the most columns wins, but among worksheets the first with a table does.
    if not grid.separator:
        plausibility = min(plausibility, MAX_SHEET_PLAUSIBILITY)
    return HeaderMatch(grid, header, header.score_match(expected), plausibility)


def _find_best_header(top_rows: list[Row], expected: ExpectedHeaders) -> Header | None:
    """Return the consecutive rows that hold the most expected column names, preferring fewer rows; None if no match."""
    best, best_score = None, 0
    starts = [index for index, (_, row) in enumerate(top_rows) if any(map(is_text_cell, row))]
    for height, start in product(range(1, MAX_HEADER_ROWS + 1), starts or [0]):
        header = Header(tuple(top_rows[start : start + height]))
        if (score := header.score_match(expected)) > best_score:
            best, best_score = header, score
        if score == UNIQUE_MATCH_SCORE * len(expected):
            break
    return best


def _score_header_row(row: Row, top_rows: list[Row]) -> int:
    """Return how plausible `row` is as a header: each name cell counts, and counts more above numbers."""
    line, cells = row
    below = [other for other_line, other in top_rows if other_line > line][:5]

    def has_numeric_cell_below(index: int) -> bool:
        return any(is_value_cell(other[index]) for other in below if index < len(other))

    name_indices = [index for index, cell in enumerate(cells) if is_name_cell(cell)]
    return sum(ABOVE_NUMBERS_SCORE if has_numeric_cell_below(index) else ABOVE_OTHER_SCORE for index in name_indices)


def _guess_header(top_rows: list[Row]) -> Header:
    """Return the most plausible header row, with any group rows above it, without using expected names."""
    scores = [_score_header_row(row, top_rows) for row in top_rows]
    start = scores.index(max(scores))
    is_next_plausible = start + 1 < len(top_rows) and 2 * scores[start + 1] > scores[start]
    # A worksheet copied from Minitab has C1, C2-T and so on above its names.
    if is_next_plausible and all(re.fullmatch(r"(C\d+(-[TD])?)?", to_cell_text(cell)) for cell in top_rows[start][1]):
        return Header((top_rows[start + 1],))
    header = Header((top_rows[start],))
    while start and len(header.rows) < MAX_HEADER_ROWS and _is_group_header_row(top_rows[start - 1], header):
        start -= 1
        header = Header((top_rows[start], *header.rows))
    return header


def _is_group_header_row(row: Row, header: Header) -> bool:
    """Return whether the row just above a header is part of it, naming column groups such as "Inputs" or "Strength"."""
    line, cells = row
    if line != header.rows[0][0] - 1:
        return False
    texts = list(map(to_cell_text, cells))
    names_below = [name for text, name in zip(texts, header.names, strict=False) if text]
    if any((age := parse_age(name)) and age.is_age_only for name in names_below):
        return True
    has_duplicates = max(Counter(filter(None, header.names)).values(), default=0) > 1
    return sum(map(bool, texts)) > 1 and ("" in names_below or has_duplicates or any(map(parse_banner_role, texts)))


def _extend_header(header: Header, top_rows: list[Row]) -> Header:
    """Return `header` extended by the rows below it that hold units, or the names within a group."""
    remaining = [row for row in top_rows if row[0] > header.last_line]
    while remaining and len(header.rows) < MAX_HEADER_ROWS and _is_header_continuation(header, remaining):
        header = Header((*header.rows, remaining.pop(0)))
    return header


def _is_header_continuation(header: Header, remaining: list[Row]) -> bool:
    """Return whether the next row below a header is still part of it: it holds units or names rather than data."""
    (_, cells), *below = remaining[:6]
    named = {index for index, parts in enumerate(header.parts) if parts}
    filled = {index for index, cell in enumerate(cells) if to_cell_text(cell)}
    grouped = _find_grouped_columns(named, filled)
    is_banner = all(map(parse_banner_role, filter(None, header.names)))
    if is_banner and sum(map(is_name_cell, cells)) > sum(map(is_value_cell, cells)):
        return True
    if n_values := sum(is_value_cell(cell) for index, cell in enumerate(cells) if index not in grouped):
        # A row of units may contain a few values, such as a concentration of 5 %.
        return sum(map(is_unit_text, map(to_cell_text, cells))) > 2 * n_values
    numeric = {index for _, row in below for index, cell in enumerate(row) if is_value_cell(cell)}
    if any(is_name_cell(cells[index]) for index in numeric if index < len(cells)):
        return True
    # Names such as 1, 2, 3 or 7 d, 28 d: the row must be empty outside the groups.
    return bool(grouped) and grouped == filled and len(named) > 1


def _find_grouped_columns(named: set[int], filled: set[int]) -> set[int]:
    """Return the indices of the non-blank cells in a row that lie under a header cell spanning several columns."""
    if not named:
        return set()
    first_named = min(named)
    spanned = {index for index in filled - named if index > first_named and index - 1 in filled}
    return spanned | {index - 1 for index in spanned}

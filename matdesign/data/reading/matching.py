"""Matching of rows between two tables, regardless of row order and CSV dialect."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from matdesign.data.reading.sheet import Sheet
from matdesign.data.text import BLANK_NUMBERS, NUMBER_PATTERNS, parse_cell_number, to_cell_key
from matdesign.utils.arrays import IntArray

UNMATCHED = -1


def get_cell_keys(sheet: Sheet, headers: Sequence[str], decimal: str | None) -> list[tuple[str, ...]]:
    """Return a tuple of normalized cell texts per row, for matching rows between tables. No cell raises an error."""
    columns = [sheet.cells[sheet.locate_column(header)].tolist() for header in headers]
    return [tuple(normalize_cell(cells[row], decimal) for cells in columns) for row in range(len(sheet))]


def normalize_cell(cell: object, decimal: str | None) -> str:
    """Return "" for a blank, a number to the ten digits that a spreadsheet keeps, and other text casefolded."""
    text = to_cell_key(cell)
    if text in BLANK_NUMBERS or cell is pd.NaT:
        return ""
    marks = [decimal, *NUMBER_PATTERNS] if decimal and isinstance(cell, str) else list(NUMBER_PATTERNS)
    return next((f"{number:.10g}" for mark in marks if (number := parse_cell_number(text, mark)) is not None), text)


def match_rows(*key_pairs: tuple[Sequence[Hashable], Sequence[Hashable]]) -> IntArray:
    """Match one table's rows one to one with another's by key; return each row's index there, or `UNMATCHED`.

    Each of `key_pairs` holds the keys of both tables' rows. A later pair matches only the rows still unmatched.
    """
    match = np.full(len(key_pairs[0][0]), UNMATCHED)
    for keys, other_keys in key_pairs:
        available = defaultdict(list)
        for index in np.setdiff1d(np.arange(len(other_keys)), match)[::-1]:
            available[other_keys[index]].append(index)
        for index in np.flatnonzero(match == UNMATCHED).tolist():
            if available[keys[index]]:
                match[index] = available[keys[index]].pop()
    return match

"""Normalization of cell text, headers and numbers, and the source location of each row."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from matdesign.errors import MAX_LISTED_ITEMS, format_line_numbers
from matdesign.utils.arrays import BoolArray, IntArray

BLANK_CATEGORIES = frozenset({"", "#n/a", "nan"})
DASHES = frozenset({"-", "--", "---", "–", "—", "/"})
BLANK_NUMBERS = BLANK_CATEGORIES | DASHES | {"na", "n/a", "n.a.", "<na>", "null", "none"}

# Full-width forms only: NFKC normalization would also read 10² as 102.
FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
INVISIBLE_CHARACTERS = dict.fromkeys([0, 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])
CHARACTER_TRANSLATION = FULL_WIDTH_TO_ASCII | INVISIBLE_CHARACTERS
BRACKET_TRANSLATION = str.maketrans("()[]", "    ")
# "1/s" and "10^-3 m/s" are units.
NUMBER_PREFIX_PATTERN = re.compile(r"(?!1/[^\W\d]|10\^)[<>~≈≤≥=(+\-\s]*[.,]?[0-9]")


def _compile_number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    """Return a regex that matches a number written with the given decimal mark and thousands separator."""
    integer_part = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping} '’][0-9]{{3}})+)"
    return re.compile(f"[-+]?(?:{integer_part}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:e[-+]?[0-9]+)?(?: ?%)?")


NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
NUMBER_TRANSLATIONS = {".": str.maketrans("", "", ", '’%"), ",": str.maketrans(",", ".", ". '’%")}


def to_cell_text(cell: object) -> str:
    """Return the text of `cell` with whitespace collapsed, and without a spreadsheet's formula-escaping apostrophe."""
    text = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text.translate(CHARACTER_TRANSLATION))
    text = " ".join(text.split())
    return text[1:] if text[:2] in ("'-", "'+", "'=", "'@") else text


def to_cell_key(cell: object) -> str:
    """Return the case-folded text of `cell`, with ASCII minus signs, for comparison and number parsing."""
    return to_cell_text(cell).casefold().replace("−", "-")


def parse_cell_number(text: str, decimal: str) -> float | None:
    """Parse a cell's normalized text as a number with the given decimal mark; None if it is not one. "10%" is 10."""
    return float(text.translate(NUMBER_TRANSLATIONS[decimal])) if NUMBER_PATTERNS[decimal].fullmatch(text) else None


def is_numeric_cell(cell: object) -> bool:
    """Return whether `cell` starts like a number, including an unusable one such as "<0.1"."""
    return bool(NUMBER_PREFIX_PATTERN.match(to_cell_key(cell)))


def is_text_cell(cell: object) -> bool:
    """Return whether `cell` is neither blank nor numeric."""
    return to_cell_key(cell) not in BLANK_NUMBERS and not is_numeric_cell(cell)


@lru_cache(maxsize=4096)
def normalize_header(header: str) -> str:
    """Return a comparison key for `header` that ignores case, repeated whitespace and brackets."""
    text = unicodedata.normalize("NFKC", to_cell_text(header)).translate(BRACKET_TRANSLATION)
    return " ".join(text.split()).casefold()


@dataclass(frozen=True)
class SourceLines:
    """The line number and the file of each row of a table. Indexing selects rows."""

    numbers: IntArray
    files: IntArray  # indices into `names`
    names: tuple[str, ...]  # of all the table's files

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: BoolArray | IntArray) -> Self:
        """Return the file and line locations of the selected table rows."""
        return replace(self, numbers=self.numbers[rows], files=self.files[rows])

    @property
    def file_names(self) -> list[str] | None:
        """The file name of each row; None if the table is a single file."""
        return np.array(self.names)[self.files].tolist() if len(self.names) > 1 else None

    def format_lines(self, max_count: int = MAX_LISTED_ITEMS) -> str:
        """Return the line numbers as text, at most `max_count` per file, naming the files if there are several."""
        if len(self.names) < 2:
            return format_line_numbers(self.numbers.tolist(), max_count)
        return " and ".join(
            f"{format_line_numbers(self.numbers[self.files == file].tolist(), max_count)} of {self.names[file]}"
            for file in np.unique(self.files)
        )

"""A column's values and parsed header, and the weighted signals that decide its role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import zip_longest
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from matdesign.config.columns import parse_age
from matdesign.data.reading.cells import PASS_FAIL_VALUES
from matdesign.data.reading.header import Header, is_unit_text, parse_banner_role
from matdesign.data.similarity import STATISTIC_WORDS, tokenize_header
from matdesign.data.text import DASHES, is_numeric_cell, to_cell_key, to_cell_text
from matdesign.errors import format_list
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.units import HEADER_MULTIPLIER, extract_header_unit, parse_unit, resolve_time_format

BRACKETED_TEXT_PATTERN = re.compile(r"[(\[]((?:[^()\[\]]|\([^()]*\))*)[)\]]")
UNIT_BY_SUFFIX = {
    **{unit.lower(): unit for unit in ("MPa", "GPa", "kPa", "psi", "kN", "mm", "cm", "kg", "days", "hours")},
    **dict.fromkeys(("kg_m3", "kgm3", "kg_m^3"), "kg/m3"),
    **{unit.lower().replace("/", "_"): unit for unit in ("g/cm3", "mm/s", "cm/s", "oz/cwt", "lb/yd3", "N/mm2")},
    **{"wt%": "wt%", "vol%": "vol%", "pct": "%", "perc": "%", "percent": "%"},
}
UNIT_SUFFIX_PATTERN = re.compile(
    rf"(?<=\w)(?:[_ ,]+({'|'.join(UNIT_BY_SUFFIX).replace('_', '[_/]').replace('^', '.')})|[_ ,]*(%))$", re.IGNORECASE
)
DENOMINATOR_PATTERN = re.compile(
    r"(?<![^\W_])per(?![^\W_])|(?<![^\W_])(m?[lL]|k?g|oz|lbs?)( ?/|[ _]100)|[ _](m[lL]|g)$| / ?[0-9]"
)
SAMPLE_BLOCK_COUNT, SAMPLE_BLOCK_SIZE = 30, 100
FACTOR_PREFIX_PATTERN = re.compile(r"[A-Z]: ?(?=\w)")  # Design-Expert's "A:Cement"

InferredRole = Literal["set", "age", "result", "doubt"]


class Weight(IntEnum):
    """A role signal's strength: positive for an input, negative for an output. A sum of `DECISIVE` decides the role."""

    WEAK, MODERATE, DECISIVE, STRONG, OVERRIDE, DECLARED = 1, 2, 3, 4, 6, 100


@dataclass(frozen=True)
class ColumnHeading:
    text: str  # with the age that it states, but no unit or banner
    title: str  # also without that age
    unit: str | None = None
    days: float | None = None  # the age that it states
    banner: str | None = None  # "set" or "result", if a banner row above the names gives the role

    @classmethod
    def from_parts(cls, parts: Sequence[str], *, ends_in_unit: bool = False) -> Self:
        """Parse a column's header cells, top down, into title, unit and age. `ends_in_unit` marks the last a unit."""
        banner = parse_banner_role(parts[0]) if len(parts) > 1 else None
        names, unit = list(parts[1:] if banner else parts), None
        if len(names) > 1 and (ends_in_unit or is_unit_text(names[-1]) or names[-1] in DASHES):
            unit = resolve_time_format(names.pop().strip("()[] "))
        text = " ".join(names)
        if letter := banner and FACTOR_PREFIX_PATTERN.match(text):
            text = text[letter.end() :]
        parsed_age = parse_age(text)
        title, inline_unit = _parse_title_and_unit(parsed_age.remainder if parsed_age else text)
        full_text = _parse_title_and_unit(text)[0] if inline_unit or not parsed_age else text
        if parsed_age and not parse_age(full_text):  # the age stood in brackets
            full_text = f"{title} {parsed_age.days:g} d"
        unit = None if unit in DASHES else unit
        return cls(full_text or text, title, unit or inline_unit, parsed_age.days if parsed_age else None, banner)

    @cached_property
    def words(self) -> list[str]:
        """The tokens of the title, with "FlyAsh" split in two."""
        return tokenize_header(re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " ", self.title))

    @cached_property
    def normalized(self) -> str:
        """The header's title as normalized words joined by spaces, for pattern matching."""
        return " ".join(self.words)


def parse_headings(header: Header) -> list[ColumnHeading]:
    """Parse each column's header into title, unit and age. A last header row of mostly units counts as all units."""
    last = [to_cell_text(cell) for cell in header.rows[-1][1]]
    has_units_row = 2 * sum(map(is_unit_text, filter(None, last))) > sum(map(bool, last))
    return [
        ColumnHeading.from_parts(parts, ends_in_unit=has_units_row and bool(text))
        for parts, text in zip_longest(header.parts, last, fillvalue="")
    ]


def _normalize_header_unit(unit: str) -> str | None:
    """Shorten a verbose unit, such as "kg in a m^3 mixture" or "MPa, megapascals". Return None for a number."""
    if re.fullmatch(r"kg (in|per) (an? |1 ?)?m\^?[3³].*", unit, re.IGNORECASE):
        return "kg/m3"
    if is_numeric_cell(unit):  # a remark, such as a target or a size
        return None
    first = unit.partition(",")[0]
    return resolve_time_format(first) if parse_unit(first) else unit


def _parse_title_and_unit(text: str) -> tuple[str, str | None]:
    """Split a header into title and unit. A fragment, such as the kg of "mL/100 kg", is not returned as the unit."""
    title, unit = _split_unit_suffix(text)
    if unit and HEADER_MULTIPLIER.search(text) and not HEADER_MULTIPLIER.search(unit):
        return title, extract_header_unit(text)
    return (text, None) if unit and DENOMINATOR_PATTERN.search(title) and not re.search("[/%]", unit) else (title, unit)


def _split_unit_suffix(text: str) -> tuple[str, str | None]:
    """Split `text` into a title and the unit in its last brackets, or in a suffix as in `strength_mpa`."""
    bracketed = BRACKETED_TEXT_PATTERN.findall(text)
    units = [part for part in bracketed if part.strip() and not STATISTIC_WORDS.intersection(tokenize_header(part))]
    is_formula = bool(re.search(r"[)\]] ?/ ?\w*[(\[]", text))  # n(SiO2)/n(CaO)
    if units and not is_formula:
        title = BRACKETED_TEXT_PATTERN.sub(lambda m: " " if m[1] in units or not m[1].strip() else m[0], text)
        return " ".join(title.split()), _normalize_header_unit(units[-1].strip())
    text = " ".join(re.sub(r"[(\[] *[)\]]", " ", text).split())
    if suffix := UNIT_SUFFIX_PATTERN.search(text):
        title = re.sub(r"(?i)[_ ]in$", "", text[: suffix.start()])  # "age in days"
        if suffix[1] == "mPa":
            return title, "mPa"
        return title, suffix[2] or UNIT_BY_SUFFIX.get(suffix[1].lower().replace("/", "_"))
    return ("", UNIT_BY_SUFFIX[text.lower()]) if text.lower() in ("mpa", "psi") else (text, None)


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """The heading and values of one table column, as used to infer its role. Instances compare by identity."""

    header: str  # the shortest spelling that identifies the column
    heading: ColumnHeading
    values: FloatArray  # numbers or category codes, NaN where blank
    categories: tuple[str, ...] | None = None
    error: str | None = None  # why it cannot be used as it stands
    has_dash_blanks: bool = False  # it has blanks, and each is a dash
    has_header: bool = True  # if False, it shares the header of the column before
    unfilled: "ColumnProfile | None" = None  # with its blanks, if they were filled from the rows above
    text_profile: "ColumnProfile | None" = None  # the categories, if its cells are ages such as "28 days"

    @property
    def can_be_output(self) -> bool:
        """Whether the column holds numbers, or only words such as pass and fail."""
        return all(to_cell_key(text) in PASS_FAIL_VALUES for text in self.categories or ())

    @cached_property
    def n_values(self) -> int:
        """The number of non-blank values."""
        return int((~np.isnan(self.values)).sum())

    @cached_property
    def levels(self) -> FloatArray:
        """The column's distinct non-blank values, in ascending order."""
        return np.unique(self.values[~np.isnan(self.values)])

    @property
    def n_distinct(self) -> int:
        return len(self.levels)

    @cached_property
    def codes(self) -> IntArray:
        """Each row's index into the column's sorted distinct values. A blank has the index after the last."""
        return np.searchsorted(self.levels, self.values)

    def format_examples(self, max_count: int = 6) -> list[str]:
        """Return the first `max_count` distinct values as text."""
        first = pd.unique(self.values[~np.isnan(self.values)])[:max_count]
        return [self.categories[int(value)] if self.categories else f"{value:.6g}" for value in first]


def sample_row_blocks(n_rows: int) -> IntArray:
    """Return all row indices or, for a long table, evenly spaced blocks, which keep a mix's rows together."""
    if n_rows <= SAMPLE_BLOCK_COUNT * SAMPLE_BLOCK_SIZE:
        return np.arange(n_rows)
    starts = np.linspace(0, n_rows - SAMPLE_BLOCK_SIZE, SAMPLE_BLOCK_COUNT).astype(int)
    return (starts[:, None] + np.arange(SAMPLE_BLOCK_SIZE)).ravel()


def compute_group_ids(columns: Sequence[ColumnProfile], n_rows: int) -> IntArray:
    """Return an id for each row, shared by the rows that agree in all `columns`."""
    groups = np.zeros(n_rows, dtype=np.int64)
    for column in columns:
        groups = pd.factorize(groups * (column.n_distinct + 1) + column.codes)[0]
        if groups[-1] == n_rows - 1:  # every row already has its own id
            break
    return groups


def is_constant_per_group(groups: IntArray, column: ColumnProfile) -> bool:
    """Return whether `column` has a single value within each of `groups`."""
    group_codes = np.zeros(groups.max() + 1, dtype=np.int64)
    group_codes[groups] = column.codes
    return bool((group_codes[groups] == column.codes).all())


class RoleSignal(NamedTuple):
    weight: int
    reason: str  # a clause about "it"
    is_design_factor: bool = False  # a factorial or a mixture


@dataclass(frozen=True)
class RoleClassification:
    """The signals for one column. Their total weight decides its role, unless it is the age."""

    signals: tuple[RoleSignal, ...] = ()
    is_age: bool = False

    def with_signals(self, *signals: RoleSignal | None) -> "RoleClassification":
        """Return a copy with more pieces of input-or-output evidence added, skipping any None."""
        return RoleClassification((*self.signals, *filter(None, signals)), self.is_age)

    @property
    def weight(self) -> int:
        """The total weight of the evidence: positive if the column seems an input, negative if an output."""
        return sum(signal.weight for signal in self.signals)

    @property
    def role(self) -> InferredRole:
        """The column's inferred role: "age", "set" (input), "result" (output), or "doubt" if the evidence is weak."""
        if self.is_age:
            return "age"
        if abs(self.weight) < Weight.DECISIVE:
            return "doubt"
        return "set" if self.weight > 0 else "result"

    @property
    def is_design_factor(self) -> bool:
        """Whether any evidence marks the column as a factor of a factorial or mixture design."""
        return any(signal.is_design_factor for signal in self.signals)

    def _format_reasons(self, sign: int) -> str:
        """Join the two strongest reasons that the column is an input (`sign` 1) or an output (`sign` -1)."""
        supporting = [signal for signal in self.signals if sign * signal.weight > 0]
        supporting.sort(key=lambda signal: -abs(signal.weight))
        return format_list(signal.reason for signal in supporting[:2]).replace(", it", ", and it")

    @property
    def rationale(self) -> str:
        """A clause with the strongest reasons why the column is an input or an output; both sides if it is unclear."""
        if self.role != "doubt":
            return self._format_reasons(-1 if self.role == "result" else 1)
        for_input, for_output = self._format_reasons(1), self._format_reasons(-1)
        if for_input:
            return f"{for_input}; but {for_output}" if for_output else f"{for_input}, which a result can do too"
        if for_output:
            return f"{for_output}, which a setting can be too"
        return "nothing shows whether it is set or measured"

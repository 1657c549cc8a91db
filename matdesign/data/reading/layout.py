"""The layout and id numbering of the lab's table, so that a sheet of new mixes can continue it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from matdesign.config.root import Spec
from matdesign.data.ages import is_same_age
from matdesign.data.columns import Columns
from matdesign.data.reading.files import Cell
from matdesign.data.reading.rows import RowFilter, list_headers
from matdesign.data.reading.sheet import Sheet
from matdesign.data.reading.specimens import LabTable
from matdesign.data.text import to_cell_text
from matdesign.results.formats import CsvDialect
from matdesign.utils.arrays import FloatArray

FIRST_NUMBER_PATTERN = re.compile(r"(?P<prefix>\D*|.*\D(?=[0-9]+$))(?P<number>[0-9]{1,9})(?P<suffix>.*)")
LAST_NUMBER_PATTERN = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]{1,9})(?P<suffix>\D*)")
MIN_ID_COUNT = 3
MIN_ID_DENSITY = 0.5  # of the numbers from the first to the last; a measurement leaves more gaps
MAX_ROWS_PER_CONDITION = 12

IdScope = Literal["mix", "condition", "row"]


@dataclass(frozen=True)
class IdSequence:
    """The numbering of an id column, such as M07, or 12-3 for the third specimen of mix 12."""

    scope: IdScope
    prefix: str
    last_number: int
    width: int  # of the zero-padded number
    suffixes: tuple[str, ...]  # on the rows of the last mix

    def format_id(self, step: int, row_in_mix: int, n_rows: int) -> str:
        """Return a new row's id, such as "12-3": the last used number plus `step`, with the row's suffix in its mix."""
        suffix = self.suffixes[row_in_mix % len(self.suffixes)]
        if len(self.suffixes) not in (1, n_rows):
            suffix = f"-{row_in_mix + 1}"
        return self.format_stem(step) + suffix

    def format_stem(self, step: int) -> str:
        """Return a new id, such as "M08": the prefix and the last used number plus `step`, with no specimen suffix."""
        return f"{self.prefix}{self.last_number + step:0{self.width}d}"


def _detect_id_sequence(rows: pd.DataFrame, all_texts: Sequence[str]) -> IdSequence | None:
    """Return an id column's numbering scheme, such as M01, M02, or None. `all_texts` also covers unused rows."""
    rows = rows[rows["text"] != ""]
    patterns = (FIRST_NUMBER_PATTERN, LAST_NUMBER_PATTERN) if len(rows) else ()
    return next(filter(None, (_match_id_sequence(pattern, rows, all_texts) for pattern in patterns)), None)


def _match_id_sequence(pattern: re.Pattern[str], rows: pd.DataFrame, all_texts: Sequence[str]) -> IdSequence | None:
    """Return a column's id numbering scheme if a regex splits most cells into one prefix and near-serial numbers."""

    def split_prefix_number_suffix(texts: Sequence[str]) -> pd.DataFrame:
        return pd.Series(texts, dtype=str).str.extract(f"^{pattern.pattern}$")

    parts = split_prefix_number_suffix(rows["text"].tolist()).set_axis(rows.index).join(rows).dropna()
    if parts.empty or parts["suffix"].str.match(r"[.,][0-9]+$|[-/.][0-9]+[-/.][0-9]{4}").any():
        return None  # a measurement or a date
    prefix = parts["prefix"].mode()[0]
    parts = parts[parts["prefix"] == prefix]
    numbers = parts["number"].astype(int)
    is_sequential = numbers.nunique() >= max(MIN_ID_COUNT, MIN_ID_DENSITY * (numbers.max() - numbers.min() + 1))
    if 2 * len(parts) < len(rows) or not is_sequential or (parts.groupby(numbers)["mix"].nunique() > 1).mean() > 0.1:
        return None
    all_parts = split_prefix_number_suffix(all_texts).dropna()
    last = int(all_parts["number"][all_parts["prefix"] == prefix].astype(int).max())
    padded = parts["number"][parts["number"].str.startswith("0")]
    suffixes = tuple(dict.fromkeys(parts["suffix"][numbers == numbers.max()]))
    scope = _infer_id_scope(parts.assign(number=numbers))
    return IdSequence(scope, prefix, last, max(map(len, padded), default=1), suffixes)


def _infer_id_scope(parts: pd.DataFrame) -> IdScope:
    """Return whether the numbers in an id column count mixes, test conditions (such as a mix at one age) or rows."""
    is_one_per_mix = (parts.groupby("mix")["number"].nunique() == 1).mean() > 0.5
    if is_one_per_mix or parts.groupby("number")["condition"].nunique().max() > 1:
        return "mix"
    return "row" if parts["number"].is_unique else "condition"


def _increment_label(label: str) -> str:
    """Return the label after one such as 3 or R3, or "" for any other label, such as a date."""
    match = re.fullmatch(r"(\D*)([0-9]{1,3})", label)
    return f"{match[1]}{int(match[2]) + 1:0{len(match[2])}d}" if match else ""


@dataclass(frozen=True)
class SheetLayout:
    """The layout of the table's first file. Dictionary keys and `percent_columns` are its column indices."""

    columns: Columns
    header: list[list[Cell]]
    inputs: dict[int, int]  # the index of the input in each column
    percent_columns: set[int]  # the columns whose cells end in %
    ages: list[float]  # at which most mixes are tested
    n_replicates: int  # rows for each mix and age
    id_sequences: dict[int, IdSequence]
    repeated_cells: dict[int, list[Cell]]  # the text that is common to every first replicate, second, and so on

    @classmethod
    def from_table(cls, table: LabTable, spec: Spec) -> Self:
        """Infer the headers, id numbering, test ages and replicates of the lab's table, so new rows can match it."""
        sheet, columns = table.files[0].sheet, table.data.columns
        used_indices = {sheet.locate_column(header) for header in list_headers(columns)}
        inputs = {
            sheet.locate_column(*column.headers): index
            for index, column in enumerate(columns.inputs)
            if column.headers and column.role != "measured"
        }
        rows = _build_row_index(table)
        n_replicates = min(MAX_ROWS_PER_CONDITION, int(rows.groupby(["round", "condition"]).size().median()))
        filtered = [sheet.locate_column(header) for header in RowFilter(spec, columns).extra_headers]
        id_sequences, repeated = {}, {}
        for position in sorted(set(range(len(sheet.headers))) - used_indices):
            all_texts, texts = _collect_column_texts(table, position, rows)
            text_rows = rows.assign(text=texts)
            if common_cells := _find_repeated_cells(text_rows, n_replicates, allow_constant=position in filtered):
                repeated[position] = common_cells
            elif sequence := _detect_id_sequence(text_rows, all_texts):
                id_sequences[position] = sequence
        if spec.data.round and (position := sheet.locate_column(spec.data.round)) not in used_indices:
            id_sequences.pop(position, None)
            repeated[position] = [_get_next_round_label(table, spec.data.round)]
        percentages = {i for i in inputs if all(to_cell_text(cell).endswith("%") for cell in sheet.cells[i][:20])}
        header, ages = _get_padded_header_rows(sheet), _find_common_ages(table)
        return cls(columns, header, inputs, percentages, ages, n_replicates, id_sequences, repeated)

    def _expand_conditions(self, requested: FloatArray) -> FloatArray:
        """Return the distinct input rows at which to test a new mix: those requested, plus the table's usual ages."""
        age_index = self.columns.age_index
        if age_index is not None and self.columns.has_wide_ages:
            requested = self.columns.with_age(requested, requested[0, age_index])
        elif age_index is not None:
            other_ages = [age for age in self.ages if not is_same_age(requested[:, age_index], age).any()]
            requested = np.vstack([requested, *(self.columns.with_age(requested[0], age) for age in other_ages)])
        return np.unique(requested, axis=0)

    def iter_mix_rows(self, mixes: FloatArray, n_replicates: int) -> Iterator[list[list[Cell]]]:
        """Yield the rows to fill in for each new mix, with new ids. `mixes` has shape (mixes, tests, inputs)."""
        counters = {"mix": 0, "condition": 0, "row": 0}
        for requested in mixes:
            counters["mix"] += 1
            conditions, rows = self._expand_conditions(requested), list[list[Cell]]()
            n_rows = len(conditions) * n_replicates
            for point in conditions:
                counters["condition"] += 1
                values = [column.item() for column in self.columns.decode_features(point[None]).values()]
                for replicate in range(n_replicates):
                    counters["row"] += 1
                    cells = {position: values[index] for position, index in self.inputs.items()}
                    cells |= {i: (texts * n_replicates)[replicate] for i, texts in self.repeated_cells.items()}
                    for position, sequence in self.id_sequences.items():
                        cells[position] = sequence.format_id(counters[sequence.scope], len(rows), n_rows)
                    rows.append([cells.get(position, "") for position in range(len(self.header[0]))])
            yield rows

    def generate_mix_ids(self, n_mixes: int) -> list[str]:
        """Return the ids of the next `n_mixes` mixes, or an empty list if no column numbers the mixes."""
        mix_sequences = [sequence for sequence in self.id_sequences.values() if sequence.scope == "mix"]
        return [mix_sequences[0].format_stem(step + 1) for step in range(n_mixes)] if mix_sequences else []


def _get_padded_header_rows(sheet: Sheet) -> list[list[Cell]]:
    width = len(sheet.headers)
    rows = [[cell if isinstance(cell, str) else to_cell_text(cell) for cell in cells] for _, cells in sheet.header.rows]
    return [list[Cell](row + [""] * width)[:width] for row in rows]


def _build_row_index(table: LabTable) -> pd.DataFrame:
    """Return a DataFrame of the file, line, lab round, mix and test condition of each table row used for training."""
    data, lines = table.data, table.lines
    rows = pd.DataFrame({"file": lines.files, "line": lines.numbers, "round": data.round})
    return rows.assign(mix=data.mix, condition=data.condition).drop_duplicates(["file", "line"], ignore_index=True)


def _collect_column_texts(table: LabTable, column_index: int, rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return one column's cell texts across all data files: those of every line, and those of the given rows."""
    header = table.files[0].sheet.headers[column_index]
    by_line: dict[tuple[int, int], str] = {}
    for index, file in enumerate(table.files):
        for position in [column_index] if index == 0 else file.sheet.header.find_columns(header)[:1]:
            texts = ("" if pd.isna(cell) is True else to_cell_text(cell) for cell in file.sheet.cells[position])
            for line, text in zip(file.sheet.lines.tolist(), texts, strict=True):
                by_line[index, line] = text.removesuffix(".0")
    return list(by_line.values()), [by_line.get(key, "") for key in zip(rows["file"], rows["line"], strict=True)]


def _find_repeated_cells(rows: pd.DataFrame, n_replicates: int, *, allow_constant: bool) -> list[Cell]:
    """Return a column's replicate labels, such as A, B and C, if every test uses the same; else an empty list.

    A constant text may be a date or a tester's name, so it counts only with `allow_constant`.
    """
    rows = rows.assign(replicate=rows.groupby(["round", "condition"]).cumcount())
    texts = rows[(rows["replicate"] < n_replicates) & (rows["text"] != "")].groupby("replicate")["text"]
    if texts.ngroups < n_replicates or texts.nunique().max() > 1:
        return []
    return texts.first().tolist() if allow_constant or texts.first().nunique() > 1 else []


def _get_next_round_label(table: LabTable, header: str) -> str:
    """Return the label for the next round of lab tests, such as R4 after R3, skipping any that pending rows use."""
    labels = {to_cell_text(cell) for file in table.files for cell in file.sheet.cells[file.sheet.locate_column(header)]}
    label = _increment_label(table.round_names[-1])
    while label and label in labels:
        label = _increment_label(label)
    return label


def _find_common_ages(table: LabTable) -> list[float]:
    """Return the ages at which more than half of the mixes were tested."""
    data = table.data
    if data.columns.age_index is None:
        return []
    n_mixes = pd.Series(data.mix).groupby(data.inputs[:, data.columns.age_index]).nunique()
    return n_mixes.index[2 * n_mixes > len(np.unique(data.mix))].tolist()


def detect_dialect(table: LabTable) -> CsvDialect:
    """Return the CSV dialect of the table's first text file, or the default dialect if it has none."""
    transposed = any(file.sheet.grid.is_transposed for file in table.files)
    for file in table.files:
        grid = file.sheet.grid
        if grid.dialect and grid.separator:
            decimal = file.decimal or ("," if grid.separator == ";" else ".")
            return replace(grid.dialect, separator=grid.separator, decimal=decimal, transposed=transposed)
    return CsvDialect(transposed=transposed)


def add_percent_signs(rows: Sequence[list[Cell]], positions: set[int], dialect: CsvDialect) -> list[list[Cell]]:
    """Return `rows` with the numbers in the columns `positions` written as text that ends in %."""
    return [
        [f"{dialect.format_number(c)}%" if i in positions and isinstance(c, float) else c for i, c in enumerate(row)]
        for row in rows
    ]

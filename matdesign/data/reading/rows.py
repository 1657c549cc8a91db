"""Parsing of one or several files into arrays of inputs, outputs and labels, with the `data.where` filter."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from matdesign.config.expressions.evaluate import evaluate_expression
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import Chain, Node, list_category_tests, list_names
from matdesign.config.root import Spec
from matdesign.data.columns import CategoryCodes, Column, Columns
from matdesign.data.reading.blanks import extract_failure_markers, fill_blank_inputs, find_text_results
from matdesign.data.reading.cells import CellReader, recode_labels, select_spellings
from matdesign.data.reading.files import MAX_ROWS
from matdesign.data.reading.sheet import Sheet, open_sheet
from matdesign.data.reading.summaries import exclude_summary_rows
from matdesign.data.reading.wide import WideAgeFormat, convert_age_column
from matdesign.data.text import SourceLines, to_cell_text
from matdesign.errors import DataError
from matdesign.utils.arrays import BoolArray, FloatArray

FILTERED_REASON = "data.where excludes it"

FilterValues = Mapping[str, FloatArray | CategoryCodes]  # by name, each (rows, replicates or 1)


@dataclass(frozen=True)
class RowFilter:
    """The `data.where` expression, which may refer to any column of the table."""

    spec: Spec
    columns: Columns

    @cached_property
    def clauses(self) -> list[Node]:
        """The filter expression split at its top-level `and` into conditions, all of which a row must meet."""
        if not self.spec.data.where:
            return []
        tree = parse_expression(self.spec.data.where)
        return list(tree.operands) if isinstance(tree, Chain) and tree.operators[0] == "and" else [tree]

    @cached_property
    def extra_headers(self) -> list[str]:
        """The headers that the filter refers to and the spec does not declare."""
        referenced = dict.fromkeys(name.name for clause in self.clauses for name in list_names(clause))
        return [name for name in referenced if name not in self.columns.by_name]

    def read_extra_values(self, sheet: Sheet) -> FilterValues:
        """Parse the columns that only the filter uses: as categories if it compares them with text, else numbers."""
        reader = CellReader(sheet, self.spec.data.missing, self.spec.data.decimal)
        categorical = {name.name for clause in self.clauses for name, _ in list_category_tests(clause)}
        indices = {header: sheet.locate_column(header) for header in self.extra_headers}
        numbers = reader.read_numbers([index for header, index in indices.items() if header not in categorical])
        values: FilterValues = {
            header: _add_trailing_axis(reader.read_categories(i)) if header in categorical else numbers[i][:, None]
            for header, i in indices.items()
        }
        reader.raise_errors()
        return values

    def prefilter_sheet(self, sheet: Sheet) -> Sheet:
        """Drop rows that fail the filter on columns that only it uses, so that their other cells are never parsed."""
        if not self.extra_headers:
            return sheet
        included = self.evaluate_clauses(self.read_extra_values(sheet), len(sheet))[:, 0]
        return sheet.exclude_lines(dict.fromkeys(sheet.lines[~included].tolist(), FILTERED_REASON))

    def evaluate_clauses(self, values: FilterValues, n_rows: int) -> BoolArray:
        """Return a mask (rows, replicates or 1) of what passes the filter conditions that `values` can evaluate."""
        mask = np.ones((n_rows, 1), dtype=bool)
        for clause in self.clauses:
            if all(name.name in values for name in list_names(clause)):
                with np.errstate(all="ignore"):
                    mask = mask & np.asarray(evaluate_expression(clause, values, np))
        return mask


def _add_trailing_axis(labels: CategoryCodes) -> CategoryCodes:
    return CategoryCodes(labels.codes[:, None], labels.categories)


class SourceFile(NamedTuple):
    """One file of the table, and what was decided while reading it."""

    sheet: Sheet  # includes the rows that `where` excludes
    decimal: str | None  # None if no cell shows one
    excluded_rows: dict[int, str]  # the reason, by line, for each row excluded before parsing
    notes: tuple[str, ...]
    raw_sheet: Sheet  # before blanks were filled and summary rows excluded


@dataclass(frozen=True)
class ParsedRows:
    """The parsed cells of all rows, before specimens are selected."""

    files: tuple[SourceFile, ...]
    lines: SourceLines
    inputs: FloatArray  # (rows, inputs)
    outputs: FloatArray  # (rows, replicates, outputs); an output with one column belongs to the first replicate
    labels: dict[str, CategoryCodes]  # the categorical inputs, the group and the fold, by name
    round_names: list[str]  # if a column gives them
    filter_mask: BoolArray  # (rows, replicates) by `where`
    input_filter_mask: BoolArray  # (rows,) by the clauses of `where` that refer to no output
    failed: BoolArray  # (rows,)
    is_text_result: BoolArray  # (rows, outputs) from `find_text_results`
    skipped: BoolArray  # (rows,) from `WideAgeFormat.find_skipped_rows`


def read_rows(source: Path | pd.DataFrame, spec: Spec, columns: Columns) -> ParsedRows:
    """Parse one file or DataFrame into arrays of inputs, outputs and labels. Raise DataError for invalid cells."""
    row_filter = RowFilter(spec, columns)
    label_headers = [*get_label_headers(spec, columns).values(), *filter(None, [spec.data.round])]
    raw_sheet, full_sheet = open_prepared_sheet(source, spec, columns, [*label_headers, *row_filter.extra_headers])
    output_indices = [full_sheet.locate_column(header) for column in columns.outputs for header in column.headers]
    input_indices = [full_sheet.locate_column(header) for column in columns.inputs for header in column.headers]
    sheet, failed = extract_failure_markers(row_filter.prefilter_sheet(full_sheet), spec, output_indices, input_indices)
    wide_format = WideAgeFormat.from_columns(columns)
    sheet, failed = wide_format.stack_sheet(sheet), failed[wide_format.get_source_rows(sheet)]

    by_index = {sheet.locate_column(header): c for c in columns.inputs + columns.outputs for header in c.headers}
    reader = CellReader(sheet, spec.data.missing, spec.data.decimal, output_indices, by_index)
    input_values, outputs, labels = _read_cells(reader, spec, wide_format)
    filter_values: FilterValues = {}
    if spec.data.where:
        filter_values = {**row_filter.read_extra_values(sheet), **_get_input_filter_values(spec, input_values, labels)}
    output_values = {
        column.name: outputs[:, :1, index] if column.n_replicates == 1 else outputs[..., index]
        for index, column in enumerate(columns.outputs)
    }
    filter_mask = row_filter.evaluate_clauses({**filter_values, **output_values}, len(sheet))
    round_cells = sheet.cells[sheet.locate_column(spec.data.round)] if spec.data.round else []
    return ParsedRows(
        files=(SourceFile(full_sheet, reader.decimal, sheet.excluded_rows, (*sheet.notes, *reader.notes), raw_sheet),),
        lines=sheet.all_lines,
        inputs=input_values,
        outputs=outputs,
        labels=labels,
        round_names=list(map(to_cell_text, round_cells)),
        filter_mask=np.broadcast_to(filter_mask, outputs.shape[:2]),
        input_filter_mask=row_filter.evaluate_clauses(filter_values, len(sheet))[:, 0],
        failed=failed,
        is_text_result=find_text_results(sheet, spec, columns),
        skipped=wide_format.find_skipped_rows(np.asarray(~np.isnan(outputs).all(axis=(1, 2)))),
    )


def open_prepared_sheet(
    source: Path | pd.DataFrame, spec: Spec, columns: Columns, label_headers: list[str]
) -> tuple[Sheet, Sheet]:
    """Return the raw sheet, and a copy with summary rows excluded, blank inputs filled and ages converted.

    Raise DataError unless the table has each of `columns` and `label_headers` exactly once.
    """
    headers = list_headers(columns)
    raw_sheet = open_sheet(source, [(header,) for header in headers + label_headers], spec.data)
    indices = [raw_sheet.locate_column(header) for header in headers]
    if repeated := [header for header, index in zip(headers, indices, strict=True) if indices.count(index) > 1]:
        raise DataError(f'{raw_sheet.source}: the spec uses the column "{repeated[0]}" twice. Use it once.')
    levels = [level for entry in spec.inputs.values() for level in entry.levels or ()]
    sheet = exclude_summary_rows(raw_sheet, _locate_numeric_columns(raw_sheet, columns), levels)
    inputs = {sheet.locate_column(*column.headers): column for column in columns.inputs if column.headers}
    sheet = fill_blank_inputs(sheet, spec.data.blank_inputs, inputs, map(sheet.locate_column, label_headers))
    return raw_sheet, convert_age_column(sheet, inputs)


def list_headers(columns: Columns) -> list[str]:
    """Return the headers of all the inputs and outputs."""
    return [header for column in columns.inputs + columns.outputs for header in column.headers]


def _locate_numeric_columns(sheet: Sheet, columns: Columns) -> list[int]:
    numeric = [column for column in columns.inputs + columns.outputs if column.categories is None]
    return [sheet.locate_column(header) for column in numeric for header in column.headers]


def _read_cells(
    reader: CellReader, spec: Spec, wide_format: WideAgeFormat
) -> tuple[FloatArray, FloatArray, dict[str, CategoryCodes]]:
    """Parse a sheet's cells into an input array, an output array and category codes. Raise DataError if invalid."""
    sheet, columns = reader.sheet, wide_format.columns
    numbers = {i: values for i in reader.output_indices if (values := reader.read_pass_fail(i)) is not None}
    numbers |= reader.read_numbers([index for index in _locate_numeric_columns(sheet, columns) if index not in numbers])
    categorical = {column.name: column.headers[0] for column in columns.inputs if column.categories is not None}
    label_headers = categorical | get_label_headers(spec, columns)
    labels = {name: reader.read_categories(sheet.locate_column(header)) for name, header in label_headers.items()}
    reader.raise_errors()

    def get_input_values(column: Column) -> FloatArray:
        """Return one input's value in each row: category codes, numbers, or the ages given for the output columns."""
        if column.name in categorical:
            return labels[column.name].codes
        return numbers[sheet.locate_column(*column.headers)] if column.headers else wide_format.get_row_ages(len(sheet))

    n_replicates = max(column.n_replicates for column in columns.outputs)
    outputs = np.full((len(sheet), n_replicates, len(columns.outputs)), np.nan)
    for index, column in enumerate(columns.outputs):
        for replicate, header in zip(wide_format.get_replicate_indices(column), column.headers, strict=True):
            # Of the columns that share a replicate, each row holds one at most.
            outputs[:, replicate, index] = np.fmax(outputs[:, replicate, index], numbers[sheet.locate_column(header)])
    return np.column_stack(list(map(get_input_values, columns.inputs))), outputs, labels


def get_label_headers(spec: Spec, columns: Columns) -> dict[str, str]:
    """Return the headers of the cross-validation group and fold columns, keyed by their names in the spec."""
    return {
        name: columns.by_name[name].headers[0] if name in spec.inputs else name
        for name in (spec.group, spec.evaluate.folds)
        if isinstance(name, str)
    }


def _get_input_filter_values(spec: Spec, inputs: FloatArray, labels: dict[str, CategoryCodes]) -> FilterValues:
    """Return the inputs, labels and derived values that the row filter may use, by name, each of shape (rows, 1)."""
    values = {name: _add_trailing_axis(column_labels) for name, column_labels in labels.items()}
    columns = Columns.from_spec(spec, {name: column_labels.categories for name, column_labels in labels.items()})
    return values | columns.compute_values(inputs[:, None])


def read_files(paths: Sequence[Path], names: tuple[str, ...], spec: Spec, columns: Columns) -> ParsedRows:
    """Parse several data files, each in its own dialect and layout, and concatenate their rows."""
    parts: list[ParsedRows] = []
    for path in paths:
        parts.append(read_rows(path, spec, columns))
        if sum(len(part.lines) for part in parts) > MAX_ROWS:
            raise DataError(f"{path}: a table's files may hold {MAX_ROWS:,} rows at most between them.")

    labels = {name: _concatenate_labels([part.labels[name] for part in parts]) for name in parts[0].labels}
    inputs = np.concatenate([part.inputs for part in parts])
    for index, column in enumerate(columns.inputs):
        if column.categories is not None:
            inputs[:, index] = labels[column.name].codes
    file = np.repeat(np.arange(len(parts)), [len(part.lines) for part in parts])
    return ParsedRows(
        files=tuple(part.files[0] for part in parts),
        lines=SourceLines(np.concatenate([part.lines.numbers for part in parts]), file, names),
        inputs=inputs,
        labels=labels,
        round_names=[name for part in parts for name in part.round_names],
        outputs=np.concatenate([part.outputs for part in parts]),
        filter_mask=np.concatenate([part.filter_mask for part in parts]),
        input_filter_mask=np.concatenate([part.input_filter_mask for part in parts]),
        failed=np.concatenate([part.failed for part in parts]),
        is_text_result=np.concatenate([part.is_text_result for part in parts]),
        skipped=np.concatenate([part.skipped for part in parts]),
    )


def _concatenate_labels(parts: Sequence[CategoryCodes]) -> CategoryCodes:
    """Concatenate a categorical column from several files, with each category in its most frequent spelling."""
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update({text: int((part.codes == code).sum()) for code, text in enumerate(part.categories)})
    categories = tuple(text for _, text in sorted(select_spellings(counts.items()).items()))
    return CategoryCodes(np.concatenate([recode_labels(part, categories) for part in parts]), categories)

"""Blank and marker cells: inputs that are filled in, and words that mark a failed mix."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import list_names
from matdesign.config.names import list_objective_columns
from matdesign.config.root import Spec
from matdesign.data.columns import Column, Columns, normalize_category
from matdesign.data.mixes import get_mix_input_indices
from matdesign.data.reading.sheet import Sheet
from matdesign.data.text import DASHES, is_text_cell, to_cell_key
from matdesign.data.training_set import rank_unique_rows
from matdesign.errors import format_count, format_line_numbers
from matdesign.utils.arrays import BoolArray, FloatArray

DITTO_MARKS = ('"', "''", "〃", "ditto")

# Under data.missing, these mean that there is no result yet, not that the mix failed.
PENDING_MARKERS = frozenset({
    *("pending", "tbd", "tba", "todo", "curing", "waiting", "awaiting", "planned", "missing", "unknown", "?"),
    *("nd", "n.d.", "n/d", "nt", "n.t.", "n/t", "nm", "untested", "not tested", "not measured", "not determined"),
})  # fmt: skip
# A marker in one output of more than this fraction of the mixes means a skipped test, not a failure.
MAX_PARTIAL_FAILURE_FRACTION = 1 / 3


def match_cell_texts(sheet: Sheet, columns: Sequence[int], texts: Sequence[str]) -> BoolArray:
    """Return a mask of shape (rows, columns) of the table cells that equal one of `texts`. NaN counts as ""."""
    matches = np.zeros((len(sheet), len(columns)), dtype=bool)
    for index, column in enumerate(columns):
        cells = sheet.cells[column]
        matches[:, index] = cells.isna() & ("" in texts)
        if cells.dtype.kind == "O":
            matches[:, index] |= np.array([isinstance(c, str) and c.strip() in texts for c in cells.tolist()], bool)
    return matches


def fill_merged_cells(sheet: Sheet, columns: Sequence[int]) -> Sheet:
    """Return `sheet` with each vertically merged cell of `columns` copied to all the rows that it spans."""
    fill_mask = np.zeros((len(sheet), len(columns)), dtype=bool)
    for column, first, last in sheet.grid.merged:
        start, end = np.searchsorted(sheet.lines, [first, last + 1])
        if column in columns and start < len(sheet) and sheet.lines[start] == first:
            fill_mask[start + 1 : end, list(columns).index(column)] = True
    return _forward_fill_cells(sheet, columns, fill_mask)


def _forward_fill_cells(sheet: Sheet, columns: Sequence[int], fill_mask: BoolArray) -> Sheet:
    """Return the sheet with each masked cell replaced by the nearest unmasked cell above it."""
    if not fill_mask.any():
        return sheet
    cells = sheet.cells.copy(deep=False)
    origins = np.maximum.accumulate(np.where(fill_mask, 0, np.arange(len(sheet))[:, None]), axis=0)
    for column, origin in zip(columns, origins.T, strict=True):
        cells[column] = cells[column].iloc[origin].set_axis(cells.index)
    return replace(sheet, cells=cells)


def fill_blank_inputs(sheet: Sheet, rule: str | None, inputs: Mapping[int, Column], labels: Iterable[int]) -> Sheet:
    """Return the sheet with blank input cells set to 0, copied from above or left, by the data.blank_inputs `rule`.

    With no rule, a row whose mix inputs are all blank continues the mix above, if most mixes are written that way.
    The keys of `inputs`, and `labels`, are column indices.
    """
    set_indices = [index for index, column in inputs.items() if column.role == "set"]
    columns = list(dict.fromkeys([*set_indices, *inputs, *labels]))
    sheet = fill_merged_cells(sheet, columns)
    if rule == "zero":
        return _fill_blanks_with_zero(sheet, [index for index in set_indices if inputs[index].categories is None])
    if rule == "set_aside" or not set_indices:
        return sheet
    fill_mask = match_cell_texts(sheet, columns, ["", *DITTO_MARKS])
    if rule is None:
        is_continuation = np.asarray(fill_mask[:, : len(set_indices)].all(axis=1))
        if not has_continuation_rows(is_continuation):
            return sheet
        fill_mask &= is_continuation[:, None]
        # A measured input belongs to one specimen, so it is not copied.
        fill_mask &= [index not in inputs or inputs[index].role != "measured" for index in columns]
    fill_mask[:1] = False
    sheet = _forward_fill_cells(sheet, columns, fill_mask)
    return _append_fill_note(sheet, fill_mask, "A blank input is taken from the row above")


def _fill_blanks_with_zero(sheet: Sheet, amount_indices: Sequence[int]) -> Sheet:
    blank = match_cell_texts(sheet, amount_indices, ["", *DASHES])
    cells = sheet.cells.copy(deep=False)
    for column, rows in zip(amount_indices, blank.T, strict=True):
        cells[column] = cells[column].astype(object).mask(rows, 0.0)
    return _append_fill_note(replace(sheet, cells=cells), blank, "A blank input is read as 0")


def has_continuation_rows(is_continuation: BoolArray) -> bool:
    """Return whether most mixes, and at least two, are followed by a row whose blanks mean "same mix as above"."""
    n_continued = np.count_nonzero(is_continuation[1:] & ~is_continuation[:-1])
    n_mixes = np.count_nonzero(~is_continuation)
    return bool(n_continued >= 2 and 2 * n_continued > n_mixes)


def _append_fill_note(sheet: Sheet, changed: BoolArray, description: str) -> Sheet:
    """Return the sheet with a note for the user that lists the lines whose blank cells were filled in, if any."""
    lines = sheet.lines[changed.any(axis=1)].tolist()
    if not lines:
        return sheet
    note = f"{description} in {format_count(len(lines), 'row')} (see data.blank_inputs): {format_line_numbers(lines)}."
    return replace(sheet, notes=(*sheet.notes, note))


def _match_cell_markers(sheet: Sheet, columns: Sequence[int], markers: Collection[str]) -> BoolArray:
    """Return a mask of the table cells that equal a marker such as "failed", ignoring case and spacing."""
    keys = {normalize_category(to_cell_key(marker)) for marker in markers}
    matches = np.zeros((len(sheet), len(columns)), dtype=bool)
    for index, column in enumerate(columns) if keys else ():
        codes, cells = pd.factorize(sheet.cells[column].map(str))
        is_marker = [normalize_category(to_cell_key(cell)) in keys for cell in cells]
        matches[:, index] = np.array(is_marker, dtype=bool)[codes]
    return matches


def extract_failure_markers(
    sheet: Sheet, spec: Spec, output_indices: Sequence[int], input_indices: Sequence[int]
) -> tuple[Sheet, BoolArray]:
    """Return the sheet with failed-mix markers (data.failed) blanked in its outputs, and a mask of the marked rows.

    A marker that is a word also counts in a column that is neither an input nor an output, such as remarks.
    """
    if not spec.data.failed:
        return sheet, np.zeros(len(sheet), dtype=bool)
    in_outputs = _match_cell_markers(sheet, output_indices, spec.data.failed)
    other_indices = [column for column in range(len(sheet.headers)) if column not in {*output_indices, *input_indices}]
    in_remarks = _match_cell_markers(sheet, other_indices, list(filter(is_text_cell, spec.data.failed)))
    cells = sheet.cells.copy(deep=False)
    for column, rows in zip(output_indices, in_outputs.T, strict=True):
        cells[column] = cells[column].astype(object).mask(rows, "")
    return replace(sheet, cells=cells), np.asarray(np.hstack([in_outputs, in_remarks]).any(axis=1))


def find_text_results(sheet: Sheet, spec: Spec, columns: Columns) -> BoolArray:
    """Return a mask (rows, outputs) of result cells with a missing-value word, except "not yet" words like "tbd"."""
    markers = [text for text in spec.data.missing if is_text_cell(text) and to_cell_key(text) not in PENDING_MARKERS]
    by_output = [list(map(sheet.locate_column, column.headers)) for column in columns.outputs]
    return np.column_stack([_match_cell_markers(sheet, indices, markers).any(axis=1) for indices in by_output])


def infer_failed_rows(
    spec: Spec, columns: Columns, inputs: FloatArray, is_text: BoolArray, measured: BoolArray
) -> BoolArray:
    """Return a mask of the rows taken as failed mixes: a word stands for a result, and the mix has no measurement.

    Without data.failed, a word for an unmeasured output that `optimize` uses also counts, if few mixes have one.
    `is_text` and `measured` have shape (rows, outputs).
    """
    if not is_text.any():
        return np.zeros(len(inputs), dtype=bool)
    mix = rank_unique_rows(np.nan_to_num(inputs[:, get_mix_input_indices(columns)]))
    mix_measured = pd.DataFrame(measured).groupby(mix).transform("any").to_numpy()
    all_text = is_text.any(axis=1) & ~mix_measured.any(axis=1)
    if spec.data.failed or spec.optimize is None:
        return all_text
    goal_names = {
        *list_objective_columns(spec.optimize.objectives, columns.by_name),
        *(name.name for source in spec.optimize.require for name in list_names(parse_expression(source))),
    }
    in_goal = [column.name in goal_names for column in columns.outputs]
    goal_text = (is_text & ~mix_measured)[:, in_goal].any(axis=1) & ~all_text
    is_rare = len(np.unique(mix[goal_text])) <= MAX_PARTIAL_FAILURE_FRACTION * (mix.max() + 1)
    return all_text | goal_text if is_rare else all_text

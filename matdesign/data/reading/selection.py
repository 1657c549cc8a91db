"""Classification of parsed rows as specimens, failed, pending or excluded."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from matdesign.config.root import Spec
from matdesign.data.columns import Columns
from matdesign.data.reading.blanks import infer_failed_rows
from matdesign.data.reading.rows import FILTERED_REASON, ParsedRows
from matdesign.data.text import SourceLines
from matdesign.data.training_set import rank_unique_rows
from matdesign.utils.arrays import BoolArray, IntArray

NO_RESULT_REASON = "no output is measured"
FAILED_MIX_REASON = "the mix failed"


@dataclass(frozen=True)
class RowSelection:
    row: IntArray  # (specimens,)
    replicate: IntArray  # (specimens,)
    pending: BoolArray  # (rows,)
    failed: BoolArray  # (rows,)
    excluded_rows: dict[str, SourceLines]  # by reason
    notes: list[str]


@dataclass
class RowExclusionTracker:
    """Tracks which rows are still included, and the reason for each exclusion."""

    lines: SourceLines
    included: BoolArray
    reasons: dict[tuple[int, int], str] = field(default_factory=dict)  # by file and line

    def record_reason(self, rows: BoolArray, reason: str) -> None:
        """Record a reason to report for the masked rows that are still included, without excluding them."""
        lines = self.lines[rows & self.included]
        self.reasons |= dict.fromkeys(zip(lines.files.tolist(), lines.numbers.tolist(), strict=True), reason)

    def exclude_rows(self, rows: BoolArray, reason: str) -> None:
        self.record_reason(rows, reason)
        self.restrict_rows(~rows)

    def restrict_rows(self, rows: BoolArray) -> None:
        """Keep only `rows`, without recording a reason for the others."""
        self.included = self.included & rows

    def group_by_reason(self) -> dict[str, SourceLines]:
        """Return the file lines recorded for each exclusion reason."""
        locations: dict[str, list[tuple[int, int]]] = {}
        for location, reason in sorted(self.reasons.items()):
            locations.setdefault(reason, []).append(location)
        arrays = {reason: np.array(pairs) for reason, pairs in locations.items()}
        return {reason: SourceLines(pairs[:, 1], pairs[:, 0], self.lines.names) for reason, pairs in arrays.items()}


def select_specimen_rows(spec: Spec, columns: Columns, rows: ParsedRows, *, allow_blank_inputs: bool) -> RowSelection:
    """Return the (row, replicate) pairs usable for training, and which rows are pending, failed or excluded."""
    reasons = {(i, line): reason for i, file in enumerate(rows.files) for line, reason in file.excluded_rows.items()}
    tracker = RowExclusionTracker(rows.lines, np.ones(len(rows.lines), dtype=bool), reasons)
    measured = ~np.isnan(rows.outputs)
    has_result = np.asarray(measured.any(axis=(1, 2)))
    is_text_only = infer_failed_rows(spec, columns, rows.inputs, rows.is_text_result, np.asarray(measured.any(axis=1)))
    failed, is_text_only = (rows.failed | is_text_only) & rows.input_filter_mask, is_text_only & rows.input_filter_mask

    for column, values in zip(columns.inputs, rows.inputs.T, strict=True) if not allow_blank_inputs else ():
        tracker.exclude_rows(np.isnan(values) & (has_result | (column.role == "set")), f'"{column.name}" is blank')
    specimens = measured.any(axis=2) & rows.filter_mask
    has_specimen = np.asarray(specimens.any(axis=1))
    # A line has several rows if its ages are side by side. It is not reported if any of them is a specimen.
    line_keys = rows.lines.numbers * len(rows.lines.names) + rows.lines.files
    tracker.restrict_rows(has_specimen | ~np.isin(line_keys, line_keys[has_specimen]))
    tracker.exclude_rows(failed & ~has_result, FAILED_MIX_REASON)
    tracker.exclude_rows(~has_result, NO_RESULT_REASON)
    tracker.exclude_rows(~has_specimen, FILTERED_REASON)
    tracker.record_reason((specimens != measured.any(axis=2)).any(axis=1), "data.where excludes some of its replicates")
    for name, labels in rows.labels.items():
        tracker.exclude_rows(np.isnan(labels.codes), f'"{name}" is blank')
    _exclude_duplicate_rows(rows, tracker)

    pending = ~has_result & ~failed & ~rows.skipped & rows.input_filter_mask
    notes = _describe_failed_mixes(rows.lines, failed & ~is_text_only & has_result, is_text_only)
    row, replicate = np.nonzero(specimens & tracker.included[:, None])
    return RowSelection(row, replicate, pending, failed, tracker.group_by_reason(), notes)


def _exclude_duplicate_rows(rows: ParsedRows, tracker: RowExclusionTracker) -> None:
    """Exclude the rows that one file repeats from another, as when a round was pasted into the main table."""
    if len(rows.files) < 2:
        return
    cells = np.hstack([rows.inputs, rows.outputs.reshape(len(rows.inputs), -1)])
    row_ids = rank_unique_rows(np.nan_to_num(cells, nan=np.inf))
    ids_by_file = [set(row_ids[tracker.included & (rows.lines.files == i)].tolist()) for i in range(len(rows.files))]
    for earlier, later in combinations(range(len(ids_by_file)), 2):
        shared = ids_by_file[earlier] & ids_by_file[later]
        if len(shared) < 2 or 2 * len(shared) < min(len(ids_by_file[earlier]), len(ids_by_file[later])):
            continue  # a repeated batch may give the same values by coincidence
        # The smaller file keeps them, and so stays a round of its own.
        original, duplicate = sorted((earlier, later), key=lambda file: len(ids_by_file[file]))
        duplicates = (rows.lines.files == duplicate) & np.isin(row_ids, list(shared))
        tracker.exclude_rows(duplicates, f"{rows.lines.names[original]} holds the same row")
        ids_by_file[duplicate] -= shared


def _describe_failed_mixes(lines: SourceLines, has_results: BoolArray, is_text_only: BoolArray) -> list[str]:
    """Return notes on the failed mixes whose results are used, and on those whose failure was inferred."""
    notes = []
    if has_results.any():
        notes.append(f"The mix on {lines[has_results].format_lines()} counts as failed, and its results are used.")
    if is_text_only.any():
        notes.append(
            f"A word under data.missing stands for the results on {lines[is_text_only].format_lines()}, so the mix "
            "counts as failed, and others like it are avoided. If it is only untested, leave its results blank."
        )
    return notes

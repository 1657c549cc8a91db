"""Detection of summary rows, such as means and totals, among or below the specimens."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from matdesign.data.reading.sheet import Sheet
from matdesign.data.text import is_numeric_cell, parse_cell_number, to_cell_key, to_cell_text

SUMMARY_LABEL_PATTERN = re.compile(
    r"\s*(?:grand |overall )?(?:means?|averages?|avg|ave|median|(?:sub)?totals?|sum|min(?:imum)?|max(?:imum)?|count"
    r"|s\.?d|std|st\.? ?dev|std\.? ?dev|standard deviation|co?v|mittel(?:werte?)?|summe|gesamt|standardabweichung"
    r"|moyenne|m[eé]dia|promedio|平均值?|合计)(?: values?| of \w+| ?\([^()]*\)| ?%)?[.: ]*",
    re.IGNORECASE,
)
REPLICATE_COUNTS = range(2, 13)  # how many rows above it a row of means may average
MAX_CHECKED_ROWS = 30
MAX_AVERAGED_ROWS = 1000


class SummaryLabel(NamedTuple):
    column: int
    text: str


def exclude_summary_rows(sheet: Sheet, numeric_indices: Sequence[int], categories: Iterable[object] = ()) -> Sheet:
    """Drop a sheet's summary rows, such as "Mean" or "Total". A known category is never taken for such a label."""
    category_keys = set(map(to_cell_key, categories))
    labeled = {row: label for row, label in _find_summary_labels(sheet).items() if label.text not in category_keys}
    reasons = _find_labeled_summaries(sheet, numeric_indices, labeled)
    if not reasons and _has_unlabeled_mean_row(sheet, numeric_indices):
        reasons = {len(sheet) - 1: "it holds the means of the rows above"}
    return sheet.exclude_lines({int(sheet.lines[row]): reason for row, reason in reasons.items()})


def _find_labeled_summaries(
    sheet: Sheet, numeric_indices: Sequence[int], labeled: dict[int, SummaryLabel]
) -> dict[int, str]:
    """Return an exclusion reason, by row, for the rows labelled like "Mean" that position or values confirm as such."""
    footer_start = len(sheet)  # where the labelled rows that end the table begin
    while footer_start - 1 in labeled:
        footer_start -= 1
    by_label: dict[SummaryLabel, list[int]] = {}
    for row in sorted(labeled):
        by_label.setdefault(labeled[row], []).append(row)
    reasons: dict[int, str] = {}
    # "Average" may be a rating, and "STD" a standard mix, so a label counts only if most of its rows are confirmed.
    for label, rows in by_label.items():
        confirmed = [
            label.column in numeric_indices
            or (row >= footer_start > 0 and len(rows) == 1)
            or row - 1 in reasons
            or _is_mean_row(sheet, row, numeric_indices, [*REPLICATE_COUNTS, min(row, MAX_AVERAGED_ROWS)])
            for row in rows[:MAX_CHECKED_ROWS]
        ]
        if np.mean(confirmed) > 0.5:
            reasons |= dict.fromkeys(rows, f'it is labelled "{label.text}"')
    return reasons


def _has_unlabeled_mean_row(sheet: Sheet, numeric_indices: Sequence[int]) -> bool:
    """Return whether the last row lacks a cell that rows above have, such as an id, and holds their means."""
    last = len(sheet) - 1
    if not 3 <= last <= MAX_AVERAGED_ROWS:
        return False
    is_filled = sheet.cells.iloc[max(0, last - MAX_CHECKED_ROWS) : last].map(to_cell_text) != ""
    lacks_cell = (is_filled.any() & (sheet.cells.iloc[last].map(to_cell_text) == "")).any()
    return bool(lacks_cell) and _is_mean_row(sheet, last, numeric_indices, [last])


def _find_summary_labels(sheet: Sheet) -> dict[int, SummaryLabel]:
    """Return the leftmost label such as "Mean" or "Total" of each row that has one."""
    by_row: dict[int, SummaryLabel] = {}
    for column in reversed(range(sheet.cells.shape[1])):
        if sheet.cells[column].dtype.kind == "O":
            cells = sheet.cells[column].tolist()
            # Most cells begin with a digit, and this comparison is the fastest way to skip them.
            texts = {cell for cell in cells if isinstance(cell, str) and not "0" <= cell < ":"}
            if labels := set(filter(SUMMARY_LABEL_PATTERN.fullmatch, texts)):
                rows = (row for row, cell in enumerate(cells) if str(cell) in labels)
                by_row |= {row: SummaryLabel(column, to_cell_key(cells[row])) for row in rows}
    return by_row


def _is_mean_row(sheet: Sheet, row: int, numeric_indices: Sequence[int], counts: Collection[int]) -> bool:
    """Return whether a row holds the means, to the digits written, of the n rows above it, for some n in `counts`."""
    columns = [column for column in numeric_indices if is_numeric_cell(sheet.cells.iat[row, column])]
    texts = [to_cell_key(sheet.cells.iat[row, column]) for column in columns]
    numbers = np.array(list(map(parse_number_leniently, texts)))
    tolerance = np.array([0.51 * 10.0 ** -_count_decimal_places(text) for text in texts])
    block = sheet.cells.iloc[max(0, row - max(counts)) : row, columns].to_numpy()
    above = np.array([parse_number_leniently(to_cell_key(cell)) for cell in block.flat]).reshape(block.shape)
    for count in counts:
        values = np.ma.masked_invalid(above[-count:])
        if 0 < count <= row and columns and (values.ptp(axis=0).filled(0) > 0).any():
            differences = np.abs(values.mean(axis=0).filled(np.inf) - numbers)
            if (differences <= tolerance + 1e-9 * np.abs(numbers)).all():
                return True
    return False


def _count_decimal_places(text: str) -> int:
    after_marks = re.findall(r"[.,]([0-9]+)", text)
    return len(after_marks[-1]) if after_marks else 0


def parse_number_leniently(text: str) -> float:
    """Parse `text` with its last comma or point as the decimal mark. Return NaN unless it is a finite number."""
    number = parse_cell_number(text, "," if text.rfind(",") > text.rfind(".") else ".")
    return np.nan if number is None or not np.isfinite(number) else number

"""The chronological order of rounds, from the labels in a column or from the names of files."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from matdesign.config.columns import MAX_ROUND_COUNT
from matdesign.config.load import LoadedSpec
from matdesign.data.columns import normalize_category
from matdesign.data.reading.dates import DateMatch, DateParse, match_date, parse_dates
from matdesign.data.reading.files import MAX_BYTES
from matdesign.data.text import BLANK_NUMBERS, parse_cell_number
from matdesign.errors import DataError, format_list
from matdesign.utils.arrays import IntArray

HALF_YEAR = pd.Timedelta(days=183)
BLANK_LABELS = BLANK_NUMBERS | {"nat"}  # a DataFrame's missing timestamp

LabelOrder = tuple[str, ...]


class AmbiguousOrderError(ValueError):
    """The labels do not determine their order. The message gives the cause; the caller adds the remedy."""


def _build_natural_sort_key(text: str) -> list[str | int]:
    """Return a key that compares runs of digits as numbers, so that "round 2" sorts before "round 10"."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,18})", text.casefold()))]


def _sort_labels(labels: Sequence[str], *, is_row_order: bool) -> LabelOrder:
    """Sort the distinct labels of lab test rounds (dates, numbers or numbered names) from earliest to latest.

    With `is_row_order`, `labels` are in the order of the table's rows, which may decide between date conventions.
    Labels that are not dates, numbers or numbered names keep their order. Raises `AmbiguousOrderError`.
    """
    default_order = _sort_by_number(labels)
    matches = {label: match_date(label) for label in default_order}
    if len(labels) < 2 or _is_two_level_counter(default_order, list(matches.values())):
        return default_order
    parses = parse_dates(default_order)
    orders = {order for parse in parses for order in _iter_date_orders(parse, default_order)}
    if undated := [label for label in labels if label not in parses[0].dates]:
        # Dates that contradict the default order cannot be sorted around a label that has none.
        ranks = {label: rank for rank, label in enumerate(default_order)}
        is_consistent = any(list(order) == sorted(order, key=ranks.__getitem__) for order in orders)
        if 2 * len(undated) >= len(labels) or is_consistent:
            return default_order
        raise AmbiguousOrderError(f'are dates out of order, except "{undated[0]}", which is not a valid date')

    if len(orders) == 1 and not (is_row_order and _needs_row_order(orders, parses, matches)):
        return orders.pop()
    by_prefix = {match.prefix: label for label, match in matches.items()}
    if len(by_prefix) == len(labels) and _is_numbered_series(list(by_prefix)):  # as in "R1 05.03", "R2 02.04"
        numbered_order = tuple(by_prefix[prefix] for prefix in sorted(by_prefix, key=_build_natural_sort_key))
        if numbered_order in orders:
            return numbered_order
    # A table may run newest first, so the rows decide only if their reverse is not a possible order too.
    if is_row_order and tuple(labels) in orders and tuple(labels[::-1]) not in orders:
        return tuple(labels)
    raise AmbiguousOrderError(_describe_ambiguity(labels, orders, parses))


def _sort_by_number(labels: Sequence[str]) -> LabelOrder:
    """Sort numbers and numbered names by value, and leave other labels as they are."""
    numbers = {label: number for label in labels if (number := parse_cell_number(label.casefold(), ".")) is not None}
    if len(numbers) == len(labels):
        return tuple(sorted(labels, key=numbers.__getitem__))
    is_sortable = len({re.sub(r"[0-9]+$", "", label.casefold()) for label in labels}) == 1
    return tuple(sorted(labels, key=_build_natural_sort_key) if is_sortable else labels)


def _is_numbered_series(texts: Sequence[str]) -> bool:
    """Return whether `texts` differ only in their digits."""
    return len({re.sub(r"[0-9]+", "0", text) for text in texts}) == 1


def _is_two_level_counter(order: LabelOrder, matches: Sequence[DateMatch]) -> bool:
    """Return whether the labels count in two levels, as 1.1, 1.2, 2.1 and 101, 102, 201 do."""
    if not _is_numbered_series(order) or not all(len(m.fields) == 2 and "".join(m.fields).isdigit() for m in matches):
        return False
    pairs = [(int(match.fields[0]), int(match.fields[1])) for match in matches]
    is_consecutive = all(pair in ((major, minor + 1), (major + 1, 1)) for (major, minor), pair in pairwise(pairs))
    return is_consecutive and (pairs[0] == (1, 1) or pairs[0][0] == pairs[-1][0])


def _iter_date_orders(parse: DateParse, default_order: LabelOrder) -> Iterator[LabelOrder]:
    """Yield each possible chronological order of dated labels; several if dates with no year may span a new year."""
    dates = parse.dates.reindex(default_order).dropna().sort_values(kind="stable")
    yield tuple(dates.index)
    if not parse.has_year and len(dates) and dates.max() - dates.min() > HALF_YEAR:
        for start in dates.dt.normalize().unique():  # the rounds may run over a new year, from any of these dates
            yield (*dates.index[dates >= start], *dates.index[dates < start])


def _needs_row_order(orders: set[LabelOrder], parses: Sequence[DateParse], matches: dict[str, DateMatch]) -> bool:
    """Return whether the order of lab rounds inferred from their dates is too uncertain to overrule the row order."""
    may_be_serial = any(len(m.fields) == 2 and "".join(m.fields).isdigit() for m in matches.values())
    is_compact = any(match.is_compact for match in matches.values())
    if is_compact or (may_be_serial and not _is_numbered_series(list(matches))):
        return tuple(matches) not in orders  # `matches` are in default order
    # A spreadsheet converts only some typed dates to date cells, and swaps the day and month of those.
    is_mixed = len({len(match.fields[0]) == 4 for match in matches.values()}) > 1
    return is_mixed or not any(parse.has_year for parse in parses)


def _describe_ambiguity(labels: Sequence[str], orders: set[LabelOrder], parses: Sequence[DateParse]) -> str:
    """Return the clause of an error message that explains why the dates in `labels` have no single order."""
    lacks_year = not all(parse.has_year for parse in parses)
    if len(orders) == 1:
        kind = "dates with no year" if lacks_year else "dates"
        return f"read as {kind} in the order {format_list(min(orders), 4)}, but the rows have {format_list(labels, 4)}"
    cause = "have no unambiguous year, or" if lacks_year else "could have a two-digit year first, or"
    if not lacks_year and all(re.search(r"(19|20)[0-9]{2}", label) for label in labels):
        cause = ""
    first, second, *_ = (format_list(order, 4) for order in sorted(orders))
    return f"{cause} could have the day or the month first, so their order may be {first} or else {second}".lstrip()


def resolve_table_paths(loaded: LoadedSpec) -> list[Path]:
    """Return the data files that the spec names, with glob patterns expanded and their matches sorted oldest first.

    Raise SpecError if there is no path, too many files or an ambiguous order, and DataError if nothing matches.
    """
    entries = loaded.spec.data.paths
    if not entries:
        raise loaded.build_error(("data",), "this is required: the path of the lab's table.")
    # Path.expanduser would raise for a name such as Excel's "~$lab.xlsx".
    by_entry = [_expand_path_pattern(os.path.expanduser(entry), loaded.directory) for entry in entries]  # noqa: PTH111
    resolved = [path for paths in by_entry for path in paths]
    if len(resolved) > MAX_ROUND_COUNT:
        reason = f"this names {len(resolved):,} files; {MAX_ROUND_COUNT} is the most."
        raise loaded.build_error(("data", "path"), reason)
    if len(resolved) > 1:
        resolved = []
        for paths in by_entry:
            distinct = _deduplicate_paths(resolved + paths)[len(resolved) :]
            resolved += _sort_by_round([path for path in distinct if not _is_unmodified_output(path)], loaded)
    if not resolved:
        raise DataError(f"{loaded.directory / entries[0]}: cannot read the table: no file matches this pattern.")
    return resolved


def _expand_path_pattern(entry: str, directory: Path) -> list[Path]:
    """Return the files that the glob `entry` matches, possibly none. An existing name is taken literally."""
    if glob.escape(entry) == entry or os.path.lexists(directory / entry) or "\0" in entry:
        return [directory / entry]
    matches = sorted(glob.glob(entry, root_dir=directory), key=_build_natural_sort_key)  # noqa: PTH207 (may be absolute)
    if not matches and not set(entry) & set("*?"):
        return [directory / entry]
    # Excel keeps a "~$" lock file beside each open workbook.
    return [path for match in matches if (path := directory / match).is_file() and not path.name.startswith("~$")]


def _sort_by_round(paths: list[Path], loaded: LoadedSpec) -> list[Path]:
    """Sort the `paths` that one pattern matches by the dates in their names, if they have any."""
    if len(paths) < 2:
        return paths
    parent = os.path.commonpath(paths)
    by_name = {path.relative_to(parent).as_posix(): path for path in paths}
    try:
        return [by_name[name] for name in _sort_labels(list(by_name), is_row_order=False)]
    except AmbiguousOrderError as error:
        if loaded.spec.data.round:  # the column gives the rounds
            return paths
        hint = "Put YYYY-MM-DD dates in the names, such as 2026-03-31, or list the files here, oldest first."
        raise loaded.build_error(("data", "path"), f"the file names {error}. {hint}") from None


def _deduplicate_paths(paths: list[Path]) -> list[Path]:
    distinct: dict[str, Path] = {}
    for path in paths:
        distinct.setdefault(str(path) if "\0" in str(path) else os.path.realpath(path), path)
    return list(distinct.values())


def _is_unmodified_output(path: Path) -> bool:
    """Return whether a file is an earlier run's output that nobody has edited, which the next run may replace."""
    with suppress(OSError, ValueError):
        manifest = (path.resolve().parent.parent / "run.json").read_text(encoding="utf-8")
        return path.stat().st_size <= MAX_BYTES and hashlib.sha256(path.read_bytes()).hexdigest() in manifest
    return False


def get_short_file_names(paths: list[Path]) -> tuple[str, ...]:
    """Return the file names of `paths`, or the full paths if two have the same name."""
    names = [path.name for path in paths]
    return tuple(names if len(set(names)) == len(names) else (path.as_posix() for path in paths))


class RoundAssignment(NamedTuple):
    numbers: IntArray  # (rows,) from 0
    names: tuple[str, ...]


def parse_round_labels(texts: Sequence[str], header: str, file_names: Sequence[str]) -> RoundAssignment:
    """Number each row's round of lab tests chronologically from its label. Raise DataError if the order is ambiguous.

    Leading blanks form a round, and so do trailing blanks. Any other blank joins the round of the row above.
    """
    keys = pd.Series(list(map(_get_label_key, texts)))
    spellings = dict(zip(keys[::-1], texts[::-1], strict=True))
    key_by_label = {re.sub(r"^([0-9]+)\.0+$", r"\1", spellings[key]): key for key in keys.dropna().unique()}
    try:
        _sort_labels(file_names, is_row_order=False)
        is_row_order = True
    except AmbiguousOrderError:  # the rows of such files are in no known order
        is_row_order = False
    try:
        ordered = [key_by_label[label] for label in _sort_labels(list(key_by_label), is_row_order=is_row_order)]
    except AmbiguousOrderError as error:
        hint = "Write each date as YYYY-MM-DD, such as 2026-03-31, or number the rounds 1, 2, 3."
        raise DataError(f'The rounds under "{header}" {error}. {hint}') from None
    numbers = keys.map({key: number for number, key in enumerate(ordered, 1)}).astype(float)
    numbers = numbers.ffill(limit_area="inside").mask(keys.ffill().isna(), 0).fillna(len(ordered) + 1)
    return RoundAssignment(numbers.to_numpy(dtype=np.int64), ("", *(spellings[key] for key in ordered), ""))


def _get_label_key(text: str) -> str | None:
    """Normalize the label of a round of lab tests, so that its spellings compare equal. Return None for a blank."""
    if text.casefold() in BLANK_LABELS:
        return None
    # 28.10 and 28.1 are equal as numbers, but not as dates.
    return text.lstrip("0") if re.fullmatch(r"[0-9]+\.[1-9]0", text) else normalize_category(text)

"""Infers the rounds of a table that does not name them: the rows added since the last run form a new round.

source_rows.json holds a digest of every row, used or not, to tell a row that a changed spec includes from a new one.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from matdesign.data.reading.matching import UNMATCHED, get_cell_keys, match_rows
from matdesign.data.reading.rows import SourceFile
from matdesign.data.reading.specimens import LabTable
from matdesign.data.screening.summary import compute_data_hash
from matdesign.data.text import is_numeric_cell
from matdesign.errors import DataError, RunDirectoryError
from matdesign.results.directory import RunDirectory, hash_values
from matdesign.results.formats import decode_csv
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.provenance import build_table_record

SOURCE_ROWS_FILE = "source_rows.json"
DIGEST_LENGTH = 12
NEW_ROUND = np.inf  # sorts after every stored round


class SourceRow(NamedTuple):
    line: int
    input_digest: str
    result_digest: str
    result_count: int
    round: float = 0  # as in TrainingSet.round; halfway between two rounds if no row of its round is in use


class SourceRows(BaseModel):
    input_headers: list[str]
    result_headers: list[str]
    rows: list[SourceRow]

    @classmethod
    def from_file(cls, file: SourceFile, input_headers: list[str], result_headers: list[str]) -> Self:
        """Hash the input cells and the result cells of each row of a data file, to recognize the rows in later runs."""
        sheet = file.raw_sheet
        inputs, results = (get_cell_keys(sheet, headers, file.decimal) for headers in (input_headers, result_headers))
        rows = [
            SourceRow(line, _hash_cells(cells), _hash_cells(values), sum(map(is_numeric_cell, values)))
            for line, cells, values in zip(sheet.lines.tolist(), inputs, results, strict=True)
        ]
        return cls(input_headers=input_headers, result_headers=result_headers, rows=rows)


def _hash_cells(cells: tuple[str, ...]) -> str:
    return hash_values(cells)[:DIGEST_LENGTH]


def _read_data_stage_file(directory: RunDirectory, name: str) -> bytes | None:
    """Read a stored file of the `data` stage, even if an interrupted run left it in stale/. Needs the lock held."""
    with suppress(RunDirectoryError, KeyError, ValueError):
        (path,) = (path for path in directory.manifest.stages["data"].files if path.endswith(name))
        return directory.read_file(path)
    return None


def _match_source_rows(table: LabTable, directory: RunDirectory) -> dict[int, SourceRow] | None:
    """Map each line of the table to its record from the last run, omitting lines that are new or gained a result.

    Returns None if `directory` has no record, or if the table lacks one of the recorded columns.
    """
    if (content := _read_data_stage_file(directory, SOURCE_ROWS_FILE)) is None:
        return None
    stored = SourceRows.model_validate_json(content)
    try:
        current = SourceRows.from_file(table.files[0], stored.input_headers, stored.result_headers)
    except DataError:
        return None
    key_functions: tuple[Callable[[SourceRow], Hashable], ...] = (
        lambda row: (row.input_digest, row.result_digest),  # an identical row
        lambda row: (row.input_digest, row.result_count or row.result_digest),  # a corrected result
        lambda row: row.result_digest,  # a corrected input
    )
    match = match_rows(*((list(map(key, current.rows)), list(map(key, stored.rows))) for key in key_functions))
    return {row.line: stored.rows[index] for row, index in zip(current.rows, match, strict=True) if index != UNMATCHED}


def serialize_source_rows(table: LabTable, directory: RunDirectory) -> bytes:
    """Return JSON of each row's hashes and inferred testing round. A row not in use keeps its stored round."""
    columns = table.data.columns
    headers = ([header for column in part for header in column.headers] for part in (columns.inputs, columns.outputs))
    record = SourceRows.from_file(table.files[0], *headers)
    stored_rows = _match_source_rows(table, directory) or {}
    lines = [row.line for row in record.rows]
    old_rounds = pd.Series([stored_rows[line].round if line in stored_rows else np.inf for line in lines], index=lines)
    used_rounds = pd.Series(table.data.round).groupby(table.lines.numbers).max()
    # Rounds are numbered without gaps, so a round with no row in use goes just before the next one that has some.
    round_map = used_rounds.groupby(old_rounds).max().reindex(np.unique(old_rounds))
    round_map = round_map.fillna(round_map.bfill().fillna(used_rounds.max() + 1) - 0.5)
    rounds = used_rounds.reindex(lines).fillna(old_rounds.map(round_map))
    record.rows = [row._replace(round=float(number)) for row, number in zip(record.rows, rounds, strict=True)]
    return record.model_dump_json().encode()


def restore_rounds(dataset: ExperimentData, directory: RunDirectory) -> ExperimentData:
    """Infer each row's testing round, unless the table names it: rows added since the last run form a new round."""
    if not dataset.table.round_names and len(dataset.table.data):
        with suppress(RunDirectoryError), directory.lock_for_reading():
            if (content := _read_data_stage_file(directory, "data.csv")) is not None:
                return _assign_rounds(dataset, directory, decode_csv(content, dataset.text_columns))
    return dataset


def _assign_rounds(dataset: ExperimentData, directory: RunDirectory, stored_frame: pd.DataFrame) -> ExperimentData:
    """Return `dataset` with each row's testing round, found by comparing it with the last run's stored table."""
    table = dataset.table
    if directory.manifest.data_hash == compute_data_hash(table) and len(stored_frame) == len(table.data):
        rounds = get_stored_rounds(stored_frame).astype(float)
    else:
        source_rows = _match_source_rows(table, directory)
        rounds = _infer_rounds(table, stored_frame, source_rows or {})
        if 2 * np.count_nonzero(rounds != NEW_ROUND) < min(len(stored_frame), len(rounds)):
            return dataset  # it is another table
        if source_rows is None and _can_include_old_rows(dataset, directory):
            rounds[rounds == NEW_ROUND] = 0
    data = replace(table.data, round=np.unique(rounds, return_inverse=True)[1])
    return replace(dataset, table=replace(table, data=data)) if data.round.any() else dataset


def _can_include_old_rows(dataset: ExperimentData, directory: RunDirectory) -> bool:
    """Return whether rows that the last run lacked may come from a spec change rather than from new lab tests."""
    manifest, current_file = directory.manifest, build_table_record(dataset.loaded_spec, dataset.table, directory)
    is_same_file = manifest.table and current_file and manifest.table.digest == current_file.digest
    return bool(is_same_file) or manifest.spec.get("data", {}).get("where") != dataset.spec.data.where


def get_stored_rounds(stored_frame: pd.DataFrame) -> IntArray:
    """Return the zero-based testing round of each row of a stored data.csv; all 0 if it has no round column."""
    if "round_number" in stored_frame:
        return stored_frame["round_number"].to_numpy() - 1
    return np.zeros(len(stored_frame), dtype=np.int64)


def _infer_rounds(table: LabTable, stored_frame: pd.DataFrame, source_rows: dict[int, SourceRow]) -> FloatArray:
    """Return each specimen's testing round in the last run, or `NEW_ROUND`. `source_rows` is keyed by current line."""
    lines = table.lines.numbers.tolist()
    stored_rounds = np.array([source_rows[line].round if line in source_rows else NEW_ROUND for line in lines])
    # A row that the spec has just excluded or included must not pass for a corrected version of another row.
    excluded_lines = [source_rows[line].line for line in source_rows.keys() - set(lines)]
    used_lines = set(stored_frame["source_line"])
    is_compared = np.array([line not in source_rows or source_rows[line].line in used_lines for line in lines])
    rounds = np.full(len(lines), NEW_ROUND)
    if len(stored_frame := stored_frame[~stored_frame["source_line"].isin(excluded_lines)]):
        rounds[is_compared] = _match_specimen_rounds(table, table.frame[is_compared], stored_frame)
    return np.where(rounds == NEW_ROUND, stored_rounds, rounds)


def _match_specimen_rounds(table: LabTable, frame: pd.DataFrame, stored_frame: pd.DataFrame) -> FloatArray:
    """Return the testing round of each row's match in the last run's table, despite sorting, edits or new columns."""
    columns = table.data.columns
    inputs, outputs = ([c.name for c in part if c.name in stored_frame] for part in (columns.inputs, columns.outputs))
    # Match identical rows, then rows with a corrected result, then rows with a corrected input.
    name_sets = list(filter(None, (inputs + outputs, inputs, outputs)))
    if not name_sets:
        return np.full(len(frame), NEW_ROUND)
    match = match_rows(*((_get_row_keys(frame, names), _get_row_keys(stored_frame, names)) for names in name_sets))
    rounds = np.where(match == UNMATCHED, NEW_ROUND, get_stored_rounds(stored_frame)[match])
    # A row that had only its slump is new once it has its strength, but not one that lacked one result of several.
    old_counts = stored_frame[outputs].notna().to_numpy()[match].sum(axis=1)
    new_counts = frame[outputs].notna().to_numpy().sum(axis=1)
    return np.where(new_counts >= 2 * old_counts, NEW_ROUND, rounds) if outputs else rounds


def _get_row_keys(frame: pd.DataFrame, names: list[str]) -> list[tuple[str, ...]]:
    """Return each row as a tuple of strings for matching, with numbers to the ten digits that spreadsheets keep."""
    rows = frame[names].itertuples(index=False)
    return [tuple(cell.casefold() if isinstance(cell, str) else f"{cell:.10g}" for cell in row) for row in rows]

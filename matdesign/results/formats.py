"""Encoding of tables, JSON and model state as bytes. Decoding never runs code."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

ARRAY_REFERENCE_KEY = "$array"
MODEL_FILE = "model.json"
ARRAYS_FILE = "arrays.safetensors"
STATE_FILES = (MODEL_FILE, ARRAYS_FILE)
FORMULA_START = re.compile(r"^(?=[-+=@])(?![-+]?[0-9.]+$)")
FORMULA_ESCAPE = re.compile(r"^'(?=[-+=@])")


@dataclass(frozen=True)
class CsvDialect:
    """The conventions with which a lab's spreadsheet program saves CSV."""

    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    has_bom: bool = False  # a byte order mark
    newline: str = "\n"
    transposed: bool = False  # a column for each mix

    def format_number(self, value: float) -> str:
        return f"{value:.12g}".replace(".", self.decimal)

    def encode_text(self, text: str) -> bytes:
        """Return `text` as bytes in this dialect's encoding, with a byte order mark where Excel needs one."""
        if not self.encoding.startswith("utf-8"):
            return text.encode(self.encoding, errors="replace")
        # Without a BOM, Excel garbles a header such as "kg/m³".
        return text.encode("utf-8-sig" if self.has_bom or not text.isascii() else "utf-8")


def escape_formula_cell(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula. Return any other cell unchanged."""
    return FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell


def encode_csv(frame: pd.DataFrame) -> bytes:
    """Return `frame` as UTF-8 CSV without its index, with formula-like text escaped."""
    escaped = frame.set_axis(range(frame.shape[1]), axis=1)  # a lab's headers may repeat
    for position, cells in escaped.select_dtypes(exclude=["number", "bool"]).items():
        escaped[position] = cells.map({cell: escape_formula_cell(cell) for cell in cells.unique()})
    header = list(map(escape_formula_cell, frame.columns))
    return escaped.to_csv(header=header, index=False, lineterminator="\n").encode()


def encode_sheet(rows: Iterable[Iterable[str | float]], dialect: CsvDialect) -> bytes:
    """Return `rows` as CSV in the lab's `dialect`, for the lab to fill in. NaN becomes a blank cell."""

    def format_cell(cell: str | float) -> str:
        if isinstance(cell, str):
            return escape_formula_cell(cell)
        return "" if math.isnan(cell) else dialect.format_number(cell)

    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect.separator, lineterminator=dialect.newline)
    writer.writerows(map(format_cell, row) for row in (zip(*rows, strict=True) if dialect.transposed else rows))
    return dialect.encode_text(text.getvalue())


def decode_csv(content: bytes, text_columns: list[str], dialect: CsvDialect | None = None) -> pd.DataFrame:
    """Parse CSV bytes in `dialect` as a DataFrame, undoing formula escapes. `text_columns` are read as strings."""
    types, dialect = {escape_formula_cell(name): str for name in text_columns}, dialect or CsvDialect()
    text = io.StringIO(content.decode(dialect.encoding))
    if dialect.transposed:
        rows, text = csv.reader(text, delimiter=dialect.separator), io.StringIO()
        csv.writer(text, delimiter=dialect.separator).writerows(zip(*rows, strict=True))
        text.seek(0)
    csv_options = {"sep": dialect.separator, "decimal": dialect.decimal}
    frame = pd.read_csv(text, dtype=types, keep_default_na=False, na_values=[""], **csv_options)
    for name in frame.columns.intersection(list(types)):
        frame[name] = frame[name].str.replace(FORMULA_ESCAPE, "", regex=True)
    return frame.rename(columns=lambda name: FORMULA_ESCAPE.sub("", name))


def to_json_value(value: Any) -> Any:
    """Return `value` with NumPy types converted to built-in ones, and None for NaN and infinity."""
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return to_json_value(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


def encode_json(value: Any) -> bytes:
    """Return `value` as indented UTF-8 JSON, converted by `to_json_value`."""
    return (json.dumps(to_json_value(value), indent=2, ensure_ascii=False) + "\n").encode()


def encode_state(state: Mapping[str, object]) -> dict[str, bytes]:
    """Serialize a model's nested `state` as file contents by name: JSON, with its arrays in a safetensors file."""
    arrays: dict[str, NDArray[np.generic]] = {}

    def swap_arrays_for_keys(value: Any, key: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[key] = np.array(value, order="C")
            return {ARRAY_REFERENCE_KEY: key}
        if isinstance(value, dict):
            return {name: swap_arrays_for_keys(item, f"{key}/{name}") for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [swap_arrays_for_keys(item, f"{key}/{index}") for index, item in enumerate(value)]
        return value

    return {MODEL_FILE: encode_json(swap_arrays_for_keys(state, "")), ARRAYS_FILE: safetensors.numpy.save(arrays)}


def decode_state(files: dict[str, bytes]) -> dict[str, Any]:
    """Rebuild a model's nested state from the contents of its JSON and safetensors files."""
    arrays = safetensors.numpy.load(files[ARRAYS_FILE])
    return json.loads(
        files[MODEL_FILE],
        object_hook=lambda item: arrays[item[ARRAY_REFERENCE_KEY]].copy() if ARRAY_REFERENCE_KEY in item else item,
    )

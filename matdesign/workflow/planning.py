"""`plan`, the Python API for choosing the first mixes of a spec with no data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from matdesign.config.load import LoadedSpec, load_spec
from matdesign.materials.sheet import concat_sheet_tables
from matdesign.workflow.prior_plan import build_plan_sheet


def plan(
    spec: str | Path | Mapping[str, Any] | LoadedSpec, *, overrides: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Return the sheet of mixes to cast, with blank outputs. `spec` and `overrides` are as in `Experiment`.

    `attrs["notes"]` holds the remarks that the command prints and, if the spec has materials, `attrs["batch"]` holds
    the rows of the batch sheets. Raises `SpecError` if the spec is invalid or cannot be planned.
    """
    sheet, notes, batches = build_plan_sheet(spec if isinstance(spec, LoadedSpec) else load_spec(spec, overrides))
    sheet.attrs["notes"] = notes
    if batches:
        sheet.attrs["batch"] = concat_sheet_tables(batches).to_dict("records")
    return sheet

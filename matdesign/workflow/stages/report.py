"""The `report` and `workbook` stages, which write report.html and results.xlsx from the other stages' results."""

import io
from typing import Any

import pandas as pd

from matdesign.config.root import Spec
from matdesign.report.outline import build_report_outline
from matdesign.report.page import render_report
from matdesign.results.directory import Manifest, RunDirectory
from matdesign.results.stages import StageResults
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.registry import list_dependencies
from matdesign.workflow.stages.files import MAX_SHEET_NAME_LENGTH, StageFiles

# Longer tables are draws and grids, which nobody reads in a spreadsheet.
MAX_SHEET_ROWS = 30_000
XLSX_TEXT_OPTIONS = {"strings_to_formulas": False, "strings_to_urls": False}


def run_report_stage(
    dataset: ExperimentData, results: StageResults, manifest: Manifest, directory: RunDirectory, files: StageFiles
) -> None:
    """Write report.html from `results` and the figures stored in `directory`."""
    spec = dataset.spec
    provenance = {
        "spec": spec.model_dump(mode="json", exclude_unset=True),
        "data_hash": manifest.data_hash,
        "seed": spec.seed,
        "device": directory.manifest.device,
        "packages": manifest.packages,
    }
    outline = build_report_outline(results, provenance)
    files.add_file("report.html", render_report(dataset.loaded_spec.name, outline, directory.read_file))


def run_workbook_stage(dataset: ExperimentData, directory: RunDirectory, files: StageFiles) -> None:
    """Write results.xlsx, with a contents sheet and one sheet per result table."""
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, engine="xlsxwriter", engine_kwargs={"options": XLSX_TEXT_OPTIONS}) as writer:
        contents = writer.book.add_worksheet("contents")
        contents.write_row(0, 0, ("file", "sheet"))
        for number, path in enumerate(_list_result_tables(dataset.spec, directory), 1):
            table = dataset.read_stored_table(directory, path)
            if len(table) <= MAX_SHEET_ROWS:
                name = f"{number} {path.removesuffix('.csv').replace('/', ' ')}"[:MAX_SHEET_NAME_LENGTH]
                writer.book.add_worksheet(name).add_write_handler(str, _write_text_cell)
                table.to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 0))
                contents.write_row(number, 0, (path, name))
            else:
                contents.write_row(number, 0, (path, "too long for a sheet; see the file"))
        contents.autofit()
    files.add_file("results.xlsx", buffer.getvalue())


def _list_result_tables(spec: Spec, directory: RunDirectory) -> list[str]:
    """Return the paths of the stages' CSV files, later stages first, omitting files that a user has edited."""
    stages = [*reversed(list_dependencies(spec, "report")), "data"]
    paths = [path for stage in stages for path in directory.manifest.stages[stage].files]
    return [path for path in paths if path.endswith(".csv") and directory.is_managed_file(path)]


def _write_text_cell(sheet: Any, row: int, column: int, text: str, *style: object) -> int | None:
    """Write `text` as a string, since xlsxwriter always takes "{=...}" for a formula. None defers a blank to it."""
    return sheet.write_string(row, column, text, *style) if text else None

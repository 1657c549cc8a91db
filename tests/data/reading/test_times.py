"""Tests that cells such as 3:45 parse as durations in the column's unit, and that ratios such as 1:10 do not."""

from datetime import time, timedelta

import openpyxl
import pandas as pd
import pytest

from matdesign.config.load import load_spec
from matdesign.data.columns import Columns
from matdesign.data.reading.queries import read_query_inputs
from matdesign.data.reading.rows import read_rows
from matdesign.errors import DataError
from tests.data.draft.support import InitResult, make_concrete


def build_frame(header, cells):
    return pd.DataFrame({"cement": range(300, 300 + len(cells)), "water": 170, header: cells})


def read_values(source, header, unit=None):
    spec = load_spec({"inputs": ["cement", "water"], "outputs": {"y": {"column": header, "unit": unit}}}).spec
    return read_rows(source, spec, Columns.from_spec(spec, {})).outputs.ravel().tolist()


def write_csv(directory, header, cells):
    build_frame(header, cells).to_csv(directory / "lab.csv", index=False)
    return directory / "lab.csv"


def write_workbook(directory, header, cells, number_format):
    workbook = openpyxl.Workbook()
    workbook.active.append(["cement", "water", header])
    for row, cell in enumerate(cells, start=2):
        workbook.active.append([300 + row, 170, cell])
        workbook.active.cell(row, 3).number_format = number_format
    workbook.save(directory / "lab.xlsx")
    return directory / "lab.xlsx"


@pytest.mark.parametrize(
    ("header", "unit", "cells", "expected"),
    [
        ("Initial set (h)", None, ["3:45", "26:30", "04:00:36", "5", "-"], [3.75, 26.5, 4.01, 5, float("nan")]),
        ("Initial set (min)", None, ["3:45", "0:50"], [225, 50]),
        ("final_setting_time", "min", ["3:45", "230"], [225, 230]),
        ("Set (h)", "min", ["3:45", "4:00"], [225, 240]),
        ("Time (h:mm)", None, ["3:45", "4:00"], [3.75, 4]),
        ("Time HH:MM", "min", ["3:45", "4:00"], [225, 240]),
        ("Flow (min:s)", None, ["3:45", "0:03:00"], [3.75, 3]),
        ("Flow (mm:ss)", "s", ["1:05", "0:58"], [65, 58]),
        ("Mixing (min)", None, ["0:02:30", "1:00:00"], [2.5, 60]),
    ],
)
def test_time_is_read_in_column_unit(tmp_path, header, unit, cells, expected):
    assert read_values(write_csv(tmp_path, header, cells), header, unit) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("Mix", ["1:10", "1:12"], "ratio as one number"),
        ("Mix", ["1:3", "1:4"], "ratio as one number"),
        ("Mix (kg/kg)", ["1:10", "1:12"], "ratio as one number"),
        ("Mix (28 days)", ["1:10", "1:12"], "ratio as one number"),
        ("Initial set", ["3:45", "4:00"], "`unit`"),
        ("Initial set (h)", ["3:45", "3:75"], "line 3"),
        ("Initial set (h)", ["3:45", "3.45"], "all one way"),
        ("Mixing (min)", ["2:30", "3:00"], "or minutes and seconds"),
        ("Flow (s)", ["1:05", "0:58"], "or minutes and seconds"),
        ("Flow (min:s)", ["03:45:00", "04:10:00"], "0:03:45"),
    ],
)
def test_ambiguous_cell_is_rejected(tmp_path, header, cells, message):
    with pytest.raises(DataError, match=message):
        read_values(write_csv(tmp_path, header, cells), header)


@pytest.mark.parametrize("number_format", ["h:mm", "[h]:mm:ss"])
def test_workbook_times_may_exceed_24_hours(tmp_path, number_format):
    hours = [3.75, 24, 26.5, 50.25]
    path = write_workbook(tmp_path, "Final set (h)", [value / 24 for value in hours], number_format)
    assert read_values(path, "Final set (h)") == pytest.approx(hours)


@pytest.mark.parametrize("header", ["Mix", "Mixing (min)", "Flow (min:s)"])
def test_workbook_value_autoconverted_to_time_is_rejected(tmp_path, header):
    with pytest.raises(DataError, match="01:10:00"):
        read_values(write_workbook(tmp_path, header, [time(1, 10), time(1, 12)], "h:mm"), header)


def test_dataframe_durations_are_converted():
    frame = build_frame("Set (min)", [timedelta(hours=3.75), timedelta(hours=26)])
    assert read_values(frame, "Set (min)") == [225, 1560]


def test_prediction_inputs_may_be_times():
    spec = load_spec({"inputs": {"cement": {}, "delay": {"unit": "h"}}, "outputs": ["y"]}).spec
    inputs = read_query_inputs(build_frame("delay", ["1:30"]), Columns.from_spec(spec, {}), spec.data)
    assert inputs.tolist() == [[300, 1.5]]


def test_draft_reads_times_as_numbers_and_ratios_as_categories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, strength = make_concrete(proportion=["1:10", "1:12"])
    times = [f"{3 + index % 4}:{7 * index % 60:02d}" for index in range(len(frame))]
    spec = InitResult(frame.assign(**{"strength": strength, "Setting time (h:mm)": times})).values
    assert spec["outputs"]["setting_time"]["unit"] == "h"
    assert spec["inputs"]["proportion"]["categorical"]

"""Tests that wide and transposed tables parse to the same data as a table with one row per specimen."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import matdesign
from matdesign.config.columns import parse_age
from matdesign.config.load import load_spec
from matdesign.data.reading.specimens import read_table
from matdesign.errors import DataError, SpecError
from tests.support import get_excluded_lines

pytestmark = pytest.mark.usefixtures("blank_figures")

AGES = {7: "7 days", 28: ["28 days a", "28 days b"]}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_wide_table():
    cement, water = (grid.ravel() for grid in np.meshgrid([300, 350, 400, 450], [160, 175, 190]))
    noise = np.random.default_rng(0).normal(0, 0.6, (4, 12))
    strength = 18 * cement / water
    results = {"7 days": 0.7 * strength, "28 days a": strength, "28 days b": strength, "slump": water - cement / 5}
    exact_table = pd.DataFrame({"cement": cement, "water": water} | results)
    return exact_table.add(np.vstack([np.zeros((2, 12)), noise]).T).round(1)


def build_spec(**overrides):
    return {"data": "lab.csv", "inputs": ["cement", "water"], "outputs": {"strength": {"ages": AGES}}} | overrides


def write_and_read(frame, **overrides):
    frame.to_csv("lab.csv", index=False)
    return read_table(load_spec(build_spec(**overrides)))


@pytest.mark.parametrize(
    ("header", "expected_days"),
    [("CS 7 Days", 7), ("fc_28d_mpa", 28), ("Day 3", 3), ("56-day", 56), ("24h", 1), ("28天", 28), ("D50", None)],
)
def test_age_is_parsed_from_header(header, expected_days):
    assert (parse_age(header) or [None])[0] == expected_days


def test_wide_age_format_matches_long_format():
    table = write_and_read(make_wide_table())
    age_headers = ["7 days", "28 days a", "28 days b"]
    long_frame = make_wide_table().melt(["cement", "water"], age_headers, "age", "strength", ignore_index=False)
    long_frame = long_frame.assign(age=long_frame["age"].str.split().str[0].astype(float)).sort_index(kind="stable")
    np.testing.assert_array_equal(table.frame[list(long_frame)], long_frame)
    assert table.lines.numbers.tolist() == (long_frame.index + 2).tolist()
    assert (table.data.mix.max() + 1, table.data.columns.inputs[-1].unit) == (12, "days")


def test_output_without_age_is_read_once():
    frame = make_wide_table().assign(flexural=np.arange(12.0), **{"shrinkage 56 d": np.arange(12.0)})
    outputs = {"strength": {"ages": AGES}, "slump": {}, "flexural": {}, "shrinkage": {"column": "shrinkage 56 d"}}
    table = write_and_read(frame, outputs=outputs)
    for name, age in (("slump", 28), ("flexural", 28), ("shrinkage", 56)):
        assert table.frame.dropna(subset=name)["age"].tolist() == [age] * 12
    assert [column.name for column in table.data.columns.outputs if column.fresh] == ["slump"]
    assert [note[:10] for note in table.notes] == ['"flexural"']


def test_blank_age_is_pending_unless_later_result_exists():
    frame = make_wide_table()
    frame.loc[0, "7 days"] = frame.loc[11, ["28 days a", "28 days b"]] = np.nan
    table = write_and_read(frame)
    assert (table.pending.inputs.tolist(), get_excluded_lines(table)) == ([[450, 190, 28]], {})


def test_where_filter_accepts_age():
    table = write_and_read(make_wide_table(), data={"path": "lab.csv", "where": "age == 28"})
    assert (len(table.data), get_excluded_lines(table)) == (24, {})


def test_invalid_cell_is_reported_once():
    frame = make_wide_table().astype(object)
    frame.loc[2, "water"] = "16O"
    with pytest.raises(DataError, match='line 4, column "water"') as error:
        write_and_read(frame)
    assert "\n" not in str(error.value)


def test_age_columns_are_rejected_as_replicates():
    with pytest.raises(SpecError, match=r'Write ages: \{7: \["7 days"\], 28: \["28 days a"\]\}'):
        load_spec(build_spec(outputs={"strength": {"columns": ["7 days", "28 days a"]}}))


def test_age_column_in_wide_table_is_rejected():
    with pytest.raises(DataError, match='has a column "age"'):
        write_and_read(make_wide_table().assign(age=56))


def test_age_cell_accepts_unit_suffix():
    frame = pd.DataFrame({"cement": np.repeat([1, 2, 3], 3), "age": ["24 h", "7 days", 28] * 3, "y": range(9)})
    assert write_and_read(frame, inputs=["cement", "age"], outputs=["y"]).frame["age"].tolist() == [1, 7, 28] * 3


def test_generated_sheets_use_wide_age_format(cli):
    make_wide_table().to_csv("lab.csv", index=False)
    goal = {"require": ["strength >= 38", "strength(age=7) >= 25"], "minimize": "cement", "next": 2, "worthwhile": 0}
    Path("lab.yaml").write_text(json.dumps(build_spec(optimize=goal)))
    assert cli("optimize", "lab.yaml").exit_code == 0
    sheet = pd.read_csv("runs/lab/optimize/next.csv")
    assert (list(sheet)[:6], len(sheet), sheet["7 days"].count()) == (list(make_wide_table()), 2, 0)

    ranges = {"cement": {"range": [300, 450]}, "water": {"range": [160, 190]}}
    plan_sheet = matdesign.plan(build_spec(inputs=ranges, plan={"mixes": 6}))
    assert (list(plan_sheet)[2:], len(plan_sheet)) == (list(make_wide_table())[:5], 6)


def test_transposed_table_is_read_and_written(cli):
    expected = write_and_read(make_wide_table()).frame
    transposed = make_wide_table().set_axis([f"M{number}" for number in range(1, 13)]).T
    Path("lab.csv").write_text("Trial mixes\n" + transposed.to_csv(index_label="Mix"))
    with pytest.raises(DataError, match=r"Set data\.transposed to true"):
        read_table(load_spec(build_spec()))
    data = {"path": "lab.csv", "transposed": True}
    pd.testing.assert_frame_equal(read_table(load_spec(build_spec(data=data))).frame, expected)

    goal = {"require": ["strength >= 38"], "minimize": "cement", "next": 2, "worthwhile": 0}
    Path("lab.yaml").write_text(json.dumps(build_spec(data=data, optimize=goal)))
    assert cli("optimize", "lab.yaml").exit_code == 0
    sheet = pd.read_csv("runs/lab/optimize/next.csv", index_col=0)
    assert (list(sheet), list(sheet.index[:6])) == (["M13", "M14"], list(make_wide_table()))


@pytest.mark.parametrize(("typical_value", "text", "expected"), [(30.5, "30.745", 30.745), (30500, "30,745", 30745)])
def test_workbook_text_number_is_parsed_by_column_magnitude(typical_value, text, expected):
    workbook = openpyxl.Workbook()
    for row in [["a", "y"], [1, typical_value], [2, text], [3, typical_value * 1.1]]:
        workbook.active.append(row)
    workbook.save("lab.xlsx")
    assert read_table(load_spec({"data": "lab.xlsx", "inputs": ["a"], "outputs": ["y"]})).frame["y"][1] == expected

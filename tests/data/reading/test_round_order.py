"""Tests that rounds are sorted chronologically, and that ambiguous dates are rejected."""

import pandas as pd
import pytest

from matdesign.config.load import load_spec
from matdesign.data.reading.specimens import read_table
from matdesign.errors import DataError, SpecError

SPEC = {"inputs": ["a"], "outputs": ["y"]}
SAME_YEAR_DATES = pd.to_datetime(["2025-02-27", "2025-03-19", "2025-05-06", "2025-06-03"])
CROSS_YEAR_DATES = pd.to_datetime(["2024-10-29", "2024-11-18", "2025-01-08", "2025-02-04"])
EXPLICIT_FORMATS = [
    *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+01:00", "%Y%m%d", "%d.%m.%Y %H:%M", "%m/%d/%Y", "%d/%m/%y", "%d-%b-%y"),
    *("%B %Y", "%b %d, %Y", "%m/%Y", "%Y-W%W", "Cast of %d.%m.%Y (lab 2)", "%Y年%m月%d日"),
]
AMBIGUOUS_FORMATS = ["%d.%m", "%d,%m", "%m/%d", "%d%m", "%d%m%y", "%y/%m/%d", "%b-%y", "%B", "%d %b", "cast %d.%m."]
ROW_ORDERS = [[0, 1, 2, 3], [3, 2, 1, 0], [2, 0, 3, 1], [3, 2, 0, 1]]


def read_round_numbers(labels, row_order=None):
    """Return the round of each of `labels`, from a table with its rows in `row_order`."""
    frame = pd.DataFrame({"a": range(len(labels)), "y": range(len(labels)), "cast": labels})
    data = read_table(load_spec(SPEC | {"data": {"round": "cast"}}), frame.iloc[row_order or frame.index]).data
    return data.round[data.inputs[:, 0].argsort()].tolist()


def read_file_order(directory, names, **data):
    for index, name in enumerate(names):
        (directory / name).write_text(f"a,y,cast\n{index},{index},{index}\n{index}.5,{index},{index}\n")
    return [path.name for path in read_table(load_spec(SPEC | {"data": {"path": f"{directory}/*.csv"} | data})).paths]


@pytest.mark.parametrize("dates", [SAME_YEAR_DATES, CROSS_YEAR_DATES])
@pytest.mark.parametrize("date_format", EXPLICIT_FORMATS)
def test_explicit_dates_sort_in_any_row_order(dates, date_format):
    for row_order in ROW_ORDERS:
        assert read_round_numbers(dates.strftime(date_format), row_order) == [0, 1, 2, 3]


@pytest.mark.parametrize("dates", [SAME_YEAR_DATES, CROSS_YEAR_DATES])
@pytest.mark.parametrize("date_format", AMBIGUOUS_FORMATS)
def test_ambiguous_dates_sort_correctly_or_raise(dates, date_format):
    for row_order in ROW_ORDERS[:3]:
        try:
            outcome = read_round_numbers(dates.strftime(date_format), row_order)
        except DataError as error:
            outcome = str(error)
        assert outcome == [0, 1, 2, 3] or "YYYY-MM-DD" in outcome


@pytest.mark.parametrize(
    "labels",
    [
        ["27.02", "19.03", "06.05", "03.06"],
        ["29.10", "18.11", "08.01", "04.02"],
        [15.09, 29.1, 18.11, 3.12],
        [270225, 190325, 60525, 30625],
        ["Okt", "Nov", "Dez", "Jan"],
        ["28.1", "15.6", "28.10", "3.11"],
        ["pilot", "2025-03-19", "2025-05-06", "2025-06-03"],
    ],
)
def test_row_order_resolves_ambiguous_date_format(labels):
    assert read_round_numbers(labels) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "labels",
    [
        [1, 2, 3, 10],
        [1, 1.5, 2, 2.5],
        ["1.1", "1.2", "2.1", "2.2"],
        [101, 102, 201, 202],
        [2009, 2012, 2024, 2025],
        [45715, 45735, 45783, 45811],
        ["R2", "R9", "R10", "R11"],
        ["R1 05.03", "R2 02.04", "R3 01.05", "R4 07.05"],
        ["3 Feb 2025 9:30 am", "3 Feb 2025 11:00 am", "3 Feb 2025 1:15 pm", "4 Feb 2025 8:00 am"],
        CROSS_YEAR_DATES,
        CROSS_YEAR_DATES.date,
    ],
)
def test_numbers_and_timestamps_sort_in_any_row_order(labels):
    for row_order in ROW_ORDERS:
        assert read_round_numbers(labels, row_order) == [0, 1, 2, 3]


def test_missing_timestamp_inherits_previous_round():
    assert read_round_numbers(pd.to_datetime(["2025-05-06", None, "2025-03-19", "2025-02-27"])) == [2, 2, 1, 0]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["25.06", "27.05", "19.04", "27.02"], "no year|no unambiguous year"),
        (["03.06", "06.05", "19.03", "27.02"], "in the order 27.02, 19.03, 06.05, 03.06"),
        (["01/04/2025", "02/03/2025", "03/02/2025", "04/01/2025"], "day or the month first"),
        (["03.06.2025", "31.04.2025", "19.03.2025", "27.02.2025"], '"31.04.2025", which is not a valid date'),
    ],
)
def test_date_error_names_cause(labels, cause):
    with pytest.raises(DataError, match=cause):
        read_round_numbers(labels)


@pytest.mark.parametrize(
    "names",
    [
        CROSS_YEAR_DATES.strftime("cast_%d-%m-%Y.csv"),
        CROSS_YEAR_DATES.strftime("%d%m%y.csv"),
        CROSS_YEAR_DATES.strftime("cast_%d-%m-%y_7d.csv"),
        CROSS_YEAR_DATES.strftime("lab_2_%d_%m_%y_28d.csv"),
        SAME_YEAR_DATES.strftime("%d.%m_7d.csv"),
        CROSS_YEAR_DATES.strftime("%B %Y.csv"),
        CROSS_YEAR_DATES.strftime("w%W_%Y.csv"),
        SAME_YEAR_DATES.strftime("cast %d.%m.csv"),
        ["1_05-03-2025.csv", "2_02-04-2025.csv", "10_01-05-2025.csv"],
        ["round2.csv", "round9.csv", "round10.csv"],
    ],
)
def test_glob_matches_sort_by_date(tmp_path, names):
    assert read_file_order(tmp_path, names) == list(names)


@pytest.mark.parametrize("names", [["c_05-03-2025.csv", "c_02-04-2025.csv"], ["november.csv", "january.csv"]])
def test_ambiguous_file_names_require_list_or_round_column(tmp_path, names):
    with pytest.raises(SpecError, match="list the files here, oldest first"):
        read_file_order(tmp_path, names)
    assert read_file_order(tmp_path, names, path=[str(tmp_path / name) for name in names]) == names
    assert set(read_file_order(tmp_path, names, round="cast")) == set(names)


def test_ambiguous_file_names_do_not_resolve_ambiguous_column(tmp_path):
    for index, date in enumerate(["05-01-2025", "03-02-2025", "04-03-2025"]):
        (tmp_path / f"{date}.csv").write_text(f"a,y,cast\n{index},{index},{date}\n")
    with pytest.raises(DataError, match="day or the month first"):
        read_table(load_spec(SPEC | {"data": {"path": f"{tmp_path}/*.csv", "round": "cast"}}))

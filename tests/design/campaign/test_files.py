"""Tests of rounds defined by files, a column or appended rows, and of pending and failed rows."""

import pandas as pd
import pytest

from matdesign import Experiment
from matdesign.config.load import load_spec
from matdesign.data.reading.specimens import read_table
from matdesign.errors import DataError, SpecError
from tests.design.campaign.support import simulate_round
from tests.support import get_excluded_lines

FIRST_ROUND_CSV = "a,sand,y\n1,river,10\n2,crushed,12\n3,river,15\n4,crushed,19\n"


@pytest.fixture
def read_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_read(files, optimize=None, **data):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        inputs = {"a": {}, "sand": {"categorical": True}}
        spec = {"data": {"path": list(files)} | data, "inputs": inputs, "outputs": ["y"], "optimize": optimize}
        return read_table(load_spec(spec))

    return write_and_read


def test_each_file_is_a_round_with_its_own_csv_dialect(read_files):
    files = {"lab.csv": FIRST_ROUND_CSV, "r/10.csv": "a,sand,y\n6,River,30\n", "r/2.csv": "y;Sand;a\n20,5;dune;5\n"}
    table = read_files(files | {"r/~$2.csv": "junk"}, path=["lab.csv", "r/*.csv", "later/*.csv", "./lab.csv"])
    assert table.round_names == ("lab.csv", "2.csv", "10.csv")
    later_rows = table.frame.tail(2)[["source_file", "source_line", "round_number", "a", "sand", "y"]]
    assert later_rows.to_numpy().tolist() == [["2.csv", 2, 2, 5, "dune", 20.5], ["10.csv", 2, 3, 6, "river", 30]]
    location = table.lines[table.data.outputs[:, 0] > 15].format_lines()
    assert location == "line 5 of lab.csv and line 2 of 2.csv and line 2 of 10.csv"


def test_error_in_later_file_names_that_file(read_files):
    with pytest.raises(DataError, match=r'two.csv, line 2, column "y": "2O"'):
        read_files({"lab.csv": FIRST_ROUND_CSV, "two.csv": "a,sand,y\n5,river,2O\n"})
    with pytest.raises(DataError, match="no file matches"):
        read_files({}, path="nothing/*.csv")
    with pytest.raises(SpecError, match="path of a file"):
        read_files({}, path=[])


def test_path_with_brackets_is_not_a_glob_pattern(read_files):
    assert len(read_files({"lab [v2].csv": FIRST_ROUND_CSV}).data) == 4


@pytest.mark.parametrize("is_in_first_file", [True, False])
def test_rows_duplicated_across_files_count_once(read_files, is_in_first_file):
    extra_rows = "5,river,21\n6,river,24\n"
    files = (
        {"lab.csv": FIRST_ROUND_CSV + extra_rows, "two.csv": "a,sand,y\n" + extra_rows}
        if is_in_first_file
        else {"lab.csv": FIRST_ROUND_CSV, "two.csv": FIRST_ROUND_CSV + extra_rows}
    )
    table = read_files(files)
    assert table.data.outputs[:, 0].tolist() == [10, 12, 15, 19, 21, 24]
    assert table.data.round.tolist() == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["10", "9", "9", "2.0"], [2, 1, 1, 0]),
        (["R10", "R9", "r9", "R2"], [2, 1, 1, 0]),
        (["2026-11-02", "2026-03-30", "2026-03-30", "2025-12-01"], [2, 1, 1, 0]),
        (["02.11.2026", "30.03.2026", "30.03.2026", "01.12.2025"], [2, 1, 1, 0]),
        (["11/2/26", "3/30/26", "3/30/26", "12/1/25"], [2, 1, 1, 0]),
        (["spring", "spring", "autumn", "winter"], [0, 0, 1, 2]),
        (["", "second", "", "third"], [0, 1, 1, 2]),
        (["1", "1", "", ""], [0, 0, 1, 1]),
    ],
)
def test_round_column_orders_rounds(read_files, labels, expected):
    labeled_rows = zip(FIRST_ROUND_CSV.splitlines(), ["cast", *labels], strict=True)
    text = "".join(f"{row},{label}\n" for row, label in labeled_rows)
    assert read_files({"lab.csv": text}, round="cast").data.round.tolist() == expected


def test_ambiguous_day_month_order_is_rejected(read_files):
    labels = ["cast", "05/06/2026", "03/04/2026", "04/03/2026", "04/03/2026"]
    text = "".join(f"{row},{label}\n" for row, label in zip(FIRST_ROUND_CSV.splitlines(), labels, strict=True))
    with pytest.raises(DataError, match="day or the month first"):
        read_files({"lab.csv": text}, round="cast")


def test_where_filter_accepts_any_column(read_files):
    rows = [
        "1,river,10,ok,1",
        "2,river,12,OK,2",
        "9,river,see note,void,3",
        "3,river,15,,4",
        "4,river,19,ok,5",
        "5,river,,ok,6",
    ]
    files = {"lab.csv": "\n".join(["a,sand,y,Status,batch no", *rows])}
    table = read_files(files, where='status != "void" and `batch no` > 1 and y < 100')
    assert table.data.outputs[:, 0].tolist() == [12, 15, 19]
    assert table.pending.lines.numbers.tolist() == [7]
    assert not len(read_files(files, where='status != "void" and a < 5').pending.lines)
    with pytest.raises(DataError, match=r'no column "statis"\. Did you mean "Status"'):
        read_files(files, where='statis == "ok"')


def test_failure_markers_are_read_from_results_or_remarks(read_files):
    rows = ["5,river,Too  dry,", "6,river,,segregated", "7,river,25,segregated", "8,river,,", "9,basalt,too dry,"]
    text = "\n".join(["a,sand,y,remark", *(f"{row}," for row in FIRST_ROUND_CSV.splitlines()[1:]), *rows])
    table = read_files({"lab.csv": text}, failed=["segregated", "too dry"])
    assert table.failed.inputs[:, 0].tolist() == [5, 6, 7]
    assert table.pending.inputs[:, 0].tolist() == [8]
    assert table.data.outputs[-1, 0] == 25
    assert get_excluded_lines(table)[6] == "the mix failed"


def test_numeric_failure_marker_does_not_apply_to_inputs(read_files):
    table = read_files({"lab.csv": FIRST_ROUND_CSV + "0,river,8\n5,river,0.0\n"}, failed=[0])
    assert table.failed.inputs[:, 0].tolist() == [5]
    assert table.data.inputs[-1, 0] == 0


def test_missing_marker_fails_only_mix_without_results(read_files):
    text = FIRST_ROUND_CSV + "4,crushed,broke\n5,river,broke\n6,river,pending\n7,river,-1\n"
    table = read_files({"lab.csv": text}, missing=["broke", "pending", -1])
    assert table.failed.inputs[:, 0].tolist() == [5]


def get_round_numbers(frame, out, **spec):
    experiment = Experiment({"inputs": ["cement", "water"], "outputs": ["strength"]} | spec, data=frame, out=out)
    experiment.update_stage("data")
    return (experiment.dataset.table.data.round + 1).tolist()


def test_rows_added_since_last_run_form_new_round(tmp_path):
    first, second = simulate_round(4, 0), simulate_round(2, 1)
    combined = pd.concat([first, second], ignore_index=True)
    assert get_round_numbers(first, tmp_path) == [1] * 8
    assert get_round_numbers(combined, tmp_path) == get_round_numbers(combined, tmp_path) == [1] * 8 + [2] * 4
    combined.loc[0, "strength"] += 1
    combined.loc[9, "water"] += 1
    assert get_round_numbers(combined[::-1], tmp_path) == [2] * 4 + [1] * 8
    extended = pd.concat([combined, first.head(1).assign(strength=50)]).assign(slump=range(13))
    assert get_round_numbers(extended, tmp_path, outputs=["strength", "slump"]) == [1] * 8 + [2] * 4 + [3]
    assert get_round_numbers(simulate_round(9, 5), tmp_path) == [1] * 18


def test_rows_included_by_spec_change_add_no_round(tmp_path):
    simulate_round(12, 0).to_csv(tmp_path / "lab.csv", index=False)
    data = {"path": str(tmp_path / "lab.csv")}
    assert len(get_round_numbers(None, tmp_path / "run", data=data | {"where": "cement < 420"})) < 24
    assert get_round_numbers(None, tmp_path / "run", data=data) == [1] * 24

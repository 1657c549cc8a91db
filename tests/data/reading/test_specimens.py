import numpy as np
import pandas as pd
import pytest

from matdesign.config.load import load_spec
from matdesign.data.holdout import build_table_folds
from matdesign.data.reading.specimens import read_table
from matdesign.data.screening.summary import describe_table
from matdesign.errors import DataError
from tests.support import get_excluded_lines, load_spec_and_table, make_synthetic_table

CLEAN_CSV = "a,b,y\n1,10.5,3.5\n2,20,4\n3,30,6\n4,45,5\n"


@pytest.fixture
def read_csv_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_read(text, encoding="utf-8", options=None, **spec):
        (tmp_path / "lab.csv").write_bytes(text.encode(encoding))
        data = {"path": "lab.csv"} | (options or {})
        return read_table(load_spec({"data": data, "inputs": ["a", "b"], "outputs": ["y"]} | spec))

    return write_and_read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN_CSV.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN_CSV.replace(",", "\t"), "utf-16"),
        (CLEAN_CSV.replace(",", ";").replace(".", ","), "utf-8"),
        ("Results, March\n\n" + CLEAN_CSV.replace("a,b,y", " A , b ,Y") + ",,\n", "utf-8"),
        (CLEAN_CSV + "Mean,26.4,4.6\n", "utf-8"),
    ],
)
def test_format_variants_match_clean_file(read_csv_text, text, encoding):
    expected = read_csv_text(CLEAN_CSV).frame.drop(columns="source_line")
    pd.testing.assert_frame_equal(read_csv_text(text, encoding).frame.drop(columns="source_line"), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b,y\n", "no rows"),
        (CLEAN_CSV.replace("y", "yy"), 'no column "y". Did you mean "yy"?'),
        (CLEAN_CSV.replace("20", "2O"), 'lab.csv, line 3, column "b": "2O" is not a number.'),
        (CLEAN_CSV.replace("3.5", "<0.1"), '"<0.1" is not a number'),
        (CLEAN_CSV.replace("3.5", "3.5 ± 0.2"), "is not a number"),
        (CLEAN_CSV.replace("3.5", "inf"), "is not a number"),
        (CLEAN_CSV.replace("3.5", "3,5"), "line 2: 4 cells under 3 headers"),
        (CLEAN_CSV.replace("20", '"20'), "line 3: a quote opens"),
        ('a,b,y\n1,"1,234",3\n2,20,4\n3,30,6\n', "Set data.decimal"),
        ("a,b,y,y\n1,2,3,4\n", "both headed"),
        ("a,b,y\nP,1,3\nQ,2,4\nR,3,5\n", "categorical: true"),
        ("a,b,y\n1,1,5000\n2,2,5000\n3,3,5000\n", '"y" is 5000 in every row'),
        ("a,b,y\n1,1,1\n1,1,2\n3,3,3\n", "measured on 2 mixes"),
    ],
)
def test_invalid_table_is_rejected(read_csv_text, text, message):
    with pytest.raises(DataError) as error:
        read_csv_text(text)
    assert message in str(error.value)


def test_excluded_rows_are_listed(read_csv_text):
    options = {"missing": [-1], "where": "b < 75"}
    table = read_csv_text(CLEAN_CSV + ",50,7\n6,60,-1\n7,70,n/a\n8,80,9\n", options=options)
    assert get_excluded_lines(table) == {
        6: '"a" is blank',
        7: "no output is measured",
        8: "no output is measured",
        9: "data.where excludes it",
    }
    assert table.lines.numbers.tolist() == [2, 3, 4, 5]


def test_replicate_columns_become_specimens(read_csv_text):
    outputs = {"y": {"columns": ["s1", "s2"]}, "slump": {}, "cost": {"formula": "2 * ratio"}}
    text = "a,b,s1,s2,slump\n1,2,10,11,50\n2,2,12,,60\n3,2,14,15,70\n"
    frame = read_csv_text(text, outputs=outputs, derived={"ratio": "a / b"}).frame
    assert frame["y"].tolist() == [10, 11, 12, 14, 15]
    assert frame["slump"].fillna(0).tolist() == [50, 0, 60, 70, 0]
    assert frame["cost"].tolist() == [1, 1, 2, 3, 3]
    assert frame["source_line"].tolist() == [2, 2, 3, 4, 4]


def test_categories_ignore_case_and_spaces_and_work_in_expressions(read_csv_text):
    text = "a,b,y\nRiver,1,1\n river ,2,2\nRiver,3,3\nNone,4,4\nPit,5,5\n"
    inputs = {"a": {"categorical": True}, "b": {}}
    derived = {"wet": "b * (a == 'river')"}
    frame = read_csv_text(text, inputs=inputs, derived=derived, options={"where": "a != 'Pit'"}).frame
    assert frame["a"].tolist() == ["River", "River", "River", "None"]
    assert frame["wet"].tolist() == [1, 2, 3, 0]


def test_undefined_derived_input_error_names_line(read_csv_text):
    with pytest.raises(DataError, match=r'line 3: "r" = 1 / \(a - 2\) has no value'):
        read_csv_text(CLEAN_CSV, derived={"r": "1 / (a - 2)"})


def test_near_duplicates_and_ages_form_one_mix():
    frame = pd.DataFrame({"a": [100, 102, 100, 104, 400, 300], "age_days": [7, 7, 28, 7, 7, 7], "y": range(6)})
    data = load_spec_and_table(frame, inputs=["a", "age_days"], outputs=["y"])[1].data
    assert data.mix.tolist() == [0, 0, 0, 1, 3, 2]
    assert len(set(data.condition)) == 6


def test_value_repeated_across_ages_counts_once():
    frame = pd.DataFrame(
        {"a": np.repeat([1, 2, 3], 2), "age": [7, 28] * 3, "y": range(6), "z": np.repeat([5, 9, 7], 2)}
    )
    data = load_spec_and_table(frame, inputs=["a", "age"])[1].data
    assert len(data.group_by_condition(0).values) == 6
    assert data.group_by_condition(1).values.tolist() == [5, 9, 7]


def test_warns_of_low_variation_inputs_and_folds_that_split_mixes():
    frame = make_synthetic_table(30).assign(c=1.0, d=[1.0] * 6 + [0.0] * 54, fold=np.arange(60) % 2)
    loaded_spec, table = load_spec_and_table(frame, inputs=list("abcd"), evaluate={"folds": "fold"})
    warnings = " ".join(describe_table(loaded_spec.spec, table, build_table_folds(loaded_spec, table)).warnings)
    assert '"c" is the same in every row' in warnings
    assert '"d" is varied in only 3 of 30 mixes: its effect is not determined' in warnings
    assert "splits 30 mixes" in warnings


def test_large_table_fast_path_finds_same_mixes(monkeypatch):
    expected = load_spec_and_table(make_synthetic_table(600))[1].data.mix
    monkeypatch.setattr("matdesign.data.mixes.MIN_KDTREE_SIZE", 0)
    assert load_spec_and_table(make_synthetic_table(600))[1].data.mix.tolist() == expected.tolist()
    assert expected.max() < 590

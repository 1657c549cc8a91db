"""Tests that `predict` returns one row for each input row, or raises an error."""

import pandas as pd
import pytest

from matdesign import Experiment
from matdesign.errors import DataError
from tests.support import make_synthetic_table


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    spec = {"inputs": ["a", "b"], "outputs": ["y"], "models": {"m": {"type": "kriging"}}}
    return Experiment(spec, data=make_synthetic_table(10, 1), out=tmp_path_factory.mktemp("run"), jobs=1).train()


@pytest.mark.parametrize(
    "labels", [["A", "B", "C", "Max"], ["Min", "B", "C", "D"], ["A", "STD", "Total", "Mean"], ["A", "B", "C", None]]
)
def test_summary_like_rows_are_predicted(model, labels, tmp_path):
    frame = pd.DataFrame({"mix": labels, "a": [0.2, 0.4, 0.9, 0.5], "b": [120, 160, 260, 180]}, index=[7, 3, 9, 1])
    frame.to_csv(tmp_path / "new.csv", index=False)
    assert model.predict(frame)[["a", "b"]].equals(frame[["a", "b"]].astype(float))
    assert model.predict(tmp_path / "new.csv")["a"].tolist() == frame["a"].tolist()


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("A,0.2,120\nB,,\n", 3),
        ("A,,\nB,0.2,120\n", 2),
        ("A,tbd,tbd\nB,0.2,120\n", 2),
        ("A,0.2,120\nmix,a,b\n", 3),
        ("A,0.2,120\nB,Mean,120\n", 3),
    ],
)
def test_first_or_last_row_without_inputs_raises(model, rows, line, tmp_path):
    (tmp_path / "new.csv").write_text(f"mix,a,b\n{rows}")
    with pytest.raises(DataError, match=f"line {line}"):
        model.predict(tmp_path / "new.csv")

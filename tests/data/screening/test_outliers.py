import numpy as np
import pandas as pd
import pytest

from matdesign import DataError, Experiment
from matdesign.data.mixes import find_range_outliers
from matdesign.data.output_types import assign_output_scales
from matdesign.data.screening.outliers import find_model_free_outliers
from tests.support import load_spec_and_table, make_synthetic_table


def list_outliers(frame, **spec):
    outliers = find_model_free_outliers(load_spec_and_table(frame, **spec)[1].data)
    return [(outlier.name, outlier.value, outlier.reason) for outlier in outliers]


@pytest.mark.parametrize("column", ["b", "y"])
@pytest.mark.parametrize("factor", [10, 0.1, 1000, -1])
def test_decimal_or_sign_error_is_detected_without_fit(column, factor):
    frame = make_synthetic_table(15, 1).assign(b=lambda df: df.b + 200)
    frame.loc[4, column] *= factor
    assert list_outliers(frame) == [(column, frame[column][4], "column")]


def test_two_outliers_do_not_mask_each_other():
    frame = make_synthetic_table(25, 1)
    frame.loc[[3, 9], "y"] *= 10
    assert sorted(value for _, value, _ in list_outliers(frame)) == sorted(frame["y"][[3, 9]])


def test_in_range_outlier_is_detected_from_replicates():
    frame = make_synthetic_table(15, 3, noise=0.1)
    frame.loc[frame["z"].idxmin(), "z"] = outlier_value = frame["z"].median()
    assert list_outliers(frame) == [("z", outlier_value, "replicates")]


def test_agreeing_replicates_and_trusted_columns_are_not_outliers():
    frame = make_synthetic_table(15)
    frame.loc[[4, 5], "y"] *= 10
    assert list_outliers(frame) == []
    frame.loc[5, "y"] /= 10
    assert len(list_outliers(frame)) == 1
    assert list_outliers(frame, outputs={"y": {"trusted": True}}) == []


def test_clean_tables_have_no_outliers():
    seeds = [seed for seed in range(100) if list_outliers(make_synthetic_table(6 + seed % 30, 1 + seed % 3, seed=seed))]
    assert seeds == []


@pytest.mark.parametrize("levels", [[0, 0.01, 0.1, 1, 10, 100, 1000, 10000], [1, 2, 4, 8, 16, 32, 64, 128]])
def test_end_of_geometric_series_is_not_outlier(levels):
    assert not find_range_outliers(np.array(levels, dtype=float), np.arange(8)).is_outlier.any()


def test_check_reports_outlier_first_and_keeps_mixes_distinct(tmp_path):
    frame = make_synthetic_table(20, 1)
    frame.loc[7, ["a", "b"]] *= 1000
    summary = Experiment({"inputs": ["a", "b"], "outputs": ["y"]}, data=frame, out=tmp_path).check()
    assert summary["warnings"][0].startswith("Check line 9: a ")
    assert summary["mixes"] == 20


def test_doses_with_large_ratio_are_distinct_mixes():
    frame = pd.DataFrame({"a": [0, 0.002, 0.02, 0.2, 20, 20.1, 50], "y": range(7)})
    assert load_spec_and_table(frame, inputs=["a"], outputs=["y"])[1].data.mix.tolist() == [0, 1, 2, 3, 4, 4, 5]


@pytest.mark.parametrize(
    ("values", "expected_scale"),
    [
        (np.geomspace(1e-11, 1e-6, 12), "log"),
        ([0, *np.geomspace(1, 1e5, 11)], "log"),
        (np.linspace(0.01, 50, 12), "linear"),
        ([*np.linspace(20, 50, 11), 40000], "linear"),
        ([0, 1] * 6, "pass_fail"),
        (["Pass", "FAIL", "n/a"] * 4, "pass_fail"),
    ],
)
def test_output_scale_is_inferred_from_values(values, expected_scale):
    data = load_spec_and_table(pd.DataFrame({"a": range(12), "y": values}), inputs=["a"], outputs=["y"])[1].data
    assert assign_output_scales(data).columns.outputs[0].scale == expected_scale


def test_invalid_pass_fail_label_is_reported():
    frame = pd.DataFrame({"a": range(6), "y": ["yes", "no", "yes", "maybe", "no", "yes"]})
    with pytest.raises(DataError, match='"maybe" is not pass or fail'):
        load_spec_and_table(frame, inputs=["a"], outputs=["y"])

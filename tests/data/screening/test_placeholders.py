"""Tests that placeholders for missing values are flagged as outliers, and that valid zeros are not."""

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment
from matdesign.data.reading.queries import read_query_inputs
from matdesign.data.screening.outliers import build_outlier_mask, find_model_free_outliers
from matdesign.errors import DataError
from tests.support import ROOT, fit_test_pipeline, load_spec_and_table

SPEC = {"inputs": ["binder", "ash", "age"], "outputs": ["strength"]}
AGE_FACTORS = {1: 0.25, 7: 0.65, 28: 1.0}


def create_table(ages=(7, 28), mix_count=20, seed=3):
    rng = np.random.default_rng(seed)
    binder = rng.uniform(280, 480, mix_count).round()
    mixes = pd.DataFrame({"binder": binder, "ash": rng.integers(0, 8, mix_count) * 15})
    frame = mixes.merge(pd.DataFrame({"age": ages}), how="cross")
    strength = (frame["binder"] / 8 - frame["ash"] / 20) * frame["age"].map(AGE_FACTORS)
    return frame.assign(strength=(strength * rng.normal(1, 0.03, len(frame))).round(1))


def find_placeholder_rows(frame, **spec):
    data = load_spec_and_table(frame, **SPEC | spec)[1].data
    outliers = [outlier for outlier in find_model_free_outliers(data) if outlier.reason == "placeholder"]
    return np.flatnonzero(build_outlier_mask(data, outliers).any(axis=1)).tolist()


@pytest.mark.parametrize("value", [0, -1, -999, 999, 9999])
@pytest.mark.parametrize(
    ("ages", "rows"), [((7, 28), [4, 10, 16, 30]), ((7, 28), [5, 11, 17]), ((28,), [2, 5, 8]), ((28, 28), [4, 11, 16])]
)
def test_output_placeholders_are_outliers(value, ages, rows):
    frame = create_table(ages)
    frame.loc[rows, "strength"] = value
    assert find_placeholder_rows(frame) == rows
    assert find_placeholder_rows(frame, outputs={"strength": {"trusted": True}}) == []


@pytest.mark.parametrize(("column", "value"), [("ash", -1), ("binder", -1), ("binder", 9999), ("ash", 999)])
def test_input_placeholders_are_outliers(column, value):
    frame = create_table()
    frame.loc[[2, 3, 8, 9], column] = value
    assert find_placeholder_rows(frame) == [2, 3, 8, 9]


def test_zeros_in_proportional_output_are_outliers():
    frame = create_table((28,)).assign(strength=lambda df: (df["strength"] / 20) ** 3)
    frame["early"] = (0.6 * frame["strength"]).mask(frame.index.isin([2, 5, 8]), 0)
    assert find_placeholder_rows(frame, outputs=["strength", "early"]) == [2, 5, 8]


@pytest.mark.parametrize("ages", [(7,), (7, 28)])
@pytest.mark.parametrize("seed", range(5))
def test_zeros_of_lowest_binder_mixes_are_valid(ages, seed):
    frame = create_table(ages, seed=seed)
    frame.loc[(frame["binder"] < frame["binder"].quantile(0.2)) & (frame["age"] == 7), "strength"] = 0
    assert find_placeholder_rows(frame) == []


def test_zeros_of_early_fresh_and_pass_fail_results_are_valid():
    frame = create_table((1, 28)).assign(slump=lambda df: 100 + df["ash"], passed=1)
    frame.loc[[4, 10, 16], ["strength", "slump", "passed"]] = 0
    assert find_placeholder_rows(frame, outputs=["strength", "slump", "passed"]) == []


def test_coded_level_is_not_placeholder():
    frame = create_table().assign(ash=np.repeat(np.arange(20) % 7 - 1, 2))
    assert find_placeholder_rows(frame) == []


def test_zero_permeability_is_valid():
    frame = pd.read_csv(ROOT / "data" / "pervious_replicates.csv")
    assert (frame["permeability_mm_s"] == 0).any()
    inputs = list(frame.select_dtypes("number").columns[:3])
    assert find_placeholder_rows(frame, inputs=inputs, outputs=["permeability_mm_s"]) == []


def test_placeholders_give_one_warning_and_are_excluded_from_fit(tmp_path):
    frame = create_table()
    frame.loc[[4, 10, 16], "strength"] = 0
    (warning,) = [text for text in Experiment(SPEC, data=frame, out=tmp_path).check()["warnings"] if "Check" in text]
    assert warning.startswith("Check lines 6, 12, 18: strength 0")
    assert '"strength" `missing: 0`' in warning
    assert np.nanmin(fit_test_pipeline(frame, "kriging", **SPEC).data.outputs) > 0


@pytest.mark.parametrize("cell", [0, "0,0", "0"])
def test_missing_marker_applies_only_to_its_column(cell):
    frame = create_table().astype({"strength": object})
    frame.loc[[4, 10], "strength"] = cell
    data = load_spec_and_table(frame, **SPEC | {"outputs": {"strength": {"missing": 0}}})[1].data
    assert len(data) == len(frame) - 2
    assert data.outputs.min() > 0
    assert data.inputs[:, 1].min() == 0


def test_missing_input_is_excluded_in_training_and_rejected_in_predict():
    frame = create_table().astype({"ash": object})
    frame.loc[[4, 10], "ash"] = [-1, "unknown"]
    inputs = {"binder": {}, "ash": {"missing": [-1, "unknown"]}, "age": {}}
    loaded_spec, table = load_spec_and_table(frame, **SPEC | {"inputs": inputs})
    assert table.excluded_rows['"ash" is blank'].numbers.tolist() == [6, 12]
    with pytest.raises(DataError, match='line 6, column "ash": every input needs a value'):
        read_query_inputs(frame, table.data.columns, loaded_spec.spec.data)

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment
from matdesign.data.screening.relation_search import find_relations
from matdesign.space.build import build_design_space
from tests.support import load_spec_and_table


def sample_grouts(mix_count=24, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.uniform([500, 40, 250, 2, 600], [800, 200, 400, 12, 900], (mix_count, 5))
    return pd.DataFrame(values, columns=["cement", "lime", "water", "retarder", "sand"]).round(1)


def find_equalities(frame):
    return [relation.format_equality(list(frame)) for relation in find_relations(frame.to_numpy())]


@pytest.mark.parametrize(
    ("formula", "digits", "expected"),
    [
        ("cement + lime", 1, "x == cement + lime"),
        ("1500 - cement - sand", 1, "cement + sand + x == 1500"),
        ("water / (cement + lime)", 2, "x == water / (cement + lime)"),
        ("100 * lime / (cement + lime)", 1, "x == 100 * lime / (cement + lime)"),
        ("(sand + lime) / cement", 3, "x == (lime + sand) / cement"),
        ("retarder * 26.97", 2, "x == 26.97 * retarder"),
        ("retarder * cement / 100", 2, "retarder == 100 * x / cement"),
    ],
)
def test_each_relation_form_is_detected_and_formatted(formula, digits, expected):
    frame = sample_grouts().eval(f"x = {formula}").round({"x": digits})
    (relation,) = find_relations(frame.to_numpy())
    assert relation.is_satisfied(frame.to_numpy()).all()
    assert relation.format_equality(list(frame)) == expected


def test_fixed_volume_relation_generalizes_to_new_mixes():
    def balance_volume(frame):
        return frame.eval("sand = 2.65 * (900 - cement / 3.15 - lime / 2.3 - water - retarder)").round(1).to_numpy()

    (relation,) = find_relations(balance_volume(sample_grouts()))
    assert np.abs(relation.compute_residuals(balance_volume(sample_grouts(seed=1)))).max() < 1


@pytest.mark.parametrize(("mix_count", "input_count"), [(5, 3), (8, 5), (12, 10), (30, 15), (60, 50)])
def test_independent_inputs_have_no_relations(mix_count, input_count):
    tables = np.random.default_rng(0).uniform(100, 200, (20, mix_count, input_count)).round()
    assert [table for table in tables if find_relations(table)] == []


def test_factorial_design_has_no_relations():
    factorial = pd.MultiIndex.from_product([[300, 350, 400], [0, 50, 100], [150, 175, 200]])
    assert find_equalities(factorial.to_frame().rename(columns=str)) == []


def test_check_reports_relation_and_violating_row(tmp_path):
    frame = sample_grouts().eval("binder = cement + lime")
    frame.loc[5, "binder"] += 90
    spec = {"inputs": list(frame), "outputs": ["flow"]}
    summary = Experiment(spec, data=frame.assign(flow=range(24)), out=tmp_path).check()
    assert summary["relations"] == ["binder == cement + lime"]
    assert "Every row keeps binder == cement + lime except line 7. Check it." in summary["warnings"]


def test_outlier_in_shared_input_does_not_merge_relations():
    frame = sample_grouts().eval("sand = 2.65 * (900 - cement / 3.15 - lime / 2.3 - water - retarder)").round(1)
    frame = frame.eval("ratio = water / (cement + lime)").round(3)
    frame.loc[5, "water"] *= 10
    loaded_spec, table = load_spec_and_table(
        frame.assign(y=range(24)), inputs=list(frame), outputs=["y"], optimize={"maximize": "y"}
    )
    assert len(build_design_space(loaded_spec, table.data).relations) == 2


def test_dose_tied_to_optional_ingredient_is_not_ratio():
    frame = sample_grouts().assign(lime=lambda df: df["lime"].where(df.index % 3 > 0, 0))
    frame["fibre"] = np.where(frame["lime"] > 0, 0.01, np.tile([0, 0.005, 0.02], 8)[np.arange(24) // 3])
    assert find_equalities(frame) == []


@pytest.mark.parametrize(("noise_sd", "is_identity"), [(0, True), (3, False)])
def test_only_exact_relation_constrains_best_mix(noise_sd, is_identity):
    frame = sample_grouts().eval("binder = cement + lime")
    frame["binder"] = (frame["binder"] + np.random.default_rng(1).normal(0, noise_sd, 24)).round()
    loaded_spec, table = load_spec_and_table(
        frame.assign(y=range(24)), inputs=list(frame), outputs=["y"], optimize={"maximize": "y"}
    )
    assert len(build_design_space(loaded_spec, table.data).relations) == is_identity
    assert len(build_design_space(loaded_spec, table.data, for_trials=True).relations) == 1

"""Tests that the verdict and its warnings catch each cause of a confident but wrong recommendation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from matdesign import Experiment, SpecError
from matdesign.design.requirements import RequirementEvaluator
from matdesign.design.solution import solve_design
from matdesign.report.outline import CHAPTER_BUILDERS
from tests.support import fit_test_pipeline, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

MIN_B_GOAL = {"require": ["z >= 10"], "minimize": "b", "grid": 9}
INPUTS_WITH_AGE = ["a", "b", "age"]


@pytest.fixture
def build_experiment(tmp_path):
    def build(frame, **spec):
        spec = {"inputs": ["a", "b"], "outputs": ["y", "z"], "evaluate": {"folds": 4}, "optimize": MIN_B_GOAL} | spec
        return Experiment(spec, data=frame, out=tmp_path, jobs=1)

    return build


def find_best_mix(design):
    return solve_design(design, np.random.default_rng(0)).best[0]


def test_clean_table_is_supported_without_warnings(build_experiment):
    summary = build_experiment(make_synthetic_table(noise=0.1)).summary("optimize")
    assert (summary["verdict"], summary["doubts"], summary["suspects"]) == ("supported", [], [])


@pytest.mark.parametrize(
    ("source", "should_pass"),
    [
        ("characteristic(z) <= 10.9", True),
        ("characteristic(z) <= 10.1", False),
        ("10.1 >= characteristic(z)", False),
        ("characteristic(z) - 10.1 <= 0", False),
        ("9.1 <= characteristic(z) <= 10.1", False),
        ("9.9 <= characteristic(z) <= 10.9", False),
        ("9.1 <= characteristic(z) <= 10.9", True),
    ],
)
def test_characteristic_value_uses_tail_that_faces_limit(source, should_pass):
    """The true mean is 10, and the specimen standard deviation is 0.3."""
    pipeline = fit_test_pipeline(make_synthetic_table(40, 3), "kriging")
    assessment = RequirementEvaluator(pipeline, [source], "specimen").assess(np.array([[0.5, 200.0]]))
    assert assessment.probability[0] == pytest.approx(float(should_pass), abs=0.02)


def test_qualifying_mix_with_failing_mean_is_not_supported(build_experiment):
    summary = build_experiment(make_synthetic_table(), optimize=MIN_B_GOAL | {"confidence": 0.2}).summary("optimize")
    assert summary["qualifies"]
    assert "On average it is expected to miss z >= 10." in summary["doubts"]


def test_age_extrapolation_raises_and_interpolation_warns(build_experiment):
    frame = make_synthetic_table(16, 3).assign(age=[1, 14, 28] * 16)
    frame["z"] = (frame["z"] + frame["age"] / 100).where(frame["age"] < 28)
    frame.loc[2, "z"] = 10  # a single mix at age 28 spans no input range
    with pytest.raises(SpecError, match=r"Write z\(age=14\)"):
        build_experiment(frame, inputs=INPUTS_WITH_AGE).check()
    goal = MIN_B_GOAL | {"require": ["z(age=7) >= 10"]}
    summary = build_experiment(frame, inputs=INPUTS_WITH_AGE, optimize=goal).summary("optimize")
    assert "No mix near it had its z measured at age 7." in summary["doubts"]


def test_search_stays_within_data_measured_at_design_age(build_design):
    frame = make_synthetic_table(30).assign(age=[7, 28] * 30)
    frame["z"] = frame["z"].where((frame["age"] == 7) | (frame["b"] > 240))
    best_mix = find_best_mix(build_design(frame, inputs=INPUTS_WITH_AGE, optimize=MIN_B_GOAL))
    assert best_mix[1] >= frame["b"][frame["b"] > 240].min()


@pytest.mark.parametrize(
    ("age_spec", "ages", "expected"),
    [
        ({"unit": "weeks"}, [1, 4, 52], 4),
        ({"unit": "h"}, [28, 168, 672], 672),
        ({}, [7, 28, 90], 28),
        ({}, [12, 168, 672], "no unit"),
        ({"unit": "hours"}, [4, 28, 48], "does not span 28 days"),
    ],
)
def test_default_age_is_28_days_in_column_unit_or_raises(build_design, age_spec, ages, expected):
    frame, inputs = make_synthetic_table(8, 3).assign(age=ages * 8), {"a": {}, "b": {}, "age": age_spec}
    if isinstance(expected, str):
        with pytest.raises(SpecError, match=expected):
            build_design(frame, inputs=inputs, optimize=MIN_B_GOAL)
    else:
        assert build_design(frame, inputs=inputs, optimize=MIN_B_GOAL).space.low[2] == expected


def test_minimizing_age_returns_earliest_passing_tested_age(build_experiment):
    frame = make_synthetic_table(15, 4).assign(age=[1, 3, 7, 28] * 15)
    frame["y"] += 8 * np.log(frame["age"])
    goal = {"require": ["y >= 31"], "minimize": "age", "next": 2, "grid": 9}
    experiment = build_experiment(frame, inputs=INPUTS_WITH_AGE, optimize=goal)
    assert experiment.optimize()["age"][0] == 7
    assert experiment.summary("optimize")["best_tested"][0]["settings"]["age"] == 7


def test_fresh_result_on_early_row_applies_to_its_mix(build_experiment):
    frame = make_synthetic_table(15).assign(age=[7, 28] * 15, air=lambda df: df.z.where(df.age == 7))
    goal = MIN_B_GOAL | {"require": ["air >= 10"]}
    experiment = build_experiment(frame, inputs=INPUTS_WITH_AGE, outputs=["y", "air"], optimize=goal)
    (best_tested,) = experiment.summary("optimize")["best_tested"]
    assert best_tested["settings"]["b"] == frame["b"][frame["air"] >= 10].min()
    assert best_tested["specimens"]["air"] == frame["air"][frame["b"] == best_tested["settings"]["b"]].dropna().tolist()


def make_related_table():
    frame = make_synthetic_table(25, noise=0.1).assign(a=lambda df: (20 + 60 * df.a).round(), b=lambda df: df.b.round())
    return frame.assign(total=frame["a"] + frame["b"], share=(100 * frame["a"] / (frame["a"] + frame["b"])).round(2))


def test_all_exported_mixes_satisfy_inferred_relations(build_experiment):
    inputs = {"a": {"step": 1}, "b": {"step": 1}, "total": {}, "share": {"step": 0.5}}
    goal = MIN_B_GOAL | {"next": 3}
    experiment = build_experiment(make_related_table(), inputs=inputs, optimize=goal, explain={"folds": 1, "rows": 4})
    experiment.run()
    for name in (
        "optimize/best",
        "optimize/next",
        "optimize/window",
        "optimize/confidence",
        "explain/sweeps",
        "krige/surface",
    ):
        mixes = experiment.read(f"{name}.csv")
        np.testing.assert_allclose(mixes["total"], mixes["a"] + mixes["b"], err_msg=name)
        np.testing.assert_allclose(mixes["share"], 100 * mixes["a"] / mixes["total"], atol=0.006, err_msg=name)
    queries = pd.DataFrame({"a": 50, "b": 200, "total": 250, "share": [20, 22]})
    assert experiment.train().predict(queries)["extrapolated"].tolist() == [False, True]


def test_fixed_values_violating_relation_raise_unless_ignored(build_experiment):
    spec = {"inputs": ["a", "b", "total"], "optimize": {"maximize": "z", "fixed": {"a": 50, "b": 200, "total": 280}}}
    with pytest.raises(SpecError, match=r"break total == a \+ b"):
        build_experiment(make_related_table(), **spec).check()
    assert build_experiment(make_related_table(), data={"relations": "ignore"}, **spec).check()["relations"] == []


def test_doses_are_zero_or_above_minimum_and_balance_is_rounded(build_design):
    frame = make_synthetic_table(30, 1).assign(a=lambda df: np.where(df.a < 0.3, 0, 80 * df.a).round(1))
    frame["sand"] = (900 - frame["b"] / 1.7 - frame["a"] / 1.3).round()
    inputs = {"a": {"step": 1}, "b": {"step": 1}, "sand": {}}
    design = build_design(frame, inputs=inputs, constraints=["sand + b / 1.7 + a / 1.3 == 900"], optimize=MIN_B_GOAL)
    a, b, sand = solve_design(design, np.random.default_rng(0)).evaluated_mixes.T
    assert (a.min(), a[a > 0].min()) == (0, np.ceil(frame["a"][frame["a"] > 0].min() / 2))
    np.testing.assert_array_equal(sand, sand.round(1))
    np.testing.assert_allclose(sand + b / 1.7 + a / 1.3, 900, atol=0.05)


def test_search_finds_small_dose_on_log_scale(build_design):
    frame = pd.MultiIndex.from_product([[0, 0.001, 0.01, 0.1, 1, 10], [1, 2, 3]], names=["b", "a"]).to_frame()
    frame["z"] = 13 + np.log10(frame["b"] + 1e-4) + np.random.default_rng(0).normal(0, 0.05, 18)
    design = build_design(frame, "auto", outputs=["z"], optimize=MIN_B_GOAL | {"require": ["z >= 10.7"]})
    assert 0.005 <= find_best_mix(design)[1] <= 0.01


@pytest.mark.parametrize("source", ["cost <= 1", "k <= 1e-20"])
def test_unreachable_limit_returns_closest_mix(build_experiment, source):
    frame = make_synthetic_table(20, 1).assign(k=lambda df: 10 ** (df.z / 2 - 14))
    outputs = {"y": {}, "k": {}, "cost": {"formula": "b / 10"}}
    goal = {"require": [source], "maximize": "y", "next": 1, "grid": 9}
    experiment = build_experiment(frame, outputs=outputs, optimize=goal)
    assert experiment.optimize()["b"][0] < frame["b"].min() + 15
    assert experiment.read("optimize/next.csv")["b"][0] < frame["b"].min() + 30


def test_pass_fail_output_is_optimized_by_probability(build_experiment):
    frame = make_synthetic_table(40, 1).assign(z=lambda df: 1.0 * (df.z > 10))
    best = build_experiment(frame, optimize=MIN_B_GOAL | {"require": ["z == 1"]}).optimize().iloc[0]
    assert stats.norm.sf(10, best["b"] / 20, 0.3) > 0.85
    assert best["b"] < 250
    assert best["probability"] == pytest.approx(best["z_predicted"], abs=0.01)


def test_input_outlier_is_excluded_from_support_and_reported(build_experiment):
    frame = make_synthetic_table(20, 1).assign(b=lambda df: df.b + 400)
    frame.loc[3, "b"] = 350
    summary = build_experiment(frame, optimize={"require": ["z >= 1"], "minimize": "b", "grid": 9}).summary("optimize")
    assert summary["coded"][1] >= frame["b"].drop(index=3).min()
    assert any("line 5, b 350 stands alone" in note for note in summary["notes"])


def test_outlier_is_reported_scored_separately_and_never_best_tested(build_experiment):
    frame = make_synthetic_table(20, 1, noise=0.1)
    frame.loc[row := frame["b"].idxmin(), "z"] *= 100
    experiment = build_experiment(frame)
    summary, scores = experiment.summary("optimize"), experiment.evaluate().query("model == 'auto' and output == 'z'")
    r2 = dict(zip(scores["protocol"], scores["r2"], strict=True))
    assert r2["honest"] < 0.1 < 0.95 < r2["without_suspects"]
    assert set(experiment.read("evaluate/predictions.csv").query("suspect")["row"]) == {row}
    chapter = CHAPTER_BUILDERS["optimize"](experiment.get_results("optimize"))
    assert chapter.blocks[0].text.startswith(f"Check line {row + 2}: z")
    assert summary["verdict"] == "trial batch first"
    assert f"leans on line {row + 2}" in summary["doubts"][0]
    assert summary["coded"][1] == pytest.approx(204, abs=4)
    assert summary["best_tested"][0]["settings"]["b"] > 195
    assert any("holds a suspect value" in note for note in summary["notes"])


def test_failure_near_optimum_is_reported_even_if_outlier(build_experiment):
    frame = pd.DataFrame({"b": np.linspace(100, 300, 41)})
    frame["z"] = frame["b"] / 20 + np.random.default_rng(0).normal(0, 0.05, 41)
    frame.loc[20, "z"] = 10.01  # exactly at the limit, noise would decide pass or fail
    frame.loc[21, "z"] = 5
    summary = build_experiment(frame, inputs=["b"], outputs=["z"]).summary("optimize")
    assert summary["verdict"] == "trial batch first"
    assert summary["doubts"] == [
        "The answer leans on line 23 being a slip: it is among the nearest mixes.",
        "A tested mix close to it (line 23) failed z >= 10.",
    ]


def test_mix_violating_equality_is_not_best_tested(build_experiment):
    frame = make_synthetic_table(30, 1, noise=0.05).assign(a=lambda df: 300 - df.b + 60 * (df.index % 2 == 0))
    summary = build_experiment(frame, constraints=["a + b == 300"]).summary("optimize")
    passing_rows = frame[frame["z"] >= 10]
    assert passing_rows["b"].idxmin() % 2 == 0
    assert summary["best_tested"][0]["settings"]["b"] == passing_rows["b"][passing_rows.index % 2 == 1].min()
    assert any("breaks a + b == 300" in note for note in summary["notes"])


def test_verdict_ignores_folds_that_split_mixes(build_experiment):
    rng = np.random.default_rng(1)
    response = np.repeat(rng.normal(15, 3, 20), 4) + rng.normal(0, 0.1, 80)
    frame = make_synthetic_table(20, 4).assign(z=response, fold=[*"pqrs"] * 20)
    experiment = build_experiment(frame, outputs=["z"], models={"m": {"type": "tree"}}, evaluate={"folds": "fold"})
    r2 = experiment.evaluate().query("model == 'm'").set_index("protocol")["r2"]
    assert r2["honest"] < 0 < r2["split"]
    summary = experiment.summary("optimize")
    assert summary["verdict"] == "not enough data"
    assert "splits 20 mixes" in summary["notes"][-1]
    assert "chance" not in CHAPTER_BUILDERS["optimize"](experiment.get_results("optimize")).blocks[0].text


def test_declared_volume_overrides_inferred_volume(build_design):
    frame = make_synthetic_table(30, 1).assign(a=lambda df: 100 * df.a).eval("sand = 900 - b / 1.7 - a / 1.3")
    constraints = ["sand + b / 1.7 + a / 1.3 == 895"]
    design = build_design(frame, inputs=["a", "b", "sand"], constraints=constraints, optimize=MIN_B_GOAL)
    assert find_best_mix(design) @ [1 / 1.3, 1 / 1.7, 1] == pytest.approx(895, abs=0.05)


def test_outlier_in_test_table_is_reported(build_experiment, tmp_path):
    holdout_table = make_synthetic_table(10, 1, seed=3)
    holdout_table.loc[2, "z"] *= 100
    holdout_table.to_csv(path := tmp_path.parent / "tested.csv", index=False)
    summary = build_experiment(make_synthetic_table(), evaluate={"test": str(path)}).summary("evaluate")
    assert summary["suspects"][0]["message"].startswith("Check line 4 of the test table: z")
    experiment = build_experiment(make_synthetic_table(), evaluate={"test": str(path)})
    assert experiment.summary("optimize")["verdict"] != "supported"

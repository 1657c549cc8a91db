import numpy as np
import pandas as pd
import pytest
from scipy import stats

from matdesign import Experiment, load_model
from matdesign.design.requirements import RequirementEvaluator
from tests.support import fit_test_pipeline, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")


def run_optimize(tmp_path, frame, **spec):
    experiment = Experiment({"inputs": ["a", "b"], "outputs": ["y", "z"]} | spec, data=frame, out=tmp_path)
    return experiment.optimize(), experiment.summary("optimize")


def test_min_cost_mix_just_meets_confidence_and_matches_predict(tmp_path):
    best, summary = run_optimize(
        tmp_path,
        make_synthetic_table(40, 3),
        inputs={"a": {"step": 0.01}, "b": {"step": 1}},
        outputs={"y": {}, "cost": {"formula": "b / 10"}},
        optimize={"require": ["y >= 17.5"], "minimize": "cost"},
    )
    a, b = best.loc[0, ["a", "b"]]
    assert 0.9 <= best["probability"][0] < 0.94
    evaluator = RequirementEvaluator(load_model(tmp_path).pipeline, ["y >= 17.5"], "specimen", discounts_optimism=True)
    assert 0.9 <= evaluator.assess(np.array([[a, b]])).probability[0] < 0.92
    assert stats.norm.sf(17.5, 10 + 4 * np.sin(3 * a) + b / 50, 0.3) == pytest.approx(0.9, abs=0.09)
    assert a == pytest.approx(np.pi / 6, abs=0.05)
    assert best["cost_predicted"][0] == b / 10
    assert summary["doubts"] == ["A tested mix close to it (lines 113, 114, 115) failed y >= 17.5 on 2 of 3 specimens."]
    pd.testing.assert_frame_equal(load_model(tmp_path).predict(best), best, check_like=True)


def test_infeasible_requirement_returns_closest_mix_and_governing_limit(tmp_path):
    best, summary = run_optimize(tmp_path, make_synthetic_table(), optimize={"require": ["z >= 6", "y >= 40"]})
    assert best["probability"][0] < 0.01
    assert best["y_predicted"][0] > 18
    assert (summary["qualifies"], summary["governing"]) == (False, "y >= 40")


def test_extrapolation_is_opt_in_and_flagged(tmp_path):
    frame, inputs = make_synthetic_table(), {"a": {}, "b": {"range": [100, 350]}}
    inside, _ = run_optimize(tmp_path, frame, inputs=inputs, optimize={"maximize": "z"})
    outside, summary = run_optimize(tmp_path, frame, inputs=inputs, optimize={"maximize": "z", "extrapolate": ["b"]})
    assert inside["b"][0] <= frame["b"].max()
    assert not inside["extrapolated"].any()
    assert (outside["b"][0], outside["extrapolated"][0], summary["verdict"]) == (350, True, "trial batch first")


def test_optimize_handles_categories_and_ages(tmp_path):
    frame = make_synthetic_table(24, 3).assign(age=[7, 28, 90] * 24, kind=np.repeat(["plain", "=rich"], 36))
    frame["y"] += 2 * np.log(frame["age"]) + 3 * (frame["kind"] == "=rich")
    inputs = {"a": {}, "b": {}, "age": {}, "kind": {"categorical": True}}
    best, summary = run_optimize(tmp_path, frame, inputs=inputs, optimize={"require": ["y(age=7) >= 25", "y >= 25"]})
    assert best.loc[0, ["age", "kind"]].tolist() == [28, "=rich"]
    assert summary["governing"] == "y(age=7) >= 25"
    assert ",'=rich," in (tmp_path / "optimize" / "best.csv").read_text()


@pytest.mark.parametrize(("sign", "expected"), [(1, 0.5), (-1, 0.0)])
def test_joint_probability_respects_correlated_errors(sign, expected):
    frame = make_synthetic_table(30, 3)
    frame["z"] = 50 + sign * frame["y"]
    pipeline, point = fit_test_pipeline(frame, "kriging"), np.array([[0.5, 200.0]])
    y, z = pipeline.predict_means(point)[0]
    assessment = RequirementEvaluator(pipeline, [f"y >= {y}", f"z >= {z}"], "specimen").assess(point)
    np.testing.assert_allclose(assessment.probabilities, 0.5, atol=0.01)
    assert assessment.probability[0] == pytest.approx(expected, abs=0.05)

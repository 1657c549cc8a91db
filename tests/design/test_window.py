import itertools
import json

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment
from matdesign.design.tolerances import compute_input_tolerances, find_largest_box
from matdesign.design.window import fit_boundary
from tests.support import ROOT, make_synthetic_table


def make_planar_table(noise=0.02):
    a, b = np.array(list(itertools.product(np.linspace(0, 1, 6), repeat=2)) * 2).T
    return pd.DataFrame({"a": a, "b": b, "y": a + b + np.random.default_rng(0).normal(0, noise, len(a)), "z": a - b})


def test_boundary_fit_recovers_ks_ann_paper_curves():
    cement, force = np.linspace(5, 20, 61), np.linspace(100, 300, 61)
    lower_curve = np.polynomial.Polynomial([228.61, 1.57, -1.27])
    upper_curve = np.polynomial.Polynomial([10045.3, -1706.09, 98.95, -1.93])
    gaps = np.array([lower_curve(cement) - force[:, None], force[:, None] - upper_curve(cement)])
    boundary = fit_boundary(cement, force, gaps)
    np.testing.assert_allclose(boundary.lower.coefficients, lower_curve.coef, rtol=1e-6)
    np.testing.assert_allclose(boundary.upper.coefficients, upper_curve.coef, rtol=1e-6)
    assert boundary.evaluate_edges(10) == pytest.approx((117.31, 300))
    assert boundary.upper.valid[0] == pytest.approx(13.5, abs=0.3)
    assert (boundary.lower.r2, boundary.whole) == (pytest.approx(1), True)


def test_tolerance_box_is_feasible_and_maximal(build_design):
    """Under a + b <= t, the largest box is the square of side t / 2."""
    design, rng = build_design(make_planar_table(), optimize={"require": ["y <= 1"]}), np.random.default_rng(0)
    box = find_largest_box(design, design.space.sample(200, rng), rng)
    interior_points = rng.uniform(box["low"], box["high"], (500, 2))
    assert design.requirements.assess(np.vstack([interior_points, box["high"]])).probability.min() >= 0.9
    assert (box["high"] - box["low"]).prod() == pytest.approx((0.97 / 2) ** 2, rel=0.06)


def test_passing_range_of_one_input_with_others_fixed(build_design):
    design = build_design(make_planar_table(), optimize={"require": ["0.6 <= y <= 1"]})
    a_range = compute_input_tolerances(design, np.array([0.5, 0.3])).iloc[0]
    assert [a_range["expected_low"], a_range["expected_high"]] == pytest.approx([0.3, 0.7], abs=0.02)
    assert a_range["expected_low"] < a_range["confident_low"] < a_range["confident_high"] < a_range["expected_high"]
    assert compute_input_tolerances(design, np.array([1.0, 1.0]))["expected_low"].isna().all()


@pytest.mark.parametrize(
    ("overrides", "expected_bounds", "stop_reasons"),
    [
        ({}, [0, 0.7], ["untested", "fails"]),
        ({"inputs": {"a": {"range": [0.2, 0.6]}, "b": {}}}, [0.2, 0.6], ["range", "range"]),
        ({"constraints": ["a >= b"]}, [0.3, 0.7], ["constraint", "fails"]),
    ],
)
def test_passing_range_reports_stop_reasons(build_design, overrides, expected_bounds, stop_reasons):
    design = build_design(make_planar_table(), optimize={"require": ["y <= 1"]}, **overrides)
    a_range = compute_input_tolerances(design, np.array([0.5, 0.3])).iloc[0]
    assert [a_range["expected_low"], a_range["expected_high"]] == pytest.approx(expected_bounds, abs=0.02)
    assert [a_range["expected_low_stop"], a_range["expected_high_stop"]] == stop_reasons


def test_data_boundary_is_reported_as_untested(build_design):
    design = build_design(make_planar_table().query("abs(a - b) < 0.25"), optimize={"require": ["y <= 5"]})
    a_range = compute_input_tolerances(design, np.array([0.5, 0.5])).iloc[0]
    assert 0 < a_range["expected_low"] < a_range["expected_high"] < 1
    assert set(a_range.filter(like="_stop")) == {"untested"}


def test_ternary_window_preserves_mixture_sum(tmp_path):
    experiment = Experiment(ROOT / "configs" / "gradation.yaml", out=tmp_path, overrides={"optimize.posterior": None})
    best, parts = experiment.optimize(), list("ABCD")
    window, box = experiment.read("optimize/window.csv"), experiment.read("optimize/box.csv")
    assert (best[parts].sum(axis=1) == 100).all()
    assert (best[parts] % 5 == 0).all(axis=None)
    np.testing.assert_allclose(window[parts].sum(axis=1), 100)
    assert sorted(window[parts].nunique() > 1) == [False, True, True, True]
    assert box["balance"].sum() == 1
    assert experiment.read("optimize/compare.csv")["mix"].unique().tolist() == ["best", "all coarse", "even"]


def test_more_than_two_inputs_produce_slices(tmp_path):
    frame = make_synthetic_table().assign(c=np.repeat(np.random.default_rng(1).random(20), 2))
    spec = {
        "inputs": list("abc"),
        "outputs": ["y"],
        "optimize": {"require": ["y >= 16"], "axes": ["a", "b"], "grid": 21},
    }
    Experiment(spec, data=frame, out=tmp_path).optimize()
    assert pd.read_csv(tmp_path / "optimize/slices.csv")["c"].nunique() == 3
    assert json.loads((tmp_path / "optimize/boundary.json").read_text())["expected"]["lower"]["r2"] > 0.5

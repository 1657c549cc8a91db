import numpy as np
import pytest
from scipy.optimize import curve_fit

from matdesign.errors import DataError, SpecError
from tests.models.symbolic.clay import EQUATION_9, EQUATION_11, RANGES
from tests.models.symbolic.support import fit_model, sample_formula
from tests.support import load_spec_and_table, make_synthetic_table


def make_formula_spec(source, constants=()):
    return {"type": "formula", "formula": source, "constants": constants}


@pytest.mark.parametrize(("source", "expected"), [(EQUATION_9, 33.0456), (EQUATION_11, 37.3836)])
def test_clay_equations_match_paper_and_clip_at_zero(source, expected):
    frame = sample_formula(source, **RANGES)
    assert frame["y"].min() < 0
    model = fit_model(frame.assign(y=frame["y"].clip(lower=0)), make_formula_spec(source))
    assert model.estimate(np.array([[35, 15, 200, 12, 1.5]]))[0, 0] == pytest.approx(expected, abs=5e-5)
    np.testing.assert_allclose(model.estimate(frame.to_numpy()[:, :-1])[:, 0], frame["y"].clip(lower=0), atol=1e-5)


def test_abrams_law_agrees_with_scipy():
    frame = sample_formula("96 / 7^wc", noise=0.1, wc=(0.3, 0.8))
    expected = curve_fit(lambda wc, a, b: a / b**wc, frame["wc"], frame["y"], (96, 7))[0]
    constants = fit_model(frame, make_formula_spec("A / B^wc", ["A", "B"])).findings[0]["constants"]
    np.testing.assert_allclose([constants["A"], constants["B"]], expected, rtol=1e-4)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e6])
def test_constants_fit_at_any_scale_without_initial_values(unit):
    frame = sample_formula("2.98 * exp(0.06 * p) - 3.05", p=(10, 35)) * [unit, 1 / unit]
    constants = fit_model(frame, make_formula_spec("A * exp(B * p) + C", ["A", "B", "C"])).findings[0]["constants"]
    assert constants == pytest.approx({"A": 2.98 / unit, "B": 0.06 / unit, "C": -3.05 / unit}, rel=1e-5, abs=0)


def test_pole_within_input_range_is_rejected():
    with pytest.raises(DataError, match="undefined somewhere within the ranges"):
        fit_model(sample_formula("p", p=(10, 35)), make_formula_spec("1 / (p - 20)"))


def test_undefined_extrapolation_uses_nearest_in_range_point():
    frame = sample_formula("p", p=(10, 35))
    predicted = fit_model(frame, make_formula_spec("72.9 - 18.4 * ln(p)")).estimate(np.array([[5.0], [0.0]]))[:, 0]
    np.testing.assert_allclose(predicted, 72.9 - 18.4 * np.log([5, frame["p"].min()]))


def test_unknown_category_in_formula_is_rejected():
    frame = sample_formula("p", p=(10, 35))
    frame.insert(1, "rock", ["granite", "basalt"] * 40)
    with pytest.raises(SpecError, match='Did you mean "granite"'):
        fit_model(frame, make_formula_spec("p + (rock == 'granit')"))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_formula_spec("K * a"), '"K" is not an input, a derived input or listed under `constants`'),
        (make_formula_spec("2 * a"), "give a formula for each output"),
        (make_formula_spec({"y": "a"}), "give a formula for each output"),
        (make_formula_spec({"y": "a", "zz": "b"}), '"zz" is not a measured output'),
        (make_formula_spec("K * y", ["K"]), '"y" is not an input'),
        (make_formula_spec("K * a", ["K", "L"]), "no formula uses the constant L"),
        (make_formula_spec("b * a", ["b"]), '"b" is a column'),
        ({"type": "svcm", "transforms": ["a^2"]}, "must be a function of the number x alone"),
        ({"type": "polynomial", "mixture": ["a", "c"]}, '"c" is not a numeric input'),
    ],
)
def test_invalid_model_spec_is_rejected(model, message):
    with pytest.raises(SpecError, match=message):
        load_spec_and_table(make_synthetic_table(), models={"m": model})

"""Tests of SVCM, RSVCM, HCVCM and their hybrids with GEP."""

import numpy as np
import pytest

from matdesign.models.symbolic.printing import EquationPrinter
from tests.models.symbolic.support import compute_nrmse, fit_model, sample_formula

RANGES = {"a": (1, 10), "b": (1, 10), "c": (1, 10), "d": (1, 10)}
BALANCED_FORMULA = "a^3 + b^3 + c^3 + d^3"  # no single input explains half of the variance


def format_equation(model):
    return EquationPrinter(model.equations[0]).to_text()[-1]


def test_svcm_keeps_inputs_and_adds_more_correlated_transform():
    frame = sample_formula("2 * a^3 + 5 * b", a=(1, 10), b=(1, 10))
    model = fit_model(frame, {"type": "svcm", "transforms": ["x^3", "1/x"]})
    assert "2 * a^3" in format_equation(model)
    assert "5 * b" in format_equation(model)
    assert model.findings[0]["created"] == 1


def test_second_generation_composes_user_transforms():
    frame, spec = sample_formula("a^4", a=(1, 10)), {"type": "svcm", "transforms": ["x * abs(x)"]}
    one_generation_model = fit_model(frame, spec | {"generations": 1})
    assert compute_nrmse(fit_model(frame, spec), frame) < 1e-6 < 0.01 < compute_nrmse(one_generation_model, frame)


def test_rsvcm_threshold_accepts_transforms_that_svcm_rejects():
    frame = sample_formula(BALANCED_FORMULA, 200, **RANGES)
    svcm, rsvcm = fit_model(frame, "svcm"), fit_model(frame, "rsvcm")
    assert svcm.findings[0]["created"] == 0
    shift = rsvcm.findings[0]["threshold"] / np.square(frame.corr()["y"][:4]).mean() - 1
    assert round(shift, 6) in (0, 0.1, 0.2, 0.3, -0.1, -0.2, -0.3)
    assert compute_nrmse(rsvcm, frame) < 0.5 * compute_nrmse(svcm, frame)


def test_hcvcm_rejects_transform_correlated_with_other_input():
    frame, spec = sample_formula("a^3", 200, a=(1, 10), b=(0, 300)), {"type": "hcvcm", "transforms": ["x^3"]}
    cube_correlated, input_correlated = (frame.assign(b=frame["b"] + shift) for shift in (frame["y"], 100 * frame["a"]))
    assert "a^3" not in format_equation(fit_model(cube_correlated, spec))
    assert "a^3" in format_equation(fit_model(input_correlated, spec))


def test_a_transform_that_is_undefined_within_the_range_is_not_used():
    frame = sample_formula("1 / a", 200, a=(-1, 1)).query("abs(a) > 0.2")
    assert fit_model(frame, {"type": "svcm", "transforms": ["1/x"], "threshold": 0}).findings[0]["created"] == 0


@pytest.mark.parametrize("kind", ["svcm_gep", "hcvcm_gep"])
def test_created_variables_are_the_terminals_of_gep(kind):
    frame = sample_formula("a^5", a=(1, 10))
    assert compute_nrmse(fit_model(frame, {"type": kind, "functions": "add", "evaluations": 500}), frame) < 1e-6

import re

import numpy as np
import pytest

from matdesign.config.expressions.numeric import evaluate_formula
from matdesign.models.symbolic.mars import compute_knot_gains
from matdesign.models.symbolic.printing import EquationPrinter
from tests.models.symbolic.clay import EQUATION_11, KNOTS, RANGES
from tests.models.symbolic.support import compute_nrmse, fit_model, sample_formula


def extract_knots(model):
    (line,) = EquationPrinter(model.equations[0]).to_text()
    pairs = re.findall(r"max\(0, ([\w.]+) - ([\w.]+)\)", line)
    return {(a, round(float(b), 6)) if a in RANGES else (b, round(float(a), 6)) for a, b in pairs}


def test_mars_recovers_equation_11_knots_on_discrete_levels():
    steps = np.array([5, 2.5, 20, 1, 0.1])
    frame = (sample_formula("co", 300, **RANGES).drop(columns="y") / steps).round() * steps
    frame["y"] = evaluate_formula(EQUATION_11, {name: frame[name].to_numpy() for name in RANGES})
    model = fit_model(frame, "mars")
    assert compute_nrmse(model, frame) < 1e-6
    boundary_knots = {(name, round(frame[name].min(), 6)) for name in RANGES}  # these give linear terms
    assert extract_knots(model) - boundary_knots == KNOTS


def test_mars_approximates_knots_from_noisy_samples():
    model = fit_model(sample_formula(EQUATION_11, 500, noise=0.01, **RANGES), "mars")
    for name, knot in KNOTS:
        distance = min(abs(fitted_knot - knot) for variable, fitted_knot in extract_knots(model) if variable == name)
        assert distance < 0.02 * np.ptp(RANGES[name])


def test_knot_gains_match_least_squares_refit():
    rng = np.random.default_rng(0)
    x, parent, y = np.sort(rng.random(30))[::-1], rng.random(30), rng.random(30)
    design = np.column_stack([np.ones(30), parent, parent * x])
    basis = np.linalg.qr(design).Q
    residual = y - basis @ (basis.T @ y)
    errors = [np.linalg.lstsq(np.column_stack([design, parent * (x - knot).clip(0)]), y)[1][0] for knot in x[1:-1]]
    assert compute_knot_gains(x, parent, basis, residual)[1:-1] == pytest.approx(residual @ residual - np.array(errors))


def test_mars_fits_interactions_only_with_degree_2():
    sample_options = {"formula": "max(0, a - 0.4) * max(0, 0.7 - b)", "a": (0, 1), "b": (0, 1)}
    additive, joint = (
        fit_model(sample_formula(n_rows=200, **sample_options), {"type": "mars", "degree": degree}) for degree in (1, 2)
    )
    holdout = sample_formula(seed=1, **sample_options)
    assert compute_nrmse(joint, holdout) < 0.05 < 0.3 < compute_nrmse(additive, holdout)

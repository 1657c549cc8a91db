"""Tests that each export format of an equation evaluates to the model's prediction."""

import re

import numpy as np
import pandas as pd
import pytest

from matdesign.models.symbolic.printing import EquationPrinter
from tests.models.symbolic.support import EVALUATORS, fit_model

INPUTS = ["Cement (kg/m3)", "lambda", "w/c", "math", "source"]
DERIVED = {"h1": "`w/c` * `Cement (kg/m3)`"}
ALL_OPERATORS_FORMULA = (
    "A * (source == 'SITE a') - lambda^2 + 2^-lambda + (-lambda)^2 - (math * 1e12 - 3) / (2 / `w/c`) / 3e-5 * 1e-5"
    " + 2^`w/c`^2 + count(lambda > 0, `w/c` < 0.5) + (0.4 < `w/c` <= 0.5 and not source != 'B' or lambda >= 1)"
    " + abs(lambda) + log10(h1) + ln(h1) + tan(`w/c`) + asin(`w/c`) + min(lambda, 0, -`w/c`) + -(lambda - 1)"
)
MODELS = {
    **{name: {} for name in ("svcm", "hcvcm", "gmdh", "polynomial")},
    **{name: {"evaluations": 2000, "parsimony": 0} for name in ("gep", "svcm_gep", "hcvcm_gep")},
    "rsvcm": {"shifts": -0.3},
    "mars": {"degree": 2, "max_terms": 12},
    "equation": {"evaluations": 200},
    "formula": {"formula": ALL_OPERATORS_FORMULA, "constants": ["A"]},
}


def make_mix_table(n_rows, seed):
    """Return a table whose output is often exactly zero, so that an unclipped fit predicts negative values."""
    rng = np.random.default_rng(seed)
    cement, shift, ratio, tiny = rng.uniform([200, -2, 0.3, 1e-12], [500, 2, 0.6, 5e-12], (n_rows, 4)).T
    source = rng.choice(["Site A", "B", "50%"], n_rows)
    y = cement / ratio / 50 + shift**3 / 2 + 1e12 * tiny + 6 * (source == "B") - 16 + rng.normal(0, 0.3, n_rows)
    return pd.DataFrame(dict(zip([*INPUTS, "E"], (cement, shift, ratio, tiny, source, y.clip(0)), strict=True)))


@pytest.mark.parametrize("kind", MODELS)
def test_every_format_evaluates_to_nonnegative_prediction(kind):
    frame = make_mix_table(60, 0)
    model = fit_model(frame, {"type": kind} | MODELS[kind], derived=DERIVED)
    printer, domain = EquationPrinter(model.equations[0]), model.equations[0].domain
    features = domain.sample_probe_points()[:30]
    features[:, 5] = features[:, 0] * features[:, 2]
    predicted, categories = model.estimate(features)[:, 0], domain.columns[4].categories
    assert predicted.min() >= 0
    assert predicted.std() > 0
    rows = [dict(zip(INPUTS, [*row[:4], categories[int(row[4])]], strict=True)) for row in features.tolist()]
    for evaluate in EVALUATORS:
        actual = [evaluate(printer, row) for row in rows]
        np.testing.assert_allclose(actual, predicted, rtol=0, atol=1e-6 * frame["E"].std(), err_msg=evaluate.__name__)


def test_every_format_states_input_domain():
    frame = pd.DataFrame({"a": [10, 20, 30, 45], "b": [90, 80, 70, 55], "kind": list("pqpq"), "y": [1, 2, 3, 5]})
    inputs = {"a": {"unit": "%"}, "b": {}, "kind": {"categorical": True}}
    printer = EquationPrinter(fit_model(frame, "svcm", inputs=inputs).equations[0])
    latex_text = re.sub(r"\\text|\n  \\penalty0|[\\${}`']", "", printer.to_latex())
    for text in (latex_text, printer.to_python(), printer.to_excel()):
        assert all(note in text for note in ("a (%): 10 to 45", "kind: p, q", "a + b: 100"))


def test_column_names_cannot_inject_python_or_excel_code():
    frame = pd.DataFrame({"=a\nraise SystemExit": [1.0, 2, 3, 4], "y": [2, 4, 6, 8]})
    printer = EquationPrinter(fit_model(frame, "polynomial").equations[0])
    assert EVALUATORS[1](printer, {"a": 2.5}) == pytest.approx(5)
    assert [line for line in printer.to_excel().splitlines() if line.startswith("=")] == []


def test_categories_are_quoted_and_unknown_category_is_an_error():
    frame = pd.DataFrame({"sieve": ["3/8", "1-2", "007"] * 4, "a": np.arange(12.0)})
    printer = EquationPrinter(fit_model(frame.assign(y=frame["a"] + [0, 5, 9] * 4), "polynomial").equations[0])
    assert printer.to_excel().splitlines()[1].split("\t")[0] == '="1-2"'
    assert EVALUATORS[2](printer, {"sieve": "3/8", "a": 3}) == pytest.approx(3, abs=1e-6)
    assert EVALUATORS[2](printer, {"sieve": "45724", "a": 3}) == "#N/A"
    with pytest.raises(ValueError, match="sieve must be one of"):
        EVALUATORS[1](printer, {"sieve": "3/4", "a": 3})

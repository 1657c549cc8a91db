import numpy as np
import pandas as pd
import pytest
from scipy import stats

from matdesign.errors import DataError
from matdesign.models.symbolic.printing import EquationPrinter
from tests.models.symbolic.support import fit_model, sample_formula
from tests.support import ROOT, make_synthetic_table


def get_diagnostic_table(model, name):
    frame = pd.DataFrame(model.findings[0][name])
    return frame.set_index(frame.columns[0])


def test_linear_fit_and_lack_of_fit_match_scipy():
    frame = make_synthetic_table(10, 3)[["a", "y"]]
    model = fit_model(frame, {"type": "polynomial", "degree": 1, "criterion": "none"})
    line = stats.linregress(2 * (frame["a"] - frame["a"].min()) / np.ptp(frame["a"]) - 1, frame["y"])
    slope, anova = get_diagnostic_table(model, "coefficients").loc["a"], get_diagnostic_table(model, "anova")
    assert list(slope[["coefficient", "standard_error", "p"]]) == pytest.approx([line.slope, line.stderr, line.pvalue])
    pure_error = np.square(frame["y"] - frame.groupby("a")["y"].transform("mean")).sum()
    lack_of_fit = (1 - line.rvalue**2) * 29 * frame["y"].var() - pure_error
    assert list(anova["df"]) == [1, 28, 8, 20, 29]
    expected_p_value = stats.f.sf(lack_of_fit / 8 / (pure_error / 20), 8, 20)
    assert anova.loc["lack of fit", "p"] == pytest.approx(expected_p_value, rel=1e-6, abs=0)


def test_selection_finds_an_interaction_and_keeps_its_parents():
    frame = sample_formula("20 + 5 * a * b + 3 * c^2", 100, noise=0.05, a=(-1, 1), b=(-1, 1), c=(-1, 1), d=(-1, 1))
    model = fit_model(frame, {"type": "polynomial", "criterion": "bic"})
    assert set(get_diagnostic_table(model, "coefficients").index) == {"constant", "a", "b", "c", "a × b", "c²"}


def test_scheffe_coefficients_match_simplex_lattice_formulas():
    """The coefficients are b_i = y_i for a pure blend, and b_ij = 4 y_ij - 2 (y_i + y_j) for a 50:50 blend."""
    blends = [[100, 0, 0], [0, 100, 0], [0, 0, 100], [50, 50, 0], [50, 0, 50], [0, 50, 50]]
    frame = pd.DataFrame(blends, columns=list("abc")).assign(y=[12, 9, 16, 15, 17, 10])
    model = fit_model(frame, {"type": "polynomial", "criterion": "none"})
    expected = {"a": 12, "b": 9, "c": 16, "a × b": 18, "a × c": 12, "b × c": -10}
    assert get_diagnostic_table(model, "coefficients")["coefficient"].to_dict() == pytest.approx(expected)
    assert "0.12 * a + 0.09 * b + 0.16 * c + 0.0018 * a * b" in EquationPrinter(model.equations[0]).to_text()[0]


def test_mixture_is_detected_unless_overridden():
    frame = pd.read_csv(ROOT / "data" / "pervious_gradation.csv").iloc[:, 1:6]
    assert fit_model(frame, "polynomial").findings[0]["mixture"] == list(frame.columns[:4])
    non_mixture_model = fit_model(frame, {"type": "polynomial", "mixture": []})
    assert "constant" in get_diagnostic_table(non_mixture_model, "coefficients").index
    with pytest.raises(DataError, match="has no fixed sum"):
        fit_model(frame, {"type": "polynomial", "mixture": list(frame.columns[:3])})

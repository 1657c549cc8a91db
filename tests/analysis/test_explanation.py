"""Tests of the `shap.Explanation` export and its compatibility with shap's plots."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap

from matdesign import DataError, Experiment, MatdesignError, load_model
from tests.priors.support import CONCRETE
from tests.priors.support import SPEC as WITH_PRIOR
from tests.support import make_synthetic_table

# A spreadsheet would evaluate the category "+crushed" as a formula, and "01" parses as a number.
TABLE = make_synthetic_table(24, 1).assign(
    sand=["river", "+crushed", "01"] * 8, y=lambda df: df.y + 5 * (df.sand == "01")
)
SPEC = {
    "inputs": {"a": {}, "b": {}, "sand": {"categorical": True}},
    "outputs": ["y", "z"],
    "models": {"m": {"type": "forest", "trees": 5}},
    "explain": {"folds": 1},
}


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    return Experiment(SPEC, data=TABLE, out=tmp_path_factory.mktemp("run"), jobs=1)


@pytest.fixture
def get_figure_texts():
    """Yield a function that returns the set of text labels on the current figure."""
    plt.switch_backend("agg")
    yield lambda: {text.get_text().strip() for text in plt.gcf().findobj(plt.Text)}
    plt.close("all")


def test_explanation_covers_training_mixes_and_sums_to_predictions(experiment):
    explanation = experiment.explanation()
    actual = (explanation.shape, explanation.feature_names, explanation.output_names)
    assert actual == ((24, 3, 2), ["a", "b", "sand"], ["y", "z"])
    assert explanation.display_data.tolist() == TABLE[["a", "b", "sand"]].to_numpy().tolist()
    predicted = experiment.train().predict(TABLE)[["y_predicted", "z_predicted"]]
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), predicted, rtol=1e-6)
    np.testing.assert_allclose(explanation.abs.mean(0).values.T.ravel(), experiment.explain()["shap"])
    np.testing.assert_array_equal(explanation[:, :, "z"].values, experiment.explanation("z").values)


@pytest.mark.parametrize("n_rows", [1, 2, 3])  # shap identifies its axes by their lengths
def test_stored_model_explanation_matches_for_any_row_count(experiment, n_rows):
    expected = experiment.explanation("y")[:n_rows]
    model = load_model(experiment.out)
    for explanation in (model.explanation(TABLE[:n_rows], "y"), model.explanation(TABLE[:n_rows])[:, :, "y"]):
        np.testing.assert_allclose(explanation.values, expected.values, atol=1e-6)
        np.testing.assert_allclose(explanation.base_values, expected.base_values)
        assert (explanation[0].feature_names, explanation[0].display_data[2]) == (["a", "b", "sand"], "river")


@pytest.mark.parametrize(
    ("plot", "expected"),
    [
        (lambda values: shap.plots.beeswarm(values, show=False), {"a", "b", "sand"}),
        (lambda values: shap.plots.bar(values, show=False), {"a", "b", "sand"}),
        (lambda values: shap.plots.waterfall(values[0], show=False), {"river = sand"}),
        (lambda values: shap.plots.scatter(values[:, "sand"], show=False), {"river", "+crushed", "01"}),
        (lambda values: shap.plots.scatter(values[:, "a"], color=values[:, "sand"], show=False), {"a", "river"}),
        (
            lambda values: shap.plots.decision(
                values.base_values[0], values.values, feature_names=values.feature_names, show=False
            ),
            {"a", "b", "sand"},
        ),
    ],
    ids=["beeswarm", "bar", "waterfall", "scatter", "coloured", "decision"],
)
def test_shap_plots_accept_explanation(experiment, get_figure_texts, plot, expected):
    plot(experiment.explanation("y"))
    assert expected <= get_figure_texts()


def test_explanation_rejects_unknown_output(experiment):
    with pytest.raises(MatdesignError, match='Did you mean "y"'):
        experiment.explanation("yy")


def test_explanation_rejects_prior_only_model(tmp_path):
    unmeasured = CONCRETE[:3].assign(strength=np.nan)
    with pytest.raises(DataError, match="a prior alone"):
        Experiment(WITH_PRIOR, data=unmeasured, out=tmp_path).train().explanation(unmeasured)

import numpy as np
import pandas as pd
import pytest

from matdesign.analysis.attribution import (
    compute_attribution,
    compute_exact_shapley,
    compute_tree_attribution,
    estimate_shapley,
)
from matdesign.models.trees import forest
from tests.support import fit_test_pipeline, make_synthetic_table


def make_rng():
    return np.random.default_rng(0)


def make_wide_table(n_inputs):
    frame = pd.DataFrame(make_rng().random((60, n_inputs)), columns=[f"x{index}" for index in range(n_inputs)])
    return frame.assign(y=5 + 4 * frame.x0 * frame.x1 + np.sin(4 * frame.x2))


def test_exact_values_agree_with_the_shap_library():
    import shap

    pipeline = fit_test_pipeline(make_synthetic_table(10, 1).assign(c=make_rng().random(10)), inputs=list("abc"))
    rows = pipeline.data.inputs
    attribution = compute_attribution(pipeline, rows, make_rng(), separate=False)
    for output in range(2):
        reference = shap.KernelExplainer(lambda points, output=output: pipeline.predict_means(points)[:, output], rows)
        np.testing.assert_allclose(attribution.values[..., output], reference.shap_values(rows, silent=True), atol=1e-8)
    assert attribution.method == "exact"


def make_categorical_table():
    """Return a table whose categories interact with each other and with x0.

    On such a table, summing the SHAP values of the one-hot columns gives the wrong attribution.
    """
    frame = make_wide_table(3).assign(kind=make_rng().choice(list("pqrst"), 60), cure=list("uvw") * 20)
    frame["y"] += 3 * frame["kind"].isin(["q", "s"]) * (frame["cure"] != "v") + 4 * (frame["kind"] == "r") * frame.x0
    return frame.assign(z=10 ** (frame.x1 + 2 * (frame["cure"] == "w")))


def fit_trees(frame, model, outputs=None):
    inputs = {name: {"categorical": name in ("kind", "cure")} for name in frame if name not in ("y", "z")}
    return fit_test_pipeline(frame, model, inputs=inputs, outputs=outputs or ["y"])


def assert_matches_exact_shap(attribution, pipeline, rows, background):
    expected = compute_exact_shapley(pipeline.predict_scored_means, rows, background)
    np.testing.assert_allclose(attribution.values, expected.values, atol=1e-5)
    np.testing.assert_allclose(attribution.base, expected.base)


@pytest.mark.parametrize(
    "model",
    [
        {"type": "tree", "depth": 12},
        {"type": "forest", "trees": 10},
        {"type": "gbdt", "trees": 10, "inputs": ["cure", "x1", "kind"]},
        {"type": "xgboost", "trees": 20},
        {"type": "lightgbm", "trees": 20},
    ],
    ids=lambda model: model["type"],
)
def test_tree_explainer_matches_exact_enumeration(model):
    pipeline = fit_trees(make_categorical_table(), model, {"y": {}, "z": {"scale": "log"}})
    rows, background = pipeline.data.inputs[::7], pipeline.data.inputs[1::4]
    attribution = compute_tree_attribution(pipeline, pipeline.predict_scored_means, rows, background)
    assert_matches_exact_shap(attribution, pipeline, rows, background)


def test_threshold_separates_adjacent_float32_values():
    low = np.float32(0.3)
    for lower in (low, np.nextafter(low, np.float32(1))):
        upper = np.nextafter(lower, np.float32(1))
        assert lower <= np.float32(forest.floor_to_float32(np.array([float(lower) + float(upper)]) / 2)[0]) < upper


@pytest.mark.parametrize("output_spec", [{"bounds": [0, 7]}, {"rises_with": "x2"}])
def test_bounded_or_monotonic_trees_fall_back_to_exact_shap(output_spec):
    frame = make_wide_table(3).assign(y=lambda df: df.y.clip(upper=7))
    pipeline = fit_trees(frame, {"type": "gbdt", "trees": 20, "learning_rate": 0.8}, {"y": output_spec})
    rows = pipeline.data.inputs
    assert compute_tree_attribution(pipeline, pipeline.predict_scored_means, rows, rows) is None
    attribution = compute_attribution(pipeline, rows[:5], make_rng(), separate=False)
    assert_matches_exact_shap(attribution, pipeline, rows[:5], rows)


def test_tree_explainer_is_skipped_above_node_limit(monkeypatch):
    monkeypatch.setattr(forest, "MAX_SHAP_NODES", 5)
    pipeline = fit_trees(make_wide_table(3), "tree")
    rows = pipeline.data.inputs
    assert compute_tree_attribution(pipeline, pipeline.predict_scored_means, rows, rows) is None


@pytest.mark.parametrize(("model", "method"), [("kriging", "sampled"), ("tree", "exact")])
def test_values_sum_to_prediction_with_many_inputs(model, method):
    frame = make_wide_table(20)
    pipeline = fit_test_pipeline(frame, model, inputs=list(frame)[:-1], outputs=["y"])
    attribution = compute_attribution(pipeline, pipeline.data.features[:10], make_rng(), separate=False)
    assert attribution.method == method
    np.testing.assert_allclose(attribution.predicted, pipeline.predict_means(pipeline.data.inputs[:10]), rtol=1e-6)
    assert set(np.argsort(np.abs(attribution.values[..., 0]).mean(axis=0))[-2:]) < {0, 1, 2}


def test_sampled_values_approximate_exact_values():
    def compute_response(points):
        return points[:, :3].prod(axis=1, keepdims=True) + points[:, 3:]

    rows, background = make_rng().random((2, 20, 4))
    exact = compute_exact_shapley(compute_response, rows, background)
    sampled = estimate_shapley(compute_response, rows, background, 8, make_rng())
    np.testing.assert_allclose(sampled.values, exact.values, atol=0.01)


def test_derived_input_is_attributed_to_parents_unless_separate():
    model = {"type": "linear", "inputs": ["half"]}
    pipeline = fit_test_pipeline(make_synthetic_table(), model, derived={"half": "b / 2"})
    joint_values, separate_values = (
        compute_attribution(pipeline, pipeline.data.features, make_rng(), separate=flag).values
        for flag in (False, True)
    )
    np.testing.assert_allclose(joint_values[:, 1], separate_values[:, 2], atol=1e-10)
    np.testing.assert_allclose(separate_values[:, :2], 0, atol=1e-10)


def test_values_scale_with_output_units():
    first, second = (fit_test_pipeline(make_synthetic_table() * scale) for scale in (1, [1e-12, 1e6, 1e6, 1e-12]))
    unscaled, scaled = (
        compute_attribution(pipeline, pipeline.data.features, make_rng(), separate=False).values
        for pipeline in (first, second)
    )
    np.testing.assert_allclose(scaled / [1e6, 1e-12], unscaled, atol=1e-5)

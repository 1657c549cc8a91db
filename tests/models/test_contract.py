"""Contract tests that every model type must pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from matdesign.analysis.predictions import build_prediction_table
from matdesign.config.models import get_model_spec_types
from matdesign.data.holdout import build_group_folds
from matdesign.data.training_set import FitTask
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.refitting import iter_fold_pipelines
from matdesign.results.formats import decode_state, encode_state
from tests.support import CONTEXT, CPU, fit_test_pipeline, load_spec_and_table, make_synthetic_table

QUERY_POINTS = np.array([[0.2, 150.0], [0.5, 200.0], [0.9, 280.0]])
# The limits for y and z. A short search may miss the curvature of y in an inner fold, which correctly widens intervals.
MAX_WIDTH_RATIOS = (4, 2)

FAST_OPTIONS = {
    "network": {"members": 2, "iterations": 200, "hidden": [16], "learning_rate": 0.01},
    "cnn": {"members": 1, "iterations": 200, "channels": [4], "hidden": [8], "learning_rate": 0.01},
    "forest": {"trees": 15},
    "gbdt": {"trees": 20, "learning_rate": 0.3},
    "xgboost": {"trees": 20, "learning_rate": 0.3},
    "lightgbm": {"trees": 20, "learning_rate": 0.3},
    "stack": {"models": ["kriging", "tree"]},
    "formula": {"formula": "p + q * a + r * b", "constants": ["p", "q", "r"]},
    "rsvcm": {"shifts": [0, 0.2], "transforms": ["x^2", "log(x)"]},
    "gep": {"evaluations": 500},
    "svcm_gep": {"evaluations": 500, "shifts": 0, "generations": 1},
    "hcvcm_gep": {"evaluations": 500},
    "equation": {"families": ["hinges", "genes"], "evaluations": 100, "max_size": 25},
}
CHAINS = [
    [{"type": "mcmc", "draws": 1000, "burn": 200, "chains": 10, "keep": 5}],
    [{"type": "kriging", "points": 20}],
    [{"type": "noise", "copies": 2}],
    [{"type": "mixup", "rows": 80}],
]
MODELS = {name: {"type": name} | FAST_OPTIONS.get(name, {}) for name in get_model_spec_types()}
MODELS |= {f"enriched by {chain[0]['type']}": {"type": "kriging", "enrich": chain} for chain in CHAINS}
MODELS["selected and tuned"] = {"type": "kriging", "select": {"keep": 1}, "tune": {"kernel": ["gaussian", "linear"]}}
MODELS["selected"] = {"type": "auto", "select": {"keep": 1}}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def fitted_pipeline(model):
    return fit_test_pipeline(make_synthetic_table(), model)


def predict_held_out(loaded_spec, data, folds):
    """Return held-out means, lower and upper bounds with shape (3, rows, outputs), computed as `evaluate` does."""
    fits = iter_fold_pipelines(loaded_spec.spec.resolve_models()["m"], FitTask(data, 0), folds, CONTEXT)
    rows = build_prediction_table(data, fits, "m").query("held_out")
    return np.array([rows.pivot(index="row", columns="output", values=v) for v in ("predicted", "lower", "upper")])


def compute_width_ratio(pipeline):
    """Return each output's mean interval width, divided by the narrowest fixed width with 90 % test coverage."""
    test_rows = make_synthetic_table(200, 1, seed=1)
    mean, lower, upper = pipeline.predict_intervals(test_rows[["a", "b"]].to_numpy())
    return (upper - lower).mean(axis=0) / (2 * np.quantile(np.abs(mean - test_rows[["y", "z"]]), 0.9, axis=0))


def test_model_is_accurate_and_intervals_cover_new_specimens(model, fitted_pipeline):
    test_rows = make_synthetic_table(200, 1, seed=1)
    mean, lower, upper = fitted_pipeline.predict_intervals(test_rows[["a", "b"]].to_numpy())
    observed = test_rows[["y", "z"]].to_numpy()
    assert 0.75 < ((lower <= observed) & (observed <= upper)).mean() <= 1
    if model["type"] != "mean":
        assert np.square(mean - observed)[:, 1].mean() < 0.2 * observed[:, 1].var()


def test_interval_width_ratio_is_bounded(fitted_pipeline):
    assert (compute_width_ratio(fitted_pipeline) < MAX_WIDTH_RATIOS).all()


def test_width_check_detects_inflated_intervals():
    pipeline = fit_test_pipeline(make_synthetic_table(), "linear")
    inflated = [
        replace(calibration, model_variance=make_synthetic_table()["y"].var() * 16)
        for calibration in pipeline.calibrations
    ]
    assert (compute_width_ratio(replace(pipeline, calibrations=inflated)) > MAX_WIDTH_RATIOS).all()


def test_mean_is_identical_with_and_without_variance(fitted_pipeline):
    means = fitted_pipeline.predict_means(QUERY_POINTS)
    np.testing.assert_allclose(means, fitted_pipeline.predict_intervals(QUERY_POINTS)[0], rtol=1e-12)


def test_fit_is_invariant_to_row_order(model, fitted_pipeline):
    refitted = fit_test_pipeline(make_synthetic_table().sample(frac=1, random_state=0), model)
    actual = refitted.predict_intervals(QUERY_POINTS)
    np.testing.assert_allclose(actual, fitted_pipeline.predict_intervals(QUERY_POINTS), rtol=1e-6)


def test_fit_is_invariant_to_units(model, fitted_pipeline):
    rescaled = fit_test_pipeline(make_synthetic_table() * [1e-12, 1e6, 1e6, 1e-12], model)
    actual = rescaled.predict_intervals(QUERY_POINTS * [1e-12, 1e6]) / [1e6, 1e-12]
    np.testing.assert_allclose(actual, fitted_pipeline.predict_intervals(QUERY_POINTS), rtol=1e-5)


def test_save_and_load(fitted_pipeline):
    restored = Pipeline.from_state(decode_state(encode_state(fitted_pipeline.to_state())), CPU)
    actual = restored.predict_intervals(QUERY_POINTS)
    np.testing.assert_allclose(actual, fitted_pipeline.predict_intervals(QUERY_POINTS), rtol=1e-12)
    np.testing.assert_allclose(restored.coupling.batch, fitted_pipeline.coupling.batch)


def test_held_out_values_do_not_leak_into_predictions(model):
    frame = make_synthetic_table(12)
    loaded_spec, table = load_spec_and_table(frame, models={"m": model})
    folds = build_group_folds(table.data, 3, seed=0)
    rows = folds[0].held_out
    frame.loc[rows, ["y", "z"]] = -50 * frame.loc[rows, ["z", "y"]].to_numpy()
    before, after = (
        predict_held_out(loaded_spec, data, folds) for data in (table.data, load_spec_and_table(frame)[1].data)
    )
    np.testing.assert_allclose(after[:, rows], before[:, rows], rtol=1e-9)
    assert not np.allclose(after, before)


def test_edge_case_table_gives_valid_intervals(model):
    """The table has missing values, zeros, a constant input, a category, ages, and two rows 1e-12 apart."""
    frame = make_synthetic_table(16).assign(flat=7.0, kind=np.repeat(list("pq"), 16), age=[7, 28] * 16)
    frame["y"] = (frame["y"] - 15).clip(lower=0)
    frame.loc[::4, "z"] = np.nan
    frame = pd.concat([frame, frame[:1].assign(a=frame["a"][0] + 1e-12)])
    inputs = {"a": {}, "b": {}, "flat": {}, "kind": {"categorical": True}, "age": {}}
    pipeline = fit_test_pipeline(frame, model, inputs=inputs)
    results = pipeline.predict_intervals(np.vstack([pipeline.data.inputs, [-1, 0, 9, 0, 1]]))
    assert np.isfinite(results).all()
    assert (results >= 0).all()
    assert (results[1] <= results[2]).all()


def test_fit_accepts_one_input_and_three_mixes(model):
    if "formula" in model:
        model = model | {"formula": "p + q * a^r"}
    loaded_spec, table = load_spec_and_table(make_synthetic_table(3, 1), inputs=["a"], models={"m": model})
    results = predict_held_out(loaded_spec, table.data, build_group_folds(table.data, 10, 0))
    assert np.isfinite(results).all()
    assert (results[1] < results[2]).all()

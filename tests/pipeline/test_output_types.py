"""Tests of fresh, pass/fail and log-scale outputs, outliers and prediction bounds, across model types."""

import numpy as np
import pandas as pd
import pytest

from matdesign.models.symbolic.printing import EquationPrinter
from matdesign.pipeline.fitted import Pipeline
from matdesign.results.formats import decode_state, encode_state
from tests.models.symbolic.support import EVALUATORS
from tests.models.test_contract import MODELS, QUERY_POINTS
from tests.support import CPU, fit_test_pipeline, load_spec_and_table, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

MODEL_NAMES = ["auto", "kriging", "linear", "network", "msvr", "forest", "stack", "polynomial", "enriched by noise"]
INPUTS_WITH_AGE = ["a", "b", "age"]


def make_table_with_ages(name, *, repeat_fresh):
    frame = make_synthetic_table(15, 3).assign(age=[3, 28, 90] * 15)
    frame["y"] += np.log(frame["age"])
    fresh_values = frame.pop("z").groupby(frame["a"]).transform("first")
    return frame.assign(**{name: fresh_values if repeat_fresh else fresh_values.where(frame["age"] == 3)})


@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize(
    ("name", "output_spec", "repeat_fresh"), [("z", {}, True), ("flow_mm", {}, False), ("z", {"fresh": True}, False)]
)
def test_fresh_output_is_constant_across_ages(model_name, name, output_spec, repeat_fresh):
    spec = {"inputs": INPUTS_WITH_AGE, "derived": {"maturity": "b * log(age)"}, "outputs": {"y": {}, name: output_spec}}
    pipeline = fit_test_pipeline(make_table_with_ages(name, repeat_fresh=repeat_fresh), MODELS[model_name], **spec)
    table = pipeline.predict_table(np.array([[0.5, 200, age] for age in (3, 28, 90.0)]))
    assert np.ptp(table.filter(regex=f"{name}_(predicted|lower|upper)"), axis=0).max() < 1e-9
    assert table[f"{name}_predicted"][0] == pytest.approx(10, abs=2)
    assert np.ptp(table["y_predicted"]) > 0.1
    assert not table["extrapolated"].any()


def test_age_dependent_slump_is_not_fresh_and_untested_age_is_flagged():
    frame = make_table_with_ages("slump", repeat_fresh=True).assign(slump=lambda df: df.slump - np.log(df.age))
    assert not load_spec_and_table(frame, inputs=INPUTS_WITH_AGE, outputs=["slump"])[1].data.columns.outputs[0].fresh
    pipeline = fit_test_pipeline(make_table_with_ages("z", repeat_fresh=False), inputs=INPUTS_WITH_AGE)
    table = pipeline.predict_table(np.array([[0.5, 200, 3.0], [0.5, 200, 28]]))
    assert table.filter(like="extrapolated").to_numpy().tolist() == [[False] * 3, [True, False, True]]


def make_log_scale_table(seed=0):
    return make_synthetic_table(24, 1, noise=0.05, seed=seed).assign(z=lambda df: 10 ** (df.z / 2 - 14))


@pytest.mark.parametrize("model_name", [*MODEL_NAMES, "equation", "gmdh"])
def test_log_scale_output_has_bounded_relative_error(model_name):
    pipeline = fit_test_pipeline(make_log_scale_table(), MODELS[model_name])
    mean, lower, upper = pipeline.predict_intervals(QUERY_POINTS)[..., 1]
    tolerance = 0.6 if model_name == "forest" else 0.3
    np.testing.assert_allclose(np.log10(mean), QUERY_POINTS[:, 1] / 40 - 14, atol=tolerance)
    assert ((lower > 0) & (lower < mean) & (mean < upper)).all()
    np.testing.assert_allclose(pipeline.predict_means(QUERY_POINTS)[:, 1], mean)
    restored = Pipeline.from_state(decode_state(encode_state(pipeline.to_state())), CPU)
    restored_intervals = restored.predict_intervals(QUERY_POINTS)
    np.testing.assert_allclose(restored_intervals, pipeline.predict_intervals(QUERY_POINTS), rtol=1e-9)


def test_log_scale_fit_matches_fit_on_log_values():
    log_table = make_log_scale_table().assign(z=lambda df: np.log10(df.z))
    log_intervals = fit_test_pipeline(log_table).predict_intervals(QUERY_POINTS)[..., 1]
    intervals = fit_test_pipeline(make_log_scale_table()).predict_intervals(QUERY_POINTS)[..., 1]
    np.testing.assert_allclose(np.log10(intervals), log_intervals, atol=1e-6)


@pytest.mark.parametrize(
    "model", ["polynomial", {"type": "formula", "formula": "p * exp(q * b)", "constants": ["p", "q"]}]
)
def test_log_scale_equation_is_printed_in_original_units(model):
    pipeline = fit_test_pipeline(make_log_scale_table(), model, outputs=["z"])
    printer = EquationPrinter(pipeline.ensemble.parts[0].members[0].equations[0])
    predicted = pipeline.predict_means(QUERY_POINTS[:1]).item()
    assert np.log10(predicted) == pytest.approx(150 / 40 - 14, abs=0.1)
    evaluated = [evaluate(printer, {"a": 0.2, "b": 150.0}) for evaluate in EVALUATORS]
    assert evaluated == pytest.approx([predicted] * 4, rel=1e-9, abs=0)


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_pass_fail_output_predicts_probability(model_name):
    frame = make_synthetic_table(40, 1, noise=0.5).assign(z=lambda df: np.where(df.z > 10, "pass", "fail"))
    pipeline = fit_test_pipeline(frame, MODELS[model_name])
    points = np.array([[0.5, b] for b in (-500, 115, 200, 285, 900.0)])
    probability, lower, upper = pipeline.predict_intervals(points)[..., 1]
    assert ((lower >= 0) & (lower <= probability) & (probability <= upper) & (upper <= 1)).all()
    assert probability[1] < 0.15 < 0.85 < probability[3]
    if model_name in ("auto", "kriging"):  # the true probability at b = 200 is 0.5
        assert 0.05 < probability[2] < 0.95
    np.testing.assert_allclose(pipeline.predict_means(points)[:, 1], probability)


@pytest.mark.parametrize(("column", "offset"), [("y", 6), ("y", 200), ("b", 120), ("b", 2000)])
def test_default_model_is_robust_to_single_outlier(column, offset):
    frame = make_synthetic_table(30, 1, noise=0.1)
    row = (frame["b"] + 100 * (frame["a"] - 0.5).abs()).idxmin()
    corrupted = frame.copy()
    corrupted.loc[row, column] += offset
    pipeline = fit_test_pipeline(corrupted)
    assert {outlier.value for outlier in pipeline.outliers} <= set(corrupted.loc[row])
    expected = fit_test_pipeline(frame.drop(index=row)).predict_intervals(QUERY_POINTS)
    np.testing.assert_allclose(pipeline.predict_intervals(QUERY_POINTS), expected, atol=0.15)


def test_outlier_repeated_across_ages_is_reported_once():
    frame = make_table_with_ages("z", repeat_fresh=True)
    frame.loc[3:5, "z"] *= 10
    frame.loc[9:11, "b"] *= 10
    assert [outlier.name for outlier in fit_test_pipeline(frame, inputs=INPUTS_WITH_AGE).outliers] == ["b", "z"]


@pytest.mark.parametrize("model_name", [*MODEL_NAMES, "gep", "hcvcm", "mars"])
def test_predictions_are_bounded_far_from_data(model_name):
    frame = make_synthetic_table(5, 1).assign(y=lambda df: 1 / (df.a + 0.1))
    distant_points = np.array([[a, b] for a in (-30, -0.1001, 0.5, 30) for b in (-1e4, 1e-3, 1e4)])
    intervals = fit_test_pipeline(frame, MODELS[model_name]).predict_intervals(distant_points)
    assert ((intervals >= 0) & (intervals <= 2.5 * frame[["y", "z"]].max().to_numpy() + 1e-9)).all()


def test_reciprocal_guard_is_in_every_export_format():
    frame = pd.DataFrame({"a": np.linspace(1, 5, 9), "b": 1.0}).eval("y = 10 / a")
    pipeline = fit_test_pipeline(frame, {"type": "formula", "formula": "p / a", "constants": ["p"]}, outputs=["y"])
    printer = EquationPrinter(pipeline.ensemble.parts[0].members[0].equations[0])
    for a, expected in ((1e-6, 25), (-1e-6, 0), (2, 5)):
        results = [
            pipeline.predict_means(np.array([[a, 1.0]])).item(),
            *(evaluate(printer, {"a": a, "b": 1}) for evaluate in EVALUATORS),
        ]
        assert results == pytest.approx([expected] * 5)

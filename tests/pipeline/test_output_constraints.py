import numpy as np
import pandas as pd
import pytest

from matdesign import DataError
from matdesign.analysis.importance import compute_held_out_importance
from matdesign.config.stages import ExplainSpec
from matdesign.data.ages import infer_age_direction
from matdesign.data.training_set import FitTask
from matdesign.models.gp.process import find_ratio
from tests.models.test_contract import MODELS
from tests.support import CONTEXT, fit_test_pipeline, load_spec_and_table, make_synthetic_table

SWEEP = np.column_stack([np.linspace(-0.1, 1.1, 200), np.full(200, 200.0)])


@pytest.mark.parametrize("model", ["auto", "tree"])
def test_monotonicity_and_bounds_apply_only_to_their_output(model):
    frame = make_synthetic_table().assign(y=lambda df: df.y.clip(upper=18))
    constrained = fit_test_pipeline(frame, model, outputs={"y": {"rises_with": "a", "bounds": [None, 18]}, "z": {}})
    unconstrained = fit_test_pipeline(frame, model)
    mean, lower, upper = constrained.predict_intervals(SWEEP)[..., 0]
    assert np.diff(unconstrained.predict_means(SWEEP)[:, 0]).min() < -0.01
    assert np.diff(mean).min() > -1e-9
    assert upper.max() <= 18
    assert ((lower <= mean) & (mean <= upper)).all()
    expected = unconstrained.predict_intervals(SWEEP)[..., 1]
    np.testing.assert_allclose(constrained.predict_intervals(SWEEP)[..., 1], expected)


def test_monotonic_response_is_unchanged_at_knots():
    points = np.column_stack([np.full(50, 0.5), np.linspace(90, 310, 50)])
    constrained = fit_test_pipeline(make_synthetic_table(), outputs={"y": {}, "z": {"rises_with": ["b"]}})
    unconstrained = fit_test_pipeline(make_synthetic_table())
    (direction,) = constrained.output_constraints.monotonic_constraints[1]
    np.testing.assert_allclose(constrained.predict_means(points), unconstrained.predict_means(points), rtol=5e-3)
    knots = np.array([[0.5, knot] for knot in direction.knots])
    np.testing.assert_allclose(constrained.predict_means(knots), unconstrained.predict_means(knots))


def test_output_is_monotonic_in_age_unless_data_contradict():
    frame = make_synthetic_table(10, 4, noise=0.5).assign(age=[3, 7, 28, 90] * 10)
    frame["y"] += np.tile([0, 4, 8, 7.9], 10)
    frame["z"] += np.tile([0, 6, 12, 8], 10)
    pipeline = fit_test_pipeline(frame, inputs=["a", "b", "age"])
    assert [infer_age_direction(pipeline.data, output) for output in (0, 1)] == [1, 0]
    y, z = np.diff(pipeline.predict_means(np.array([[0.5, 200, age] for age in range(1, 200)], dtype=float)), axis=0).T
    assert y.min() > -1e-9 > z.min()


def test_data_outside_bounds_is_rejected():
    with pytest.raises(DataError, match="outside its bounds"):
        load_spec_and_table(make_synthetic_table(), outputs={"y": {"bounds": [0, 12]}})


def test_find_ratio_detects_water_binder_ratio():
    rng, names = np.random.default_rng(0), ["sand", "cement", "stone", "water", "slag"]
    frame = pd.DataFrame(rng.uniform([600, 200, 900, 150, 0], [900, 450, 1100, 220, 200], (60, 5)), columns=names)
    frame["y"] = 200 / 8 ** (frame.water / (frame.cement + frame.slag)) + rng.normal(size=60)
    data = load_spec_and_table(frame, inputs=names, outputs=["y"])[1].data
    ratio = find_ratio(data.columns, data.group_by_condition(0))
    assert (sorted(ratio.numerator), ratio.denominator) == ([1, 4], 3)


@pytest.mark.parametrize("model", ["auto", "forest", "xgboost", "network", "stack"])
def test_two_monotonic_constraints_hold_between_and_beyond_knots(model):
    outputs = {"y": {"rises_with": "a", "falls_with": "b"}}
    pipeline = fit_test_pipeline(make_synthetic_table(noise=1.5), MODELS[model], outputs=outputs)
    grid = np.stack(np.meshgrid(np.linspace(-0.6, 1.6, 90), np.linspace(0, 400, 90), indexing="ij"), axis=-1)
    means = pipeline.predict_means(grid.reshape(-1, 2)).reshape(90, 90)
    assert np.diff(means, axis=0).min() > -1e-9
    assert np.diff(means, axis=1).max() < 1e-9


@pytest.mark.parametrize("model", ["forest", "stack"])
def test_intervals_and_importance_use_constrained_model(model):
    """z rises with b, so `falls_with` gives an uninformative model, which its intervals and importance must reflect."""
    frame, spec = make_synthetic_table(30, 1), {"outputs": {"z": {"falls_with": "b"}}}
    holdout = make_synthetic_table(200, 1, seed=1)
    pipeline = fit_test_pipeline(frame, MODELS[model], **spec)
    _, lower, upper = pipeline.predict_intervals(holdout[["a", "b"]].to_numpy())[..., 0]
    assert holdout["z"].between(lower, upper).mean() > 0.8
    loaded_spec, table = load_spec_and_table(frame, models={"m": MODELS[model]}, **spec)
    model_spec = loaded_spec.spec.resolve_models()["m"]
    importance = compute_held_out_importance(model_spec, FitTask(table.data, 0), ExplainSpec(folds=2), CONTEXT)
    assert abs(importance.permutation_importance[1, 0]) < 0.1 * frame["z"].std()

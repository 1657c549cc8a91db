import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from matdesign import DataError, Experiment
from matdesign.data.training_set import FitTask
from matdesign.pipeline.enrichment.base import EnrichmentContext
from matdesign.pipeline.enrichment.chain import enrich_tasks
from matdesign.pipeline.enrichment.kriging import select_hybrid_points
from matdesign.pipeline.enrichment.mcmc import POOLING_GRID, compile_log_posterior, compute_pooled_variances
from tests.support import CPU, fit_test_pipeline, load_spec_and_table, make_synthetic_table

MCMC = {"type": "mcmc", "draws": 2000, "burn": 400, "chains": 10}
STEPS = [MCMC, {"type": "kriging", "points": 60}, {"type": "noise"}, {"type": "mixup", "rows": 300}]


def run_chain(frame, *chain, **spec):
    loaded_spec, table = load_spec_and_table(frame, enrich={"chain": list(chain)}, **spec)
    context = EnrichmentContext(CPU, tuple(loaded_spec.spec.constraints))
    return enrich_tasks(loaded_spec.spec.enrich["chain"], [FitTask(table.data, 0, record_trace=True)], context)[0]


@pytest.mark.parametrize("has_constraint", [True, False])
@pytest.mark.parametrize("step", STEPS, ids=lambda step: step["type"])
def test_synthetic_rows_satisfy_constraints_and_bounds(step, has_constraint):
    parts = np.repeat(np.random.default_rng(0).dirichlet([3, 3, 3], 20) * 100, 2, axis=0)
    frame = make_synthetic_table().assign(a=parts[:, 0], b=parts[:, 1], c=parts[:, 2], kind=np.repeat(list("pq"), 20))
    frame["y"] = (frame["y"] - 16).clip(lower=0)
    inputs = {"a": {}, "b": {}, "c": {}, "kind": {"categorical": True}}
    constraints = ["a + b + c == 100"] * has_constraint
    data = run_chain(frame, step, inputs=inputs, derived={"r": "a / b"}, constraints=constraints).data
    a, b, c, kind, ratio = data.features[data.origin > 0].T
    assert len(a) > 150
    np.testing.assert_allclose(a + b + c, 100, atol=1e-3)
    np.testing.assert_allclose(ratio, a / b)
    assert set(kind) == {0, 1}
    assert data.outputs.min() == 0
    np.testing.assert_array_equal(data.outputs[:40], frame[["y", "z"]])


def test_mcmc_samples_condition_normal_and_converges():
    frame = make_synthetic_table(4, 3)
    enriched_data = run_chain(frame, {"type": "mcmc", "keep": 2000})
    synthetic = enriched_data.data.take_rows(enriched_data.data.origin > 0)
    specimens = frame[["y", "z"]][:3].to_numpy()
    condition_outputs = synthetic.outputs[synthetic.condition == enriched_data.data.condition[0]]
    scores = (condition_outputs - specimens.mean(axis=0)) / specimens.std(axis=0, ddof=1)
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01
    assert (enriched_data.diagnostics["draws"] == 50_000).all()
    assert enriched_data.diagnostics["rhat"].max() < 1.01
    assert enriched_data.diagnostics["effective_size"].min() > 10_000


def test_kriged_specimens_match_mean_noise_and_constraints():
    frame = make_synthetic_table(30, 4)
    enriched_data = run_chain(frame, MCMC, {"type": "kriging", "points": 300}, constraints=["a <= 0.6"])
    rows = np.column_stack([enriched_data.data.features, enriched_data.data.outputs[:, 0]])
    a, b, y = rows[enriched_data.data.origin == 2].T
    errors = y - (10 + 4 * np.sin(3 * a) + b / 50)
    assert a.max() <= 0.6 + 1e-8
    assert abs(errors.mean()) < 0.08
    assert errors.std() == pytest.approx(0.3, rel=0.2)


def test_hybrid_sampling_matches_reference_implementation():
    rng = np.random.default_rng(0)
    candidates, observed_points, variance, expected = rng.random((80, 2)), rng.random((5, 2)), rng.random(80), []
    for _ in range(20):
        distance = cdist(candidates, np.vstack([observed_points, candidates[expected]])).min(axis=1)
        score = distance / distance.max() + variance / variance.max()
        score[expected] = -1
        expected.append(score.argmax())
    assert select_hybrid_points(candidates, observed_points, variance, 20).tolist() == expected


def test_noise_step_perturbation_is_bounded():
    data = run_chain(make_synthetic_table(5, 1), {"type": "noise"}).data
    rows = np.hstack([data.features, data.outputs])
    ratios = rows[5:] / np.repeat(rows[:5], 9, axis=0)
    assert 0.025 < np.abs(ratios - 1).max() <= 0.03


@pytest.mark.parametrize("step", STEPS[:2], ids=lambda step: step["type"])
def test_unreplicated_data_uses_kriging_noise_and_adds_note(step):
    enriched_data = run_chain(make_synthetic_table(40, 1), step)
    synthetic = enriched_data.data.take_rows(enriched_data.data.origin > 0)
    assert '"y" has no replicates, so its scatter is taken from the kriging noise.' in enriched_data.notes
    pooled_sd = np.sqrt(pd.Series(synthetic.outputs[:, 0]).groupby(synthetic.condition).var().mean())
    assert pooled_sd == pytest.approx(0.3, rel=0.4)


def test_pooled_variance_matches_hierarchical_posterior():
    squares, dof = np.array([0.2, 2.0, 5.0]), np.array([2.0, 2.0, 3.0])
    scale, prior_dof = np.exp(POOLING_GRID.T)[..., None]
    expected = stats.f.logpdf(squares / dof, dof, prior_dof, scale=scale).sum(axis=1)
    expected += stats.norm.logpdf(POOLING_GRID, [0, np.log(8)], [1.5, 1.2]).sum(axis=1)
    assert np.ptp(compile_log_posterior()(squares, dof) - expected) < 1e-6
    low, high, single = compute_pooled_variances(np.array([0.1, 1.9, np.nan]), np.array([3, 3, 1]), average=1.0)
    assert 0.1 < low < single < high < 1.9


def test_synthetic_rows_do_not_narrow_intervals():
    point = np.array([[0.5, 200.0]])
    baseline_width, enriched_width = (
        np.ptp(fit_test_pipeline(make_synthetic_table(), {"type": "linear"} | extra).predict_intervals(point), axis=0)
        for extra in ({}, {"enrich": [MCMC | {"keep": 500}]})
    )
    np.testing.assert_allclose(enriched_width, baseline_width)


def test_chain_exceeding_row_limit_is_rejected():
    with pytest.raises(DataError, match="is the most"):
        run_chain(make_synthetic_table(), {"type": "noise", "copies": 1000}, {"type": "noise", "copies": 1000})


def test_enrich_defaults_to_mcmc_then_kriging(lab_directory):
    (table,) = Experiment("lab.yaml").enrich().values()
    assert list(table["origin"].unique()) == ["measured", "mcmc", "kriging"]
    file_names = {path.name for path in (lab_directory / "runs/lab/enrich/default").iterdir()}
    assert {"diagnostics.csv", "likeness.csv", "likeness.png", "draws.png"} <= file_names

from dataclasses import replace

import numpy as np
import torch

from matdesign.models.gp import fitting, mixture, problem, process
from matdesign.models.gp.conditioning import compute_fitc_posterior
from matdesign.models.gp.problem import ProcessStructure
from matdesign.models.numerics import solvers
from matdesign.pipeline.fitted import Pipeline
from matdesign.results.formats import decode_state, encode_state
from matdesign.utils.serialization import deserialize
from matdesign.workflow.migration import upgrade_process_state
from tests.models.test_kriging import QUERY_POINTS, make_fixed_process, make_problem, predict_component
from tests.support import CPU, fit_test_pipeline, make_synthetic_table


def test_inducing_points_at_all_conditions_match_exact_posterior():
    exact, induced = (
        make_fixed_process(make_problem(ProcessStructure("matern32", "linear", effects=("linear",)))[0])
        for _ in range(2)
    )
    fitc_posterior = compute_fitc_posterior(
        exact.posterior.points, exact.problem, exact.covariance, torch.tensor(exact.noise)
    )
    induced = replace(induced, stored_posterior=fitc_posterior)
    actual, expected = predict_component(induced, QUERY_POINTS[None]), predict_component(exact, QUERY_POINTS[None])
    torch.testing.assert_close(actual.location, expected.location, atol=1e-5, rtol=0)
    torch.testing.assert_close(actual.model_covariance, expected.model_covariance, atol=1e-5, rtol=0)
    np.testing.assert_allclose(induced.compute_loo_errors(), exact.compute_loo_errors(), atol=0.5)


def test_inducing_model_improves_with_rows_and_keeps_coverage(monkeypatch):
    for module in (mixture, problem, process, fitting):
        monkeypatch.setattr(module, "MAX_EXACT_CONDITIONS", 40)
    test_rows = make_synthetic_table(500, 1, seed=1)
    small, large = (
        fit_test_pipeline(make_synthetic_table(size, 1), outputs=["y"]).predict_intervals(
            test_rows[["a", "b"]].to_numpy()
        )[..., 0]
        for size in (40, 800)
    )
    assert np.square(large[0] - test_rows["y"]).mean() < np.square(small[0] - test_rows["y"]).mean()
    state = fit_test_pipeline(make_synthetic_table(100, 1)).to_state()
    restored = Pipeline.from_state(decode_state(encode_state(state)), CPU)
    assert restored.ensemble.parts[0].members[0].processes[0][0].stored_posterior is not None
    np.testing.assert_allclose(restored.predict_intervals(test_rows[["a", "b"]].to_numpy())[0, :, 0], large[0], atol=1)
    assert 0.8 < test_rows["y"].between(large[1], large[2]).mean() < 0.97


def test_legacy_single_warp_inducing_state_predicts_identically(monkeypatch):
    for module in (mixture, problem, process, fitting):
        monkeypatch.setattr(module, "MAX_EXACT_CONDITIONS", 40)
    monkeypatch.setattr(solvers, "MIN_BAND_ROWS", 8)
    pipeline = fit_test_pipeline(make_synthetic_table(100, 1), "kriging", outputs=["y"])
    ((original,),) = pipeline.ensemble.parts[0].members[0].processes
    state = original.to_state()
    (scale,), posterior = state.pop("scales"), state["posterior"]
    del state["problem"]["log_slopes"]
    state["problem"] |= {"means": original.problem.means[:, 0], "sum_squares": original.problem.sum_squares.item()}
    posterior |= {name: posterior[name][:, 0] for name in ("coefficients", "alpha", "errors")}
    posterior["whitener"] = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 40)))[0] @ posterior["whitener"]
    upgraded_state = upgrade_process_state(state | {"warp": scale["warp"], "weight": 1.0})
    restored = deserialize(process.GaussianProcess, upgraded_state, CPU)
    rows = make_synthetic_table(5, 1, seed=1)[["a", "b"]].to_numpy()[None]
    actual, expected = predict_component(restored, rows), predict_component(original, rows)
    torch.testing.assert_close((actual.mean, actual.model_covariance), (expected.mean, expected.model_covariance))

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from sklearn.metrics.pairwise import rbf_kernel

from matdesign.models.svr import solve_msvr
from tests.support import fit_test_pipeline, make_synthetic_table


@pytest.mark.parametrize("has_missing", [False, True])
def test_solver_reaches_minimum_of_error_norm_loss(has_missing):
    rng = np.random.default_rng(0)
    kernel, targets = rbf_kernel(rng.normal(size=(12, 2))), rng.normal(size=(12, 3))
    targets[:3, 1] *= np.nan if has_missing else 1

    def compute_loss(flat):
        weights, intercepts = flat[:36].reshape(12, 3), flat[36:]
        norms = np.linalg.norm(np.nan_to_num(targets - kernel @ weights - intercepts), axis=1)
        return (weights * (kernel @ weights)).sum() / 2 + 5 * np.square(np.maximum(norms - 0.8, 0)).sum()

    solution = solve_msvr(torch.tensor(kernel[None]), torch.tensor(targets[None]), penalty=5, epsilon=0.8)
    min_loss = minimize(compute_loss, np.zeros(39)).fun
    assert compute_loss(np.concatenate([part.flatten() for part in solution])) == pytest.approx(min_loss, rel=1e-4)


def test_only_unspecified_hyperparameters_are_tuned():
    assert set(fit_test_pipeline(make_synthetic_table(), {"type": "msvr", "c": 3}).tuned_params) == {"epsilon", "width"}

import numpy as np
import pytest
import torch
from scipy import stats

from matdesign.models.numerics.distribution import Distribution, MixtureComponent
from matdesign.models.numerics.draws import OutputCorrelation, estimate_correlation, make_sobol_draws
from matdesign.models.numerics.warp import Warp
from tests.support import CPU

INDEPENDENT_CORRELATION = OutputCorrelation(np.eye(1), np.eye(1))


def make_component(location=10.0, weight=1.0, warp=None, dof=1e6, covariance=((1.0,),), noise=(0.5, 0.5, 2.0)):
    covariance = torch.tensor([covariance], dtype=torch.float64)
    location, warp = torch.full_like(covariance[..., 0], location), warp or Warp()
    mean = warp.compute_moments(location, covariance[..., 0] + sum(noise))[0]
    return MixtureComponent(weight, warp, location, mean, covariance, *noise, dof)


@pytest.mark.parametrize("dof", [3, 8, 100])
def test_quantiles_match_student_t(dof):
    quantiles = Distribution.from_components((make_component(dof=dof),)).compute_quantiles().flatten() - 10
    np.testing.assert_allclose(quantiles, 2 * stats.t.ppf([0.05, 0.95], dof), rtol=0.01)


def test_warped_mixture_quantiles_and_mean_match_draws():
    warps = [Warp("identity", 0, 20, 2), Warp("sqrt", 1, 4, 0.2), Warp("log", 1, 3.3, 0.1)]
    components = tuple(make_component(0, w, warp, 40) for w, warp in zip((0.5, 0.3, 0.2), warps, strict=True))
    mixture = Distribution.from_components(components)
    draws = mixture.draw(make_sobol_draws(INDEPENDENT_CORRELATION, 2**15, 1, CPU)[0], "specimen").flatten().numpy()
    np.testing.assert_allclose(mixture.compute_quantiles().flatten(), np.quantile(draws, [0.05, 0.95]), rtol=0.005)
    assert mixture.compute_mean().item() == pytest.approx(draws.mean(), rel=0.002)


def test_draw_basis_selects_variance_components():
    output = Distribution.from_components((make_component(),))
    (draws,) = make_sobol_draws(INDEPENDENT_CORRELATION, 4096, 1, CPU)
    specimen, mean, low = (output.draw(draws, basis) for basis in ("specimen", "mean", "5th percentile"))
    np.testing.assert_allclose([specimen.var(), mean.var(), low.var()], [4, 2, 1], rtol=0.01)
    assert low.mean().item() == pytest.approx(10 - 1.645 * np.sqrt(3), abs=0.01)


def test_draws_are_joint_across_ages_and_outputs():
    output_correlation = OutputCorrelation(np.array([[1, -0.8], [-0.8, 1]]), np.eye(2))
    output = Distribution.from_components((make_component(covariance=((1.0, 0.9), (0.9, 1.0))),))
    first, second = (output.draw(draws, "specimen")[0] for draws in make_sobol_draws(output_correlation, 8192, 2, CPU))
    assert np.cov(first)[0, 1] == pytest.approx(0.9 + 0.5, abs=0.03)
    assert np.cov(first[0], second[0])[0, 1] == pytest.approx(-0.8 * 2, abs=0.03)


def test_correlation_uses_shared_rows_and_is_positive_definite():
    errors = np.array([[1, 1, np.nan], [np.nan, 1, 1], [1, np.nan, -1]] * 10)
    matrix = estimate_correlation(errors)
    assert np.linalg.eigvalsh(matrix).min() > 0
    assert matrix[0, 1] > 0 > matrix[0, 2]

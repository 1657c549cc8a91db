"""Batched Newton minimisation, triangular matrix products that torch lacks, and Bayesian variance regression."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import betaln, expit
from torch import Tensor

from matdesign.models.numerics.device import should_check_convergence
from matdesign.utils.arrays import FloatArray, IntArray

Objective = Callable[[Tensor, Tensor], "QuadraticModel"]

MAX_NEWTON_STEP = 1.5
NEWTON_DAMPING = 0.02

MIN_BAND_ROWS = 192  # with fewer, reading a matrix takes longer than multiplying by it
MAX_BANDS = 8

# True standard deviations typically differ from the regression's by 50 % or 14 %. The evidence weights the two cases.
RANDOM_EFFECT_DOFS = (4, 30)
MAX_SAMPLE_DOF = 30  # beyond this, the random effect dominates the uncertainty of a sample variance
LAPLACE_STEPS = 25


class QuadraticModel(NamedTuple):
    """A local model of an objective. `curvature` is any positive semi-definite approximation of the Hessian."""

    value: Tensor  # (problems,)
    gradient: Tensor  # (problems, parameters)
    curvature: Tensor  # (problems, parameters, parameters)

    def replace_where(self, mask: Tensor, other: "QuadraticModel") -> "QuadraticModel":
        """Return a copy with the value, gradient and curvature of `other` for the batch entries that `mask` selects."""
        return QuadraticModel(
            torch.where(mask, other.value, self.value),
            torch.where(mask[:, None], other.gradient, self.gradient),
            torch.where(mask[:, None, None], other.curvature, self.curvature),
        )


def minimize_newton(
    objective: Objective, start: Tensor, low: Tensor, high: Tensor, *, tolerance: Tensor, max_steps: int
) -> tuple[Tensor, Tensor]:
    """Return the best point and value of each independent problem, by damped Newton steps between `low` and `high`.

    `objective(points, problems)` receives the indices of the problems that are still running. A problem stops when
    the predicted decrease of its next step is below `tolerance`.
    """
    indices = torch.arange(len(start), device=start.device)
    point, model = start, objective(start, indices)
    best_point, best_value = start.clone(), model.value.clone()
    step_size = torch.ones_like(model.value)
    active = torch.ones_like(step_size, dtype=torch.bool)
    for n_steps in range(max_steps):
        step = compute_newton_step(point, model, low, high)
        step *= step_size[:, None]
        predicted_gain = -(step * model.gradient).sum(-1)
        active &= predicted_gain > 2 * tolerance[indices]
        if should_check_convergence(n_steps, start.device):
            remaining = active.nonzero()[:, 0]
            if not len(remaining):
                break
            if len(remaining) < len(active):
                indices, active, point, step, step_size, predicted_gain, low, high = (
                    part[remaining] for part in (indices, active, point, step, step_size, predicted_gain, low, high)
                )
                model = QuadraticModel(*(part[remaining] for part in model))
        trial = (point + step).clamp(low, high)
        trial_model = objective(trial, indices)
        improved = active & (trial_model.value < model.value)
        step_size = _update_step_size(step_size, predicted_gain, (step * trial_model.gradient).sum(-1), improved)
        point = torch.where(improved[:, None], trial, point)
        model = model.replace_where(improved, trial_model)
        best_point[indices], best_value[indices] = point, model.value
    return best_point, best_value


def _update_step_size(step_size: Tensor, predicted_gain: Tensor, final_slope: Tensor, improved: Tensor) -> Tensor:
    """Return the next step size, scaled by the secant estimate of the best step from the slopes at both ends."""
    ratio = predicted_gain / (predicted_gain + final_slope).clamp_min(1e-12)
    ratio = ratio.nan_to_num(0.0).clamp(0.25, 2.0)
    return (step_size * torch.where(improved, ratio.sqrt(), ratio.clamp_max(0.5))).clamp_max(2.0)


def compute_newton_step(point: Tensor, model: QuadraticModel, low: Tensor, high: Tensor) -> Tensor:
    """Return the damped, length-limited Newton step. A parameter that the gradient pushes past its bound is fixed."""
    free = ~torch.where(model.gradient > 0, point <= low, point >= high)
    curvature = model.curvature * (free[:, :, None] & free[:, None, :])
    # Damping in proportion to the gradient keeps a flat direction from dominating the step.
    curvature.diagonal(dim1=-2, dim2=-1).add_(NEWTON_DAMPING + model.gradient.abs() / (2 * MAX_NEWTON_STEP))
    factor = torch.linalg.cholesky_ex(curvature).L
    step = -torch.cholesky_solve((model.gradient * free)[..., None], factor)[..., 0]
    return step * (MAX_NEWTON_STEP / step.abs().amax(-1, keepdim=True).clamp_min(MAX_NEWTON_STEP))


def _iter_bands(size: int) -> Iterator[tuple[int, int]]:
    """Return the (start, end) rows of at most MAX_BANDS equal blocks of a matrix, for triangular matrix operations."""
    count = min(MAX_BANDS, math.ceil(size / MIN_BAND_ROWS))
    return pairwise(size * band // count for band in range(count + 1))


def multiply_by_lower(rows: Tensor, lower: Tensor) -> Tensor:
    """Return rows @ lower' for `rows` (m, n), skipping most zeros of the lower triangular `lower`."""
    parts = [rows[:, :end] @ lower[start:end, :end].mT for start, end in _iter_bands(len(lower))]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def add_lower_gram(total: Tensor, rows: Tensor) -> None:
    """Add rows' @ rows to `total` (n, n) in place. Only the lower triangle is complete."""
    for start, end in _iter_bands(len(total)):
        total[start:end, :end].addmm_(rows[:, start:end].mT, rows[:, :end])


def invert_lower(lower: Tensor) -> Tensor:
    """Return the inverses of lower triangular matrices (..., n, n), skipping most of their zeros."""
    size = lower.shape[-1]
    inverse = torch.eye(size, dtype=lower.dtype, device=lower.device).expand_as(lower).clone()
    for start, end in _iter_bands(size):
        columns = inverse[..., start:, start:end]
        columns.copy_(torch.linalg.solve_triangular(lower[..., start:, start:], columns, upper=False))
    return inverse


class HypothesisFamily(NamedTuple):
    """Regression hypotheses that each use a few of the terms, with zero-mean normal priors on their coefficients."""

    terms: IntArray  # (hypotheses, used)
    prior_sds: FloatArray  # (hypotheses, used); zero leaves a term out
    probabilities: FloatArray  # (hypotheses,) prior


class LaplacePosteriors(NamedTuple):
    """The Laplace approximation of the posterior, for each of RANDOM_EFFECT_DOFS and each hypothesis."""

    mode: FloatArray  # (dofs, hypotheses, used)
    covariance: FloatArray  # (dofs, hypotheses, used, used)
    log_evidence: FloatArray  # (dofs, hypotheses) up to a constant that depends on the samples alone


class ModelAverage(NamedTuple):
    """The average over hypotheses, weighted by their posterior probabilities."""

    coefficients: FloatArray  # (terms,)
    covariance: FloatArray  # (terms, terms), including the variance between hypotheses
    probabilities: FloatArray  # (hypotheses,) posterior, concatenated over the families


def fit_variance_regression(
    terms: FloatArray, variances: FloatArray, dof: FloatArray, families: Sequence[HypothesisFamily]
) -> ModelAverage:
    """Regress log variance on `terms` (samples, terms), given sample `variances` with `dof` degrees of freedom.

    A chi-square likelihood would take one outlier for a trend. So each true variance is a scaled inverse chi-square
    about the regression, and the ratio of a sample variance to the regression's has an F distribution.
    """
    fits = [fit_laplace_posteriors(terms, variances, dof, family) for family in families]
    max_evidence = max(fit.log_evidence.max() for fit in fits)
    evidence = [np.exp(fit.log_evidence - max_evidence) for fit in fits]
    weights = [family.probabilities * relative for family, relative in zip(families, evidence, strict=True)]
    total = sum(weight.sum() for weight in weights)
    mean, second_moment = np.zeros(terms.shape[1]), np.zeros((terms.shape[1],) * 2)
    for family, fit, weight in zip(families, fits, weights, strict=True):
        squares = fit.covariance + fit.mode[..., None] * fit.mode[..., None, :]
        pairs = family.terms[..., None], family.terms[:, None]
        np.add.at(mean, family.terms, np.einsum("dh,dhi->hi", weight / total, fit.mode))
        np.add.at(second_moment, pairs, np.einsum("dh,dhij->hij", weight / total, squares))
    return ModelAverage(mean, second_moment - np.outer(mean, mean), np.hstack(weights).sum(0) / total)


def fit_laplace_posteriors(
    terms: FloatArray, variances: FloatArray, dof: FloatArray, family: HypothesisFamily
) -> LaplacePosteriors:
    """Return the Laplace posterior and evidence of each candidate regression of log variance, under an F likelihood."""
    design = terms.T[family.terms] * family.prior_sds[..., None]  # scaled, so that every prior is a standard normal
    transposed = design.swapaxes(1, 2)
    sample_shape = np.minimum(dof, MAX_SAMPLE_DOF)[:, None] / 2
    effect_shape = np.reshape(RANDOM_EFFECT_DOFS, (-1, 1, 1, 1)) / 2
    total_shape = sample_shape + effect_shape
    observed = np.log(variances[:, None] * sample_shape / effect_shape)

    def compute_posterior_precision(curvatures: FloatArray) -> FloatArray:
        return design @ (curvatures * transposed) + np.eye(design.shape[1])

    # The curvature never exceeds this bound (Böhning's), so every step ascends, and all steps share one inverse.
    step = np.linalg.inv(compute_posterior_precision(total_shape / 4))
    mode = np.zeros((*step.shape[:-1], 1))
    for _ in range(LAPLACE_STEPS):
        gradients = total_shape * expit(observed - transposed @ mode) - sample_shape
        mode += step @ (design @ gradients - mode)

    excess = observed - transposed @ mode
    mode_precision = compute_posterior_precision(total_shape * expit(excess) * expit(-excess))
    log_likelihoods = sample_shape * excess - total_shape * np.logaddexp(0, excess) - betaln(sample_shape, effect_shape)
    log_posterior = log_likelihoods.sum((2, 3)) - np.square(mode).sum((2, 3)) / 2
    covariance = np.linalg.inv(mode_precision) * family.prior_sds[..., None] * family.prior_sds[:, None]
    log_evidence = log_posterior - np.linalg.slogdet(mode_precision)[1] / 2
    return LaplacePosteriors(mode[..., 0] * family.prior_sds, covariance, log_evidence)

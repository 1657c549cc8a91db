"""The likelihood of many Gaussian processes as one padded tensor program.

The condition means have the covariance
    process * correlation + each effect + batch * (same mix) + (condition + specimen / count) * I
and the deviations of the replicates add an independent term in `specimen` alone. Together they give the likelihood of
all the specimens, at the cost of the conditions. With several warps, the sum of their tempered likelihoods is
maximised, so that each influences the parameters in proportion to its weight in the mixture.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from matdesign.models.gp.kernels import CORRELATIONS, DerivativesFn
from matdesign.models.gp.problem import ProcessProblem, ProcessStructure
from matdesign.models.numerics.device import pad_arrays, to_tensors
from matdesign.models.numerics.solvers import QuadraticModel, invert_lower

# The indices of the parameters, in the order of `ProcessStructure.variance_names`.
PROCESS_INDEX, CONDITION_INDEX, SPECIMEN_INDEX, FIRST_EFFECT_INDEX = range(4)


class Factorization(NamedTuple):
    """A factorised batch, with K the covariance, L its Cholesky factor, F the trend and C the factor of F'K⁻¹F."""

    correlation: Tensor  # (b, n, n)
    derivatives: DerivativesFn
    factor: Tensor  # (b, n, n) L
    trend_factor: Tensor  # (b, p, p) C
    trend_basis: Tensor  # (b, n, p) L⁻¹F C'⁻¹, orthonormal
    projection: Tensor  # (b, p, w) of the whitened means onto `trend_basis`
    residuals: Tensor  # (b, n, w) whitened, after the trend
    failed: Tensor  # (b,)


class EvidenceTerms(NamedTuple):
    """The terms of a warp's log posterior, which is log_slopes - common - chi2 / 2 up to a constant."""

    common: Tensor  # (b,) infinite where the factorisation failed
    chi2: Tensor  # (b, w) squared errors over their variances
    replicate_chi2: Tensor  # (b, w) the replicates' part of those
    tempered: Tensor  # (b, w) each warp's own terms, times the tempering


@dataclass(frozen=True)
class ProblemBatch:
    """Padded tensors of b problems: n conditions, d encoded inputs, p trend terms, w warps and k parameters."""

    structure: ProcessStructure
    points: Tensor  # (b, n, d)
    columns: Tensor  # (b, n, p + w) the trend, then the means
    unused_terms: Tensor  # (b, p) 1 for padding
    row_mask: Tensor  # (b, n) 0 for padding
    pair_mask: Tensor  # (b, n, n) 0 for padding, or (b, 1, 1) if there is none
    effect_matrices: Tensor  # (b, effects, n, n) the matrix of each effect, the same-mix one last
    inverse_counts: Tensor  # (b, n)
    sum_squares: Tensor  # (b, w) of the replicates
    n_repeats: Tensor  # (b,) their degrees of freedom
    log_slopes: Tensor  # (b, w)
    tempering: Tensor  # (b,)
    prior: Tensor  # (b, 2, k) means and precisions

    @classmethod
    def from_problems(cls, problems: Sequence[ProcessProblem], device: torch.device) -> "ProblemBatch":
        """Pad and stack the training data of several Gaussian processes into tensors, to fit them together."""
        structure = problems[0].structure
        padded = [pad_arrays(arrays) for arrays in zip(*map(_get_batch_arrays, problems), strict=True)]
        points, trend, used_terms, means, mix, inverse_counts, *summaries = to_tensors(padded, device)
        sum_squares, n_repeats, log_slopes, tempering, prior = summaries
        row_mask = inverse_counts.sign()
        is_padded = len({problem.size for problem in problems}) > 1
        pair_mask = row_mask[:, :, None] * row_mask[:, None, :] if is_padded else row_mask[:, :1, None]
        effects = [structure.compute_effect(effect, points, points) * pair_mask for effect in structure.effects]
        if structure.has_mix_effect:
            effects.append(pair_mask * (mix[:, :, None] == mix[:, None, :]))
        empty_shape = (len(row_mask), 0, *row_mask.shape[1:] * 2)
        return cls(
            structure=structure,
            points=points,
            columns=torch.cat([trend, means], -1),
            unused_terms=1 - used_terms,
            row_mask=row_mask,
            pair_mask=pair_mask,
            effect_matrices=torch.stack(effects, 1) if effects else row_mask.new_empty(empty_shape),
            inverse_counts=inverse_counts,
            sum_squares=sum_squares,
            n_repeats=n_repeats,
            log_slopes=log_slopes,
            tempering=tempering,
            prior=prior,
        )

    def take(self, problems: Tensor) -> "ProblemBatch":
        """Return the batch with only the Gaussian processes at the indices `problems`."""
        tensors: dict[str, Any] = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **{name: tensor[problems] for name, tensor in tensors.items()})

    def _compute_noise(self, variances: Tensor) -> tuple[Tensor, Tensor]:
        """Return two noise variances of each replicate group's mean: between groups, and specimen variance / count."""
        condition, specimen = variances[:, CONDITION_INDEX, None], variances[:, SPECIMEN_INDEX, None]
        return condition * self.row_mask, specimen * self.inverse_counts

    def _split_parameters(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Return the variances and the length scales, from the log `parameters`."""
        positive, n_variances = parameters.exp(), len(self.structure.variance_names)
        return positive[:, :n_variances], positive[:, n_variances:]

    def _build_covariance(self, correlation: Tensor, variances: Tensor) -> Tensor:
        """Return each process's training covariance matrix. Padding gets variance 1, to leave the likelihood as is."""
        covariance = correlation * (variances[:, PROCESS_INDEX, None, None] * self.pair_mask)
        effect_variances = variances[:, FIRST_EFFECT_INDEX:].unbind(1)
        for matrix, variance in zip(self.effect_matrices.unbind(1), effect_variances, strict=True):
            covariance.addcmul_(matrix, variance[:, None, None])
        covariance.diagonal(dim1=-2, dim2=-1).add_(sum(self._compute_noise(variances), 1 - self.row_mask))
        return covariance

    def factorize(self, parameters: Tensor) -> Factorization:
        """Cholesky-factorise each process's covariance matrix, and fit its trend by generalised least squares."""
        variances, length_scales = self._split_parameters(parameters)
        kernel = CORRELATIONS[self.structure.kernel]
        correlation, derivatives = kernel.compute_with_derivatives(self.points / length_scales[:, None])
        # The transpose is the same matrix in LAPACK's column-major order, which saves a copy.
        factor, status = torch.linalg.cholesky_ex(self._build_covariance(correlation, variances).mT)
        whitened = torch.linalg.solve_triangular(factor, self.columns, upper=False)
        trend, means = whitened.tensor_split([self.unused_terms.shape[1]], -1)
        trend_factor, trend_status = torch.linalg.cholesky_ex(trend.mT @ trend + self.unused_terms.diag_embed())
        basis = torch.linalg.solve_triangular(trend_factor.mT, trend, upper=True, left=False)
        projection = basis.mT @ means
        residuals = means - basis @ projection
        failed = (status + trend_status) > 0
        return Factorization(correlation, derivatives, factor, trend_factor, basis, projection, residuals, failed)

    def compute_evidence(self, factorization: Factorization, parameters: Tensor) -> EvidenceTerms:
        """Return the terms of the hyperparameters' log posterior: log determinants, priors and squared errors."""
        offset, precision = parameters - self.prior[:, 0], self.prior[:, 1]
        common = ((precision * offset.square()).sum(-1) + self.n_repeats * parameters[:, SPECIMEN_INDEX]) / 2
        common += _compute_log_determinant(factorization.factor)
        if self.structure.uses_priors:  # the restricted likelihood
            common += _compute_log_determinant(factorization.trend_factor)
        replicate_chi2 = self.sum_squares / parameters[:, SPECIMEN_INDEX, None].exp()
        chi2 = factorization.residuals.square().sum(-2) + replicate_chi2
        tempered = self.tempering[:, None] * (self.log_slopes - chi2 / 2)
        return EvidenceTerms(common.masked_fill_(factorization.failed, math.inf), chi2, replicate_chi2, tempered)

    def compute_objective(self, parameters: Tensor) -> QuadraticModel:
        """Return the hyperparameters' negative log posterior, its gradient and its average information matrix."""
        factorization = self.factorize(parameters)
        evidence = self.compute_evidence(factorization, parameters)
        value = evidence.common - evidence.tempered.logsumexp(-1) / self.tempering
        warp_weights = evidence.tempered.softmax(-1)
        replicate_chi2 = (warp_weights * evidence.replicate_chi2).sum(-1)

        sums, products = self._compute_sensitivities(factorization, warp_weights, self._split_parameters(parameters)[0])
        offset, precision = parameters - self.prior[:, 0], self.prior[:, 1]
        gradient = sums / 2 + precision * offset
        gradient[:, SPECIMEN_INDEX] += (self.n_repeats - replicate_chi2) / 2
        curvature = _compute_average_information(factorization, products) + precision.diag_embed()
        curvature[:, SPECIMEN_INDEX, SPECIMEN_INDEX] += (self.n_repeats + replicate_chi2) / 4
        return QuadraticModel(value.nan_to_num(math.inf, math.inf), gradient, curvature)

    def _compute_gradient_weights(self, factorization: Factorization, warp_weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the likelihood gradient's W = K⁻¹ - α α' and α = K⁻¹ (means - trend), averaged over output transforms.

        Under the restricted likelihood, the trend's projection is also subtracted from W.
        """
        roots = warp_weights.sqrt()[:, None]
        explained = factorization.residuals * roots
        if self.structure.uses_priors:
            explained = torch.cat([explained, factorization.trend_basis], -1)
        explained = torch.linalg.solve_triangular(factorization.factor.mT, explained, upper=True)
        weights = _invert_from_cholesky(factorization.factor).baddbmm_(explained, explained.mT, alpha=-1)
        weights.diagonal(dim1=-2, dim2=-1).mul_(self.row_mask)  # padding contributes only to the diagonal
        return weights, explained[..., : warp_weights.shape[1]] @ roots.mT

    def _compute_sensitivities(
        self, factorization: Factorization, warp_weights: Tensor, variances: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return sum(W * D) for the likelihood's gradient and D α for its Hessian; D = d covariance / d parameter."""
        weights, alpha = self._compute_gradient_weights(factorization, warp_weights)
        flat_weights = weights.flatten(1)[..., None]
        process = variances[:, PROCESS_INDEX, None]
        process_by_row = (process * self.row_mask)[..., None]
        process_sums = process * (factorization.correlation.flatten(1)[:, None] @ flat_weights)[..., 0]
        process_products = process_by_row * (factorization.correlation @ alpha)

        noise = torch.stack(self._compute_noise(variances), -1)
        noise_sums = (weights.diagonal(dim1=-2, dim2=-1)[..., None] * noise).sum(-2)
        noise_products = noise * alpha

        effects = variances[:, FIRST_EFFECT_INDEX:]
        effect_sums = effects * (self.effect_matrices.flatten(2) @ flat_weights)[..., 0]
        unit_products = (self.effect_matrices.flatten(1, 2) @ alpha).view(self.effect_matrices.shape[:3])
        effect_products = effects[:, None] * unit_products.mT

        length_sums, length_products = factorization.derivatives(weights, alpha)
        sums = [process_sums, noise_sums, effect_sums, process * length_sums]
        products = [process_products, noise_products, effect_products, process_by_row * length_products]
        return torch.cat(sums, -1), torch.cat(products, -1)


def _get_batch_arrays(problem: ProcessProblem) -> list[ArrayLike]:
    """Return one Gaussian process's training arrays, in the order that `ProblemBatch.from_problems` unpacks them."""
    trend, used_terms = problem.compute_trend(problem.points), np.ones(problem.basis.shape[1])
    summaries = problem.sum_squares, problem.n_repeats, problem.log_slopes.sum(axis=0), problem.tempering, problem.prior
    return [problem.points, trend, used_terms, problem.means, problem.mix, 1 / problem.counts, *summaries]


def _invert_from_cholesky(factor: Tensor) -> Tensor:
    """Return (L L')⁻¹ for each `factor` L. LAPACK's routine is a third of the work, but would synchronise a GPU."""
    if not factor.is_cpu:
        whitener = invert_lower(factor)
        return whitener.mT @ whitener
    diagonal = factor.diagonal(dim1=-2, dim2=-1)
    diagonal.masked_fill_(diagonal == 0, 1)  # a failed factorisation must not raise for the whole batch
    return torch.cholesky_inverse(factor).mT


def _compute_log_determinant(triangular: Tensor) -> Tensor:
    return triangular.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def _compute_average_information(factorization: Factorization, products: Tensor) -> Tensor:
    """Return the average information matrix: an approximate negative log likelihood Hessian that needs no traces."""
    whitened = torch.linalg.solve_triangular(factorization.factor, products, upper=False)
    whitened -= factorization.trend_basis @ (factorization.trend_basis.mT @ whitened)
    return whitened.mT @ whitened / 2

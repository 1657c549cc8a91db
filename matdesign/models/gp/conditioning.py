"""Conditioning of a process on its data: exactly or, for a large table, through inducing points."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matdesign.models.gp.kernels import CORRELATIONS
from matdesign.models.gp.likelihood import Factorization, ProblemBatch
from matdesign.models.gp.problem import BASIS_EFFECTS, MATRIX_EFFECTS, ProcessProblem, ProcessStructure
from matdesign.models.numerics.device import to_arrays, to_tensors
from matdesign.models.numerics.solvers import add_lower_gram, invert_lower, multiply_by_lower
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray
from matdesign.utils.serialization import stored_as

FITC_CHUNK_ROWS = 1000
FITC_JITTER = 1e-8


@dataclass(frozen=True)
class ProcessCovariance:
    """The noise-free covariance basis(a) · basis(b) + process_variance × kernel(a, b), with known parameters."""

    structure: ProcessStructure
    variances: Mapping[str, float]
    length_scales: Tensor

    @property
    def process_variance(self) -> float:
        return self.variances["process"]

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the Gaussian process's noise-free prior covariance matrix between two sets of points."""
        (kernel,) = self.iter_kernel_blocks(left, right, left.shape[-2])
        return (self.compute_basis(left) @ self.compute_basis(right).mT).add_(kernel, alpha=self.process_variance)

    def compute_basis(self, points: Tensor) -> Tensor:
        """Return the kernel's explicit basis functions (linear, Fourier) at `points`, times their prior SDs."""
        names = [name for name in self.structure.effects if name in BASIS_EFFECTS]
        parts = [BASIS_EFFECTS[name](points) * self.variances[name] ** 0.5 for name in names]
        return parts[0] if len(parts) == 1 else torch.cat([points[..., :0], *parts], -1)

    def iter_kernel_blocks(self, left: Tensor, right: Tensor, block_size: int) -> Iterator[Tensor]:
        """Yield the kernel matrix between two sets of points in blocks of rows, without its basis-function terms."""
        kernel = CORRELATIONS[self.structure.kernel]
        correlations = kernel.iter_blocks(left / self.length_scales, right / self.length_scales, block_size)
        for matrix, block in zip(correlations, left.split(block_size, -2), strict=True):
            yield self._add_effects(matrix, block, right)

    def _add_effects(self, correlation: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Add the quadratic and cross-category kernel terms, over the process variance, to `correlation` in place."""
        for name in self.structure.effects:
            if name in MATRIX_EFFECTS:
                relative_variance = self.variances[name] / self.process_variance
                correlation.add_(self.structure.compute_effect(name, left, right), alpha=relative_variance)
        return correlation

    def compute_variance(self, points: Tensor, basis: Tensor) -> Tensor:
        """Return the Gaussian process's prior variance at each point, given its basis function values there."""
        kernel = self._add_effects(points.new_ones((len(points), 1, 1)), points[:, None], points[:, None])
        return torch.linalg.vecdot(basis, basis).add_(kernel[:, 0, 0], alpha=self.process_variance)


@stored_as("points", "coefficients", "alpha", "whitener", "trend_factor", "trend_reach", "errors", "error_variances")
class ProcessPosterior(NamedTuple):
    """A conditioned process. With k a point's covariances with `points`, f its trend terms and k0 its variance:

    mean = f · coefficients + k · alpha
    variance = k0 - |whitener k|² + |trend_factor⁻¹ f - trend_weights' k|²
    """

    points: Tensor
    coefficients: Tensor  # (terms, warps)
    alpha: Tensor  # (points, warps)
    whitener: Tensor  # lower triangular
    trend_factor: Tensor
    trend_weights: Tensor
    errors: FloatArray  # (conditions, warps) leave-one-out
    error_variances: FloatArray  # (conditions,)

    def select_warps(self, mask: BoolArray) -> "ProcessPosterior":
        """Return the posterior restricted to the output transforms (warps) that `mask` selects."""

        def select_masked_columns(columns: Tensor) -> Tensor:
            return torch.stack([column for column, keep in zip(columns.mT, mask, strict=True) if keep], -1)

        coefficients, alpha = select_masked_columns(self.coefficients), select_masked_columns(self.alpha)
        return self._replace(coefficients=coefficients, alpha=alpha, errors=self.errors[:, mask])


def compute_exact_posteriors(
    problems: Sequence[ProcessProblem], batch: ProblemBatch, factorization: Factorization
) -> list[ProcessPosterior]:
    """Return the exact posterior of each Gaussian process in a batch, unpadded, with its leave-one-out errors."""
    whitener, factor = invert_lower(factorization.factor), factorization.trend_factor
    trend_weights, alpha = whitener.mT @ factorization.trend_basis, whitener.mT @ factorization.residuals
    coefficients = torch.linalg.solve_triangular(factor.mT, factorization.projection, upper=True)
    precisions = (torch.linalg.vecdot(whitener, whitener, dim=-2) - trend_weights.square().sum(-1)).clamp_min(1e-12)
    errors, variances = to_arrays([alpha / precisions[..., None], 1 / precisions])
    posteriors = []
    for index, problem in enumerate(problems):
        rows, terms = slice(problem.size), slice(problem.basis.shape[1])
        posterior = ProcessPosterior(
            points=batch.points[index, rows],
            coefficients=coefficients[index, terms],
            alpha=alpha[index, rows],
            whitener=whitener[index, rows, rows],
            trend_factor=factor[index, terms, terms],
            trend_weights=trend_weights[index, rows, terms],
            errors=errors[index, rows],
            error_variances=variances[index, rows],
        )
        posteriors.append(posterior)
    return posteriors


def solve_mix_out_errors(precision: FloatArray, alpha: FloatArray, mix: IntArray) -> FloatArray:
    """Return leave-one-mix-out errors in closed form: P_mm⁻¹ α_m, with P_mm the precision matrix's block for mix m."""
    blocks = precision * (mix[:, None] == mix)
    return np.linalg.solve(blocks + 1e-12 * np.eye(len(mix)), alpha)


class InducingFit(NamedTuple):
    """The result of fitting several columns of values with an `InducingBasis`."""

    precision_root: Tensor  # (inducing, inducing) of the weights
    weights: Tensor  # (inducing, columns)
    products: Tensor  # (columns, columns) columns' K⁻¹ columns
    variances: Tensor  # (rows,) the noise plus the variance that the basis cannot represent


class InducingBasis:
    """A process as a sum of functions, one for each inducing point, whose weights have a standard normal prior."""

    def __init__(self, inducing: Tensor, covariance: ProcessCovariance) -> None:
        self.inducing, self.covariance = inducing, covariance
        prior = covariance(inducing, inducing)
        prior.diagonal().add_(FITC_JITTER * prior.diagonal().mean())
        self.inverse_root = invert_lower(torch.linalg.cholesky(prior))

    def iter_chunks(self, points: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield slices of `points`, each with its covariances with the inducing points."""
        for start in range(0, len(points), FITC_CHUNK_ROWS):
            rows = slice(start, start + FITC_CHUNK_ROWS)
            yield rows, self.covariance(points[rows], self.inducing)

    def fit_columns(self, points: Tensor, noise: Tensor, columns: Tensor) -> InducingFit:
        """Regress each of `columns` on the inducing points' basis functions, given each row's `noise` variance."""
        precision = torch.eye(len(self.inducing), dtype=points.dtype, device=points.device)
        projected = columns.new_zeros((len(self.inducing), columns.shape[1]))
        variances = self.covariance.compute_variance(points, self.covariance.compute_basis(points))
        for rows, cross in self.iter_chunks(points):
            values = multiply_by_lower(cross, self.inverse_root)
            variances[rows] = noise[rows] + (variances[rows] - torch.linalg.vecdot(values, values)).clamp_min(0)
            scale = variances[rows, None].rsqrt()
            add_lower_gram(precision, values.mul_(scale))
            projected.addmm_(values.mT, columns[rows] * scale)
        root = torch.linalg.cholesky(precision)
        weights = torch.cholesky_solve(projected, root)
        return InducingFit(root, weights, columns.mT / variances @ columns - projected.mT @ weights, variances)

    def compute_whitener(self, precision_root: Tensor) -> Tensor:
        """Return lower triangular W: |W k|² is the variance explained, for covariances k with the inducing points."""
        explained = torch.cholesky_inverse(precision_root).neg_()
        explained.diagonal().add_(1 + FITC_JITTER)
        lower = torch.linalg.cholesky(explained.flip(0, 1), upper=True).flip(0, 1)
        return multiply_by_lower(self.inverse_root.mT, lower).mT


def compute_fitc_posterior(
    inducing: Tensor, problem: ProcessProblem, covariance: ProcessCovariance, noise: Tensor
) -> ProcessPosterior:
    """Return a sparse Gaussian process posterior (FITC; Snelson and Ghahramani, 2006), at a cost linear in the rows."""
    arrays = [problem.points, problem.compute_trend(problem.points), problem.means]
    points, trend, means = to_tensors(arrays, inducing.device)
    basis, n_terms = InducingBasis(inducing, covariance), trend.shape[1]
    root, weights, products, variances = basis.fit_columns(points, noise, torch.column_stack([trend, means]))
    column_weights = basis.inverse_root.mT @ weights
    trend_part, mean_part = column_weights[:, :n_terms], column_weights[:, n_terms:]
    factor = torch.linalg.cholesky(products[:n_terms, :n_terms])
    coefficients = torch.cholesky_solve(products[:n_terms, n_terms:], factor)
    alpha = mean_part - trend_part @ coefficients
    trend_weights = torch.linalg.solve_triangular(factor.mT, trend_part, upper=True, left=False)

    leverage_factor = torch.linalg.solve_triangular(root, basis.inverse_root, upper=False)
    residuals, leverage = means - trend @ coefficients, torch.empty_like(noise)
    for rows, cross in basis.iter_chunks(points):
        residuals[rows] -= cross @ alpha
        leverage[rows] = torch.linalg.vector_norm(multiply_by_lower(cross, leverage_factor), dim=1).square_()
    complement = (1 - leverage / variances).clamp_min(1e-9)
    errors, error_variances = to_arrays([residuals / complement[:, None], variances / complement])
    whitener = basis.compute_whitener(root)
    return ProcessPosterior(inducing, coefficients, alpha, whitener, factor, trend_weights, errors, error_variances)

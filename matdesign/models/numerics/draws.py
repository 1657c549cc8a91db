"""Correlated random numbers for sampling from predictions, and conversion between t and normal scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.special import chdtri, ndtri
from torch import Tensor
from torch.quasirandom import SobolEngine

from matdesign.models.numerics.device import to_tensor
from matdesign.utils.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class OutputCorrelation:
    """The correlation matrices (outputs, outputs) of the outputs' errors, between batches and between specimens."""

    batch: FloatArray
    specimen: FloatArray

    @classmethod
    def from_errors(cls, by_condition: FloatArray, by_specimen: FloatArray) -> "OutputCorrelation":
        """Estimate the correlations between outputs from held-out errors and replicate deviations, skipping NaNs."""
        batch = estimate_correlation(by_condition)
        replicated = ~np.isnan(by_specimen).all(axis=0)
        # With no replicates, specimen noise is part of the held-out errors and has their correlation.
        return cls(batch, estimate_correlation(by_specimen) if replicated.any() else batch)

    def select_outputs(self, outputs: Sequence[int]) -> "OutputCorrelation":
        return OutputCorrelation(*(matrix[np.ix_(outputs, outputs)] for matrix in (self.batch, self.specimen)))


def estimate_correlation(errors: FloatArray) -> FloatArray:
    """Return the uncentred pairwise correlation of `errors`, shrunk by n / (n + 1) and made positive definite."""
    present = (~np.isnan(errors)).astype(float)
    filled = np.nan_to_num(errors)
    squares = np.square(filled).T @ present
    pair_counts = present.T @ present
    norms = np.sqrt(squares * squares.T)
    matrix = np.divide(filled.T @ filled, norms, out=np.zeros_like(norms), where=norms > 0)
    matrix = matrix * pair_counts / (pair_counts + 1)
    np.fill_diagonal(matrix, 1)
    values, vectors = np.linalg.eigh(matrix)
    matrix = (vectors * np.maximum(values, 1e-3)) @ vectors.T
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


@dataclass(frozen=True)
class OutputDraws:
    """The random numbers of one output. Normals are (ages, draws), except that all ages may share one `batch` row."""

    component: FloatArray  # (draws,) uniform: selects the mixture component
    chi2_uniform: FloatArray  # (draws,) uniform: turns normals into Student's t
    model: Tensor
    batch: Tensor
    condition: Tensor
    specimen: Tensor
    t_scale_cache: dict[float, Tensor] = field(default_factory=dict)
    partition_cache: dict[tuple[float, ...], tuple[list["OutputDraws"], Tensor]] = field(default_factory=dict)

    def get_t_scale(self, dof: float) -> Tensor:
        """Return the cached factors sqrt(dof / χ²), shape (draws,), that turn normals into Student's t."""
        if dof not in self.t_scale_cache:
            self.t_scale_cache[dof] = to_tensor(np.sqrt(dof / chdtri(dof, self.chi2_uniform)), self.model.device)
        return self.t_scale_cache[dof]

    def partition_draws(self, weights: tuple[float, ...]) -> tuple[list["OutputDraws"], Tensor]:
        """Return each mixture component's draws, and indices to undo the split. Cached: a search repeats `weights`."""
        if weights not in self.partition_cache:
            assignment = np.searchsorted(np.cumsum(weights)[:-1], self.component)
            order, counts = np.argsort(assignment, kind="stable"), np.bincount(assignment, minlength=len(weights))
            permutation, inverse_order = to_tensor([order, order.argsort()], self.model.device).long()
            uniforms = (np.split(part[order], counts.cumsum()[:-1]) for part in (self.component, self.chi2_uniform))
            normals = (self.model, self.batch, self.condition, self.specimen)
            groups = zip(*uniforms, *(part[:, permutation].split(counts.tolist(), 1) for part in normals), strict=True)
            self.partition_cache[weights] = [OutputDraws(*group) for group in groups], inverse_order
        return self.partition_cache[weights]


def make_sobol_draws(
    correlation: OutputCorrelation, n_draws: int, n_ages: int, device: torch.device
) -> list[OutputDraws]:
    """Return correlated Sobol numbers to sample each output. The seed is fixed, so probabilities are deterministic."""
    n_outputs = len(correlation.batch)
    n_blocks = 3 * n_ages + 3
    engine = SobolEngine(n_blocks * n_outputs, scramble=True, seed=0)
    uniform = engine.draw(n_draws, dtype=torch.float64).numpy().clip(1e-9, 1 - 1e-9)
    blocks = np.split(uniform.T.reshape(n_blocks, n_outputs, n_draws), np.cumsum([n_ages, n_ages, n_ages, 1]))
    model, condition, specimen, batch, uniforms = blocks
    return _correlate_draws(correlation, uniforms, map(ndtri, (model, batch, condition, specimen)), device)


def make_random_draws(
    correlation: OutputCorrelation, n_draws: int, batch: IntArray, rng: np.random.Generator, device: torch.device
) -> list[OutputDraws]:
    """Return correlated pseudo-random numbers to sample each output. Sobol points do not suit so many dimensions.

    The age axis indexes the points. Those with the same label in `batch` (points,) share their batch normals.
    """
    shape = (len(correlation.batch), n_draws)
    uniforms = rng.uniform(1e-9, 1 - 1e-9, (2, *shape))
    model, batch_normals, condition, specimen = rng.standard_normal((4, len(batch), *shape))
    batch_normals = batch_normals[np.unique(batch, return_inverse=True)[1]]
    return _correlate_draws(correlation, uniforms, (model, batch_normals, condition, specimen), device)


def _correlate_draws(
    correlation: OutputCorrelation, uniforms: FloatArray, normals: Iterable[FloatArray], device: torch.device
) -> list[OutputDraws]:
    """Return each output's random numbers, after giving independent normals the correlations between the outputs."""
    correlations = (correlation.batch, correlation.batch, correlation.batch, correlation.specimen)
    pairs = zip(correlations, normals, strict=True)
    by_source = [to_tensor(np.linalg.cholesky(matrix) @ block, device).unbind(1) for matrix, block in pairs]
    return [OutputDraws(*fields) for fields in zip(*uniforms, *by_source, strict=True)]


def convert_t_to_z(t_score: Tensor, dof: float | Tensor) -> Tensor:
    """Return Wallace's normal score of a t score: z = (8ν + 1) / (8ν + 3) × sqrt(ν ln(1 + t² / ν)), signed like t.

    torch has no t distribution function. This places the 5 % and 95 % points within 1 % for ν = `dof` ≥ 3.
    """
    score = (t_score.square() / dof).log1p_().mul_(dof).sqrt_()
    return score.mul_((8 * dof + 1) / (8 * dof + 3)).copysign_(t_score)


def convert_z_to_t(score: Tensor, dof: float | Tensor) -> Tensor:
    """Return the Student's t score with about the same tail probability as a normal score (Wallace's formula)."""
    scaled = score * ((8 * dof + 3) / (8 * dof + 1))
    return (scaled.square() / dof).expm1().mul(dof).sqrt().copysign(score)

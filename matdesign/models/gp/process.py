"""A fitted Gaussian process, shared by several output warps, and the transform of its inputs."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from matdesign.data.columns import Columns
from matdesign.data.encoding import FeatureEncoding
from matdesign.data.output_types import MAX_PREDICTION_RATIO
from matdesign.data.training_set import ConditionGroups
from matdesign.models.gp import conditioning
from matdesign.models.gp.conditioning import ProcessCovariance, ProcessPosterior
from matdesign.models.gp.likelihood import ProblemBatch
from matdesign.models.gp.problem import MAX_EXACT_CONDITIONS, ProcessProblem, select_inducing_rows
from matdesign.models.numerics.device import get_chunk_elements, to_array, to_arrays, to_tensor
from matdesign.models.numerics.distribution import MixtureComponent, sum_tensors
from matdesign.models.numerics.solvers import multiply_by_lower
from matdesign.models.numerics.warp import Warp
from matdesign.utils import serialization
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.serialization import DEVICE, State, deserialize_fields, register_codec, stored_as

# With fewer inputs, a table is a factorial design and not a list of ingredients, and a ratio only adds noise.
MIN_RATIO_INGREDIENTS = 5
# A further ingredient must raise the variance that the ratio explains by this factor.
MIN_RATIO_GAIN = 1.02

MIN_PROCESS_DOF = 3
MIN_CHUNK_POINTS = 256
NOISE_VARIANCES = ("batch", "condition", "specimen")


@stored_as("above", "below", "low", "high")
@dataclass(frozen=True)
class LogRatio:
    """The log of a sum of ingredients over another, such as binder over water, scaled to span -0.5 to 0.5."""

    numerator: IntArray
    denominator: int
    low: float = 0.0
    high: float = 1.0

    def __call__(self, features: FloatArray) -> FloatArray:
        """Return each mix's log ingredient ratio (such as binder / water), scaled to -0.5 to 0.5 on training data."""
        log_numerator = np.log(np.maximum(features[..., self.numerator].sum(-1), 1e-300))
        log_ratio = log_numerator - np.log(np.maximum(features[..., self.denominator], 1e-300))
        return np.clip((log_ratio - self.low) / (self.high - self.low), -1, 2)[..., None] - 0.5


@dataclass(frozen=True)
class LinearResidual:
    """The residuals of a linear regression of the condition means on some covariates."""

    basis: FloatArray  # (conditions, rank) orthonormal, spanning the covariates and a constant
    residuals: FloatArray  # (conditions,)

    @classmethod
    def from_regression(cls, covariates: FloatArray, means: FloatArray) -> Self:
        """Regress `means` on `covariates` and a constant, and keep the residuals and an orthonormal basis."""
        design = np.column_stack([np.ones(len(means)), covariates])
        basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
        basis = basis[:, singular_values > 1e-8]
        return cls(basis, means - basis @ (basis.T @ means))

    def compute_gains(self, numerators: FloatArray, denominator: FloatArray) -> FloatArray:
        """Return how much each candidate log ingredient ratio would lower the regression's residual sum of squares."""
        logs = np.log(np.maximum(numerators, 1e-300) / denominator[:, None])
        logs -= self.basis @ (self.basis.T @ logs)
        squared_norms = np.square(logs).sum(axis=0)
        usable = (numerators.min(axis=0) > 0) & (squared_norms > 1e-12)
        return np.where(usable, np.square(self.residuals @ logs) / np.maximum(squared_norms, 1e-12), 0)


def find_ratio(columns: Columns, conditions: ConditionGroups) -> LogRatio | None:
    """Return the ingredient ratio that best explains the residuals of a regression on the other inputs, or None."""
    features, means = conditions.features, conditions.aggregate_replicates(conditions.values)[0]
    settable = np.array([column.role == "set" and column.categories is None for column in columns.features])
    ingredients = np.flatnonzero(settable & (features.min(axis=0) >= 0) & (np.ptp(features, axis=0) > 0))
    if len(ingredients) < MIN_RATIO_INGREDIENTS:
        return None
    encoding = FeatureEncoding.from_features(columns, features)
    residual = LinearResidual.from_regression(encoding(features)[:, ~np.isin(encoding.source, ingredients)], means)
    best_gain, ratio = 0.0, None
    for denominator in ingredients[features[:, ingredients].min(axis=0) > 0]:
        others = ingredients[ingredients != denominator]
        numerator, gain = _select_numerator(residual, features, others, features[:, denominator])
        if gain > best_gain * (1 + 1e-9):
            best_gain, ratio = gain, LogRatio(np.array(numerator), int(denominator))
    if ratio is None:
        return None
    logs = np.log(features[:, ratio.numerator].sum(axis=1) / features[:, ratio.denominator])
    return replace(ratio, low=float(logs.min()), high=float(logs.max()))


def _select_numerator(
    residual: LinearResidual, features: FloatArray, remaining: IntArray, denominator: FloatArray
) -> tuple[list[int], float]:
    """Greedily choose the ingredients summed in a log ratio's numerator. Return them and the squares explained."""
    selected: list[int] = []
    best_gain = 0.0
    while len(remaining):
        gains = residual.compute_gains(features[:, selected].sum(axis=1)[:, None] + features[:, remaining], denominator)
        if gains.max() <= MIN_RATIO_GAIN * best_gain:
            break
        best_gain = gains.max()
        selected.append(remaining[gains.argmax()])
        remaining = remaining[remaining != selected[-1]]
    return selected, best_gain


@stored_as("encoding", "ratio")
@dataclass(frozen=True)
class InputTransform:
    encoding: FeatureEncoding
    ratio: LogRatio | None = None

    def __call__(self, features: FloatArray) -> FloatArray:
        """Return the encoded features for a Gaussian process, with the log ingredient ratio appended if it has one."""
        points = self.encoding(features)
        return points if self.ratio is None else np.concatenate([points, self.ratio(features)], axis=-1)


@stored_as("warp", "weight", "variance_factor")
class WeightedWarp(NamedTuple):
    warp: Warp
    weight: float  # in the mixture
    variance_factor: float = 1.0  # multiplies all the process's variances


class QueryPoints(NamedTuple):
    """Points (mixes, ages, columns) after a process's input transform, with their trend terms."""

    encoded: Tensor
    trend: Tensor


@stored_as("inputs", "problem", "scales", "parameters", DEVICE, "posterior")
@dataclass(frozen=True)
class GaussianProcess:
    transform: InputTransform
    problem: ProcessProblem
    weighted_warps: tuple[WeightedWarp, ...]
    parameters: FloatArray
    device: torch.device
    stored_posterior: ProcessPosterior | None = None

    @cached_property
    def variances(self) -> dict[str, float]:
        """The fitted variances by name, on the standardised scale."""
        names = self.problem.structure.variance_names
        return {"batch": 0.0} | dict(zip(names, np.exp(self.parameters).tolist(), strict=False))

    @property
    def length_scales(self) -> FloatArray:
        return np.exp(self.parameters[len(self.problem.structure.variance_names) :])

    @property
    def weights(self) -> FloatArray:
        """The model-averaging weight of each output transform (identity, square root or log) of this process."""
        return np.array([entry.weight for entry in self.weighted_warps])

    @cached_property
    def covariance(self) -> ProcessCovariance:
        return ProcessCovariance(self.problem.structure, self.variances, to_tensor(self.length_scales, self.device))

    @cached_property
    def posterior(self) -> ProcessPosterior:
        """The process conditioned on its data: as stored, or else exact, or by inducing points for a large table."""
        if self.stored_posterior:
            return self.stored_posterior
        if self.problem.size <= MAX_EXACT_CONDITIONS:
            parameters = to_tensor(self.parameters, self.device)
            batch = ProblemBatch.from_problems([self.problem], self.device)
            return conditioning.compute_exact_posteriors([self.problem], batch, batch.factorize(parameters[None]))[0]
        inducing = to_tensor(self.problem.points[select_inducing_rows(self.problem.mix)], self.device)
        noise = to_tensor(self.noise + self.variances["batch"], self.device)
        return conditioning.compute_fitc_posterior(inducing, self.problem, self.covariance, noise)

    @property
    def noise(self) -> FloatArray:
        """The independent noise variance of each training point, which is the mean of its replicate specimens."""
        return self.variances["condition"] + self.variances["specimen"] / self.problem.counts

    @cached_property
    def typical_variance(self) -> float:
        """The median leave-one-out predictive variance of a single specimen, over the training points."""
        model_variance = np.sort(self.posterior.error_variances - self.noise)[(self.problem.size - 1) // 2]
        return max(0.0, float(model_variance)) + sum(self.variances[name] for name in NOISE_VARIANCES)

    @cached_property
    def upper_bounds(self) -> list[float]:
        """The upper limit on each warp's prediction, since an inverted log or root can diverge far from the data."""
        max_means = torch.from_numpy(self.problem.means.max(axis=0))
        return [
            math.inf if warp.kind == "identity" else MAX_PREDICTION_RATIO * float(warp.invert(max_mean))
            for (warp, *_), max_mean in zip(self.weighted_warps, max_means, strict=True)
        ]

    @cached_property
    def alpha(self) -> Tensor:
        """The weights K⁻¹ (y - trend) of the posterior mean, in column-major order to halve the time of a product."""
        return self.posterior.alpha.mT.contiguous().mT

    @cached_property
    def train_basis(self) -> Tensor:
        """The kernel's explicit basis functions (linear, Fourier) at the training or inducing points."""
        return self.covariance.compute_basis(self.posterior.points)

    @cached_property
    def basis_coefficients(self) -> Tensor:
        """The posterior mean coefficients of the kernel's explicit basis functions, for each output transform."""
        return self.train_basis.mT @ self.posterior.alpha

    def encode(self, features: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return `features` transformed to the kernel's inputs, and the trend terms at those points."""
        encoded = self.transform(features)
        return encoded, self.problem.compute_trend(encoded)

    def _iter_means(self, locations: Tensor) -> Iterator[Tensor]:
        """Yield each output transform's mean in original units, using one typical variance to be cheap and smooth."""
        by_warp = zip(self.weighted_warps, locations.unbind(-1), self.upper_bounds, strict=True)
        for (warp, _, factor), location, upper_bound in by_warp:
            yield warp.compute_mean(location, factor * self.typical_variance).clamp_max_(upper_bound)

    def compute_locations(self, points: Tensor, trend: Tensor) -> Tensor:
        """Return the posterior mean at each point under each output transform, before that transform is inverted."""
        covariance, train_points, alpha = self.covariance, self.posterior.points, self.alpha
        block_size = max(1, get_chunk_elements(self.device) // len(train_points))
        result = torch.cat([block @ alpha for block in covariance.iter_kernel_blocks(points, train_points, block_size)])
        result.addmm_(covariance.compute_basis(points), self.basis_coefficients, beta=covariance.process_variance)
        return result.addmm_(trend, self.posterior.coefficients)

    def compute_weighted_mean(self, query: QueryPoints) -> Tensor:
        """Return this process's weighted contribution to the model-averaged mean, without computing a covariance."""
        points, trend = query.encoded.flatten(0, 1), query.trend.flatten(0, 1)
        chunk_size = max(1, get_chunk_elements(self.device) // (1 + len(self.basis_coefficients)))
        locations = torch.cat(list(map(self.compute_locations, points.split(chunk_size), trend.split(chunk_size))))
        means = self._iter_means(locations.unflatten(0, query.encoded.shape[:2]))
        return sum_tensors([mean.mul_(entry.weight) for mean, entry in zip(means, self.weighted_warps, strict=True)])

    def predict(self, query: QueryPoints) -> list[MixtureComponent]:
        """Return the universal kriging distribution for a new batch of each mix, one for each output transform."""
        locations, covariance = self._compute_posterior_moments(query)
        by_warp = zip(self.weighted_warps, locations.unbind(-1), self._iter_means(locations), strict=True)
        return [
            MixtureComponent(
                weight=weight,
                warp=warp,
                location=location,
                mean=mean,
                model_covariance=factor * covariance,
                batch_variance=factor * self.variances["batch"],
                condition_variance=factor * self.variances["condition"],
                specimen_variance=factor * self.variances["specimen"],
                # The variances are estimates, from about as many independent values as there are mixes.
                dof=max(MIN_PROCESS_DOF, self.problem.n_mixes - self.problem.basis.shape[1]),
            )
            for (warp, weight, factor), location, mean in by_warp
        ]

    def _compute_posterior_moments(self, query: QueryPoints) -> tuple[Tensor, Tensor]:
        """Return the posterior means at each mix and age, and each mix's posterior covariance between its ages."""
        posterior, (n_mixes, n_ages, _) = self.posterior, query.encoded.shape
        points, trend = query.encoded.flatten(0, 1), query.trend.flatten(0, 1)
        basis = self.covariance.compute_basis(points)
        min_points = max(MIN_CHUNK_POINTS, get_chunk_elements(self.device) // len(posterior.points))
        chunk_size = n_ages * math.ceil(min_points / n_ages)
        blocks = self.covariance.iter_kernel_blocks(points, posterior.points, chunk_size)
        data_parts, trend_parts, explained = [], [], []
        for block, values in zip(blocks, basis.split(chunk_size), strict=True):
            cross = block.addmm_(values, self.train_basis.mT, beta=self.covariance.process_variance)
            data_parts.append(cross @ self.alpha)
            trend_parts.append(cross @ posterior.trend_weights)
            explained.append(_compute_gram_by_mix(multiply_by_lower(cross, posterior.whitener), n_ages))
        locations = torch.cat(data_parts).addmm_(trend, posterior.coefficients)
        whitened_trend = torch.linalg.solve_triangular(posterior.trend_factor.mT, trend, upper=True, left=False)
        if n_ages == 1:
            covariance = self.covariance.compute_variance(points, basis)[:, None, None]
        else:
            covariance = self.covariance(query.encoded, query.encoded)
        covariance += _compute_gram_by_mix(whitened_trend - torch.cat(trend_parts), n_ages) - torch.cat(explained)
        covariance.diagonal(dim1=-2, dim2=-1).clamp_min_(0)
        return locations.view(n_mixes, n_ages, len(self.weighted_warps)), covariance

    def get_trend_coefficients(self) -> FloatArray:
        """Return the generalised least-squares trend coefficients (terms, warps), on the standardised scale."""
        return self.problem.basis @ to_array(self.posterior.coefficients)

    def compute_loo_errors(self) -> FloatArray:
        """Return the standardised leave-one-out errors (conditions, warps), in closed form."""
        factors = [entry.variance_factor for entry in self.weighted_warps]
        return self.posterior.errors / np.sqrt(np.outer(self.posterior.error_variances, factors))

    def compute_mix_out_errors(self) -> FloatArray:
        """Return leave-one-mix-out errors in original units, by output transform; leave-one-out ones if sparse."""
        posterior, means = self.posterior, self.problem.means
        errors = posterior.errors
        if self.problem.n_mixes < self.problem.size <= MAX_EXACT_CONDITIONS:
            whitener, trend_weights = posterior.whitener, posterior.trend_weights
            precision, alpha = to_arrays([whitener.mT @ whitener - trend_weights @ trend_weights.mT, posterior.alpha])
            errors = conditioning.solve_mix_out_errors(precision, alpha, self.problem.mix)
        warped = torch.from_numpy(np.stack([means.T, (means - errors).T], axis=1))
        values = [entry.warp.invert(pair).numpy() for entry, pair in zip(self.weighted_warps, warped, strict=True)]
        measured, predicted = np.transpose(values, (1, 2, 0))
        return measured - np.minimum(predicted, self.upper_bounds)

    def to_state(self) -> State:
        """Serialise the process, with its posterior only if the table is so large that recomputing takes seconds."""
        state = serialization.serialize_fields(self)
        del state["posterior"]
        if self.problem.size > MAX_EXACT_CONDITIONS:
            state["posterior"] = serialization.serialize(self.posterior)
        return state


def _compute_gram_by_mix(rows: Tensor, n_ages: int) -> Tensor:
    """Return the Gram matrix (mixes, ages, ages) of each mix's part of `rows` (mixes × ages, n)."""
    if n_ages == 1:  # sums of squares are much faster than a batch of 1 × 1 products
        return torch.linalg.vector_norm(rows, dim=-1).square_()[:, None, None]
    by_mix = rows.unflatten(0, (-1, n_ages))
    return by_mix @ by_mix.mT


register_codec(GaussianProcess, GaussianProcess.to_state, partial(deserialize_fields, GaussianProcess))

"""Predictive distributions of one output for several mixes, each at one or more ages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from matdesign.models.numerics.device import to_tensor
from matdesign.models.numerics.draws import OutputDraws, convert_t_to_z, convert_z_to_t
from matdesign.models.numerics.warp import Warp

INTERVAL_LEVELS = (0.05, 0.95)
CHARACTERISTIC_Z = float(ndtri(0.95))
QUANTILE_SOLVER_STEPS = 6
PASS_THRESHOLD = 0.5

DrawBasis = Literal["specimen", "mean", "true mean", "5th percentile", "95th percentile"]
PERCENTILE_Z_SCORES: dict[DrawBasis, float] = {"5th percentile": -CHARACTERISTIC_Z, "95th percentile": CHARACTERISTIC_Z}


@dataclass(frozen=True)
class MixtureComponent:
    """One component of a mixture: a Student's t on a warped scale, with its variance separated by source."""

    weight: float
    warp: Warp
    location: Tensor  # (mixes, ages)
    mean: Tensor  # (mixes, ages) in the output's units
    model_covariance: Tensor  # (mixes, ages, ages)
    batch_variance: float  # between batches of one mix, the same at every age
    condition_variance: float  # between batches, and different at each age
    specimen_variance: float  # between specimens of one batch, for a typical mix
    dof: float
    learned_specimen_variance: Tensor | None = None  # (mixes, ages), where it is known to depend on the mix

    @property
    def model_variance(self) -> Tensor:
        """The variance from the model's own uncertainty, without noise, at each mix and age."""
        return self.model_covariance.diagonal(dim1=-2, dim2=-1)

    @property
    def local_specimen_variance(self) -> Tensor:
        """The variance between replicate specimens at each mix and age: mix-dependent if learned, else constant."""
        if self.learned_specimen_variance is None:
            return torch.full_like(self.location, self.specimen_variance)
        return self.learned_specimen_variance

    @property
    def noise_variance(self) -> Tensor:
        """The total noise variance at each mix and age: between batches, between ages and between specimens."""
        return self.batch_variance + self.condition_variance + self.local_specimen_variance

    @property
    def total_variance(self) -> Tensor:
        """The variance (mixes, ages) of one new specimen: model error plus noise."""
        return self.model_variance + self.noise_variance

    def take(self, mixes: slice) -> Self:
        """Return this component of a predictive distribution for only a slice of the concrete mixes."""
        tensors: dict[str, Any] = {name: value[mixes] for name, value in vars(self).items() if torch.is_tensor(value)}
        return replace(self, **tensors)

    def compute_z_score(self, values: Tensor) -> Tensor:
        """Return the probability that a new specimen is below each of `values`, as a standard normal score."""
        student = (self.warp.forward_tensor(values) - self.location) / self.total_variance.sqrt()
        return convert_t_to_z(student, self.dof)

    def draw(self, draws: OutputDraws, basis: DrawBasis) -> Tensor:
        """Return samples, in the output's units, of a specimen, a batch mean, the true mean or a percentile."""
        warped = _compute_matrix_sqrt(self.model_covariance) @ draws.model
        if basis in PERCENTILE_Z_SCORES:
            warped += PERCENTILE_Z_SCORES[basis] * self.noise_variance.sqrt()[..., None]
        elif basis != "true mean":
            warped += self.batch_variance**0.5 * draws.batch + self.condition_variance**0.5 * draws.condition
            if basis == "specimen":
                warped.addcmul_(self.local_specimen_variance.sqrt()[..., None], draws.specimen)
        warped = torch.addcmul(self.location[..., None], warped, draws.get_t_scale(self.dof), out=warped)
        if basis in ("mean", "true mean"):
            # Unwarping with the local variance, not the typical one, would give a noisier mix a higher mean.
            between_batches = self.batch_variance + self.condition_variance if basis == "true mean" else 0.0
            return self.warp.compute_mean(warped, between_batches + self.specimen_variance)
        return self.warp.invert(warped)


@dataclass(frozen=True)
class Distribution:
    """A prediction: a weighted mixture that is shifted to have the mean `center`, and clipped to `bounds`.

    With no `components`, only the mean is known. Tensors have shape (mixes, ages) unless stated otherwise.
    """

    center: Tensor
    components: tuple[MixtureComponent, ...] = ()
    bounds: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def from_components(cls, components: Sequence[MixtureComponent]) -> Self:
        return cls(_compute_mixture_mean(components), tuple(components))

    @property
    def shift(self) -> Tensor:
        """The offset added to the mixture of components so that its mean equals the reported prediction, `center`."""
        return self.center - _compute_mixture_mean(self.components)

    def take(self, mixes: slice) -> Self:
        """Return the predictive distribution for only a slice of the concrete mixes."""
        components = tuple(component.take(mixes) for component in self.components)
        return replace(self, center=self.center[mixes], components=components)

    def compute_mean(self) -> Tensor:
        return self.center.clamp(*self.bounds)

    def get_point_estimate(self) -> Tensor:
        """Return the single predicted value to compare with a requirement's limit: by default, the mean."""
        return self.compute_mean()

    def compute_variance(self, *, include_noise: bool) -> Tensor:
        """Return the variance of one new specimen or, without `include_noise`, of the model's error alone."""
        moments = [
            part.warp.compute_moments(part.location, part.total_variance if include_noise else part.model_variance)
            for part in self.components
        ]
        means, variances = (torch.stack(moment) for moment in zip(*moments, strict=True))
        weights = means.new_tensor([component.weight for component in self.components])[:, None, None]
        between_variance = (means - (weights * means).sum(0)).square()
        max_variance = ((self.bounds[1] - self.bounds[0]) / 2) ** 2
        return (weights * (variances + between_variance)).sum(0).clamp_max(max_variance)

    def compute_model_sd(self) -> Tensor:
        return self.compute_variance(include_noise=False).sqrt()

    def compute_noise_sd(self) -> Tensor:
        """Return the standard deviation of batches and specimens about the true mean."""
        return self._compute_sd(lambda component: component.noise_variance)

    def compute_specimen_sd(self) -> Tensor:
        """Return the standard deviation of the specimens of one batch about its mean."""
        return self._compute_sd(lambda component: component.local_specimen_variance)

    def compute_specimen_cv(self) -> Tensor:
        return self.compute_specimen_sd() / self.compute_mean().abs()

    def _compute_sd(self, get_variance: Callable[[MixtureComponent], Tensor]) -> Tensor:
        """Return the standard deviation, in the output's units, of the noise source that `get_variance` selects."""
        moments = ((part, part.warp.compute_moments(part.location, get_variance(part))) for part in self.components)
        return sum_tensors([part.weight * variance for part, (_, variance) in moments]).sqrt()

    def shift_by_noise(self, means: Tensor, n_sds: float) -> Tensor:
        """Return the measured `means` shifted by `n_sds` standard deviations of the noise."""
        return means + n_sds * self.compute_noise_sd()

    def compute_quantiles(self, levels: tuple[float, ...] = INTERVAL_LEVELS) -> Tensor:
        """Return the predictive quantiles of one new specimen at each probability level, mix and age."""
        scores = to_tensor(ndtri(levels)[:, None, None], self.center.device)
        mixture = StackedComponents.from_components(self.components)
        by_component = mixture.compute_quantiles(scores)
        shift = self.shift
        if len(self.components) == 1:
            result = by_component[0]
        else:  # the mixture's quantile lies among its components', and its normal score is nearly linear
            low, high = (end.clamp(*(bound - shift for bound in self.bounds)) for end in by_component.aminmax(dim=0))
            result = _find_bracketed_root(lambda values: mixture.compute_z_score(values) - scores, low, high)
        return (result + shift).clamp_(*self.bounds)

    def draw(self, draws: OutputDraws, basis: DrawBasis) -> Tensor:
        """Return samples (mixes, ages, draws) of a specimen, a new batch's mean, the true mean or a percentile."""
        groups, inverse_order = draws.partition_draws(tuple(component.weight for component in self.components))
        values = torch.cat([part.draw(group, basis) for part, group in zip(self.components, groups, strict=True)], -1)
        values = values.gather(-1, inverse_order.expand_as(values))
        return values.add_(self.shift[..., None]).clamp_(*self.bounds)


def sum_tensors(terms: Sequence[Tensor]) -> Tensor:
    """Return the elementwise sum of one or more `terms`. A single term is returned without a copy."""
    return sum(terms[1:], terms[0])


def _compute_mixture_mean(components: Sequence[MixtureComponent]) -> Tensor:
    return sum_tensors([component.weight * component.mean for component in components])


class StackedComponents(NamedTuple):
    """The components' distributions of one new specimen, stacked as (components, 1, mixes, ages) for batching."""

    warps: list[Warp]
    weights: Tensor
    dof: Tensor
    locations: Tensor
    sds: Tensor

    @classmethod
    def from_components(cls, components: Sequence[MixtureComponent]) -> Self:
        locations = torch.stack([component.location for component in components])[:, None]
        variances = torch.stack([component.total_variance for component in components])[:, None]
        numbers = to_tensor([(component.weight, component.dof) for component in components], locations.device)
        weights, dof = numbers[..., None, None, None].unbind(1)
        return cls([component.warp for component in components], weights, dof, locations, variances.sqrt())

    def compute_quantiles(self, scores: Tensor) -> Tensor:
        """Return each mixture component's quantiles, at probability levels given as standard normal `scores`."""
        warped = self.locations + self.sds * convert_z_to_t(scores, self.dof)
        return torch.stack([warp.invert(values) for warp, values in zip(self.warps, warped, strict=True)])

    def compute_z_score(self, values: Tensor) -> Tensor:
        """Return the mixture's CDF at `values` (levels, mixes, ages), as a standard normal score."""
        by_warp = {warp: warp.forward_tensor(values) for warp in set(self.warps)}
        student = torch.stack([by_warp[warp] for warp in self.warps]).sub_(self.locations).div_(self.sds)
        cdf = torch.special.ndtr(convert_t_to_z(student, self.dof)).mul_(self.weights).sum(0)
        return torch.special.ndtri(cdf.clamp_(1e-12, 1 - 1e-12))


def _find_bracketed_root(function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    """Return a root of the increasing `function` between `low` and `high`, by false position (Illinois method)."""
    far, far_value = low, function(low).clamp_max(0)
    near, near_value = high, function(high).clamp_min(0)
    for _ in range(QUANTILE_SOLVER_STEPS):
        fraction = (near_value / (near_value - far_value)).nan_to_num(0.0).clamp(0, 1)
        guess = torch.lerp(near, far, fraction)
        value = function(guess)
        crossed = value * near_value < 0
        far, far_value = torch.where(crossed, near, far), torch.where(crossed, near_value, far_value / 2)
        near, near_value = guess, value
    return near


def _compute_matrix_sqrt(covariance: Tensor) -> Tensor:
    """Return a covariance's symmetric square root. Unlike Cholesky's, it treats ages alike and allows duplicates."""
    if covariance.shape[-1] == 1:
        return covariance.sqrt()
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.clamp_min(0).sqrt()[..., None, :] @ vectors.mT


@dataclass(frozen=True)
class LogScaleDistribution(Distribution):
    """A distribution whose fields describe ln(output / `reference`). Its mean is the geometric mean."""

    reference: float = 1.0

    def compute_mean(self) -> Tensor:
        return self.reference * super().compute_mean().exp()

    def compute_variance(self, *, include_noise: bool) -> Tensor:
        """Return the variance in the output's units, to first order: mean² × the variance of the log."""
        return self.compute_mean().square() * super().compute_variance(include_noise=include_noise)

    def compute_specimen_cv(self) -> Tensor:
        return self.compute_specimen_sd().square().expm1().sqrt()

    def shift_by_noise(self, means: Tensor, n_sds: float) -> Tensor:
        """Return the measured `means` shifted by `n_sds` standard deviations of the noise on the log scale."""
        return means * (n_sds * self.compute_noise_sd()).exp()

    def compute_quantiles(self, levels: tuple[float, ...] = INTERVAL_LEVELS) -> Tensor:
        return self.reference * super().compute_quantiles(levels).exp_()

    def draw(self, draws: OutputDraws, basis: DrawBasis) -> Tensor:
        return self.reference * super().draw(draws, basis).exp_()


@dataclass(frozen=True)
class PassFailDistribution(Distribution):
    """A distribution whose fields describe a score fitted to 0s and 1s. A specimen passes if its score exceeds 0.5."""

    is_closed_form: bool = False  # whether `center` is the probability itself, as a printed equation gives it

    def compute_mean(self) -> Tensor:
        """Return the probability of a pass."""
        if self.is_closed_form or not self.components:
            return super().compute_mean().clamp(0, 1)
        threshold = PASS_THRESHOLD - self.shift
        terms = [part.weight * torch.special.ndtr(-part.compute_z_score(threshold)) for part in self.components]
        return sum_tensors(terms).clamp(0, 1)

    def get_point_estimate(self) -> Tensor:
        """Return the more probable outcome: 1 for a pass, or 0 for a fail."""
        return self.compute_mean().round()

    def compute_variance(self, *, include_noise: bool) -> Tensor:
        probability = self.compute_mean()
        variance = probability * (1 - probability)
        return variance if include_noise else variance.minimum(super().compute_variance(include_noise=False))

    def shift_by_noise(self, means: Tensor, n_sds: float) -> Tensor:
        """Return the measured `means` unchanged, since a noise margin does not apply to a pass/fail output."""
        return means

    def compute_quantiles(self, levels: tuple[float, ...] = INTERVAL_LEVELS) -> Tensor:
        """Return interval bounds: 0 or 1 if that outcome's chance exceeds the tail level, else the pass chance."""
        probability = self.compute_mean()
        quantiles = []
        for level in levels:
            outcome, is_in_tail = (0, probability < 1 - level) if level < 0.5 else (1, probability > 1 - level)
            quantiles.append(torch.where(is_in_tail, outcome, probability))
        return torch.stack(quantiles)

    def draw(self, draws: OutputDraws, basis: DrawBasis) -> Tensor:
        """Return samples of 0 or 1. `basis` is ignored, since only a specimen can pass or fail."""
        return (super().draw(draws, "specimen") > PASS_THRESHOLD).to(self.center.dtype)

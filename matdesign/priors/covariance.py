"""The covariance of one study's deviation from the mean of all studies, on a warped and standardized scale.

The deviation is a sum of parts. Each study has its own variance for each part, log-normal across studies, so the model
adapts quickly to a lab whose results depend mostly on one quantity, or have little noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from matdesign.models.gp.kernels import CORRELATIONS
from matdesign.models.numerics.device import to_array
from matdesign.priors.storage import ArrayDict

PRIOR_JITTER = 1e-5

# Builds a kernel from its dimension count and batch shape. Its one parameter, `raw_lengthscale`, is a log length scale.
KernelFactory = Callable[[int, tuple[int, ...]], Module]

LEVEL_PART, SLOPES_PART, SURFACE_PART, FIRST_CURVE_PART = range(4)
MIX_PART, NOISE_PART = -2, -1


class Hyperprior(NamedTuple):
    """A normal prior on a parameter. Its mean is also the parameter's initial value."""

    mean: Tensor
    sd: float


class StudyPoints(NamedTuple):
    terms: Tensor  # (..., points, terms)
    quantities: Tensor  # (..., points, quantities)
    trend: Tensor  # (..., points) the mean of all studies, without its intercept


class LearnedMatern(Module):
    """A Matérn 3/2 kernel with fixed length scales that GPyTorch learned. It does not need GPyTorch."""

    def __init__(self, n_dimensions: int, batch: tuple[int, ...]) -> None:
        super().__init__()
        self.raw_lengthscale = Parameter(torch.zeros(*batch, 1, n_dimensions), requires_grad=False)

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        lengths = self.raw_lengthscale.exp()
        return CORRELATIONS["matern32"].compute_matrix(left / lengths, right / lengths)


class StudyCovariance(Module):
    """The covariance parts of a study. Its parameters act on logs of sds or variances, and are stored by name.

    The parts are a level with a gain on the trend, a slope per term, a surface over all quantities, a curve per
    quantity, a mix effect, and noise.
    """

    term_sds: Tensor
    gain_sd: Tensor
    curve_slope: Tensor
    noise_with_age: Tensor
    mix_with_age: Tensor
    variances: Tensor
    variance_spreads: Tensor
    shared_spreads: Tensor

    def __init__(
        self, n_terms: int, n_linear: int, n_quantities: int, *, has_age: bool, matern: KernelFactory = LearnedMatern
    ) -> None:
        """Create the kernels, and register each parameter with its normal hyperprior's mean as the initial value."""
        super().__init__()
        self.has_age, self.n_parts = has_age, FIRST_CURVE_PART + n_quantities + 2
        self.surface, self.curves, self.over_age = matern(n_quantities, ()), matern(1, (n_quantities,)), matern(1, ())
        term_sds = [-0.7] + [-2.5] * (n_linear - 1) + [-3.7] * (n_terms - n_linear)
        self.hyperpriors = {
            "term_sds": Hyperprior(torch.tensor(term_sds), 0.45),
            "gain_sd": Hyperprior(torch.tensor(-1.5), 1),
            "curve_slope": Hyperprior(torch.tensor(-1.0), 1),
            "noise_with_age": Hyperprior(torch.zeros(2), 0.5),
            "mix_with_age": Hyperprior(torch.zeros(2), 0.5),
            "variances": Hyperprior(torch.tensor([0, 0, -3, *[-4.5] * n_quantities, -4, -4.0]), 1),
            "variance_spreads": Hyperprior(torch.full((self.n_parts,), 0.55), 0.25),
            "shared_spreads": Hyperprior(torch.full((self.n_parts,), 0.5), 0.5),
            "surface.raw_lengthscale": Hyperprior(torch.ones(1, n_quantities), 0.7),
            "curves.raw_lengthscale": Hyperprior(torch.full((n_quantities, 1, 1), -0.8), 0.3),
            "over_age.raw_lengthscale": Hyperprior(torch.ones(1, 1), 1),
        }
        for name, hyperprior in self.hyperpriors.items():
            if "." not in name:
                self.register_parameter(name, Parameter(hyperprior.mean.clone()))
        self.double()
        self.load_state_dict({name: hyperprior.mean for name, hyperprior in self.hyperpriors.items()}, strict=False)

    def compute_penalty(self) -> Tensor:
        """Return the negative log density of the hyperpriors, up to a constant. It regularizes a small corpus."""
        penalties = [
            ((value - self.hyperpriors[name].mean.to(value)) / self.hyperpriors[name].sd).square().sum()
            for name, value in self.named_parameters()
        ]
        return torch.stack(penalties).sum() / 2

    def compute_variances(self, scores: Tensor) -> Tensor:
        """Map standard normal scores to each additive kernel's log-normal variance. The last score is shared by all."""
        separate, shared = scores[..., :-1], scores[..., -1:]
        return (self.variances + self.variance_spreads.exp() * separate + self.shared_spreads * shared).exp()

    def compute_smooth_parts(self, left: StudyPoints, right: StudyPoints) -> Tensor:
        """Return the unscaled covariance matrix of each additive kernel, except the per-mix random effect and noise."""
        first, second = left.terms * self.term_sds.exp(), right.terms * self.term_sds.exp()
        gain = (2 * self.gain_sd).exp() * left.trend[..., :, None] * right.trend[..., None, :]
        level = first[..., :1] @ second[..., :1].mT + gain
        slopes = first[..., 1:] @ second[..., 1:].mT
        joint_parts = torch.stack([level, slopes, self.surface.forward(left.quantities, right.quantities)], -3)
        return torch.cat([joint_parts, self.compute_curve_parts(left.quantities, right.quantities)], -3)

    def compute_curve_parts(self, left: Tensor, right: Tensor) -> Tensor:
        """Return a one-dimensional Matérn plus linear kernel matrix between two point sets, for each feature."""
        left, right = left.mT[..., None], right.mT[..., None]
        return self.curves.forward(left, right) + self.curve_slope.exp() * left * right.mT

    def compute_mix_part(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the covariance across ages of one mix's random effect; 0 without ages, where it counts as noise."""
        if not self.has_age:
            return left.new_zeros((*left.shape[:-1], right.shape[-2]))
        first, second = (self.compute_age_factor(self.mix_with_age, side) for side in (left, right))
        return self.over_age.forward(left[..., -1:], right[..., -1:]) * first[..., :, None] * second[..., None, :]

    def compute_noise_part(self, quantities: Tensor) -> Tensor:
        """Return the noise variance (..., points), relative to that at the mean log age."""
        return self.compute_age_factor(self.noise_with_age, quantities).square()

    def compute_age_factor(self, coefficients: Tensor, quantities: Tensor) -> Tensor:
        """Return the factor by which a standard deviation varies with standardized log age a: exp(c0 a + c1 a² / 3)."""
        age = quantities[..., -1].clamp(-3, 2) if self.has_age else torch.zeros_like(quantities[..., -1])
        return (coefficients[0] * age + coefficients[1] * age.square() / 3).exp()

    def compute_random_parts(self, points: StudyPoints, mix: Tensor) -> Tensor:
        """Return the covariance matrices of the per-mix random effect and of the noise among one study's points."""
        same_mix = mix[..., :, None] == mix[..., None, :]
        mix_part = self.compute_mix_part(points.quantities, points.quantities) * same_mix
        return torch.stack([mix_part, self.compute_noise_part(points.quantities).diag_embed()], -3)

    def compute_parts(self, points: StudyPoints, mix: Tensor) -> Tensor:
        """Return each additive kernel's unscaled covariance matrix among the points, including mix effect and noise."""
        random_parts = self.compute_random_parts(points, mix)
        return torch.cat([self.compute_smooth_parts(points, points), random_parts], -3)

    def to_arrays(self) -> ArrayDict:
        return {name: to_array(value) for name, value in self.named_parameters()}

    @classmethod
    def from_arrays(cls, arrays: ArrayDict, *, has_age: bool, device: torch.device) -> Self:
        n_terms, n_quantities = len(arrays["term_sds"]), len(arrays["curves.raw_lengthscale"])
        covariance = cls(n_terms, 1, n_quantities, has_age=has_age)
        covariance.load_state_dict({name: torch.tensor(arrays[name]) for name in covariance.hyperpriors}, strict=False)
        return covariance.requires_grad_(False).to(device)


def compute_log_density(factor: Tensor, residuals: Tensor) -> Tensor:
    """Return the log density of `residuals` (..., n, 1) under N(0, L Lᵀ), where L is the Cholesky `factor`."""
    whitened = torch.linalg.solve_triangular(factor, residuals, upper=False)
    constant = residuals.shape[-2] * math.log(2 * math.pi) / 2
    return -whitened.square().sum((-2, -1)) / 2 - factor.diagonal(dim1=-2, dim2=-1).log().sum(-1) - constant

"""Monotonic transforms of an output that make its errors closer to normal."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import stored_as

WarpKind = Literal["identity", "sqrt", "log"]

# The offset is this fraction of the training mean, so that zeros are safe in any unit.
WARP_OFFSET_FRACTION = 0.1
# Under a log warp, a larger variance than this would put the mean far out in the tail.
MAX_LOG_VARIANCE = 1.0


@stored_as("shape", "offset", "centre", "scale")
@dataclass(frozen=True)
class Warp:
    """The transform warped = (f(value + offset) - center) / scale, where `kind` names f."""

    kind: WarpKind = "identity"
    offset: float = 0.0
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def fit_standardized(cls, kind: WarpKind, values: FloatArray) -> "Warp":
        """Return the output transform (identity, square root or log) scaled to give `values` mean 0 and SD 1."""
        warp = cls(kind, 0.0 if kind == "identity" else WARP_OFFSET_FRACTION * float(values.mean()))
        transformed = warp.forward(values)
        center, std = float(transformed.mean()), float(transformed.std())
        # Constant values have no standard deviation, so their magnitude is the only available scale.
        return replace(warp, center=center, scale=std if std > 1e-12 * abs(center) else abs(center) or 1.0)

    def forward(self, values: FloatArray) -> FloatArray:
        """Apply the output transform (identity, square root or log) to an array, and standardise the result."""
        shifted = values + self.offset
        transformed = shifted if self.kind == "identity" else getattr(np, self.kind)(shifted)
        return (transformed - self.center) / self.scale

    def compute_log_jacobian(self, values: FloatArray) -> FloatArray:
        """Return the output transform's log derivative, which makes likelihoods under different ones comparable."""
        if self.kind == "identity":
            return np.full(len(values), -np.log(self.scale))
        shifted = values + self.offset
        return -np.log(self.scale * (shifted if self.kind == "log" else 2 * np.sqrt(shifted)))

    def forward_tensor(self, values: Tensor) -> Tensor:
        """Apply the output transform (identity, square root or log) to a tensor, and standardise the result."""
        shifted = values + self.offset
        transformed = shifted if self.kind == "identity" else getattr(torch, self.kind)(shifted.clamp_min(1e-300))
        return (transformed - self.center) / self.scale

    def invert(self, warped: Tensor) -> Tensor:
        """Map standardised, transformed values back to the output's original units."""
        transformed = (warped * self.scale).add_(self.center)
        match self.kind:
            case "sqrt":
                return transformed.clamp_min_(0).square_().sub_(self.offset)
            case "log":
                return transformed.clamp_max_(300).exp_().sub_(self.offset)
        return transformed

    def compute_mean(self, location: Tensor, variance: float) -> Tensor:
        """Return the mean, in the output's units, of a normal on the transformed scale. Fast, for a scalar variance."""
        transformed, scaled_variance = (location * self.scale).add_(self.center), variance * self.scale**2
        match self.kind:
            case "sqrt":
                return transformed.clamp_min_(0).square_().add_(scaled_variance - self.offset)
            case "log":
                log_mean = transformed.add_(min(scaled_variance, MAX_LOG_VARIANCE) / 2)
                return log_mean.clamp_max_(300).exp_().sub_(self.offset)
        return transformed

    def compute_moments(self, location: Tensor, variance: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the mean and variance, in the output's units, of a normal distribution on the warped scale."""
        transformed = location * self.scale + self.center
        scaled_variance = (torch.zeros_like(location) + variance) * self.scale**2
        match self.kind:
            case "sqrt":
                squared = transformed.clamp_min(0).square()
                return squared + scaled_variance - self.offset, 2 * scaled_variance * (scaled_variance + 2 * squared)
            case "log":
                scaled_variance = scaled_variance.clamp_max(MAX_LOG_VARIANCE)
                mean = (transformed + scaled_variance / 2).clamp_max(300).exp()
                return mean - self.offset, mean.square() * scaled_variance.expm1()
        return transformed, scaled_variance

    def to_warped_variance(self, medians: FloatArray, variances: FloatArray) -> FloatArray:
        """Convert variances from the output's units to the transformed scale, for distributions with these medians."""
        shifted = medians + self.offset
        match self.kind:
            case "sqrt":
                variances = variances / 2 / (np.sqrt(np.square(shifted) + variances / 2) + shifted)
            case "log":
                relative = variances / np.square(shifted)
                variances = np.log1p(2 * relative / (1 + np.sqrt(1 + 4 * relative)))
        return variances / self.scale**2

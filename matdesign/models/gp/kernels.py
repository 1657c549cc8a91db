"""Correlation functions of inputs already divided by their length scales, with their derivatives.

The derivatives are explicit, which makes a likelihood two to three times faster than autograd does.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

# Given weights (..., n, n) and a vector (..., n, 1), and with D the derivative of the correlation matrix
# by each log length scale: the sums of weights * D (..., d), and the products D @ vector (..., n, d).
DerivativesFn = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
LazyDerivative = Callable[[], Tensor]  # deferred, since predictions do not need it
KernelProfile = Callable[[Tensor], tuple[Tensor, LazyDerivative]]

MIN_SQUARED_DISTANCE = 1e-200  # so that a distance has a reciprocal


class CorrelationKernel(Protocol):
    @property
    def relative_length_scale(self) -> float:
        """The length scale that gives about the same range as a Gaussian kernel's length scale of 1."""

    def compute_matrix(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the correlations (..., n, m) between `left` (..., n, d) and `right` (..., m, d)."""

    def iter_blocks(self, left: Tensor, right: Tensor, block_size: int) -> Iterator[Tensor]:
        """Yield the correlation matrix between two sets of points, `block_size` rows at a time."""

    def compute_with_derivatives(self, points: Tensor) -> tuple[Tensor, DerivativesFn]:
        """Return the correlation matrix of `points`, and a function for its derivatives by the log length scales."""
        ...


def _compute_distance_factors(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return (..., n, d + 2) and (..., d + 2, m) matrices whose product is the squared distance |a|² - 2 a·b + |b|²."""
    center = right.mean(-2, keepdim=True)  # centring minimises the cancellation error
    first, first_norms = _center_points(left, center)
    second, second_norms = (first, first_norms) if right is left else _center_points(right, center)
    rows = torch.cat([-2 * first, first_norms, torch.ones_like(first_norms)], -1)
    columns = torch.cat([second, torch.ones_like(second_norms), second_norms], -1)
    return rows, columns.mT


def _center_points(points: Tensor, center: Tensor) -> tuple[Tensor, Tensor]:
    """Return `points` (..., n, d) relative to `center`, and their squared norms (..., n, 1)."""
    offsets = points - center
    return offsets, offsets.square().sum(-1, keepdim=True)


@dataclass(frozen=True)
class RadialKernel:
    """A function of distance. `profile` maps the squared distance s to the correlation R and to -2 dR/ds."""

    profile: KernelProfile
    relative_length_scale: float = 1.0

    def compute_matrix(self, left: Tensor, right: Tensor) -> Tensor:
        return self._correlate_from_distance_factors(*_compute_distance_factors(left, right))

    def iter_blocks(self, left: Tensor, right: Tensor, block_size: int) -> Iterator[Tensor]:
        rows, columns = _compute_distance_factors(left, right)
        return (self._correlate_from_distance_factors(block, columns) for block in rows.split(block_size, -2))

    def _correlate_from_distance_factors(self, rows: Tensor, columns: Tensor) -> Tensor:
        return self.profile((rows @ columns).clamp_min_(MIN_SQUARED_DISTANCE))[0]

    def compute_with_derivatives(self, points: Tensor) -> tuple[Tensor, DerivativesFn]:
        squared = torch.matmul(*_compute_distance_factors(points, points))
        squared.diagonal(dim1=-2, dim2=-1).zero_()  # the square root would amplify a rounding error
        matrix, compute_slope = self.profile(squared.clamp_min_(MIN_SQUARED_DISTANCE))

        def compute_length_scale_derivatives(weights: Tensor, vector: Tensor) -> tuple[Tensor, Tensor]:
            slope = compute_slope()
            # D = slope * (a - b)², expanded so that no (n, n, d) tensor is formed.
            weighted, squares = weights * slope, points.square()
            sums = 2 * (squares * weighted.sum(-1, keepdim=True) - points * (weighted @ points)).sum(-2)
            moments = slope @ torch.cat([vector, points * vector, squares * vector], -1)
            zeroth, first, second = moments.split([1, points.shape[-1], points.shape[-1]], -1)
            return sums, squares * zeroth - 2 * points * first + second

        return matrix, compute_length_scale_derivatives


@dataclass(frozen=True)
class ProductKernel:
    """A product over the inputs, for profiles that are not positive definite as functions of distance.

    `profile` maps a difference h in [0, 1] to its factor f and to -h df/dh.
    """

    profile: KernelProfile
    relative_length_scale: float = 3.0

    def _compute_axis_correlation(self, left: Tensor, right: Tensor, axis: int) -> tuple[Tensor, LazyDerivative]:
        return self.profile((left[..., :, None, axis] - right[..., None, :, axis]).abs_().clamp_max_(1))

    def compute_matrix(self, left: Tensor, right: Tensor) -> Tensor:
        matrix = self._compute_axis_correlation(left, right, 0)[0]
        for axis in range(1, left.shape[-1]):
            matrix *= self._compute_axis_correlation(left, right, axis)[0]
        return matrix

    def iter_blocks(self, left: Tensor, right: Tensor, block_size: int) -> Iterator[Tensor]:
        return (self.compute_matrix(block, right) for block in left.split(block_size, -2))

    def compute_with_derivatives(self, points: Tensor) -> tuple[Tensor, DerivativesFn]:
        matrix = self.compute_matrix(points, points)

        def compute_length_scale_derivatives(weights: Tensor, vector: Tensor) -> tuple[Tensor, Tensor]:
            sums, products = [], []
            for axis in range(points.shape[-1]):
                factor, slope = self._compute_axis_correlation(points, points, axis)
                derivative = matrix * slope() / factor.clamp_min(1e-100)
                sums.append((weights * derivative).sum((-2, -1)))
                products.append(derivative @ vector)
            return torch.stack(sums, -1), torch.cat(products, -1)

        return matrix, compute_length_scale_derivatives


def _compute_exp_decay(values: Tensor, rate: float) -> Tensor:
    """Return exp(-rate × values). On a CPU, torch's `exp2` takes a third of the time of its `exp`."""
    return (values * (-rate / math.log(2))).exp2_()


def _compute_fast_sqrt(squared: Tensor) -> Tensor:
    """Return the square root as s × rsqrt(s), which is faster than `sqrt` on a CPU."""
    return squared.rsqrt().mul_(squared)


def _evaluate_gaussian(squared: Tensor) -> tuple[Tensor, LazyDerivative]:
    """Return the Gaussian kernel R = exp(-s / 2) and a callable for -2 dR/ds. Overwrites the squared distance s."""
    # Values below exp(-100) are negligible, and denormal numbers would slow the factorisation.
    value = _compute_exp_decay(squared.clamp_max_(200), 0.5)
    return value, lambda: value


def _evaluate_exponential(squared: Tensor) -> tuple[Tensor, LazyDerivative]:
    """Return the exponential kernel R = exp(-r) and a callable for -2 dR/ds, at the squared distance s = r²."""
    distance = _compute_fast_sqrt(squared)
    value = _compute_exp_decay(distance, 1)
    return value, lambda: value / distance.clamp_min(1e-5)


def _evaluate_matern32(squared: Tensor) -> tuple[Tensor, LazyDerivative]:
    """Return R = (1 + √3 r) exp(-√3 r) and -2 dR/ds = 3 exp(-√3 r), for s = r². In-place steps save allocations."""
    distance = _compute_fast_sqrt(squared)
    decay = _compute_exp_decay(distance, 3**0.5)
    return torch.addcmul(decay, distance, decay, value=3**0.5, out=distance), lambda: 3 * decay


def _evaluate_matern52(squared: Tensor) -> tuple[Tensor, LazyDerivative]:
    """Return R = (1 + √5 r + 5 s / 3) exp(-√5 r) and -2 dR/ds, for s = r², which is overwritten."""
    distance = _compute_fast_sqrt(squared)
    decay = _compute_exp_decay(distance, 5**0.5)
    leading = torch.addcmul(decay, distance, decay, value=5**0.5, out=distance)
    return torch.addcmul(leading, squared, decay, value=5 / 3, out=squared), lambda: 5 / 3 * leading


def _evaluate_linear(distance: Tensor) -> tuple[Tensor, LazyDerivative]:
    """Return the linear correlation f = 1 - h at the scaled distance h, and a callable for -h df/dh."""
    return 1 - distance, lambda: distance


def _evaluate_spherical(distance: Tensor) -> tuple[Tensor, LazyDerivative]:
    """Return the spherical correlation f = 1 - 1.5 h + 0.5 h³ at scaled distance h, and a callable for -h df/dh."""
    return (1 - distance).square() * (1 + distance / 2), lambda: 1.5 * distance * (1 - distance.square())


CORRELATIONS: dict[str, CorrelationKernel] = {
    "gaussian": RadialKernel(_evaluate_gaussian),
    "exponential": RadialKernel(_evaluate_exponential),
    "matern32": RadialKernel(_evaluate_matern32),
    "matern52": RadialKernel(_evaluate_matern52),
    "linear": ProductKernel(_evaluate_linear),
    "spherical": ProductKernel(_evaluate_spherical),
}

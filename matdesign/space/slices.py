"""Lines and planes through a design space, for sweeps and maps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from matdesign.space.base import DesignSpace
from matdesign.utils.arrays import BoolArray, FloatArray

AXIS_RANKING_POINTS = 9


@dataclass(frozen=True)
class SpaceSlice:
    """A grid of points along the inputs `axes`, through `center`."""

    space: DesignSpace
    center: FloatArray  # (inputs,) the values at which the other inputs are held
    axes: tuple[int, ...]
    ticks: tuple[FloatArray, ...]
    grid: FloatArray  # (points, inputs), the first axis varying fastest
    feasible_mask: BoolArray  # (points,)
    third_axis: int | None = None  # in a ternary slice, the part that makes up the total

    @classmethod
    def build_ternary(cls, space: DesignSpace, center: FloatArray, parts: Sequence[int], size: int) -> "SpaceSlice":
        """Return a grid for a ternary plot, on which three ingredients vary at a constant sum and the rest are held."""
        first, second, third = parts
        total = center[list(parts)].sum()
        headroom = (center - space.low)[list(parts)].sum()  # the total above the parts' lower bounds
        ticks = tuple(space.low[part] + np.linspace(0, headroom, size) for part in (first, second))
        grid = np.tile(center, (size**2, 1))
        grid[:, first], grid[:, second] = (values.ravel() for values in np.meshgrid(*ticks))
        grid[:, third] = np.round(total - grid[:, first] - grid[:, second], 12 - int(np.log10(total)))
        return cls(space, center, (first, second), ticks, grid, space.contains(grid), third)

    @classmethod
    def from_axes(cls, space: DesignSpace, center: FloatArray, axes: Sequence[int], size: int) -> "SpaceSlice":
        """Return a grid of mixes with `size` values of each input in `axes`. Others move only to keep an equality."""
        ticks = tuple(space.compute_ticks(axis, size) for axis in axes)
        grid = np.tile(center, (size ** len(axes), 1))
        for axis, values in zip(axes, np.meshgrid(*ticks), strict=True):
            grid[:, axis] = values.ravel()
        grid = space.restore_equalities(grid, axes)
        return cls(space, center, tuple(axes), ticks, grid, space.constraints.is_feasible(grid))

    @property
    def inputs(self) -> FloatArray:
        """The feasible points of the grid, of shape (points, inputs)."""
        return self.grid[self.feasible_mask]

    @property
    def is_plottable(self) -> bool:
        """Whether the slice has an axis, and at least one grid cell whose corners are all feasible."""
        cells = self.feasible_mask.reshape([len(ticks) for ticks in self.ticks])
        for axis in range(len(self.axes)):
            cells = np.delete(cells, 0, axis) & np.delete(cells, -1, axis)
        return bool(self.axes) and bool(cells.any()) and all(np.ptp(ticks) > 0 for ticks in self.ticks)

    @property
    def adjusted_mask(self) -> BoolArray:
        """A mask of the inputs that are not axes of the grid, but vary over it to keep an equality constraint."""
        return (self.inputs != self.center).any(axis=0) & ~np.isin(np.arange(len(self.center)), self.axes)

    def to_grid(self, values: FloatArray | BoolArray) -> FloatArray:
        """Arrange one value per feasible point as an array (second axis, first axis), with NaN where infeasible."""
        grid_values = np.full(len(self.grid), np.nan)
        grid_values[self.feasible_mask] = values
        return grid_values.reshape([len(ticks) for ticks in reversed(self.ticks)])


@dataclass(frozen=True)
class SliceScan:
    """The requirements evaluated over a slice. Each array has one entry per feasible point."""

    space_slice: SpaceSlice
    probability: FloatArray
    gaps: dict[str, FloatArray]  # by requirement: negative where the expected result meets it
    extrapolated: BoolArray
    searchable: BoolArray  # supported by the data, or allowed by optimize.extrapolate


def list_numeric_axes(space: DesignSpace) -> list[int]:
    """Return the indices of the numeric inputs that are not fixed."""
    return [i for i, column in enumerate(space.columns.inputs) if space.span[i] > 0 and column.categories is None]


def rank_axes(space: DesignSpace, center: FloatArray, response: Callable[[FloatArray], FloatArray]) -> list[int]:
    """Return the free numeric inputs in descending order of how much sweeping each one changes `response`."""
    effects = {}
    for axis in list_numeric_axes(space):
        sweep = SpaceSlice.from_axes(space, center, [axis], AXIS_RANKING_POINTS).grid
        with np.errstate(all="ignore"):
            effects[axis] = float(np.nan_to_num(np.ptp(response(sweep), axis=0)).sum())
    return sorted(effects, key=lambda axis: -round(effects[axis], 6))


def select_default_axes(space: DesignSpace, ranked: list[int]) -> list[int]:
    """Return the two top-ranked inputs as plot axes, in index order, skipping those that the equalities determine."""
    equalities = space.constraints.equalities
    coupled = [axis for axis in ranked if equalities.involved_mask[axis]]
    # Sort last the inputs that are likeliest to balance an equality: stepless ones, then dependent ones.
    coupled.sort(key=lambda axis: (space.dependent_mask[axis], np.isnan(space.step[axis])))
    dependent = coupled[max(0, len(coupled) - len(equalities.sources)) :]
    return sorted([axis for axis in ranked if axis not in dependent][:2])


def select_mixture_parts(space: DesignSpace, center: FloatArray, ranked: list[int]) -> list[int]:
    """Return three parts of a sum for a ternary plot (the highest in its range, and the top-ranked others), or []."""
    equalities = space.constraints.equalities
    slopes = equalities.compute_jacobian(center, space.span) / np.where(space.span > 0, space.span, np.inf)
    parts = [axis for axis in ranked if equalities.involved_mask[axis] and space.adjustable_mask[axis]]
    if len(slopes) != 1 or len(parts) < 3 or ranked[0] not in parts:
        return []
    if not np.allclose(slopes[0, parts], slopes[0, parts[0]], rtol=1e-4, atol=0):  # a weighted sum
        return []
    headroom = center - space.low
    largest = max(parts, key=lambda part: headroom[part] / space.span[part])
    others = [part for part in parts if part != largest]
    selected = sorted([largest, *others[:2]])
    return selected if headroom[selected].sum() > 0 else []

"""Multi-output support vector regression, by iteratively reweighted least squares with backtracking.

It minimises ½ Σ ‖w‖² + C Σ max(0, u − ε)², where u is the norm of a row's errors over all its outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from matdesign.config.models import MsvrSpec
from matdesign.config.pipeline import ScalingMethod
from matdesign.data.encoding import FeatureEncoding, compute_center_and_scale
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.errors import DataError
from matdesign.models.base import Learner, TensorPointModel
from matdesign.models.gp.kernels import CORRELATIONS
from matdesign.models.numerics.device import get_chunk_elements, stack_padded, to_array, to_tensor, to_tensors
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import DEVICE, stored_as

MSVR_MAX_ROWS = 4000
MSVR_MAX_ITERATIONS = 100
MSVR_TOLERANCE = 1e-6
LINE_SEARCH_STEPS = tuple(0.5**halvings for halvings in range(8))
MSVR_CHUNK_ROWS = 2048
MSVR_KERNEL = CORRELATIONS["gaussian"]


@dataclass(frozen=True)
class ScaledTable:
    """A training set in the units that `solve_msvr` works in."""

    encoding: FeatureEncoding  # already divided by the kernel's width
    points: FloatArray  # (rows, encoded)
    targets: FloatArray  # (rows, outputs) minus `center`, divided by `scale`
    center: FloatArray  # (outputs,)
    scale: FloatArray  # (outputs,)

    @classmethod
    def from_data(cls, data: TrainingSet, scale: ScalingMethod, width: float) -> Self:
        """Scale a training set for support vector regression, with kernel `width` relative to the RMS row distance."""
        encoding = FeatureEncoding.from_scale(data.columns, data.features, scale)
        typical_distance = np.sqrt(2 * encoding(data.features).var(axis=0).sum()) or 1.0
        encoding = replace(encoding, factor=encoding.factor / (width * typical_distance))
        center, output_scale = compute_center_and_scale(data.outputs, scale)
        targets = (data.deduplicate_fresh_outputs() - center) / output_scale
        return cls(encoding, encoding(data.features), targets, center, output_scale)


@stored_as("encoding", "points", "weights", "intercepts", DEVICE)
@dataclass(frozen=True)
class MsvrModel(TensorPointModel, Learner):
    encoding: FeatureEncoding  # already divided by the kernel's width
    points: FloatArray  # (rows, encoded)
    weights: FloatArray  # (rows, outputs) in the outputs' units
    intercepts: FloatArray  # (outputs,)
    device: torch.device

    @classmethod
    def fit(cls, spec: MsvrSpec, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        n_rows = max((len(task.data) for task in tasks), default=1)
        if n_rows > MSVR_MAX_ROWS:
            raise DataError(f"msvr takes {MSVR_MAX_ROWS:,} rows at most, made ones included, not {n_rows:,}.")
        batch_size = max(1, get_chunk_elements(device) // n_rows**2)
        batches = (tasks[start : start + batch_size] for start in range(0, len(tasks), batch_size))
        return [model for batch in batches for model in cls._fit_training_sets_together(spec, batch, device)]

    @classmethod
    def _fit_training_sets_together(cls, spec: MsvrSpec, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        assert spec.c is not None and spec.epsilon is not None and spec.width is not None
        tables = [ScaledTable.from_data(task.data, spec.scale, spec.width) for task in tasks]
        points = stack_padded([table.points for table in tables], device)
        targets = stack_padded([table.targets for table in tables], device, np.nan)
        solution = solve_msvr(MSVR_KERNEL.compute_matrix(points, points), targets, spec.c, spec.epsilon)
        models = []
        for table, weights, intercepts in zip(tables, *map(to_array, solution), strict=True):
            weights, intercepts = weights[: len(table.points)] * table.scale, intercepts[0] * table.scale + table.center
            models.append(cls(table.encoding, table.points, weights, intercepts, device))
        return models

    @cached_property
    def device_tensors(self) -> list[Tensor]:
        return to_tensors([self.points, self.weights, self.intercepts], self.device)

    def estimate_tensor(self, features: FloatArray) -> Tensor:
        train_points, weights, intercepts = self.device_tensors
        blocks = MSVR_KERNEL.iter_blocks(to_tensor(self.encoding(features), self.device), train_points, MSVR_CHUNK_ROWS)
        return torch.cat([block @ weights for block in blocks]) + intercepts

    @property
    def prediction_cost(self) -> int:
        return 50 + len(self.points)


class MsvrIterate(NamedTuple):
    """The current solution for b tables. In a line search, each field has an extra first axis for the step size."""

    weights: Tensor  # (b, n, outputs)
    intercepts: Tensor  # (b, 1, outputs)
    fitted: Tensor  # kernel @ weights


@dataclass(frozen=True)
class MsvrLoss:
    targets: Tensor  # (b, n, outputs), 0 where not measured
    measured: Tensor
    penalty: float
    epsilon: float

    def _compute_row_error_norms(self, iterate: MsvrIterate) -> Tensor:
        return ((self.targets - iterate.fitted - iterate.intercepts) * self.measured).norm(dim=-1)

    def compute_row_weights(self, iterate: MsvrIterate) -> Tensor:
        """Return reweighted least squares' row weights, 2 C max(0, u − ε) / u, for each row's error norm u."""
        norms = self._compute_row_error_norms(iterate)[..., None]
        return 2 * self.penalty * (norms - self.epsilon).clamp_min(0) / norms.clamp_min(1e-300)

    def __call__(self, iterate: MsvrIterate) -> Tensor:
        """Return each training set's support vector objective, ½ Σ wᵀKw + C Σ max(0, u − ε)², for error norms u."""
        excess = (self._compute_row_error_norms(iterate) - self.epsilon).clamp_min(0)
        return (iterate.weights * iterate.fitted).sum((-2, -1)) / 2 + self.penalty * excess.square().sum(-1)


def solve_msvr(kernel: Tensor, targets: Tensor, penalty: float, epsilon: float) -> tuple[Tensor, Tensor]:
    """Return the weights and intercepts of a batch of multi-output support vector fits. NaN targets are skipped."""
    measured = ~targets.isnan()
    targets = targets.nan_to_num()
    # Without missing values, all outputs have the same weighted system and share its factorisation.
    masks = measured[..., :1] if (measured == measured[..., :1]).all() else measured
    solution = MsvrIterate(torch.zeros_like(targets), torch.zeros_like(targets[:, :1]), torch.zeros_like(targets))
    active = torch.arange(len(kernel), device=kernel.device)
    step_sizes = targets.new_tensor([*LINE_SEARCH_STEPS, 0])[:, None, None, None]
    for _ in range(MSVR_MAX_ITERATIONS):
        loss = MsvrLoss(targets[active], measured[active], penalty, epsilon)
        current = MsvrIterate(*(part[active] for part in solution))
        proposal = _solve_weighted_system(kernel, loss.targets, loss.compute_row_weights(current) * masks[active])
        trials = MsvrIterate(*(start.lerp(end, step_sizes) for start, end in zip(current, proposal, strict=True)))
        losses = loss(trials)  # (steps, tables); the last step has size zero
        min_loss, best_step = losses.min(0)
        tables = torch.arange(len(active), device=active.device)
        for part, by_step in zip(solution, trials, strict=True):
            part[active] = by_step[best_step, tables]
        improving = (losses[-1] - min_loss > MSVR_TOLERANCE * min_loss).nonzero()[:, 0]
        if len(improving) < len(active):  # copying the kernel costs as much as factorising it
            active, kernel = active[improving], kernel[improving]
        if not len(active):
            break
    return solution.weights, solution.intercepts


def _solve_weighted_system(kernel: Tensor, targets: Tensor, row_weights: Tensor) -> MsvrIterate:
    """Solve one reweighted least-squares step of SVR, (K + D⁻¹) w + b = y with Σ w = 0, allowing row weights D of 0."""
    sqrt_weights = row_weights.sqrt().mT[..., None]  # (b, systems, n, 1)
    system = (kernel[:, None] * sqrt_weights).mul_(sqrt_weights.mT)
    system.diagonal(dim1=-2, dim2=-1).add_(1)
    columns = targets.unflatten(-1, (sqrt_weights.shape[1], -1)).movedim(2, 1)
    right_side = torch.cat([sqrt_weights, sqrt_weights * columns], -1)
    solved = sqrt_weights * torch.cholesky_solve(right_side, torch.linalg.cholesky_ex(system).L)
    ones_solution, target_solution = solved[..., :1], solved[..., 1:]
    intercepts = target_solution.sum(-2, keepdim=True) / ones_solution.sum(-2, keepdim=True).clamp_min(1e-300)
    weights = (target_solution - ones_solution * intercepts).movedim(1, 2).flatten(2)
    return MsvrIterate(weights, intercepts.movedim(1, 2).flatten(2), kernel @ weights)

"""The `network` and `cnn` model types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from matdesign.config.models import CnnSpec, ModelSpec, NetworkSettings, NetworkSpec
from matdesign.data.encoding import FeatureEncoding, compute_center_and_scale
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.errors import SpecError
from matdesign.models.base import EnsembleConfig, Learner, TensorPointModel, group_indices
from matdesign.models.networks.training import (
    Architecture,
    TrainingExamples,
    TrainingJob,
    get_steps_per_check,
    train_networks,
)
from matdesign.models.numerics.device import get_chunk_elements, to_tensor, to_tensors
from matdesign.models.numerics.metrics import compute_point_scores
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import DEVICE, stored_as

MAX_MONITORED_ROWS = 256
NETWORK_CHUNK_ROWS = 4096
# Inner folds average fewer members. Their errors are then a little larger, so the intervals are conservative.
INNER_FOLD_MEMBERS = 3


@stored_as("shape", "encoding", "centre", "size", "parameters", DEVICE, None)
@dataclass(frozen=True)
class NetworkModel(TensorPointModel, Learner):
    """One member of a network ensemble. `fit` raises SpecError if training diverges."""

    architecture: Architecture
    encoding: FeatureEncoding
    center: FloatArray  # (outputs,)
    scale: FloatArray  # (outputs,)
    parameters: list[FloatArray]
    device: torch.device
    # By split ("training" or "validation") and metric: (checks, outputs). Only a traced fit has them.
    curves: dict[str, dict[str, FloatArray]] = field(default_factory=dict)

    uses_all_cores = True

    @classmethod
    def get_ensemble_config(cls, spec: NetworkSettings) -> EnsembleConfig:
        return EnsembleConfig(spec.members, spec.validation, spec.start_from)

    @classmethod
    def get_inner_fold_spec(cls, spec: NetworkSpec | CnnSpec) -> ModelSpec:
        """Return the settings with at most INNER_FOLD_MEMBERS ensemble members, for inner cross-validation."""
        return spec.model_copy(update={"members": min(spec.members, INNER_FOLD_MEMBERS)})

    @classmethod
    def fit(cls, spec: NetworkSettings, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        networks = [cls._create_untrained(spec, task, device) for task in tasks]
        intervals = [get_steps_per_check(spec, len(task.data)) for task in tasks]
        groups = group_indices(range(len(tasks)), lambda index: (networks[index].architecture, intervals[index]))
        for (architecture, _), indices in groups.items():
            # On a CPU, a stack whose parameters and moments outgrow the cache is slower than two smaller ones.
            n_stacks = math.ceil(len(indices) * architecture.n_parameters / get_chunk_elements(device))
            for stack in np.array_split(indices, min(len(indices), n_stacks)):
                jobs = [networks[index].create_job(tasks[index]) for index in stack]
                with torch.inference_mode():
                    train_networks(spec, architecture, jobs, device)
                if not all(np.isfinite(array).all() for job in jobs for array in job.parameters):
                    hint = f"Lower its learning_rate, or scale its outputs. learning_rate is {spec.learning_rate:g}."
                    raise SpecError(f"A network diverged. {hint}")
                for index, job in zip(stack, jobs, strict=True):
                    networks[index] = networks[index].with_job_result(tasks[index], job)
        return networks

    @classmethod
    def _create_untrained(cls, spec: NetworkSettings, task: FitTask, device: torch.device) -> Self:
        """Return a copy of the task's warm start if it has one, or else a network with no parameters yet."""
        if isinstance(task.warm_start, cls):
            return replace(task.warm_start, device=device, curves={})
        data = task.data
        encoding = FeatureEncoding.from_scale(data.columns, data.features, spec.scale)
        channels, window = (tuple(spec.channels), spec.window) if isinstance(spec, CnnSpec) else ((), 1)
        n_inputs, n_outputs = len(encoding.source), data.outputs.shape[1]
        architecture = Architecture(n_inputs, channels, window, tuple(spec.hidden), n_outputs, spec.activation)
        center, scale = compute_center_and_scale(data.outputs, spec.scale)
        if not spec.scale_outputs:
            center, scale = np.zeros_like(center), np.ones_like(scale)
        return cls(architecture, encoding, center, scale, [], device)

    def _encode_examples(self, data: TrainingSet) -> TrainingExamples:
        targets = (data.deduplicate_fresh_outputs() - self.center) / self.scale
        return TrainingExamples(self.encoding(data.features), targets)

    @staticmethod
    def _select_monitored_rows(task: FitTask) -> dict[str, TrainingSet]:
        """Return evenly spaced training and validation rows for the learning curves, if the task records those."""
        splits = {"training": task.data, "validation": task.validation} if task.record_trace else {}
        return {
            split: data.take_rows(np.arange(0, len(data), math.ceil(len(data) / MAX_MONITORED_ROWS)))
            for split, data in splits.items()
            if data
        }

    def create_job(self, task: FitTask) -> TrainingJob:
        """Return what training this network needs: encoded examples, initial weights and a random generator."""
        rng = np.random.default_rng(task.seed)
        empty = task.data.take_rows(np.arange(0))
        monitored = np.vstack([data.features for data in (empty, *self._select_monitored_rows(task).values())])
        parameters = self.parameters or self.architecture.initialize_parameters(rng)
        training, validation = self._encode_examples(task.data), self._encode_examples(task.validation or empty)
        return TrainingJob(training, validation, parameters, rng, self.encoding(monitored))

    def with_job_result(self, task: FitTask, job: TrainingJob) -> Self:
        """Return a copy with the trained parameters and learning curves of `job`."""
        curves, start = {}, 0
        for split, data in self._select_monitored_rows(task).items():
            predicted = np.array(job.history)[:, start : start + len(data)] * self.scale + self.center
            curves[split] = compute_point_scores(data.outputs.T, predicted.swapaxes(1, 2))
            start += len(data)
        return replace(self, parameters=job.parameters, curves=curves)

    @cached_property
    def device_tensors(self) -> list[Tensor]:
        """The output scaling and the weights as tensors, in float64 so that no prediction depends on other rows."""
        return to_tensors([self.center, self.scale, *(array[None] for array in self.parameters)], self.device)

    def estimate_tensor(self, features: FloatArray) -> Tensor:
        center, scale, *parameters = self.device_tensors
        chunks = to_tensor(self.encoding(features)[None], self.device).split(NETWORK_CHUNK_ROWS, 1)
        return torch.cat([self.architecture.forward(parameters, chunk)[0] for chunk in chunks]) * scale + center

    @property
    def prediction_cost(self) -> int:
        return 20 + self.architecture.n_parameters // 100

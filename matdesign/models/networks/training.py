"""Batched training of many networks of one architecture. The first axis is always the network.

The backward pass is explicit, since at these sizes autograd's overhead exceeds the arithmetic.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamax import adamax

from matdesign.config.models import Activation, NetworkSettings
from matdesign.models.numerics.device import split_buffer, stack_padded, to_array, to_arrays
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray
from matdesign.utils.progress import track_progress
from matdesign.utils.serialization import stored_as

ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "sigmoid": torch.sigmoid_}
# Each takes the gradient of the loss with respect to the activation's output, and that output.
ACTIVATION_GRADIENTS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda gradient, output: torch.ops.aten.threshold_backward.default(gradient, output, 0),
    "tanh": torch.ops.aten.tanh_backward.default,
    "sigmoid": torch.ops.aten.sigmoid_backward.default,
}

# For each layer, its input and what its weights were applied to: the windows of that input, in a convolution.
Tape = list[tuple[Tensor, Tensor]]

DEFAULT_TRAINING_STEPS = 2000
STEPS_PER_CHECK = 25
# Moments of weights that no longer get a gradient decay into denormal numbers, which are very slow.
MIN_MOMENT = 1e-20
STEPS_PER_FLUSH = 100
ADAM_OPTIONS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-7}


@stored_as("n_inputs", "channels", "window", "hidden", "n_outputs", "activation")
@dataclass(frozen=True)
class Architecture:
    n_inputs: int
    channels: tuple[int, ...]
    window: int
    hidden: tuple[int, ...]
    n_outputs: int
    activation: Activation

    @cached_property
    def shapes(self) -> list[tuple[int, int]]:
        """The shapes of each layer's weights and then its bias. A convolution's weights act on one window."""
        channels = (1, *self.channels)
        layers = [(self.window * fan_in, fan_out) for fan_in, fan_out in pairwise(channels)]
        layers += pairwise((self.n_inputs * channels[-1], *self.hidden, self.n_outputs))
        return [shape for fan_in, fan_out in layers for shape in ((fan_in, fan_out), (1, fan_out))]

    @property
    def n_layers(self) -> int:
        return len(self.shapes) // 2

    @property
    def n_parameters(self) -> int:
        return sum(map(math.prod, self.shapes))

    def initialize_parameters(self, rng: np.random.Generator) -> list[FloatArray]:
        """Return Glorot-uniform weights and zero biases, in the order of `shapes`."""
        parameters = []
        for index, shape in enumerate(self.shapes):
            limit = 0.0 if index % 2 else math.sqrt(6 / sum(shape))  # odd indices are biases
            uniform = rng.random(shape, dtype=np.float32) * 2 - 1
            parameters.append(cast(FloatArray, uniform * limit))  # trained in single precision
        return parameters

    def _unfold_windows(self, values: Tensor) -> Tensor:
        """Rearrange a 1-D convolution's input into sliding windows (im2col), so that it becomes a matrix product."""
        padding = self.window // 2
        padded = torch.nn.functional.pad(values.unflatten(-1, (self.n_inputs, -1)), (0, 0, padding, padding))
        return padded.unfold(2, self.window, 1).reshape(len(values), values.shape[1] * self.n_inputs, -1)

    def _fold_windows(self, gradients: Tensor, n_rows: int) -> Tensor:
        """Sum the gradients of a convolution's overlapping windows back onto its input positions (col2im)."""
        gradients = gradients.view(len(gradients), n_rows, self.n_inputs, -1, self.window)
        total = gradients.new_zeros((len(gradients), n_rows, self.n_inputs + self.window - 1, gradients.shape[3]))
        for offset in range(self.window):
            total[:, :, offset : offset + self.n_inputs] += gradients[..., offset]
        return total[:, :, self.window // 2 :][:, :, : self.n_inputs].flatten(2)

    def forward(self, parameters: list[Tensor], values: Tensor, tape: Tape | None = None) -> Tensor:
        """Run the forward pass of a stack of networks, and record each layer's input in `tape` for backpropagation."""
        last, n_convolutions = self.n_layers - 1, len(self.channels)
        for layer in range(last + 1):
            operand = self._unfold_windows(values) if layer < n_convolutions else values
            if tape is not None:
                tape.append((values, operand))
            result = torch.baddbmm(parameters[2 * layer + 1], operand, parameters[2 * layer])
            values = result.view(*values.shape[:2], -1) if layer < n_convolutions else result
            if layer < last:
                ACTIVATIONS[self.activation](values)
        return values

    def backward(
        self, parameters: list[Tensor], tape: Tape, gradient: Tensor, gradients: list[Tensor], first_layer: int
    ) -> None:
        """Backpropagate the outputs' loss `gradient` down to `first_layer`, and write the results into `gradients`."""
        for layer in reversed(range(first_layer, len(tape))):
            values, operand = tape[layer]
            is_convolution = layer < len(self.channels)
            if is_convolution:
                gradient = gradient.reshape(*operand.shape[:2], -1)
            torch.bmm(operand.mT, gradient, out=gradients[2 * layer])
            torch.sum(gradient, 1, keepdim=True, out=gradients[2 * layer + 1])
            if layer > first_layer:
                gradient = torch.bmm(gradient, parameters[2 * layer].mT)
                if is_convolution:
                    gradient = self._fold_windows(gradient, values.shape[1])
                gradient = ACTIVATION_GRADIENTS[self.activation](gradient, values)


class StackedOptimizer:
    """Adam or Adamax on the parameters of many networks in one flat buffer, so that a step is a single call."""

    def __init__(self, spec: NetworkSettings, parameters: list[Tensor], first_layer: int) -> None:
        self.is_adam = spec.optimizer == "adam"
        self.options: dict[str, Any] = {"lr": spec.learning_rate, "weight_decay": spec.weight_decay, **ADAM_OPTIONS}
        self.n_frozen = 2 * first_layer  # each layer has weights and a bias
        self.n_steps = torch.zeros((), device=parameters[0].device if self.is_adam else "cpu")
        self._set_buffers([parameters, *([torch.zeros_like(part) for part in parameters] for _ in range(3))])

    def _set_buffers(self, groups: list[list[Tensor]]) -> None:
        """Copy each of `groups` (the parameters, their gradients and the two moments) into a flat buffer."""
        buffers = [torch.cat([part.flatten() for part in group]) for group in groups]
        self.groups = list(map(split_buffer, buffers, groups))
        self.parameters, self.gradients = self.groups[:2]
        frozen = sum(part.numel() for part in self.parameters[: self.n_frozen])
        self.trainable = [[buffer[frozen:]] for buffer in buffers]

    def select_networks(self, networks: Tensor) -> None:
        self._set_buffers([[part[networks] for part in group] for group in self.groups])

    def step(self) -> None:
        parameters, gradients, first_moments, second_moments = self.trainable
        buffers = (parameters, gradients, first_moments, second_moments)
        if self.is_adam:
            adam(*buffers, [], [self.n_steps], fused=True, amsgrad=False, maximize=False, **self.options)
        else:
            adamax(*buffers, [self.n_steps], foreach=False, **self.options)

    def flush_moments(self, min_value: float) -> None:
        """Zero the first moments within `min_value` of 0, and raise the second moments to at least `min_value`."""
        (first_moment,), (second_moment,) = self.trainable[2:]
        torch.hardshrink(first_moment, min_value, out=first_moment)
        second_moment.clamp_min_(min_value)


@dataclass(frozen=True)
class TrainingExamples:
    inputs: FloatArray  # (rows, encoded)
    outputs: FloatArray  # (rows, outputs) scaled, NaN where not measured


@dataclass
class TrainingJob:
    training: TrainingExamples
    validation: TrainingExamples
    parameters: list[FloatArray]  # replaced by the trained ones
    rng: np.random.Generator
    monitored: FloatArray  # (rows, encoded) at which predictions are recorded at every check
    history: list[FloatArray] = field(default_factory=list)
    queue: IntArray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))

    def pop_rows(self, count: int) -> IntArray:
        """Return the next `count` training row indices, from consecutive random permutations of the rows."""
        size = len(self.training.inputs)
        if (missing := count - len(self.queue)) > 0:
            shuffles = self.rng.permuted(np.tile(np.arange(size), (math.ceil(missing / size), 1)), axis=1)
            self.queue = np.append(self.queue, shuffles)
        rows, self.queue = self.queue[:count], self.queue[count:]
        return rows


def get_steps_per_check(spec: NetworkSettings, n_rows: int) -> int:
    """Return the number of optimiser steps between early-stopping checks: one epoch if `spec.epochs` is set."""
    return math.ceil(n_rows / spec.batch) if spec.epochs else STEPS_PER_CHECK


def _pack_examples(rows: Sequence[TrainingExamples], device: torch.device) -> Tensor:
    """Return each network's inputs, targets and mask of measured targets, side by side in one padded tensor."""
    tables = [np.hstack([part.inputs, np.nan_to_num(part.outputs), ~np.isnan(part.outputs)]) for part in rows]
    return stack_padded(tables, device).float()


def train_networks(
    spec: NetworkSettings, architecture: Architecture, jobs: list[TrainingJob], device: torch.device
) -> None:
    """Train the jobs' networks together with early stopping, in place. All must have the same check interval."""
    interval = get_steps_per_check(spec, len(jobs[0].training.inputs))
    max_steps = spec.epochs * interval if spec.epochs else spec.iterations or DEFAULT_TRAINING_STEPS
    stack = TrainingStack(spec, architecture, jobs, device)
    for steps_done in track_progress(range(0, max_steps, interval), "interval"):
        n_steps = min(interval, max_steps - steps_done)
        losses = [stack.run_steps(steps_done, n_steps), stack.compute_validation_loss()]
        training_loss, validation_loss = to_arrays(losses)
        stack.record_predictions()
        improved = stack.update_best_loss(validation_loss)
        has_steps_left = steps_done + n_steps < max_steps
        active = (stack.stale_checks < spec.patience) & (training_loss > spec.stop_loss) & has_steps_left
        # A network ends with the parameters of its best check; or of its last, if it has no validation rows.
        stack.save_parameters(np.where(stack.has_validation, improved, ~active))
        if not active.all():
            stack.export_parameters(~active)
            if not active.any():
                return
            stack.select_networks(active)


class TrainingStack:
    """The networks that are still training. The first axis of every array is the network."""

    def __init__(
        self, spec: NetworkSettings, architecture: Architecture, jobs: list[TrainingJob], device: torch.device
    ) -> None:
        self.architecture = architecture
        self.jobs = jobs
        self.device = device
        self.batch_size = spec.batch
        self.first_layer = spec.start_from.freeze if spec.start_from else 0
        by_layer = zip(*(job.parameters for job in jobs), strict=True)
        parameters = [torch.from_numpy(np.stack(part)).to(device) for part in by_layer]
        self.optimizer = StackedOptimizer(spec, parameters, self.first_layer)
        self.checkpoint = parameters  # the optimiser has a copy
        self.training = _pack_examples([job.training for job in jobs], device)
        self.validation = _pack_examples([job.validation for job in jobs], device)
        self.monitored = stack_padded([job.monitored for job in jobs], device).float()
        self.has_validation = np.array([len(job.validation.inputs) > 0 for job in jobs])
        self.best_loss = np.full(len(jobs), np.inf)
        self.stale_checks = np.zeros(len(jobs), dtype=int)  # checks since the best

    def _unpack_rows(self, rows: Tensor) -> Sequence[Tensor]:
        """Split rows from `_pack_examples` into the inputs, the outputs and the mask of measured outputs."""
        return rows.split([self.architecture.n_inputs, self.architecture.n_outputs, self.architecture.n_outputs], -1)

    def _draw_batches(self, n_steps: int) -> Tensor:
        """Return every network's shuffled minibatches for the next `n_steps` optimiser steps, as one tensor."""
        order = np.stack([job.pop_rows(n_steps * self.batch_size) for job in self.jobs])
        rows = self.training.take_along_dim(torch.from_numpy(order).to(self.device)[..., None], 1)
        return rows.unflatten(1, (n_steps, self.batch_size)).movedim(1, 0)

    def run_steps(self, steps_done: int, n_steps: int) -> Tensor:
        """Run `n_steps` optimiser steps, and return each network's mean squared error over them."""
        architecture, optimizer = self.architecture, self.optimizer
        inputs, targets, measured = (part.contiguous() for part in self._unpack_rows(self._draw_batches(n_steps)))
        # An error times its weight is the gradient of the batch's mean squared error.
        weights = 2 * measured / measured.sum((-2, -1), keepdim=True).clamp_min(1)
        errors = torch.empty_like(targets)
        batches = zip(inputs, targets, weights, errors, strict=True)
        for step, (batch, target, weight, error) in enumerate(batches, steps_done + 1):
            tape: Tape = []
            torch.sub(architecture.forward(optimizer.parameters, batch, tape), target, out=error)
            architecture.backward(optimizer.parameters, tape, error * weight, optimizer.gradients, self.first_layer)
            optimizer.step()
            if step % STEPS_PER_FLUSH == 0:
                optimizer.flush_moments(MIN_MOMENT)
        return (errors.square_() * weights).sum((0, 2, 3)) / (2 * n_steps)

    def record_predictions(self) -> None:
        """Append each network's current predictions on a fixed subset of rows to its history, for learning curves."""
        if self.monitored.shape[1]:
            predictions = to_array(self.architecture.forward(self.optimizer.parameters, self.monitored))
            for job, predicted in zip(self.jobs, predictions, strict=True):
                job.history.append(predicted[: len(job.monitored)])

    def compute_validation_loss(self) -> Tensor:
        inputs, targets, measured = self._unpack_rows(self.validation)
        if not inputs.shape[1]:
            return inputs.new_zeros(len(inputs))
        errors = self.architecture.forward(self.optimizer.parameters, inputs) - targets
        return (errors.square() * measured).sum((1, 2))

    def update_best_loss(self, loss: FloatArray) -> BoolArray:
        """Record one check's validation `loss`, and return which networks have reached a new minimum."""
        improved = loss < self.best_loss
        self.best_loss = np.where(improved, loss, self.best_loss)
        self.stale_checks = np.where(self.has_validation & ~improved, self.stale_checks + 1, 0)
        return improved

    def _mask_to_index_tensor(self, mask: BoolArray) -> Tensor:
        return torch.from_numpy(np.flatnonzero(mask)).to(self.device)

    def save_parameters(self, mask: BoolArray) -> None:
        """Copy the current parameters of the networks in `mask` to the checkpoint."""
        if mask.any():
            indices = self._mask_to_index_tensor(mask)
            for saved, current in zip(self.checkpoint, self.optimizer.parameters, strict=True):
                saved[indices] = current[indices]

    def export_parameters(self, finished: BoolArray) -> None:
        """Copy the checkpointed weights of the `finished` networks from the device to their jobs, as the results."""
        indices = self._mask_to_index_tensor(finished)
        by_layer = to_arrays([saved[indices] for saved in self.checkpoint])
        for job, *parameters in zip(compress(self.jobs, finished), *by_layer, strict=True):
            job.parameters = [array.copy() for array in parameters]

    def select_networks(self, mask: BoolArray) -> None:
        """Keep only the networks in `mask`, so that the finished ones cost no more time."""
        indices = self._mask_to_index_tensor(mask)
        self.checkpoint = [saved[indices] for saved in self.checkpoint]
        self.optimizer.select_networks(indices)
        self.jobs = list(compress(self.jobs, mask))
        self.training = self.training[indices]
        self.validation = self.validation[indices]
        self.monitored = self.monitored[indices]
        self.has_validation = self.has_validation[mask]
        self.best_loss = self.best_loss[mask]
        self.stale_checks = self.stale_checks[mask]

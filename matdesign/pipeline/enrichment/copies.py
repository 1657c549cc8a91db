"""The `noise` and `mixup` steps: synthetic rows perturbed from one row, or interpolated between two."""

from collections.abc import Sequence

import numpy as np

from matdesign.config.pipeline import MixupStep, NoiseStep
from matdesign.data.training_set import FitTask, TrainingSet, rank_unique_rows
from matdesign.pipeline.enrichment import base
from matdesign.pipeline.enrichment.base import EnrichedData, EnrichmentContext
from matdesign.utils.arrays import FloatArray, IntArray


def _append_repaired_rows(
    data: TrainingSet,
    origin: str,
    parents: IntArray,
    outputs: FloatArray,
    inputs: FloatArray,
    context: EnrichmentContext,
) -> EnrichedData:
    """Append synthetic rows, adjusting their nonzero inputs to meet the equality constraints; drop those that fail."""
    equalities = base.find_data_equalities(data, context.constraints)
    inputs = equalities.repair(inputs, inputs.min(axis=0), inputs.max(axis=0), inputs != 0)
    valid = equalities.is_feasible(inputs)
    return EnrichedData(base.append_synthetic_rows(data, origin, parents[valid], outputs[valid], inputs[valid]))


def run_noise_step(step: NoiseStep, tasks: Sequence[FitTask], context: EnrichmentContext) -> list[EnrichedData]:
    """Augment each task's training set with randomly perturbed copies of its rows."""
    return [_add_noisy_copies(step, task, context) for task in tasks]


def _add_noisy_copies(step: NoiseStep, task: FitTask, context: EnrichmentContext) -> EnrichedData:
    """Append `step.copies` copies of each row, with each number scaled by a uniform factor in 1 ± `step.amount`."""
    data = task.data
    rng = np.random.default_rng(task.seed)
    base.check_enriched_size(data, len(data) * step.copies, step.type)
    parents = np.repeat(np.arange(len(data)), step.copies)

    inputs = data.inputs[parents]
    factors = 1 + rng.uniform(-step.amount, step.amount, inputs.shape)
    inputs *= np.where(data.columns.numeric_mask, factors, 1.0)

    outputs = data.deduplicate_fresh_outputs()[parents]
    factors = 1 + rng.uniform(-step.amount, step.amount, outputs.shape)
    is_logged = [column.reference is not None for column in data.columns.outputs]
    outputs = np.where(is_logged, outputs + np.log(factors), outputs * factors)
    return _append_repaired_rows(data, step.type, parents, outputs, inputs, context)


def run_mixup_step(step: MixupStep, tasks: Sequence[FitTask], context: EnrichmentContext) -> list[EnrichedData]:
    """Augment each task's training set with synthetic rows interpolated between random pairs of rows."""
    return [_add_mixup_rows(step, task, context) for task in tasks]


def _add_mixup_rows(step: MixupStep, task: FitTask, context: EnrichmentContext) -> EnrichedData:
    """Grow the table to `step.rows` with convex combinations of random row pairs, weighted by Beta(alpha, alpha)."""
    data = task.data
    rng = np.random.default_rng(task.seed)
    count = step.rows - len(data)
    if count <= 0:
        return EnrichedData(data, [f"mixup made nothing: the table already has {step.rows:,} rows or more."])
    base.check_enriched_size(data, count, step.type)
    first = rng.integers(len(data), size=count)
    second = _sample_partners(data, first, rng)
    fraction = rng.beta(step.alpha, step.alpha, (count, 1))
    outputs, inputs = (rows[second] + fraction * (rows[first] - rows[second]) for rows in (data.outputs, data.inputs))
    parents = np.where(fraction[:, 0] >= 0.5, first, second)
    return _append_repaired_rows(data, step.type, parents, outputs, inputs, context)


def _sample_partners(data: TrainingSet, rows: IntArray, rng: np.random.Generator) -> IntArray:
    """Pick for each row a random row to interpolate with, which has the same categories and measured outputs."""
    kind = rank_unique_rows(np.hstack([data.inputs[:, ~data.columns.numeric_mask], np.isnan(data.outputs)]))
    by_kind = np.argsort(kind, kind="stable")
    sizes = np.bincount(kind)
    starts = np.cumsum(sizes) - sizes
    return by_kind[starts[kind[rows]] + rng.integers(sizes[kind[rows]])]

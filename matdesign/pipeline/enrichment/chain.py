"""Run a chain of enrichment steps over many training sets, and compute diagnostics of the result."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from matdesign.config.pipeline import EnrichStep, is_standalone_step
from matdesign.data.encoding import FeatureEncoding
from matdesign.data.output_types import assign_output_scales, from_model_scale, to_model_scale
from matdesign.data.training_set import ORIGINS, FitTask, TrainingSet
from matdesign.pipeline.enrichment.base import EnrichedData, EnrichmentContext
from matdesign.pipeline.enrichment.copies import run_mixup_step, run_noise_step
from matdesign.pipeline.enrichment.kriging import run_kriging_step
from matdesign.pipeline.enrichment.mcmc import run_mcmc_step
from matdesign.utils.arrays import FloatArray, IntArray, derive_seed

ENRICHMENT_STEPS: dict[str, Callable[[Any, Sequence[FitTask], EnrichmentContext], list[EnrichedData]]] = {
    "mcmc": run_mcmc_step,
    "kriging": run_kriging_step,
    "noise": run_noise_step,
    "mixup": run_mixup_step,
}

MAX_NEAREST_ROWS = 30  # a tested condition is compared with at most this many of its nearest synthetic rows
MIN_REPLICATE_DEVIATIONS = 8


def enrich_tasks(
    chain: Sequence[EnrichStep], tasks: Sequence[FitTask], context: EnrichmentContext
) -> list[EnrichedData]:
    """Add synthetic rows to each task's training set, after its own rows, by running a chain of augmentation steps."""
    results = [EnrichedData(task.data) for task in tasks]
    for position, step in enumerate(chain):
        step_tasks = [
            replace(task, data=result.data, seed=derive_seed(task.seed, "enrich", position))
            for task, result in zip(tasks, results, strict=True)
        ]
        step_results = ENRICHMENT_STEPS[step.type](step, step_tasks, context)
        results = [before.merge_with(after) for before, after in zip(results, step_results, strict=True)]
    return results


def select_training_rows(chain: Sequence[EnrichStep], enriched: TrainingSet) -> IntArray:
    """Return the row indices to train on: all, or only the kriged rows if an augmentation step sets `alone`."""
    if any(map(is_standalone_step, chain)):
        return np.flatnonzero(enriched.origin == ORIGINS.index("kriging"))
    return np.arange(len(enriched))


def build_training_data(chain: Sequence[EnrichStep], enriched: TrainingSet) -> TrainingSet:
    """Return the augmented training set or, with `alone`, only its kriged rows, marked measured as learners require."""
    if not any(map(is_standalone_step, chain)):
        return enriched
    kriged = enriched.take_rows(select_training_rows(chain, enriched))
    return replace(kriged, mix=kriged.condition, origin=np.zeros_like(kriged.origin))


def enrich_table(chain: Sequence[EnrichStep], task: FitTask, context: EnrichmentContext) -> EnrichedData:
    """Add synthetic rows to one training set on the model scale, as a fit does; return it in the outputs' units."""
    modeled = to_model_scale(assign_output_scales(task.data))
    (enriched,) = enrich_tasks(chain, [replace(task, data=modeled)], context)
    outputs = from_model_scale(modeled.columns.outputs, enriched.data.outputs)
    outputs[: len(task.data)] = task.data.outputs
    means = None if enriched.kriged_means is None else from_model_scale(modeled.columns.outputs, enriched.kriged_means)
    data = replace(enriched.data, columns=task.data.columns, outputs=outputs)
    return replace(enriched, data=data, kriged_means=means)


def compare_synthetic_moments(data: TrainingSet) -> pd.DataFrame:
    """Tabulate each replicate group's mean and sd beside those of its nearest synthetic rows, by step and output."""
    measured = data.drop_synthetic_rows()
    encoding = FeatureEncoding.from_features(data.columns, measured.features)
    first = measured.first_rows
    specimens = pd.DataFrame(measured.outputs).groupby(measured.condition)
    parts = []
    for origin in np.unique(data.origin)[1:]:
        synthetic = data.take_rows(data.origin == origin)
        distance, nearest = KDTree(encoding(measured.features[first])).query(encoding(synthetic.features))
        is_near = pd.Series(distance).groupby(nearest).rank(method="first").to_numpy() <= MAX_NEAREST_ROWS
        synthetic_rows = pd.DataFrame(synthetic.outputs[is_near]).groupby(measured.condition[first][nearest[is_near]])
        moments = {
            "measured_mean": specimens.mean(),
            "made_mean": synthetic_rows.mean(),
            "measured_sd": specimens.std(),
            "made_sd": synthetic_rows.std(),
        }
        for output, column in enumerate(data.columns.outputs):
            table = pd.DataFrame({name: values[output] for name, values in moments.items()})
            keys = {"origin": ORIGINS[origin], "output": column.name, "row": first}
            table = pd.DataFrame(keys, index=table.index).join(table)
            parts.append(table.dropna(subset=["measured_mean", "made_mean"]))
    return pd.concat(parts, ignore_index=True)


def compute_replicate_deviations(data: TrainingSet) -> dict[str, FloatArray]:
    """Return specimens' standardized deviations from their replicate group's mean, for each output that has enough."""
    by_output = {}
    for output, column in enumerate(data.columns.outputs):
        conditions = data.group_by_condition(output)
        counts = conditions.counts[conditions.condition_index]
        means = conditions.aggregate_replicates(conditions.values)[0]
        deviations = conditions.values - means[conditions.condition_index]
        deviations = deviations[counts > 1] / np.sqrt(1 - 1 / counts[counts > 1])
        if len(deviations) >= MIN_REPLICATE_DEVIATIONS:
            by_output[column.name] = deviations / deviations.std()
    return by_output

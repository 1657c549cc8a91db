"""Joint sampling of the results of several batches, with their correlated model errors."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matdesign.data.output_types import impute_non_detects
from matdesign.data.training_set import TrainingSet
from matdesign.models.gp.kernels import CORRELATIONS
from matdesign.models.numerics.device import to_tensor
from matdesign.models.numerics.distribution import Distribution, DrawBasis, MixtureComponent
from matdesign.models.numerics.draws import OutputDraws, make_random_draws
from matdesign.pipeline.fitted import Pipeline
from matdesign.utils.arrays import FloatArray, IntArray


class OutputSampler(NamedTuple):
    """One output's distribution and the random numbers that sample it. Its methods return (mixes, ages, ...)."""

    distribution: Distribution
    draws: OutputDraws
    n_ages: int

    def sample(self, basis: DrawBasis) -> Tensor:
        """Return predictive draws (mixes, ages, draws) of the statistic `basis`, such as a mean or one specimen."""
        samples = self.distribution.draw(self.draws, basis)
        return samples.reshape(-1, self.n_ages, samples.shape[-1])

    def get_point_estimate(self) -> Tensor:
        return self.distribution.get_point_estimate().reshape(-1, self.n_ages)

    def compute_mean(self) -> Tensor:
        return self.distribution.compute_mean().reshape(-1, self.n_ages)


class EarlyResults(NamedTuple):
    """The results of one output that the queried batches have already given, by condition."""

    points: IntArray  # indices into the predicted points
    means: FloatArray  # on the model scale
    counts: IntArray


def build_joint_samplers(
    pipeline: Pipeline,
    inputs: FloatArray,
    names: Collection[str],
    n_draws: int,
    rng: np.random.Generator,
    *,
    batch: IntArray | None = None,
    early_data: TrainingSet | None = None,
) -> dict[str, OutputSampler]:
    """Return, for each named output, a sampler of correlated predictive draws at `inputs` (mixes, ages, inputs).

    `batch` (mixes,) gives each mix's batch ID; by default each mix is its own batch. The draws are conditioned on
    `early_data`, the results that some of these batches have already given, with the batch ID as each row's `mix`.
    """
    n_mixes, n_ages, n_inputs = inputs.shape
    early_data = early_data or TrainingSet.create_empty(pipeline.columns)
    query_batches = np.repeat(np.arange(n_mixes) if batch is None else batch, n_ages)
    batches = np.append(query_batches, early_data.mix[early_data.first_rows])
    points = np.vstack([inputs.reshape(-1, n_inputs), early_data.inputs[early_data.first_rows]])
    # Passing all the points along the age axis of one mix gives their joint covariance.
    prediction = pipeline.predict(points[None], names)
    outputs = [output for output, column in enumerate(pipeline.columns.outputs) if column.name in prediction]
    correlation = pipeline.coupling.select_outputs(outputs)
    all_draws = make_random_draws(correlation, n_draws, query_batches, rng, pipeline.device)
    samplers, n_queries = {}, len(query_batches)
    for output, (name, distribution), draws in zip(outputs, prediction.items(), all_draws, strict=True):
        if pipeline.calibrations:
            distribution = _correlate_errors(distribution, pipeline, points)
        if len(early_data):
            results = _collect_early_results(pipeline, output, early_data, n_queries)
            parts = [_condition_component(part, results, batches, n_queries) for part in distribution.components]
            distribution = replace(distribution, center=distribution.center[:, :n_queries], components=tuple(parts))
            draws.batch[to_tensor(np.isin(query_batches, batches[results.points]), pipeline.device) > 0] = 0
        samplers[name] = OutputSampler(distribution, draws, n_ages)
    return samplers


def _correlate_errors(distribution: Distribution, pipeline: Pipeline, points: FloatArray) -> Distribution:
    """Correlate nearby mixes' model errors by a Matérn 5/2 kernel, as interval calibration gives no correlation."""
    encoded = to_tensor(pipeline.support.encode_features(pipeline.columns.compute_features(points)), pipeline.device)
    correlation = CORRELATIONS["matern52"].compute_matrix(encoded, encoded)
    parts = [replace(part, model_covariance=part.model_covariance * correlation) for part in distribution.components]
    return replace(distribution, components=tuple(parts))


def _collect_early_results(pipeline: Pipeline, output: int, early_data: TrainingSet, first_point: int) -> EarlyResults:
    """Return the replicate means of an output already measured on the queried batches, indexed from `first_point`."""
    values = early_data.outputs[:, output]
    column = pipeline.modeled_data.columns.outputs[output]
    if column.reference:
        values = np.log(impute_non_detects(values, pipeline.data.outputs[:, output]) / column.reference)
    # A prior's forecast for a tested mix is already conditioned on its batch.
    is_measured = ~np.isnan(values) & (column.name not in pipeline.forecast_outputs)
    condition = np.unique(early_data.condition, return_inverse=True)[1][is_measured]
    points, inverse, counts = np.unique(condition, return_inverse=True, return_counts=True)
    return EarlyResults(first_point + points, np.bincount(inverse, values[is_measured]) / counts, counts)


def _condition_component(
    component: MixtureComponent, results: EarlyResults, batches: IntArray, n_queries: int
) -> MixtureComponent:
    """Condition a predictive component's batch effects on those batches' early results; keep `n_queries` points.

    The effect's mean is sum(p * error) / (1 + sum(p)), where p is the batch variance over a result's noise variance.
    """
    device = component.location.device
    same_batch = to_tensor(batches[:n_queries, None] == batches[results.points], device)
    specimen_variance = component.local_specimen_variance[0]
    noise = component.condition_variance + specimen_variance[results.points] / to_tensor(results.counts, device)
    precisions = same_batch * component.batch_variance / noise
    weights = precisions / (1 + precisions.sum(1, keepdim=True))
    errors = component.warp.forward_tensor(to_tensor(results.means, device)) - component.location[0, results.points]

    projection = torch.eye(n_queries, len(batches), dtype=weights.dtype, device=device)
    projection[:, results.points] = -weights
    residual_variance = component.batch_variance * (1 - weights.sum(1)) * same_batch.any(1)
    residual_covariance = residual_variance * to_tensor(batches[:n_queries, None] == batches[:n_queries], device)
    return replace(
        component,
        location=component.location[:, :n_queries] + weights @ errors,
        mean=component.mean[:, :n_queries],
        model_covariance=projection @ component.model_covariance @ projection.mT + residual_covariance,
        learned_specimen_variance=specimen_variance[None, :n_queries],
    )

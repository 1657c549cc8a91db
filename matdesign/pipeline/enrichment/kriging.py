"""The `kriging` step: synthetic conditions where the tested ones are sparse or the kriging variance is high."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from matdesign.config.pipeline import KrigingStep
from matdesign.data.encoding import compute_center_and_scale
from matdesign.data.training_set import ORIGINS, FitTask, TrainingSet
from matdesign.errors import DataError
from matdesign.models.gp.mixture import KrigingModel
from matdesign.models.numerics.device import to_array
from matdesign.pipeline.enrichment import base
from matdesign.pipeline.enrichment.base import EnrichedData, EnrichmentContext, ReplicateMoments
from matdesign.space.base import DesignSpace
from matdesign.space.support import DataSupport
from matdesign.utils.arrays import FloatArray, IntArray

CANDIDATES_PER_POINT = 3
MAX_SAMPLING_ATTEMPTS = 12
IDW_NEIGHBORS = 6


def select_hybrid_points(candidates: FloatArray, tested: FloatArray, variance: FloatArray, count: int) -> IntArray:
    """Greedily select `count` candidate points that are far from the data and uncertain; return their indices.

    The score is distance to the nearest tested or selected point plus `variance`, each divided by its maximum.
    Points are (points, dimensions). `variance` is not updated, since a synthetic point adds no information.
    """
    squared = np.square(KDTree(tested).query(candidates)[0])
    # |a - b|² is computed as a · (-2 b) + |a|² + |b|², which takes one matrix product per selection.
    squared_norms, cross_factor = np.square(candidates).sum(axis=1), np.ascontiguousarray(-2 * candidates.T)
    uncertainty = variance / (variance.max() or 1)
    selected = []
    for _ in range(min(count, len(candidates))):
        relative_distance = np.sqrt(np.abs(squared) / max(squared.max(), 1e-300))
        best = int((relative_distance + uncertainty).argmax())
        selected.append(best)
        uncertainty[best] = -np.inf
        np.minimum(squared, candidates[best] @ cross_factor + squared_norms + squared_norms[best], out=squared)
    return np.array(selected)


def _sample_candidate_inputs(
    support: DataSupport, constraints: tuple[str, ...], count: int, rng: np.random.Generator
) -> FloatArray:
    """Return up to `count` random mixes that meet the constraints in the tested region, where kriging is reliable."""
    data = support.data
    space = DesignSpace.from_inputs(base.add_inferred_relations(data, constraints), data.inputs)
    accepted = np.empty((0, len(space.low)))
    for attempt in range(MAX_SAMPLING_ATTEMPTS):
        if attempt < 2:
            points = space.repair(space.sample_latin_hypercube(count, rng))
        else:  # the data fills little of its bounding box, so blends of tested mixes are accepted far more often
            points = space.repair(space.clip_points(space.sample_blends(data.inputs, count, rng)))
        is_allowed = space.constraints.is_feasible(points) & support.contains(data.columns.compute_features(points))
        accepted = np.vstack([accepted, points[is_allowed]])
        if len(accepted) >= count:
            break
    if not len(accepted):
        raise DataError("enrich: kriging found no point that meets the constraints among the tested mixes.")
    return accepted[:count]


def run_kriging_step(step: KrigingStep, tasks: Sequence[FitTask], context: EnrichmentContext) -> list[EnrichedData]:
    """Augment each task's training set with synthetic specimens simulated from a kriging model fitted to it."""
    models = base.fit_kriging(step, tasks, context.device)
    return [_add_kriged_rows(step, task, model, context) for task, model in zip(tasks, models, strict=True)]


def _add_kriged_rows(step: KrigingStep, task: FitTask, model: KrigingModel, context: EnrichmentContext) -> EnrichedData:
    """Append synthetic specimens (kriging mean plus noise) at new inputs where the data is sparse or uncertain."""
    data = task.data
    rng = np.random.default_rng(task.seed)
    base.check_enriched_size(data, step.points * step.specimens, step.type)
    support = DataSupport(data.drop_synthetic_rows())
    candidates = _sample_candidate_inputs(support, context.constraints, CANDIDATES_PER_POINT * step.points, rng)
    features = data.columns.compute_features(candidates)
    means, uncertainty = _predict_moments(model, features, support.data)
    points, tested = support.encoding(features), support.encoding(support.data.features)
    selected = select_hybrid_points(points, tested, uncertainty, step.points)
    variances, notes = _interpolate_noise(points[selected], data, support, model)
    nearest_rows = np.flatnonzero(data.origin == 0)[KDTree(tested).query(points[selected])[1]]

    point_index = np.repeat(np.arange(len(selected)), step.specimens)
    expected = np.maximum(means, data.output_floors)[selected][point_index]
    draws = expected + np.sqrt(variances[point_index]) * rng.standard_normal(expected.shape)
    inputs = candidates[selected][point_index]
    enriched = base.append_synthetic_rows(data, step.type, nearest_rows[point_index], draws, inputs)
    return EnrichedData(enriched, notes, kriged_means=expected)


def _predict_moments(model: KrigingModel, features: FloatArray, measured: TrainingSet) -> tuple[FloatArray, FloatArray]:
    """Return kriging's mean of each output at each point, and its variance summed over the standardized outputs."""
    outputs = model.predict(features[:, None], range(measured.outputs.shape[1]), return_variance=True).values()
    means = np.hstack([to_array(output.compute_mean()) for output in outputs])
    errors = np.hstack([to_array(output.compute_model_sd()) for output in outputs])
    _, std = compute_center_and_scale(measured.outputs, "standard")
    return means, np.square(errors / std).sum(axis=1)


def _interpolate_noise(
    points: FloatArray, data: TrainingSet, support: DataSupport, model: KrigingModel
) -> tuple[FloatArray, list[str]]:
    """Interpolate specimen variances at new points from MCMC rows if any, else replicates; also return user notes."""
    is_mcmc = data.origin == ORIGINS.index("mcmc")
    source = data.take_rows(is_mcmc) if is_mcmc.any() else support.data
    replicates = ReplicateMoments.from_rows(source)
    locations = support.encoding(source.features[replicates.rows])
    variances = np.empty((len(points), len(replicates.has_replicates)))
    notes = []
    for output, by_condition in enumerate(replicates.variances.T):
        is_finite = np.isfinite(by_condition)
        if is_finite.any():
            variances[:, output] = _interpolate_idw(points, locations[is_finite], by_condition[is_finite])
        else:
            variances[:, output] = base.get_kriging_noise(model, output)
            notes.append(base.describe_noise_fallback(data, output))
    return variances, notes


def _interpolate_idw(points: FloatArray, locations: FloatArray, values: FloatArray) -> FloatArray:
    """Return, at each point, the mean of `values` at the nearest `locations`, weighted by inverse squared distance."""
    distances, nearest = KDTree(locations).query(points, k=range(1, 1 + min(IDW_NEIGHBORS, len(locations))))
    return np.average(values[nearest], weights=1 / (distances**2 + 1e-12), axis=1)

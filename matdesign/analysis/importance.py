"""Input importance: by refitting without an input, by permuting it, and by Sobol indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch

from matdesign.config.models import ModelSpec
from matdesign.config.stages import ExplainSpec
from matdesign.data.holdout import Fold, build_group_folds
from matdesign.data.output_types import to_score_scale
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.fitting import build_fold_tasks, fit_on_all_rows
from matdesign.pipeline.members import FitContext
from matdesign.pipeline.refitting import RefitJob, predict_refit_means
from matdesign.utils.arrays import FloatArray

IMPORTANCE_FOLDS = 5
MAX_CONDITIONS_FOR_ALL_FOLDS = 300  # one fold of a larger table holds enough mixes
N_SHUFFLES = 10
MAX_SOBOL_POINTS = 2048


@dataclass(frozen=True)
class HeldOutImportance:
    """The rise in held-out RMSE, on the score scale, when each input is dropped or permuted."""

    predicted: FloatArray  # (rows, outputs) on the score scale; NaN outside the folds used
    drop_importance: FloatArray  # (inputs, outputs); no rows unless `refit_without_inputs` is set
    permutation_importance: FloatArray  # (inputs, outputs)
    first_fold_fit: tuple[Fold, Pipeline]  # fitted without intervals


def _mask_input(data: TrainingSet, index: int) -> TrainingSet:
    """Return `data` with input `index` and its derived inputs constant, not dropped, so that fits can be batched."""
    name = data.columns.inputs[index].name
    is_masked = [name in data.columns.find_base_columns(column.name) for column in data.columns.features]
    return replace(data, features=np.where(is_masked, data.features[0], data.features))


def compute_held_out_importance(
    spec: ModelSpec, task: FitTask, explain_spec: ExplainSpec, context: FitContext
) -> HeldOutImportance:
    """Return drop-column and permutation importances by cross-validation. The outputs of `task` must have scales."""
    data, rng = task.data, np.random.default_rng(task.seed)
    folds = [fold for fold in build_group_folds(data, IMPORTANCE_FOLDS, task.seed) if fold.can_train(data)]
    folds = folds[: 1 if data.condition.max() >= MAX_CONDITIONS_FOR_ALL_FOLDS else explain_spec.folds]
    input_indices = range(len(data.columns.inputs))
    tables = [_mask_input(data, index) for index in input_indices if explain_spec.refit_without_inputs]
    context = replace(context, constraints=())  # a masked input cannot satisfy a constraint on it
    pipelines = fit_on_all_rows(spec, build_fold_tasks(task, folds), context, with_intervals=False)
    refits = [
        RefitJob(fold_task, table.inputs[fold.held_out])
        for table in tables
        for fold, fold_task in zip(folds, build_fold_tasks(replace(task, data=table), folds), strict=True)
    ]
    drop_means = predict_refit_means(spec, refits, context)
    fold_fits = list(zip(folds, pipelines, strict=True))
    full_means = [pipeline.predict_scored_means(data.inputs[fold.held_out]) for fold, pipeline in fold_fits]
    predicted = np.full((1 + len(tables), *data.outputs.shape), np.nan)
    for (results, fold), means in zip(product(predicted, folds), full_means + drop_means, strict=True):
        results[fold.held_out] = means
    errors = _compute_output_rmse(data, predicted)
    shuffled = (_predict_shuffled(data, fold_fits, index, rng) for index in input_indices)
    shuffled_rmse = np.array([_compute_output_rmse(data, means).mean(axis=0) for means in shuffled])
    return HeldOutImportance(predicted[0], errors[1:] - errors[0], shuffled_rmse - errors[0], fold_fits[0])


def _compute_output_rmse(data: TrainingSet, predicted: FloatArray) -> FloatArray:
    """Return the RMSE of each output's predictions, in log10 for a log-scale output, ignoring NaN."""
    errors = predicted - to_score_scale(data, data.outputs)
    return np.sqrt(np.ma.masked_invalid(np.square(errors)).mean(axis=-2).filled(np.nan))


def _predict_shuffled(
    data: TrainingSet, fold_fits: Sequence[tuple[Fold, Pipeline]], index: int, rng: np.random.Generator
) -> FloatArray:
    """Predict held-out rows with one input resampled from the whole table, since a fold may hold only a mix or two."""
    predicted = np.full((N_SHUFFLES, *data.outputs.shape), np.nan)
    for fold, pipeline in fold_fits:
        unshuffled = np.tile(data.inputs[fold.held_out], (N_SHUFFLES, 1))
        inputs = unshuffled.copy()
        inputs[:, index] = rng.choice(data.inputs[:, index], len(inputs))
        is_defined = np.isfinite(data.columns.compute_features(inputs)).all(axis=1, keepdims=True)
        inputs = np.where(is_defined, inputs, unshuffled)
        predicted[:, fold.held_out] = pipeline.predict_scored_means(inputs).reshape(N_SHUFFLES, len(fold.held_out), -1)
    return predicted


def compute_sobol_indices(pipeline: Pipeline) -> tuple[FloatArray, FloatArray]:
    """Return first-order and total Sobol indices (inputs, outputs), each input drawn independently as tested.

    For samples A and B, and d = f(A with input i from B) - f(A), they are E[f(B) d] / Var f and E[d²] / (2 Var f).
    """
    data, input_count = pipeline.data, len(pipeline.columns.inputs)
    tested_inputs = data.inputs[data.first_rows]
    count = min(MAX_SOBOL_POINTS, 2 ** max(7, int(np.log2(pipeline.prediction_budget / (input_count + 2)))))
    engine = torch.quasirandom.SobolEngine(2 * input_count, scramble=True, seed=0)
    unit_points = engine.draw(count, dtype=torch.float64).numpy()
    samples = [
        np.quantile(tested_inputs[:, axis % input_count], quantiles, method="inverted_cdf")
        for axis, quantiles in enumerate(unit_points.T)
    ]
    first, second = np.split(np.column_stack(samples), 2, axis=1)
    points = np.vstack([first, second, *(np.where(mask, second, first) for mask in np.eye(input_count, dtype=bool))])

    results = np.ma.masked_invalid(pipeline.predict_scored_means(points)).reshape(input_count + 2, count, -1)
    results -= results[:2].mean(axis=(0, 1))
    variance = np.square(results[:2]).mean(axis=(0, 1))
    change = results[2:] - results[0]  # when one input alone is taken from the second sample
    first_order = (results[1] * change).mean(axis=1) / variance
    total = np.square(change).mean(axis=1) / 2 / variance
    return first_order.filled(0).clip(0, 1), total.filled(0)

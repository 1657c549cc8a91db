"""Fit a model with all its pipeline steps to many training sets in one call.

For each task: correct shifts, exclude outliers, choose output scales, tune by inner folds, select inputs, hold out
validation mixes, enrich, fit, calibrate, and fit the noise. Each step sees only the task's own rows; only the rounds
to test for a shift, `FitContext.change_points`, come from the whole table.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
from pydantic import JsonValue

from matdesign.config.models import ModelSpec, StackSpec
from matdesign.data.encoding import compute_center_and_scale
from matdesign.data.holdout import Fold, build_group_folds
from matdesign.data.output_types import assign_output_scales, impute_non_detects, to_model_scale
from matdesign.data.screening.outliers import Outlier, find_model_free_outliers, remove_outliers
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.models.base import ProbabilisticModel
from matdesign.models.numerics.distribution import CHARACTERISTIC_Z, Distribution
from matdesign.pipeline.ensemble import Ensemble, build_learner_specs, fit_stack_ensemble, get_model_class
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.members import FitContext, fit_ensembles
from matdesign.pipeline.noise import fit_noise_models
from matdesign.pipeline.output_constraints import OutputConstraints
from matdesign.pipeline.shifts import fit_with_shift_correction
from matdesign.pipeline.wrappers import IntervalCalibration, calibrate_intervals
from matdesign.utils.arrays import FloatArray
from matdesign.utils.progress import track_progress

INNER_FOLDS = 5
MIN_CALIBRATION_MIXES = 30

MIN_OUTLIER_TEST_MIXES = 10
OUTLIER_CONFIRMATION_Z = 5.0  # in standard deviations of a new specimen
OUTLIER_CANDIDATE_Z = 3.3  # in a small table, this smaller error already triggers a refit
LARGE_TABLE_CONDITIONS = 300
MIN_OUTLIER_DEVIATION = 1.0  # in standard deviations of the output; a smaller error does not matter
MAX_OUTLIERS_PER_REFIT = 2
MAX_OUTLIER_REFITS = 3
HALF_NORMAL_Q75 = 1.15  # the 0.75 quantile of the absolute value of a standard normal

OutlierRefitter = Callable[[dict[int, list[Outlier]]], list[Pipeline]]  # fits each indexed task without its outliers


def _refit_without_outliers(pipelines: Sequence[Pipeline], refit: OutlierRefitter) -> list[Pipeline]:
    """Return `pipelines`, with each one that has confirmed outliers replaced by its refit without them."""
    results = list(pipelines)
    candidates = dict(enumerate(map(_find_outlier_candidates, results)))
    for _ in range(MAX_OUTLIER_REFITS):
        candidates = {index: outliers for index, outliers in candidates.items() if outliers}
        if not candidates:
            break
        refits = refit({index: [*results[index].outliers, *outliers] for index, outliers in candidates.items()})
        for (index, outliers), refitted in zip(list(candidates.items()), refits, strict=True):
            confirmed = _confirm_outliers(refitted, results[index].data, outliers)
            if len(confirmed) == len(outliers):
                results[index] = replace(refitted, outliers=[*results[index].outliers, *confirmed])
                candidates[index] = _find_outlier_candidates(refitted)
            else:  # retry with the unconfirmed candidates back in the fit
                candidates[index] = confirmed
    return results


def _find_outlier_candidates(pipeline: Pipeline) -> list[Outlier]:
    """Return the specimens of the replicate groups whose leave-one-out errors are far larger than the rest."""
    outliers = []
    for output, column in enumerate(pipeline.columns.outputs):
        model, position, conditions = pipeline.get_output_model(output)
        if column.trusted or column.scale == "pass_fail" or conditions.n_mixes < MIN_OUTLIER_TEST_MIXES:
            continue
        errors, deviations = np.abs(model.approximate_loo_errors(position))
        threshold = _compute_outlier_threshold(errors)
        for worst in np.argsort(-errors, kind="stable")[:MAX_OUTLIERS_PER_REFIT]:
            if errors[worst] > threshold and deviations[worst] > MIN_OUTLIER_DEVIATION:
                values = np.unique(conditions.values[conditions.condition_index == worst]).tolist()
                condition = int(conditions.condition_ids[worst])
                outliers += [Outlier(condition, column.name, value, "model", np.nan) for value in values]
    return outliers


def _compute_outlier_threshold(errors: FloatArray) -> float:
    """Return the cutoff for absolute errors, scaled by their 0.75 quantile since an outlier inflates the noise."""
    scale = max(np.quantile(errors, 0.75) / HALF_NORMAL_Q75, min(1, len(errors) / LARGE_TABLE_CONDITIONS))
    return np.clip(np.sqrt(len(errors)) / 2.5, OUTLIER_CANDIDATE_Z, OUTLIER_CONFIRMATION_Z + 1) * scale


def _confirm_outliers(refit: Pipeline, data: TrainingSet, candidates: Sequence[Outlier]) -> list[Outlier]:
    """Return the suspected outliers that a model refitted without them still rejects, with their expected values."""
    names = [column.name for column in refit.columns.outputs]
    inputs = np.array([data.inputs[outlier.get_row_mask(data)][0] for outlier in candidates])
    prediction = refit.latent_predictor.predict(inputs[:, None], refit.output_indices, return_variance=True)
    expected = refit.predict_means(inputs)
    confirmed = []
    for row, outlier in enumerate(candidates):
        output = names.index(outlier.name)
        if _is_confirmed_outlier(refit, output, outlier.value, prediction[output].take(slice(row, row + 1))):
            confirmed.append(replace(outlier, expected=float(expected[row, output])))
    return [outlier for outlier in confirmed if not _is_repeated_in_trial(data, outlier, confirmed)]


def _is_repeated_in_trial(data: TrainingSet, outlier: Outlier, outliers: Sequence[Outlier]) -> bool:
    """Return whether several specimens of one later batch deviate on the same side, which makes it a real result."""
    side = outlier.condition, outlier.name, outlier.value > outlier.expected
    same_side = [other for other in outliers if (other.condition, other.name, other.value > other.expected) == side]
    rows = np.logical_or.reduce([other.get_row_mask(data) for other in same_side])
    return bool(np.bincount(data.round[rows])[1:].max(initial=0) > 1)


def _is_confirmed_outlier(refit: Pipeline, output: int, value: float, predicted: Distribution) -> bool:
    """Return whether a suspected outlier is too far from the prediction of a model that was refitted without it."""
    modeled = refit.modeled_data
    if reference := modeled.columns.outputs[output].reference:
        value = float(np.log(impute_non_detects(np.array(value), refit.data.outputs[:, output]) / reference))
    mean = predicted.compute_mean().item()
    lower, upper = predicted.compute_quantiles().flatten().tolist()
    sd = abs((upper if value > mean else lower) - mean) / CHARACTERISTIC_Z
    threshold = max(OUTLIER_CONFIRMATION_Z * sd, MIN_OUTLIER_DEVIATION * np.nanstd(modeled.outputs[:, output]))
    return bool(abs(value - mean) > threshold)


@dataclass(frozen=True)
class EnsembleFit:
    ensemble: Ensemble
    held_out: FloatArray | None = None  # (rows, outputs) predicted in inner folds; NaN for a row in no fold
    tuned_params: dict[str, JsonValue] = field(default_factory=dict)


def fit_pipelines(spec: ModelSpec, tasks: Sequence[FitTask], context: FitContext) -> list[Pipeline]:
    """Fit a pipeline to each training set, correcting shifts between test rounds and excluding outliers.

    The names in `spec` must be resolved.
    """
    if context.change_points:
        fit = partial(fit_pipelines, spec, context=replace(context, change_points=()))
        return fit_with_shift_correction(context.change_points, tasks, fit)

    def fit_without_outliers(outliers: dict[int, list[Outlier]]) -> list[Pipeline]:
        clean_tasks = [replace(tasks[i], data=remove_outliers(tasks[i].data, outliers[i])) for i in outliers]
        pipelines = fit_on_all_rows(spec, clean_tasks, context)
        return [replace(pipeline, outliers=outliers[i]) for pipeline, i in zip(pipelines, outliers, strict=True)]

    pipelines = fit_without_outliers({index: find_model_free_outliers(task.data) for index, task in enumerate(tasks)})
    if get_model_class(spec.type).rejects_outliers and not spec.enrich:
        return _refit_without_outliers(pipelines, fit_without_outliers)
    return pipelines


def fit_on_all_rows(
    spec: ModelSpec, tasks: Sequence[FitTask], context: FitContext, *, with_intervals: bool = True
) -> list[Pipeline]:
    """Fit a pipeline to each training set, keeping outliers. Without `with_intervals`, only its means may be used."""
    tables = [assign_output_scales(task.data.sort_rows()) for task in tasks]
    tasks = [replace(task, data=to_model_scale(data)) for task, data in zip(tasks, tables, strict=True)]
    fits = _fit_tuned(spec, tasks, context)
    calibrations: list[tuple[IntervalCalibration, ...]] = [() for _ in fits]
    # Synthetic rows would narrow a probabilistic model's own intervals, so an enriched one is calibrated too.
    if with_intervals and (spec.enrich or not issubclass(get_model_class(spec.type), ProbabilisticModel)):
        predictions = _predict_for_calibration(spec, tasks, fits, context)
        calibrations = [calibrate_intervals(task.data, means) for task, means in zip(tasks, predictions, strict=True)]
    pipelines = []
    for data, task, fit, calibration in zip(tables, tasks, fits, calibrations, strict=True):
        constraints = OutputConstraints.from_data(task.data, fit.ensemble)
        pipeline = Pipeline(data, fit.ensemble, constraints, calibration, fit.tuned_params, context.device)
        pipelines.append(replace(pipeline, noise_models=fit_noise_models(task.data)) if with_intervals else pipeline)
    return pipelines


def _fit_tuned(spec: ModelSpec, tasks: Sequence[FitTask], context: FitContext) -> list[EnsembleFit]:
    """Fit a model to each training set, with the hyperparameters in `spec.tune` chosen by inner cross-validation."""
    if not spec.tune:
        return list(fit_untuned(spec, tasks, context))
    candidates: Sequence[ModelSpec] = spec.list_candidates()
    # The cheaper inner-fold spec would hide the difference between member counts.
    trial_specs = candidates if "members" in spec.tune else list(map(_get_inner_fold_spec, candidates))
    held_out = [_predict_inner_folds(trial, tasks, context) for trial in track_progress(trial_specs, "candidate")]
    choices = [_select_best_candidate(task.data, [means[i] for means in held_out]) for i, task in enumerate(tasks)]
    fits = {}
    for choice in set(choices):
        indices = [index for index, task_choice in enumerate(choices) if task_choice == choice]
        tuned_params = candidates[choice].model_dump(include=set(spec.tune))
        final_fits = fit_untuned(candidates[choice], [tasks[index] for index in indices], context)
        for index, fit in zip(indices, final_fits, strict=True):
            fits[index] = EnsembleFit(fit.ensemble, held_out[choice][index], tuned_params)
    return [fits[index] for index in range(len(tasks))]


def _select_best_candidate(data: TrainingSet, predictions: Sequence[FloatArray]) -> int:
    """Return the index of the hyperparameter candidate with the least standardized squared error; the first if tied."""
    errors = (np.array(predictions) - data.outputs) / compute_center_and_scale(data.outputs, "standard")[1]
    return int(np.nansum(np.square(errors), axis=(1, 2)).round(9).argmin())


def fit_untuned(spec: ModelSpec, tasks: Sequence[FitTask], context: FitContext) -> Iterator[EnsembleFit]:
    """Fit a model to each training set without hyperparameter tuning; lazily, so not all fits need be in memory."""
    if isinstance(spec, StackSpec):
        return _fit_stacks(spec, tasks, context)
    return map(EnsembleFit, fit_ensembles(spec, tasks, context))


def _fit_stacks(spec: StackSpec, tasks: Sequence[FitTask], context: FitContext) -> Iterator[EnsembleFit]:
    """Yield a stack for each task: its base learners, and a meta-learner fitted to their held-out predictions."""
    stack_context = replace(context, in_stack=True)
    fits_by_learner, predictions_by_learner = [], []
    for learner in track_progress(build_learner_specs(spec), "learner"):
        fits = _fit_tuned(learner, tasks, stack_context)
        fits_by_learner.append(fits)
        predictions_by_learner.append(_predict_held_out(learner, tasks, fits, stack_context, INNER_FOLDS))
    for index, task in enumerate(tasks):
        learners = [fits[index].ensemble for fits in fits_by_learner]
        base_predictions = [predictions[index] for predictions in predictions_by_learner]
        ensemble, predicted = fit_stack_ensemble(spec, task.data, learners, base_predictions, _build_inner_folds(task))
        yield EnsembleFit(ensemble, _clip_held_out(predicted, ensemble, task.data, context))


def _clip_held_out(predicted: FloatArray, stack: Ensemble, data: TrainingSet, context: FitContext) -> FloatArray | None:
    """Clip a stacked model's held-out predictions to the output bounds; None if monotonicity needs a refit per fold."""
    if context.in_stack:
        return np.maximum(predicted, stack.output_floors)
    constraints = OutputConstraints.from_data(data, stack)
    if any(constraints.monotonic_constraints):
        return None
    low, high = np.transpose(constraints.bounds)
    return predicted.clip(low, high)


def _predict_for_calibration(
    spec: ModelSpec, tasks: Sequence[FitTask], fits: Sequence[EnsembleFit], context: FitContext
) -> list[FloatArray]:
    """Return, for each task, the predictions (rows, outputs) whose errors determine the interval widths."""
    if not context.calibrate_in_sample:
        return _predict_held_out(spec, tasks, fits, context, spec.calibration_folds)
    all_rows = [np.arange(len(task.data)) for task in tasks]
    return [
        _predict_fold(fit.ensemble, task.data, Fold("all", rows, rows), context)
        for task, fit, rows in zip(tasks, fits, all_rows, strict=True)
    ]


def _predict_held_out(
    spec: ModelSpec, tasks: Sequence[FitTask], fits: Sequence[EnsembleFit], context: FitContext, n_folds: int
) -> list[FloatArray]:
    """Return each training set's out-of-fold predictions, reusing those from tuning or stacking if there are any."""
    cached = [fit.held_out for fit in fits if fit.held_out is not None]
    return cached or _predict_inner_folds(_get_inner_fold_spec(spec), tasks, context, n_folds)


def _get_inner_fold_spec(spec: ModelSpec) -> ModelSpec:
    """Return the variant of a model spec, possibly cheaper, to fit during inner cross-validation."""
    return get_model_class(spec.type).get_inner_fold_spec(spec)


def _build_inner_folds(task: FitTask) -> list[Fold]:
    """Return the grouped cross-validation folds of `task`, except those that leave too little to train on."""
    return [fold for fold in build_group_folds(task.data, INNER_FOLDS, task.seed) if fold.can_train(task.data)]


def _select_calibration_folds(data: TrainingSet, folds: list[Fold], n_folds: int) -> list[Fold]:
    """Return the first `n_folds` folds, or more until they hold out enough mixes to calibrate every interval."""
    for count in range(n_folds, len(folds)):
        rows = data.take_rows(np.concatenate([fold.held_out for fold in folds[:count]]))
        mix_counts = (len(np.unique(rows.mix[is_measured])) for is_measured in ~np.isnan(rows.outputs).T)
        if all(mix_count >= MIN_CALIBRATION_MIXES for mix_count in mix_counts):
            return folds[:count]
    return folds


def build_fold_tasks(task: FitTask, folds: Sequence[Fold]) -> list[FitTask]:
    """Return one fitting task per cross-validation fold, with the fold's training rows and its own derived seed."""
    return [task.derive_subtask(task.data.take_rows(fold.training), "fold", fold.repeat, fold.label) for fold in folds]


def _predict_inner_folds(
    spec: ModelSpec, tasks: Sequence[FitTask], context: FitContext, n_folds: int = INNER_FOLDS
) -> list[FloatArray]:
    """Return each training set's out-of-fold predictions, from `n_folds` or more folds; NaN for a row in none."""
    folds_by_task = [_select_calibration_folds(task.data, _build_inner_folds(task), n_folds) for task in tasks]
    inner_tasks = list(chain.from_iterable(map(build_fold_tasks, tasks, folds_by_task)))
    fits = fit_untuned(spec, inner_tasks, context)
    results = []
    for task, folds in zip(tasks, folds_by_task, strict=True):
        predicted = np.full(task.data.outputs.shape, np.nan)
        for fold in folds:
            predicted[fold.held_out] = _predict_fold(next(fits).ensemble, task.data, fold, context)
        results.append(predicted)
    return results


def _predict_fold(ensemble: Ensemble, data: TrainingSet, fold: Fold, context: FitContext) -> FloatArray:
    """Return the constrained means of the held-out rows of `fold`, from an `ensemble` fitted to its training rows."""
    if context.in_stack:
        return ensemble.predict_for_stack(data.features[fold.held_out])
    predictor = OutputConstraints.from_data(data.take_rows(fold.training), ensemble).wrap_predictor(ensemble)
    return predictor.predict_means(data.inputs[fold.held_out], range(data.outputs.shape[1]))

"""Fit the members of an ensemble with fixed hyperparameters: split, enrich and select columns for each member."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from matdesign.config.models import ModelSpec, StartFrom
from matdesign.data.holdout import build_holdout_fold
from matdesign.data.training_set import ChangePoint, FitTask
from matdesign.models.base import EnsembleConfig, Model, get_learner_class
from matdesign.models.numerics.device import set_torch_threads
from matdesign.pipeline.enrichment.base import EnrichmentContext
from matdesign.pipeline.enrichment.chain import build_training_data, enrich_tasks
from matdesign.pipeline.ensemble import ColumnView, Ensemble, EnsemblePart, build_column_views
from matdesign.priors.matched import MatchedPrior
from matdesign.utils.workers import WorkerPool, collect_job_results

MIN_GROUPS_FOR_VALIDATION = 6
ENRICHMENT_CHUNK_SIZE = 64  # enriched training sets are generated and fitted this many at a time, to bound memory


@dataclass(frozen=True)
class FitContext(EnrichmentContext):
    """The resources and options that all the fits of one call share."""

    warm_start_models: Mapping[StartFrom, Sequence[Model]] = field(default_factory=dict)  # stored members to fine-tune
    n_cores: int | None = None  # for a learner that uses them all
    prior: MatchedPrior | None = None
    change_points: tuple[ChangePoint, ...] = ()  # the outputs and rounds at which the whole table shows a shift
    in_stack: bool = False  # bounds and monotonic constraints then apply to the stack, not to its base learners
    calibrate_in_sample: bool = False  # intervals then come from the errors on training rows, with no inner folds
    worker_pool: WorkerPool = field(default_factory=WorkerPool)


def fit_ensembles(spec: ModelSpec, tasks: Sequence[FitTask], context: FitContext) -> Iterator[Ensemble]:
    """Yield an ensemble fitted to each training set. The model must not be a stack, and it is not tuned."""
    config = get_learner_class(spec.type).get_ensemble_config(spec)
    n_members = config.n_members if config else 1
    creates_datasets = bool(spec.enrich) or n_members > 1
    chunk_size = max(1, ENRICHMENT_CHUNK_SIZE // n_members if creates_datasets else len(tasks))
    for start in range(0, len(tasks), chunk_size):
        ensembles = _fit_ensemble_chunk(spec, tasks[start : start + chunk_size], config, context)
        while ensembles:  # pop, so that no reference to a yielded ensemble remains here
            yield ensembles.pop(0)


def _fit_ensemble_chunk(
    spec: ModelSpec, tasks: Sequence[FitTask], config: EnsembleConfig | None, context: FitContext
) -> list[Ensemble]:
    """Return an ensemble per training set, fitting all members on all column subsets in one call to the learner."""
    tasks = [replace(task, prior=context.prior) for task in tasks]
    members = _enrich_members(spec, [_build_member_tasks(task, config, context) for task in tasks], context)
    views_by_task = [build_column_views(spec, task.data) for task in tasks]
    subtasks = []
    for views, task_members in zip(views_by_task, members, strict=True):
        subtasks += [_restrict_to_view(member, view) for view in views for member in task_members]
    models = iter(_fit_members(spec, subtasks, context))
    ensembles = []
    for task, views, task_members in zip(tasks, views_by_task, members, strict=True):
        parts = [EnsemblePart(view.features, view.outputs, [next(models) for _ in task_members]) for view in views]
        ensembles.append(Ensemble(spec.type, parts, task.data.output_floors))
    return ensembles


def _fit_members(spec: ModelSpec, subtasks: Sequence[FitTask], context: FitContext) -> Sequence[Model]:
    """Fit each ensemble member to its training set, in worker processes if the learner and the pool allow it."""
    learner, pool = get_learner_class(spec.type), context.worker_pool
    if learner.uses_worker_pool and pool.n_workers:
        pool.preload_modules(learner.__module__)
        jobs = (partial(learner.fit, spec, [replace(task, prior=None)], context.device) for task in subtasks)
        return [model for (model,) in collect_job_results(list(map(pool.submit_job, jobs)))]
    with set_torch_threads(context.n_cores if learner.uses_all_cores else None):
        return learner.fit(spec, subtasks, context.device)


def _build_member_tasks(task: FitTask, ensemble_config: EnsembleConfig | None, context: FitContext) -> list[FitTask]:
    """Return one task per ensemble member, each with its own seed, validation split and warm-start model."""
    if ensemble_config is None:
        return [task]
    members = []
    for index in range(ensemble_config.n_members):
        member = replace(task.derive_subtask(task.data, "member", index), record_trace=task.record_trace)
        if ensemble_config.start_from:
            stored_models = context.warm_start_models[ensemble_config.start_from]
            member = replace(member, warm_start=stored_models[index % len(stored_models)])
        members.append(_with_validation_split(member, ensemble_config.validation_fraction))
    return members


def _with_validation_split(task: FitTask, fraction: float) -> FitTask:
    """Return the fitting task with a fraction of its row groups moved to a validation set, if it has enough groups."""
    if fraction and len(np.unique(task.data.group)) >= MIN_GROUPS_FOR_VALIDATION:
        fold = build_holdout_fold(task.data, fraction, task.seed)
        if fold.can_train(task.data):
            return replace(task, data=task.data.take_rows(fold.training), validation=task.data.take_rows(fold.held_out))
    return task


def _enrich_members(spec: ModelSpec, members: list[list[FitTask]], context: FitContext) -> list[list[FitTask]]:
    """Add synthetic rows to each ensemble member's training data, by the steps in `spec.enrich`."""
    if not isinstance(spec.enrich, list):
        return members
    untraced = [replace(member, record_trace=False) for task_members in members for member in task_members]
    results = enrich_tasks(spec.enrich, untraced, context)
    datasets = (build_training_data(spec.enrich, result.data) for result in results)
    return [[replace(member, data=next(datasets)) for member in task_members] for task_members in members]


def _restrict_to_view(task: FitTask, view: ColumnView) -> FitTask:
    """Return the fitting task with its training and validation sets reduced to the given feature and output columns."""
    validation = task.validation and task.validation.select_columns(*view)
    return replace(task, data=task.data.select_columns(*view), validation=validation)

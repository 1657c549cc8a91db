"""Refit a pipeline many times, for folds or other subsets of the data, in chunks that bound memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from matdesign.config.models import ModelSpec
from matdesign.data.holdout import Fold
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.models.base import ProbabilisticModel
from matdesign.models.gp.problem import MAX_EXACT_CONDITIONS
from matdesign.models.numerics.device import set_torch_threads
from matdesign.pipeline.ensemble import get_model_class
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.fitting import build_fold_tasks, fit_on_all_rows, fit_pipelines
from matdesign.pipeline.members import FitContext
from matdesign.utils.arrays import FloatArray
from matdesign.utils.progress import track_progress
from matdesign.utils.workers import WorkerPool, collect_job_results

MAX_CHUNK_ROWS = 200_000
MAX_CHUNK_FITS = 50
MAX_CHUNK_PAIRS = 2**23  # pairs of conditions times outputs: kriging stores a number for each

# Refits times conditions times outputs: about ten seconds of work, which justifies a worker's import of torch.
MIN_PARALLEL_WORKLOAD = 50_000
MAX_PARALLEL_CONDITIONS = 600  # larger fits keep torch's threads busy, and would need their memory in each process
MIN_REFIT_CHUNKS = 16  # for parallel work, so that no process waits long for the last chunk


def _compute_fit_chunk_size(data: TrainingSet) -> int:
    """Return how many fits to tables of the size of `data` may be in memory at once."""
    pair_count = min(MAX_EXACT_CONDITIONS, len(data.first_rows)) ** 2 * data.outputs.shape[1]
    return max(1, min(MAX_CHUNK_FITS, MAX_CHUNK_ROWS // len(data), MAX_CHUNK_PAIRS // pair_count))


def iter_fold_pipelines(
    spec: ModelSpec, task: FitTask, folds: Sequence[Fold], context: FitContext
) -> Iterator[tuple[Fold, Pipeline]]:
    """Yield each fold with a pipeline fitted to its training rows, keeping no reference to it or its cached factors."""
    chunk_size = _compute_fit_chunk_size(task.data)
    for start in track_progress(range(0, len(folds), chunk_size), "fold batch"):
        chunk = folds[start : start + chunk_size]
        pipelines = fit_pipelines(spec, build_fold_tasks(task, chunk), context)
        for fold in chunk:
            yield fold, pipelines.pop(0)


class RefitJob(NamedTuple):
    """A task to fit, and the inputs to predict from that fit."""

    task: FitTask
    query_inputs: FloatArray  # (rows, inputs)


def predict_refit_means(spec: ModelSpec, refits: Sequence[RefitJob], context: FitContext) -> list[FloatArray]:
    """Refit a model to each job's training set and return its means at the job's inputs, in log10 if log-scale."""
    if not refits:
        return []
    is_parallel = _should_parallelize(spec, refits)
    max_size = math.ceil(len(refits) / MIN_REFIT_CHUNKS) if is_parallel else len(refits)
    chunk_size = min(_compute_fit_chunk_size(refits[0].task.data), max_size)
    chunks = [refits[start : start + chunk_size] for start in range(0, len(refits), chunk_size)]
    pool = context.worker_pool
    if not (is_parallel and pool.n_workers and context.device.type == "cpu"):
        return [means for chunk in track_progress(chunks, "batch") for means in _predict_chunk(spec, chunk, context)]
    pool.preload_modules(__name__, get_model_class(spec.type).__module__)
    job_context = replace(context, worker_pool=WorkerPool())
    jobs = [pool.submit_job(partial(_predict_chunk, spec, chunk, job_context)) for chunk in chunks]
    with set_torch_threads(1):  # as in the workers, so that results do not depend on which process runs a job
        return [means for chunk_means in collect_job_results(jobs) for means in chunk_means]


def _should_parallelize(spec: ModelSpec, refits: Sequence[RefitJob]) -> bool:
    """Return whether `refits` are many small fits of a probabilistic model. Other types use the cores themselves."""
    data = refits[0].task.data
    n_conditions = len(data.first_rows)
    workload = len(refits) * n_conditions * data.outputs.shape[1]
    is_worthwhile = n_conditions <= MAX_PARALLEL_CONDITIONS and workload >= MIN_PARALLEL_WORKLOAD
    return is_worthwhile and issubclass(get_model_class(spec.type), ProbabilisticModel)


def _predict_chunk(spec: ModelSpec, chunk: Sequence[RefitJob], context: FitContext) -> list[FloatArray]:
    """Refit a model to a batch of training sets, without intervals, and return each fit's means as they are scored."""
    pipelines = fit_on_all_rows(spec, [refit.task for refit in chunk], context, with_intervals=False)
    return [pipelines.pop(0).predict_scored_means(refit.query_inputs) for refit in chunk]

"""`run_batch`, the Python API for running many specs and parameter sweeps, locally or on a Dask cluster."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from matdesign.config.names import BASELINE_NAMES
from matdesign.errors import ExitStatus, MatdesignError, SpecError, format_list, suppress_library_warnings
from matdesign.report.data import collect_table_warnings
from matdesign.results.base import JsonSummary
from matdesign.results.design import BestMix
from matdesign.results.directory import check_replaceable, write_file_atomically
from matdesign.results.formats import encode_csv
from matdesign.results.stages import StageResults
from matdesign.utils.workers import ProcessPool
from matdesign.workflow.experiment import Experiment
from matdesign.workflow.runner import count_available_cores

MAX_BATCH_RUNS = 10_000
CONNECT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class BatchJob:
    spec: Path
    out: Path
    overrides: dict[str, object]  # by dotted key
    swept: dict[str, object]  # this run's value of each swept key
    device: str
    force: bool
    xlsx: bool


@dataclass(frozen=True)
class BatchJobResult:
    """The outcome of one run: its warnings or errors in `messages`, and `summaries` by stage unless it failed."""

    job: BatchJob
    status: ExitStatus
    messages: list[str]
    summaries: dict[str, JsonSummary] = field(default_factory=dict)


@suppress_library_warnings()
def _run_batch_job(job: BatchJob, cores: int) -> BatchJobResult:
    """Run one spec of a batch through to its report, and return its exit status, messages and stage results."""
    overrides = job.overrides | job.swept
    try:
        experiment = Experiment(job.spec, out=job.out, overrides=overrides, device=job.device, jobs=cores)
        results = experiment.get_results("workbook" if job.xlsx else "report", force=job.force)
        failures = experiment.missed_expectations()
    except MatdesignError as error:
        return BatchJobResult(job, ExitStatus.BAD_INPUT, [str(error)])
    status = ExitStatus.MISSED_EXPECTATION if failures else ExitStatus.SUCCESS
    return BatchJobResult(job, status, collect_table_warnings(results) + failures, results.summaries)


def _check_batch_arguments(specs: Sequence[Path], sweep: Mapping[str, Sequence[object]]) -> None:
    """Raise `SpecError` for no spec, two specs of one name, a swept key with no list of values, or too many runs."""
    if not specs:
        raise SpecError("specs is empty. Give the path of at least one spec.")
    stem_counts = Counter(path.stem.casefold() for path in specs)
    if duplicates := format_list(path for path in specs if stem_counts[path.stem.casefold()] > 1):
        raise SpecError(f"Two of these specs have the same file name, and would share a run directory: {duplicates}.")
    run_count = len(specs)
    for key, values in sweep.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise SpecError(f"--sweep {key}: give a list of values, as in seed=[0, 1, 2], not {values!r}.")
        run_count *= len(values)
    if run_count > MAX_BATCH_RUNS:
        raise SpecError(f"--sweep: this makes {run_count:,} runs, and {MAX_BATCH_RUNS:,} is the most.")


def _connect_to_cluster(scheduler: str) -> Any:
    """Return a Dask client of the `scheduler` address, or raise `SpecError`."""
    try:
        from distributed import Client

        return Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS)
    except ImportError:
        message = '--scheduler needs Dask: install matdesign with its extra, as in pip install ".[cluster]".'
        raise SpecError(message) from None
    except (OSError, ValueError) as error:
        raise SpecError(f"--scheduler {scheduler}: cannot connect. {error}") from None


def run_batch(
    specs: Sequence[str | Path],
    *,
    out: str | Path = "runs",
    overrides: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    force: bool = False,
    xlsx: bool = False,
    finished: Callable[[BatchJobResult], None] | None = None,
) -> pd.DataFrame:
    """Run each of `specs` at each combination of the `sweep` values, and return the comparison table.

    `sweep` maps dotted keys to lists of values. Each run gets a directory under `out`, beside comparison.csv. The runs
    share `jobs` cores, or go to the Dask cluster at the address `scheduler`. `finished` receives each run's result, in
    order. The other arguments are as in `Experiment` and its `run`.

    A failed run gets a row with its status and message, and does not stop the others. Raises `SpecError` for empty
    `specs`, duplicate spec names, an invalid `sweep`, or an unreachable `scheduler`.
    """
    paths, sweep = list(map(Path, specs)), sweep or {}
    _check_batch_arguments(paths, sweep)
    batch_jobs = []
    for path in paths:
        for number, values in enumerate(product(*sweep.values()), 1):
            # Paths are absolute, since a worker may have another working directory.
            run_path = Path(out).resolve() / (f"{path.stem}-{number}" if sweep else path.stem)
            swept = dict(zip(sweep, values, strict=True))
            batch_jobs.append(BatchJob(path.resolve(), run_path, dict(overrides or {}), swept, device, force, xlsx))
    table_path = Path(out, "comparison.csv")
    check_replaceable(table_path, "an earlier comparison", lambda header: header[0] == "run" and "status" in header)
    core_count = 1 if scheduler else jobs or count_available_cores()
    worker_count = min(len(batch_jobs), core_count)
    cores_per_job = core_count // worker_count
    results = []
    with _connect_to_cluster(scheduler) if scheduler else ProcessPool(worker_count, cores_per_job) as pool:
        options = {"pure": False} if scheduler else {}  # or Dask would reuse the result of an identical job
        futures = [pool.submit(partial(_run_batch_job, job, cores_per_job), **options) for job in batch_jobs]
        for job, future in zip(batch_jobs, futures, strict=True):
            try:
                results.append(future.result())
            except Exception as error:  # a bug, or a worker that died
                results.append(BatchJobResult(job, ExitStatus.INTERNAL_ERROR, [f"{type(error).__name__}: {error}"]))
            if finished:
                finished(results[-1])
    table = pd.DataFrame([row for result in results for row in _build_comparison_rows(result)])
    try:
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MatdesignError(f"{out}: cannot write comparison.csv: {error.strerror}.") from None
    write_file_atomically(table_path, encode_csv(table))
    return table


def _build_comparison_rows(result: BatchJobResult) -> list[dict[str, object]]:
    """Return one run's rows of comparison.csv: a held-out score per model and output, or else its error message."""
    run: dict[str, object] = {"run": result.job.out.name, **result.job.swept, "status": int(result.status)}
    if not result.summaries:
        return [run | {"message": " ".join(result.messages)}]
    results = StageResults(result.summaries)
    best = results.optimize if "optimize" in results else None
    rows = []
    for score in results.evaluate.metrics:
        if score.protocol != "honest" or (score.model in BASELINE_NAMES and score.model not in results.evaluate.models):
            continue
        row = run | score.model_dump(include={"model", "output", "r2", "rmse", "coverage"})
        if isinstance(best, BestMix) and best.model == score.model:
            row |= {"probability": best.probability, "verdict": best.verdict.value}
        rows.append(row)
    return rows

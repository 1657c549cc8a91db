"""Tests of worker pools, and that parallel execution gives the same results as serial execution."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import wait
from functools import partial

import numpy as np
import pytest

from matdesign import Experiment
from matdesign.analysis.importance import compute_held_out_importance
from matdesign.config.equations import EquationSpec
from matdesign.config.models import AutoSpec
from matdesign.config.stages import ExplainSpec
from matdesign.data.training_set import FitTask
from matdesign.errors import DataError, SpecError
from matdesign.pipeline import refitting
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext
from matdesign.utils.workers import ProcessPool, WorkerPool, collect_job_results
from matdesign.workflow.stages import optimize
from tests.support import CPU, ROOT, load_spec_and_table, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")


class BlockingPool(WorkerPool):
    """A pool that waits for each job, so that every job runs in the worker and none in the main process."""

    job_count = 0

    def submit_job(self, function):
        job = super().submit_job(function)
        wait([job.future])
        self.job_count += 1
        return job


def raise_data_error():
    raise DataError("too few mixes")


def test_unstarted_jobs_run_in_main_process_and_keep_order():
    pool = WorkerPool(1)
    blocking_job = pool.submit_job(partial(time.sleep, 0.3))
    assert collect_job_results([pool.submit_job(os.getpid), pool.submit_job(partial(abs, -2))]) == [os.getpid(), 2]
    assert collect_job_results([blocking_job]) == [None]
    assert collect_job_results([BlockingPool(1).submit_job(os.getpid)]) != [os.getpid()]


def test_worker_exception_propagates_unchanged():
    with pytest.raises(DataError, match="too few mixes"):
        collect_job_results([BlockingPool(1).submit_job(raise_data_error)])


PARENT_SCRIPT = """
import os, time
from matdesign.utils.workers import ProcessPool, WorkerPool

def block():
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)

idle_pool, busy_pool = ProcessPool(1), ProcessPool(1)
print(idle_pool.submit(os.getpid).result(), flush=True)
busy_pool.submit(block)
WorkerPool(1).submit_job(block).future.result()
"""


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_idle_and_busy_workers_exit_when_their_parent_is_killed(signal_name):
    psutil = pytest.importorskip("psutil")
    command = [sys.executable, "-c", PARENT_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT) as parent:
        worker_pids = {int(parent.stdout.readline()) for _ in range(3)}
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(signal.Signals[signal_name])
        try:
            parent.communicate(timeout=20)  # EOF on stdout means that every process that inherited it has exited
        except subprocess.TimeoutExpired:
            for child in children:
                child.kill()
            raise
    assert len(worker_pids & {child.pid for child in children}) == 3


def test_a_worker_that_dies_fails_only_its_own_job():
    with ProcessPool(2) as pool:
        futures = [pool.submit(job) for job in (partial(time.sleep, 1), partial(os._exit, 1), partial(abs, -2))]
        with pytest.raises(RuntimeError, match="process was killed"):
            futures[1].result()
        assert (futures[0].result(), futures[2].result()) == (None, 2)


def test_cancel_pending_jobs_affects_only_its_own_pool():
    pool, other_pool = WorkerPool(1), WorkerPool(1)
    other_pool.submit_job(partial(time.sleep, 0.3))
    cancelled_job, other_job = pool.submit_job(os.getpid), other_pool.submit_job(partial(abs, -2))
    pool.cancel_pending_jobs()
    assert (cancelled_job.future.cancelled(), other_job.future.result()) == (True, 2)


def test_parallel_equation_search_matches_serial():
    data, pool = load_spec_and_table(make_synthetic_table(12), outputs=["y"])[1].data, BlockingPool(1)
    contexts = (FitContext(CPU, worker_pool=worker_pool) for worker_pool in (pool, WorkerPool()))
    pipelines = (fit_pipelines(EquationSpec(), [FitTask(data, 0)], context)[0] for context in contexts)
    parallel, serial = (pipeline.predict_intervals(data.inputs) for pipeline in pipelines)
    assert pool.job_count > 5
    np.testing.assert_array_equal(parallel, serial)


def test_parallel_refits_match_serial(monkeypatch):
    monkeypatch.setattr(refitting, "MIN_PARALLEL_WORKLOAD", 0)
    task, pool = FitTask(load_spec_and_table(make_synthetic_table(12))[1].data, 0), BlockingPool(1)
    parallel, serial = (
        compute_held_out_importance(
            AutoSpec(), task, ExplainSpec(), FitContext(CPU, worker_pool=worker_pool)
        ).drop_importance
        for worker_pool in (pool, WorkerPool())
    )
    assert pool.job_count > 5
    np.testing.assert_allclose(parallel, serial, rtol=1e-9)
    assert parallel[0, 0] > 0.5 > parallel[0, 1]


@pytest.mark.parametrize(
    ("error_type", "stored_stages"), [(SpecError, {"krige", "evaluate", "explain"}), (KeyboardInterrupt, set())]
)
def test_stages_with_pending_figures_are_stored_after_later_failure(error_type, stored_stages, tmp_path, monkeypatch):
    def raise_error(*arguments):
        raise error_type("stopped")

    spec = {"inputs": ["a", "b"], "outputs": ["y"], "evaluate": {"folds": 3}, "optimize": {"maximize": "y"}}
    experiment = Experiment(spec, data=make_synthetic_table(10), out=tmp_path, jobs=2)
    # Submit to a pool without workers, so that every figure stays pending.
    original_submit = WorkerPool.submit_job
    monkeypatch.setattr(WorkerPool, "submit_job", lambda self, function: original_submit(WorkerPool(), function))
    with monkeypatch.context() as patch, pytest.raises(error_type, match="stopped"):
        patch.setattr(optimize, "run_optimize_stage", raise_error)
        experiment.run()
    assert set(experiment.directory.manifest.stages) == {"data", "train"} | stored_stages
    assert experiment.run().exists()
    expected_stages = {"krige", "evaluate", "explain", "optimize", "report"} - stored_stages
    assert set(experiment.runner.executed_stages) == expected_stages
    assert (tmp_path / "evaluate" / "parity_auto.png").exists()

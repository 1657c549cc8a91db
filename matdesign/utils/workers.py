"""Pools of worker processes that run queued jobs while the main process continues."""

import atexit
import gc
import os
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from multiprocessing import Pipe, parent_process
from multiprocessing.connection import Connection
from threading import Lock, Thread, get_ident
from typing import Any, Generic, NamedTuple, Self, TypeVar
from weakref import WeakSet

import cloudpickle

from matdesign.errors import suppress_library_warnings
from matdesign.utils.progress import track_progress

ResultT = TypeVar("ResultT")
IDLE_TIMEOUT_SECONDS = 30
# At loky's default limit on memory growth, a worker that imports torch counts as leaking and is replaced.
WORKER_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e9"}


class PoolJob(NamedTuple, Generic[ResultT]):
    """A submitted job. It keeps `function` so that this process can run it if `future` is cancelled."""

    function: Callable[[], ResultT]
    future: "Future[ResultT]"


def _exit_with_parent(parent_pipe: Connection) -> None:
    """Terminate this process at EOF on `parent_pipe`, whose write end the OS closes however the parent exits."""
    with suppress(EOFError, OSError):
        parent_pipe.recv_bytes()
    os._exit(1)


def _initialize_worker(parent_pipe: Connection, niceness: int) -> None:
    """Make a new worker process exit with its parent, apply its `niceness`, and collect garbage less often."""
    Thread(target=_exit_with_parent, args=(parent_pipe,), daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(niceness)
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)  # otherwise the command waits for the worker's final garbage collection


@suppress_library_warnings()
def _run_pickled_job(payload: bytes) -> Any:
    """Unpickle and call `payload`. Unpickling runs code, so it must come from `ProcessPool.submit`, never a file."""
    return cloudpickle.loads(payload)()


def _import_modules(modules: Sequence[str]) -> None:
    for module in modules:
        import_module(module)


class ProcessPool:
    """Up to `size` worker processes, which start on demand and exit when idle or when this process exits.

    Each has `thread_count` OpenMP threads and its own dispatch thread and loky executor, so a process that dies fails
    only its current job; a shared executor would fail every job. Jobs that no worker has started can be cancelled.
    As a context manager, it cancels those on exit, and after an exception also kills the running ones.
    """

    def __init__(self, size: int, thread_count: int = 1, niceness: int = 0) -> None:
        read_end, self._write_end = Pipe(duplex=False)
        self._executor_options = {
            "timeout": IDLE_TIMEOUT_SECONDS,
            "initializer": partial(_initialize_worker, read_end, niceness),
            "env": WORKER_ENVIRONMENT | {"OMP_NUM_THREADS": str(thread_count)},
        }
        self._dispatch_threads = ThreadPoolExecutor(size)
        self._executors: dict[int, Any] = {}  # by dispatch thread ID
        self._lock = Lock()
        self._is_closed = False

    def submit(self, function: Callable[[], ResultT]) -> "Future[ResultT]":
        """Queue a call of `function`. It is pickled now, since the objects that it refers to may change later."""
        return self._dispatch_threads.submit(self._run_in_worker, cloudpickle.dumps(function))

    def _run_in_worker(self, pickled_function: bytes) -> Any:
        """Run the function in this dispatch thread's process, starting one if needed, and return its result."""
        # Unlike multiprocessing's workers, loky's do not re-run the user's main module.
        from loky import BrokenProcessPool, ProcessPoolExecutor

        with self._lock:
            if self._is_closed:
                raise CancelledError
            try:
                future = self._executors[get_ident()].submit(_run_pickled_job, pickled_function)
            except (KeyError, BrokenProcessPool):
                executor = self._executors[get_ident()] = ProcessPoolExecutor(1, **self._executor_options)
                future = executor.submit(_run_pickled_job, pickled_function)
        try:
            return future.result()
        except BrokenProcessPool as error:
            raise RuntimeError("its process was killed, perhaps for lack of memory.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Cancel the queued jobs and shut down the workers, killing them if an exception was raised."""
        self._dispatch_threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._is_closed = True
        for executor in self._executors.values():
            executor.shutdown(kill_workers=error_type is not None)


@cache
def _get_background_pool(size: int) -> ProcessPool:
    """Return the shared pool of `size` worker processes, whose low priority keeps them from stalling torch."""
    return ProcessPool(size, niceness=10)


class WorkerPool:
    """Submits jobs to a shared background `ProcessPool`. With no workers, `collect_job_results` runs them all."""

    def __init__(self, n_workers: int = 0) -> None:
        # Inside another pool's worker, a child process is either forbidden or delays that worker's exit.
        self.n_workers = 0 if parent_process() else n_workers
        self.imported_modules: set[str] = set()
        self._futures: WeakSet[Future[Any]] = WeakSet()

    def preload_modules(self, *modules: str) -> None:
        """Queue imports of `modules` in the workers. Later jobs stay cancellable until the imports finish."""
        if not self.imported_modules.issuperset(modules):
            self.imported_modules.update(modules)
            for _ in range(self.n_workers):
                self.submit_job(partial(_import_modules, modules))

    def submit_job(self, function: Callable[[], ResultT]) -> PoolJob[ResultT]:
        """Queue `function` for `collect_job_results`. It must pickle, and give the same result in any process."""
        if not self.n_workers:
            return PoolJob(function, Future())
        future = _get_background_pool(self.n_workers).submit(function)
        self._futures.add(future)
        return PoolJob(function, future)

    def cancel_pending_jobs(self) -> None:
        """Cancel the jobs that have not started. Idle workers exit, so later jobs preload their modules again."""
        for future in self._futures:
            future.cancel()
        self.imported_modules.clear()


def collect_job_results(jobs: Sequence[PoolJob[ResultT]]) -> list[ResultT]:
    """Return the results of `jobs` in order. Jobs that no worker has started run in this process, last first."""
    local_results: dict[int, ResultT] = {}
    for index in track_progress(range(len(jobs))[::-1], "job"):
        if jobs[index].future.cancel():
            local_results[index] = jobs[index].function()
    return [local_results[index] if index in local_results else job.future.result() for index, job in enumerate(jobs)]

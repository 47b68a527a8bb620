"""A pool of worker processes that never outlive their parent."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import forkserver
from types import ModuleType, TracebackType
from typing import Self

from tqdm import tqdm

from raremap.errors import OUT_OF_MEMORY_EXIT, InputError, RunError, translate_failures
from raremap.progress import configure_logging, log_progress
from raremap.workflow.signals import TERMINATION_SIGNALS, defer_signals


def count_available_cpus() -> int:
    """Return the number of cores that this process may run on."""
    return os.process_cpu_count() or 1


class WorkerPool:
    """Runs the tasks of one step at a time on `cpu_count` processes. A failure or a signal kills all of them."""

    def __init__(self, max_cpus: int | None, preloaded_modules: Sequence[str] = ()) -> None:
        self.cpu_count = min(max_cpus or count_available_cpus(), count_available_cpus())
        self._executor: ProcessPoolExecutor | None = None
        forkserver.set_forkserver_preload(list(preloaded_modules))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._kill_workers()

    def run_calls[Result](self, step: str, calls: Sequence[Callable[[], Result]]) -> list[Result]:
        """Return the results in the order of `calls`.

        A crash is raised at once. An `InputError` waits for the earlier calls, so that the same input always gives the
        same message.
        """
        with translate_failures(step):
            try:
                with defer_signals(), _hide_main_module():
                    executor = self._get_executor()
                    futures = [executor.submit(call) for call in calls]
                with tqdm(
                    desc=f"{step:18}", total=len(calls), unit="task", disable=None if calls else True
                ) as progress:
                    for future in log_progress(as_completed(futures), f"Tasks of {step}", len(futures)):
                        if isinstance(future.exception(), InputError):
                            for earlier_future in futures[: futures.index(future)]:
                                earlier_future.result()
                        future.result()
                        progress.update()
            except BrokenProcessPool:
                self._kill_workers()
                raise RunError(
                    f"step '{step}': a worker process was killed, most often for lack of memory. "
                    "Lower 'max_cpus' or 'genes_per_shard', or use a machine with more memory.",
                    OUT_OF_MEMORY_EXIT,
                ) from None
            except BaseException:
                self._kill_workers()
                raise
        return [future.result() for future in futures]

    def _get_executor(self) -> ProcessPoolExecutor:
        if self._executor is None:
            # A terminal signals the whole process group. The helper processes inherit this mask, which leaves the
            # handling to the parent.
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATION_SIGNALS)
            try:
                forkserver.ensure_running()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
            log_level = logging.getLogger("raremap").getEffectiveLevel()
            context = multiprocessing.get_context("forkserver")
            self._executor = ProcessPoolExecutor(self.cpu_count, context, _initialise_worker, (log_level,))
        return self._executor

    def _kill_workers(self) -> None:
        """Return once no worker can write another file."""
        with defer_signals():
            if self._executor is not None:
                workers = list(self._executor._processes.values())
                for worker in workers:
                    worker.kill()
                self._executor.shutdown(cancel_futures=True)
                self._executor = None


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep new workers from importing the user's script, which would start its study again."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _initialise_worker(log_level: int) -> None:
    configure_logging(log_level)
    # The executor ends the other workers with SIGTERM when one dies.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

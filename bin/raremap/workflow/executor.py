"""Runs tasks on one machine, and reuses those that a work directory already holds."""

import functools
import hashlib
import json
import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from raremap.digests import compute_package_digest, identify_user_file
from raremap.errors import InputFileError, RunError
from raremap.workflow.output_directory import lock_directory
from raremap.workflow.pool import WorkerPool, count_available_cpus
from raremap.workflow.task import MANIFEST_FILE, Manifest, Task, run_task
from raremap.workflow.versions import describe_environment

_LOGGER = logging.getLogger(__name__)
PRELOADED_MODULES = [
    f"raremap.steps.{step}"
    for step in ("extract_genotypes", "prepare_cohort", "annotate_genes", "screen_genes", "write_results")
] + ["raremap.workflow.task"]
"""Imported once in the process that workers are forked from. Together they import most of the package."""


class LocalExecutor:
    """Gives each task a subdirectory of `directory`, and runs it on `pool`.

    If `reuses_tasks`, the subdirectory's name is a digest of the task's inputs, options, code and libraries, and a task
    that has finished there does not run again.
    """

    def __init__(self, directory: Path, pool: WorkerPool, *, reuses_tasks: bool, planned_cpu_count: int) -> None:
        self.directory = directory
        self.pool = pool
        self.reuses_tasks = reuses_tasks
        self.planned_cpu_count = planned_cpu_count
        """The core count that the plan partitions the work for."""
        self.environments: set[str] = set()
        """The items of `software_versions.yml` for the tasks so far."""
        self._identities: dict[Path, str] = {}

    def run_task(self, task: Task) -> Manifest:
        """Run the only task of a step."""
        return self.run_tasks([task])[0]

    def run_tasks(self, tasks: Sequence[Task]) -> list[Manifest]:
        """Run the unfinished tasks of one step concurrently, and return every task's manifest in order."""
        if not tasks:
            return []
        start_time = time.perf_counter()
        directories = [self._get_task_directory(task) for task in tasks]
        pending = {
            directory: task
            for task, directory in zip(tasks, directories, strict=True)
            if not self._is_reusable(directory)
        }
        calls = []
        for directory, task in pending.items():
            shutil.rmtree(directory, ignore_errors=True)
            thread_count = max(self.pool.cpu_count // len(pending), 1)
            calls.append(
                functools.partial(
                    run_task, task, directory, thread_count=thread_count, computes_digests=self.reuses_tasks
                )
            )
        if calls:
            self.pool.run_calls(tasks[0].step, calls)
        manifests = [Manifest.from_directory(directory) for directory in directories]
        for manifest in manifests:
            self.environments.add(manifest.environment)
            self._identities |= manifest.digests
        seconds = time.perf_counter() - start_time
        _LOGGER.debug("step %s: ran %d of %d tasks in %.1f s", tasks[0].step, len(calls), len(tasks), seconds)
        return manifests

    def run_optional_tasks(self, tasks: Sequence[Task]) -> list[Manifest]:
        """Return the manifests of the tasks that succeed.

        A killed worker ends every running task, so after a failure the unfinished ones run one at a time.
        """
        with suppress(RunError):
            return self.run_tasks(tasks)
        manifests = []
        for task in tasks:
            with suppress(RunError):
                manifests.append(self.run_task(task))
        return manifests

    def _get_task_directory(self, task: Task) -> Path:
        inputs = {
            name: [self._identify_file(path) for path in task.get_input_paths(name)]
            for name in task.inputs
            # Compiled kernels follow from the code, but their bytes vary between compilations.
            if name != "kernels"
        }
        software = [compute_package_digest(), describe_environment(task.step)] if self.reuses_tasks else []
        identity = json.dumps([task.options, task.meta, inputs, software], sort_keys=True)
        return self.directory / f"{task.step}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"

    def _identify_file(self, path: Path) -> str:
        if not self.reuses_tasks:
            return str(path)
        if path not in self._identities:
            self._identities[path] = identify_user_file(path)
        return self._identities[path]

    def _is_reusable(self, directory: Path) -> bool:
        if not (directory / MANIFEST_FILE).exists():
            return False
        outputs = Manifest.from_directory(directory).outputs
        return all(output.is_complete and output.path.exists() for output in outputs)


@contextmanager
def start_executor(
    scratch_directory: Path, *, max_cpus: int | None, work_directory: Path | None = None
) -> Iterator[LocalExecutor]:
    """Yield an executor that keeps and reuses its tasks in `work_directory`, or else puts them in scratch space."""
    with ExitStack() as cleanup:
        pool = WorkerPool(max_cpus, PRELOADED_MODULES)
        task_directory = scratch_directory / "tasks"
        planned_cpu_count = pool.cpu_count
        if work_directory is not None:
            task_directory = work_directory.absolute() / "raremap-tasks"
            cleanup.enter_context(_claim_task_directory(task_directory))
            planned_cpu_count = _pin_cpu_count(task_directory / "cpu_count")
        cleanup.enter_context(pool)
        reuses_tasks = work_directory is not None
        yield LocalExecutor(task_directory, pool, reuses_tasks=reuses_tasks, planned_cpu_count=planned_cpu_count)


@contextmanager
def _claim_task_directory(directory: Path) -> Iterator[None]:
    """Lock the directory, which only its owner may read, as it holds genotypes."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        problem = f"work files cannot be written here ({error.strerror}). Choose another 'work_dir'."
        raise InputFileError(directory.parent, problem) from None
    with lock_directory(directory / "lock", directory.parent, "work_dir"):
        for task_directory in directory.glob("*/"):
            if not (task_directory / MANIFEST_FILE).exists():
                shutil.rmtree(task_directory)
        yield


def _pin_cpu_count(path: Path) -> int:
    """Return the core count of the directory's first run, so that the tasks do not change with `max_cpus`."""
    if not path.exists() or not path.read_text():
        path.write_text(str(count_available_cpus()))
    return int(path.read_text())

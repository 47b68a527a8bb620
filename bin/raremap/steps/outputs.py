"""The files that a step returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raremap.diagnostics import Diagnostics
from raremap.formats.archive import load_record, save_record


@dataclass(frozen=True)
class Output:
    """A file or directory that a step wrote in its output directory."""

    name: str
    """The name by which later steps take it. Several outputs may share one, and then differ in `meta`."""
    path: Path
    meta: dict[str, Any] = field(default_factory=dict)
    """JSON values that identify it, such as its trait or shard index."""
    is_complete: bool = True
    """False if the step tolerated a failure. `work_dir` does not reuse such a task."""


def save_output(record: Any, output_directory: Path, name: str, *, file_name: str | None = None, **meta: Any) -> Output:
    """Save a dataclass in `output_directory`, under `file_name` or else `name`."""
    return Output(name, save_record(record, output_directory / (file_name or name)), meta)


def load_diagnostics(paths: Iterable[Path]) -> Diagnostics:
    """Merge the `diagnostics` outputs of several tasks. Both executors pass them in the order of the steps."""
    return Diagnostics.merge(load_record(Diagnostics, path) for path in paths)

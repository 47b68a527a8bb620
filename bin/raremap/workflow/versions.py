"""The software versions in a task's own environment."""

import functools
import importlib.metadata
import platform
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import yaml

import raremap

_LIBRARIES = (
    "enformer-pytorch",
    "macs3",
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "pgenlib",
    "pyarrow",
    "pybigwig",
    "pyranges",
    "pyro-ppl",
    "pysam",
    "scikit-learn",
    "scipy",
    "torch",
)


def describe_environment(step: str) -> str:
    """Return one item of the `steps` list in `software_versions.yml`."""
    return yaml.safe_dump([{"step": step} | _get_versions()], sort_keys=False, default_flow_style=None, width=10_000)


def write_software_versions(environments: Iterable[str], path: Path) -> None:
    """Write the versions file of a local run, from its tasks' `describe_environment`."""
    steps = "".join(sorted(set(environments)))
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"raremap: {raremap.__version__}\nrunner: raremap run\nsteps:\n{steps}")


@functools.cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return versions

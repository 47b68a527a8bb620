"""Write the locked environments: Python and CPU-only PyTorch from conda-forge, other libraries from `uv.lock`."""

import json
import subprocess
from pathlib import Path

import yaml

_CONTAINERS_DIRECTORY = Path(__file__).resolve().parent
_PROJECT_DIRECTORY = _CONTAINERS_DIRECTORY.parent
_PYTHON_VERSION = (_PROJECT_DIRECTORY / ".python-version").read_text().strip()
# Nextflow needs `ps` to trace a task. The compilers and the zlib headers build the libraries that have no wheel.
_COMMON_CONDA_SPECS = [f"python={_PYTHON_VERSION}", "pip", "procps-ng", "gcc", "zlib"]
_CONDA_SPECS = {
    "cpu": [*_COMMON_CONDA_SPECS, "pytorch-cpu"],
    "gpu": _COMMON_CONDA_SPECS,
    "abc": [*_COMMON_CONDA_SPECS, "gxx"],
}
_EXPORT_OPTIONS = {
    "cpu": ["--extra", "bigwig", "--prune", "torch"],
    "gpu": ["--extra", "bigwig", "--extra", "enformer"],
    # Pyro depends on PyTorch, so pip would install PyTorch and CUDA unless both are pruned.
    "abc": ["--extra", "abc", "--prune", "torch", "--prune", "pyro-ppl"],
}


def _run_command(*command: str | Path) -> str:
    """Run `command` in the project directory and return its standard output."""
    return subprocess.run(command, cwd=_PROJECT_DIRECTORY, check=True, stdout=subprocess.PIPE, text=True).stdout


def export_pip_requirements(device: str) -> list[str]:
    """Return the `name==version` requirements that `uv.lock` gives for the image of `device`."""
    options = ["--frozen", "--no-dev", "--no-hashes", "--no-emit-project", "--no-annotate", "--no-header"]
    uv_path = _PROJECT_DIRECTORY / ".tools/uv/bin/uv"
    return _run_command(uv_path, "export", *options, *_EXPORT_OPTIONS[device]).splitlines()


def solve_conda_packages(device: str) -> list[str]:
    """Return the `name=version=build` specs that conda-forge resolves to for the image of `device`."""
    options = ["--dry-run", "--json", "--name", "raremap", "--platform", "linux-64", "--channel", "conda-forge"]
    solution = json.loads(_run_command("micromamba", "create", *options, *_CONDA_SPECS[device]))
    return sorted(f"{record['name']}={record['version']}={record['build']}" for record in solution["actions"]["LINK"])


def write_environment(device: str) -> None:
    """Write `environment-DEVICE.yml`, which both the image and the `conda` profile install."""
    environment = {
        "channels": ["conda-forge", "nodefaults"],
        "dependencies": [*solve_conda_packages(device), {"pip": export_pip_requirements(device)}],
    }
    text = "# For Linux on x86-64. `make lock` writes this file.\n" + yaml.safe_dump(environment, width=200)
    (_CONTAINERS_DIRECTORY / f"environment-{device}.yml").write_text(text)


def main() -> None:
    """Write the environment of every image."""
    for device in _CONDA_SPECS:
        write_environment(device)


if __name__ == "__main__":
    main()

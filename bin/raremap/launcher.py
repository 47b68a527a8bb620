"""The entry point of the scripts in `bin/`.

This module must run on any Python 3, with no library, so that it can report an unsuitable environment.
"""

import sys

_MINIMUM_PYTHON = (3, 14)
_ENVIRONMENT_EXIT = 3
_ADVICE = (
    "Add a software profile, such as `-profile docker --container IMAGE` or `-profile conda`, "
    "or activate the environment that raremap is installed in. See docs/clusters.md."
)


def launch_step(step: str) -> None:
    """Run one task of `step`, which standard input describes."""
    if sys.version_info < _MINIMUM_PYTHON:
        version = ".".join(map(str, sys.version_info[:2]))
        minimum_version = ".".join(map(str, _MINIMUM_PYTHON))
        _exit_with_advice(step, f"is Python {version}, and raremap needs {minimum_version} or newer")
    try:
        from raremap.workflow.task import run_script

        run_script(step)
    except ModuleNotFoundError as error:
        _exit_with_advice(step, f"lacks the library '{error.name}'")


def _exit_with_advice(step: str, problem: str) -> None:
    print(f"error: step '{step}': {sys.executable} {problem}. {_ADVICE}", file=sys.stderr)
    sys.exit(_ENVIRONMENT_EXIT)

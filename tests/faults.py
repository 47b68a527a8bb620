"""A copy of the pipeline in which chosen functions fail, for tests that need a fault inside a worker or a task."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time

from studies import ORACLE, ROOT

QUICK_STUDY = ORACLE | {"trait": "status", "tests": "burden", "html_report": False}
KILL_PROCESS = "import os; os.kill(os.getpid(), 9)"


def copy_pipeline(directory):
    pipeline = directory / "pipeline"
    shutil.copytree(ROOT, pipeline, ignore=shutil.ignore_patterns(".*", "demo", "work", "tests", "results"))
    return pipeline


def inject_fault(pipeline, module, function, statement):
    """Make `function` execute `statement`, which may use `args`, before its own body."""
    wrapper = f"""
        import functools as _functools

        @_functools.wraps({function})
        def {function}(*args, _original={function}, **kwargs):
            {statement}
            return _original(*args, **kwargs)
    """
    with (pipeline / "bin" / "raremap" / module).open("a") as source:
        source.write(textwrap.dedent(wrapper))


def start_run(directory, pipeline=ROOT, environment=None, arguments=(), **changes):
    """Start `raremap run` in its own process group, with `directory / "out"` as its output directory."""
    (directory / "params.json").write_text(json.dumps(QUICK_STUDY | {"outdir": "out"} | changes))
    return subprocess.Popen(
        [sys.executable, "-m", "raremap", "run", "--params-file", "params.json", *arguments],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(pipeline / "bin")} | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.05)


def list_files(directory):
    """Return the relative paths of the files in `directory`, except raremap's locks and manifests."""
    paths = (path.relative_to(directory) for path in directory.rglob("*") if not path.is_dir())
    return sorted(str(path) for path in paths if str(path.parent) != ".raremap")

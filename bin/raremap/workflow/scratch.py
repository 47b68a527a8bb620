"""Scratch space for commands that have no output directory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from raremap.workflow.output_directory import remove_directory, try_lock
from raremap.workflow.signals import defer_signals


@contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a private directory under TMPDIR, and remove it on exit. Those of killed commands are removed on entry."""
    prefix = f"raremap-scratch-{os.getuid()}-"
    for lock_path in Path(tempfile.gettempdir()).glob(f"{prefix}*/lock"):
        # POSIX locks do not exclude their own process, whose directories are named after its ID.
        if not lock_path.parent.name.startswith(f"{prefix}{os.getpid()}-"):
            with suppress(OSError), lock_path.open("r+") as lock_file:
                if try_lock(lock_file):
                    remove_directory(lock_path.parent)
    with ExitStack() as cleanup:
        with defer_signals():
            directory = Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-"))
            cleanup.callback(remove_directory, directory)
        # The file gets the name that other commands look for only once it is locked.
        try_lock(cleanup.enter_context((directory / "new_lock").open("w")))
        (directory / "new_lock").rename(directory / "lock")
        yield directory

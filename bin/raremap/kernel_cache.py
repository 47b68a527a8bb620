"""Storage of compiled Numba kernels: a cache directory, and a read-only archive that one task passes to the others.

An entry's name contains a digest of everything that determines its machine code (see `raremap.kernels`), so an entry
is never updated and is valid at any path. This module does not import Numba.
"""

import functools
import os
import tempfile
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
_active_archives: list[Path] = []


def is_cache_persistent() -> bool:
    """Return whether a cache directory is writable. If none is, compiled kernels last only as long as the process."""
    return _find_cache_directory() is not None


@contextmanager
def use_kernel_archive(archive: Path | None) -> Iterator[None]:
    """Load kernels from `archive` in every thread of this process. `None` has no effect.

    The archive is never modified. A kernel that it lacks, for example for this processor, is loaded from the cache
    directory or compiled.
    """
    previous_archives = _active_archives.copy()
    if archive is not None:
        _active_archives.append(archive.absolute())
    try:
        yield
    finally:
        _active_archives[:] = previous_archives


def write_kernel_archive(archive: Path, entries: Mapping[str, bytes]) -> None:
    """Write `entries` as a zip file whose bytes depend only on their names and contents."""
    with zipfile.ZipFile(archive, "w") as zip_file:
        for name in sorted(entries):
            # A `ZipInfo` has a constant default timestamp.
            zip_file.writestr(zipfile.ZipInfo(name), entries[name], zipfile.ZIP_DEFLATED, compresslevel=1)


def read_entry(name: str) -> bytes | None:
    """Return the entry from an active archive or else from the cache directory, or `None` if neither has it."""
    for archive in _active_archives:
        with zipfile.ZipFile(archive) as zip_file, suppress(KeyError):
            return zip_file.read(name)
    if directory := _find_cache_directory():
        with suppress(OSError):
            return (directory / name).read_bytes()
    return None


def write_entry(name: str, content: bytes) -> None:
    """Write the entry atomically to the cache directory. A failure, such as a full disk, only costs a recompilation."""
    directory = _find_cache_directory()
    if directory is None:
        return
    temporary_path = directory / f"{uuid.uuid4().hex}.tmp"
    with suppress(OSError):
        try:
            temporary_path.write_bytes(content)
            temporary_path.replace(directory / name)
        finally:
            temporary_path.unlink(missing_ok=True)


@functools.cache
def _find_cache_directory() -> Path | None:
    """Create and return the first candidate directory that is writable."""
    for directory in _list_candidate_directories():
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            return directory
    return None


def _list_candidate_directories() -> Iterator[Path]:
    if numba_directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(numba_directory, "raremap").absolute()
    yield _PACKAGE_DIRECTORY / "__pycache__" / "kernels"
    # `expanduser` raises RuntimeError for a user ID with no home directory, which is common in containers.
    with suppress(RuntimeError):
        yield Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "raremap", "kernels").expanduser().absolute()

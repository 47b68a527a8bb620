"""SHA-256 digests that identify files by their content."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

_MAX_FULL_DIGEST_BYTES = 1 << 28
_SAMPLED_BLOCK_COUNT = 64
_SAMPLED_BLOCK_BYTES = 1 << 20


def compute_digest(path: Path) -> str:
    """Return the hexadecimal digest of a file, or of the relative paths and contents of a directory's files."""
    if path.is_dir():
        return compute_tree_digest(path, path.rglob("*"))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_tree_digest(directory: Path, paths: Iterable[Path]) -> str:
    """Return one digest of the files among `paths`, which lie under `directory`."""
    lines = [f"{path.relative_to(directory)} {compute_digest(path)}\n" for path in sorted(paths) if path.is_file()]
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def compute_sampled_digest(path: Path) -> str:
    """Return the digest of a file of up to 256 MiB, or of a larger file's size and 64 evenly spaced blocks.

    Genotype and annotation files can hold terabytes, of which a run reads only the indexed regions that it needs.
    """
    size = path.stat().st_size
    if size <= _MAX_FULL_DIGEST_BYTES:
        return compute_digest(path)
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for block_index in range(_SAMPLED_BLOCK_COUNT):
            file.seek((size - _SAMPLED_BLOCK_BYTES) * block_index // (_SAMPLED_BLOCK_COUNT - 1))
            digest.update(file.read(_SAMPLED_BLOCK_BYTES))
    return digest.hexdigest()


def identify_user_file(path: Path) -> str:
    """Return text that changes whenever a step could read the file differently.

    It includes the name, which selects the reader and names a track, and a large file's modification time, which
    covers the bytes that `compute_sampled_digest` skips.
    """
    status = path.stat()
    modification_time = status.st_mtime_ns if status.st_size > _MAX_FULL_DIGEST_BYTES else ""
    return f"{path.name} {compute_sampled_digest(path)} {modification_time}"


@functools.cache
def compute_package_digest() -> str:
    """Return the digest of raremap's own source and data files."""
    directory = Path(__file__).parent
    return compute_tree_digest(directory, (path for path in directory.rglob("*") if "__pycache__" not in path.parts))

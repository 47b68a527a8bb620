"""regenie's `_pred.list`, which names each trait's file of leave-one-chromosome-out (LOCO) polygenic scores.

`findLocoFiles` in `modules/files.nf` finds the same files for Nextflow.
"""

import re
from pathlib import Path

from raremap.errors import InputFileError
from raremap.formats.text_files import translate_read_errors

_ENTRY_PATTERN = re.compile(r"\s*(\S+)\s+(\S+\.loco(?:\.gz)?)\s*")


def read_loco_list(path: Path) -> list[tuple[str, str]]:
    """Return the trait and the path of each line as they are written, or an empty list if `path` is a table.

    The file is a list if its first line is `TRAIT PATH`, where `PATH` ends in `.loco` or `.loco.gz`.
    """
    with translate_read_errors(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        first_line = file.readline()
        if not _ENTRY_PATTERN.fullmatch(first_line):
            return []
        lines = [first_line, *file]
    entries = []
    for line_number, line in enumerate(lines, 1):
        if match := _ENTRY_PATTERN.fullmatch(line):
            entries.append((match[1], match[2]))
        elif line.strip():
            raise InputFileError(
                path,
                f"line {line_number} is not a trait followed by a path that ends in .loco or .loco.gz. Set "
                "'polygenic_scores' to the `_pred.list` that regenie wrote.",
            )
    return entries


def find_loco_paths(path: Path) -> list[Path]:
    """Return the file of each entry of `read_loco_list`: the path as written, or else its name next to the list."""
    loco_paths = []
    for trait, text in read_loco_list(path):
        candidates = [Path(text).absolute(), path.with_name(Path(text).name)]
        loco_path = next(filter(Path.is_file, candidates), None)
        if loco_path is None:
            raise InputFileError(
                path,
                f"there is no file '{text}' for the trait '{trait}'. Correct the path, or put the file in the "
                "directory of 'polygenic_scores'.",
            )
        loco_paths.append(loco_path)
    return loco_paths

"""The samplesheet, which has one or more rows for every variant group."""

import glob
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np
import pandas as pd

from raremap.errors import InputFileError, suggest_name
from raremap.formats.genome import BUILD_NAMES, Build
from raremap.formats.tables import Table, is_missing
from raremap.params import Names, Options
from raremap.paths import expand_globs, expand_home

_REQUIRED_COLUMNS = ("group", "file", "genome")
_OPTIONAL_COLUMNS = ("select", "min_score", "coding", "regenie_anno", "regenie_masks")
_BOOLEAN_VALUES = {"": None, "true": True, "yes": True, "false": False, "no": False}
_GLOB_CHARACTERS = frozenset("*?[{")
# The rows of one group must agree in these columns, which are also fields of `Group`.
_SHARED_SETTINGS = ("genome", "select", "min_score", "coding")


class FileRole(StrEnum):
    """The samplesheet column that names a file."""

    MAIN = "file"
    REGENIE_ANNOTATIONS = "regenie_anno"
    REGENIE_MASKS = "regenie_masks"


@dataclass(frozen=True)
class GroupPaths:
    """The files of one group, by role."""

    main: list[Path]
    regenie_annotations: list[Path]
    regenie_masks: list[Path]


class Group(Options):
    """A variant group and the files that define it, from all of its rows in the samplesheet."""

    name: str
    files: tuple[str, ...]
    """The paths or globs of the main files, then of any regenie annotation and mask files, as written."""
    file_roles: tuple[FileRole, ...] = (FileRole.MAIN,)
    """The role of every entry of `files`."""
    genome: Build
    select: Names = ()
    """The cell types, consequence classes, categories or mask to include."""
    min_score: float | None = None
    """The minimum link score, inclusive. It overrides the parameter `min_link_score`."""
    coding: bool | None = None
    """Whether coding annotations apply. If None, this is inferred from the file format and `name`."""

    def resolve_paths(self, directory: Path) -> list[Path]:
        """Return the sorted matches of each entry of `files` in turn, relative to the samplesheet's `directory`."""
        return [path for pattern in self.files for path in _expand_pattern(directory, pattern)]

    def count_files(self, directory: Path) -> list[int]:
        """Return the count of paths that each entry of `files` contributes to `resolve_paths`."""
        return [len(_expand_pattern(directory, pattern)) for pattern in self.files]

    def split_paths(self, paths: list[Path], file_counts: list[int] | None) -> GroupPaths:
        """Split the result of `resolve_paths` by role. `file_counts` is that of `count_files`, or None for all 1."""
        roles = np.repeat(self.file_roles, file_counts or 1)
        paths_by_role: dict[FileRole, list[Path]] = {role: [] for role in FileRole}
        for role, path in zip(roles, paths, strict=True):
            paths_by_role[FileRole(role)].append(path)
        return GroupPaths(*paths_by_role.values())


def read_samplesheet(path: Path, genome: Build, *, has_chain: bool) -> list[Group]:
    """Read and validate the groups, and return them sorted by name.

    `genome` is the build of the genotypes. A group on another build is an input error unless `has_chain` is true.
    """
    table = Table(path)
    columns = _read_columns(table)
    _validate_values(table, columns)
    builds = columns["genome"].str.lower().map(BUILD_NAMES)
    needs_liftover = builds != genome
    if needs_liftover.any() and not has_chain:
        name = columns["group"][needs_liftover].iloc[0]
        build = builds[needs_liftover].iloc[0]
        raise InputFileError(
            path, f"group '{name}' is on {build} but the genotypes are on {genome}. Set the parameter 'chain'."
        )
    min_scores = table.parse_floats(columns["min_score"])
    rows_by_group: dict[str, list[Group]] = {}
    for row, min_score in zip(builds.index, min_scores, strict=True):
        roles = tuple(role for role in FileRole if columns[role][row])
        group = Group(
            name=columns["group"][row],
            files=tuple(columns[role][row] for role in roles),
            file_roles=roles,
            genome=builds[row],
            select=columns["select"][row].replace(";", ","),
            min_score=None if np.isnan(min_score) else min_score,
            coding=_BOOLEAN_VALUES[columns["coding"][row].lower()],
        )
        rows_by_group.setdefault(group.name, []).append(group)
    return [_merge_rows(path, rows_by_group[name]) for name in sorted(rows_by_group)]


def resolve_selection(path: Path, group: Group, *, description: str, choices: list[str]) -> list[str]:
    """Return the `choices` that `group.select` names, ignoring letter case.

    If `group.select` is empty, return the choice that equals the group's name, or an empty list. `path` and
    `description`, a singular noun such as "cell type", appear in the error for an unknown name.
    """
    choices_by_lower_case = {choice.lower(): choice for choice in choices}
    for name in group.select:
        if name.lower() not in choices_by_lower_case:
            raise InputFileError(
                path,
                f"group '{group.name}' selects '{name}', which is not a {description} of this file. "
                f"{suggest_name(name, choices)}",
            )
    requested_names = [name.lower() for name in group.select or [group.name]]
    return [choices_by_lower_case[name] for name in requested_names if name in choices_by_lower_case]


def _expand_pattern(directory: Path, pattern: str) -> list[Path]:
    path = directory / expand_home(pattern)
    if _GLOB_CHARACTERS.isdisjoint(pattern) or path.exists():
        return [path]
    matches = expand_globs(str(Path(glob.escape(str(directory))) / expand_home(pattern)))
    for match in matches:
        if not match.exists():
            raise InputFileError(match, f"there is no such file. Check the pattern '{pattern}' in the samplesheet.")
    return matches


def _merge_rows(path: Path, rows: list[Group]) -> Group:
    """Return one group with the distinct files of `rows`, which must agree in every other setting."""
    first_row = rows[0]
    for row in rows[1:]:
        conflicts = [name for name in _SHARED_SETTINGS if getattr(row, name) != getattr(first_row, name)]
        conflicts += sorted(set(row.file_roles) ^ set(first_row.file_roles))
        if conflicts:
            raise InputFileError(
                path,
                f"the rows of group '{row.name}' differ in the column '{conflicts[0]}'. Make them agree, or give the "
                "rows different names in the column 'group'.",
            )
    # The values of `FileRole` sort in the order of their definition.
    entries = sorted({entry for row in rows for entry in zip(row.file_roles, row.files, strict=True)})
    roles, patterns = zip(*entries, strict=True)
    return first_row.model_copy(update={"files": patterns, "file_roles": roles})


def _read_columns(table: Table) -> dict[str, pd.Series]:
    """Return the text of all required and optional columns by standard name. Missing optional values are blank."""
    header_names: dict[str, str | None] = {name: table.require_column(name) for name in _REQUIRED_COLUMNS}
    header_names |= {name: table.find_column(name) for name in _OPTIONAL_COLUMNS}
    for name in table.columns:
        if name not in header_names.values():
            raise InputFileError(
                table.path,
                f"'{name}' is not a samplesheet column. Remove or rename it. {suggest_name(name, header_names)}",
            )
    rows = table.read_columns([header_name for header_name in header_names.values() if header_name])
    columns = {name: table.require_nonblank(rows[header_names[name]]) for name in _REQUIRED_COLUMNS}
    for name in _OPTIONAL_COLUMNS:
        if header_names[name] is None:
            columns[name] = pd.Series("", rows.index, dtype="str")
        else:
            values = rows[header_names[name]]
            columns[name] = values.mask(is_missing(values), "")
    return columns


def _validate_values(table: Table, columns: dict[str, pd.Series]) -> None:
    is_unknown_build = ~columns["genome"].str.lower().isin(BUILD_NAMES)
    is_invalid_boolean = ~columns["coding"].str.lower().isin(_BOOLEAN_VALUES)
    lacks_annotation_file = (columns["regenie_masks"] != "") & (columns["regenie_anno"] == "")
    checks = (
        ("genome", is_unknown_build, "is not a genome build. Write GRCh37 or GRCh38."),
        ("coding", is_invalid_boolean, "is neither true nor false."),
        ("regenie_masks", lacks_annotation_file, "requires regenie's annotation file in the column 'regenie_anno'."),
    )
    for name, is_invalid, problem in checks:
        if is_invalid.any():
            raise table.create_value_error(columns[name], is_invalid.to_numpy(), problem)

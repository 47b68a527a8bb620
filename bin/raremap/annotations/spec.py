"""The annotation spec, which defines the input columns of every annotation and how they are combined."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from raremap.errors import ErrorCollector, InputError, InputFileError, suggest_name
from raremap.formats.yaml_files import read_yaml
from raremap.limits import check_limit
from raremap.params import Names, Options, parse_options

INTERCEPT = "intercept"
LINK_SCORE = "link_score"
DELTA_PREFIX = "enformer_delta_"
PER_GENE_SUFFIX = "@gene"
RECIPE_PATH = Path(__file__).with_name("recipe.yaml")
# These predictors write no score for a variant without a predicted effect.
_ZERO_IF_ABSENT_PATTERN = re.compile(r"splice|(?<![a-z])p?lof(tee)?(?![a-z])")
_REVERSED_PATTERN = re.compile("sift(4g)?(_score)?|provean(_score)?|bstatistic|regulomedb_score")


class Annotation(Options):
    """The definition of one annotation. The field names are the keys of a spec file."""

    columns: Names = ()
    """The columns in which a larger value indicates a stronger functional effect."""
    reversed: Names = ()
    """The columns in which a smaller value indicates a stronger functional effect."""
    combine: Literal["nmf", "max", "absolute_max", "absolute_min"] = "nmf"
    """The method that reduces several columns to one value. The `absolute` methods are for signed delta scores."""
    absent: Literal["median", "zero"] = "median"
    """The imputed value of a variant without a score."""
    frequency: bool = False
    """Whether the columns are allele frequencies, which are transformed to their negative logarithms."""
    per_gene: bool = False
    """Whether a score applies only to the gene that the file names with it."""
    groups: Names = ()
    """The groups that use the annotation, by name or as `coding` or `noncoding`. If empty, all groups use it."""

    @property
    def signed_columns(self) -> list[str]:
        """All column names in sorted order, the reversed ones with the prefix `-`."""
        return sorted([*self.columns, *(f"-{name}" for name in self.reversed)])

    def get_column_key(self, signed_column: str) -> str:
        """Return the key under which the values of `signed_column` are stored.

        A file's column is stored once for every combination of sign and `per_gene` that the spec uses.
        """
        return signed_column + PER_GENE_SUFFIX if self.per_gene else signed_column

    def is_applicable(self, group: str, *, coding: bool) -> bool:
        """Return whether the group with the name `group` uses this annotation."""
        group_type = "coding" if coding else "noncoding"
        return not self.groups or group in self.groups or group_type in self.groups


Spec = dict[str, Annotation]


def normalise_column_name(column: str) -> str:
    """Convert `column` to lower case with underscores. WGSA versions write both `Eigen-PC-raw` and `Eigen_PC_raw`."""
    return re.sub(r"[\W_]+", "_", column.lower()).strip("_")


def read_spec(path: Path) -> Spec:
    """Read a spec file, which maps every annotation's name to its fields or to a list of columns."""
    definitions = read_yaml(path)
    if not isinstance(definitions, dict):
        raise InputFileError(path, "the file is not a YAML mapping. Write each annotation as `name: [column, ...]`.")
    spec = {}
    errors = ErrorCollector()
    for name, definition in definitions.items():
        fields = definition if isinstance(definition, dict) else {"columns": definition}
        with errors.collect():
            try:
                spec[str(name)] = parse_options(Annotation, fields)
            except InputError as error:
                first_problem = str(error).splitlines()[0]
                raise InputFileError(path, f"in annotation '{name}', {first_problem}") from None
    errors.raise_errors()
    return spec


def validate_spec(path: Path, *, columns: list[str], groups: list[str]) -> None:
    """Raise `InputError` if the user's spec file has a column pattern or a group name that matches nothing.

    `columns` holds the column names of all annotation files, and `groups` the names in the samplesheet.
    """
    normalised_columns = [LINK_SCORE, *map(normalise_column_name, columns)]
    valid_groups = {*groups, "coding", "noncoding"}
    problems = []
    for name, annotation in read_spec(path).items():
        # An annotation without columns is reported through the empty pattern.
        patterns = (*annotation.columns, *annotation.reversed) or ("",)
        for pattern in patterns:
            if not _match_columns((pattern,), normalised_columns):
                problems.append(f"'{name}': no file has a column '{pattern}'. {suggest_name(pattern, columns)}")
        for group in sorted(set(annotation.groups) - valid_groups):
            problems.append(f"'{name}': the samplesheet has no group '{group}'. {suggest_name(group, groups)}")
    if problems:
        raise InputError("\n".join(f"{path}: in annotation {problem}" for problem in problems))


def build_default_spec(columns: list[str], *, per_gene: bool = False, absent_is_zero: bool = False) -> Spec:
    """Define one annotation for every column of a generic table or track.

    The delta scores from `raremap enformer` are signed, and are combined into `enformer_max` and `enformer_min`.
    """
    normalised_columns = [normalise_column_name(column) for column in columns]
    delta_columns = tuple(column for column in normalised_columns if column.startswith(DELTA_PREFIX))
    spec = {}
    if delta_columns:
        spec["enformer_max"] = Annotation(columns=delta_columns, combine="absolute_max")
        spec["enformer_min"] = Annotation(columns=delta_columns, combine="absolute_min")
    for column, normalised_column in zip(columns, normalised_columns, strict=True):
        if normalised_column.startswith(DELTA_PREFIX):
            continue
        field = "reversed" if _REVERSED_PATTERN.fullmatch(normalised_column) else "columns"
        absent = "zero" if absent_is_zero or _ZERO_IF_ABSENT_PATTERN.search(column.lower()) else "median"
        spec[column] = Annotation.model_validate({field: [normalised_column], "absent": absent, "per_gene": per_gene})
    return spec


def build_link_spec(spec_path: Path | None, *, use_link_score: bool) -> Spec:
    """Return the annotations that use the score of the link between a variant and a gene."""
    spec = {}
    if use_link_score:
        spec[LINK_SCORE] = Annotation(columns=(LINK_SCORE,))
    if spec_path:
        spec |= filter_spec(read_spec(spec_path), [LINK_SCORE])
    return spec


def filter_spec(spec: Spec, columns: list[str]) -> Spec:
    """Replace the patterns in `spec` with the normalised `columns` that they match, and drop unmatched annotations."""
    filtered_spec = {}
    for name, annotation in spec.items():
        reversed_columns = _match_columns(annotation.reversed, columns)
        matched_columns = _match_columns(annotation.columns, columns)
        forward_columns = tuple(column for column in matched_columns if column not in reversed_columns)
        if forward_columns or reversed_columns:
            update = {"columns": forward_columns, "reversed": reversed_columns}
            filtered_spec[name] = annotation.model_copy(update=update)
    return filtered_spec


def merge_specs(specs: list[Spec]) -> Spec:
    """Merge the specs of several files, sorted by annotation name.

    Annotations with the same name get the union of their columns, and must agree in all other fields.
    """
    merged_spec: Spec = {}
    for spec in specs:
        for name, annotation in spec.items():
            previous = merged_spec.get(name, annotation)
            update = {
                "columns": tuple(sorted({*previous.columns, *annotation.columns})),
                "reversed": tuple(sorted({*previous.reversed, *annotation.reversed})),
            }
            merged_spec[name] = annotation.model_copy(update=update)
            if name.lower() == INTERCEPT or merged_spec[name] != previous.model_copy(update=update):
                raise InputError(
                    f"parameter 'annotations': the annotation name '{name}' is reserved or has conflicting "
                    "definitions. Rename that column or annotation."
                )
    check_limit("annotations", len(merged_spec), "parameter 'annotations'")
    return dict(sorted(merged_spec.items()))


def _match_columns(patterns: tuple[str, ...], columns: list[str]) -> tuple[str, ...]:
    """Return, sorted, the normalised `columns` that match any of `patterns`, in which `*` is a wildcard."""
    literal_names = {normalise_column_name(pattern) for pattern in patterns if "*" not in pattern}
    matched_columns = literal_names.intersection(columns)
    for pattern in patterns:
        if "*" in pattern:
            glob = _normalise_glob(pattern)
            matched_columns.update(column for column in columns if fnmatchcase(column, glob))
    return tuple(sorted(matched_columns))


def _normalise_glob(pattern: str) -> str:
    """Normalise `pattern` as `normalise_column_name` does, but preserve `*`."""
    return re.sub(r"(?:[^\w*]|_)+", "_", pattern.lower()).strip("_")

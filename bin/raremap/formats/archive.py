"""Serialisation of the dataclasses ("records") that steps exchange.

An archive is an uncompressed zip file with one npy member for each array field, one Parquet member for each data frame
field, one member of four npy arrays for each sparse matrix, and a JSON header with the class name, the format version
and all other fields.
"""

import dataclasses
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pydantic
import pydantic_core
from scipy import sparse

from raremap.errors import InputFileError

FORMAT_VERSION = 4
_HEADER_NAME = "header.json"


def save_record(record: Any, path: Path) -> Path:
    """Write the fields of the dataclass `record` to `path`, and return `path`.

    The same record always gives the same bytes. Arrays keep their dtype and memory order, and data frames lose their
    index. Arrays and data frames must be fields of `record` itself, not of a nested value.
    """
    json_fields = {}
    # A killed task must not leave a truncated file under the final name.
    partial_path = path.with_name(f"{path.name}.partial")
    # A member that is written through an explicit `ZipInfo` has a constant timestamp.
    with zipfile.ZipFile(partial_path, "w") as archive:
        for field in dataclasses.fields(record):
            if not field.init:
                continue
            value = getattr(record, field.name)
            if isinstance(value, np.ndarray):
                with archive.open(zipfile.ZipInfo(f"{field.name}.npy"), "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)
            elif isinstance(value, sparse.csc_array):
                with archive.open(zipfile.ZipInfo(f"{field.name}.csc"), "w", force_zip64=True) as member:
                    for array in (value.data, value.indices, value.indptr, value.shape):
                        np.save(member, array, allow_pickle=False)
            elif isinstance(value, pd.DataFrame):
                archive.writestr(zipfile.ZipInfo(f"{field.name}.parquet"), value.to_parquet(index=False))
            else:
                json_fields[field.name] = value
        header = {"record_type": type(record).__name__, "format_version": FORMAT_VERSION, "fields": json_fields}
        header_json = pydantic_core.to_json(header, inf_nan_mode="constants", fallback=_convert_numpy_scalar)
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), header_json)
    return partial_path.replace(path)


def load_record[Record](record_type: type[Record] | tuple[type[Record], ...], path: Path) -> Record:
    """Read a record that `save_record` wrote.

    If `record_type` is a tuple of classes, the saved class name selects one. JSON fields are converted to their
    annotated types, which restores enums, tuples and nested dataclasses.
    """
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read(_HEADER_NAME))
        record_class = _select_record_class(record_type, header, path)
        values = _restore_json_fields(record_class, header["fields"])
        for member_name in archive.namelist():
            field_name, suffix = member_name.split(".")
            if suffix == "npy":
                with archive.open(member_name) as member:
                    values[field_name] = np.load(member)
            elif suffix == "csc":
                with archive.open(member_name) as member:
                    data, indices, column_starts, shape = (np.load(member) for _ in range(4))
                values[field_name] = sparse.csc_array((data, indices, column_starts), shape=shape)
            elif suffix == "parquet":
                values[field_name] = pd.read_parquet(io.BytesIO(archive.read(member_name)))
    return record_class(**values)


def _convert_numpy_scalar(value: object) -> Any:
    if not isinstance(value, np.generic):
        raise TypeError(f"A value of type {type(value).__name__} cannot be saved in a JSON field of a record.")
    return value.item()


def _select_record_class[Record](
    record_type: type[Record] | tuple[type[Record], ...], header: dict[str, Any], path: Path
) -> type[Record]:
    """Return the class that `header` names, after validating the format version."""
    if header["format_version"] != FORMAT_VERSION:
        raise InputFileError(
            path,
            f"the archive has format version {header['format_version']}, but version {FORMAT_VERSION} is required. "
            "Rerun the step that writes it.",
        )
    candidates = record_type if isinstance(record_type, tuple) else (record_type,)
    classes_by_name = {candidate.__name__: candidate for candidate in candidates}
    if header["record_type"] not in classes_by_name:
        raise InputFileError(
            path,
            f"the archive contains a record of type {header['record_type']}, not {' or '.join(classes_by_name)}. "
            "Rerun the step that writes it.",
        )
    return classes_by_name[header["record_type"]]


def _restore_json_fields(record_class: Any, json_fields: dict[str, Any]) -> dict[str, Any]:
    """Convert each JSON value to the type with which `record_class` annotates its field."""
    field_types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(record_class)}
    values = {}
    for name, value in json_fields.items():
        # None bypasses pydantic, which has no schema for the annotation of an optional array.
        values[name] = None if value is None else pydantic.TypeAdapter(field_types[name]).validate_python(value)
    return values

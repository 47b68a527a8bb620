"""Delimited text in the dialects of spreadsheets, R and PLINK. Values are read as text and parsed on request."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raremap.errors import InputError, InputFileError, format_values, suggest_name
from raremap.formats.cell_values import (
    DATE_PATTERN,
    FLOAT_PATTERN,
    DecimalMark,
    convert_to_decimal_points,
    has_digit_groups,
    infer_decimal_mark,
    parse_day_counts,
    remove_group_spaces,
)
from raremap.formats.quotes import QuoteCheckingReader
from raremap.formats.text_files import open_text, open_utf8, translate_read_errors
from raremap.progress import log_progress

MISSING_VALUES = ["", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"]
_DELIMITERS = "\t,;"
# Comments, Excel's delimiter hint, UCSC's track and browser lines, and blank rows.
_PREAMBLE_PATTERN = r"##|# |sep=.\s*$|track \w+=|browser \w|[\s,;]*$"
_NUMBER_REMEDY = "Save numbers with a decimal point and no thousands separator, as in 1234.5."
_MAX_TITLE_LINES = 10
_DECIMAL_MARK_SAMPLE_LINES = 200
_DECIMAL_MARK_SAMPLE_VALUES = 20_000
_POSITION_LIMIT = 2**31
_BATCH_BYTES = 1 << 24


def is_missing(values: pd.Series) -> np.ndarray:
    """Return whether each text value is one of `MISSING_VALUES`, ignoring case."""
    return values.str.lower().isin(MISSING_VALUES).to_numpy()


def normalise_categories(values: pd.Series) -> pd.Series:
    """Normalise Unicode, case and trailing full stops, so that `Male`, `male` and `male.` are one category."""
    codes, unique_values = pd.factorize(values)
    categories = unique_values.str.normalize("NFKC").str.lower().str.rstrip(".")
    return pd.Series(categories.take(codes), values.index)


def validate_unique(path: Path, description: str, names: Sequence[str]) -> None:
    """Raise `InputFileError` if `names` has duplicates. `description` is a plural noun such as "sample IDs"."""
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    if duplicates:
        raise InputFileError(
            path, f"these {description} appear more than once: {format_values(duplicates)}. Remove the duplicates."
        )


def read_first_lines(path: Path, line_count: int, *, has_header: bool = True) -> tuple[str, list[tuple[int, str]]]:
    """Return the leading comments of a file, and the next `line_count` lines with their 1-based line numbers.

    With `has_header`, a line such as `#CHROM` is the header and not a comment.
    """
    comment_pattern = re.compile(_PREAMBLE_PATTERN if has_header else f"#|{_PREAMBLE_PATTERN}")
    comments = []
    numbered_lines = []
    with translate_read_errors(path), open_text(path) as stream:
        for line_number, line in enumerate(stream, 1):
            if comment_pattern.match(line):
                comments.append(line)
            else:
                numbered_lines.append((line_number, line))
            if len(numbered_lines) == line_count:
                break
    return "".join(comments), numbered_lines


@dataclass(frozen=True)
class RowFilter:
    """A predicate on a few columns. The other columns are converted to pandas only for the rows that it selects."""

    columns: list[str]
    predicate: Callable[[pd.DataFrame], pd.Series]


class Table:
    """A delimited text file, optionally compressed, whose delimiter and header are detected on construction.

    `column_names` names the leading columns of a file without a header. `allow_empty` permits a header without rows.
    Data frames that are read from a table are indexed by row number, where 1 is the first row below the header.
    """

    def __init__(self, path: Path, *, allow_empty: bool = False, column_names: Sequence[str] | None = None) -> None:
        self.path = path
        self._has_header = column_names is None
        self.comments, numbered_lines = read_first_lines(path, 2, has_header=self._has_header)
        if self._has_header:
            numbered_lines = _read_header_lines(path, numbered_lines)
        self._is_empty = column_names is None and len(numbered_lines) == 1
        if not numbered_lines or (self._is_empty and not allow_empty):
            raise InputFileError(path, "the table is empty. It requires a header and at least one row.")
        first_line_number, first_line = numbered_lines[0]
        self._delimiter = _detect_delimiter(first_line)
        first_fields = self._split_line(first_line)
        if column_names is None:
            self._header_line_number = first_line_number
            _, first_row_line = numbered_lines[-1]
            self.first_row = self._split_line(first_row_line)
            field_names = [first_fields[0].removeprefix("#"), *first_fields[1:]]
            # R's write.table omits the column of row names from the header.
            if len(self.first_row) == len(field_names) + 1 and self.first_row[-1]:
                field_names.insert(0, "")
        else:
            self._header_line_number = first_line_number - 1
            self.first_row = first_fields
            field_names = list(column_names[: len(first_fields)])
            field_names += [""] * (len(first_fields) - len(field_names))
        self._field_names = field_names
        self.columns = [name for name in field_names if name]

    def _split_line(self, line: str) -> list[str]:
        if self._delimiter == " ":
            line = line.strip()
        try:
            fields = next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputFileError(
                self.path, f"the file is not a table ({error}). Save it as tab-separated text."
            ) from None
        return [field.strip() for field in fields]

    def find_column(self, *names: str) -> str | None:
        """Return the column that matches the earliest of `names`, or None. Case is ignored if no match is exact."""
        for name in names:
            matches = [column for column in self.columns if column == name]
            if not matches:
                matches = [column for column in self.columns if column.lower() == name.lower()]
            if len(matches) > 1:
                raise InputFileError(self.path, f"{len(matches)} columns are named '{name}'. Rename all but one.")
            if matches:
                return matches[0]
        return None

    def require_column(self, *names: str) -> str:
        """Return the result of `find_column`, or raise `InputFileError` if no column matches."""
        column = self.find_column(*names)
        if column is None:
            suggestion = suggest_name(names[0], self.columns)
            raise InputFileError(
                self.path, f"the header (line {self._header_line_number}) has no column '{names[0]}'. {suggestion}"
            )
        return column

    def read_columns(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return all rows of `columns` (by default, of every named column) as text."""
        if self._is_empty:
            return pd.DataFrame(columns=columns, dtype="str")
        return pd.concat(self.iterate_batches(columns))

    def iterate_batches(
        self, columns: Sequence[str] | None = None, *, row_filter: RowFilter | None = None, text: bytes | None = None
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows of `columns` in batches of bounded size, with values stripped and blank rows omitted.

        `text` is a subset of the table's rows, without the header, that is parsed instead of the file.
        """
        column_names = [self.require_column(name) for name in dict.fromkeys(columns or self.columns)]
        field_indices = [self._field_names.index(name) for name in column_names]
        first_row_number = 1
        with translate_read_errors(self.path):
            record_batches = self._iterate_record_batches(field_indices, text)
            for unnamed_batch in log_progress(record_batches, f"Reading batches of {self.path.name}"):
                batch = unnamed_batch.rename_columns(column_names)
                row_numbers = first_row_number + np.arange(len(batch))
                if row_filter:
                    filter_frame = _convert_to_frame(batch.select(row_filter.columns), row_numbers)
                    is_selected = row_filter.predicate(filter_frame)
                    row_numbers = is_selected.index[is_selected].to_numpy()
                    batch = batch.take(row_numbers - first_row_number)
                first_row_number += len(unnamed_batch)
                yield _convert_to_frame(batch, row_numbers)

    def _iterate_record_batches(self, field_indices: list[int], text: bytes | None) -> Iterator[pa.RecordBatch]:
        """Yield the fields at `field_indices` as Arrow strings, from `text` or else from the file."""
        invalid_rows: list[pyarrow.csv.InvalidRow] = []

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(" " + _DELIMITERS):
                return "skip"
            invalid_rows.append(row)
            return "error"

        # The header's names can be blank or duplicated, so Arrow identifies fields by their indices.
        field_count = len(self._field_names)
        selected_labels = [str(index) for index in field_indices]
        read_options = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BATCH_BYTES,
            skip_rows=self._header_line_number if text is None else 0,
            column_names=[str(index) for index in range(field_count)],
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(selected_labels, pa.string()), include_columns=selected_labels
        )
        with open_utf8(self.path) if text is None else io.BytesIO(text) as stream:
            # Columns that are aligned with spaces have a variable count of delimiters between them.
            content = io.BytesIO(_collapse_whitespace(stream.read())) if self._delimiter == " " else stream
            source = QuoteCheckingReader(content, self.path, delimiter=self._delimiter, field_count=field_count)
            try:
                yield from pyarrow.csv.open_csv(source, read_options, parse_options, convert_options)
            except pa.ArrowInvalid as error:
                problem = str(error)
                if invalid_rows:
                    row = invalid_rows[0]
                    problem = (
                        f"the row starting {row.text[:40]!r} has {row.actual_columns} fields "
                        f"where the first has {field_count}"
                    )
                    problem += ", perhaps because of an unclosed quotation mark" if row.text.count('"') % 2 else ""
                raise InputFileError(
                    self.path, f"{problem}. Save the table as UTF-8, with one field for each column."
                ) from None

    def create_value_error(self, values: pd.Series, is_invalid: np.ndarray, problem: str) -> InputError:
        """Return an error that gives the column, row and text of the first invalid value, followed by `problem`."""
        first_invalid = values[is_invalid].iloc[:1]
        other_count = is_invalid.sum() - 1
        location = f"column '{values.name}', row {first_invalid.index[0]}"
        if other_count > 0:
            location += f" (and {other_count:,} more)"
        return InputFileError(self.path, f"{location}: {first_invalid.item()!r} {problem}")

    @functools.cached_property
    def _decimal_mark(self) -> DecimalMark | None:
        """The mark of the numbers in the first rows, in any column, if they agree on one."""
        _, numbered_lines = read_first_lines(self.path, _DECIMAL_MARK_SAMPLE_LINES, has_header=self._has_header)
        lines = [line for line_number, line in numbered_lines if line_number > self._header_line_number]
        values = itertools.chain.from_iterable(map(self._split_line, lines))
        return infer_decimal_mark(itertools.islice(values, _DECIMAL_MARK_SAMPLE_VALUES))

    def _normalise_numbers(self, values: pd.Series) -> pd.Series:
        """Rewrite numbers as `1234.5`. A number whose notation is ambiguous stays invalid."""
        values = remove_group_spaces(values)
        has_commas = values.str.contains(r"[0-9],[0-9]").any()
        # Spreadsheets use the semicolon as the delimiter in exactly the locales where the comma is the decimal mark.
        if self._delimiter == ";":
            mark = self._decimal_mark or infer_decimal_mark(values)
            if mark is None and not has_commas:
                return values.mask(has_digit_groups(values, "."), "?")
            return convert_to_decimal_points(values, mark or DecimalMark.COMMA)
        # Elsewhere a comma may separate a list, so it makes a number only in a file whose numbers agree on one mark.
        if has_commas and self._decimal_mark:
            return convert_to_decimal_points(values, self._decimal_mark)
        return values

    def is_numeric(self, values: pd.Series) -> np.ndarray:
        """Return whether each text value is a number in decimal or scientific notation."""
        is_number = self._normalise_numbers(values).str.fullmatch(FLOAT_PATTERN) | values.str.fullmatch(FLOAT_PATTERN)
        return is_number.to_numpy()

    def parse_floats(self, values: pd.Series) -> np.ndarray:
        """Return text values as finite floats, with NaN for missing values. Raise `InputFileError` for other text."""
        self._validate_no_thousands_points(values)
        # Columns of plain finite numbers need no pattern matching.
        if self._delimiter != ";":
            with suppress(pa.ArrowInvalid):
                floats = _cast_to_floats(values)
                if np.isfinite(floats).all():
                    return floats
        is_absent = is_missing(values)
        normalised_values = values.mask(is_absent)
        try:
            if self._delimiter == ";" or values.str.contains(r"[^0-9A-Za-z.+-]").any():
                normalised_values = self._normalise_numbers(values).mask(is_absent)
            floats = _cast_to_floats(normalised_values)
            is_invalid = np.isinf(floats)
        except pa.ArrowInvalid:
            is_invalid = ~normalised_values.str.fullmatch(FLOAT_PATTERN, na=True).to_numpy()
        if is_invalid.any():
            problem = "is not a number. Use the format 1234.5, or NA for a missing value."
            if re.fullmatch(r"[+-]?[0-9.,]+", values[is_invalid].iloc[0]):
                problem = f"is not a number under one decimal mark for the whole file. {_NUMBER_REMEDY}"
            raise self.create_value_error(values, is_invalid, problem)
        return floats

    def _validate_no_thousands_points(self, values: pd.Series) -> None:
        """Refuse `1.086` among decimal commas, unless the delimiter confirms that the point groups thousands."""
        if self._delimiter in ",;" or not values[:_DECIMAL_MARK_SAMPLE_LINES].str.contains(r"\.[0-9]{3}$").any():
            return
        if self._decimal_mark is DecimalMark.COMMA and not values.str.contains(",").any():
            is_ambiguous = has_digit_groups(values, ".").to_numpy()
            if is_ambiguous.any():
                problem = f"may have a thousands separator, as other columns have decimal commas. {_NUMBER_REMEDY}"
                raise self.create_value_error(values, is_ambiguous, problem)

    def is_date(self, values: pd.Series) -> np.ndarray:
        """Return whether each text value has the form of a date, with or without a time."""
        return values.str.fullmatch(DATE_PATTERN).to_numpy()

    def parse_dates(self, values: pd.Series) -> np.ndarray:
        """Return dates of one format as days since 1970-01-01, with NaN for missing values."""
        days, *other_readings = parse_day_counts(values)
        is_invalid = np.isnan(days) & ~is_missing(values)
        if is_invalid.any():
            raise self.create_value_error(
                values, is_invalid, "is not a date like the others. Use the format 2015-10-03."
            )
        if other_readings:
            is_ambiguous = np.nan_to_num(days - other_readings[0]) != 0
            problem = "may start with the day or with the month. Use the format 2015-10-03."
            raise self.create_value_error(values, is_ambiguous, problem)
        return days

    def parse_positions(self, values: pd.Series) -> np.ndarray:
        """Return text values as integers in [0, 2**31). Raise `InputFileError` for any other value."""
        floats = self.parse_floats(values)
        is_valid = (floats >= 0) & (floats < _POSITION_LIMIT) & (floats == np.floor(floats))
        if not is_valid.all():
            raise self.create_value_error(
                values, ~is_valid, f"is not a position. Use an integer from 0 to {_POSITION_LIMIT - 1}."
            )
        return floats.astype(np.int64)

    def require_nonblank(self, values: pd.Series) -> pd.Series:
        """Return `values`, or raise `InputFileError` if any is blank."""
        is_blank = (values == "").to_numpy()
        if is_blank.any():
            raise self.create_value_error(values, is_blank, "is blank. Provide a value, or remove the row.")
        return values


def open_table(path: Path, default_names: Sequence[str], header_pattern: str) -> Table:
    """Open a table whose header is optional.

    The first line is the header if it matches `header_pattern`, even after a `#`. Otherwise the leading columns are
    named `default_names`.
    """
    _, numbered_lines = read_first_lines(path, 2)
    candidates = numbered_lines[:1] + _read_header_lines(path, numbered_lines)[:1]
    has_header = any(re.search(header_pattern, line, re.IGNORECASE) for _, line in candidates)
    return Table(path, column_names=None if has_header else default_names)


def _read_header_lines(path: Path, first_lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Return the header and the first row, below any title rows. `first_lines` are the file's first two."""
    if len(first_lines) < 2 or not _is_title(*first_lines):
        return first_lines
    _, numbered_lines = read_first_lines(path, _MAX_TITLE_LINES + 2)
    for index, line_pair in enumerate(itertools.pairwise(numbered_lines)):
        if not _is_title(*line_pair) and _count_values(line_pair[0][1]) > 1:
            return numbered_lines[index : index + 2]
    return first_lines


def _is_title(numbered_line: tuple[int, str], next_numbered_line: tuple[int, str]) -> bool:
    """Return whether a line is a single value, or is much shorter than the next and precedes a blank row."""
    line_number, line = numbered_line
    next_line_number, next_line = next_numbered_line
    precedes_blank_row = next_line_number > line_number + 1
    # The header of a data frame with one column and unnamed row labels has a single value too.
    if line.startswith((*_DELIMITERS, '""', "#")):
        return False
    # A space-delimited header has as many words as its rows.
    if _detect_delimiter(line) == " " and "\t" not in next_line and len(line.split()) == len(next_line.split()) > 1:
        return False
    value_count = _count_values(line)
    if value_count == 1:
        is_padded = line.rstrip("\r\n").endswith(tuple(_DELIMITERS))
        return is_padded or precedes_blank_row or _count_values(next_line) != 2
    return precedes_blank_row and value_count < _count_values(next_line) - 1


def _count_values(line: str) -> int:
    """Count the non-blank fields. Spaces separate nothing here, because a title has words."""
    delimiter = _detect_delimiter(line)
    if delimiter == " ":
        return 1
    return sum(bool(field.strip()) for field in re.sub(r'"[^"]*"', "x", line).split(delimiter))


def _detect_delimiter(line: str) -> str:
    """Return a tab if `line` has one, else the more frequent of comma and semicolon, else a space."""
    if "\t" in line:
        return "\t"
    delimiter = max(_DELIMITERS, key=line.count)
    return delimiter if delimiter in line else " "


def _convert_to_frame(batch: pa.RecordBatch, row_numbers: np.ndarray) -> pd.DataFrame:
    """Return `batch` as a data frame indexed by `row_numbers`, with values stripped and blank rows omitted."""
    stripped_columns = [pc.utf8_trim_whitespace(column) for column in batch.columns]
    frame = pa.table(stripped_columns, names=batch.column_names).to_pandas()
    frame.index = pd.Index(row_numbers)
    # One column without blanks rules out blank rows, and is cheaper to test than all columns.
    if (frame.iloc[:, 0] != "").all():
        return frame
    return frame[(frame != "").any(axis=1)]


def _collapse_whitespace(text: bytes) -> bytes:
    """Strip each line, and replace each run of spaces and tabs with one space."""
    return re.sub(rb"(?m)^[ \t]+|[ \t]+(?=\r?$)|(?<= )[ \t]+", b"", text.replace(b"\t", b" "))


def _cast_to_floats(values: pd.Series) -> np.ndarray:
    return pc.cast(pa.array(values), pa.float64()).to_numpy(zero_copy_only=False)

"""Users' files as UTF-8 text, whatever their compression and encoding. A workbook becomes tab-separated text."""

import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

import chardet
import pandas as pd
from isal import isal_zlib
from xopen import xopen

from raremap.errors import InputFileError

READ_ERRORS = (OSError, EOFError, cast(type[Exception], isal_zlib.error))
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_ENCODING_SAMPLE_BYTES = 1 << 21
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions of opening, decompressing and decoding `path` into `InputFileError`."""
    try:
        yield
    except FileNotFoundError:
        raise InputFileError(path, "there is no such file. Check the path.") from None
    except UnicodeError:
        raise InputFileError(
            path, "the file is not UTF-8 text. Save it as 'CSV UTF-8' or as tab-separated UTF-8."
        ) from None
    except READ_ERRORS as error:
        raise InputFileError(path, f"reading failed ({error}). If the file is truncated, copy it again.") from None


def open_text(path: Path) -> TextIO:
    """Open a file as text, without any byte order mark."""
    return io.TextIOWrapper(open_utf8(path), encoding="utf-8-sig")


def open_utf8(path: Path) -> BinaryIO:
    """Open a file as UTF-8 bytes. Only UTF-8 is streamed, because spreadsheets write the other forms."""
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        return io.BytesIO(_convert_workbook(path, path.stat().st_ctime_ns))
    with xopen(path, "rb", threads=0) as stream:
        sample = stream.read(_ENCODING_SAMPLE_BYTES)
        encoding = chardet.detect(sample, max_bytes=_ENCODING_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
        # A binary file has no encoding. Reading it as UTF-8 gives the error.
        if encoding is not None and not encoding.lower().startswith("utf-8"):
            return io.BytesIO((sample + stream.read()).decode(encoding).encode())
    return xopen(path, "rb", threads=0)


@functools.lru_cache(maxsize=1)
def _convert_workbook(path: Path, _change_time: int) -> bytes:
    """Return the first sheet as tab-separated text. A table opens its file several times, hence the cache."""
    from python_calamine import CalamineError

    try:
        sheet = pd.read_excel(path, engine="calamine", header=None, dtype=str, na_filter=False)
    except CalamineError as error:
        raise InputFileError(path, f"the file is not a readable workbook ({error}). Save it again.") from None
    return sheet.to_csv(sep="\t", header=False, index=False).encode()

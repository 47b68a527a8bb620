"""Detection of a stray quotation mark, which makes a CSV parser read the following rows as one value."""

import io
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np

from raremap.errors import InputFileError


class QuoteCheckingReader(io.RawIOBase):
    """Passes a table's bytes through, and raises `InputFileError` if a quoted value is left open at the end of a row.

    A value may span lines, as a spreadsheet's notes do. It is unclosed if its line and the next are both complete rows.
    """

    def __init__(self, stream: BinaryIO, path: Path, *, delimiter: str, field_count: int) -> None:
        self._stream = stream
        self._path = path
        self._delimiter = delimiter.encode()
        self._field_count = field_count
        self._unchecked_tail = b""
        quoted_text = rb'"(?:[^"]|"")*+'
        field = rb'(?:%b"[^%b]*+|[^"%b][^%b]*+|)' % (quoted_text, *[self._delimiter] * 3)
        self._open_line_pattern = re.compile(rb"(?:%b%b)*+%b" % (field, self._delimiter, quoted_text))

    def readable(self) -> bool:
        """Return True, as `RawIOBase` requires."""
        return True

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes. A line is checked once the line after it is complete."""
        block = self._stream.read(size)
        if b'"' in block or b'"' in self._unchecked_tail:
            self._check_lines(self._unchecked_tail + (block or b"\n"))
        elif (line_end := max(block.rfind(b"\n"), block.rfind(b"\r"))) >= 0:
            self._unchecked_tail = block[line_end + 1 :]
        else:
            self._unchecked_tail += block
        return block

    def _check_lines(self, text: bytes) -> None:
        characters = np.frombuffer(text, np.uint8)
        breaks = np.flatnonzero((characters == ord("\n")) | (characters == ord("\r")))
        starts = np.concatenate([[0], breaks + 1])[:-1]
        is_nonempty = breaks > starts
        starts = starts[is_nonempty]
        ends = breaks[is_nonempty]
        self._unchecked_tail = text[starts[-1] :] if len(starts) else text
        quote_offsets = np.flatnonzero(characters == ord('"'))
        quote_counts = quote_offsets.searchsorted(ends) - quote_offsets.searchsorted(starts)
        for line_index in np.flatnonzero(quote_counts[:-1] % 2):
            line = text[starts[line_index] : ends[line_index]]
            next_line = text[starts[line_index + 1] : ends[line_index + 1]]
            delimiter_count = min(line.count(self._delimiter), next_line.count(self._delimiter))
            if delimiter_count >= self._field_count - 1 and self._open_line_pattern.fullmatch(line):
                raise InputFileError(
                    self._path,
                    f"the row starting {line[:40].decode(errors='replace')!r} opens a quotation mark and does not "
                    "close it, which would hide the following rows. Close or remove it.",
                )

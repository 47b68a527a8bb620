"""The errors that users see as one line each, without a traceback."""

import difflib
import errno
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BAD_INPUT_EXIT = 2
OUT_OF_MEMORY_EXIT = 137
"""The status of a task that the kernel killed, which Nextflow retries with more memory."""

_SIGNAL_EXIT_OFFSET = 128
_MAX_LISTED_NAMES = 12
# PyTorch, htslib and pgenlib report these conditions only in the text of another exception.
_OUT_OF_MEMORY_PATTERN = re.compile("out of memory|allocate memory|bad_alloc", re.IGNORECASE)
_DISK_FULL_PATTERN = re.compile("no space left on device|disk quota exceeded", re.IGNORECASE)


class InputError(Exception):
    """Input that cannot be used. The message names the file or parameter, the value and the remedy."""


class InputFileError(InputError):
    """An input file that cannot be used. The message is `{path}: {problem}`."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}")
        self.path = path
        self.problem = problem

    def __reduce__(self) -> tuple[Any, ...]:
        # Worker processes pickle their exceptions. By default that calls the constructor with the message alone.
        return InputFileError, (self.path, self.problem)


class StaleIndexError(InputFileError):
    """An indexed file that has no valid record at an offset that its index gives."""

    def __init__(self, path: Path, *, index_path: Path | None = None, contig: str | None = None) -> None:
        location = f"the offset that {index_path or 'its index'} gives"
        if contig is not None:
            location += f" for contig {contig}"
        super().__init__(
            path, f"no valid record at {location}. The file is corrupt or the index is out of date. Rebuild the index."
        )


class RunError(Exception):
    """A failure of the machine, not of the input. The message names the step, the cause and the remedy."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Interrupted(BaseException):
    """A termination signal arrived. As with `KeyboardInterrupt`, `except Exception` does not catch it."""

    def __init__(self, signal_number: signal.Signals) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.step: str | None = None


class ErrorCollector:
    """An accumulator of input errors, so that one run reports all of them."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record and suppress an `InputError` that the block raises."""
        try:
            yield
        except InputError as error:
            self.messages += str(error).splitlines()

    def raise_errors(self) -> None:
        """Raise one `InputError` with a line for each distinct message, if any was recorded."""
        if self.messages:
            raise InputError("\n".join(dict.fromkeys(self.messages)))


def format_values(values: Iterable[object], max_count: int = 5) -> str:
    """Return the first `max_count` values, quoted and comma-separated, followed by the count of the others."""
    quoted_values = [repr(str(value)) for value in values]
    text = ", ".join(quoted_values[:max_count])
    omitted_count = len(quoted_values) - max_count
    if omitted_count > 0:
        text += f" and {omitted_count:,} more"
    return text


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that offers the valid name most similar to `name`, or lists them if none is similar."""
    names_by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(name.lower(), names_by_lowercase, n=1)
    if matches:
        return f"Did you mean '{names_by_lowercase[matches[0]]}'?"
    return f"Choose from {format_values(names_by_lowercase.values(), _MAX_LISTED_NAMES)}."


def describe_exception(error: Exception) -> str:
    """Return the exception's type and message on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())


@contextmanager
def translate_failures(step: str) -> Iterator[None]:
    """Convert exhausted memory and file system errors into a `RunError` that names `step`."""
    try:
        yield
    except Interrupted as interruption:
        interruption.step = interruption.step or step
        raise
    except InputError, RunError:
        raise
    except Exception as error:
        detail = " ".join(str(error).split())
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY_PATTERN.search(detail):
            remedy = "Lower 'max_cpus' or 'genes_per_shard', or allow more memory."
            message = f"step '{step}': out of memory ({detail or 'MemoryError'}). {remedy}"
            raise RunError(message, OUT_OF_MEMORY_EXIT) from None
        if _DISK_FULL_PATTERN.search(detail):
            remedy = "Free space, or put 'outdir' and the work directory on a larger disk."
            raise RunError(f"step '{step}': the disk is full ({detail}). {remedy}") from None
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EPIPE):
            remedy = "Check the permissions and limits of that file system, or choose another 'outdir'."
            raise RunError(f"step '{step}': {detail}. {remedy}") from None
        raise


@contextmanager
def exit_on_error(original_paths: Mapping[str, str] | None = None) -> Iterator[None]:
    """End a command with a message in place of a traceback. `original_paths` maps staged paths to the user's."""
    try:
        yield
    except InputError as error:
        _print_error(_restore_paths(str(error), original_paths or {}))
        sys.exit(BAD_INPUT_EXIT)
    except RunError as error:
        _print_error(str(error))
        sys.exit(error.exit_status)
    except Interrupted as interruption:
        location = f"step '{interruption.step}': " if interruption.step else ""
        cause = f"interrupted by {interruption.signal_number.name}"
        _print_error(f"{location}{cause}. Temporary files were removed. Run the command again to get its results.")
        sys.exit(_SIGNAL_EXIT_OFFSET + interruption.signal_number)


def _restore_paths(message: str, original_paths: Mapping[str, str]) -> str:
    """Replace each staged path in `message` by the user's path, trying longer paths before their prefixes."""
    if not original_paths:
        return message
    staged_paths = sorted(original_paths, key=len, reverse=True)
    alternatives = "|".join(map(re.escape, staged_paths))
    return re.sub(rf"(?<![\w/])({alternatives})", lambda match: original_paths[match[0]], message)


def _print_error(message: str) -> None:
    for line in message.splitlines():
        print(f"error: {line}", file=sys.stderr)

"""Progress messages for loops that can run for hours."""

import logging
import time
from collections.abc import Iterable, Iterator, Sized

_LOGGER = logging.getLogger(__name__)
_INTERVAL_SECONDS = 60.0


def log_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, and log the count of finished items at INFO level, at most once a minute."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    total_text = "" if total is None else f" of {total:,}"
    next_log_time = time.monotonic() + _INTERVAL_SECONDS
    for finished_count, item in enumerate(items, 1):
        yield item
        if time.monotonic() >= next_log_time:
            _LOGGER.info("%s: %s%s finished", description, f"{finished_count:,}", total_text)
            next_log_time = time.monotonic() + _INTERVAL_SECONDS


def configure_logging(level: int) -> None:
    """Write raremap's messages of at least `level` to standard error, with a timestamp."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("raremap").setLevel(level)

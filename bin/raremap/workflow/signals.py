"""Conversion of termination signals into an exception, so that cleanup code runs."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from raremap.errors import Interrupted

TERMINATION_SIGNALS = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGALRM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGXCPU,
)


@contextmanager
def raise_on_signals() -> Iterator[None]:
    """Raise `Interrupted` on the first termination signal. Later ones are dropped, so that cleanup can finish."""
    is_interrupted = False

    def raise_once(signal_number: int, _frame: FrameType | None) -> None:
        nonlocal is_interrupted
        if not is_interrupted:
            is_interrupted = True
            raise Interrupted(signal.Signals(signal_number))

    with _install_handler(raise_once):
        yield


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver termination signals only when the block ends."""
    pending_signals: list[int] = []
    try:
        with _install_handler(lambda signal_number, _frame: pending_signals.append(signal_number)):
            yield
    finally:
        for signal_number in pending_signals:
            signal.raise_signal(signal_number)


@contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Handle each termination signal that is not ignored, as SIGHUP is under `nohup`. Only the main thread can."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                previous_handlers[signal_number] = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)

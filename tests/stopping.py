"""Checking that long work looks for signals."""

import contextlib
import signal

import pytest


@contextlib.contextmanager
def stopped_midway():
    """The block must take the processor for over 0.2 s, and end in KeyboardInterrupt."""
    calls = []

    def stop(*_):
        # Signals that wait are merged, so work that never looked would cause just one call.
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.03, 0.03)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)

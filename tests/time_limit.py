"""Making a test fail where it would otherwise hang."""

import contextlib
import signal

import pytest


@contextlib.contextmanager
def time_limit(seconds=60):
    """In processor time, so that a busy machine fails nothing. Compiled loops poll for signals."""

    def stop(*_):
        pytest.fail(f"did not end within {seconds} s")

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)

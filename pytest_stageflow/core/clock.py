"""The real clock, for timeouts and latencies, whatever a test has done to `time`."""

import time
from collections.abc import Callable


class _Real:
    # freezegun replaces this in every module's globals, but does not look inside classes.
    # This module is imported with the plugin, before any fixture can freeze the clock.
    # Some releases of time-machine stop `time.monotonic` itself, under any name.
    perf_counter = time.perf_counter


def monotonic() -> float:
    return _Real.perf_counter()


def countdown(seconds: float, seconds_waited: Callable[[], float]) -> Callable[[], float]:
    """Start a time limit, which tells what is left of it. Waiting for a slot uses none up."""
    end = monotonic() - seconds_waited() + seconds
    return lambda: end + seconds_waited() - monotonic()

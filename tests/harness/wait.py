"""Waiting for a condition, with a deadline that a busy machine can meet."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

DEADLINE_S = 60.0


def wait_for(what: str, probe: Callable[[], T | None], deadline_s: float = DEADLINE_S) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    end = time.monotonic() + deadline_s
    while not (result := probe()):
        if time.monotonic() > end:
            raise TimeoutError(f"waited {deadline_s:g} s for {what}")
        time.sleep(0.03)
    return result

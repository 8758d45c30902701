"""Waiting for a condition, with a deadline that a busy machine can meet."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")

DEADLINE_S = 60.0


def wait_for(what: str, probe: Callable[[], T | None], deadline_s: float = DEADLINE_S, pause_s: float = 0.03) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    end = time.monotonic() + deadline_s
    while not (result := probe()):
        if time.monotonic() > end:
            raise TimeoutError(f"waited {deadline_s:g} s for {what}")
        time.sleep(pause_s)
    return result


def poll(what: str, probe: Callable[[], T | None]) -> T:
    """`wait_for` with a costly probe, such as a command, which would otherwise keep a core busy."""
    return wait_for(what, probe, pause_s=0.3)


def finish(what: str, work: Callable[[], object], deadline_s: float = DEADLINE_S) -> None:
    """Runs `work`, and fails if it does not end. pytest's time-out is a signal, which cannot interrupt a C library."""
    done: Future[object] = Future()

    def run() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    # The thread keeps a client that hangs alive, and so from hanging again when it is freed.
    threading.Thread(target=run, daemon=True).start()
    if not wait([done], deadline_s).done:
        raise TimeoutError(f"waited {deadline_s:g} s for {what}")
    done.result()

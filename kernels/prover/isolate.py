"""Runs work in child processes, under limits of CPU time: a busy machine makes a proof slower, never different."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_FORK = multiprocessing.get_context("fork")


def limited(work: Callable[[], Result | None], cpu_seconds: float) -> Result | None:
    """The result of `work`, or None if it used up its time or crashed."""
    receiver, sender = _FORK.Pipe(duplex=False)

    def child() -> None:
        # The default action of this timer's signal ends the process, even inside a solver.
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        sender.send(work())

    process = _FORK.Process(target=child)
    process.start()
    sender.close()
    try:
        result: Result = receiver.recv()
    except EOFError:
        return None
    else:
        return result
    finally:
        receiver.close()
        process.join()


_work: Callable[[int], object]


def _adopt(work: Callable[[int], object]) -> None:
    global _work
    _work = work


def _run(index: int) -> object:
    return _work(index)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> Iterator[Result]:
    """Like `map`. The workers are forks, so only results need to be picklable."""
    listed = list(items)
    pool = ProcessPoolExecutor(jobs, _FORK, _adopt, (lambda index: work(listed[index]),))
    try:
        yield from pool.map(_run, range(len(listed)))  # type: ignore[misc]
    finally:
        pool.shutdown(cancel_futures=True)

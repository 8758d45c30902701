"""A wrong wall clock for one broker, by libfaketime. Its monotonic clock stays right, unless asked."""

import subprocess
from functools import cache

from harness.broker import Broker
from harness.wait import wait_for

HOUR_S = 3600
DAY_S = 24 * HOUR_S
YEAR_S = 365 * DAY_S


@cache
def library() -> str:
    """A killed process leaves a semaphore named after its id, and `faketime` fails if it gets that id again."""
    command = ["faketime", "-m", "now", "printenv", "LD_PRELOAD"]
    return wait_for(
        "faketime", lambda: subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    ).strip()


class Clock:
    """Counts from the broker's next start, and may be set while it runs."""

    def __init__(self, broker: Broker, error_s: int = 0, monotonic_too: bool = False) -> None:
        self._file = broker.working_directory.parent / "clock"
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self.set(error_s)
        broker.environment |= {
            "LD_PRELOAD": library(),
            "FAKETIME_TIMESTAMP_FILE": str(self._file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": str(int(not monotonic_too)),
            "NO_FAKE_STAT": "1",
        }

    def set(self, error_s: int) -> None:
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{error_s:+d}\n")
        draft.replace(self._file)

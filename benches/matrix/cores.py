"""Who has used the machine's cores, from Linux's /proc."""

import os
from contextlib import suppress
from pathlib import Path

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
#: The programs that a row starts, by their first argument.
PROGRAMS = {"serve": "the broker", "server": "MinIO", "s3-model": "the model", "bench": "the load"}


def _stat(pid: int) -> list[str]:
    """The fields after the process's name, which may hold spaces."""
    return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()


def process_cpu_s(pid: int) -> float:
    return sum(map(int, _stat(pid)[11:13])) / TICKS_PER_S


def used_s() -> dict[str, float]:
    """The seconds so far for which the cores were idle, and those of each program that this process is running."""
    idle, waiting_for_disk = Path("/proc/stat").read_text().split()[4:6]
    used = {"idle": (int(idle) + int(waiting_for_disk)) / TICKS_PER_S}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        # A process may end at any moment.
        with suppress(FileNotFoundError, ProcessLookupError, IndexError):
            if int(_stat(pid)[1]) == os.getpid():
                used[PROGRAMS[Path(f"/proc/{pid}/cmdline").read_text().split("\0")[1]]] = process_cpu_s(pid)
    return used

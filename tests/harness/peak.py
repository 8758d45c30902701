"""The most memory that a process ever has. It needs Linux: the figure that `wait4` gives counts the parent's too."""

import re
import subprocess
import time
from pathlib import Path


def peak_resident_bytes(process: subprocess.Popen[bytes], deadline_s: float, with_code: bool = True) -> int:
    """Waits for the process to end. The code of a debug build takes three times the memory of a release's."""
    peak, code, deadline = 0, 0, time.monotonic() + deadline_s
    while process.poll() is None:
        if time.monotonic() > deadline:
            process.kill()
            raise TimeoutError(f"waited {deadline_s:g} s for {process.args!r} to end")
        status = Path(f"/proc/{process.pid}/status").read_text()
        if found := re.search(r"VmHWM:\s*(\d+) kB.*RssFile:\s*(\d+) kB", status, re.DOTALL):
            peak, code = int(found[1]) << 10, max(code, int(found[2]) << 10)
        time.sleep(0.005)
    assert peak > 0, "the process ended before it could be measured"
    return peak if with_code else peak - code

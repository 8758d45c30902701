"""Runs a command on a terminal, where it asks before it destroys anything."""

import os
import pty
import subprocess
from collections.abc import Sequence

from harness.broker import Outcome, Sakia, _environment
from harness.wait import DEADLINE_S

QUESTION = "Go on? [y/N]"


def on_a_terminal(sakia: Sakia, arguments: Sequence[str], typed: bytes) -> Outcome:
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, typed)
        command = [str(sakia.binary), *arguments]
        done = subprocess.run(
            command, stdin=terminal, stdout=subprocess.PIPE, stderr=terminal, env=_environment({}), timeout=DEADLINE_S
        )
        os.write(terminal, b"\0")
        shown = b""
        while not shown.endswith(b"\0"):
            shown += os.read(keyboard, 4096)
        return Outcome(done.returncode, done.stdout, shown.decode())
    finally:
        os.close(keyboard)
        os.close(terminal)

"""The clients that tests/clients/install.sh installs, and those of them that run until they are killed."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[1] / "clients"
_INSTALLED = Path(__file__).parents[2] / "target/clients"


def installed(path: str) -> Path:
    """Skips the test if it is missing."""
    if not (_INSTALLED / path).exists():
        pytest.skip(f"target/clients/{path} is missing; tests/run --full installs it")
    return _INSTALLED / path


def java_client() -> str:
    """The class path of the Java client."""
    return os.environ.get("KAFKA_CLASSPATH") or str(installed("java/jars") / "*")


class Program:
    """A process that inherits only PATH. Each start has a new, empty working directory, and all share one log."""

    def __init__(self, directory: Path, command: Sequence[str | Path]) -> None:
        self._directory = directory
        self._command = command
        self.starts = 0
        self.start()

    def start(self) -> None:
        self.starts += 1
        home = self._directory / str(self.starts)
        home.mkdir(parents=True)
        with (self._directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=home,
                env={"PATH": os.environ["PATH"]},
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def log(self) -> str:
        return (self._directory / "log").read_text(errors="replace")

    def require_running(self) -> None:
        assert self.is_running, f"{self._directory.name} exited with {self._process.returncode}:\n{self.log[-10_000:]}"

    def close(self) -> None:
        """`kill -9`."""
        self._process.kill()
        self._process.wait()

"""`sakia export` as a process, and its files as pyarrow and DuckDB read them."""

import json
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from harness.broker import Outcome, Sakia, _environment
from harness.peak import peak_resident_bytes
from harness.stores import Directory, Store
from harness.wait import DEADLINE_S

_ORDER = ("topic", "partition", "offset")


class Exporter:
    """A run with `--json`. Of two buckets, the way to the target is that to both."""

    def __init__(self, sakia: Sakia, source: Store, target: Store, *flags: str, stderr: int | None = None) -> None:
        self._log = Path(tempfile.mkdtemp(dir=sakia.directory), "export.log")
        self._report = self._log.with_suffix(".json")
        with self._log.open("wb") as log, self._report.open("wb") as report:
            self._process = subprocess.Popen(
                [str(sakia.binary), "export", "--store", source.url, "--into", target.url, "--json", *flags],
                stdin=subprocess.DEVNULL,
                stdout=report,
                stderr=log if stderr is None else stderr,
                cwd=sakia.directory,
                env=_environment({"TERM": "xterm", **source.environment, **target.environment}),
            )

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def cpu_s(self) -> float:
        """By the clock that Linux gives each process, as `clock_getcpuclockid` would name it."""
        return time.clock_gettime(~self._process.pid << 3 | 2)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def send_signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def outcome(self) -> Outcome:
        outcome = Outcome(self._process.wait(DEADLINE_S), self._report.read_bytes(), self.log)
        assert "panicked at" not in outcome.stderr, outcome.stderr
        return outcome

    def report(self) -> Any:
        """Waits for it to succeed."""
        outcome = self.outcome()
        assert outcome.code == 0, outcome.stderr
        return json.loads(outcome.stdout)

    def peak_data_bytes(self, deadline_s: float = DEADLINE_S) -> int:
        return peak_resident_bytes(self._process, deadline_s, with_code=False)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def added(exporter: Exporter) -> int:
    return sum(topic["records"] for topic in exporter.report()["topics"])


def refusal(exporter: Exporter, code: int = 2) -> str:
    outcome = exporter.outcome()
    assert outcome.code == code, outcome.text
    return outcome.stderr


def files(target: Store) -> list[str]:
    return [key for key in target.keys() if key.endswith(".parquet")]  # noqa: SIM118


def rows(target: Store, *columns: str) -> list[tuple[Any, ...]]:
    """As pyarrow reads them, by topic, partition and offset. A bucket is read from a copy of all that it holds."""
    # Imported here, since it takes a good part of a second and most tests need none of it.
    import pyarrow.dataset

    with tempfile.TemporaryDirectory() as copy:
        if not isinstance(target, Directory):
            for key in target.keys():  # noqa: SIM118
                Path(copy, key).parent.mkdir(parents=True, exist_ok=True)
                Path(copy, key).write_bytes(target.read(key))
        dataset = pyarrow.dataset.dataset(target.url if isinstance(target, Directory) else copy, partitioning="hive")
        table = dataset.to_table(list({*_ORDER, *columns})).sort_by([(name, "ascending") for name in _ORDER])
    return list(zip(*(table[name].to_pylist() for name in columns), strict=True))


def duckdb() -> Any:
    """A connection that downloads nothing."""
    import duckdb

    return duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})

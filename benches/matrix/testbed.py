"""What a row of the matrix runs on."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benches.rig import Figure
from harness.broker import Broker, Sakia, Setting
from harness.stores import Bucket, Minio

MIB = 1 << 20
GIB = 1 << 30
TOPIC = "bench"
TIMEOUT_S = 300


@dataclass
class Context:
    """What every row is given: the options of the command, and a place for the measured costs."""

    binary: Path
    out: Path
    scale: float
    #: What the rows have measured for the sizing guide.
    costs: dict[str, float] = field(default_factory=dict)

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.scale))

    def seconds(self, full: float) -> float:
        return max(full * self.scale, min(full, 1))

    def duration(self, full_s: float) -> str:
        return f"{self.seconds(full_s) * 1000:.0f}ms"

    @property
    def tools(self) -> Path:
        return self.binary.with_name("bench-tools")


class Relay:
    """One of the servers of `bench-tools`, in front of a loopback address."""

    def __init__(self, context: Context, kind: str, upstream: str) -> None:
        command = [str(context.tools), kind, upstream.rsplit(":", 1)[1]]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.address = self._answer()

    def _answer(self) -> str:
        line = self._process.stdout and self._process.stdout.readline().strip()
        assert line, "bench-tools has ended"
        return str(line)

    def late_fraction(self) -> float:
        """Of the S3 model's requests, those for which MinIO itself took longer than the model says."""
        print(file=self._process.stdin)
        requests, late = map(int, self._answer().split())
        return late / requests

    def cpu_s(self) -> float:
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def stalled(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class Testbed(ExitStack):
    """A MinIO of its own, since MinIO frees the disk only minutes after a delete. Leaving the block removes it all."""

    def __init__(self, context: Context, modelled: bool = False) -> None:
        super().__init__()
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sakia-capacity-")))
            self.directory = directory
            minio = stack.enter_context(closing(Minio("minio", directory)))
            self._sakia = Sakia(context.binary, directory)
            self.bucket = Bucket.create(minio.address)
            if modelled:
                self.model = stack.enter_context(closing(Relay(context, "s3-model", minio.address)))
                self.bucket = self.bucket.through(self.model.address)
            self.enter_context(stack.pop_all())

    def broker(self, **settings: Setting) -> Broker:
        return self.enter_context(closing(Broker(self._sakia, self.bucket, **settings))).start()

    def store(self, **flags: Setting) -> Any:
        """The report of `sakia bench store`."""
        return self._bench(["store"], {"store": self.bucket.url, **flags})

    def load(self, *brokers: Broker, **flags: Setting) -> Any:
        """The one trial of `sakia bench`."""
        return self._bench([], {**_address_flags(brokers), **flags})["trials"][0]

    def fill(self, broker: Broker, size: int, **flags: Setting) -> Any:
        """Writes so many bytes to `TOPIC` as fast as they are taken, and reads none."""
        usual: dict[str, Setting] = {"rate": "max", "producers": 32, "warmup": "0s", "duration": "2m"}
        return self.load(broker, topic=TOPIC, keep=True, no_read=True, limit=size, **{**usual, **flags})

    def read(self, broker: Broker, filled: Any, **flags: Setting) -> Any:
        """The report of `sakia bench read`, which must find exactly what `fill` wrote."""
        report = self._bench(["read", TOPIC], {**_address_flags((broker,)), **flags})
        assert report["check"]["read"] == filled["records"], (report["check"], filled["records"])
        return report

    def late_requests(self) -> Figure:
        return Figure("requests for which MinIO was slower than the model", self.model.late_fraction() * 100, "%")

    def _bench(self, words: list[str], flags: dict[str, Setting]) -> Any:
        for name, value in flags.items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        outcome = self._sakia.run("bench", *words, "--json", environment=self.bucket.environment, deadline_s=TIMEOUT_S)
        assert outcome.code == 0, outcome.stderr
        return json.loads(outcome.stdout)


def _address_flags(brokers: tuple[Broker, ...]) -> dict[str, Setting]:
    return {"bootstrap": brokers[0].address, "metrics": ",".join(broker.http_address for broker in brokers)}


def cpu_s(broker: Broker) -> float:
    return broker.metric("process_cpu_seconds_total")


def peak_bytes(broker: Broker) -> float:
    peak = broker.metric("process_resident_memory_max_bytes")
    assert peak, "a broker reports its memory only on Linux"
    return peak

"""What a row of the matrix runs on."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benches.matrix import cores
from benches.rig import Figure
from harness.broker import Broker, Sakia, Setting
from harness.client import LATEST
from harness.storage import LATEST_TIERED
from harness.stores import ACCESS_KEY, REGION, SECRET_KEY, Bucket, Directory, Minio, Store
from harness.wait import wait_for

MIB = 1 << 20
GIB = 1 << 30
TOPIC = "bench"
TIMEOUT_S = 300
RECORD_BYTES = 1024
#: The default `--put-budget` on Amazon S3.
BUDGET = 10
#: A broker's defaults on S3 Express. It cannot tell that the model stands for that.
EXPRESS_BUDGET = 100
EXPRESS_CROSS_ZONE_BYTES = "30KiB"
EXPRESS_MODEL = ("--put-ms=6", "--put-ms-per-mib=10", "--get-ms=4", "--get-ms-per-mib=8")
#: The two places for the WAL, and the `express` of a testbed that has it there.
STORES = {"S3 alone": False, "WAL on Express": True}
#: On a disk, MinIO's sync alone can take longer than a PUT to S3 Express.
TMPFS = "/dev/shm"
TMPFS_BYTES = 4 * GIB


@dataclass
class Context:
    """What every row is given: the options of the command, and a place for the measured costs."""

    binary: Path
    out: Path
    scale: float
    #: The cluster that the row `import` copies from, in place of a Sakia of its own.
    import_from: str | None = None
    #: What the rows have measured for the sizing guide.
    costs: dict[str, float] = field(default_factory=dict)

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.scale))

    def seconds(self, full: float) -> float:
        return max(full * self.scale, min(full, 1))

    def duration(self, full_s: float) -> str:
        return f"{self.seconds(full_s) * 1000:.0f}ms"

    @property
    def default_interval(self) -> Setting:
        """Leaves `--tier-interval` at its default, except in a scaled run."""
        return None if self.scale == 1 else self.duration(60)

    def interval_after(self, load_s: float) -> Setting:
        """A `--tier-interval` that first comes due after a load of this length, so it only shortens the last wait."""
        return self.duration(load_s + 8)

    @property
    def tools(self) -> Path:
        return self.binary.with_name("bench-tools")


class Relay:
    """One of the servers of `bench-tools`, in front of a loopback address."""

    def __init__(self, context: Context, kind: str, upstream: str, *flags: str) -> None:
        command = [str(context.tools), kind, upstream.rsplit(":", 1)[1], *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self.address = self._answer()

    def _answer(self) -> str:
        line = self._process.stdout and self._process.stdout.readline().strip()
        assert line, "bench-tools has ended"
        return str(line)

    def late_fraction(self) -> float:
        """Of a model's requests, those for which MinIO itself took longer than the model says."""
        print(file=self._process.stdin)
        requests, late = map(int, self._answer().split())
        return late / requests

    def cpu_s(self) -> float:
        return cores.process_cpu_s(self._process.pid)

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
    """A store of its own, since MinIO frees the disk only minutes after a delete. Leaving the block removes it all.

    `put_ms` changes the S3 model's time for a PUT. With `express`, brokers keep their WAL on the Express model.
    `in_memory` keeps the store off the disk, if there is room.
    """

    def __init__(
        self,
        context: Context,
        modelled: bool = False,
        on_directory: bool = False,
        put_ms: int | None = None,
        express: bool = False,
        in_memory: bool = False,
    ) -> None:
        super().__init__()
        self._context = context
        self._wal_settings: dict[str, Setting] = {}
        self._wal_model: Relay | None = None
        #: The default `--put-budget` of the store that holds the WAL.
        self.budget = EXPRESS_BUDGET if express else BUDGET
        with ExitStack() as stack:
            parent = _tmpfs() if in_memory else None
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory("", "sakia-capacity-", parent)))
            self.sakia = Sakia(context.binary, self.directory)
            self.bucket: Store = Directory(self.directory / "store")
            if not on_directory:
                minio = stack.enter_context(closing(Minio("minio", self.directory)))
                self.bucket = Bucket.create(minio.address)
                if modelled:
                    flags = [f"--put-ms={put_ms}"] if put_ms else []
                    self.model = stack.enter_context(closing(Relay(context, "s3-model", minio.address, *flags)))
                    self.bucket = self.bucket.through(self.model.address)
            self._wal = self._express_bucket(stack) if express else self.bucket
            self.enter_context(stack.pop_all())

    def _express_bucket(self, stack: ExitStack) -> Bucket:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="sakia-wal-", dir=_tmpfs()))
        minio = stack.enter_context(closing(Minio("minio", Path(home))))
        self._wal_model = stack.enter_context(closing(Relay(self._context, "s3-model", minio.address, *EXPRESS_MODEL)))
        bucket = Bucket.create(minio.address).through(self._wal_model.address)
        self.write_profile("wal", bucket)
        self._wal_settings = {
            "wal_store": bucket.url,
            "wal_profile": "wal",
            "cross_zone_bytes": EXPRESS_CROSS_ZONE_BYTES,
        }
        return bucket

    def write_profile(self, name: str, bucket: Store) -> str:
        """Writes the AWS profile that reaches a bucket, and gives the file."""
        (self.directory / "aws").write_text(
            f"[profile {name}]\nendpoint_url = {bucket.environment['AWS_ENDPOINT_URL']}\nregion = {REGION}\n"
            f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
        )
        return str(self.directory / "aws")

    def broker(self, **settings: Setting) -> Broker:
        broker = self.enter_context(closing(Broker(self.sakia, self.bucket, **self._wal_settings, **settings)))
        if self._wal_settings:
            broker.environment["AWS_CONFIG_FILE"] = str(self.directory / "aws")
        return broker.start()

    def small_put_ms(self) -> float:
        """The median PUT of 1 KiB to the store that holds the WAL, which is the unit of the goals for latency."""
        count = max(5, self._context.scaled(50))
        flags: dict[str, Setting] = {"store": self._wal.url, "limit": 1, "object_size": "1KiB", "small_objects": count}
        report = self._bench(["store"], flags, store=self._wal)
        return float(report["small_put"]["latency_ms"]["p50"])

    def store(self, **flags: Setting) -> Any:
        """The report of `sakia bench store`."""
        return self._bench(["store"], {"store": self.bucket.url, **flags})

    def load(self, *brokers: Broker | str, **flags: Setting) -> Any:
        """The one trial of `sakia bench`."""
        return self._bench([], {**_address_flags(brokers), **flags})["trials"][0]

    def steady(self, broker: Broker, rate: int, seconds: float, **flags: Setting) -> Any:
        """Adds so many bytes a second to `TOPIC`, which must exist."""
        schedule = {"rate": f"{rate}B", "warmup": "0s", "duration": f"{seconds * 1000:.0f}ms"}
        flags = {"bootstrap": broker.address, "topic": TOPIC, "existing": True, "keep": True, **schedule, **flags}
        return self._bench([], flags, seconds + TIMEOUT_S)["trials"][0]

    def fill(self, broker: Broker | str, size: int, topic: str = TOPIC, **flags: Setting) -> Any:
        """Writes so many bytes to a new topic as fast as they are taken, and reads none."""
        usual: dict[str, Setting] = {"rate": "max", "producers": 32, "warmup": "0s", "duration": "2m"}
        return self.load(broker, topic=topic, keep=True, no_read=True, limit=size, **{**usual, **flags})

    def read(self, broker: Broker, filled: Any, **flags: Setting) -> Any:
        """The report of `sakia bench read`, which must find exactly what `fill` wrote."""
        report = self._bench(["read", TOPIC], {**_address_flags((broker,)), **flags})
        assert report["check"]["read"] == filled["records"], (report["check"], filled["records"])
        return report

    def late_requests(self) -> Figure:
        """Of the store that holds the WAL."""
        name = f"requests for which MinIO was slower than the {'Express model' if self._wal_model else 'model'}"
        return Figure(name, (self._wal_model or self.model).late_fraction() * 100, "%")

    def _bench(
        self, words: list[str], flags: dict[str, Setting], deadline_s: float = TIMEOUT_S, store: Store | None = None
    ) -> Any:
        for name, value in flags.items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return self.report("bench", *words, deadline_s=deadline_s, store=store)

    def report(self, *words: str, deadline_s: float = TIMEOUT_S, store: Store | None = None) -> Any:
        """What a command prints with `--json`."""
        environment = (store or self.bucket).environment
        outcome = self.sakia.run(*words, "--json", environment=environment, deadline_s=deadline_s)
        assert outcome.code == 0, outcome.stderr
        return json.loads(outcome.stdout)


def _tmpfs() -> str | None:
    return TMPFS if os.path.isdir(TMPFS) and shutil.disk_usage(TMPFS).free >= TMPFS_BYTES else None


def _address_flags(brokers: tuple[Broker | str, ...]) -> dict[str, Setting]:
    """A bare address is that of some other cluster, whose metrics cannot be read."""
    if isinstance(brokers[0], str):
        return {"bootstrap": brokers[0]}
    metrics = ",".join(broker.http_address for broker in brokers if isinstance(broker, Broker))
    return {"bootstrap": brokers[0].address, "metrics": metrics}


def new_topic(broker: Broker, partitions: int, name: str = TOPIC) -> None:
    with broker.connect() as client:
        client.create_topic(name, partitions)


def offsets_sum(broker: Broker, topic: str, partitions: int, timestamp: int = LATEST) -> int:
    asked = [{"partition_index": each, "timestamp": timestamp} for each in range(partitions)]
    with broker.connect() as client:
        response = client.call("ListOffsets", 9, replica_id=-1, topics=[{"name": topic, "partitions": asked}])
    answers = response.topics[0].partitions
    assert not any(each.error_code for each in answers), answers
    return sum(each.offset for each in answers)


def tiered_records(broker: Broker, partitions: int) -> int:
    """The records of `TOPIC` that are in segments. Unlike the counter of segments' bytes, it leaves merges out."""
    return offsets_sum(broker, TOPIC, partitions, LATEST_TIERED) + partitions


def wait_tiered(partitions: int, *brokers: Broker, pause_s: float = 1) -> None:
    """Waits until all of `TOPIC` is tiered. The counters go first, since each ListOffsets costs CPU and GETs."""
    records = offsets_sum(brokers[0], TOPIC, partitions)
    produced = sum(broker.metric("sakia_produced_bytes_total") for broker in brokers)

    def is_tiered() -> bool:
        time.sleep(pause_s)
        written = sum(broker.metric("sakia_segment_bytes_written_total") for broker in brokers)
        return written >= produced * 0.99 and tiered_records(brokers[0], partitions) == records

    wait_for(f"{TOPIC} to be tiered", is_tiered, TIMEOUT_S)


def restart_cold(broker: Broker) -> Broker:
    """Starts the broker again with nothing in memory, and with no background job that would read the store."""
    broker.stop()
    broker.settings["tier_interval"] = "1h"
    return broker.start()


def achieved_rate(*trials: Any) -> Figure:
    """A latency or a cost says nothing of a rate that was not reached."""
    fraction = min(trial["mib_per_second"] / trial["offered_mib_per_second"] for trial in trials)
    return Figure("  of the offered rate", fraction, "x", 0.95, at_least=True)


def cpu_s(broker: Broker) -> float:
    return broker.metric("process_cpu_seconds_total")


def peak_bytes(broker: Broker) -> float:
    peak = broker.metric("process_resident_memory_max_bytes")
    assert peak, "a broker reports its memory only on Linux"
    return peak

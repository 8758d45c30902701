"""The row on how fast an import copies, against a plain consumer of the same source."""

import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

from benches.matrix.footprint import DEFAULT_MEMORY
from benches.matrix.testbed import (
    GIB,
    MIB,
    TIMEOUT_S,
    TOPIC,
    Context,
    Testbed,
    cpu_s,
    offsets_sum,
    peak_bytes,
    restart_cold,
    wait_tiered,
)
from benches.rig import Figure
from harness.broker import Sakia
from harness.client import Client
from harness.wait import wait_for

SOURCE_BYTES = 3 * GIB
PARTITIONS = 16
ROUNDS = 3
#: By default librdkafka pauses for a second whenever its queue is full. The tuned consumer's never is.
TUNED = {"queued.min.messages": 10_000_000, "queued.max.messages.kbytes": 2_097_151, "fetch.wait.max.ms": 10}
#: What a fetch asks of one partition. Which is faster depends on the source, so each round takes the better.
FETCH_BYTES = (MIB // 4, MIB)


@dataclass(frozen=True)
class Source:
    address: str
    topic: str
    records: int


@dataclass(frozen=True)
class Target:
    name: str
    on_directory: bool
    #: `None` is the default, and only that has goals.
    memory: int | None = None


@dataclass(frozen=True)
class Copy:
    seconds: float
    cpu_s: float
    peak_bytes: float


TARGETS = (
    Target("into a directory", on_directory=True),
    Target("into MinIO", on_directory=False),
    Target("into MinIO with --memory 64MiB", on_directory=False, memory=64 * MIB),
)


def imports(context: Context) -> Iterator[Figure]:
    """a new broker imports 3 GiB of 16 partitions, against kcat reading them; the median of three rounds"""
    assert shutil.which("kcat"), "this row needs kcat on PATH"
    size = context.scaled(SOURCE_BYTES)
    reads = []
    plain_reads = []
    copies: dict[Target, list[Copy]] = {target: [] for target in TARGETS}
    with _filled(context, size) as source:
        # This warms the source's caches, so that every timed pass follows another whole one.
        _consume_s(source, TUNED)
        # Taking turns lets a change in the machine's load touch all alike.
        for _ in range(context.scaled(ROUNDS)):
            plain_reads.append(_consume_s(source, {}))
            reads.append(min(_consume_s(source, {**TUNED, "max.partition.fetch.bytes": it}) for it in FETCH_BYTES))
            for target, each in copies.items():
                each.append(_copy(context, source, target, check=not each))
    origin = "the cluster of --import-from" if context.import_from else "a Sakia on a directory"
    yield Figure(f"kcat on its defaults, from {origin}", size / MIB / median(plain_reads), "MiB/s")
    yield Figure("kcat, tuned", size / MIB / median(reads), "MiB/s")
    yield Figure("its slowest round over its fastest", max(reads) / min(reads), "x")
    for target, each in copies.items():
        seconds = median(copy.seconds for copy in each)
        peak = max(copy.peak_bytes for copy in each)
        rate_goal, memory_goal = (None, None) if target.memory else (0.5, 1)
        yield Figure(target.name, size / MIB / seconds, "MiB/s")
        for consumer, passes in (("kcat on its defaults", plain_reads), ("tuned kcat", reads)):
            yield Figure(f"{target.name}, of {consumer}", median(passes) / seconds, "x", rate_goal, at_least=True)
        yield Figure(f"{target.name}, peak over --memory", peak / (target.memory or DEFAULT_MEMORY), "x", memory_goal)
        yield Figure("  plain parallel PUTs to that store", _plain_puts(context, target, size), "MiB/s")
        yield Figure("  peak memory", peak / MIB, "MiB")
        yield Figure("  the importer's CPU", median(copy.cpu_s for copy in each) / (size / GIB), "s/GiB")


@contextmanager
def _filled(context: Context, size: int) -> Iterator[Source]:
    """A Sakia is on a directory, where it serves fastest. Another cluster gets a topic that is deleted afterwards."""
    with Testbed(context, on_directory=True) as testbed:
        if context.import_from:
            topic = f"{TOPIC}-{uuid.uuid4().hex[:8]}"
            testbed.callback(_delete, context.import_from, topic)
            filled = testbed.fill(context.import_from, size, topic, partitions=PARTITIONS)
            yield Source(context.import_from, topic, filled["records"])
        else:
            broker = testbed.broker(tier_interval="5s")
            filled = testbed.fill(broker, size, partitions=PARTITIONS)
            wait_tiered(PARTITIONS, broker)
            yield Source(restart_cold(broker).address, TOPIC, filled["records"])


def _delete(address: str, topic: str) -> None:
    with Client(address, "bench") as client:
        client.delete_topic(topic)


def _consume_s(source: Source, settings: dict[str, int]) -> float:
    """One consumer reads every record, and prints nothing."""
    command = ["kcat", "-C", "-q", "-b", source.address, "-t", source.topic, "-o", "beginning", "-f", ""]
    command += ["-c", str(source.records), *(f"-X{name}={value}" for name, value in settings.items())]
    os.sync()
    start = time.monotonic()
    subprocess.run(command, check=True, timeout=TIMEOUT_S, env={"PATH": os.environ["PATH"]})
    return time.monotonic() - start


def _plain_puts(context: Context, target: Target, size: int) -> float:
    """A consumer stores nothing, and no import can be faster than this."""
    with Testbed(context, on_directory=target.on_directory) as testbed:
        report = testbed.store(limit=size, object_size=min(16 * MIB, size // 8), duration="2m", small_objects=1)
    return float(report["put"]["mib_per_second"])


def _copy(context: Context, source: Source, target: Target, check: bool) -> Copy:
    """The time runs from `sakia import start` until the copy's logs end where the source's do."""
    with Testbed(context, on_directory=target.on_directory) as testbed:
        broker = testbed.broker(import_from=source.address, memory=target.memory)

        def command(*words: str) -> bytes:
            flags = ("--topic", source.topic, "--bootstrap", broker.address)
            outcome = Sakia(context.binary, testbed.directory).run("import", *words, *flags, deadline_s=TIMEOUT_S)
            assert outcome.code == 0, outcome.text
            return outcome.stdout

        os.sync()
        cpu = cpu_s(broker)
        start = time.monotonic()
        command("start")
        wait_for("the copy", lambda: offsets_sum(broker, source.topic, PARTITIONS) == source.records, TIMEOUT_S)
        copy = Copy(time.monotonic() - start, cpu_s(broker) - cpu, peak_bytes(broker))
        assert json.loads(command("status", "--json"))["topics"][0]["lag"] == 0
        if check:
            command("check")
        return copy

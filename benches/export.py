"""The memory and speed of `sakia export`, on a store ten times the memory that it may use."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benches.rig import Figure, Rig
from harness.client import MIB
from harness.export import Exporter
from harness.storage import fill, wait_tiered
from harness.stores import Directory

SIZE = 16 << 10
SETTLE_S = 1200
MEMORY_MIB_MAX = 256


def measure(rig: Rig, mebibytes: int = 10 * MEMORY_MIB_MAX) -> Iterator[Figure]:
    """Records that do not compress: four fifths in 2 partitions, and the rest in 1,000."""
    rig.proxy.heal()
    broker = rig.new_broker(tier_interval="5s", history="5s").start()
    records = 0
    for topic, partitions, share in [("deep", 2, 0.8), ("wide", 1000, 0.2)]:
        with broker.connect() as client:
            client.create_topic(topic, partitions)
        count = round(mebibytes * MIB * share / SIZE / partitions)
        fill(broker.address, topic, partitions, range(count), SIZE)
        wait_tiered(broker, topic, partitions, SETTLE_S)
        records += count * partitions
    broker.stop()
    source = replace(rig.bucket, via=None)
    with tempfile.TemporaryDirectory() as scratch:
        for kind, target in [("a directory", Directory(Path(scratch))), ("a bucket", replace(source, prefix="lake"))]:
            start = time.monotonic()
            with closing(Exporter(rig.sakia, source, target, "--topic", "deep,wide")) as exporter:
                peak = exporter.peak_resident_bytes(SETTLE_S)
                assert sum(topic["records"] for topic in exporter.report()["topics"]) == records
            done = records * SIZE / MIB
            yield Figure(f"an export of {done:.0f} MiB into {kind}", done / (time.monotonic() - start), "MiB/s")
            yield Figure("its peak memory", peak / MIB, "MiB", goal=MEMORY_MIB_MAX)

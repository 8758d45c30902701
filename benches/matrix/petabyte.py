"""The row on a broker whose state describes a petabyte: its start, its memory and its checkpoints."""

import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benches.matrix.footprint import DEFAULT_MEMORY
from benches.matrix.testbed import GIB, MIB, TIMEOUT_S, TOPIC, Context, Testbed, achieved_rate, peak_bytes
from benches.rig import Figure

PIB = 1 << 50
PARTITIONS = 10_000
ACTIVE_PARTITIONS = 100
INTERVAL_S = 10
#: The load lasts for so many intervals, each of which should end in a checkpoint.
INTERVALS = 7
MEMORY_GOAL_MIB = (DEFAULT_MEMORY + GIB) / MIB


class Checkpoints:
    """Notes each object that appears in a directory store's `checkpoints/`, before garbage collection can take it."""

    def __init__(self, store: Path) -> None:
        self._folder = store / "checkpoints"
        self._seen: dict[Path, os.stat_result] = {}
        self.look()
        self._old = set(self._seen)

    def look(self) -> None:
        for path in self._folder.rglob("*"):
            with suppress(FileNotFoundError):
                if path not in self._seen and path.is_file():
                    self._seen[path] = path.stat()

    def sizes(self) -> list[int]:
        """The new bytes of each checkpoint: its own, and those of the parts that were written since the one before."""
        new = [
            (it.st_mtime_ns, path.parent == self._folder, it.st_size)
            for path, it in self._seen.items()
            if path not in self._old
        ]
        sizes = [0]
        for _, is_checkpoint, size in sorted(new):
            sizes[-1] += size
            if is_checkpoint:
                sizes.append(0)
        return sizes[:-1]


def petabyte(context: Context) -> Iterator[Figure]:
    """a directory; a made-up state that retains 1 PiB in 10,000 partitions, of which 100 are then written"""
    with Testbed(context, on_directory=True) as testbed, ThreadPoolExecutor(1) as pool:
        store = Path(testbed.bucket.url)
        flags = ["--store", str(store), "--partitions", str(PARTITIONS), "--bytes", str(context.scaled(PIB))]
        printed = subprocess.check_output([str(context.tools), "retained", *flags], timeout=TIMEOUT_S)
        extents, full_bytes = map(int, printed.split())
        yield Figure("extents in the state", extents / 1000, "thousand")
        yield Figure("the full checkpoint", full_bytes / MIB, "MiB")
        checkpoints = Checkpoints(store)

        start = time.monotonic()
        # Garbage collection reads a checkpoint back only once it has left the history window.
        broker = testbed.broker(tier_interval=context.duration(INTERVAL_S), history=context.duration(INTERVAL_S))
        with broker.connect() as client:
            assert client.offset(TOPIC, partition=PARTITIONS - 1) > 0, "the last partition is empty"
        yield Figure("cold start, to an answer to ListOffsets", time.monotonic() - start, "s", 10)
        yield Figure("memory after it", broker.resident_bytes() / MIB, "MiB", MEMORY_GOAL_MIB)

        seconds = INTERVALS * context.seconds(INTERVAL_S)
        load = pool.submit(
            testbed.steady,
            broker,
            100 * 1024,
            seconds,
            active_partitions=ACTIVE_PARTITIONS,
            batch_size="1KiB",
            no_read=True,
        )
        while not load.done():
            time.sleep(0.5)
            checkpoints.look()
        trial = load.result()
        yield Figure("peak memory under a light load", peak_bytes(broker) / MIB, "MiB", MEMORY_GOAL_MIB)
        yield achieved_rate(trial)
        yield Figure("  ack p99", trial["ack_ms"]["p99"], "ms")
        yield Figure("  objects that garbage collection deleted", broker.metric("sakia_gc_deletes_total"), "")
        # The made-up segments do not exist, so a job that wants one fails.
        yield Figure("  jobs that failed", broker.metric("sakia_tiering_failures_total"), "")

        sizes = checkpoints.sizes()
        assert len(sizes) >= 3, f"only {len(sizes)} checkpoints were written in {INTERVALS} intervals"
        yield Figure("the first checkpoint, of the full one", sizes[0] / full_bytes, "x")
        yield Figure("the largest later checkpoint, of the full one", max(sizes[1:]) / full_bytes, "x", 0.05)
        yield Figure("  its new bytes", max(sizes[1:]) / 1024, "KiB")
        yield Figure("  later checkpoints", len(sizes) - 1, "")

"""The row on what a cold consumer of many partitions makes a broker read."""

from collections.abc import Iterator

from benches.matrix import rdkafka
from benches.matrix.testbed import GIB, MIB, TOPIC, Context, Testbed, restart_cold, wait_tiered
from benches.matrix.traffic import Meter
from benches.rig import Figure

#: The most that a fetch asks of one partition, and the goal with it.
FETCHES = {"1 MiB": (MIB, 1.15), "64 KiB": (64 * 1024, 1.5)}


def wide_read(context: Context) -> Iterator[Figure]:
    """MinIO; one librdkafka consumer reads 1 GiB from a new broker: bytes read for each byte of the log"""
    size = context.scaled(GIB)
    for partitions in (100, 1000):
        with Testbed(context) as testbed:
            broker = testbed.broker(tier_interval=context.interval_after(6))
            filled = testbed.fill(broker, size, partitions=partitions)
            wait_tiered(partitions, broker)
            # The bytes that the broker serves would flatter it, since a consumer may drop some and fetch them again.
            log_bytes = broker.metric("sakia_produced_bytes_total")
            for name, (fetch_bytes, goal) in FETCHES.items():
                meter = Meter(restart_cold(broker))
                settings = {"max.partition.fetch.bytes": fetch_bytes}
                speed = rdkafka.read(broker, TOPIC, partitions, filled["records"], settings)
                counts = meter.rise()
                assert counts["read"] >= size, "the read was not cold"
                yield Figure(f"{partitions:,} partitions, {name} of each", counts["read"] / log_bytes, "x", goal)
                yield Figure("  GETs", counts["gets"] / (size / GIB), "a GiB")
                yield Figure("  bytes served for each byte of the log", counts["served"] / log_bytes, "x")
                yield Figure("  consumed", speed.mib_per_s, "MiB/s")

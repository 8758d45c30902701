"""The row on the rate that one broker's tiering holds, and on where the machine's cores go meanwhile."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benches.matrix import cores
from benches.matrix.testbed import (
    BUDGET,
    MIB,
    RECORD_BYTES,
    TOPIC,
    Context,
    Testbed,
    new_topic,
    offsets_sum,
    tiered_records,
)
from benches.rig import Figure
from harness.broker import Broker

GOAL_MIB_PER_S = 200
#: Tiering moves a segment at a time, so a broker that kept up with exactly the goal would miss it in half of the runs.
OFFERED_MIB_PER_S = 210
PARTITIONS = 16
#: Long enough for the first extents to be old enough to tier, and for the first jobs to end.
WARMUP_S = 8
MEASURED_S = 14


def _mebibytes(broker: Broker) -> dict[str, float]:
    return {
        "tiered": tiered_records(broker, PARTITIONS) * RECORD_BYTES / MIB,
        "produced": offsets_sum(broker, TOPIC, PARTITIONS) * RECORD_BYTES / MIB,
        "segments": broker.metric("sakia_segment_bytes_written_total") / MIB,
    }


def keeps_up(context: Context) -> Iterator[Figure]:
    """S3 MODEL at budget 10; one broker is offered 210 MiB/s for 16 partitions, with no reader"""
    warmup_s = context.seconds(WARMUP_S)
    measured_s = context.seconds(MEASURED_S)
    with Testbed(context, modelled=True) as testbed, ThreadPoolExecutor(1) as pool:
        broker = testbed.broker(put_budget=BUDGET, tier_interval=context.default_interval)
        new_topic(broker, PARTITIONS)
        rate = context.scaled(OFFERED_MIB_PER_S * MIB)
        # It runs a second longer, so that the second sample is also taken under load.
        load = pool.submit(
            testbed.steady, broker, rate, warmup_s + measured_s + 1, producers=16, batch_size="1MB", no_read=True
        )
        time.sleep(warmup_s)
        before = _mebibytes(broker) | cores.used_s()
        start = time.monotonic()
        time.sleep(measured_s)
        after = _mebibytes(broker) | cores.used_s()
        seconds = time.monotonic() - start
        trial = load.result()
        late = testbed.late_requests()
    per_s = {name: (after[name] - before[name]) / seconds for name in before}
    # Working off what the warm-up left is no proof of a rate that the broker did not also take.
    held = min(per_s["tiered"], per_s["produced"])
    context.costs["tiered_mib_per_s_of_a_broker"] = held
    yield Figure("taken and tiered", held, "MiB/s", GOAL_MIB_PER_S, at_least=True)
    yield Figure("  acknowledged", per_s["produced"], "MiB/s")
    yield Figure("  tiered", per_s["tiered"], "MiB/s")
    yield Figure("  segments written, merges included", per_s["segments"], "MiB/s")
    yield Figure("  untiered after the warm-up", before["produced"] - before["tiered"], "MiB")
    yield Figure("  untiered at the end", after["produced"] - after["tiered"], "MiB")
    yield Figure("  ack p50", trial["ack_ms"]["p50"], "ms")
    shares = {name: 100 * per_s[name] / (os.cpu_count() or 1) for name in ("idle", *cores.PROGRAMS.values())}
    for name, share in {**shares, "everything else": 100 - sum(shares.values())}.items():
        yield Figure(f"  of the cores' time: {name}", share, "%")
    yield late

"""The rows on what a broker holds: many partitions, memory under pressure, and the sequencer's rate."""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benches.matrix.testbed import (
    BUDGET,
    GIB,
    MIB,
    TIMEOUT_S,
    TOPIC,
    Context,
    Testbed,
    achieved_rate,
    new_topic,
    peak_bytes,
)
from benches.rig import Figure
from harness.wait import wait_for

DEFAULT_MEMORY = 512 * MIB
#: About the most extents that a cluster with the default memory lets wait for tiering.
SEQUENCED_BATCHES = 250_000


def partitions(context: Context) -> Iterator[Figure]:
    """MinIO; a million partitions in ten topics, of which 10,000 get a record every 2 s and have a reader"""
    in_topic = context.scaled(100_000)
    active = context.scaled(10_000)
    with Testbed(context) as testbed:
        # A short interval, so that the run includes tiering, merging and checkpoints.
        broker = testbed.broker(tier_interval=context.duration(10))
        idle = broker.resident_bytes()
        for number in range(9):
            new_topic(broker, in_topic, f"idle-{number}")
        trial = testbed.load(
            broker,
            topic=TOPIC,
            keep=True,
            partitions=in_topic,
            active_partitions=active,
            rate=f"{active * 512}B",
            batch_size="1KiB",
            duration=context.duration(30),
            plot=context.out / "partitions.svg",
        )
        peak = peak_bytes(broker)
        yield Figure("peak memory", peak / MIB, "MiB", 2 * GIB / MIB)
        yield achieved_rate(trial)
        yield Figure("  ack p99", trial["ack_ms"]["p99"], "ms")
        yield Figure("  end to end p99", trial["end_to_end_ms"]["p99"], "ms")
        with broker.connect() as client:
            end = client.offset(TOPIC, partition=active - 1)
        assert end > 0, "not every active partition got a record"
        starts = []
        for _ in range(3):
            broker.kill()
            start = time.monotonic()
            with broker.start().connect() as client:
                assert len(client.values(TOPIC, active - 1)) == end
            starts.append(time.monotonic() - start)
        yield Figure("cold start after kill -9, to a partition read whole; worst of 3", max(starts), "s", 10)
        yield Figure("  memory after it", broker.resident_bytes() / MIB, "MiB")
        context.costs["state_mib_of_a_million_partitions"] = (broker.resident_bytes() - idle) / MIB


def memory(context: Context) -> Iterator[Figure]:
    """S3 MODEL; 64 producers that send all they may and 8 consumers, against the default --memory"""
    budget = max(32 * MIB, context.scaled(DEFAULT_MEMORY))
    for name, stall_s in (("under overload", 0), ("with the store stalled for 10 s", context.seconds(10))):
        with Testbed(context, modelled=True) as testbed, ThreadPoolExecutor(1) as pool:
            broker = testbed.broker(put_budget=BUDGET, memory=budget, tier_interval=context.duration(5))
            size = context.scaled(2 * GIB if stall_s else 3 * GIB)
            producers = max(4, context.scaled(64))
            # With no idempotence there is no window of five, so they offer several times the budget at once.
            load = pool.submit(
                testbed.load,
                broker,
                rate="max",
                idempotence="false",
                producers=producers,
                consumers=8,
                limit=size,
                warmup="0s",
                duration="1m",
            )
            if stall_s:
                # By then the in-memory tier is full too.
                def is_warm() -> bool:
                    return load.done() or broker.metric("sakia_produced_bytes_total") > size / 4  # noqa: B023

                wait_for("the load to get going", is_warm, TIMEOUT_S)
                assert not load.done(), load.result()
                with testbed.model.stalled():
                    time.sleep(stall_s)
            trial = load.result()
            yield Figure(f"peak memory {name}, over --memory", peak_bytes(broker) / budget, "x", 1.25)
            yield Figure("  acknowledged", trial["mib_per_second"], "MiB/s")
            yield Figure("  ack, slowest", trial["ack_ms"]["max"], "ms")


def sequencer(context: Context) -> Iterator[Figure]:
    """one thread, with no store or network; idempotent batches, 1,000 to a flush"""
    for count in (16, 10_000):
        command = [
            str(context.tools),
            "sequencer",
            f"--partitions={count}",
            f"--batches={context.scaled(SEQUENCED_BATCHES)}",
        ]
        rate = median(float(subprocess.check_output(command, timeout=TIMEOUT_S)) for _ in range(context.scaled(5)))
        context.costs[f"batch_commits_per_s_over_{count}_partitions"] = rate
        yield Figure(f"batch commits over {count:,} partitions", rate / 1000, "thousand/s", 500, at_least=True)

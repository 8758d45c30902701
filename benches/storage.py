"""What reading old data costs, what it does to producers, and what a growing log does to a broker."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median, quantiles

from confluent_kafka import KafkaError, Message

from benches.rig import Figure, Rig
from harness.broker import Broker
from harness.client import MIB
from harness.clients import confluent_producer
from harness.storage import bytes_read, fill, objects_read, read_to_end, wait_tiered
from harness.wait import DEADLINE_S, wait_for

GIB = 1024 * MIB
SIZE = 16 << 10
TIERING_TIMEOUT_S = 600
ROUNDS = 4
PHASE_S = 8
STARTS = 7
#: With its default of a second's pause whenever its queue is full, the consumer would be the bottleneck.
EAGER = {"fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 16 << 10}


def backfill(rig: Rig) -> Iterator[Figure]:
    """A real consumer reads 1 GiB of one partition from the remote tier, on a broker that has none of it."""
    writer = rig.new_broker(tier_interval="5s", history="5s").start()
    with writer.connect() as client:
        client.create_topic("old")
        client.create_topic("live")
    _write_and_tier(rig, writer, 1, range(GIB // SIZE), SIZE)
    writer.stop()

    broker = rig.new_broker(put_budget=10, tier_interval="1h").start()
    gets = rig.proxy.count("GET")
    found = objects_read(broker)
    read = bytes_read(broker)
    start = time.monotonic()
    assert sum(len(message) for message in read_to_end(broker.address, "old", 1, EAGER)) == GIB
    yield Figure("a cold sequential read", GIB / MIB / (time.monotonic() - start), "MiB/s")
    yield Figure("its GETs", objects_read(broker) - found, "a GiB", goal=150)
    # These go by the clock, whether anyone reads or not.
    yield Figure("with the broker's looks at the journal's next slot", rig.proxy.count("GET") - gets, "a GiB")
    yield Figure("bytes read from the store for each byte consumed", (bytes_read(broker) - read) / GIB, "x")

    alone: list[float] = []
    beside: list[float] = []
    read = bytes_read(broker)
    # Taking turns lets a change in the machine's load touch both alike.
    for _ in range(ROUNDS):
        alone += _ack_latencies(broker)
        stop = threading.Event()
        with ThreadPoolExecutor() as pool:
            reader = pool.submit(_read_until, broker, stop)
            try:
                beside += _ack_latencies(broker)
            finally:
                stop.set()
            reader.result()
    yield Figure("a backfill, from the store", (bytes_read(broker) - read) / MIB / ROUNDS / PHASE_S, "MiB/s")
    yield Figure(f"produce p99 alone, of {len(alone)}", _p99(alone) * 1000, "ms")
    yield Figure("produce p99 beside the backfill, over that", _p99(beside) / _p99(alone), "x", goal=1.5)


def growth(rig: Rig) -> Iterator[Figure]:
    """100 MiB and then 1,000 MiB over 100 partitions, all of it kept."""
    # Slow PUTs would hide the part of a start that could grow.
    rig.proxy.heal()
    partitions = 100
    size = 4096
    count = 256
    # The smaller amount fills this much memory already.
    broker = rig.new_broker(tier_interval="1s", history="2s", memory="64MiB").start()
    with broker.connect() as client:
        client.create_topic("old", partitions)

    def after(offsets: range) -> tuple[float, float, float]:
        _write_and_tier(rig, broker, partitions, offsets, size)
        written = broker.resident_bytes() / MIB
        starts = []
        for _ in range(STARTS):
            broker.stop()
            start = time.monotonic()
            with broker.start().connect() as client:
                assert client.offset("old") == offsets.stop
            starts.append(time.monotonic() - start)
        return written, broker.resident_bytes() / MIB, median(starts) * 1000

    small = after(range(count))
    large = after(range(count, 10 * count))
    names = [("memory after writing", "MiB"), ("memory after a cold start", "MiB"), ("a cold start, median", "ms")]
    for (name, unit), before, later in zip(names, small, large, strict=True):
        yield Figure(f"{name}, at 100 MiB", before, unit)
        yield Figure(f"{name}, at ten times that", later / before, "x", goal=2)


def _write_and_tier(rig: Rig, broker: Broker, partitions: int, offsets: range, size: int) -> None:
    fill(broker.address, "old", partitions, offsets, size)
    wait_tiered(broker, "old", partitions, TIERING_TIMEOUT_S)
    wait_for("the WAL to be empty", lambda: not rig.bucket.keys("wal/"), TIERING_TIMEOUT_S)


def _read_until(broker: Broker, stop: threading.Event) -> None:
    while True:
        for _ in read_to_end(broker.address, "old", 1, EAGER):
            if stop.is_set():
                return


def _ack_latencies(broker: Broker) -> list[float]:
    """Of a real producer that sends 50 small records a second, however long their acks take."""
    reports: list[Message] = []

    def report(_: KafkaError | None, message: Message) -> None:
        reports.append(message)

    producer = confluent_producer(broker.address, {"linger.ms": 0})
    # The first record also waits for the connection.
    producer.produce("live", b"first")
    producer.flush(DEADLINE_S)
    for _ in range(50 * PHASE_S):
        producer.produce("live", bytes(100), on_delivery=report)
        due = time.monotonic() + 0.02
        while (left := due - time.monotonic()) > 0:
            producer.poll(max(left, 0.001))
    assert producer.flush(DEADLINE_S) == 0 and not any(message.error() for message in reports)
    return [message.latency() or 0 for message in reports]


def _p99(samples: list[float]) -> float:
    return quantiles(samples, n=100)[-1]

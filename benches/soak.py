"""Two brokers under a light, steady load with retention and compaction. Memory and the bucket must stay flat.

The first quarter of the run warms up, and the last quarter is compared with the second.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from statistics import mean

from confluent_kafka import KafkaError, TopicPartition

from benches.rig import Figure, Rig
from harness.client import EARLIEST, MIB
from harness.clients import confluent_consumer, confluent_producer
from harness.cluster import Cluster
from harness.storage import value_at
from harness.wait import DEADLINE_S, wait_for

PARTITIONS = 16
KEYS = 500
SIZE = 2048
TICK_S = 0.2
SAMPLE_S = 3
MEASURES = [("resident memory of both brokers", "MiB", 1.1), ("objects, floors and takeovers aside", "objects", 1.1)]


def measure(rig: Rig, minutes: float) -> Iterator[Figure]:
    cluster = Cluster([rig.new_broker(tier_interval="2s", history="10s", memory="32MiB") for _ in range(2)]).start()
    with cluster.brokers[0].connect() as client:
        client.create_topic("stream", PARTITIONS, {"retention.ms": "60000"})
        client.create_topic("table", 1, {"cleanup.policy": "compact", "segment.ms": "1000"})
    errors: list[KafkaError] = []
    settings = {"enable.idempotence": True, "delivery.report.only.error": True}
    producer = confluent_producer(cluster.bootstrap, {**settings, "on_delivery": lambda error, _: errors.append(error)})
    consumer = rig.enter_context(closing(confluent_consumer(cluster.bootstrap, {"fetch.wait.max.ms": 500})))
    consumer.assign([TopicPartition("stream", partition, 0) for partition in range(PARTITIONS)])
    sent = 0
    tailed = [0] * PARTITIONS

    def caught_up() -> bool:
        for message in consumer.consume(10_000, 0):
            partition = message.partition() or 0
            assert message.value() == value_at(partition, tailed[partition], SIZE), message.error() or "a wrong value"
            tailed[partition] += 1
        return tailed == [sent] * PARTITIONS

    def sample() -> tuple[float, float]:
        takeovers = sum(broker.metric("sakia_takeovers_total") for broker in cluster.brokers)
        objects = sum(not key.startswith(("floors/", "audit/")) for key in rig.bucket.keys()) - takeovers  # noqa: SIM118
        return sum(broker.resident_bytes() for broker in cluster.brokers) / MIB, objects

    quarters: list[list[float]] = []
    start = sampled_at = time.monotonic()
    for quarter in range(1, 5):
        samples = []
        while time.monotonic() < start + quarter * minutes * 15:
            for partition in range(PARTITIONS):
                producer.produce("stream", value_at(partition, sent, SIZE), partition=partition)
                producer.produce("table", bytes(100), b"%d" % ((sent * PARTITIONS + partition) % KEYS))
            sent += 1
            producer.poll(0)
            caught_up()
            if time.monotonic() >= sampled_at + SAMPLE_S:
                sampled_at = time.monotonic()
                samples.append(sample())
            time.sleep(max(0, start + sent * TICK_S - time.monotonic()))
        quarters.append([mean(column) for column in zip(*samples, strict=True)])
        for (name, unit, _), value in zip(MEASURES, quarters[-1], strict=True):
            yield Figure(f"{name}, mean of quarter {quarter}", value, unit)
    for (name, _, goal), second, last in zip(MEASURES, quarters[1], quarters[3], strict=True):
        yield Figure(f"{name}, quarter 4 over 2", last / second, "x", goal)

    assert producer.flush(DEADLINE_S) == 0 and not errors, errors[:5]
    wait_for("the consumer to catch up", caught_up)
    with cluster.brokers[0].connect() as client:
        assert client.offset("stream", EARLIEST) > 0, "nothing expired"
    yield Figure(f"written and read back in {minutes:g} minutes", sent * PARTITIONS * SIZE / MIB, "MiB")
    yield Figure("floors", len(rig.bucket.keys("floors/")), "objects")

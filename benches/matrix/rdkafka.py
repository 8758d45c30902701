"""Loads from librdkafka, through confluent-kafka. Python's time for each record is part of what they cost."""

import random
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, Producer, TopicPartition

from benches.matrix.testbed import GIB, MIB, RECORD_BYTES, TIMEOUT_S, offsets_sum
from harness.broker import Broker
from harness.clients import confluent_consumer, confluent_producer

#: More than fill a batch, so that none holds a value twice.
VALUES = [random.Random(number).randbytes(RECORD_BYTES) for number in range(1024)]
IDEMPOTENT: dict[str, Any] = {"enable.idempotence": True}


@dataclass(frozen=True)
class Speed:
    mib_per_s: float
    client_cpu_s_per_gib: float


@contextmanager
def _producers(broker: Broker, topic: str, partitions: int, count: int, settings: dict[str, Any]) -> Iterator[Any]:
    """Connected producers of a new topic. At the end, every record must be acknowledged."""
    batch_max = settings.get("message.max.bytes")
    with broker.connect() as client:
        client.create_topic(topic, partitions, {"max.message.bytes": str(batch_max)} if batch_max else None)
    errors: list[KafkaError] = []
    quiet = {
        "delivery.report.only.error": True,
        "on_delivery": lambda error, _: errors.extend([error] if error else []),
    }
    producers = [confluent_producer(broker.address, {**quiet, **settings}) for _ in range(count)]
    for producer in producers:
        producer.list_topics(topic, TIMEOUT_S)
        producer.produce(topic, VALUES[0], partition=0)
    _flush(producers)
    yield producers
    _flush(producers)
    assert not errors, errors[:5]


def _flush(producers: list[Producer]) -> None:
    assert not any(producer.flush(TIMEOUT_S) for producer in producers), "records are still undelivered"


def _offer(producer: Producer, topic: str, partitions: int, sent: int, count: int, step: int) -> int:
    """Queues up to `count` records, `step` at a time to each partition in turn, and gives the new total."""
    produce = producer.produce
    end = sent + count
    try:
        while sent < end:
            produce(topic, VALUES[sent & 1023], None, sent // step % partitions)
            sent += 1
    except BufferError:
        time.sleep(0.002)
    producer.poll(0)
    return sent


def _require_stored(broker: Broker, topic: str, partitions: int, count: int) -> None:
    stored = offsets_sum(broker, topic, partitions)
    assert stored == count, f"{count} records were acknowledged, and the topic holds {stored}"


def fill(broker: Broker, topic: str, partitions: int, size: int) -> Speed:
    """Sixteen idempotent producers write `size` bytes, a full batch to each partition in turn."""
    total = size // RECORD_BYTES
    sent = 0
    with _producers(broker, topic, partitions, 16, {**IDEMPOTENT, "queue.buffering.max.messages": 16384}) as producers:
        start = time.perf_counter()
        cpu = time.process_time()
        while sent < total:
            for producer in producers:
                sent = _offer(producer, topic, partitions, sent, min(900, total - sent), 900)
        _flush(producers)
        speed = Speed(size / MIB / (time.perf_counter() - start), (time.process_time() - cpu) / (size / GIB))
    _require_stored(broker, topic, partitions, total + len(producers))
    return speed


def fill_keyed(broker: Broker, topic: str, records: Iterable[tuple[bytes, bytes]]) -> None:
    """Writes these keys and values, in order, to the first partition of a topic that exists."""
    producer = confluent_producer(broker.address, IDEMPOTENT)
    count = 0
    for count, (key, value) in enumerate(records, 1):
        producer.produce(topic, value, key, 0)
        # The producer's queue holds 100,000 records.
        if count % 90_000 == 0:
            _flush([producer])
    _flush([producer])
    _require_stored(broker, topic, 1, count)


def saturate(
    broker: Broker, topic: str, partitions: int, seconds: float, size_max: int, settings: dict[str, Any]
) -> tuple[float, float]:
    """The MiB/s and connections of one producer that always has records for every partition."""
    with _producers(broker, topic, partitions, 1, settings) as (producer,):
        start = time.perf_counter()
        sent = 0
        while time.perf_counter() < start + seconds and sent * RECORD_BYTES < size_max:
            sent = _offer(producer, topic, partitions, sent, min(1024, size_max // RECORD_BYTES - sent + 1), 1)
        _flush([producer])
        rate = sent * RECORD_BYTES / MIB / (time.perf_counter() - start)
        connections = broker.metric("sakia_connections")
    _require_stored(broker, topic, partitions, sent + 1)
    return rate, connections


def ack_latencies_ms(broker: Broker, topic: str, zone: str, per_s: float, seconds: float) -> list[float]:
    """Of one idempotent producer and one partition, from when each record was due."""
    latencies: list[float] = []
    settings = {**IDEMPOTENT, "client.id": f"zone={zone}", "delivery.report.only.error": False}
    with _producers(broker, topic, 1, 1, settings) as (producer,):
        start = time.perf_counter()
        for number in range(max(1, round(per_s * seconds))):
            due = start + number / per_s

            def report(error: KafkaError | None, _: Message, due: float = due) -> None:
                assert error is None, error
                latencies.append((time.perf_counter() - due) * 1000)

            while (left := due - time.perf_counter()) > 0:
                producer.poll(max(left, 0.001))
            producer.produce(topic, VALUES[number & 1023], partition=0, on_delivery=report)
    return latencies


def read(broker: Broker, topic: str, partitions: int, count: int, settings: dict[str, Any] | None = None) -> Speed:
    """One consumer reads so many records from the start."""
    # With its default of a second's pause whenever its queue is full, the consumer would be the bottleneck.
    with closing(confluent_consumer(broker.address, {"fetch.queue.backoff.ms": 10, **(settings or {})})) as consumer:
        consumer.list_topics(topic, TIMEOUT_S)
        start = time.perf_counter()
        cpu = time.process_time()
        size = 0
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
        while size < count * RECORD_BYTES:
            assert time.perf_counter() < start + TIMEOUT_S, f"only {size} bytes came"
            size += sum(map(len, consumer.consume(min(10_000, max(1, count - size // RECORD_BYTES)), 0.1)))
        assert size == count * RECORD_BYTES
        return Speed(size / MIB / (time.perf_counter() - start), (time.process_time() - cpu) / (size / GIB))

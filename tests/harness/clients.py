"""The real Kafka clients behind one interface: write values to partition 0 of a topic, and read them back."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import aiokafka
import confluent_kafka
import kafka

from harness.wait import DEADLINE_S, wait_for


def confluent_producer(bootstrap: str, settings: dict[str, Any] | None = None) -> confluent_kafka.Producer:
    return confluent_kafka.Producer({"bootstrap.servers": bootstrap, **(settings or {})})


def confluent_consumer(bootstrap: str, settings: dict[str, Any] | None = None) -> confluent_kafka.Consumer:
    """A consumer for assigned partitions. The library demands a group id, but no group is joined."""
    defaults = {
        "group.id": "unused",
        "enable.auto.commit": False,
        "auto.offset.reset": "error",
        "check.crcs": True,
        "fetch.wait.max.ms": 100,
    }
    return confluent_kafka.Consumer({"bootstrap.servers": bootstrap, **defaults, **(settings or {})})


def confluent_deliver(
    producer: confluent_kafka.Producer, topic: str, messages: Sequence[dict[str, Any]]
) -> list[confluent_kafka.Message]:
    """Sends each dict of arguments to `produce`, and returns the delivery reports, which must all be successes."""
    reports: list[confluent_kafka.Message] = []
    for message in messages:
        producer.produce(topic, on_delivery=lambda _, report: reports.append(report), **message)
    assert producer.flush(DEADLINE_S) == 0, "records are still undelivered"
    errors = [report.error() for report in reports if report.error()]
    assert not errors, errors
    return reports


def confluent_poll(consumer: confluent_kafka.Consumer, count: int) -> list[confluent_kafka.Message]:
    messages: list[confluent_kafka.Message] = []

    def enough() -> bool:
        messages.extend(consumer.consume(count - len(messages), 0.1))
        errors = [message.error() for message in messages if message.error()]
        assert not errors, errors
        return len(messages) == count

    wait_for(f"{count} records", enough)
    return messages


def confluent_messages(bootstrap: str, topic: str, count: int, partition: int = 0) -> list[confluent_kafka.Message]:
    """The first `count` records of a partition."""
    consumer = confluent_consumer(bootstrap)
    try:
        consumer.assign([confluent_kafka.TopicPartition(topic, partition, confluent_kafka.OFFSET_BEGINNING)])
        return confluent_poll(consumer, count)
    finally:
        consumer.close()


def _confluent_write(bootstrap: str, topic: str, values: Sequence[bytes], codec: str) -> None:
    producer = confluent_producer(bootstrap, {"enable.idempotence": True, "compression.type": codec})
    confluent_deliver(producer, topic, [{"value": value, "partition": 0} for value in values])


def _confluent_read(bootstrap: str, topic: str, count: int) -> list[bytes | None]:
    return [message.value() for message in confluent_messages(bootstrap, topic, count)]


def _kafka_python_write(bootstrap: str, topic: str, values: Sequence[bytes], codec: str) -> None:
    compression = None if codec == "none" else codec
    producer = kafka.KafkaProducer(bootstrap_servers=bootstrap, compression_type=compression, linger_ms=20)
    try:
        for sent in [producer.send(topic, value, partition=0) for value in values]:
            sent.get(DEADLINE_S)
    finally:
        producer.close()


def _kafka_python_read(bootstrap: str, topic: str, count: int) -> list[bytes | None]:
    consumer = kafka.KafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest", fetch_max_wait_ms=100)
    values: list[bytes | None] = []

    def enough() -> bool:
        values.extend(record.value for records in consumer.poll(100).values() for record in records)
        return len(values) >= count

    try:
        consumer.assign([kafka.TopicPartition(topic, 0)])
        wait_for(f"{count} records", enough)
    finally:
        consumer.close()
    return values


def _aiokafka_write(bootstrap: str, topic: str, values: Sequence[bytes], codec: str) -> None:
    async def write() -> None:
        async with aiokafka.AIOKafkaProducer(
            bootstrap_servers=bootstrap, compression_type=None if codec == "none" else codec, enable_idempotence=True
        ) as producer:
            await asyncio.gather(*[await producer.send(topic, value, partition=0) for value in values])

    asyncio.run(asyncio.wait_for(write(), DEADLINE_S))


def _aiokafka_read(bootstrap: str, topic: str, count: int) -> list[bytes | None]:
    async def read() -> list[bytes | None]:
        async with aiokafka.AIOKafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest") as consumer:
            consumer.assign([aiokafka.TopicPartition(topic, 0)])
            return [(await consumer.getone()).value for _ in range(count)]

    return asyncio.run(asyncio.wait_for(read(), DEADLINE_S))


#: Lets kcat carry values that hold line ends.
_SEPARATOR = "<next>"


def kcat(bootstrap: str, *arguments: str, stdin: bytes = b"") -> bytes:
    command = ["kcat", "-b", bootstrap, *arguments]
    # With no HOME it reads no settings of the user.
    environment = {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=DEADLINE_S, env=environment)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def _kcat_write(bootstrap: str, topic: str, values: Sequence[bytes], codec: str) -> None:
    options = ["-D", _SEPARATOR, "-X", f"compression.codec={codec}", "-X", "enable.idempotence=true"]
    kcat(bootstrap, "-P", "-t", topic, "-p", "0", *options, stdin=_SEPARATOR.encode().join(values))


def _kcat_read(bootstrap: str, topic: str, count: int) -> list[bytes | None]:
    options = ["-D", _SEPARATOR, "-X", "check.crcs=true"]
    output = kcat(bootstrap, "-C", "-t", topic, "-p", "0", "-o", "beginning", "-c", str(count), *options)
    return list(output.split(_SEPARATOR.encode())[:-1])


@dataclass(frozen=True)
class RealClient:
    #: Takes the bootstrap servers, the topic, the values and the codec.
    write: Callable[[str, str, Sequence[bytes], str], None]
    #: Takes the bootstrap servers, the topic and how many values to wait for.
    read: Callable[[str, str, int], list[bytes | None]]
    #: What it needs on PATH.
    program: str | None = None


REAL_CLIENTS = {
    "kcat": RealClient(_kcat_write, _kcat_read, "kcat"),
    "confluent-kafka": RealClient(_confluent_write, _confluent_read),
    "kafka-python": RealClient(_kafka_python_write, _kafka_python_read),
    "aiokafka": RealClient(_aiokafka_write, _aiokafka_read),
}

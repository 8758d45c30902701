"""What the tiers hold and what a broker asks of its store; and writing and reading in bulk with a real client."""

import json
import random
from collections.abc import Iterator
from typing import Any

from botocore.exceptions import ClientError
from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition

from harness.broker import Broker, Sakia, Setting
from harness.clients import confluent_consumer, confluent_producer
from harness.stores import Store
from harness.wait import DEADLINE_S, wait_for

#: The special timestamp of ListOffsets, from version 9.
LATEST_TIERED = -5

BRISK_INTERVAL_MS = 200

#: Data passes through every tier, and garbage goes, within a few seconds.
BRISK: dict[str, Setting] = {"tier_interval": f"{BRISK_INTERVAL_MS}ms", "history": "1s"}

#: No background job is due for as long as a test runs.
STILL: dict[str, Setting] = {"tier_interval": "1h"}


def inspect(sakia: Sakia, store: Store, *key: str) -> Any:
    """What `sakia inspect --json` says. It must find no damage."""
    outcome = sakia.run("inspect", "--store", store.url, "--json", *key, environment=store.environment)
    assert outcome.code == 0, outcome.stderr
    return json.loads(outcome.stdout)


def wait_tiered(broker: Broker, topic: str, partitions: int = 1, deadline_s: float = DEADLINE_S) -> None:
    """Waits until the remote tier holds each partition's last record."""
    with broker.connect() as client:

        def offsets(timestamp: int) -> list[int]:
            asked = [{"partition_index": index, "timestamp": timestamp} for index in range(partitions)]
            response = client.call("ListOffsets", 9, replica_id=-1, topics=[{"name": topic, "partitions": asked}])
            return [each.offset for each in response.topics[0].partitions]

        last = [end - 1 for end in offsets(-1)]
        wait_for(f"{topic} to be tiered", lambda: offsets(LATEST_TIERED) == last, deadline_s)


def wait_paged(broker: Broker, sections: int) -> None:
    """Waits until the state holds fewer extents than the cluster has sections."""
    wait_for("a page", lambda: 0 < broker.metric("sakia_remote_extents") < sections)


def anywhere(store: Store, content: bytes) -> bool:
    """Whether any object contains `content`, in a store whose objects are being rewritten and deleted."""
    while True:
        try:
            return any(content in store.read(key) for key in store.keys())  # noqa: SIM118
        except FileNotFoundError:
            # Its content may have moved to an object that the listing lacks.
            continue
        except ClientError as error:
            if error.response["Error"]["Code"] != "NoSuchKey":
                raise


def objects_read(broker: Broker) -> float:
    """The GETs that found an object. A quiet broker also keeps asking for the journal's next slot."""
    return broker.metric("sakia_store_requests_total", operation="get", outcome="ok")


def bytes_read(broker: Broker) -> float:
    return broker.metric("sakia_store_bytes_total", operation="get")


def value_at(partition: int, offset: int, size: int) -> bytes:
    """A value that does not compress, and that no other place in a topic has."""
    return random.Random(partition << 32 | offset).randbytes(size)


def fill(bootstrap: str, topic: str, partitions: int, offsets: range, size: int) -> None:
    """Writes `value_at` each of these offsets, which must be the next ones, in every partition."""
    errors: list[KafkaError] = []
    settings = {"enable.idempotence": True, "linger.ms": 20, "delivery.report.only.error": True}
    producer = confluent_producer(bootstrap, {**settings, "on_delivery": lambda error, _: errors.append(error)})
    for offset in offsets:
        for partition in range(partitions):
            producer.produce(topic, value_at(partition, offset, size), partition=partition)
        wait_for("the producer's queue to shrink", lambda: producer.poll(0) >= 0 and len(producer) * size < 64 << 20)
    assert producer.flush(DEADLINE_S) == 0, "records are still undelivered"
    assert not errors, errors[:5]


def read_to_end(
    bootstrap: str, topic: str, partitions: int = 1, settings: dict[str, Any] | None = None
) -> Iterator[Message]:
    """Every record that a consumer gets from the start of each partition to its end."""
    consumer = confluent_consumer(bootstrap, {"enable.partition.eof": True, **(settings or {})})
    unfinished: set[int | None] = set(range(partitions))
    try:
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
        while unfinished:
            message = consumer.poll(DEADLINE_S)
            assert message is not None, f"{len(unfinished)} partitions of {topic} stopped short of their end"
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                unfinished.discard(message.partition())
            else:
                yield message
    finally:
        consumer.close()


def verify_filled(bootstrap: str, topic: str, partitions: int, count: int, size: int) -> None:
    """Each partition must hold exactly the `count` values that `fill` wrote."""
    ends = [0] * partitions
    for message in read_to_end(bootstrap, topic, partitions):
        partition = message.partition() or 0
        is_right = message.offset() == ends[partition] and message.value() == value_at(partition, ends[partition], size)
        assert is_right, f"partition {partition} differs at offset {ends[partition]}"
        ends[partition] += 1
    assert ends == [count] * partitions

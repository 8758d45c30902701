"""Compacted topics, as real consumers see them."""

import kafka
import pytest

from harness.batches import Record, batch, now_ms
from harness.client import EARLIEST, MIB
from harness.clients import confluent_deliver, confluent_producer, kcat
from harness.storage import BRISK, anywhere, read_to_end, wait_tiered
from harness.wait import DEADLINE_S, wait_for

COMPACT = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "segment.ms": "1"}


def by_confluent(bootstrap, topic, isolation="read_committed"):
    messages = read_to_end(bootstrap, topic, 1, {"isolation.level": isolation})
    return [(message.offset(), message.key(), message.value()) for message in messages]


def by_kcat(bootstrap, topic):
    lines = kcat(bootstrap, "-C", "-t", topic, "-o", "beginning", "-e", "-Z", "-f", "%o %k %s\n").splitlines()
    return [(int(offset), key, None if value == b"NULL" else value) for offset, key, value in map(bytes.split, lines)]


def by_kafka_python(bootstrap, topic):
    consumer = kafka.KafkaConsumer(bootstrap_servers=bootstrap, auto_offset_reset="earliest", fetch_max_wait_ms=100)
    partition, found = kafka.TopicPartition(topic, 0), []

    def at_end():
        found.extend((each.offset, each.key, each.value) for each in consumer.poll(100).get(partition, []))
        return consumer.position(partition) == end

    try:
        consumer.assign([partition])
        end = consumer.end_offsets([partition])[partition]
        wait_for("kafka-python to reach the end", at_end)
    finally:
        consumer.close()
    return found


@pytest.fixture
def broker(new_broker, bucket):
    return new_broker(bucket, **BRISK).start()


def test_real_consumers_see_each_keys_last_value_at_its_offset_and_tombstones_go(broker, client, bucket, need):
    need("kcat")
    client.create_topic("marked", settings=COMPACT)
    client.create_topic("purged", settings={**COMPACT, "delete.retention.ms": "300"})
    rounds = {
        codec: [(b"k%d" % key, b"%s-%d;" % (codec.encode(), key)) for key in range(keys)]
        for codec, keys in (("none", 30), ("zstd", 24), ("gzip", 18), ("snappy", 12))
    }
    # The log ends in tombstones, so consumers must also get past a tail with no record left.
    rounds["lz4"] = [(b"k%d" % key, None) for key in range(0, 30, 4)]
    for codec, records in rounds.items():
        producer = confluent_producer(broker.address, {"compression.type": codec, "enable.idempotence": True})
        for topic in ("marked", "purged"):
            confluent_deliver(producer, topic, [{"key": key, "value": value} for key, value in records])

    written = [record for records in rounds.values() for record in records]
    marked = sorted({key: (offset, key, value) for offset, (key, value) in enumerate(written)}.values())
    expected = {"marked": marked, "purged": [record for record in marked if record[2] is not None]}
    for topic, records in expected.items():
        wait_for(f"{topic} to be compacted", lambda t=topic, r=records: by_confluent(broker.address, t) == r)
    wait_for("replaced values to leave the bucket", lambda: not anywhere(bucket, b"none-1;"))

    broker.crash_and_restart()
    for topic, records in expected.items():
        for read in (by_confluent, by_kcat, by_kafka_python):
            assert read(broker.address, topic) == records, (topic, read.__name__)
    with broker.connect() as client:
        assert client.produce("purged", batch(Record(b"again", b"k0"))) == len(written)


def test_an_aborted_value_replaces_nothing_and_is_removed(broker, client):
    client.create_topic("table", settings=COMPACT)
    producer = confluent_producer(broker.address, {"transactional.id": "writer"})
    producer.init_transactions(DEADLINE_S)
    for value in (b"first", b"second", b"aborted"):
        producer.begin_transaction()
        confluent_deliver(producer, "table", [{"key": b"key", "value": value}])
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)(DEADLINE_S)

    left = [(2, b"key", b"second")]
    wait_for("compaction", lambda: by_confluent(broker.address, "table", "read_uncommitted") == left)
    assert by_confluent(broker.address, "table") == left


def test_the_minimum_lag_spares_new_records_and_compact_delete_also_expires(broker, client):
    client.create_topic("lagging", settings={**COMPACT, "min.compaction.lag.ms": "3600000"})
    client.create_topic("prompt", settings=COMPACT)
    client.create_topic("both", settings={**COMPACT, "cleanup.policy": "compact,delete", "retention.ms": "3600000"})
    client.produce("both", batch(Record(b"expired", b"other", timestamp=now_ms() - 7_200_000)))
    for topic in ("lagging", "both", "prompt"):
        for value in (b"old", b"new"):
            client.produce(topic, batch(Record(value, b"key")))
        wait_tiered(broker, topic)

    wait_for("compaction", lambda: by_confluent(broker.address, "prompt") == [(1, b"key", b"new")])
    wait_for("expiry", lambda: client.offset("both", EARLIEST) > 0)
    wait_for("compaction with expiry", lambda: by_confluent(broker.address, "both") == [(2, b"key", b"new")])
    assert by_confluent(broker.address, "lagging") == [(0, b"key", b"old"), (1, b"key", b"new")]


def test_a_lagging_consumer_gets_every_update_in_the_newest_segment_bytes(broker, client):
    plain = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}
    topics = {
        "default": plain,
        "by-size": {**plain, "segment.bytes": str(MIB)},
        "by-age": {**plain, "segment.ms": "500"},
        "by-lag": {**plain, "max.compaction.lag.ms": "500"},
    }
    # As from a connector's snapshot, they bear times long past.
    updates = [{"key": b"key", "value": b"%10000d" % number, "timestamp": 1000 + number} for number in range(300)]
    producer = confluent_producer(broker.address, {"enable.idempotence": True, "batch.size": 16_384})
    for topic, settings in topics.items():
        client.create_topic(topic, settings=settings)
        confluent_deliver(producer, topic, updates)
        wait_tiered(broker, topic)

    def offsets(topic):
        return [offset for offset, _, _ in by_confluent(broker.address, topic)]

    for topic in ("by-age", "by-lag"):
        wait_for(f"{topic} to be compacted", lambda topic=topic: offsets(topic) == [299])
    wait_for("all but the last MiB to be compacted", lambda: len(offsets("by-size")) < 115)
    kept = offsets("by-size")
    assert len(kept) > MIB // 10_100
    assert kept == list(range(300 - len(kept), 300))
    assert offsets("default") == list(range(300))

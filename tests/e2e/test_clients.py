"""Real, unmodified clients write records and read them back."""

import json

import pytest
from confluent_kafka import TIMESTAMP_CREATE_TIME, TIMESTAMP_LOG_APPEND_TIME, TopicPartition

from harness.batches import CODECS, codecs_in, now_ms
from harness.clients import (
    REAL_CLIENTS,
    confluent_consumer,
    confluent_deliver,
    confluent_messages,
    confluent_poll,
    confluent_producer,
    kcat,
)
from harness.stores import holds
from harness.wait import wait_for


@pytest.fixture(params=REAL_CLIENTS)
def real(request, need):
    need(REAL_CLIENTS[request.param].program)
    return REAL_CLIENTS[request.param]


def test_a_text_file_comes_back_byte_for_byte_after_a_crash(real, store, new_broker, text):
    lines = text.splitlines(keepends=True)
    broker = new_broker(store).start()
    real.write(broker.address, "licence", lines, "none")
    assert b"".join(real.read(broker.address, "licence", len(lines))) == text

    assert holds(store, max(lines, key=len))
    assert list(broker.working_directory.iterdir()) == []
    broker.crash_and_restart()
    assert b"".join(real.read(broker.address, "licence", len(lines))) == text


def test_every_codec_is_stored_as_it_was_sent(real, broker, client, text):
    for codec in CODECS:
        client.create_topic(codec)
        real.write(broker.address, codec, [text] * 3, codec)
        assert codecs_in(client.read_batches(codec)) == {codec}
        assert real.read(broker.address, codec, 3) == [text] * 3


def test_large_records_are_uploaded_as_wal_objects(store, new_broker, connect, text):
    broker = new_broker(store).start()
    connect(broker).create_topic("large", settings={"max.message.bytes": "5000000"})
    values = [b"small", text * 200, b"between", text * 300, b"last"]
    producer = confluent_producer(broker.address, {"enable.idempotence": True, "message.max.bytes": 5_000_000})
    confluent_deliver(producer, "large", [{"value": value} for value in values])
    assert store.keys("wal/")

    broker.crash_and_restart()
    assert [message.value() for message in confluent_messages(broker.address, "large", 5)] == values


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_every_acks_level_delivers_in_order(broker, client, topic, acks):
    values = [b"%d" % number for number in range(100)]
    producer = confluent_producer(broker.address, {"acks": acks, "batch.num.messages": 7})
    reports = confluent_deliver(producer, topic, [{"value": value} for value in values])
    if acks == "0":
        wait_for("the unacknowledged records", lambda: client.offset(topic) == 100)
    else:
        assert [report.offset() for report in reports] == list(range(100))
    assert client.values(topic) == values


def test_headers_keep_their_order_duplicates_and_nulls(broker, topic):
    headers = [("trace", b"1"), ("empty", b""), ("trace", b"2"), ("null", None), ("ключ", b"\0\xff")]
    confluent_deliver(confluent_producer(broker.address), topic, [{"value": b"v", "headers": headers}])
    assert confluent_messages(broker.address, topic, 1)[0].headers() == headers


def test_null_and_empty_keys_and_values_stay_apart(broker, topic):
    messages = [{"key": key, "value": value} for key in (None, b"", b"k") for value in (None, b"", b"v")]
    confluent_deliver(confluent_producer(broker.address), topic, messages)
    read = confluent_messages(broker.address, topic, len(messages))
    assert [{"key": message.key(), "value": message.value()} for message in read] == messages


def test_create_time_is_the_producers(broker, topic):
    times = [1_600_000_000_500, 1_600_000_000_000, 1_700_000_000_000]
    confluent_deliver(confluent_producer(broker.address), topic, [{"value": b"v", "timestamp": at} for at in times])
    read = confluent_messages(broker.address, topic, 3)
    assert [message.timestamp() for message in read] == [(TIMESTAMP_CREATE_TIME, at) for at in times]


def test_log_append_time_is_the_brokers_and_lasts(broker, client):
    client.create_topic("stamped", settings={"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    (report,) = confluent_deliver(confluent_producer(broker.address), "stamped", [{"value": b"v", "timestamp": 1000}])
    kind, stamp = report.timestamp()
    assert kind == TIMESTAMP_LOG_APPEND_TIME
    assert before <= stamp <= now_ms()
    assert confluent_messages(broker.address, "stamped", 1)[0].timestamp() == (kind, stamp)
    assert client.offset("stamped", before) == 0

    broker.crash_and_restart()
    assert confluent_messages(broker.address, "stamped", 1)[0].timestamp() == (kind, stamp)


def test_many_partitions_keep_their_own_order(broker, client):
    client.create_topic("wide", 40)
    messages = [{"value": b"%d" % number, "partition": number % 40} for number in range(4000)]
    confluent_deliver(confluent_producer(broker.address, {"enable.idempotence": True}), "wide", messages)

    consumer = confluent_consumer(broker.address)
    consumer.assign([TopicPartition("wide", partition, 0) for partition in range(40)])
    read = confluent_poll(consumer, 4000)
    consumer.close()
    for partition in range(40):
        numbers = [int(message.value()) for message in read if message.partition() == partition]
        assert numbers == list(range(partition, 4000, 40))


def test_a_topic_created_again_under_a_live_producer_starts_empty_and_takes_records(broker, client, topic):
    producer = confluent_producer(broker.address, {"enable.idempotence": True})
    confluent_deliver(producer, topic, [{"value": b"old"}] * 3)
    old = client.describe(topic)

    client.delete_topic(topic)
    client.create_topic(topic)
    new = client.describe(topic)
    assert new.topic_id != old.topic_id
    assert new.partitions[0].leader_epoch > old.partitions[0].leader_epoch

    reports = confluent_deliver(producer, topic, [{"value": b"new 0"}, {"value": b"new 1"}])
    assert [report.offset() for report in reports] == [0, 1]
    assert client.values(topic) == [b"new 0", b"new 1"]


def test_kcat_lists_the_broker_and_its_topics(need, broker, client):
    need("kcat")
    client.create_topic("listed", 3)
    listing = json.loads(kcat(broker.address, "-L", "-J"))
    assert [each["name"] for each in listing["brokers"]] == [broker.address]
    assert [(each["topic"], len(each["partitions"])) for each in listing["topics"]] == [("listed", 3)]

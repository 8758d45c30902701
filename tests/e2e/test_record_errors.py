"""A refused batch's bad records are named (KIP-467)."""

import pytest
from confluent_kafka import KafkaError

from harness.batches import Record, batch, encode_record, now_ms
from harness.clients import confluent_producer
from harness.wait import DEADLINE_S
from harness.wire import Error

KEYED, KEYLESS = Record(b"value", b"key"), Record(b"value")


@pytest.fixture
def topic(client):
    return client.create_topic("table", 3, {"cleanup.policy": "compact"}).name


def named(answer):
    return {each.batch_index: each.batch_index_error_message for each in answer.record_errors}


@pytest.mark.parametrize(("version", "codec"), [(8, "none"), (12, "zstd")])
def test_each_bad_record_is_named_with_the_setting_that_it_breaks(client, topic, version, codec):
    answer = client.try_produce(topic, batch(KEYED, KEYLESS, KEYED, KEYLESS, codec=codec), version=version)
    assert (answer.error_code, list(named(answer))) == (Error.INVALID_RECORD, [1, 3])
    assert "record 1 " in answer.error_message

    early = Record(b"value", b"key", timestamp=now_ms() + 86_400_000)
    answer = client.try_produce(topic, batch(KEYLESS, KEYED, early, codec=codec), version=version)
    assert (answer.error_code, list(named(answer))) == (Error.INVALID_TIMESTAMP, [0, 2])
    assert "cleanup.policy" in named(answer)[0]
    assert "message.timestamp.after.max.ms" in named(answer)[2]
    assert client.try_produce(topic, batch(KEYLESS), version=7).error_code == Error.INVALID_RECORD


def test_a_record_that_does_not_parse_is_named(client, topic):
    too_long = b"\x7e" + encode_record(KEYED, 1)[1:]
    answer = client.try_produce(topic, batch(count=2, body=encode_record(KEYED) + too_long))
    assert (answer.error_code, list(named(answer))) == (Error.INVALID_RECORD, [1])


def test_a_response_names_a_thousand_records_and_one_for_each_further_batch(client, topic):
    partitions = [{"index": index, "records": batch(*[KEYLESS] * 1500)} for index in range(3)]
    topic_data = [{"name": topic, "partition_data": partitions}]
    (answers,) = client.call("Produce", 9, acks=-1, timeout_ms=30_000, topic_data=topic_data).responses
    assert [len(each.record_errors) for each in answers.partition_responses] == [1000, 1, 1]
    assert all("1499 more" in each.error_message for each in answers.partition_responses)


def test_librdkafka_tells_the_bad_records_from_the_others_of_their_batch(broker, topic):
    producer = confluent_producer(broker.address, {"linger.ms": 20_000, "batch.num.messages": 3})
    producer.list_topics(topic, DEADLINE_S)
    errors = []
    for key in (None, b"key", None):
        producer.produce(topic, b"value", key, partition=0, on_delivery=lambda error, _: errors.append(error.code()))
    while len(errors) < 3:
        assert producer.poll(DEADLINE_S)
    assert errors == [KafkaError.INVALID_RECORD, KafkaError._INVALID_DIFFERENT_RECORD, KafkaError.INVALID_RECORD]

"""Batches that are not well formed, and that Kafka takes: every reader then sees well-formed ones."""

import os

import pytest
import zstandard
from confluent_kafka import KafkaError

from harness.archive import verify
from harness.batches import CODECS, TRANSACTIONAL, Record, batch, batches_in, compress, encode_record, varint
from harness.client import produce_fields, produced
from harness.clients import REAL_CLIENTS, confluent_messages
from harness.storage import BRISK, read_to_end, wait_tiered
from harness.wait import wait_for
from harness.wire import Error

LOG_APPEND_TIME, DELETE_HORIZON = 0x08, 0x40
RECORDS = [Record(b"one", b"a"), Record(b"two", b"b", (("h", None),)), Record(b"three", b"c")]


def encoded(deltas=(0, 1, 2)):
    return b"".join(map(encode_record, RECORDS, deltas))


def with_body(codec, body):
    return batch(*RECORDS, codec=codec, body=body)


def in_two_streams(codec):
    return compress(codec, encoded()[:20]) + compress(codec, encoded()[20:])


FLAWED = {
    **{f"{c}, all at offset 0": with_body(c, compress(c, encoded([0, 0, 0]))) for c in CODECS},
    **{f"{c}, offsets with gaps": with_body(c, compress(c, encoded([9, -4, 70]))) for c in CODECS},
    **{f"{c} and junk": with_body(c, compress(c, encoded()) + b"abc") for c in ("gzip", "snappy", "lz4")},
    "snappy in two streams": with_body("snappy", in_two_streams("snappy")),
    "null as -5": with_body("none", encoded().replace(b"h" + varint(-1), b"h" + varint(-5))),
    "a few bytes more": batch(*RECORDS) + b"abc",
    "half a batch more": batch(*RECORDS) + batch(b"never stored")[:-1],
    "log append time": batch(*RECORDS, attributes=LOG_APPEND_TIME),
    "delete horizon": batch(*RECORDS, attributes=DELETE_HORIZON),
    "producer id below -1": batch(*RECORDS, producer=(-2, 0)),
    "producer with no epoch": batch(*RECORDS, producer=(7, -1), sequence=4),
}
EXPECTED = RECORDS * len(FLAWED)


@pytest.fixture
def broker(new_broker, bucket):
    return new_broker(bucket, **BRISK).start()


def write_all(client, topic):
    for number, (name, sent) in enumerate(FLAWED.items()):
        answer = client.try_produce(topic, sent)
        assert (answer.error_code, answer.base_offset) == (Error.NONE, number * len(RECORDS)), name


def test_real_consumers_read_each_record_once_at_its_offset(broker, client, topic, sakia, bucket):
    write_all(client, topic)
    assert client.read(topic) == EXPECTED
    assert {each.attributes & ~7 for each in batches_in(client.read_batches(topic))} == {0}
    wait_tiered(broker, topic)
    messages = confluent_messages(broker.address, topic, len(EXPECTED))
    assert [(each.offset(), each.value()) for each in messages] == list(enumerate(each.value for each in EXPECTED))
    for name in ("kafka-python", "aiokafka"):
        assert REAL_CLIENTS[name].read(broker.address, topic, len(EXPECTED)) == [each.value for each in EXPECTED]
    broker.stop()
    verify(sakia, bucket)


def test_compaction_keeps_the_last_of_each_key(broker, client):
    client.create_topic("table", settings={"cleanup.policy": "compact", "max.compaction.lag.ms": "1"})
    write_all(client, "table")
    last = list(enumerate(each.value for each in EXPECTED))[-len(RECORDS) :]
    wait_for(
        "compaction", lambda: [(it.offset(), it.value()) for it in read_to_end(broker.address, "table", 1)] == last
    )


def test_a_repaired_batch_is_known_again(client, topic):
    sent = batch(*RECORDS, producer=client.new_producer(), sequence=0, body=encoded([0, 0, 0]))
    assert [client.produce(topic, sent), client.produce(topic, sent), client.offset(topic)] == [0, 0, 3]


def test_a_transactional_batch_with_no_producer_needs_an_id_and_is_then_plain(broker, client, topic):
    sent = batch(b"plain", attributes=TRANSACTIONAL)
    assert client.try_produce(topic, sent).error_code == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
    answer = produced(client.call("Produce", 9, transactional_id="any", **produce_fields(topic, sent)))
    assert answer.error_code == Error.NONE
    committed = read_to_end(broker.address, topic, 1, {"isolation.level": "read_committed"})
    assert [each.value() for each in committed] == [b"plain"]


def test_a_producer_may_not_claim_the_time_of_a_topic_that_sets_it(client):
    client.create_topic("stamped", settings={"message.timestamp.type": "LogAppendTime"})
    assert client.try_produce("stamped", FLAWED["log append time"]).error_code == Error.INVALID_TIMESTAMP
    assert client.produce("stamped", batch(Record(b"any time", timestamp=2**62))) == 0


def test_a_repair_does_not_multiply_the_bytes_that_were_sent(client, topic):
    value = (os.urandom(30_000) + bytes(2_150_000)) * 8
    far_back = zstandard.ZstdCompressionParameters.from_level(3, window_log=23, enable_ldm=True)
    for delta, error in [(0, Error.NONE), (1, Error.INVALID_RECORD)]:
        body = zstandard.ZstdCompressor(compression_params=far_back).compress(encode_record(Record(value), delta))
        assert client.try_produce(topic, batch(count=1, codec="zstd", body=body)).error_code == error

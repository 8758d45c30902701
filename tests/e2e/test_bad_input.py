"""Bad batches get Kafka's error and store nothing. Bad frames close their own connection and no other."""

import random
import socket
import struct

import pytest
import zstandard

from harness.batches import CODECS, CONTROL, Record, batch, compress, encode_record, now_ms, old_message_set, varint
from harness.client import MIB, fetch_fields, produce_fields, produced
from harness.net import read_until_closed
from harness.stores import holds
from harness.wire import Error, api_key, frame, request_header

POISON = b"this must never be stored"
GOOD = batch(POISON)
ONE = encode_record(Record(POISON))

#: Kafka gives one or the other, depending on how far its parser got.
UNREADABLE = {Error.CORRUPT_MESSAGE, Error.INVALID_RECORD}


def sized(content):
    return varint(len(content)) + content


BAD_BATCHES = {
    "bad checksum": (GOOD[:17] + bytes([GOOD[17] ^ 1]) + GOOD[18:], {Error.CORRUPT_MESSAGE}),
    "cut short": (GOOD[:-1], {Error.INVALID_RECORD}),
    "lying batch length": (GOOD[:8] + struct.pack(">i", 2**31 - 1) + GOOD[12:], UNREADABLE),
    "negative batch length": (GOOD[:8] + struct.pack(">i", -1) + GOOD[12:], UNREADABLE),
    "count too high": (batch(POISON, count=2), {Error.INVALID_RECORD}),
    "count too low": (batch(POISON, POISON, count=1), {Error.INVALID_RECORD}),
    "count of billions": (batch(POISON, count=2**31 - 1), {Error.INVALID_RECORD}),
    "no records": (batch(), {Error.INVALID_RECORD}),
    "no batch": (b"", {Error.INVALID_RECORD}),
    "null": (None, UNREADABLE),
    "two batches": (GOOD + GOOD, {Error.INVALID_RECORD}),
    "records that do not parse": (batch(count=1, body=b"\xff" * 12 + POISON), UNREADABLE),
    "lying record length": (batch(count=1, body=varint(2**31 - 1) + ONE[1:]), UNREADABLE),
    "lying header count": (batch(count=1, body=sized(ONE[1:-1] + varint(2**31 - 1))), UNREADABLE),
    "base offset": (struct.pack(">q", 1) + GOOD[8:], {Error.INVALID_RECORD}),
    "epoch below -1": (batch(POISON, producer=(7, -2), sequence=0), {Error.INVALID_PRODUCER_EPOCH}),
    "junk after the batch": (GOOD + bytes(12), {Error.CORRUPT_MESSAGE}),
    "control batch": (batch(Record(POISON, b"\0\0\0\1"), attributes=CONTROL), {Error.INVALID_RECORD}),
    "unknown codec": (batch(POISON, attributes=7), {Error.INVALID_RECORD}),
    "above the limit": (batch(POISON + bytes(MIB + 100)), {Error.MESSAGE_TOO_LARGE}),
    "format 0": (old_message_set(POISON * 3, 0), {Error.INVALID_RECORD}),
    "format 1": (old_message_set(POISON * 3, 1), {Error.INVALID_RECORD}),
    "lying snappy length": (
        batch(count=1, codec="snappy", body=b"\xff\xff\xff\xff\x07" + POISON),
        UNREADABLE | {Error.MESSAGE_TOO_LARGE},
    ),
    **{f"not {codec}": (batch(count=1, codec=codec, body=b"\x20" + POISON), UNREADABLE) for codec in CODECS[1:]},
    **{f"half of {c}": (batch(count=1, codec=c, body=compress(c, ONE)[:-12]), UNREADABLE) for c in CODECS[1:]},
}


def assert_only_good_batches_are_stored(client, topic, store):
    assert client.produce(topic, batch(Record(b"this is welcome", b"key"))) == 0
    assert holds(store, b"this is welcome")
    assert not holds(store, POISON)


def test_a_bad_batch_gets_its_error_and_is_not_stored(client, topic, directory, subtests):
    for name, (records, errors) in BAD_BATCHES.items():
        with subtests.test(name):
            answer = client.try_produce(topic, records)
            assert answer.error_code in errors
            assert answer.base_offset == -1
    assert_only_good_batches_are_stored(client, topic, directory)


def test_a_batch_for_nowhere_is_not_stored(client, topic, directory):
    assert client.try_produce("absent", GOOD).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    for partition in (1, -1):
        assert client.try_produce(topic, GOOD, partition).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.topics() == {topic}
    assert_only_good_batches_are_stored(client, topic, directory)


def test_a_batch_that_its_request_does_not_allow_is_not_stored(client, topic, directory):
    answer = produced(client.call("Produce", 9, **produce_fields(topic, GOOD, acks=2)))
    assert answer.error_code == Error.INVALID_REQUIRED_ACKS
    answer = client.try_produce(topic, batch(POISON, codec="zstd"), version=6)
    assert answer.error_code == Error.UNSUPPORTED_COMPRESSION_TYPE
    assert_only_good_batches_are_stored(client, topic, directory)


def test_a_batch_that_its_topic_does_not_allow_is_not_stored(client, directory):
    client.create_topic("strict", settings={"cleanup.policy": "compact", "message.timestamp.after.max.ms": "60000"})
    assert client.try_produce("strict", GOOD).error_code == Error.INVALID_RECORD
    future = batch(Record(POISON, b"key", timestamp=now_ms() + 3_600_000))
    assert client.try_produce("strict", future).error_code == Error.INVALID_TIMESTAMP
    assert_only_good_batches_are_stored(client, "strict", directory)


@pytest.mark.parametrize("version", [0, 1, 2])
def test_old_produce_versions_are_refused_clearly(client, topic, directory, version):
    answer = client.try_produce(topic, old_message_set(POISON, version // 2), version=version)
    assert answer.error_code == Error.UNSUPPORTED_VERSION
    assert_only_good_batches_are_stored(client, topic, directory)


def test_a_failure_without_acks_closes_the_connection(broker, client, topic, directory):
    with broker.connect() as unheard:
        unheard.send("Produce", 9, **produce_fields(topic, GOOD[:-1], acks=0))
        assert unheard.is_closed_unanswered()
    assert_only_good_batches_are_stored(client, topic, directory)


def test_a_batch_that_expands_to_a_gigabyte_is_refused_in_little_memory(broker, client, topic, directory):
    size = 1 << 30
    start = b"\0\0\0" + varint(-1) + varint(size)
    compressor = zstandard.ZstdCompressor(level=1).compressobj()
    pieces = [varint(len(start) + size + 1) + start, *[bytes(MIB)] * 1024, b"\0"]
    body = b"".join(map(compressor.compress, pieces)) + compressor.flush()
    assert client.try_produce(topic, batch(count=1, codec="zstd", body=body)).error_code == Error.MESSAGE_TOO_LARGE
    assert broker.resident_bytes() < size // 4
    assert_only_good_batches_are_stored(client, topic, directory)


METADATA, PRODUCE = api_key("Metadata"), api_key("Produce")
BAD_FRAMES = {
    "negative length": struct.pack(">i", -2),
    "length of two gigabytes": struct.pack(">i", 2**31 - 1),
    "empty": frame(b""),
    "one byte": frame(b"\0"),
    "HTTP": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "unknown API": frame(request_header(9999, 0)),
    "unknown version": frame(request_header(METADATA, 99) + bytes(20)),
    "lying client id": frame(struct.pack(">hhih", METADATA, 1, 1, 30_000)),
    "no body": frame(request_header(METADATA, 1)),
    "lying array": frame(request_header(METADATA, 1) + struct.pack(">i", 2**31 - 1)),
    "lying compact array": frame(request_header(METADATA, 12) + b"\0\xff\xff\xff\xff\x07"),
    "lying tagged fields": frame(request_header(METADATA, 12) + b"\xff\xff\xff\xff\x07"),
    "lying inner array": frame(request_header(PRODUCE, 3) + struct.pack(">hhiih1si", -1, 1, 0, 1, 1, b"t", 2**31 - 1)),
}


def test_a_malformed_frame_closes_only_its_own_connection(broker, client, topic, subtests):
    for offset, (name, content) in enumerate(BAD_FRAMES.items()):
        with subtests.test(name), broker.connect() as offender:
            offender.socket.sendall(content)
            assert offender.is_closed_unanswered()
        assert client.append(topic, b"still served") == offset


def test_frames_that_never_arrive_cost_no_memory_and_block_nobody(broker, client, topic, connect):
    before = broker.resident_bytes()
    for _ in range(100):
        connect(broker).socket.sendall(struct.pack(">i", 16 * MIB) + request_header(PRODUCE, 3))
    assert client.append(topic, b"still served") == 0
    assert broker.resident_bytes() - before < 200 * MIB


def test_damaged_requests_never_bring_the_broker_down(broker, client, topic):
    client.create_topic("untouched")
    with broker.connect() as encoder:
        requests = [
            encoder.encode("Produce", 3, **produce_fields(topic, GOOD)),
            encoder.encode("Produce", 9, **produce_fields(topic, GOOD)),
            encoder.encode("Metadata", 12, topics=[{"name": topic}], allow_auto_topic_creation=False),
            encoder.encode("Fetch", 4, **fetch_fields(topic, {0: 0})),
            encoder.encode("Fetch", 12, **fetch_fields(topic, {0: 0}, session_epoch=0)),
            encoder.encode("ListOffsets", 7, topics=[{"name": topic, "partitions": [{"timestamp": 5}]}]),
            encoder.encode("DeleteRecords", 2, topics=[{"name": topic, "partitions": [{"offset": 0}]}]),
            encoder.encode("DescribeTopicPartitions", 0, topics=[{"name": topic}]),
        ]
    dice = random.Random(1)
    for _ in range(600):
        damaged = bytearray(dice.choice(requests))
        for _ in range(dice.randint(1, 3)):
            damaged[dice.randrange(8, len(damaged))] = dice.choice([0, 1, 0x7F, 0x80, 0xFF])
        with broker.connect() as offender:
            offender.socket.sendall(damaged)
            offender.socket.shutdown(socket.SHUT_WR)
            read_until_closed(offender.socket)
    assert client.append("untouched", b"still served") == 0

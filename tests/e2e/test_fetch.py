"""Fetch and ListOffsets: long polls, byte limits, sessions and lookups."""

import pytest

from harness.batches import Record, batch, batches_in, records_in
from harness.client import EARLIEST, EARLIEST_LOCAL, LATEST, MAX_TIMESTAMP, fetch_fields, fetched
from harness.wire import Error

#: Longer than a test waits for any reply, so a poll that is answered was woken.
FOREVER_MS = 600_000


def values(partition):
    return [record.value for record in records_in(partition.records)]


def test_a_long_poll_is_woken_by_a_commit(broker, client, topic, connect):
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0}, max_wait_ms=FOREVER_MS, min_bytes=1))
    assert client.is_silent_for(0.3)
    connect(broker).append(topic, b"awaited")
    answer = fetched(client.receive())[0]
    assert (values(answer), answer.high_watermark, answer.last_stable_offset) == ([b"awaited"], 1, 1)


def test_a_long_poll_waits_for_its_minimum_of_bytes(broker, client, topic, connect):
    writer = connect(broker)
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0}, max_wait_ms=FOREVER_MS, min_bytes=1000))
    writer.append(topic, b"too little")
    assert client.is_silent_for(0.3)
    writer.append(topic, bytes(1000))
    assert values(fetched(client.receive())[0]) == [b"too little", bytes(1000)]


def test_a_long_poll_ends_empty_and_without_an_error(client, topic):
    answer = client.try_fetch(topic, 0, max_wait_ms=100, min_bytes=1)
    assert (answer.error_code, values(answer), answer.high_watermark) == (Error.NONE, [], 0)


def test_a_long_poll_learns_that_its_topic_was_deleted(broker, client, topic, connect):
    client.send("Fetch", 12, **fetch_fields(topic, {0: 0}, max_wait_ms=FOREVER_MS, min_bytes=1))
    assert client.is_silent_for(0.2)
    connect(broker).delete_topic(topic)
    assert fetched(client.receive())[0].error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


def test_a_fetch_from_inside_a_batch_gets_that_batch(client, topic):
    client.append(topic, b"0", b"1")
    client.append(topic, b"2", b"3", b"4")
    assert values(client.try_fetch(topic, 3)) == [b"2", b"3", b"4"]


def test_what_does_not_exist_is_an_error_at_once(client, topic):
    client.append(topic, b"only")
    long_wait = {"max_wait_ms": FOREVER_MS, "min_bytes": 1}
    assert client.try_fetch(topic, 2, **long_wait).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.try_fetch(topic, -5, **long_wait).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.try_fetch(topic, 0, partition=1, **long_wait).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.try_fetch("absent", 0, **long_wait).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.try_list_offset("absent", LATEST).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION


@pytest.mark.parametrize("limit", ["max_bytes", "partition_max_bytes"])
def test_a_byte_limit_holds_but_never_blocks_the_first_batch(client, topic, limit):
    each = batch(bytes(1000))
    for _ in range(10):
        client.produce(topic, each)
    assert len(batches_in(client.try_fetch(topic, 0, **{limit: 1}).records)) == 1
    served = client.try_fetch(topic, 0, **{limit: 3 * len(each) + 100}).records
    assert len(batches_in(served)) == 3
    assert len(served) <= 3 * len(each) + 100


@pytest.fixture
def wide(client):
    """A topic of four partitions, each with eight batches of one record of 1,000 bytes."""
    client.create_topic("wide", 4)
    for number in range(32):
        client.append("wide", bytes(1000), partition=number % 4)
    return "wide"


def test_only_the_first_partition_may_exceed_the_limit(client, wide):
    answers = fetched(client.call("Fetch", 12, **fetch_fields(wide, dict.fromkeys(range(4), 0), max_bytes=10)))
    assert sorted(len(values(answer)) for answer in answers.values()) == [0, 0, 0, 1]


def test_no_partition_starves_in_a_session_with_a_small_limit(client, wide):
    positions = dict.fromkeys(range(4), 0)
    moved, session = dict(positions), 0
    for epoch in range(8):
        fields = fetch_fields(wide, moved, max_bytes=1500, session_id=session, session_epoch=epoch)
        response = client.call("Fetch", 12, **fields)
        session = response.session_id
        read = {partition: records_in(answer.records) for partition, answer in fetched(response).items()}
        moved = {partition: records[-1].offset + 1 for partition, records in read.items() if records}
        positions |= moved
    assert min(positions.values()) > 0, positions


def test_a_session_answers_only_for_what_changed(client):
    client.create_topic("t", 3)
    opening = client.call("Fetch", 12, **fetch_fields("t", {0: 0, 1: 0, 2: 0}, session_epoch=0))
    assert opening.session_id != 0
    assert set(fetched(opening)) == {0, 1, 2}

    def next_fetch(epoch, offsets, **fields):
        fields = fetch_fields("t", offsets, session_id=opening.session_id, session_epoch=epoch, **fields)
        return {partition: values(each) for partition, each in fetched(client.call("Fetch", 12, **fields)).items()}

    assert next_fetch(1, {}) == {}
    client.append("t", b"one", partition=1)
    assert next_fetch(2, {}) == {1: [b"one"]}
    assert next_fetch(3, {1: 1}) == {}
    client.append("t", b"forgotten", partition=2)
    client.append("t", b"zero", partition=0)
    assert next_fetch(4, {}, forgotten_topics_data=[{"topic": "t", "partitions": [2]}]) == {0: [b"zero"]}


def test_a_session_refuses_a_wrong_epoch_and_can_be_closed(client, topic):
    def fetch(session, epoch):
        return client.call("Fetch", 12, **fetch_fields(topic, {0: 0}, session_id=session, session_epoch=epoch))

    session = fetch(0, 0).session_id
    assert fetch(session, 5).error_code == Error.INVALID_FETCH_SESSION_EPOCH
    assert fetch(session, 1).error_code == Error.NONE
    closing = fetch(session, -1)
    assert (closing.error_code, closing.session_id) == (Error.NONE, 0)
    assert fetch(session, 2).error_code == Error.FETCH_SESSION_ID_NOT_FOUND


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_list_offsets_finds_the_ends_times_and_the_newest_record(broker, client, topic, connect, codec):
    def lookup(timestamp):
        answer = client.try_list_offset(topic, timestamp)
        assert answer.error_code == Error.NONE
        return answer.offset, answer.timestamp

    assert [lookup(kind) for kind in (EARLIEST, LATEST, MAX_TIMESTAMP, 0)] == [(0, -1), (0, -1), (-1, -1), (-1, -1)]
    for times in ([100, 300, 200], [250, 900, 400], [500, 900]):
        client.produce(topic, batch(*[Record(b"v", timestamp=at) for at in times], codec=codec))
    expected = {
        EARLIEST: (0, -1),
        EARLIEST_LOCAL: (0, -1),
        LATEST: (8, -1),
        MAX_TIMESTAMP: (4, 900),
        0: (0, 100),
        100: (0, 100),
        101: (1, 300),
        301: (4, 900),
        900: (4, 900),
        901: (-1, -1),
    }
    assert {timestamp: lookup(timestamp) for timestamp in expected} == expected

    broker.crash_and_restart()
    client = connect(broker)
    assert {timestamp: lookup(timestamp) for timestamp in expected} == expected

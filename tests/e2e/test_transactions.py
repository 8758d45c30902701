"""Both transaction protocols in raw requests, with the anomalies that Jepsen has found in other brokers."""

import random
import time
from copy import copy

import pytest

from harness.batches import batches_in
from harness.client import fetch_fields, fetched
from harness.transactor import READ_COMMITTED, Transactor, committed_in, read_committed, stable_offset
from harness.wait import wait_for
from harness.wire import Error


@pytest.fixture(params=[1, 2], ids=["version-1", "version-2"])
def begin(request, client, topic):
    """Makes a producer, in each protocol in turn."""
    return lambda name="writer", **options: Transactor(client, name, request.param, **options)


def test_readers_stop_at_an_open_transaction_and_skip_an_aborted_one(client, topic, begin):
    first, second = begin("first"), begin("second")
    client.append(topic, b"before")
    assert first.write(topic, b"a", b"b") == 1
    second.write(topic, b"doomed")
    client.append(topic, b"after")
    answer = client.try_fetch(topic, 0, isolation_level=READ_COMMITTED)
    assert (answer.last_stable_offset, answer.high_watermark, committed_in(answer)) == (1, 5, [b"before"])
    assert client.values(topic) == [b"before", b"a", b"b", b"doomed", b"after"]

    first.commit()
    assert (stable_offset(client, topic), read_committed(client, topic)) == (3, [b"before", b"a", b"b"])
    second.abort()
    assert read_committed(client, topic) == [b"before", b"a", b"b", b"after"]
    assert stable_offset(client, topic) == client.offset(topic) == 7
    markers = [each for each in batches_in(client.read_batches(topic)) if each.is_control_batch]
    assert [(each.producer_id, each.producer_epoch, next(iter(each)).commit) for each in markers] == [
        (first.producer_id, first.epoch, True),
        (second.producer_id, second.epoch, False),
    ]


def test_a_waiting_reader_is_woken_by_the_commit_and_sees_every_partition(broker, connect, client, begin):
    client.create_topic("wide", 20)
    writer, reader = begin(), connect(broker)
    for partition in range(20):
        writer.write("wide", b"%d" % partition, partition=partition)
    wait = {"isolation_level": READ_COMMITTED, "min_bytes": 1, "max_wait_ms": 50_000}
    reader.send("Fetch", 12, **fetch_fields("wide", dict.fromkeys(range(20), 0), **wait))
    assert reader.is_silent_for(0.2)
    writer.commit()
    seen = {partition: committed_in(answer) for partition, answer in fetched(reader.receive()).items()}
    assert seen == {partition: [b"%d" % partition] for partition in range(20)}


def test_interleaved_transactions_read_the_same_from_any_offset_and_in_tiny_fetches(client, topic, begin):
    chance = random.Random(7)
    writers = {begin(f"writer-{number}"): [] for number in range(4)}
    committed = []
    for number in range(100):
        writer, written = chance.choice(list(writers.items()))
        written.append((writer.write(topic, b"%d" % number), b"%d" % number))
        if chance.random() < 0.35:
            commit = chance.random() < 0.5
            assert writer.try_end(commit) == Error.NONE
            committed += written if commit else []
            written.clear()
    for writer, written in writers.items():
        if written:
            writer.abort()
    committed.sort()
    assert 20 < len(committed) < 80
    for start, limit in [(0, 1), (0, 300), *((start, 1 << 20) for start in range(0, 120, 7))]:
        expected = [value for offset, value in committed if offset >= start]
        assert read_committed(client, topic, start=start, limit=limit) == expected, (start, limit)


def test_a_new_producer_fences_the_old_one_and_aborts_its_transaction(client, topic, begin):
    old = begin()
    old.write(topic, b"old")
    new = begin()
    assert (new.producer_id, new.epoch) == (old.producer_id, old.epoch + 1)
    assert stable_offset(client, topic) == 2
    new.write(topic, b"new")

    refused = old.try_produce(topic, b"zombie")
    assert (refused.error_code, refused.base_offset) == (Error.INVALID_PRODUCER_EPOCH, -1)
    assert [*old.try_add(topic, 0), old.try_end(True), old.try_end(False), old.try_init()] == [
        Error.PRODUCER_FENCED
    ] * 4
    assert old.try_add(topic, 0, version=1) == [Error.INVALID_PRODUCER_EPOCH]
    new.commit()
    assert read_committed(client, topic) == [b"new"]


def test_a_producer_bumps_its_own_epoch_once_however_often_it_asks(client, topic, begin):
    writer = begin()
    writer.write(topic, b"given up")
    repeat = copy(writer)
    assert writer.try_init() == repeat.try_init() == Error.NONE
    assert writer.epoch == repeat.epoch == 1
    writer.write(topic, b"kept")
    writer.commit()
    assert read_committed(client, topic) == [b"kept"]


@pytest.mark.parametrize("commit", [True, False])
def test_an_end_can_be_repeated_but_not_reversed(client, topic, begin, commit):
    writer = begin()
    writer.write(topic, b"v")
    repeat, reverse = copy(writer), copy(writer)
    assert writer.try_end(commit) == repeat.try_end(commit) == Error.NONE
    assert repeat.identity == writer.identity
    assert reverse.try_end(not commit) == Error.INVALID_TXN_STATE
    assert (client.offset(topic), read_committed(client, topic)) == (2, [b"v"] if commit else [])


def test_a_repeated_batch_is_stored_once(client, topic, begin):
    writer = begin()
    repeat = copy(writer)
    assert writer.write(topic, b"v") == repeat.write(topic, b"v") == 0
    writer.commit()
    assert read_committed(client, topic) == [b"v"]


def test_a_batch_that_arrives_after_its_abort_is_refused(client, topic, begin):
    writer = begin()
    writer.write(topic, b"early")
    delayed = copy(writer)
    writer.abort()
    refusal = Error.INVALID_TXN_STATE if writer.protocol == 1 else Error.INVALID_PRODUCER_EPOCH
    assert delayed.try_produce(topic, b"late").error_code == refusal
    client.append(topic, b"plain")
    assert (stable_offset(client, topic), read_committed(client, topic)) == (3, [b"plain"])


def test_version_1_writes_only_to_partitions_that_it_has_added(client):
    client.create_topic("t", 2)
    writer = Transactor(client, "writer", 1)
    assert writer.try_end(True) == writer.try_end(False) == Error.INVALID_TXN_STATE
    assert writer.try_add("t", 1, 2) == [Error.OPERATION_NOT_ATTEMPTED, Error.UNKNOWN_TOPIC_OR_PARTITION]
    writer.write("t", b"v")
    assert writer.try_produce("t", b"stray", partition=1).error_code == Error.INVALID_TXN_STATE
    writer.commit()
    assert [client.offset("t", partition=partition) for partition in (0, 1)] == [2, 0]


def test_version_2_fences_a_first_batch_that_its_abort_overtook(client, topic):
    writer = Transactor(client, "writer", 2)
    delayed = copy(writer)
    writer.abort()
    assert delayed.try_produce(topic, b"late").error_code == Error.INVALID_PRODUCER_EPOCH
    assert client.offset(topic) == 0


@pytest.mark.parametrize("commit", [True, False])
def test_in_version_2_a_delayed_end_does_not_end_the_next_transaction(client, topic, commit):
    writer = Transactor(client, "writer", 2)
    writer.write(topic, b"first")
    delayed = copy(writer)
    assert writer.try_end(commit) == Error.NONE
    start = writer.write(topic, b"second")
    assert delayed.try_end(commit) == Error.PRODUCER_FENCED
    assert stable_offset(client, topic) == start
    assert writer.try_end(not commit) == Error.NONE
    assert read_committed(client, topic) == [b"first" if commit else b"second"]


def test_a_transaction_that_times_out_is_aborted_and_its_producer_can_go_on(client, topic, begin):
    writer = begin(timeout_ms=1000)
    writer.write(topic, b"slow")
    wait_for("the abort", lambda: stable_offset(client, topic) == 2)
    assert writer.try_produce(topic, b"late").error_code == Error.INVALID_PRODUCER_EPOCH
    assert writer.try_end(True) == (Error.PRODUCER_FENCED if writer.protocol == 1 else Error.INVALID_TXN_STATE)

    writer.timeout_ms = 600_000
    assert writer.try_init() == Error.NONE
    writer.write(topic, b"next")
    writer.commit()
    assert read_committed(client, topic) == [b"next"]


def test_a_commit_that_races_its_time_out_is_answered_truthfully(client, topic, begin):
    writer, acknowledged, timed_out = begin(timeout_ms=1), [], []

    def race():
        value = b"%d" % (len(acknowledged) + len(timed_out))
        added = writer.protocol == 2 or writer.try_add(topic, 0) == [Error.NONE]
        written = added and writer.try_produce(topic, value).error_code == Error.NONE
        # The broker looks for late transactions now and then, and this one is late for most of its life.
        time.sleep(0.1)
        if written and writer.try_end(True) == Error.NONE:
            acknowledged.append(value)
        else:
            timed_out.append(value)
            assert writer.try_init() == Error.NONE
        return acknowledged and timed_out

    wait_for("both outcomes", race)
    assert stable_offset(client, topic) == client.offset(topic)
    assert read_committed(client, topic) == acknowledged


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_transactions_outlive_the_broker(broker, connect, topic, begin, stop):
    ended, open_, abandoned, zombie = begin("ended"), begin("open"), begin("abandoned", timeout_ms=1000), begin()
    ended.write(topic, b"aborted")
    ended.abort()
    ended.write(topic, b"committed")
    unanswered = copy(ended)
    ended.commit()
    start = open_.write(topic, b"open")
    begin()
    abandoned.write(topic, b"abandoned")

    getattr(broker, stop)()
    client = unanswered.client = open_.client = zombie.client = connect(broker.start())
    assert (stable_offset(client, topic), read_committed(client, topic)) == (start, [b"committed"])
    assert (unanswered.try_end(True), zombie.try_init()) == (Error.NONE, Error.PRODUCER_FENCED)
    open_.write(topic, b"resumed")
    open_.commit()
    wait_for("the time-out", lambda: stable_offset(client, topic) == client.offset(topic))
    assert read_committed(client, topic) == [b"committed", b"open", b"resumed"]


def test_a_transaction_survives_the_deletion_of_a_topic_and_of_its_first_records(client, topic, begin):
    client.create_topic("doomed")
    kept, aborted = begin("kept"), begin("aborted")
    kept.write("doomed", b"v")
    aborted.write(topic, b"x", b"y")
    aborted.write(topic, b"z")
    kept.write(topic, b"v")
    client.delete_topic("doomed")
    client.create_topic("doomed")
    kept.commit()
    aborted.abort()
    assert client.try_delete_records(topic, 2).error_code == Error.NONE
    assert (read_committed(client, topic, start=2), client.offset("doomed")) == ([b"v"], 0)


def test_bad_ids_and_time_outs_are_refused(client, topic):
    def init(name, timeout_ms):
        return client.call("InitProducerId", 4, transactional_id=name, transaction_timeout_ms=timeout_ms).error_code

    assert [init(name, 1000) for name in ("", "x" * 1025, "x" * 1024)] == [Error.INVALID_REQUEST] * 2 + [Error.NONE]
    assert [init("t", ms) for ms in (0, 3_600_001, 3_600_000)] == [Error.INVALID_TRANSACTION_TIMEOUT] * 2 + [Error.NONE]
    stranger = Transactor(client, "stranger", 2)
    stranger.producer_id += 1000
    codes = [*stranger.try_add(topic, 0), stranger.try_produce(topic, b"v").error_code, stranger.try_end(True)]
    assert codes == [Error.INVALID_PRODUCER_ID_MAPPING] * 3

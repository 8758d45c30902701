"""Scheduled delivery: a record is visible from its timestamp on, and nothing reads or deletes it before."""

import asyncio
from contextlib import closing

import aiokafka
import pytest
from aiokafka.errors import InvalidTimestampError
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from harness.archive import flip, restore, verify
from harness.batches import Record, batch, now_ms, records_in
from harness.client import EARLIEST, TOPIC, fetch_fields, fetched
from harness.clients import REAL_CLIENTS, confluent_consumer, confluent_deliver, confluent_poll, confluent_producer
from harness.cluster import Cluster
from harness.export import Exporter, rows
from harness.groups import committed
from harness.settings import alter, try_alter
from harness.storage import BRISK, STILL, objects_read
from harness.stores import Directory
from harness.terminal import on_a_terminal
from harness.transactor import Transactor, committed_in, stable_offset
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

SCHEDULED = {"delivery.mode": "scheduled"}
MONOTONIC = {**SCHEDULED, "delivery.schedule.monotonic": "true"}
HOUR_MS = 3_600_000
MAX_TIMESTAMP = -3
#: Longer than a connection waits, so only a record can end such a fetch in time.
FOR_EVER = {"max_wait_ms": 300_000, "min_bytes": 1}


def at(timestamp, *values, **fields):
    return batch(*(Record(value, timestamp=timestamp) for value in values), **fields)


def values_in(answer):
    assert answer.error_code == Error.NONE, answer
    return [record.value for record in records_in(answer.records)]


def wait_tiered_to(broker, topic, end):
    with broker.connect() as client:
        wait_for("the log to be tiered", lambda: client.try_list_offset(topic, -5, version=9).offset == end - 1)


def held(client, settings=SCHEDULED):
    """The topic `jobs`: two records that are due, two that are pending, and an old one behind those."""
    client.create_topic("jobs", settings=settings)
    then = now_ms() - 60_000
    client.produce("jobs", at(then + 1, b"a"))
    client.produce("jobs", at(then, b"b"))
    client.produce("jobs", batch(Record(b"c", timestamp=then + 2), Record(b"d", timestamp=then + 2 * HOUR_MS)))
    client.produce("jobs", at(then + 3, b"e"))
    return then


@pytest.fixture
def run(sakia, broker):
    return lambda *words, **options: sakia.run(*words, "--bootstrap", broker.address, **options)


@pytest.mark.parametrize("name", REAL_CLIENTS)
def test_a_real_consumer_gets_a_record_no_earlier_than_its_timestamp(broker, client, need, name):
    need(REAL_CLIENTS[name].program)
    client.create_topic("jobs", settings=SCHEDULED)
    due = now_ms() + 1500
    confluent_deliver(confluent_producer(broker.address), "jobs", [{"value": b"later", "timestamp": due}])
    client.append("jobs", b"behind")
    assert REAL_CLIENTS[name].read(broker.address, "jobs", 2) == [b"later", b"behind"]
    assert now_ms() >= due


@pytest.mark.parametrize("settings", [STILL, BRISK], ids=["wal", "segments"])
def test_each_batch_comes_in_its_turn_after_a_crash(new_broker, bucket, settings):
    writer = new_broker(bucket, **settings).start()
    with writer.connect() as client:
        client.create_topic("jobs", settings=SCHEDULED)
        first = now_ms() + 3000
        for number in range(6):
            client.produce("jobs", at(first + 300 * number, b"%d" % number, bytes(20_000)))
        client.produce("jobs", at(first + HOUR_MS, b"never"))
    if settings is BRISK:
        wait_tiered_to(writer, "jobs", 13)
    writer.crash_and_restart()

    with closing(confluent_consumer(writer.address, {"fetch.wait.max.ms": 50_000})) as consumer:
        consumer.assign([TopicPartition("jobs", 0, OFFSET_BEGINNING)])
        for offset in range(12):
            (message,) = confluent_poll(consumer, 1)
            assert message.offset() == offset
            assert now_ms() >= message.timestamp()[1]
        assert consumer.poll(0.3) is None


def test_a_fetch_that_waits_is_woken_by_an_earlier_time_in_another_partition(broker, client, connect):
    client.create_topic("jobs", 2, SCHEDULED)
    client.produce("jobs", at(now_ms() + HOUR_MS, b"never"))
    waiting = connect(broker)
    waiting.send("Fetch", 12, **fetch_fields("jobs", {0: 0, 1: 0}, **FOR_EVER))
    assert waiting.is_silent_for(0.1)
    due = now_ms() + 700
    client.produce("jobs", at(due, b"one", b"two"), partition=1)
    answers = fetched(waiting.receive())
    assert now_ms() >= due
    assert [values_in(answers[index]) for index in (0, 1)] == [[], [b"one", b"two"]]


def test_fetches_that_wait_for_a_tiered_batch_read_nothing_and_are_not_answered(new_broker, bucket, connect):
    broker = new_broker(bucket, **BRISK).start()
    held(connect(broker))
    wait_tiered_to(broker, "jobs", 5)
    broker.stop()
    broker.settings.update(STILL)
    client = connect(broker.start())
    assert values_in(client.try_fetch("jobs", 2)) == []
    before = objects_read(broker)
    waiting = [connect(broker) for _ in range(20)]
    for each in waiting:
        each.send("Fetch", 12, **fetch_fields("jobs", {0: 2}, **FOR_EVER))
    assert [values_in(client.try_fetch("jobs", 2)) for _ in range(30)] == [[]] * 30
    assert waiting[0].is_silent_for(1.2)
    # The broker's check of its store reads a few objects of its own.
    assert objects_read(broker) - before < 10


def test_changing_the_mode_takes_effect_on_fetches_that_wait(broker, client, connect):
    client.create_topic("jobs")
    waiting = connect(broker)
    waiting.send("Fetch", 12, **fetch_fields("jobs", {0: 0}, **FOR_EVER))
    alter(client, TOPIC, "jobs", SCHEDULED)
    client.produce("jobs", at(now_ms() + HOUR_MS, b"one", b"two"))
    assert waiting.is_silent_for(0.3)
    alter(client, TOPIC, "jobs", {"delivery.mode": None})
    assert values_in(fetched(waiting.receive())[0]) == [b"one", b"two"]
    alter(client, TOPIC, "jobs", SCHEDULED)
    assert client.offset("jobs") == 0


@pytest.mark.parametrize("settings", [STILL, BRISK], ids=["wal", "segments"])
def test_no_request_shows_or_deletes_what_is_pending(new_broker, directory, connect, settings):
    broker = new_broker(directory, **settings).start()
    client = connect(broker)
    then = held(client)
    if settings is BRISK:
        wait_tiered_to(broker, "jobs", 5)
        wait_for("the metric", lambda: client.offset("jobs") and broker.metric("sakia_delivery_pending_offsets") == 3)

    answers = [client.try_fetch("jobs", offset) for offset in range(7)]
    assert [values_in(answer) for answer in answers[:6]] == [[b"a", b"b"], [b"b"], [], [], [], []]
    assert (answers[2].high_watermark, answers[6].error_code) == (5, Error.OFFSET_OUT_OF_RANGE)
    assert (client.offset("jobs"), stable_offset(client, "jobs")) == (2, 2)
    assert [client.offset("jobs", time) for time in (then, then + 2, MAX_TIMESTAMP)] == [0, -1, 0]

    assert client.try_delete_records("jobs", 6).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.try_delete_records("jobs", 1).low_watermark == 1
    assert client.offset("jobs", MAX_TIMESTAMP) == 1
    assert [client.try_delete_records("jobs", before).low_watermark for before in (4, -1)] == [2, 2]
    assert [client.offset("jobs", time) for time in (EARLIEST, MAX_TIMESTAMP)] == [2, -1]
    alter(client, TOPIC, "jobs", {"delivery.mode": "immediate"})
    assert client.values("jobs") == [b"c", b"d", b"e"]


def test_damage_at_the_watermark_is_an_error_and_no_wait(new_broker, directory, connect):
    broker = new_broker(directory, **BRISK).start()
    client = connect(broker)
    client.create_topic("jobs", settings=SCHEDULED)
    client.produce("jobs", at(now_ms() + HOUR_MS, b"pending"))
    wait_tiered_to(broker, "jobs", 1)
    broker.stop()
    (segment,) = directory.keys("segments/")
    flip(directory, segment, b"pending")
    broker.settings.update(STILL)
    client = connect(broker.start())
    assert client.try_fetch("jobs", 0, **FOR_EVER).error_code == Error.KAFKA_STORAGE_ERROR
    assert client.try_delete_records("jobs", -1).error_code == Error.KAFKA_STORAGE_ERROR


def test_a_committed_reader_waits_for_the_transaction_and_for_the_time(client):
    client.create_topic("jobs", settings=SCHEDULED)
    aborting, committing = Transactor(client, "one", 2), Transactor(client, "two", 2)
    aborting.write("jobs", b"aborted")
    committing.write("jobs", b"committed")
    client.produce("jobs", at(now_ms() + HOUR_MS, b"never"))
    wait_for("both to be due", lambda: client.offset("jobs") == 2)
    assert stable_offset(client, "jobs") == 0
    aborting.abort()
    committing.commit()
    assert stable_offset(client, "jobs") == 2
    assert committed_in(client.try_fetch("jobs", 0, isolation_level=1)) == [b"committed"]


def test_the_settings_exclude_compaction_and_limit_the_delay(client):
    for other in ({"cleanup.policy": "compact"}, {"message.timestamp.type": "LogAppendTime"}):
        assert client.try_create_topic("jobs", 1, {**SCHEDULED, **other}).error_code == Error.INVALID_CONFIG
    client.create_topic("jobs", settings=SCHEDULED)
    assert "excludes cleanup.policy" in try_alter(client, TOPIC, "jobs", {"cleanup.policy": "compact"}).error_message

    far = at(now_ms() + 8 * 24 * HOUR_MS, b"far")
    refused = client.try_produce("jobs", far)
    assert (refused.error_code, "delivery.max.delay.ms" in refused.error_message) == (Error.INVALID_TIMESTAMP, True)
    alter(client, TOPIC, "jobs", {"delivery.max.delay.ms": "-1"})
    assert [client.produce("jobs", each) for each in (at(2**63 - 1, b"never"), far)] == [0, 1]
    assert values_in(client.try_fetch("jobs", 0, max_wait_ms=50, min_bytes=1)) == []


def test_a_monotonic_schedule_holds_across_brokers_and_lets_a_retry_through(new_broker, bucket, connect):
    first, second = map(connect, Cluster([new_broker(bucket) for _ in range(2)]).start().brokers)
    first.create_topic("jobs", settings=MONOTONIC)
    due = now_ms() + HOUR_MS
    retried = at(due, b"first", producer=first.new_producer(), sequence=0)
    assert [first.produce("jobs", each) for each in (retried, at(due + 10, b"second"))] == [0, 1]
    refused = second.try_produce("jobs", at(due + 9, b"early"))
    assert (refused.error_code, "monotonic" in refused.error_message) == (Error.INVALID_TIMESTAMP, True)
    assert [second.produce("jobs", each) for each in (retried, at(due + 10, b"third"))] == [0, 2]


def test_idempotent_producers_go_on_after_a_batch_was_out_of_schedule(broker, client):
    client.create_topic("jobs", settings=MONOTONIC)
    due = now_ms() + HOUR_MS
    client.produce("jobs", at(due, b"first"))

    async def write():
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=broker.address, enable_idempotence=True) as producer:
            with pytest.raises(InvalidTimestampError):
                await producer.send_and_wait("jobs", b"early", timestamp_ms=due - 1)
            await producer.send_and_wait("jobs", b"aiokafka", timestamp_ms=due)

    asyncio.run(asyncio.wait_for(write(), DEADLINE_S))
    producer = confluent_producer(broker.address, {"enable.idempotence": True})
    confluent_deliver(producer, "jobs", [{"value": b"before", "timestamp": due}])
    with pytest.raises(AssertionError, match="INVALID_TIMESTAMP"):
        confluent_deliver(producer, "jobs", [{"value": b"early", "timestamp": due - 1}])
    confluent_deliver(producer, "jobs", [{"value": b"after", "timestamp": due}])
    alter(client, TOPIC, "jobs", {"delivery.mode": "immediate"})
    assert client.values("jobs") == [b"first", b"aiokafka", b"before", b"after"]


def test_produce_schedules_by_a_delay_or_a_time_and_only_on_a_scheduled_topic(run, client, topic):
    for name in (topic, "missing"):
        refused = run("produce", name, "--deliver-at", "1h", stdin=b"x\n")
        assert (refused.code != 0, "delivery.mode=scheduled" in refused.stderr) == (True, True), refused.text
    assert (client.offset(topic), client.topics()) == (0, {topic})
    assert "or a delay such as 10m" in run("produce", topic, "--deliver-at", "15").stderr

    client.create_topic("jobs", settings={**SCHEDULED, "delivery.max.delay.ms": "-1"})
    before = now_ms()
    for when in ("2001-01-01", "+2h", "2100-01-01T01:00:00+01:00"):
        assert run("produce", "jobs", "--deliver-at", when, stdin=b"x\n").code == 0
    alter(client, TOPIC, "jobs", {"delivery.mode": "immediate"})
    passed, delayed, timed = (record.timestamp for record in client.read("jobs"))
    assert before <= passed <= delayed - 2 * HOUR_MS <= now_ms()
    assert timed == 4_102_444_800_000


def test_the_commands_end_at_the_watermark_and_count_what_is_pending(run, sakia, broker, client):
    held(client)
    assert run("consume", "jobs").stdout == b"a\nb\n"
    assert run("group", "reset-offsets", "workers", "--topic", "jobs", "--to", "latest").code == 0
    assert committed(client, "workers") == {("jobs", 0): 2}
    assert "Waiting for delivery after END: up to 3 records." in run("topic", "describe", "jobs").text

    def asked(*words):
        return on_a_terminal(sakia, ["topic", *words, "--bootstrap", broker.address], b"n\n").text

    assert "with up to 5 records" in asked("delete", "jobs")
    assert "topic jobs: up to 2 records now" in asked("config", "set", "jobs", "retention.ms=1")
    assert "not yet due in topic jobs: up to 3 records" in asked("config", "delete", "jobs", "delivery.mode")


@pytest.mark.parametrize("settings", [STILL, BRISK], ids=["wal", "segments"])
def test_an_export_writes_a_record_once_it_is_due(new_broker, sakia, directory, connect, tmp_path, settings):
    broker, lake = new_broker(directory, **settings).start(), Directory(tmp_path / "lake")
    client = connect(broker)
    held(client)
    if settings is BRISK:
        wait_tiered_to(broker, "jobs", 5)

    def export():
        (report,) = Exporter(sakia, directory, lake, "--topic", "jobs").report()["topics"]
        return report["records"], report["unstable_offsets"]

    assert [export(), export()] == [(2, 3), (0, 3)]
    alter(client, TOPIC, "jobs", {"delivery.mode": "immediate"})
    assert export() == (3, 0)
    assert rows(lake, "value") == [(b"a",), (b"b",), (b"c",), (b"d",), (b"e",)]


def test_a_restored_copy_has_the_pending_records_and_their_schedule(
    new_broker, sakia, directory, client, connect, tmp_path
):
    held(client)
    copy = Directory(tmp_path / "copy")
    restore(sakia, directory, copy)
    verify(sakia, copy)
    there = connect(new_broker(copy).start())
    assert there.values("jobs") == [b"a", b"b"]
    alter(there, TOPIC, "jobs", {"delivery.mode": "immediate"})
    assert there.values("jobs") == [b"a", b"b", b"c", b"d", b"e"]


def test_an_import_counts_what_is_pending_at_its_source_as_lag(client, importer, here):
    held(client)
    importer.run("start", "--topic", "jobs")
    importer.wait_topic("jobs", lag=3)
    assert (here.settings("jobs")["delivery.mode"], here.values("jobs")) == ("scheduled", [b"a", b"b"])


@pytest.mark.full
def test_records_come_within_a_second_from_segments_that_no_broker_holds(new_broker, bucket, connect):
    broker = new_broker(bucket, **BRISK).start()
    client = connect(broker)
    client.create_topic("jobs", settings=SCHEDULED)
    first = now_ms() + 8000
    for number in range(40):
        client.produce("jobs", at(first + 100 * number, bytes(40_000)))
    wait_tiered_to(broker, "jobs", 40)
    broker.crash_and_restart()
    client, delays = connect(broker), []
    while len(delays) < 40:
        records = records_in(client.try_fetch("jobs", len(delays), **FOR_EVER).records)
        delays += [now_ms() - record.timestamp for record in records]
    # The median, since a busy machine may hold up any one of them.
    assert 0 <= min(delays) <= sorted(delays)[20] < 1000, delays

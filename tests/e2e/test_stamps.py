"""`sakia inspect --offset`: the entry that made a record visible."""

import json
import time

import pytest

from harness.archive import records, restore
from harness.clients import confluent_deliver, confluent_producer
from harness.storage import BRISK, BRISK_INTERVAL_MS, STILL, inspect, wait_tiered
from harness.stores import Directory
from harness.wait import DEADLINE_S, wait_for


@pytest.fixture
def stamp(sakia, directory):
    """Gives the report, or the message if `code` says that there is none."""

    def find(record, store=directory, code=0):
        outcome = sakia.run("inspect", "--store", store.url, "--offset", record, "--json")
        assert outcome.code == code, outcome.text
        return outcome.stderr if code else json.loads(outcome.stdout)

    return find


def begin(address, name, topic, *values, partition=0):
    """A real producer, whose open transaction has these values."""
    producer = confluent_producer(address, {"transactional.id": name, "transaction.timeout.ms": 600_000})
    producer.init_transactions(DEADLINE_S)
    producer.begin_transaction()
    confluent_deliver(producer, topic, [{"value": value, "partition": partition} for value in values])
    return producer


def test_a_stamp_is_the_first_entry_at_which_a_restore_has_the_record(sakia, stamp, new_broker, directory, tmp_path):
    broker = new_broker(directory, tier_interval=f"{BRISK_INTERVAL_MS}ms").start()
    with broker.connect() as client:
        client.create_topic("events")
        client.append("events", b"a")
        wait_tiered(broker, "events")
        started_ms = time.time() * 1000
        client.append("events", b"b", b"c")
        ended_ms = time.time() * 1000
        client.append("events", b"d")
        wait_tiered(broker, "events")
        client.try_delete_records("events", 3)
    found = stamp("events:0:2")
    entry, time_ms = found["entry"], found["time_ms"]
    place = {"topic": "events", "partition": 0, "offset": 2}
    assert found == {**place, "entry": entry, "time_ms": time_ms, "appended_entry": entry, "transaction": None}
    assert started_ms - 5000 < time_ms < ended_ms + 5000
    assert stamp("events:0:0")["entry"] < stamp("events:0:1")["entry"] == entry < stamp("events:0:3")["entry"]
    for slot, values in [(entry - 1, [b"a"]), (entry, [b"a", b"b", b"c"])]:
        copy = Directory(tmp_path / f"at-{slot}")
        restore(sakia, directory, copy, "--at-entry", str(slot))
        assert [value for _, _, value in records(new_broker(copy).start().address, "events")] == values
    assert "older than the history" in stamp("events:0:0", copy, code=1)


def test_the_records_and_markers_of_a_transaction_have_the_stamp_of_its_end(stamp, broker, client):
    client.create_topic("events", 2)
    slow = begin(broker.address, "slow", "events", b"0")
    kept = begin(broker.address, "kept", "events", b"1")
    confluent_deliver(kept, "events", [{"value": b"0", "partition": 1}])
    dropped = begin(broker.address, "dropped", "events", b"2")
    client.append("events", b"3")
    kept.commit_transaction(DEADLINE_S)
    dropped.abort_transaction(DEADLINE_S)
    kept.begin_transaction()
    confluent_deliver(kept, "events", [{"value": b"6", "partition": 0}])

    stamps = [stamp(f"events:0:{offset}") for offset in range(7)]
    outcomes = ["open", "committed", "aborted", None, "committed", "aborted", "open"]
    assert [each["transaction"] for each in stamps] == outcomes
    appended = [each["appended_entry"] for each in stamps]
    assert appended == sorted(set(appended))
    ends = [None, appended[4], appended[5], appended[3], appended[4], appended[5], None]
    assert [each["entry"] for each in stamps] == ends
    assert stamp("events:1:0")["entry"] == appended[4] and stamps[0]["time_ms"] is None

    slow.commit_transaction(DEADLINE_S)
    assert stamp("events:0:0")["entry"] == stamp("events:0:7")["entry"] > appended[6]


def test_only_a_transaction_that_ended_inside_the_history_has_a_stamp_for_older_records(
    sakia, stamp, new_broker, directory
):
    broker = new_broker(directory, **BRISK).start()
    with broker.connect() as client:
        client.create_topic("events")
        client.create_topic("gone")
        client.delete_topic("gone")
        client.append("events", b"0")
        slow = begin(broker.address, "slow", "events", b"1")
        client.append("events", b"2")
    last = inspect(sakia, directory)["last_slot"]
    wait_for("the history to move on", lambda: inspect(sakia, directory)["floor_slot"] >= last)
    assert sakia.run("history", "set", "1h", "--bootstrap", broker.address).code == 0
    broker.settings.update(STILL)
    broker.crash_and_restart()
    slow.abort_transaction(DEADLINE_S)

    found = stamp("events:0:1")
    assert (found["appended_entry"], found["transaction"]) == (None, "aborted")
    assert found["entry"] == stamp("events:0:3")["entry"]
    start = inspect(sakia, directory)["floor_slot"]
    for offset in (0, 2):
        assert f"older than the history, which starts after entry {start}" in stamp(f"events:0:{offset}", code=1)
    assert "deleted, before the history" in stamp("gone:0:0", code=1)


def test_a_name_means_the_newest_topic_that_had_it(stamp, client, topic):
    client.append(topic, b"a", b"b")
    first = stamp("events:0:1")
    client.delete_topic(topic)
    assert stamp("events:0:1") == first
    client.create_topic(topic)
    client.append(topic, b"c")
    second = stamp("events:0:0")
    assert second["entry"] > first["entry"]
    assert "ends before offset 1" in stamp("events:0:1", code=1)
    client.delete_topic(topic)
    assert stamp("events:0:0") == second


def test_an_imported_record_has_the_entry_that_copied_it(stamp, source, importer):
    topic = source.new_topic()
    source.append(topic, b"0", b"1")
    source.trim(topic, 2)
    begin(source.address, "kept", topic, b"2").commit_transaction(DEADLINE_S)
    begin(source.address, "dropped", topic, b"4").abort_transaction(DEADLINE_S)
    importer.copy(topic)
    source.append(topic, b"6")
    importer.catch_up(topic)
    stamps = [stamp(f"{topic}:0:{offset}", importer.store) for offset in (2, 4, 6)]
    assert [each["transaction"] for each in stamps] == ["committed", "aborted", None]
    assert stamps[0]["entry"] <= stamps[1]["entry"] < stamps[2]["entry"]
    assert "already gone" in stamp(f"{topic}:0:1", importer.store, code=1)


def test_a_record_that_is_named_wrongly_is_refused_with_the_reason(stamp, topic):
    assert "in no topic" in stamp("other:0:0", code=1)
    assert "in no partition" in stamp("events:1:0", code=1)
    assert "ends before offset 0" in stamp("events:0:0", code=1)
    for text in ["events", "events:0", ":0:0", "events:0:-1", "events:x:0", "events:0:0:0"]:
        assert "TOPIC:PARTITION:OFFSET" in stamp(text, code=2)

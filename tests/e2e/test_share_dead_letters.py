"""A record that a share group gives up is written to its dead-letter topic exactly once."""

import pytest

from harness.batches import Record, batch
from harness.client import BROKER, TOPIC
from harness.cluster import Cluster
from harness.fleet import ask_until, at, findings
from harness.proxy import Faults
from harness.settings import alter
from harness.shares import (
    ACCEPT,
    COPIES,
    DEAD_LETTERS,
    DELIVERIES,
    LOCK,
    REJECT,
    RELEASE,
    WORKERS,
    Worker,
    configure,
    numbers,
    prepare,
    progress,
    wait_progress,
)
from harness.wait import wait_for

REJECTED, EXHAUSTED = "Offset rejected by client.", "Offset delivery count exceeded the threshold."


def origin(letter):
    return {name.removeprefix("__dlq.errors."): value.decode() for name, value in letter.headers}


def offsets_in(client, topic="dead"):
    return sorted(int(origin(letter)["offset"]) for letter in client.read(topic))


def test_a_letter_says_where_its_record_is_and_why_it_was_given_up(client, new_worker):
    client.create_topic("jobs", 4)
    client.create_topic("dead", 2)
    configure(client, {DEAD_LETTERS: "dead", DELIVERIES: "2"})
    client.produce("jobs", batch(*(Record(value, b"key") for value in numbers(range(4)))), 3)
    worker = new_worker("jobs", partition=3)
    worker.take(4)
    assert not worker.outcome({0: ACCEPT, 1: REJECT, 2: RELEASE, 3: RELEASE})
    assert worker.take(1) == {2: 2}
    worker.acknowledge(RELEASE, [2])
    configure(client, {LOCK: "1000"})
    assert worker.take(1) == {3: 2}
    wait_for("the start offset to pass them", lambda: progress(client)["jobs", 3] == (4, 0))

    letters = client.read("dead", 1)
    source = {"topic": "jobs", "partition": "3", "group": WORKERS}
    assert [origin(letter) for letter in letters] == [
        source | {"offset": "1", "delivery.count": "1", "message": REJECTED},
        source | {"offset": "2", "delivery.count": "2", "message": EXHAUSTED},
        source | {"offset": "3", "delivery.count": "2", "message": EXHAUSTED},
    ]
    assert {(letter.key, letter.value) for letter in letters} == {(None, None)} and not client.offset("dead")


def test_a_missing_topic_is_created_and_letters_have_the_key_and_value_if_asked(client, topic, worker):
    configure(client, {DEAD_LETTERS: "dead", COPIES: "true"})
    records = [Record(b"plain", b"key"), Record(None, b"tombstone"), Record(b"")]
    records += [Record(bytes([number]) * 600_000) for number in range(3)]
    client.produce(topic, batch(*records, codec="zstd"))
    worker.acknowledge(REJECT, worker.take(6))
    wait_progress(client, topic, 6, 0)
    assert [(each.key, each.value) for each in client.read("dead")] == [(each.key, each.value) for each in records]
    assert len(client.read_batches("dead")) < 100_000, "the letters are not compressed as their records were"


def test_a_letter_is_written_even_if_its_record_was_deleted_while_it_waited(client, topic, worker):
    client.create_topic("dead", 1, {"cleanup.policy": "compact"})
    configure(client, {DEAD_LETTERS: "dead", COPIES: "true"})
    client.append(topic, b"0")
    worker.acknowledge(REJECT, worker.take(1))
    client.try_delete_records(topic, 1)
    alter(client, TOPIC, "dead", {"cleanup.policy": "delete"})
    assert wait_for("the letter", lambda: offsets_in(client)) == [0]


@pytest.mark.parametrize(
    ("unusable", "remedy"),
    [
        (None, "create it"),
        ({"cleanup.policy": "compact"}, "mend it"),
        ({"confluent.value.schema.validation": "true"}, "name another"),
        ({"delivery.mode": "scheduled"}, "unset the name"),
    ],
)
def test_letters_wait_for_a_usable_topic_and_the_doctor_says_so(sakia, broker, client, topic, worker, unusable, remedy):
    alter(client, BROKER, "", {"auto.create.topics.enable": "false"})
    if unusable:
        client.create_topic("dead", 1, unusable)
    configure(client, {DEAD_LETTERS: "dead"})
    client.append(topic, *numbers(range(2)))
    worker.take(2)
    assert not worker.outcome({0: REJECT, 1: ACCEPT})
    ask_until(sakia, lambda report: "dead-letters-waiting" in findings(report), "doctor", *at(broker))
    assert progress(client)[topic, 0][0] == 0 and worker.gets_nothing()
    worker.leave()
    forgotten = client.call("DeleteShareGroupOffsets", 0, group_id=WORKERS, topics=[{"topic_name": topic}])
    assert "dead letters are not all written" in forgotten.error_message

    if remedy == "create it":
        client.create_topic("dead")
    elif remedy == "mend it":
        alter(client, TOPIC, "dead", dict.fromkeys(unusable))
    elif remedy == "name another":
        client.create_topic("other")
        configure(client, {DEAD_LETTERS: "other"})
    else:
        configure(client, {DEAD_LETTERS: None})
    wait_progress(client, topic, 2, 0)
    letters = [offset for name in client.topics() - {topic} for offset in offsets_in(client, name)]
    assert letters == [0] * (remedy != "unset the name")


def test_letters_wait_until_an_imported_topic_is_promoted(source, importer, here):
    dead = source.new_topic("dead")
    importer.copy(dead)
    here.create_topic("jobs")
    here.append("jobs", b"0")
    prepare(here, {DEAD_LETTERS: dead})
    worker = Worker(here, "jobs")
    worker.acknowledge(REJECT, worker.take(1))
    wait_for("the finding", lambda: importer.broker.metric("sakia_finding", id="dead-letters-waiting"))
    assert not here.offset(dead)
    importer.run("promote", "--topic", dead)
    wait_progress(here, "jobs", 1, 0)
    assert offsets_in(here, dead) == [0]


def test_a_record_of_the_dead_letter_topic_gets_no_second_letter(client, topic, worker):
    configure(client, {DEAD_LETTERS: topic})
    client.append(topic, b"0")
    worker.acknowledge(REJECT, worker.take(1))
    wait_progress(client, topic, 1, 0)
    assert client.offset(topic) == 1


@pytest.mark.parametrize("fault", ["held_put", "dropped_put"])
def test_each_letter_is_written_once_when_its_writer_is_killed_in_mid_entry(new_broker, bucket, proxy, connect, fault):
    doomed = new_broker(bucket.through(proxy.address)).start()
    client = connect(doomed)
    client.create_topic("jobs")
    client.create_topic("dead", 1, {"cleanup.policy": "compact"})
    prepare(client, {DEAD_LETTERS: "dead", COPIES: "true"})
    client.append("jobs", *numbers(range(50)))
    worker = Worker(client, "jobs")
    worker.acknowledge(REJECT, worker.take(50))

    # The entry that mends the topic passes, and the next one has the letters.
    proxy.faults = Faults(**{fault: f"{int(doomed.metric('sakia_journal_slot')) + 2:020}"})
    alter(client, TOPIC, "dead", {"cleanup.policy": "delete"})
    wait_for("the letters' entry", lambda: proxy.count(fault))
    doomed.kill()
    proxy.heal()
    client = connect(Cluster([new_broker(bucket) for _ in range(2)]).start().brokers[0])
    wait_progress(client, "jobs", 50, 0)
    assert client.values("dead") == numbers(range(50))

"""`--to-cut` on `sakia consume`, `sakia group reset-offsets` and `sakia export`."""

import json
import time
from contextlib import closing

import pytest

from harness.batches import batch
from harness.client import MIB
from harness.clients import confluent_deliver, confluent_producer
from harness.export import Exporter, files, rows
from harness.groups import commit
from harness.storage import BRISK, inspect, read_to_end
from harness.stores import Directory
from harness.transactor import Transactor
from harness.wait import DEADLINE_S, wait_for

#: The values of "events" that are committed at the cut of `story`, and those that are in its open transactions.
COMMITTED = [b"plain", b"early", b"behind", b"plain behind", b"other partition"]
OPEN = [b"slow 1", b"slow 2", b"doomed", b"again"]


class Writer:
    """A real transactional producer of "events"."""

    def __init__(self, address, name):
        self._producer = confluent_producer(address, {"transactional.id": name, "transaction.timeout.ms": 600_000})
        self._producer.init_transactions(DEADLINE_S)
        self._is_open = False

    def write(self, value, partition=0):
        if not self._is_open:
            self._producer.begin_transaction()
        self._is_open = True
        confluent_deliver(self._producer, "events", [{"value": value, "partition": partition}])
        return self

    def end(self, commits=True):
        (self._producer.commit_transaction if commits else self._producer.abort_transaction)(DEADLINE_S)
        self._is_open = False

    def close(self):
        del self._producer


@pytest.fixture
def run(sakia, broker):
    def run(*words, code=0):
        outcome = sakia.run(*words, "--bootstrap", broker.address)
        assert outcome.code == code, outcome.text
        return outcome

    return run


@pytest.fixture
def story(run, broker, client, cleanup):
    """Takes the cut "c" with three transactions open, the oldest from offset 2. Gives a function that ends them."""
    client.create_topic("events", 2)
    slow, quick, doomed = (
        cleanup.enter_context(closing(Writer(broker.address, name))) for name in ("slow", "quick", "doomed")
    )
    client.append("events", b"plain")
    quick.write(b"early")
    slow.write(b"slow 1")
    quick.write(b"behind").write(b"other partition", 1).end()
    quick.write(b"aborted").end(commits=False)
    doomed.write(b"doomed")
    slow.write(b"slow 2")
    client.append("events", b"plain behind")
    quick.write(b"again")
    run("cut", "take", "c")
    client.append("events", b"after")

    def finish():
        slow.write(b"slow 3").end()
        doomed.end(commits=False)
        quick.end()
        doomed.write(b"later").end()

    return finish


@pytest.fixture
def export(sakia, directory, lake):
    def export(*flags, into=lake, code=0):
        with closing(Exporter(sakia, directory, into, "--topic", "events", *flags)) as exporter:
            outcome = exporter.outcome()
        assert outcome.code == code, outcome.text
        return outcome

    return export


def values(lake):
    return [value for (value,) in rows(lake, "value")]


def committed(broker, partitions):
    read = sorted(
        (each.partition(), each.offset(), each.value()) for each in read_to_end(broker.address, "events", partitions)
    )
    return [value for _, _, value in read]


def add_partition(client):
    client.call("CreatePartitions", 3, topics=[{"name": "events", "count": 3, "assignments": None}], timeout_ms=30_000)
    client.append("events", b"new partition", partition=2)


def test_consume_prints_what_was_committed_at_the_cut_however_its_open_transactions_end(run, story, client):
    def consume(*flags):
        return run("consume", "events", "--to-cut", "c", *flags).stdout.splitlines()

    for step in (lambda: None, story, lambda: add_partition(client)):
        step()
        assert sorted(consume()) == sorted(COMMITTED)
        assert consume("--partition", "0") == COMMITTED[:-1]
    assert sorted(consume("--isolation", "uncommitted")) == sorted([*COMMITTED, *OPEN, b"aborted"])
    assert consume("--partition", "0", "--from", "5") == [b"plain behind"]
    assert consume("--partition", "0", "--max", "3") == COMMITTED[:3]
    assert "has no partition 2" in run("consume", "events", "--to-cut", "c", "--partition", "2", code=1).stderr

    run("cut", "take", "c")
    assert b"slow 3" in consume()
    assert b"slow 3" not in run("consume", "events", "--to-cut", "c@1").stdout


def test_a_group_that_is_reset_to_a_cut_skips_nothing_that_the_cut_lacks(run, story, client):
    story()
    add_partition(client)
    commit(client, "billing", "events", 12)
    moved = run("group", "reset-offsets", "billing", "--to-cut", "c")
    table = [line.split() for line in moved.stdout.decode().splitlines()[1:]]
    assert table == [["events", "0", "12", "2"], ["events", "1", "-", "2"], ["events", "2", "-", "0"]]
    assert moved.stderr.count("A transaction was open") == 1 and "partition 0 of events" in moved.stderr
    later = [b"slow 1", b"slow 2", b"slow 3", b"again", b"after", b"later", b"new partition"]
    assert sorted(run("consume", "events", "--group", "billing").stdout.splitlines()) == sorted(
        [*later, b"behind", b"plain behind"]
    )


def test_records_that_were_deleted_since_the_cut_do_not_go_unnoticed(run, client, topic, export, lake):
    client.append(topic, b"0", b"1", b"2")
    client.try_delete_records(topic, 1)
    run("cut", "take", "c")
    consume, reset = ["consume", topic, "--to-cut", "c"], ["group", "reset-offsets", "g", "-t", topic, "--to-cut", "c"]
    assert (run(*consume).stdout, run(*consume).stderr) == (b"1\n2\n", "")

    client.append(topic, b"3", b"4")
    client.try_delete_records(topic, 2)
    assert "offsets 1 to 1 of partition 0" in run(*consume, code=1).stderr
    rest = run(*consume, "--from", "beginning")
    assert rest.stdout == b"2\n" and "warning: offsets 1 to 1" in rest.stderr
    run(*reset)
    client.try_delete_records(topic, 4)
    assert "all before 4 has been deleted" in run(*reset, code=1).stderr
    export("--to-cut", "c")
    assert values(lake) == [b"1", b"2"]


def test_a_group_with_a_topic_that_the_cut_lacks_is_moved_only_in_chosen_topics(run, client, topic):
    client.append(topic, b"0")
    commit(client, "g", topic, 0)
    run("cut", "take", "c")
    run("topic", "undelete", topic, "--as", "before", "--at-cut", "c")
    refusal = run("group", "reset-offsets", "g", "--to-cut", "c", code=1).stderr
    assert '"before" is not in cut' in refusal and "--topic" in refusal
    moved = run("group", "reset-offsets", "g", "--to-cut", "c", "--topic", topic)
    assert moved.stdout.decode().splitlines()[1].split() == [topic, "0", "0", "1"]


def test_a_cut_or_a_topic_that_does_not_fit_is_refused(run, client, topic, export, lake):
    def refusals(cut):
        return [
            run("consume", topic, "--to-cut", cut, code=1).stderr,
            run("group", "reset-offsets", "g", "--topic", topic, "--to-cut", cut, code=1).stderr,
            export("--to-cut", cut, code=2).stderr,
        ]

    client.create_topic("other")
    run("cut", "take", "narrow", "--topic", "other")
    run("cut", "take", "old")
    client.delete_topic(topic)
    client.create_topic(topic)
    for cut, reason in [("none", "no cut none"), ("old@2", "no cut old@2"), ("narrow", "not in"), ("old", "deleted")]:
        messages = refusals(cut)
        assert all(reason in message for message in messages), messages
    assert not lake.path.exists()


def test_an_export_holds_the_cut_and_a_later_one_adds_each_other_record_once(
    run, story, broker, export, lake, tmp_path
):
    export("--to-cut", "c")
    assert values(lake) == COMMITTED
    before = files(lake)
    export("--to-cut", "c")
    export()
    assert files(lake) == before

    run("cut", "take", "c")
    export("--to-cut", "c")
    assert values(lake) == [*COMMITTED[:-1], b"after", COMMITTED[-1]]
    assert "beyond cut c@1" in export("--to-cut", "c@1", code=2).stderr

    story()
    late = Directory(tmp_path / "late")
    export("--to-cut", "c@1", into=late)
    assert values(late) == COMMITTED
    run("cut", "take", "c")
    export("--to-cut", "c")
    export(into=late)
    assert values(lake) == values(late) == committed(broker, 2)

    # A loader may take the files away.
    for key in files(lake):
        (lake.path / key).unlink()
    export()
    assert files(lake) == []


def test_deferred_records_come_once_though_they_span_files_and_marks_were_never_written(
    run, broker, client, topic, export, lake
):
    """Each large record ends a file. Without its marks, a file is as a kill just after its create leaves it."""

    def drop_marks(pattern):
        marks = list(lake.path.rglob(pattern))
        assert marks
        for mark in marks:
            mark.unlink()

    slow = Transactor(client, "slow", protocol=2)
    for value in (b"a", b"b"):
        slow.write(topic, value)
        client.produce(topic, batch(value * 13 * MIB, codec="zstd"))
    slow.write(topic, b"c")
    run("cut", "take", "c")
    export("--to-cut", "c")
    assert rows(lake, "offset") == [(1,), (3,)]
    drop_marks(f"_next-{5:020}")
    drop_marks(f"_next-*-{5:020}")
    slow.commit()
    export()
    assert rows(lake, "offset") == [(offset,) for offset in range(5)]
    drop_marks("_next-*-*")
    assert json.loads(export().stdout)["topics"][0]["files"] == 0


def test_deferred_records_that_were_deleted_before_a_later_export_are_reported_as_missed(
    run, client, topic, export, lake
):
    slow = Transactor(client, "slow", protocol=2)
    slow.write(topic, b"0")
    client.append(topic, b"1")
    run("cut", "take", "c")
    export("--to-cut", "c")
    slow.commit()
    client.append(topic, b"3")
    client.try_delete_records(topic, 3)
    missed = json.loads(export().stdout)["missed"]
    assert [(each["first_offset"], each["last_offset"]) for each in missed] == [(0, 1), (2, 2)]
    assert values(lake) == [b"1", b"3"]


def test_no_record_of_a_cut_is_shown_before_it_is_due(run, broker, client, export, lake):
    client.create_topic("events", 1, {"delivery.mode": "scheduled"})
    messages = [{"value": b"due"}, {"value": b"pending", "timestamp": int(time.time() + 3600) * 1000}]
    for message in messages:
        confluent_deliver(confluent_producer(broker.address), "events", [message])
    run("cut", "take", "c")
    wait_for("the first record to be due", lambda: client.offset("events") == 1)
    assert "not due yet" in run("consume", "events", "--to-cut", "c", code=1).stderr
    assert json.loads(export("--to-cut", "c").stdout)["topics"][0]["unstable_offsets"] == 1
    assert values(lake) == [b"due"]


def test_a_target_that_has_a_transaction_which_was_open_at_the_cut_is_refused(run, client, topic, export):
    first, second = (Transactor(client, name, protocol=2) for name in ("first", "second"))
    first.write(topic, b"a")
    second.write(topic, b"b")
    run("cut", "take", "c")
    first.commit()
    export()
    assert "beyond cut c@1" in export("--to-cut", "c", code=2).stderr


def test_a_cut_that_has_left_the_history_is_read_from_its_pin_or_else_from_the_live_log(
    sakia, run, broker, client, topic, directory, export, lake, tmp_path
):
    client.append(topic, b"0", b"1")
    slow = Transactor(client, "slow", protocol=2)
    slow.write(topic, b"2")
    client.append(topic, b"3")
    run("cut", "take", "pinned", "--pin")
    run("cut", "take", "loose")
    slow.commit()
    client.try_delete_records(topic, 1)
    run("history", "set", "1s")
    broker.settings.update(BRISK)
    broker.crash_and_restart()
    last = inspect(sakia, directory)["last_slot"]
    wait_for("the history to move on", lambda: inspect(sakia, directory)["floor_slot"] >= last)

    pinned = Directory(tmp_path / "pinned")
    assert export("--to-cut", "pinned", into=pinned).stderr == ""
    assert values(pinned) == [b"0", b"1", b"3"]
    loose = export("--to-cut", "loose")
    assert values(lake) == [b"1", b"3"] and "has left the history" in loose.stderr
    assert json.loads(loose.stdout)["missed"] == [{"topic": topic, "partition": 0, "first_offset": 0, "last_offset": 0}]
    assert run("consume", topic, "--to-cut", "loose", "--from", "beginning").stdout == b"1\n3\n"
    for target in (pinned, lake):
        export(into=target)
    assert (values(pinned), values(lake)) == ([b"0", b"1", b"2", b"3"], [b"1", b"2", b"3"])

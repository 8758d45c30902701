"""`sakia group` and `sakia consume --group`."""

import signal
import subprocess
from contextlib import closing

import pytest
from confluent_kafka import TopicPartition

from harness.batches import Record, batch
from harness.clients import confluent_consumer, confluent_poll
from harness.wait import DEADLINE_S, wait_for

PROTOCOLS = ["classic", "consumer"]


@pytest.fixture
def attempt(sakia, broker):
    return lambda *arguments: sakia.run(*arguments, "--bootstrap", broker.address)


@pytest.fixture
def run(attempt):
    """Runs a command that must succeed, and returns the words of each line."""

    def succeed(*arguments):
        outcome = attempt(*arguments)
        assert outcome.code == 0, outcome.text
        return [line.split() for line in outcome.stdout.decode().splitlines()]

    return succeed


@pytest.fixture
def refusal(attempt):
    def fail(*arguments):
        outcome = attempt(*arguments)
        assert outcome.code != 0, outcome.text
        return outcome.stderr

    return fail


@pytest.fixture(autouse=True)
def orders(client):
    """Partition 0 holds a0 to a4, written 1 to 5 seconds after 1970 began, and partition 1 holds b0 to b2."""
    client.create_topic("orders", 2, {"retention.ms": "-1"})
    client.produce("orders", batch(*(Record(b"a%d" % n, timestamp=1000 * (n + 1)) for n in range(5))))
    client.append("orders", b"b0", b"b1", b"b2", partition=1)


@pytest.fixture
def committed(client):
    def offsets():
        topics = [{"name": "orders", "partition_indexes": [0, 1]}]
        (topic,) = client.call("OffsetFetch", 7, group_id="g", topics=topics).topics
        return [each.committed_offset for each in topic.partitions]

    return offsets


@pytest.fixture
def follow(sakia, broker, cleanup, tmp_path):
    """Starts `sakia consume --group g --follow`, and returns its process and a function that gives its lines."""

    def start(name):
        command = [sakia.binary, "consume", "orders", "--group", "g", "--follow", "--bootstrap", broker.address]
        with (tmp_path / name).open("wb") as output:
            process = cleanup.enter_context(subprocess.Popen(command, stdout=output, env={}))
        cleanup.callback(process.kill)
        return process, lambda: (tmp_path / name).read_text().split()

    return start


def join(broker, protocol):
    settings = {"group.id": "g", "group.protocol": protocol, "client.id": "app", "auto.offset.reset": "earliest"}
    consumer = confluent_consumer(broker.address, settings)
    consumer.subscribe(["orders"])
    return closing(consumer)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_live_group_is_shown_with_its_lag_and_cannot_be_changed(broker, run, refusal, committed, protocol):
    with join(broker, protocol) as consumer:
        confluent_poll(consumer, 8)
        consumer.commit(offsets=[TopicPartition("orders", 0, 2)], asynchronous=False)
        member = consumer.memberid()
        wait_for("a stable group", lambda: run("group", "list", "--lag")[1:] == [["g", "Stable", protocol, "3"]])
        described = run("group", "describe", "g")
        assert described[:3] == [["group:", "g"], ["state:", "Stable"], ["protocol:", protocol]]
        assert ["lag:", "3"] in described
        assert ["orders", "0", "2", "5", "3", member] in described
        assert ["orders", "1", "-", "3", "-", member] in described
        assert (described[-1][:2], described[-1][-1]) == ([member, "app"], "2")

        assert "stop its consumers" in refusal("group", "reset-offsets", "g", "--to", "earliest")
        assert "stop its consumers" in refusal("group", "delete", "g")
        assert ["orders", "0", "2", "0"] in run("group", "reset-offsets", "g", "--to", "earliest", "--dry-run")
        assert committed() == [2, -1]

    wait_for("an empty group", lambda: run("group", "list")[1][:2] == ["g", "Empty"])
    assert run("group", "describe", "g")[-1] == ["orders", "0", "2", "5", "3", "-"]
    run("group", "reset-offsets", "g", "--to", "latest")
    assert committed() == [5, 3]
    run("group", "delete", "g")
    assert (run("group", "list")[1:], committed()) == ([], [-1, -1])


def test_offsets_are_reset_in_every_way(client, run, committed):
    client.try_delete_records("orders", 1)
    for arguments, offsets in [
        ("--topic orders --partition 1 --to 2", [-1, 2]),
        ("--shift -1", [-1, 1]),
        ("--to latest --dry-run", [-1, 1]),
        ("--to latest", [5, 3]),
        ("--shift -2 -t orders -p 0", [3, 3]),
        ("--to earliest", [1, 0]),
        ("--shift 9223372036854775807", [5, 3]),
        ("--to 1970-01-01T00:00:02.5Z", [2, 0]),
        ("--to 1h", [5, 0]),
        ("--to 4", [4, 3]),
        ("--shift -100", [1, 0]),
    ]:
        run("group", "reset-offsets", "g", *arguments.split())
        assert committed() == offsets, arguments


def test_mistakes_are_explained_and_change_nothing(run, refusal):
    for arguments, explanation in [
        ("group describe g", 'group "g" does not exist'),
        ("group delete g", 'group "g" does not exist'),
        ("group reset-offsets g --to latest", 'group "g" does not exist'),
        ("group reset-offsets g -t orders", "--to"),
        ("group reset-offsets g -t orders --shift 1", "no committed offset"),
        ("group reset-offsets g -t orders -t nope --to 0", 'topic "nope" does not exist'),
        ("group reset-offsets g -t orders -p 2 --to 0", "no partition 2"),
        ("consume orders -g g --from 1", "reset-offsets"),
        ("consume orders -g g -p 0", "cannot be used with"),
        ("consume nope -g g", 'topic "nope" does not exist'),
    ]:
        assert explanation in refusal(*arguments.split()), arguments
    run("group", "delete", "g", "--if-exists")
    assert run("group", "list")[1:] == []


def test_a_group_s_name_cannot_drive_the_terminal(run):
    run("group", "reset-offsets", "\x1b[2J", "-t", "orders", "--to", "0")
    assert run("group", "list")[1][0] == run("group", "describe", "\x1b[2J")[0][1] == "\\u001b[2J"


def test_consume_resumes_where_its_group_stopped(client, attempt, run, committed):
    first = run("consume", "orders", "--group", "g", "--max", "2")
    assert (len(first), sum(committed())) == (2, 2)
    rest = run("consume", "orders", "--group", "g")
    assert sorted(first + rest) == sorted(run("consume", "orders"))
    assert committed() == [5, 3]

    client.append("orders", b"lost", b"new")
    client.try_delete_records("orders", 6)
    outcome = attempt("consume", "orders", "--group", "g")
    assert (outcome.code, outcome.stdout, committed()) == (0, b"new\n", [7, 3])
    assert "deleted unread" in outcome.stderr


def test_records_that_could_not_be_written_are_not_committed(sakia, broker, committed):
    command = [sakia.binary, "consume", "orders", "--group", "g", "--bootstrap", broker.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={}) as process:
        process.stdout.close()
        assert process.wait(DEADLINE_S) == 0
    assert committed() == [-1, -1]


def test_followers_share_the_partitions_and_hand_them_over_without_repeats(broker, connect, run, follow):
    first, first_lines = follow("first")
    wait_for("the old records", lambda: len(first_lines()) == 8)
    second, second_lines = follow("second")
    wait_for("a partition each", lambda: [row[-1:] for row in run("group", "describe", "g")[-2:]] == [["1"], ["1"]])
    broker.crash_and_restart()
    client = connect(broker)
    client.append("orders", b"a5")
    client.append("orders", b"b3", partition=1)
    wait_for("a record each", lambda: (len(first_lines()), len(second_lines())) == (9, 1))

    first.send_signal(signal.SIGINT)
    assert first.wait(DEADLINE_S) == 0
    client.append("orders", b"a6")
    client.append("orders", b"b4", partition=1)
    wait_for("the hand-over", lambda: {"a6", "b4"} <= set(second_lines()))
    second.terminate()
    assert second.wait(DEADLINE_S) == 0
    assert sorted(first_lines() + second_lines()) == sorted(line for (line,) in run("consume", "orders"))
    assert run("group", "list", "--lag")[1] == ["g", "Empty", "classic", "0"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_consume_shares_a_group_with_another_client(broker, client, follow, protocol):
    _, lines = follow("output")
    wait_for("the old records", lambda: len(lines()) == 8)
    with join(broker, protocol) as consumer:
        (own,) = wait_for("a partition", lambda: consumer.consume(1, 0.1) or consumer.assignment())
        assert isinstance(own, TopicPartition), "the other client was given a record again"
        for partition in (0, 1):
            client.append("orders", b"new-%d" % partition, partition=partition)
        assert confluent_poll(consumer, 1)[0].value() == b"new-%d" % own.partition
        wait_for("the other record", lambda: lines()[8:] == [f"new-{1 - own.partition}"])

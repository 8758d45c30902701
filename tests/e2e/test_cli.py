"""`sakia topic`, `sakia produce` and `sakia consume`."""

import json
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from harness.batches import CODECS, Record, batch, codecs_in, now_ms
from harness.broker import Broker
from harness.clients import confluent_deliver, confluent_producer
from harness.net import Port
from harness.wait import DEADLINE_S, wait_for


@pytest.fixture
def attempt(sakia, broker):
    return lambda *arguments, **options: sakia.run(*arguments, "--bootstrap", broker.address, **options)


@pytest.fixture
def run(attempt):
    """Runs a command that must succeed, and returns its output."""

    def succeed(*arguments, **options):
        outcome = attempt(*arguments, **options)
        assert outcome.code == 0, outcome.text
        return outcome.stdout

    return succeed


def rows(output):
    return [line.split() for line in output.decode().splitlines()]


@pytest.mark.parametrize("name", ["sakia", 'it\'s "my" $HOME \\ sakià!'])
def test_the_command_that_a_new_broker_suggests_works(sakia, directory, cleanup, tmp_path, name):
    link = tmp_path / name
    link.symlink_to(sakia.binary)
    broker = cleanup.enter_context(closing(Broker(replace(sakia, binary=link), directory))).start()
    wait_for("a command to try", lambda: "try: " in broker.stdout)
    command = broker.stdout.split("try: ")[1]
    assert broker.address in command
    assert subprocess.check_output(command, shell=True, env={}, timeout=DEADLINE_S) == b"hello\n"


def test_topics_are_created_listed_described_and_deleted(run, broker, client):
    run("topic", "create", "orders", "--partitions", "2", "--config", "retention.ms=86400000")
    run("topic", "create", "orders", "--if-not-exists")
    run("topic", "create", "audit")
    client.append("orders", b"a", b"b", b"c", partition=1)
    client.try_delete_records("orders", 1, partition=1)
    assert rows(run("topic", "list")) == [
        ["TOPIC", "PARTITIONS", "REPLICAS"],
        ["audit", "1", "1"],
        ["orders", "2", "1"],
    ]

    described = rows(run("topic", "describe", "orders"))
    assert ["0", broker.address, "0", "0"] in described
    assert ["1", broker.address, "1", "3"] in described
    assert described[-2:] == [["SETTING", "VALUE"], ["retention.ms", "86400000"]]

    run("topic", "delete", "orders")
    run("topic", "delete", "orders", "--if-exists")
    assert client.topics() == {"audit"}


def test_a_file_comes_back_byte_for_byte_with_every_codec(run, client, text, tmp_path):
    saved_on_windows = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")
    (tmp_path / "licence.txt").write_bytes(saved_on_windows)
    for codec in CODECS:
        run("produce", codec, "licence.txt", "--codec", codec)
        assert codecs_in(client.read_batches(codec)) == {codec}
        assert run("consume", codec) == saved_on_windows


def test_many_lines_keep_their_order(run):
    lines = b"".join(b"line %d\n" % number for number in range(30_000))
    run("produce", "t", "--batch-size", "8KiB", stdin=lines)
    assert run("consume", "t") == lines


def test_keys_go_to_the_partitions_that_java_clients_choose(run, broker, client):
    client.create_topic("ours", 5)
    client.create_topic("theirs", 5)
    keys = [b"customer-%d" % number for number in range(40)]
    run("produce", "ours", "--key-separator", ":", stdin=b"".join(key + b":a:b\n" for key in keys))
    producer = confluent_producer(broker.address, {"partitioner": "murmur2"})
    confluent_deliver(producer, "theirs", [{"key": key, "value": b"a:b"} for key in keys])
    for partition in range(5):
        assert client.read("ours", partition) == client.read("theirs", partition)


def test_json_shows_the_whole_record(run, client, topic):
    run("produce", topic, "--header", "source=import", stdin=b"plain\n")
    client.produce(topic, batch(Record(None, b"\xff\x01", timestamp=5)))
    first, second = map(json.loads, run("consume", topic, "--format", "json").splitlines())
    assert (first["key"], first["value"], first["headers"]) == (None, "plain", [{"key": "source", "value": "import"}])
    whole = {"topic": topic, "partition": 0, "offset": 1, "timestamp": 5, "key": {"hex": "ff01"}, "value": None}
    assert second == whole | {"headers": []}


def test_consume_starts_and_stops_where_it_is_told(run, client, topic):
    assert run("consume", topic) == b""
    hour_ago = now_ms() - 3_600_000
    client.produce(topic, batch(Record(b"a", timestamp=hour_ago), Record(b"b", timestamp=hour_ago), b"c", b"d"))
    assert run("consume", topic, "--from", "1", "--max", "2") == b"b\nc\n"
    assert run("consume", topic, "--from", "30m") == b"c\nd\n"


def test_following_outlasts_a_restart_of_the_broker(sakia, broker, client, topic, connect, cleanup, tmp_path):
    command = [sakia.binary, "consume", topic, "--follow", "--max", "2", "--bootstrap", broker.address]
    output = tmp_path / "followed"
    follower = cleanup.enter_context(subprocess.Popen(command, stdout=cleanup.enter_context(output.open("wb")), env={}))
    cleanup.callback(follower.kill)
    client.append(topic, b"before")
    wait_for("the first record", output.read_bytes)
    broker.crash_and_restart()
    connect(broker).append(topic, b"after")
    assert follower.wait(DEADLINE_S) == 0
    assert output.read_bytes() == b"before\nafter\n"


def test_a_mistake_is_named_and_changes_nothing(attempt, client, topic, subtests):
    mistakes = {
        ("topic", "create", topic): "already exists",
        ("topic", "create", "new", "--config", "retention.ms=soon"): "retention.ms",
        ("topic", "create", "bad/name"): "bad/name",
        ("topic", "describe", "absent"): "absent",
        ("topic", "delete", "absent"): "does not exist",
        ("consume", "absent"): "absent",
        ("consume", topic, "--partition", "7"): "partition",
        ("produce", topic, "no-such-file"): "no-such-file",
        ("produce", topic): "the limit is 1048588",
    }
    for arguments, phrase in mistakes.items():
        with subtests.test(" ".join(arguments)):
            outcome = attempt(*arguments, stdin=b"x" * 2_000_000)
            assert (outcome.code, outcome.stdout) == (1, b"")
            assert phrase in outcome.stderr
    assert (client.topics(), client.offset(topic)) == ({topic}, 0)


def test_with_no_broker_the_remedy_is_named(sakia):
    with closing(Port()) as nobody:
        outcome = sakia.run("topic", "list", "--bootstrap", str(nobody))
        assert outcome.code == 1
        assert str(nobody) in outcome.stderr
        assert "sakia serve" in outcome.stderr

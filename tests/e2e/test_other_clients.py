"""The Java client, kafkajs and sarama. Their programs, and the script that installs them, are in tests/clients."""

import os
import subprocess
from contextlib import closing

import pytest
from test_replicas import create

from harness.batches import CODECS, codecs_in
from harness.client import EARLIEST
from harness.logins import Session
from harness.programs import PROGRAMS, installed, java_client
from harness.shares import DEAD_LETTERS, numbers, prepare
from harness.tap import Tap
from harness.tokens import with_tokens
from harness.transactor import Transactor, read_committed
from harness.wire import api_key

pytestmark = pytest.mark.full

PER_PARTITION = 40
#: Above the number of brokers, so that each client meets the reserved ids.
FACTOR = 3


def lines(*command, **environment):
    environment["PATH"] = os.environ["PATH"]
    done = subprocess.run(command, capture_output=True, env=environment, timeout=200)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.split()


def values_of(partition):
    return [b"%d-%d" % (partition, number) for number in range(PER_PARTITION)]


def all_values(partitions):
    return sorted(value for partition in range(partitions) for value in values_of(partition))


def committed_offsets(client, group, partitions):
    topics = [{"name": "input", "partition_indexes": list(range(partitions))}]
    (topic,) = client.call("OffsetFetch", 7, group_id=group, topics=topics, require_stable=True).topics
    return [each.committed_offset for each in topic.partitions]


def assert_copied_once(client, printed):
    assert sorted(printed) == all_values(5)
    assert [read_committed(client, "output", partition) for partition in range(5)] == list(map(values_of, range(5)))
    assert committed_offsets(client, "copiers", 5) == [PER_PARTITION] * 5
    copies = [value for partition in range(5) for value in client.values("output", partition) if value in printed]
    assert len(copies) > len(printed), "no transaction was aborted"


@pytest.fixture
def java(need):
    need("javac")
    classpath = java_client()
    return lambda *arguments, program="Check.java": lines(
        "java", "-XX:TieredStopAtLevel=1", "-cp", classpath, PROGRAMS / program, *arguments
    )


def test_the_java_admin_client(java, broker, client):
    assert java(broker.address, "admin") == [b"fenced"]
    assert (client.offset("t", EARLIEST), client.settings("t")["retention.ms"]) == (1, "7200000")


@pytest.mark.parametrize("transaction_version", [1, 2])
@pytest.mark.parametrize("group_protocol", ["classic", "consumer"])
def test_a_java_pipeline(java, new_broker, directory, connect, cleanup, group_protocol, transaction_version):
    broker = new_broker(directory)
    tap = cleanup.enter_context(closing(Tap(broker.address, transaction_version)))
    broker.settings["advertise"] = tap.address
    broker.start().address = tap.upstream
    client = connect(broker)
    for topic in ("input", "output"):
        create(client, topic, 5, FACTOR)

    assert_copied_once(client, java(tap.address, "pipeline", group_protocol))
    assert [codecs_in(client.read_batches("input", partition)) for partition in range(5)] == [{it} for it in CODECS]
    keys = {key for key, _ in tap.seen}
    assert (
        (api_key("ConsumerGroupHeartbeat") in keys)
        == (api_key("JoinGroup") not in keys)
        == (group_protocol == "consumer")
    )
    assert (api_key("AddPartitionsToTxn") in keys) == (transaction_version == 1)
    assert ((api_key("EndTxn"), 5) in tap.seen) == (transaction_version == 2)


def test_the_java_share_consumer_with_renewal_a_strict_limit_and_lag(java, broker, client):
    client.create_topic("jobs")
    client.append("jobs", *numbers(range(6)))
    prepare(client, {DEAD_LETTERS: "dead"})
    first, *later, after_reset = java(broker.address, "queue")
    assert (first, after_reset) == (b"0:1,1:1,2:1", b"4:1,5:1")
    assert sorted(b",".join(later).split(b",")) == [b"1:1", b"1:2", b"3:1", b"4:1", b"5:1"]
    assert client.offset("dead") == 1


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_the_java_client_with_delegation_tokens(java, new_broker, directory, mechanism):
    broker = with_tokens(new_broker(directory)).start()
    with Session(broker.address).login() as admin:
        admin.create_topic("t")
        admin.add_user("alice", "Write Topic t", "Read Topic t", "Read Group g")
        admin.add_user("scheduler", "CreateTokens User User:alice")
        assert java(broker.address, mechanism, program="Tokens.java") == [b"first", b"renewed", b"refused"]
        assert admin.values("t") == [b"first", b"renewed"]


def test_a_kafkajs_pipeline(need, broker, client):
    need("node")
    modules = installed("kafkajs/node_modules")
    for topic in ("input", "output"):
        create(client, topic, 5, FACTOR)
    assert_copied_once(client, lines("node", PROGRAMS / "check.js", broker.address, NODE_PATH=modules))
    assert codecs_in(client.read_batches("input")) == {"gzip"}


def test_sarama_writes_and_reads_in_a_group(broker, client):
    program = installed("sarama/check")
    create(client, "input", 4, FACTOR)
    aborted = Transactor(client, "aborted", 2)
    aborted.write("input", b"never seen")
    aborted.abort()
    assert sorted(lines(program, broker.address)) == all_values(4)
    assert committed_offsets(client, "reader", 4) == [PER_PARTITION + 2, *[PER_PARTITION] * 3]
    assert [codecs_in(client.read_batches("input", partition)) for partition in range(4)] == [{it} for it in CODECS[:4]]

"""A group's offsets inside transactions, and whole pipelines on three brokers."""

import itertools
import random
import time
from contextlib import closing
from copy import copy

import pytest

from harness.pipeline import Worker
from harness.transactor import Transactor, read_committed, stable_offset
from harness.wait import wait_for
from harness.wire import Error

PARTITIONS = 6


@pytest.fixture(params=[1, 2], ids=["version-1", "version-2"])
def protocol(request):
    return request.param


def fetch_offset(client, topic, partition=0, stable=True):
    """The error and the offset of the group "copiers"."""
    topics = [{"name": topic, "partition_indexes": [partition]}]
    response = client.call("OffsetFetch", 7, group_id="copiers", topics=topics, require_stable=stable)
    if response.error_code:
        return response.error_code, -1
    (answer,) = response.topics[0].partitions
    return answer.error_code, answer.committed_offset


def coordinator(cluster):
    with cluster.brokers[0].connect() as client:
        found = client.call("FindCoordinator", 3, key="copiers")
    return next(broker for broker in cluster.brokers if broker.address == f"{found.host}:{found.port}")


def test_offsets_commit_and_abort_with_their_records_across_a_crash(broker, connect, client, topic, protocol):
    writer = Transactor(client, "writer", protocol)
    for offset, commit, before, after in [(3, True, -1, 3), (8, False, 3, 3), (9, True, 3, 9)]:
        writer.write(topic, b"%d" % offset)
        assert writer.try_commit_offset("copiers", topic, offset) == Error.NONE
        broker.crash_and_restart()
        client = writer.client = connect(broker)
        assert fetch_offset(client, topic) == (Error.UNSTABLE_OFFSET_COMMIT, -1)
        assert fetch_offset(client, topic, stable=False) == (Error.NONE, before)
        assert writer.try_end(commit) == Error.NONE
        assert fetch_offset(client, topic) == (Error.NONE, after)
    assert read_committed(client, topic) == [b"3", b"9"]


def test_offsets_that_arrive_after_the_abort_are_refused(client, topic, protocol):
    writer = Transactor(client, "writer", protocol)
    assert writer.try_commit_offset("copiers", topic, 1) == Error.NONE
    delayed = copy(writer)
    writer.abort()
    topics = [{"name": topic, "partitions": [{"partition_index": 0, "committed_offset": 2}]}]
    response = client.call("TxnOffsetCommit", 3 + protocol, group_id="copiers", topics=topics, **delayed.identity)
    refusal = Error.INVALID_TXN_STATE if protocol == 1 else Error.INVALID_PRODUCER_EPOCH
    assert response.topics[0].partitions[0].error_code == refusal
    assert fetch_offset(client, topic) == (Error.NONE, -1)


def test_fencing_and_time_outs_drop_pending_offsets(client, topic, protocol):
    assert Transactor(client, "fenced", protocol).try_commit_offset("copiers", topic, 1) == Error.NONE
    Transactor(client, "fenced", protocol)
    assert fetch_offset(client, topic) == (Error.NONE, -1)
    assert Transactor(client, "slow", protocol, timeout_ms=1500).try_commit_offset("copiers", topic, 2) == Error.NONE
    wait_for("the time-out", lambda: fetch_offset(client, topic) == (Error.NONE, -1))


def test_any_broker_ends_a_transaction_after_the_sequencer_has_died(cluster, connect, protocol):
    victim = cluster.sequencer()
    client = connect(coordinator(cluster))
    client.create_topic("t")
    writer = Transactor(client, "writer", protocol)
    writer.write("t", b"v")
    assert writer.try_commit_offset("copiers", "t", 1) == Error.NONE
    listed = [connect(each).call("ListTransactions", 0).transaction_states for each in cluster.brokers]
    assert [each.transactional_id for share in listed for each in share] == ["writer"]

    victim.kill()
    cluster.without(victim).wait_settled()
    writer.client, other = map(connect, cluster.without(victim).brokers)
    assert stable_offset(other, "t") == 0
    writer.commit()
    assert read_committed(other, "t") == [b"v"]
    assert fetch_offset(connect(coordinator(cluster.without(victim))), "t") == (Error.NONE, 1)


@pytest.mark.parametrize(
    ("group_protocol", "rounds"),
    [
        ("classic", 1),
        pytest.param("classic", 6, marks=[pytest.mark.full, pytest.mark.timeout(900)]),
        pytest.param("consumer", 3, marks=[pytest.mark.full, pytest.mark.timeout(900)]),
    ],
)
def test_a_pipeline_outputs_each_input_once_while_brokers_and_workers_are_killed(
    cluster, cleanup, group_protocol, rounds
):
    with cluster.brokers[0].connect() as client:
        client.create_topic("input", PARTITIONS)
        client.create_topic("output", PARTITIONS)
    workers = [cleanup.enter_context(closing(Worker(cluster.bootstrap, name, group_protocol))) for name in "abc"]
    inputs, numbers = [[] for _ in range(PARTITIONS)], itertools.count()

    def outputs(client):
        return [read_committed(client, "output", partition) for partition in range(PARTITIONS)]

    def feed_and_wait_for_work():
        """Leaves the workers in the middle of their transactions."""
        with cluster.brokers[0].connect() as client:
            done = sum(map(len, inputs))
            for partition, written in enumerate(inputs):
                values = [b"input-%d" % next(numbers) for _ in range(4)]
                client.append("input", *values, partition=partition)
                written += values
            wait_for("new output", lambda: sum(map(len, outputs(client))) > done, 120)

    for _ in range(rounds):
        for broker in random.sample([cluster.sequencer, cluster.follower], 2):
            feed_and_wait_for_work()
            victim = broker()
            for each in random.sample([victim, random.choice(workers)], 2):
                time.sleep(random.uniform(0, 0.05))
                each.crash_and_restart()
            cluster.wait_settled()

    expected = [[value.upper() for value in written] for written in inputs]
    with cluster.brokers[0].connect() as client:
        wait_for(
            "all output", lambda: all(it[-1] in got for it, got in zip(expected, outputs(client), strict=True)), 120
        )
    for broker in cluster.brokers:
        with broker.connect() as client:
            assert outputs(client) == expected
    with coordinator(cluster).connect() as client:
        offsets = [fetch_offset(client, "input", partition) for partition in range(PARTITIONS)]
    assert offsets == [(Error.NONE, len(written)) for written in inputs]

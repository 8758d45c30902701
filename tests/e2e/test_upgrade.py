"""Rolls a cluster between the last release and this one under load. `tests/run --full` builds that release."""

import itertools
import os
from contextlib import closing
from pathlib import Path

import pytest

from harness.archive import verify
from harness.broker import Sakia
from harness.cluster import Cluster
from harness.fleet import ask_until, at, findings, is_clean
from harness.pipeline import Worker
from harness.transactor import read_committed
from harness.wait import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

PARTITIONS = 3


@pytest.fixture
def release(sakia):
    binary = os.environ.get("SAKIA_LAST_RELEASE") or pytest.skip("SAKIA_LAST_RELEASE does not name a binary")
    return Sakia(Path(binary).resolve(strict=True), sakia.directory)


class Copying:
    """Workers that copy "input" to "output" in transactions, and what they have been given."""

    def __init__(self, cluster, cleanup):
        self.cluster = cluster
        self.expected = [[] for _ in range(PARTITIONS)]
        self.numbers = itertools.count()
        with cluster.brokers[0].connect() as client:
            client.create_topic("input", PARTITIONS)
            client.create_topic("output", PARTITIONS)
        for name in "ab":
            cleanup.enter_context(closing(Worker(cluster.bootstrap, name, "classic")))

    def outputs(self, client):
        return [read_committed(client, "output", partition) for partition in range(PARTITIONS)]

    def feed(self):
        """Returns with the workers in the middle of their transactions."""
        with self.cluster.brokers[0].connect() as client:
            done = sum(map(len, self.expected))
            for partition, expected in enumerate(self.expected):
                values = [b"input-%d" % next(self.numbers) for _ in range(5)]
                client.append("input", *values, partition=partition)
                expected += [value.upper() for value in values]
            wait_for("new output", lambda: sum(map(len, self.outputs(client))) > done, 120)

    def verify(self):
        with self.cluster.brokers[0].connect() as client:
            count = sum(map(len, self.expected))
            wait_for("all output", lambda: sum(map(len, self.outputs(client))) >= count, 120)
        for broker in self.cluster.brokers:
            with broker.connect() as client:
                assert self.outputs(client) == self.expected


def test_a_cluster_rolls_forward_back_and_forward_and_then_raises_its_format(
    sakia, release, new_broker, bucket, new_workload, cleanup
):
    # Both releases also tier, write checkpoints and collect, so each has to read what the other's jobs wrote.
    cluster = Cluster([new_broker(bucket, tier_interval="1s", history="5s") for _ in range(3)])
    for broker in cluster.brokers:
        broker.binary = release.binary
    cluster.start()
    workload = new_workload(*cluster.brokers, large_every=301)
    copying = Copying(cluster, cleanup)

    def replace(broker, by):
        copying.feed()
        assert broker.stop() == 0
        broker.binary = by.binary
        broker.start()
        cluster.wait_settled()
        workload.wait_for_progress()

    def upgrade(broker, *flags):
        return sakia.run("feature", "upgrade", "-b", broker.address, *flags)

    def assert_refused(broker):
        for flags in ([], ["--dry-run"]):
            refused = upgrade(broker, *flags)
            assert refused.code == 1 and ("too old" in refused.text or "only format 1" in refused.text), refused.text

    # The sequencer goes last, so the old release sequences for the new one.
    sequencer = cluster.sequencer()
    for broker in cluster.without(sequencer).brokers:
        replace(broker, sakia)
        assert_refused(broker)
    assert_refused(sequencer)
    for tools in (sakia, release):
        ask_until(tools, lambda report: findings(report) == {"version-skew"}, "doctor", *at(sequencer))
    replace(sequencer, sakia)
    assert upgrade(sequencer, "--dry-run").code == 0
    assert verify(release, bucket)["verdict"] == "sound"

    # The sequencer goes last again, so the new release sequences for the old one.
    sequencer = cluster.sequencer()
    for broker in [*cluster.without(sequencer).brokers, sequencer]:
        replace(broker, release)
    ask_until(release, is_clean, "doctor", *at(sequencer))

    *first, last = cluster.brokers
    for broker in first:
        replace(broker, sakia)
    # An evicted broker is no member, so it does not hold the upgrade back. It must stop when it wakes.
    copying.feed()
    last.pause()
    cluster.without(last).wait_settled()
    raised = upgrade(first[0])
    assert (raised.code, "from 1 to 2" in raised.text) == (0, True), raised.text
    last.resume()
    assert last.wait_exit() == 1
    assert "needs format version 2" in last.stderr

    refused = last.refused_start()
    assert (refused.code, "needs format version 2" in refused.stderr) == (1, True), refused.text
    last.binary = sakia.binary
    last.start()
    cluster.wait_settled()
    copying.feed()
    workload.wait_for_progress()

    workload.verify(*cluster.brokers)
    copying.verify()
    assert [broker.metric("sakia_bucket_format") for broker in cluster.brokers] == [2, 2, 2]
    assert verify(sakia, bucket)["verdict"] == "sound"
    assert bucket.keys("segments/") and bucket.keys("floors/")

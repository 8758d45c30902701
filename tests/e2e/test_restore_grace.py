"""A restored copy's seven days, in which nothing expires or is compacted."""

import json
import os
from pathlib import Path

import pytest

from harness.archive import restore, verify
from harness.batches import Record, batch, now_ms
from harness.broker import Sakia
from harness.client import BROKER, EARLIEST, TOPIC
from harness.clock import DAY_S, HOUR_S, Clock
from harness.cluster import Cluster
from harness.fleet import ask_until, at, findings
from harness.logins import Session, password_of, secured
from harness.storage import BRISK, STILL, wait_tiered
from harness.stores import Directory
from harness.wait import wait_for
from harness.wire import Error

DAY_MS = 24 * 3600 * 1000
PARTITIONS = 8
TOPICS = {
    "old": {},
    "changed": {},
    "large": {"retention.ms": "-1", "retention.bytes": "0"},
    "table": {
        "cleanup.policy": "compact",
        "delete.retention.ms": "0",
        "min.cleanable.dirty.ratio": "0",
        "segment.ms": "1",
    },
}
WRITTEN = [b"first", b"second", None]


def fill(client, topic):
    for partition in range(PARTITIONS):
        records = [Record(value, key=b"key", timestamp=now_ms() - 10 * DAY_MS) for value in WRITTEN]
        client.produce(topic, batch(*records), partition)


def is_whole(client, topic):
    return all(client.values(topic, partition) == WRITTEN for partition in range(PARTITIONS))


def is_expired(client, topic):
    return all(client.offset(topic, EARLIEST, partition) == 3 for partition in range(PARTITIONS))


def let_jobs_run(broker, client, topic):
    """Twice over, a topic that is made in the copy expires as in any cluster, so every broker has had its turn."""
    for name in (f"{topic}-1", f"{topic}-2"):
        client.create_topic(name, PARTITIONS)
        fill(client, name)
        wait_for(f"{name} to expire", lambda name=name: is_expired(client, name))
        wait_tiered(broker, "table", PARTITIONS)


def copy_of(sakia, source, directory):
    with source.start().connect() as client:
        for topic, settings in TOPICS.items():
            client.create_topic(topic, PARTITIONS, settings)
            fill(client, topic)
    assert source.stop() == 0
    copy = Directory(directory.path.with_name("copy"))
    return copy, restore(sakia, directory, copy)


def grace(sakia, broker, *words):
    outcome = sakia.run("grace", *words, "--bootstrap", broker.address)
    assert outcome.code == 0, outcome.text
    return outcome


def alter(client, kind, name, setting, value):
    resource = {"resource_type": kind, "resource_name": name, "configs": [{"name": setting, "value": value}]}
    return client.call("IncrementalAlterConfigs", 1, resources=[resource]).responses[0].error_code


def test_a_copy_keeps_everything_until_the_operator_says_otherwise(sakia, new_broker, directory, connect):
    copy, report = copy_of(sakia, new_broker(directory, **STILL), directory)
    broker = new_broker(copy, **BRISK).start()
    client = connect(broker)
    let_jobs_run(broker, client, "new")
    assert [topic for topic in TOPICS if not is_whole(client, topic)] == []

    assert report["copy"]["grace_ms"] == 7 * DAY_MS
    wait_for("the days to run", lambda: 0 < broker.metric("sakia_grace_seconds") < 7 * 24 * 3600)
    shown = json.loads(grace(sakia, broker, "show", "--json").stdout)
    assert 7 * DAY_MS - 600_000 < shown["left_ms"] < 7 * DAY_MS
    assert shown["topics"] == len(TOPICS) and shown["overdue_bytes"] > 0
    wait_for("the metric", lambda: broker.metric("sakia_grace_overdue_bytes") == shown["overdue_bytes"])
    assert ask_until(sakia, lambda report: "sakia grace end" in json.dumps(report), "doctor", *at(broker))

    assert alter(client, TOPIC, "old", "max.message.bytes", "2000000") == Error.NONE
    assert alter(client, BROKER, "", "sakia.grace.ms", "5") == Error.INVALID_CONFIG
    assert alter(client, TOPIC, "changed", "retention.ms", str(9 * DAY_MS)) == Error.NONE
    broker.crash_and_restart()
    client = connect(broker)
    wait_for("the topic with a new retention to expire", lambda: is_expired(client, "changed"))
    assert is_whole(client, "old")

    assert "3 topics" in grace(sakia, broker, "end").text
    wait_for("the old records to expire", lambda: is_expired(client, "old"))
    wait_for("the log to shrink", lambda: is_expired(client, "large"))
    wait_for("compaction", lambda: client.try_fetch("table", 0).records.count(b"first") == 0)
    assert json.loads(grace(sakia, broker, "show", "--json").stdout)["left_ms"] is None
    events = json.loads(sakia.run("audit", "--store", copy.url, "--json").stdout)["events"]
    assert [each["resource"] for each in events if each["action"] == "grace.end"] == ["changed", "cluster"]
    assert verify(sakia, copy)["verdict"] == "sound"


def test_the_doctor_fails_on_the_last_day_and_the_period_then_ends_by_itself(sakia, new_broker, directory, connect):
    copy, _ = copy_of(sakia, new_broker(directory, **STILL), directory)
    broker = new_broker(copy, **BRISK)
    clock = Clock(broker, monotonic_too=True)
    broker.start()
    wait_for("the days to run", lambda: 0 < broker.metric("sakia_grace_seconds") < 7 * DAY_S)
    assert broker.metric("sakia_grace_overdue_bytes") > 0
    assert broker.metric("sakia_finding", id="copy-expiring") == 0

    clock.set(6 * DAY_S + HOUR_S)
    ask_until(sakia, lambda report: "copy-expiring" in findings(report), "doctor", *at(broker))
    assert broker.metric("sakia_finding", id="copy-expiring") == 1 and "copy-expiring" in broker.log
    assert is_whole(connect(broker), "old")

    clock.set(7 * DAY_S + HOUR_S)
    wait_for("the finding to clear", lambda: broker.metric("sakia_finding", id="copy-expiring") == 0)
    client = connect(broker)
    wait_for("the old records to expire", lambda: is_expired(client, "old"))


def test_only_who_may_alter_the_clusters_settings_ends_the_period(sakia, new_broker, directory, cleanup):
    copy, _ = copy_of(sakia, new_broker(directory, **STILL), directory)
    broker = secured(new_broker(copy, **STILL)).start()
    admin = cleanup.enter_context(Session(broker.address)).login()
    admin.add_user("owner", "All Topic *")
    admin.add_user("viewer", "DescribeConfigs Cluster", "Alter Cluster")
    admin.add_user("operator", "AlterConfigs Cluster")

    def run(user, *words):
        environment = {"SAKIA_USERNAME": user, "SAKIA_PASSWORD": password_of(user)}
        return sakia.run("grace", *words, "--bootstrap", broker.address, environment=environment)

    for user, word in [("owner", "show"), ("owner", "end"), ("viewer", "end")]:
        refused = run(user, word)
        assert refused.code == 1 and "Configs" in refused.stderr, refused.text
    assert json.loads(run("viewer", "show", "--json").stdout)["topics"] == len(TOPICS)

    assert run("operator", "end").code == 0
    assert json.loads(run("viewer", "show", "--json").stdout)["left_ms"] is None
    events = json.loads(sakia.run("audit", "--store", copy.url, "--json").stdout)["events"]
    assert [each["principal"] for each in events if each["action"] == "grace.end"] == ["User:operator"]


def test_a_copy_that_is_salvaged_from_segments_alone_keeps_everything_too(sakia, new_broker, directory, connect):
    # A restore puts every record in a segment, where a broker would first let the old ones expire.
    tiered, _ = copy_of(sakia, new_broker(directory, **STILL), directory)
    for key in set(tiered.keys()) - set(tiered.keys("segments/")):
        tiered.delete(key)
    copy = Directory(directory.path.with_name("salvaged"))
    assert restore(sakia, tiered, copy, "--salvage")["copy"]["grace_ms"] == 7 * DAY_MS

    broker = new_broker(copy, **BRISK).start()
    client = connect(broker)
    let_jobs_run(broker, client, "new")
    assert [topic for topic in TOPICS if not is_whole(client, topic)] == []
    grace(sakia, broker, "end")
    wait_for("the old records to expire", lambda: is_expired(client, "old"))


@pytest.mark.full
@pytest.mark.parametrize("restored_by_release", [False, True])
def test_a_follower_of_the_last_release_deletes_nothing_in_a_copy_of_format_1(
    sakia, new_broker, directory, connect, restored_by_release
):
    binary = os.environ.get("SAKIA_LAST_RELEASE") or pytest.skip("SAKIA_LAST_RELEASE does not name a binary")
    release = Sakia(Path(binary).resolve(strict=True), sakia.directory)
    source = new_broker(directory, **STILL)
    source.binary = release.binary
    copy, _ = copy_of(release if restored_by_release else sakia, source, directory)
    sequencer, follower = new_broker(copy, **BRISK).start(), new_broker(copy, **BRISK)
    follower.binary = release.binary
    Cluster([sequencer, follower.start()]).wait_settled()
    client = connect(sequencer)
    let_jobs_run(sequencer, client, "new")
    assert sequencer.is_sequencer() and sequencer.metric("sakia_bucket_format") == 1
    assert [topic for topic in TOPICS if not is_whole(client, topic)] == []
    assert verify(release, copy)["verdict"] == "sound"
    ask_until(sakia, lambda report: "copy-expiring" in findings(report), "doctor", *at(sequencer))

    grace(sakia, sequencer, "end")
    wait_for("the old records to expire", lambda: is_expired(client, "old"))

"""The settings of the cluster and of groups, and how Kafka's tools see them."""

import json
import re
import time
from pathlib import Path

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from test_fixtures import FIXTURES, unpack

from harness.archive import restore, verify
from harness.batches import Record, batch, now_ms
from harness.client import BROKER, EARLIEST, GROUP, TOPIC
from harness.groups import GroupError, HandMember, commit, committed
from harness.settings import alter, try_alter
from harness.storage import BRISK, STILL, wait_tiered
from harness.stores import Directory
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

BROKER_LOGGER = 8
ON_TOPIC, ON_CLUSTER, AT_START, DEFAULT, ON_GROUP = 1, 3, 4, 5, 8
DAY_MS = 86_400_000
YEAR = {"log.retention.hours": "8760"}
PAGE = (Path(__file__).parents[2] / "docs/settings.md").read_text()


def described(client, kind, name, keys=None, **fields):
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
    (result,) = client.call("DescribeConfigs", 4, resources=[resource], **fields).results
    assert result.error_code == Error.NONE, result
    return {each.name: each for each in result.configs}


def synonyms(entry):
    return [(each.name, each.value, each.source) for each in entry.synonyms]


def node_of(client):
    return str(min(client.brokers()))


def test_month_old_records_stay_under_the_clusters_retention_also_in_a_copy(
    sakia, new_broker, bucket, connect, tmp_path
):
    broker = new_broker(bucket, **BRISK).start()
    client = connect(broker)
    alter(client, BROKER, "", YEAR)
    alter(client, GROUP, "g", {"consumer.session.timeout.ms": "50000"})
    client.create_topic("mirrored")
    client.create_topic("witness", 1, {"retention.ms": str(7 * DAY_MS)})
    old = batch(*(Record(b"%d" % number, timestamp=now_ms() - 30 * DAY_MS) for number in range(5000)))
    client.produce("mirrored", old)
    wait_tiered(broker, "mirrored")
    client.produce("witness", old)
    wait_for("retention to run", lambda: client.offset("witness", EARLIEST) == 5000)
    wait_for("a checkpoint", lambda: bucket.keys("checkpoints/"))
    broker.crash_and_restart()
    assert len(connect(broker).read("mirrored")) == 5000
    broker.stop()
    verify(sakia, bucket)

    copy, salvaged = Directory(tmp_path / "copy"), Directory(tmp_path / "salvaged")
    restore(sakia, bucket, copy)
    for key in set(bucket.keys()) - set(bucket.keys("segments/")):
        bucket.delete(key)
    restore(sakia, bucket, salvaged, "--salvage")
    of_copy, of_salvaged = (connect(new_broker(store).start()) for store in (copy, salvaged))
    assert described(of_copy, TOPIC, "mirrored")["retention.ms"].config_source == ON_CLUSTER
    assert described(of_copy, GROUP, "g")["consumer.session.timeout.ms"].value == "50000"
    assert [each.settings("mirrored")["retention.ms"] for each in (of_copy, of_salvaged)] == [str(365 * DAY_MS)] * 2


def test_a_salvage_keeps_the_settings_beyond_a_hole(sakia, new_broker, directory, connect, tmp_path):
    broker = new_broker(directory, tier_interval="1h").start()
    client = connect(broker)
    client.create_topic("own", 1, {"retention.ms": str(DAY_MS)})
    client.create_topic("lost")
    hole = max(directory.keys("journal/"))
    alter(client, BROKER, "", YEAR)
    alter(client, TOPIC, "own", {"retention.ms": "-1"})
    client.create_topic("mirrored")
    broker.kill()
    directory.delete(hole)
    restore(sakia, directory, salvaged := Directory(tmp_path / "salvaged"), "--salvage")
    client = connect(new_broker(salvaged).start())
    assert [client.settings(topic)["retention.ms"] for topic in ("own", "mirrored")] == ["-1", str(365 * DAY_MS)]


def test_at_format_1_a_setting_names_the_upgrade_and_a_deletion_does_nothing(new_broker, tmp_path, connect):
    client = connect(new_broker(unpack(FIXTURES / "format-1/collected", tmp_path), **STILL).start())
    for kind, name, settings in [(BROKER, "", YEAR), (GROUP, "g", {"consumer.session.timeout.ms": "50000"})]:
        said = try_alter(client, kind, name, settings).error_message
        assert "a setting of the cluster or of a group" in said and "sakia feature upgrade" in said
        alter(client, kind, name, dict.fromkeys([*settings, "no.such.setting"]))


def test_values_sources_and_synonyms_are_kafkas(client):
    node = node_of(client)
    client.create_topic("t", 1, {"cleanup.policy": " compact , delete", "preallocate": "TRUE", "retention.bytes": "+7"})
    alter(client, BROKER, "", {**YEAR, "log.retention.bytes": "9", "log.cleaner.min.cleanable.ratio": "1"})
    topic = described(client, TOPIC, "t", include_synonyms=True)
    shown = {name: (entry.value, entry.config_source, synonyms(entry)) for name, entry in topic.items()}
    assert shown["retention.ms"] == ("31536000000", ON_CLUSTER, [("log.retention.hours", "8760", ON_CLUSTER)])
    assert shown["retention.bytes"][2] == [
        ("retention.bytes", "7", ON_TOPIC),
        ("log.retention.bytes", "9", ON_CLUSTER),
        ("log.retention.bytes", "-1", DEFAULT),
    ]
    assert shown["max.message.bytes"] == ("1048588", DEFAULT, [("message.max.bytes", "1048588", DEFAULT)])
    assert shown["segment.ms"] == ("604800000", DEFAULT, [])
    written = ("cleanup.policy", "preallocate", "min.cleanable.dirty.ratio")
    assert [shown[name][0] for name in written] == ["compact,delete", "true", "1.0"]
    assert not any(entry.documentation or entry.read_only for entry in topic.values())
    assert not any(entry.synonyms for entry in described(client, TOPIC, "t").values())
    created = {each.name: (each.value, each.config_source) for each in client.create_topic("u").configs}
    assert created["retention.ms"] == ("31536000000", ON_CLUSTER)

    set_on_cluster = {name for name in described(client, BROKER, "") if not name.startswith("sakia.")}
    assert set_on_cluster == {*YEAR, "log.retention.bytes", "log.cleaner.min.cleanable.ratio"}
    broker = {name: (entry.value, entry.config_source) for name, entry in described(client, BROKER, node).items()}
    assert (broker["log.retention.ms"], broker["log.retention.hours"]) == ((None, DEFAULT), ("8760", ON_CLUSTER))
    assert (broker["log.roll.hours"], broker["node.id"]) == (("168", DEFAULT), (node, AT_START))
    assert broker["transaction.max.timeout.ms"] == ("3600000", DEFAULT)


def test_the_clusters_settings_outrank_each_brokers_flags(new_broker, directory, connect):
    first, second = (connect(new_broker(directory, default_partitions=2).start()) for _ in range(2))
    assert first.create_topic("flagged", -1).num_partitions == 2
    alter(first, BROKER, "", {"num.partitions": "5"})
    assert second.create_topic("set", -1).num_partitions == 5
    assert len(second.try_describe("unasked", create=True).partitions) == 5
    alter(first, BROKER, "", {"auto.create.topics.enable": "false", "delete.topic.enable": "false"})
    assert second.try_describe("refused", create=True).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert second.call("DeleteTopics", 5, topic_names=["set"]).responses[0].error_code == 73
    alter(second, BROKER, "", {"message.max.bytes": "100"})
    assert second.try_produce("set", batch(b"x" * 200)).error_code == Error.MESSAGE_TOO_LARGE


def test_deleting_what_is_unknown_does_nothing_and_kafka_4_4s_settings_are_taken(client, topic):
    newer = {"remote.copy.lag.ms": "5", "remote.copy.lag.bytes": "-1", "errors.deadletterqueue.group.enable": "true"}
    assert not newer.keys() & client.settings(topic).keys()
    alter(client, TOPIC, topic, {"confluent.tier.enable": None, **newer})
    assert newer.items() <= client.settings(topic).items()
    for kind, name in [(BROKER, ""), (BROKER, node_of(client)), (GROUP, "g")]:
        alter(client, kind, name, {"no.such.setting": None})


def test_a_refusal_names_the_setting_and_the_remedy(client, topic):
    alter(client, BROKER, "", {"log.retention.ms": "-1"})
    for kind, name, settings, said in [
        (BROKER, "", {"retention.ms": "1"}, "it is called log.retention.ms"),
        (BROKER, "", YEAR, "log.retention.ms is set, and outranks log.retention.hours"),
        (BROKER, "", {"num.partitions": "0"}, "'0' for num.partitions"),
        (BROKER, "", {"num.partitions": "2", "sakia.history.ms": "5"}, "sakia.history.ms can only be changed"),
        (BROKER, node_of(client), YEAR, "--entity-default"),
        (TOPIC, topic, YEAR, "it is called retention.ms"),
        (TOPIC, topic, {"compression.zstd.level": "23"}, "to 22"),
        (TOPIC, "absent", {"retention.ms": "1"}, "topic absent does not exist"),
        (GROUP, "g", {"consumer.session.timeout.ms": "10000"}, "group.consumer.min.session.timeout.ms"),
    ]:
        assert said in try_alter(client, kind, name, settings).error_message
    alter(client, BROKER, "", {"num.partitions": "3"}, validate_only=True)
    assert "num.partitions" not in described(client, BROKER, "")


def test_a_tool_that_replaces_all_settings_must_keep_the_retention(client):
    alter(client, BROKER, "", YEAR)
    more = {"num.partitions": "3"}
    assert "would drop log.retention.hours" in try_alter(client, BROKER, "", more, api="AlterConfigs").error_message
    present = {name: entry.value for name, entry in described(client, BROKER, "").items()}
    alter(client, BROKER, "", present | more, api="AlterConfigs")
    after = {name: entry.value for name, entry in described(client, BROKER, "").items()}
    assert (YEAR | more).items() <= after.items() and after["sakia.history.ms"] == present["sakia.history.ms"]


def test_a_group_is_configured_before_it_exists_and_the_change_is_audited(sakia, broker, directory, client, topic):
    admin = AdminClient({"bootstrap.servers": broker.address})

    def change(value):
        entry = ConfigEntry("consumer.heartbeat.interval.ms", value, incremental_operation=AlterConfigOpType.SET)
        (done,) = admin.incremental_alter_configs([ConfigResource("group", "g", incremental_configs=[entry])]).values()
        done.result(DEADLINE_S)

    def listed(*kinds, version=1):
        reply = client.call("ListConfigResources", version, **({"resource_types": kinds} if version else {}))
        return reply.error_code or [(each.resource_type, each.resource_name) for each in reply.config_resources]

    change("7000")
    with pytest.raises(KafkaException, match="to 15000"):
        change("15001")
    alter(client, BROKER, "", {"group.consumer.session.timeout.ms": "50000"})
    (future,) = admin.describe_configs([ConfigResource("group", "g")]).values()
    shown = {name: (entry.value, entry.source) for name, entry in future.result(DEADLINE_S).items()}
    assert shown["consumer.heartbeat.interval.ms"] == ("7000", ON_GROUP)
    assert shown["consumer.session.timeout.ms"] == ("50000", ON_CLUSTER)

    node = node_of(client)
    assert listed() == [(GROUP, "g"), (BROKER_LOGGER, node), (BROKER, node), (TOPIC, topic)]
    assert (listed(GROUP), listed(version=0), listed(3)) == ([(GROUP, "g")], [], Error.UNSUPPORTED_VERSION)
    events = json.loads(sakia.run("audit", "--store", directory.url, "--json").stdout)["events"]
    assert [(each["action"], each["resource"], each["details"]) for each in events[-2:]] == [
        ("group.configure", "g", {"consumer.heartbeat.interval.ms": "default -> 7000"}),
        ("cluster.configure", "cluster", {"group.consumer.session.timeout.ms": "default -> 50000"}),
    ]


def test_a_groups_times_reach_a_member_that_has_joined_already(client, topic):
    def heartbeat(epoch, **fields):
        reply = client.call("ConsumerGroupHeartbeat", 1, group_id="g", member_id="m", member_epoch=epoch, **fields)
        assert reply.error_code == Error.NONE, reply
        return reply

    def members():
        return client.call("ConsumerGroupDescribe", 1, group_ids=["g"]).groups[0].members

    joined = heartbeat(0, rebalance_timeout_ms=300_000, subscribed_topic_names=[topic], topic_partitions=[])
    bounds = {"group.consumer.min.session.timeout.ms": "1", "group.consumer.min.heartbeat.interval.ms": "1"}
    alter(client, BROKER, "", bounds | {"group.consumer.max.session.timeout.ms": "600000"})
    alter(client, GROUP, "g", {"consumer.session.timeout.ms": "600000"})
    heartbeat(joined.member_epoch)
    alter(client, GROUP, "g", {"consumer.session.timeout.ms": "1000", "consumer.heartbeat.interval.ms": "123"})
    assert heartbeat(joined.member_epoch).heartbeat_interval_ms == 123
    wait_for("the shorter session to end", lambda: not members())


def test_classic_groups_keep_to_the_clusters_times(broker, client, connect):
    def join(group, session_timeout_ms):
        return HandMember(connect(broker), group, session_timeout_ms=session_timeout_ms).join().error_code

    assert join("long", 3_600_000) == GroupError.INVALID_SESSION_TIMEOUT
    times = {"group.min.session.timeout.ms": "60000", "group.max.session.timeout.ms": "3600000"}
    alter(client, BROKER, "", times | {"group.initial.rebalance.delay.ms": "1500"})
    assert join("short", 59_999) == GroupError.INVALID_SESSION_TIMEOUT
    began = time.monotonic()
    assert join("long", 3_600_000) == Error.NONE
    assert time.monotonic() - began >= 1.5


@pytest.mark.full
def test_offsets_expire_by_the_clusters_setting(client, topic):
    alter(client, BROKER, "", {"offsets.retention.minutes": "1"})
    began = time.monotonic()
    assert commit(client, "g", topic, 0) == Error.NONE
    wait_for("the offset to expire", lambda: not committed(client, "g"), 300)
    assert time.monotonic() - began >= 60


def test_one_request_describes_and_changes_more_than_10_000_topics(new_broker, directory, connect):
    client = connect(new_broker(directory, **STILL).start())
    client.create_topic("last")
    names = [*(f"absent-{number}" for number in range(10_000)), "last"]
    resources = [{"resource_type": TOPIC, "resource_name": name} for name in names]
    change = {"configs": [{"name": "retention.ms", "config_operation": 0, "value": "-1"}]}
    changed = client.call("IncrementalAlterConfigs", 1, resources=[each | change for each in resources]).responses
    asked = [each | {"configuration_keys": ["retention.ms"]} for each in resources]
    results = client.call("DescribeConfigs", 4, resources=asked).results
    for answers in (changed, results):
        assert [each.error_code for each in answers] == [Error.UNKNOWN_TOPIC_OR_PARTITION] * 10_000 + [Error.NONE]
    assert results[-1].configs[0].value == "-1"


def test_the_page_of_settings_says_what_the_broker_does(client, topic):
    effective, ignored = PAGE.split("## Settings with no effect")
    rows = re.findall(r"^\| `([a-z0-9.]+)` \| `([^`]*)` \|(.*?) ?([^|]*) \|$", effective, re.MULTILINE)
    without_effect = re.findall(r"`([a-z0-9.]+)`", "".join(re.findall(r"^\|[^|]*", ignored, re.MULTILINE)))
    names = [*(name for name, *_ in rows), *without_effect]
    known = {}
    for resource in [(BROKER, node_of(client)), (GROUP, "g"), (TOPIC, topic)]:
        known |= described(client, *resource, names, include_documentation=True)
    assert [(name, known[name].value, known[name].documentation) for name, *_ in rows] == [
        (name, default, effect) for name, default, _, effect in rows
    ]
    assert all(known[name].documentation.startswith("No effect") for name in without_effect)
    assert {*described(client, TOPIC, topic), *described(client, GROUP, "g")} <= {*names}
    for name, entry in described(client, BROKER, node_of(client), include_documentation=True).items():
        assert f"`{name}`" in PAGE or entry.documentation.startswith("No effect")


def test_a_tool_can_ask_about_more_than_10_000_groups_at_once(client):
    groups = [f"g{number}" for number in range(10_001)]
    assert len(client.call("FindCoordinator", 4, coordinator_keys=groups).coordinators) == len(groups)
    assert len(client.call("DescribeGroups", 5, groups=groups).groups) == len(groups)
    asked = [{"group_id": group, "topics": None} for group in groups]
    assert len(client.call("OffsetFetch", 8, groups=asked).groups) == len(groups)

"""Topics, partitions, settings and DeleteRecords."""

import kafka
import pytest
from confluent_kafka import KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from harness.batches import Record, batch
from harness.client import EARLIEST, MAX_TIMESTAMP, TOPIC
from harness.clients import confluent_messages
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

#: What Kafka Streams, Connect, MirrorMaker and Terraform modules commonly ask for.
USUAL_SETTINGS = {
    "cleanup.policy": "compact,delete",
    "compression.type": "producer",
    "delete.retention.ms": "86400000",
    "file.delete.delay.ms": "60000",
    "flush.messages": "10000",
    "flush.ms": "1000",
    "index.interval.bytes": "4096",
    "max.compaction.lag.ms": "86400000",
    "max.message.bytes": "2097152",
    "message.timestamp.type": "CreateTime",
    "min.cleanable.dirty.ratio": "0.1",
    "min.compaction.lag.ms": "0",
    "min.insync.replicas": "2",
    "preallocate": "false",
    "retention.bytes": "-1",
    "retention.ms": "-1",
    "segment.bytes": "52428800",
    "segment.index.bytes": "10485760",
    "segment.jitter.ms": "0",
    "segment.ms": "600000",
    "unclean.leader.election.enable": "false",
}


@pytest.fixture
def admin(broker):
    return AdminClient({"bootstrap.servers": broker.address})


def result(futures):
    (future,) = futures.values()
    return future.result(DEADLINE_S)


def error(futures):
    with pytest.raises(KafkaException) as raised:
        result(futures)
    return raised.value.args[0].code()


def test_topics_are_created_grown_and_deleted_for_good(admin, broker, connect):
    result(admin.create_topics([NewTopic("kept", 2, 3, config=USUAL_SETTINGS)]))
    result(admin.create_topics([NewTopic("gone", 1, 1)]))
    result(admin.create_partitions([NewPartitions("kept", 5)]))
    result(admin.delete_topics(["gone"]))
    assert len(result(admin.describe_topics(TopicCollection(["kept"]))).partitions) == 5
    cluster = admin.describe_cluster().result(DEADLINE_S)
    assert [f"{node.host}:{node.port}" for node in cluster.nodes] == [broker.address]

    broker.crash_and_restart()
    client = connect(broker)
    assert client.topics() == {"kept"}
    assert client.settings("kept").items() >= USUAL_SETTINGS.items()
    assert client.produce("kept", batch(Record(b"v", b"k")), partition=4) == 0
    assert client.call("DescribeCluster", 0).cluster_id == cluster.cluster_id


def test_kafka_pythons_admin_client_works_too(broker):
    admin = kafka.KafkaAdminClient(bootstrap_servers=broker.address)
    admin.create_topics({"t": {"num_partitions": 2, "replication_factor": 3}})
    admin.create_partitions({"t": 3})
    assert [len(topic["partitions"]) for topic in admin.describe_topics(["t"])] == [3]
    admin.delete_topics(["t"])
    assert admin.list_topics() == []
    admin.close()


def test_impossible_changes_get_kafkas_errors(admin, client):
    client.create_topic("t", 2)
    assert error(admin.create_topics([NewTopic("t", 1, 1)])) == Error.TOPIC_ALREADY_EXISTS
    assert error(admin.create_partitions([NewPartitions("t", 2)])) == Error.INVALID_PARTITIONS
    assert error(admin.create_partitions([NewPartitions("t", 1)])) == Error.INVALID_PARTITIONS
    assert error(admin.create_partitions([NewPartitions("absent", 2)])) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert error(admin.delete_topics(["absent"])) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert error(admin.describe_configs([ConfigResource("topic", "absent")])) == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert (client.topics(), len(client.describe("t").partitions)) == ({"t"}, 2)


def test_a_bad_topic_is_not_created(client):
    for name in ("", ".", "..", "a/b", "../up", "with space", "ünicode", "x" * 250):
        assert client.try_create_topic(name).error_code == Error.INVALID_TOPIC_EXCEPTION, name
        assert client.try_describe(name, create=True).error_code == Error.INVALID_TOPIC_EXCEPTION, name
    for settings in ({"no.such.setting": "1"}, {"retention.ms": "soon"}, {"cleanup.policy": "shred"}):
        refusal = client.try_create_topic("t", settings=settings)
        assert refusal.error_code == Error.INVALID_CONFIG
        assert next(iter(settings)) in refusal.error_message
    assert client.try_create_topic("t", 0).error_code == Error.INVALID_PARTITIONS
    assert client.try_create_topic("t", 2**31 - 1).error_code in (Error.INVALID_PARTITIONS, Error.POLICY_VIOLATION)
    assert client.try_create_topic("t", replication_factor=0).error_code == Error.INVALID_REPLICATION_FACTOR
    assert client.topics() == set()


def test_replica_assignments_give_the_partition_count(client):
    assignments = [{"partition_index": index, "broker_ids": list(client.brokers())} for index in range(3)]
    assert client.try_create_topic("t", -1, assignments=assignments).error_code == Error.NONE
    assert len(client.describe("t").partitions) == 3


def test_validate_only_changes_nothing(admin, client, topic):
    before = client.settings(topic)
    change = ConfigEntry("retention.ms", "5000", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[change])
    result(admin.incremental_alter_configs([resource], validate_only=True))
    result(admin.create_topics([NewTopic("new", 1, 1)], validate_only=True))
    result(admin.create_partitions([NewPartitions(topic, 4)], validate_only=True))
    assert error(admin.create_topics([NewTopic(topic, 1, 1)], validate_only=True)) == Error.TOPIC_ALREADY_EXISTS
    assert (client.topics(), len(client.describe(topic).partitions), client.settings(topic)) == ({topic}, 1, before)


def test_incremental_changes_touch_only_their_setting(admin, client):
    client.create_topic("t", settings={"retention.bytes": "1000000"})

    def change(operation, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType[operation])
        return admin.incremental_alter_configs([ConfigResource("topic", "t", incremental_configs=[entry])])

    def described(name):
        entry = result(admin.describe_configs([ConfigResource("topic", "t")]))[name]
        return entry.value, entry.is_default

    default = described("retention.ms")
    assert default[1]
    result(change("SET", "retention.ms", "5000000"))
    assert described("retention.ms") == ("5000000", False)
    result(change("DELETE", "retention.ms", None))
    assert described("retention.ms") == default
    result(change("APPEND", "cleanup.policy", "compact"))
    assert described("cleanup.policy") == ("delete,compact", False)
    result(change("SUBTRACT", "cleanup.policy", "delete"))
    assert described("cleanup.policy") == ("compact", False)
    assert error(change("SET", "retention.bytes", "many")) == Error.INVALID_CONFIG
    assert described("retention.bytes") == ("1000000", False)


def test_alter_configs_replaces_all_settings_and_takes_effect(client, topic):
    client.create_topic("t", settings={"retention.bytes": "1000000"})
    resource = {
        "resource_type": TOPIC,
        "resource_name": "t",
        "configs": [{"name": "max.message.bytes", "value": "500"}],
    }
    assert client.call("AlterConfigs", 2, resources=[resource]).responses[0].error_code == Error.NONE
    assert client.settings("t") == client.settings(topic) | {"max.message.bytes": "500"}
    assert client.try_produce("t", batch(bytes(500))).error_code == Error.MESSAGE_TOO_LARGE


def test_a_brokers_settings_can_be_described(admin, client):
    (node,) = client.brokers()
    assert result(admin.describe_configs([ConfigResource("broker", str(node))]))["num.partitions"].value == "1"


def test_describe_topic_partitions_pages_with_a_cursor(client):
    client.create_topic("b", 2)
    client.create_topic("a", 3)
    pages, cursor = [], None
    for _ in range(3):
        page = client.call("DescribeTopicPartitions", 0, topics=[], response_partition_limit=2, cursor=cursor)
        pages.append([(topic.name, each.partition_index) for topic in page.topics for each in topic.partitions])
        cursor = page.next_cursor
    assert pages == [[("a", 0), ("a", 1)], [("a", 2), ("b", 0)], [("b", 1)]]
    assert cursor is None


def test_a_topic_is_created_on_first_use_if_the_client_allows_it(new_broker, directory, connect):
    client = connect(new_broker(directory, default_partitions=3).start())
    assert client.try_describe("asked", create=False).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    wait_for("the topic", lambda: client.try_describe("wanted", create=True).error_code == Error.NONE)
    client.create_topic("uncounted", -1)
    assert {name: len(client.describe(name).partitions) for name in client.topics()} == {"wanted": 3, "uncounted": 3}


def test_auto_creation_can_be_turned_off(new_broker, directory, connect):
    client = connect(new_broker(directory, auto_create_topics=False).start())
    assert client.try_describe("wanted", create=True).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.call("Metadata", 1, topics=[{"name": "old"}]).topics[0].error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    client.create_topic("explicit")
    assert client.topics() == {"explicit"}


def test_deleted_records_stay_deleted_after_a_crash(store, new_broker, connect):
    broker = new_broker(store).start()
    client = connect(broker)
    client.create_topic("t")
    for numbers in ([0, 1], [2, 3, 4], [5]):
        client.produce("t", batch(*[Record(b"%d" % n, timestamp=9000 if n == 1 else 1000 + n) for n in numbers]))
    admin = AdminClient({"bootstrap.servers": broker.address})
    assert result(admin.delete_records([TopicPartition("t", 0, 3)])).low_watermark == 3
    assert result(admin.list_offsets({TopicPartition("t", 0): OffsetSpec.earliest()})).offset == 3

    broker.crash_and_restart()
    client = connect(broker)
    assert [client.offset("t", timestamp) for timestamp in (EARLIEST, 0, MAX_TIMESTAMP)] == [3, 3, 5]
    assert client.try_fetch("t", 2).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.try_fetch("t", 3).log_start_offset == 3
    assert [message.value() for message in confluent_messages(broker.address, "t", 3)] == [b"3", b"4", b"5"]


def test_the_log_start_moves_only_forward_and_no_further_than_the_end(client, topic):
    client.append(topic, b"0", b"1", b"2", b"3")
    assert client.try_delete_records(topic, 2).low_watermark == 2
    assert client.try_delete_records(topic, 1).low_watermark == 2
    assert client.try_delete_records(topic, 5).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.try_delete_records(topic, -2).error_code == Error.OFFSET_OUT_OF_RANGE
    assert client.try_delete_records("absent", 0).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.try_delete_records(topic, -1).low_watermark == 4
    assert client.append(topic, b"4") == 4
    assert client.values(topic) == [b"4"]


def test_records_of_a_compacted_topic_cannot_be_deleted(client):
    client.create_topic("t", settings={"cleanup.policy": "compact"})
    client.produce("t", batch(Record(b"v", b"k")))
    assert client.try_delete_records("t", 1).error_code == Error.POLICY_VIOLATION
    assert client.values("t") == [b"v"]

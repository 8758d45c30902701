"""Replication factors, reassignments, elections, the quorum, and Kafka's internal topics."""

import asyncio
from contextlib import closing

import aiokafka.admin
import kafka
import pytest
from confluent_kafka import ElectionType, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from test_fixtures import FIXTURES, unpack

from harness.archive import restore, verify
from harness.batches import batch, records_in
from harness.client import BROKER
from harness.clients import confluent_deliver, confluent_messages, confluent_producer, kcat
from harness.cluster import Cluster
from harness.contents import audit_trail
from harness.logins import Session, errors_in, secured
from harness.storage import STILL, inspect
from harness.stores import Directory
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

REPLICA_NOT_AVAILABLE, LOG_DIR_NOT_FOUND = 9, 57
RESERVED = [1_000_000_001, 1_000_000_002, 1_000_000_003]
JOURNAL = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
INVALID_REPLICA_ASSIGNMENT, ELECTION_NOT_NEEDED, NO_REASSIGNMENT_IN_PROGRESS = 39, 84, 85


def create(client, name, partitions, factor):
    answer = client.try_create_topic(name, partitions, replication_factor=factor)
    assert answer.error_code == Error.NONE, answer
    return answer.replication_factor


def replicas(client, topic):
    """Each partition's, on which both APIs must agree."""
    (described,) = client.call("DescribeTopicPartitions", 0, topics=[{"name": topic}]).topics
    lists = [each.replica_nodes for each in described.partitions]
    for partitions in (described.partitions, client.describe(topic).partitions):
        assert [each.replica_nodes for each in partitions] == [each.isr_nodes for each in partitions] == lists
        assert [each.leader_id for each in partitions] == [each[0] for each in lists]
        assert not any(each.offline_replicas for each in partitions)
    assert all(len(set(each)) == len(each) for each in lists)
    return lists


def factors(client, topic):
    return [len(each) for each in replicas(client, topic)]


def reassign(client, *targets, version=1, **fields):
    """Each target is a topic, a partition and its replicas. Gives the answer to each."""
    topics = [{"name": name, "partitions": [{"partition_index": at, "replicas": ids}]} for name, at, ids in targets]
    response = client.call("AlterPartitionReassignments", version, timeout_ms=30_000, topics=topics, **fields)
    assert response.error_code == Error.NONE
    return [partition for topic in response.responses for partition in topic.partitions]


def codes(answers):
    return [each.error_code for each in answers]


def try_set_default(client, factor):
    configs = [{"name": "default.replication.factor", "value": str(factor)}]
    resources = [{"resource_type": BROKER, "resource_name": "", "configs": configs}]
    return client.call("IncrementalAlterConfigs", 1, resources=resources).responses[0].error_code


def alter_partition_reassignments(client, version):
    assert codes(reassign(client, ("t", 0, [1, 2, 3][: version + 2]), version=version)) == [Error.NONE]
    assert factors(client, "t") == [version + 2]


def alter_replica_log_dirs(client, version):
    dirs = [{"path": path, "topics": [{"name": "t", "partitions": [0, 1]}]} for path in ("/bucket", "/data")]
    results = client.call("AlterReplicaLogDirs", version, dirs=dirs).results
    assert [codes(each.partitions) for each in results] == [
        [Error.NONE, REPLICA_NOT_AVAILABLE],
        [LOG_DIR_NOT_FOUND] * 2,
    ]


def list_partition_reassignments(client, version):
    assert codes(reassign(client, ("t", 0, [1, 2]))) == [Error.NONE]
    for topics in (None, [{"name": "t", "partition_indexes": [0]}]):
        response = client.call("ListPartitionReassignments", version, topics=topics)
        assert (response.error_code, response.topics) == (Error.NONE, [])


def elect_leaders(client, version):
    asked = [{"topic": "t", "partitions": [0, 1]}]
    (topic,) = client.call("ElectLeaders", version, topic_partitions=asked).replica_election_results
    assert codes(topic.partition_result) == [ELECTION_NOT_NEEDED, Error.UNKNOWN_TOPIC_OR_PARTITION]
    (topic,) = client.call("ElectLeaders", version, topic_partitions=None).replica_election_results
    assert (topic.topic, topic.partition_result) == ("t", [])
    if version:
        unknown = client.call("ElectLeaders", version, election_type=2, topic_partitions=asked)
        assert errors_in(unknown) == {Error.INVALID_REQUEST}


def describe_quorum(client, version):
    response = client.call("DescribeQuorum", version, topics=JOURNAL)
    (journal,) = response.topics[0].partitions
    assert (errors_in(response), journal.leader_id, journal.leader_epoch) == (set(), 1, 1)
    assert [(each.replica_id, each.log_end_offset) for each in journal.current_voters] == [(1, journal.high_watermark)]
    other = client.call("DescribeQuorum", version, topics=[{**JOURNAL[0], "topic_name": "t"}])
    assert errors_in(other) == {Error.UNKNOWN_TOPIC_OR_PARTITION}


#: For test_versions.py.
REPLICA_APIS = {
    "AlterPartitionReassignments": (0, 1, alter_partition_reassignments),
    "AlterReplicaLogDirs": (1, 2, alter_replica_log_dirs),
    "DescribeQuorum": (0, 2, describe_quorum),
    "ElectLeaders": (0, 2, elect_leaders),
    "ListPartitionReassignments": (0, 0, list_partition_reassignments),
}


def test_every_client_reads_the_factor_back_from_one_broker(need, broker):
    need("kcat")
    expected = [1, *RESERVED[:2]]
    admin = AdminClient({"bootstrap.servers": broker.address})
    admin.create_topics([NewTopic("t", 1, 3, config={"min.insync.replicas": "2"})])["t"].result(DEADLINE_S)
    admin.create_partitions([NewPartitions("t", 2)])["t"].result(DEADLINE_S)
    listed = admin.list_topics("t", DEADLINE_S)
    assert not set(RESERVED) & set(listed.brokers)
    assert [(it.replicas[1:], it.isrs[1:]) for it in listed.topics["t"].partitions.values()] == [
        (RESERVED[:2],) * 2
    ] * 2
    described = admin.describe_topics(TopicCollection(["t"]))["t"].result(DEADLINE_S)
    assert [[node.id for node in it.isr[1:]] for it in described.partitions] == [RESERVED[:2]] * 2
    (outcome,) = admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition("t", 0)]).result(DEADLINE_S).values()
    assert outcome.code() == ELECTION_NOT_NEEDED
    confluent_deliver(confluent_producer(broker.address), "t", [{"value": b"v", "partition": 0}])
    assert [it.value() for it in confluent_messages(broker.address, "t", 1)] == [b"v"]

    assert kcat(broker.address, "-L", "-t", "t").count(b"replicas: 1,1000000001,1000000002") == 2
    assert kcat(broker.address, "-C", "-t", "t", "-e") == b"v\n"

    async def with_aiokafka():
        other = aiokafka.admin.AIOKafkaAdminClient(bootstrap_servers=broker.address)
        await other.start()
        try:
            return await other.describe_topics(["t"])
        finally:
            await other.close()

    assert [it["replicas"] for it in asyncio.run(with_aiokafka())[0]["partitions"]] == [expected] * 2

    with closing(kafka.KafkaAdminClient(bootstrap_servers=broker.address)) as other:
        assert [it["replica_nodes"] for it in other.describe_topics(["t"])[0]["partitions"]] == [expected] * 2
        other.alter_partition_reassignments({kafka.TopicPartition("t", index): expected[:2] for index in (0, 1)})
        assert other.list_partition_reassignments() == {}
        assert [it["replica_nodes"] for it in other.describe_topics(["t"])[0]["partitions"]] == [expected[:2]] * 2


def test_a_new_topic_keeps_the_default_of_its_time(client):
    assert create(client, "before", 1, -1) == 1
    assert try_set_default(client, 33) == Error.INVALID_CONFIG
    assert try_set_default(client, 3) == Error.NONE
    assert create(client, "after", 1, -1) == 3
    client.try_describe("unasked", create=True)
    assert try_set_default(client, 2) == Error.NONE
    assert [factors(client, name) for name in ("before", "after", "unasked")] == [[1], [3], [3]]


def test_a_topic_of_format_1_reports_the_clusters_default_until_it_is_reassigned(new_broker, tmp_path):
    broker = secured(new_broker(unpack(FIXTURES / "format-1/collected", tmp_path), **STILL)).start()
    with Session(broker.address).login() as admin:
        assert create(admin, "t", 1, 3) == 1
        grown = {"name": "t", "count": 2, "assignments": [{"broker_ids": [1, 2, 3]}]}
        assert not errors_in(admin.call("CreatePartitions", 3, topics=[grown]))
        moved, raised = reassign(admin, ("t", 0, [7]), ("t", 1, [1, 2, 3]))
        assert (moved.error_code, raised.error_code) == (Error.NONE, Error.UNSUPPORTED_VERSION)
        assert "sakia feature upgrade" in raised.error_message

        upgrade = [{"feature": "sakia.format", "max_version_level": 2, "upgrade_type": 1}]
        assert not errors_in(admin.call("UpdateFeatures", 2, feature_updates=upgrade))
        assert try_set_default(admin, 3) == Error.NONE
        assert (factors(admin, "t"), factors(admin, "orders")) == ([3, 3], [3, 3, 3])
        assert codes(reassign(admin, ("t", 1, [1, 2]))) == [Error.NONE]
        assert try_set_default(admin, 4) == Error.NONE
        assert (factors(admin, "t"), factors(admin, "orders")) == ([3, 2], [4, 4, 4])


def test_a_placement_gives_the_factor_and_is_checked_as_in_kafka(client):
    def place(*lists):
        assignments = [{"partition_index": index, "broker_ids": ids} for index, ids in enumerate(lists)]
        return client.try_create_topic("t", -1, assignments=assignments)

    def grow(count, *lists):
        topics = [{"name": "t", "count": count, "assignments": [{"broker_ids": ids} for ids in lists]}]
        return client.call("CreatePartitions", 3, topics=topics).results[0].error_code

    bad = [[[]], [[1, 1]], [[1, -2]], [[1, 2], [1]]]
    assert codes(place(*lists) for lists in bad) == [INVALID_REPLICA_ASSIGNMENT] * len(bad)
    for refusal in (place(list(range(33))), client.try_create_topic("t", replication_factor=33)):
        assert (refusal.error_code, "1 to 32" in refusal.error_message) == (Error.INVALID_REPLICATION_FACTOR, True)
    assert place([1, 2], [2, 0]).replication_factor == 2
    assert [grow(3, [1]), grow(3, [1, 1]), grow(4, [1, 2])] == [INVALID_REPLICA_ASSIGNMENT] * 3
    assert grow(3, [5, 6]) == Error.NONE
    assert replicas(client, "t") == [[1, RESERVED[0]]] * 3
    assert create(client, "widest", 1, 32) == 32
    assert factors(client, "widest") == [32]


def test_each_partition_of_a_reassignment_has_its_own_outcome(client):
    create(client, "t", 3, 2)
    outcomes = [
        (("t", 0, [1, 2, 3]), Error.NONE),
        (("t", 1, None), NO_REASSIGNMENT_IN_PROGRESS),
        (("t", 1, []), INVALID_REPLICA_ASSIGNMENT),
        (("t", 1, [4, 4]), INVALID_REPLICA_ASSIGNMENT),
        (("t", 1, list(range(33))), Error.INVALID_REPLICATION_FACTOR),
        (("t", 2, [1]), Error.NONE),
        (("t", 2, [1, 2]), Error.NONE),
        (("t", 3, [1]), Error.UNKNOWN_TOPIC_OR_PARTITION),
        (("absent", 0, [1]), Error.UNKNOWN_TOPIC_OR_PARTITION),
    ]
    assert codes(reassign(client, *(target for target, _ in outcomes))) == [code for _, code in outcomes]
    assert factors(client, "t") == [3, 2, 2]
    fixed = reassign(client, ("t", 0, [3, 2, 1]), ("t", 1, [3, 2, 1]), allow_replication_factor_change=False)
    assert codes(fixed) == [Error.NONE, Error.INVALID_REPLICATION_FACTOR]
    assert factors(client, "t") == [3, 2, 2]


def test_the_factor_is_audited_and_outlives_a_crash_and_a_restore(sakia, new_broker, directory, connect, tmp_path):
    broker = new_broker(directory).start()
    made = sakia.run("topic", "create", "t", "--partitions", "2", "--replication-factor", "3", "-b", broker.address)
    assert made.code == 0, made.text
    assert "replication factor: 3\n" in sakia.run("topic", "describe", "t", "-b", broker.address).text
    assert codes(reassign(connect(broker), ("t", 1, [1, 2, 3, 4]))) == [Error.NONE]
    broker.crash_and_restart()
    assert sakia.run("topic", "list", "-b", broker.address).text.split()[-3:] == ["t", "2", "3-4"]
    assert broker.stop() == 0

    assert [event[4:] for event in audit_trail(sakia, directory) if event[5] == "t"] == [
        ["topic.create", "t", {"partitions": "2", "replication_factor": "3"}],
        ["topic.reassign", "t", {"partitions": "1 of 2", "replication_factor": "3 -> 4"}],
    ]
    assert [each["replication_factor"] for each in inspect(sakia, directory)["topics"]] == [4]
    verify(sakia, directory)
    copy = Directory(tmp_path / "copy")
    restore(sakia, directory, copy)
    assert factors(connect(new_broker(copy).start()), "t") == [3, 4]


def test_zones_and_brokers_change_the_replicas_but_not_their_number(new_broker, bucket, connect):
    east, other, west = (new_broker(bucket, zone=zone) for zone in ("east", "east", "west"))
    cluster = Cluster([east, other, west]).start()
    client = connect(east, client_id="zone=east")
    ids = {address: node_id for node_id, address in client.brokers().items()}
    for factor in (1, 2, 4):
        create(client, f"t{factor}", 8, factor)
    assert {ids[east.address], ids[other.address]} >= {only for (only,) in replicas(client, "t1")}
    assert {second for _, second in replicas(client, "t2")} == {ids[west.address]}
    assert {frozenset(each) for each in replicas(client, "t4")} == {frozenset([*ids.values(), RESERVED[0]])}

    assert create(client, "default", 1, -1) == 2
    asked = {"resource_type": BROKER, "resource_name": "1", "configuration_keys": ["default.replication.factor"]}
    assert [each.value for each in client.call("DescribeConfigs", 4, resources=[asked]).results[0].configs] == ["2"]

    # Some consumers go only to a listed replica. Sent to any other broker, they come back and never read.
    for topic in ("t1", "t2", "default"):
        client.append(topic, b"v")
    for software, topic, is_sent in [
        ("apache-kafka-java", "t1", False),
        ("apache-kafka-java", "t2", True),
        ("apache-kafka-java", "default", True),
        ("librdkafka", "t1", True),
    ]:
        reader = connect(east, client_id="zone=east")
        reader.call("ApiVersions", 3, client_software_name=software, client_software_version="2.0.0")
        answer = reader.try_fetch(topic, 0, rack_id="west", max_wait_ms=30_000, min_bytes=1)
        expected = (ids[west.address], 0) if is_sent else (-1, 1)
        assert (answer.preferred_read_replica, len(records_in(answer.records or b""))) == expected
    wait_for("the warning", lambda: "reads across zones" in east.log)
    for topic in ("t1", "t2"):
        options = {"client_id": "zone=east", "client_rack": "west", "consumer_timeout_ms": DEADLINE_S * 1000}
        with closing(kafka.KafkaConsumer(bootstrap_servers=east.address, **options)) as consumer:
            consumer.assign([kafka.TopicPartition(topic, 0)])
            consumer.seek_to_beginning()
            assert next(consumer).value == b"v"

    def quorum(broker):
        response = connect(broker).call("DescribeQuorum", 2, topics=JOURNAL)
        (journal,) = response.topics[0].partitions
        addresses = {it.node_id: f"{at.host}:{at.port}" for it in response.nodes for at in it.listeners}
        return addresses.get(journal.leader_id), {addresses[it.replica_id] for it in journal.current_voters}

    sequencer = cluster.sequencer()
    assert quorum(cluster.follower()) == (sequencer.address, set(ids))
    assert sequencer.stop() == 0
    rest = cluster.without(sequencer)
    rest.wait_settled()
    expected = (rest.sequencer().address, set(ids) - {sequencer.address})
    wait_for("the new quorum", lambda: quorum(rest.follower()) == expected)
    assert {tuple(each[2:]) for each in replicas(connect(rest.follower()), "t4")} == {tuple(RESERVED[:2])}


def test_kafkas_internal_topics_are_never_created_on_first_use(client):
    internal = ["__consumer_offsets", "__transaction_state", "__share_group_state"]
    for name in (*internal, "__cluster_metadata"):
        assert client.try_describe(name, create=True).error_code == Error.UNKNOWN_TOPIC_OR_PARTITION
    assert client.try_create_topic("__cluster_metadata").error_code == Error.INVALID_REQUEST
    assert client.topics() == set()
    assert not client.try_describe("__mine", create=True).is_internal

    for name in internal:
        client.create_topic(name)
        assert client.describe(name).is_internal
        assert client.call("DescribeTopicPartitions", 0, topics=[{"name": name}]).topics[0].is_internal
        assert client.try_produce(name, batch(b"v")).error_code == Error.INVALID_TOPIC_EXCEPTION


@pytest.mark.parametrize("version", [3, 4])
def test_the_features_that_tools_look_for_are_supported_and_finalized(client, version):
    reply = client.call("ApiVersions", version, client_software_name="harness", client_software_version="1")
    expected = {("metadata.version", 27, 27), ("group.version", 1, 1)}
    assert {(it.name, it.min_version, it.max_version) for it in reply.supported_features} > expected
    assert {(it.name, it.min_version_level, it.max_version_level) for it in reply.finalized_features} > expected
    assert reply.finalized_features_epoch >= 0

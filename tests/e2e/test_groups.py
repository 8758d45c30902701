"""Real consumers in groups, under both protocols."""

import itertools

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient

from harness.clients import confluent_deliver, confluent_poll, confluent_producer
from harness.groups import READERS, committed, coordinator, describe, wait_shared
from harness.wait import DEADLINE_S, wait_for

PARTITIONS = 6


@pytest.fixture
def new_reader(cleanup):
    def make(kind, bootstrap, topics=("events",), group="g", settings=None):
        reader_class, defaults = READERS[kind]
        reader = reader_class(bootstrap, group, topics, defaults | (settings or {}))
        cleanup.callback(reader.close)
        return reader

    return make


class Feed:
    """Writes a round of unique values to "events", and waits until the group has read and committed them."""

    def __init__(self, client):
        client.create_topic("events", PARTITIONS)
        self.client, self.values, self._rounds = client, [], itertools.count(1)

    def round(self):
        count = next(self._rounds)
        for partition in range(PARTITIONS):
            self.values.append(b"%d-%d" % (count, partition))
            self.client.append("events", self.values[-1], partition=partition)
        ends = {("events", partition): count for partition in range(PARTITIONS)}
        wait_for(f"round {count} to be committed", lambda: committed(self.client, "g") == ends)

    def assert_read_once_by(self, *readers):
        assert sorted(value for reader in readers for value in reader.values) == sorted(self.values)


def generation(client):
    """Changes with any rebalance of a consumer group, and with any change of a classic group's members."""
    group = describe(client, "g")
    return getattr(group, "group_epoch", None), sorted(member.member_id for member in group.members)


@pytest.mark.parametrize("kind", READERS)
def test_members_share_a_topic_as_they_come_and_go(broker, client, new_reader, kind):
    feed = Feed(client)
    first = new_reader(kind, broker.address)
    feed.round()
    second = new_reader(kind, broker.address)
    wait_shared([first, second], PARTITIONS)
    feed.round()
    if kind in ("confluent-cooperative", "confluent-uniform", "confluent-range"):
        assert sorted(first.revoked) == sorted(second.assigned)
    first.close()
    wait_shared([second], PARTITIONS)
    feed.round()
    second.close()
    feed.assert_read_once_by(first, second)
    wait_for("an empty group", lambda: describe(client, "g").group_state == "Empty")


@pytest.mark.parametrize("kind", ["confluent-eager", "confluent-uniform"])
def test_a_static_member_restarts_and_the_others_do_not_notice(broker, client, new_reader, kind):
    feed = Feed(client)
    stays, leaves = (new_reader(kind, broker.address, settings={"group.instance.id": name}) for name in "ab")
    wait_shared([stays, leaves], PARTITIONS)
    feed.round()
    share, revoked = leaves.assigned, list(stays.revoked)
    leaves.close()
    returns = new_reader(kind, broker.address, settings={"group.instance.id": "b"})
    feed.round()
    assert (returns.assigned, stays.revoked) == (share, revoked)
    feed.assert_read_once_by(stays, leaves, returns)


def test_a_pattern_follows_topics_as_they_are_created_grown_and_deleted(broker, client, new_reader):
    for name in ("logs-a", "other", "not-logs-a"):
        client.create_topic(name)
    reader = new_reader("confluent-uniform", broker.address, topics=["^logs-.*"])
    wait_for("the first topic", lambda: reader.assigned == {("logs-a", 0)})
    client.create_topic("logs-b")
    client.call("CreatePartitions", 3, topics=[{"name": "logs-a", "count": 2, "assignments": None}])
    wait_for("both topics", lambda: reader.assigned == {("logs-a", 0), ("logs-a", 1), ("logs-b", 0)})
    client.delete_topic("logs-a")
    wait_for("the second topic alone", lambda: reader.assigned == {("logs-b", 0)})


@pytest.mark.parametrize("classic", ["confluent-eager", "confluent-cooperative", "kafka-python"])
def test_a_group_moves_to_the_consumer_protocol_and_back_while_it_runs(broker, client, new_reader, classic):
    def listed_type():
        return [group.group_type for group in client.call("ListGroups", 5).groups]

    feed = Feed(client)
    old = [new_reader(classic, broker.address) for _ in range(2)]
    wait_shared(old, PARTITIONS)
    feed.round()
    new = new_reader("confluent-uniform", broker.address)
    wait_shared([*old, new], PARTITIONS)
    feed.round()
    assert listed_type() == ["consumer"]
    assert sorted(member.member_type for member in describe(client, "g").members) == [0, 0, 1]
    old[0].close()
    old.append(new_reader(classic, broker.address))
    wait_shared([*old[1:], new], PARTITIONS)
    feed.round()
    new.close()
    wait_shared(old[1:], PARTITIONS)
    feed.round()
    assert listed_type() == ["classic"]
    feed.assert_read_once_by(*old, new)


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("confluent-eager", "kill"), ("confluent-uniform", "kill"), ("confluent-cooperative", "stop")],
)
def test_losing_the_coordinator_loses_no_offset_and_rebalances_nobody(cluster, connect, new_reader, kind, ending):
    address = coordinator(connect(cluster.brokers[0]), "g")
    (doomed,) = (broker for broker in cluster.brokers if broker.address == address)
    survivors = cluster.without(doomed)
    feed = Feed(connect(survivors.brokers[0]))
    readers = [new_reader(kind, cluster.bootstrap) for _ in range(2)]
    wait_shared(readers, PARTITIONS)
    feed.round()
    before = generation(feed.client), committed(feed.client, "g"), [list(reader.revoked) for reader in readers]

    getattr(doomed, ending)()
    survivors.wait_settled()
    feed.client = connect(survivors.brokers[0])
    assert committed(feed.client, "g") == before[1]
    feed.round()
    assert (generation(feed.client), [reader.revoked for reader in readers]) == (before[0], before[2])

    # The new coordinator also runs the next rebalance.
    readers[0].close()
    wait_shared(readers[1:], PARTITIONS)
    feed.round()
    readers[1].close()
    feed.assert_read_once_by(*readers)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_transaction_carries_its_offsets(broker, client, topic, cleanup, protocol):
    client.create_topic("output")
    client.append(topic, b"a", b"b")
    settings = {"group.id": "g", "group.protocol": protocol, "enable.auto.commit": False}
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": broker.address, "auto.offset.reset": "earliest"} | settings
    )
    cleanup.callback(consumer.close)
    consumer.subscribe([topic])
    confluent_poll(consumer, 2)
    producer = confluent_producer(broker.address, {"transactional.id": "tx"})
    producer.init_transactions(DEADLINE_S)
    for end, expected in ((producer.abort_transaction, {}), (producer.commit_transaction, {(topic, 0): 2})):
        producer.begin_transaction()
        confluent_deliver(producer, "output", [{"value": b"ab"}])
        position = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(position, consumer.consumer_group_metadata(), DEADLINE_S)
        assert committed(client, "g") == {}
        end(DEADLINE_S)
        assert committed(client, "g") == expected


def test_an_admin_client_sees_each_group_once_on_three_brokers(cluster, connect, new_reader):
    connect(cluster.brokers[0]).create_topic("events", 2)
    kinds = {"old": "confluent-eager", "new": "confluent-range"}
    readers = [new_reader(kind, cluster.bootstrap, group=group) for group, kind in kinds.items()]
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
    idle = [f"idle-{number}" for number in range(8)]
    for group in idle:
        request = confluent_kafka.ConsumerGroupTopicPartitions(group, [confluent_kafka.TopicPartition("events", 1, 7)])
        admin.alter_consumer_group_offsets([request])[group].result()
    for reader in readers:
        wait_shared([reader], 2)

    assert sorted(group.group_id for group in admin.list_consumer_groups().result().valid) == [*idle, "new", "old"]
    for name, described in admin.describe_consumer_groups(list(kinds)).items():
        group = described.result()
        (member,) = group.members
        assert (group.state.name, group.partition_assignor) == ("STABLE", "range")
        assert group.type.name == {"old": "CLASSIC", "new": "CONSUMER"}[name]
        assert [each.partition for each in member.assignment.topic_partitions] == [0, 1]
    offsets = admin.list_consumer_group_offsets([confluent_kafka.ConsumerGroupTopicPartitions(idle[0])])
    assert [(each.partition, each.offset) for each in offsets[idle[0]].result().topic_partitions] == [(1, 7)]
    deleted = admin.delete_consumer_groups([*idle, "old"])
    assert deleted["old"].exception().args[0].name() == "NON_EMPTY_GROUP"
    assert [deleted[group].exception() for group in idle] == [None] * len(idle)
    assert sorted(group.group_id for group in admin.list_consumer_groups().result().valid) == ["new", "old"]

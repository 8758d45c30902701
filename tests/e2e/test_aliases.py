"""Brokers with several node ids: who is shown them, and that real clients work through them."""

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource

from harness.batches import batch
from harness.client import produce_fields, produced
from harness.clients import confluent_consumer, confluent_poll, kcat
from harness.cluster import Cluster
from harness.wait import DEADLINE_S, wait_for
from harness.wire import Error

EAST, WEST = [1, 1_000_001, 2_000_001], [2, 1_000_002, 2_000_002]


def test_librdkafka_works_through_aliases_while_a_broker_leaves_and_returns(new_broker, directory, new_workload):
    first, second = brokers = [new_broker(directory, node_ids=3).start() for _ in range(2)]
    Cluster(brokers).wait_settled()
    workload = new_workload(first, second, partitions=48)
    admin = AdminClient({"bootstrap.servers": first.address})

    def leaders():
        return {
            index: it.leader for index, it in admin.list_topics("load", DEADLINE_S).topics["load"].partitions.items()
        }

    before = leaders()
    assert set(before.values()) == {*EAST, *WEST}
    # The producer and the consumer each have a connection for each id.
    wait_for("six connections to each broker", lambda: all(it.metric("sakia_connections") >= 6 for it in brokers))

    member = confluent_consumer(first.address, {"group.id": "readers", "auto.offset.reset": "earliest"})
    member.subscribe(["load"])
    confluent_poll(member, 1)
    member.commit(offsets=[TopicPartition("load", 0, 1)], asynchronous=False)
    member.close()
    assert [it.group_id for it in admin.list_consumer_groups().result(DEADLINE_S).valid] == ["readers"]
    (settings,) = admin.describe_configs([ConfigResource("broker", str(WEST[2]))]).values()
    assert settings.result(DEADLINE_S)["num.partitions"].value == "1"

    assert second.stop() == 0
    workload.wait_for_progress()
    second.start()
    Cluster(brokers).wait_settled()
    workload.wait_for_progress()
    assert leaders() == before
    workload.verify(first, second)


def test_only_a_recent_librdkafka_is_shown_aliases_and_every_answer_names_the_same(
    new_broker, directory, connect, need
):
    need("kcat")
    east = new_broker(directory, zone="east", node_ids=3).start()
    plain, recent = connect(east), connect(east, client_id="zone=west")
    recent.call("ApiVersions", 3, client_software_name="librdkafka", client_software_version="2.16.0")
    plain.try_create_topic("t", 3, replication_factor=2)
    west = new_broker(directory, zone="west", node_ids=3).start()
    Cluster([east, west]).wait_settled()
    assert plain.brokers() == {1: east.address, 2: west.address}
    assert recent.brokers() == dict.fromkeys(EAST, east.address) | dict.fromkeys(WEST, west.address)

    partitions = recent.describe("t").partitions
    assert {it.leader_id for it in partitions} == set(WEST)
    reader = connect(east)
    reader.call("ApiVersions", 3, client_software_name="librdkafka", client_software_version="2.16.0")
    for it in partitions:
        assert it.replica_nodes == [it.leader_id, it.leader_id - 1]
        # Its zone has got a broker since it connected, so it is sent there.
        refusal = produced(recent.call("Produce", 10, **produce_fields("t", batch(b"v"), it.partition_index)))
        assert (refusal.error_code, refusal.current_leader.leader_id) == (Error.NOT_LEADER_OR_FOLLOWER, it.leader_id)
        assert reader.try_fetch("t", 0, it.partition_index, rack_id="west").preferred_read_replica == it.leader_id

    for partition in "012":
        kcat(east.address, "-P", "-t", "t", "-p", partition, "-X", "enable.idempotence=true", stdin=partition.encode())
    assert sorted(kcat(east.address, "-C", "-t", "t", "-e").split()) == [b"0", b"1", b"2"]

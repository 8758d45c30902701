"""The members of a share group, what they are assigned, and its id among those of other groups."""

import math
from collections import Counter

import pytest

from harness.client import BROKER
from harness.groups import GroupError, HandMember, commit, coordinator
from harness.settings import alter
from harness.shares import WORKERS, ShareError, Worker, configure, describe, prepare, set_starts
from harness.wait import wait_for


def assigned(member):
    return {(topic.topic_name, index) for topic in member.assignment.topic_partitions for index in topic.partitions}


def settled(client, workers):
    """Each member's partitions, once it has heard of them."""

    def shares():
        for worker in workers:
            worker.heartbeat()
        group = describe(client)
        is_current = {each.member_epoch for each in group.members} == {group.group_epoch}
        return is_current and {each.member_id: assigned(each) for each in group.members}

    return wait_for("every member to reach the group's epoch", shares)


def listed(client, **filters):
    return {
        each.group_id: (each.group_type, each.group_state) for each in client.call("ListGroups", 5, **filters).groups
    }


def test_a_member_gets_its_assignment_once_and_is_described_until_it_leaves(broker, client, topic, connect):
    worker = Worker(connect(broker, client_id="app"), topic)
    joined = worker.heartbeat(rack_id="east")
    assert (joined.member_id, joined.heartbeat_interval_ms) == (worker.id, 5000)
    assert [(each.topic_id, each.partitions) for each in joined.assignment.topic_partitions] == [(worker.topic_id, [0])]
    again = worker.heartbeat()
    assert (again.member_epoch, again.assignment) == (joined.member_epoch, None)

    group = describe(client)
    assert (group.group_state, group.assignor_name) == ("Stable", "simple")
    assert group.group_epoch == group.assignment_epoch == joined.member_epoch
    (member,) = group.members
    assert (member.member_id, member.rack_id, member.subscribed_topic_names) == (worker.id, "east", [topic])
    assert (member.client_id, member.client_host, assigned(member)) == ("app", "/127.0.0.1", {(topic, 0)})
    worker.leave()
    assert (describe(client).group_state, describe(client).members) == ("Empty", [])
    assert describe(client, "absent").error_code == GroupError.GROUP_ID_NOT_FOUND


@pytest.mark.parametrize(("members", "partitions"), [(5, 1), (3, 7), (7, 3), (4, 4)])
def test_no_member_is_idle_and_no_partition_is_left_out(client, new_worker, members, partitions):
    client.create_topic("jobs", partitions)
    workers = [new_worker("jobs") for _ in range(members)]
    while workers:
        shares = settled(client, workers).values()
        sizes, readers = [len(share) for share in shares], Counter(each for share in shares for each in share)
        assert min(sizes) >= max(1, max(sizes) - 1) and len(readers) == partitions
        assert max(readers.values()) <= math.ceil(len(workers) / partitions)
        workers.pop(0).leave()


def test_an_assignment_follows_the_subscription_and_the_topics(client, topic, worker):
    def wait_assigned(*partitions):
        wait_for(f"{partitions}", lambda: settled(client, [worker]) == {worker.id: set(partitions)})

    worker.heartbeat(subscribed_topic_names=[topic, "later"])
    wait_assigned((topic, 0))
    client.create_topic("later")
    wait_assigned((topic, 0), ("later", 0))
    client.call("CreatePartitions", 3, topics=[{"name": "later", "count": 2, "assignments": None}])
    worker.heartbeat(subscribed_topic_names=["later"])
    wait_assigned(("later", 0), ("later", 1))
    client.delete_topic("later")
    wait_assigned()


def test_only_the_present_and_the_previous_epoch_are_accepted(client, worker, new_worker):
    epochs, others = [worker.member_epoch], []
    for _ in range(2):
        others.append(new_worker())
        settled(client, [worker, *others])
        epochs.append(worker.member_epoch)
    oldest, previous, present = epochs
    assert oldest < previous < present == worker.heartbeat(member_epoch=previous).member_epoch
    assert worker.try_heartbeat(member_id="stranger").error_code == GroupError.UNKNOWN_MEMBER_ID
    for epoch in (oldest, present + 1):
        assert worker.try_heartbeat(member_epoch=epoch).error_code == ShareError.FENCED_MEMBER_EPOCH
    assert worker.heartbeat(member_epoch=0, subscribed_topic_names=[worker.topic]).assignment.topic_partitions


def test_a_bad_heartbeat_makes_no_group(client, topic):
    for fault in [
        {"subscribed_topic_names": None},
        {"subscribed_topic_names": []},
        {"member_id": ""},
        {"group_id": ""},
        {"member_epoch": -2},
    ]:
        assert Worker(client, topic).try_heartbeat(**fault).error_code == GroupError.INVALID_REQUEST, fault
    assert not listed(client)


def test_a_full_group_takes_a_member_once_a_silent_one_has_timed_out(client, topic, worker):
    alter(client, BROKER, "", {"group.share.max.size": "1"})
    late = Worker(client, topic)
    assert late.try_heartbeat().error_code == GroupError.GROUP_MAX_SIZE_REACHED
    configure(client, {"share.session.timeout.ms": "1000", "share.heartbeat.interval.ms": "123"})
    assert worker.heartbeat().heartbeat_interval_ms == 123
    wait_for("the session to end", lambda: not describe(client).members)
    assert worker.try_heartbeat().error_code == GroupError.UNKNOWN_MEMBER_ID
    assert late.try_heartbeat().error_code == GroupError.NONE


def test_group_ids_are_one_name_space(client, topic, worker, broker, connect):
    def join_as_consumer(group):
        joining = {"rebalance_timeout_ms": 300_000, "subscribed_topic_names": [topic], "topic_partitions": []}
        return client.call("ConsumerGroupHeartbeat", 1, group_id=group, member_id="m", **joining).error_code

    HandMember(connect(broker), "classic").settle_alone()
    assert join_as_consumer("consumer") == commit(client, "offsets", topic, 0) == GroupError.NONE
    for group in ("classic", "consumer", "offsets"):
        assert Worker(client, topic, group).try_heartbeat().error_code == GroupError.GROUP_ID_NOT_FOUND
        assert describe(client, group).error_code == GroupError.GROUP_ID_NOT_FOUND
        assert set_starts(client, topic, {0: 0}, group) == {GroupError.GROUP_ID_NOT_FOUND}
    assert listed(client, types_filter=["share"]) == {WORKERS: ("share", "Stable")}
    assert len(listed(client)) == 4

    worker.leave()
    assert join_as_consumer(WORKERS) == commit(client, WORKERS, topic, 0) == GroupError.GROUP_ID_NOT_FOUND
    assert HandMember(connect(broker), WORKERS).join().error_code == GroupError.INCONSISTENT_GROUP_PROTOCOL
    for api, version, fields in [("ConsumerGroupDescribe", 1, "group_ids"), ("DescribeGroups", 6, "groups")]:
        assert client.call(api, version, **{fields: [WORKERS]}).groups[0].error_code == GroupError.GROUP_ID_NOT_FOUND
    assert listed(client)[WORKERS] == ("share", "Empty")
    assert client.call("DeleteGroups", 2, groups_names=[WORKERS]).results[0].error_code == GroupError.NONE
    assert join_as_consumer(WORKERS) == GroupError.NONE


def test_a_member_keeps_its_epoch_when_its_coordinator_is_killed(cluster, connect):
    brokers = {broker.address: broker for broker in cluster.brokers}
    client = connect(cluster.sequencer())
    client.create_topic("jobs")
    prepare(client)
    first = brokers[coordinator(client, WORKERS)]
    worker = Worker(connect(first), "jobs").join()
    epoch, rest = worker.member_epoch, cluster.without(first)
    elsewhere = Worker(connect(rest.brokers[0]), "jobs")
    assert elsewhere.try_heartbeat().error_code == GroupError.NOT_COORDINATOR

    first.kill()
    rest.wait_settled()
    worker.client = connect(brokers[coordinator(connect(rest.brokers[0]), WORKERS)])
    assert worker.heartbeat().member_epoch == epoch

"""Every group API is served at every version that is advertised."""

import pytest

from harness.groups import GroupError, HandMember, commit, committed, describe, error_codes, offsets_of, subscription


def join_group(client, group, version):
    member = HandMember(client, group)
    if version >= 4:
        assert member.join(version).error_code == GroupError.MEMBER_ID_REQUIRED
    joined = member.join(version)
    assert (joined.error_code, joined.generation_id, joined.protocol_name) == (GroupError.NONE, 1, "range")
    assert [(each.member_id, each.metadata) for each in joined.members] == [(joined.leader, subscription("events"))]
    member.id = "stranger"
    assert member.join(version).error_code == GroupError.UNKNOWN_MEMBER_ID


def sync_group(client, group, version):
    member = HandMember(client, group)
    member.join()
    assert member.sync({member.id: b"share"}, version).assignment == b"share"
    member.generation += 1
    assert member.sync(version=version).error_code == GroupError.ILLEGAL_GENERATION


def heartbeat(client, group, version):
    assert HandMember(client, group).settle_alone().call("Heartbeat", version).error_code == GroupError.NONE


def leave_group(client, group, version):
    member = HandMember(client, group).settle_alone()
    for expected in (GroupError.NONE, GroupError.UNKNOWN_MEMBER_ID):
        fields = {"member_id": member.id, "members": [{"member_id": member.id}]}
        response = client.call("LeaveGroup", version, group_id=group, **fields)
        assert (response.members[0] if version >= 3 else response).error_code == expected


def offset_commit(client, group, version):
    assert commit(client, group, "events", 5, version) == GroupError.NONE
    assert committed(client, group) == {("events", 0): 5}


def offset_fetch(client, group, version):
    client.call("OffsetCommit", 9, group_id=group, topics=offsets_of("events", {0: 5}, committed_metadata="note"))
    asked = {"group_id": group, "topics": [{"name": "events", "partition_indexes": [0, 1]}]}
    response = client.call("OffsetFetch", version, **asked, groups=[asked])
    (topic,) = (response.groups[0] if version >= 8 else response).topics
    answers = [(each.error_code, each.committed_offset, each.metadata) for each in topic.partitions]
    assert answers == [(GroupError.NONE, 5, "note"), (GroupError.NONE, -1, "")]


def offset_delete(client, group, version):
    commit(client, group, "events", 5)
    topics = [{"name": "events", "partitions": [{"partition_index": 0}, {"partition_index": 1}]}]
    response = client.call("OffsetDelete", version, group_id=group, topics=topics)
    assert error_codes(response) == [GroupError.NONE, GroupError.UNKNOWN_TOPIC_OR_PARTITION]
    assert committed(client, group) == {}


def txn_offset_commit(client, group, version):
    init = client.call("InitProducerId", 4, transactional_id="tx", transaction_timeout_ms=60_000)
    producer = {"transactional_id": "tx", "producer_id": init.producer_id, "producer_epoch": init.producer_epoch}
    fields = {"group_id": group, "topics": offsets_of("events", {0: 5}), **producer}
    if version < 5:
        assert error_codes(client.call("TxnOffsetCommit", version, **fields)) == [GroupError.INVALID_TXN_STATE]
        client.call("AddOffsetsToTxn", 3, group_id=group, **producer)
    assert error_codes(client.call("TxnOffsetCommit", version, **fields)) == [GroupError.NONE]
    assert client.call("EndTxn", version, committed=True, **producer).error_code == GroupError.NONE
    assert committed(client, group) == {("events", 0): 5}


def list_groups(client, group, version):
    HandMember(client, group).settle_alone()
    response = client.call("ListGroups", version, states_filter=["sTaBlE"], types_filter=["Classic"])
    assert (group, "consumer") in [(each.group_id, each.protocol_type) for each in response.groups]
    if version >= 4:
        assert client.call("ListGroups", version, states_filter=["Empty"]).groups == []


def describe_groups(client, group, version):
    member = HandMember(client, group).settle_alone(b"share")
    known, unknown = client.call("DescribeGroups", version, groups=[group, "unknown"]).groups
    assert (known.group_state, known.protocol_type, known.protocol_data) == ("Stable", "consumer", "range")
    shown = [(each.member_id, each.client_id, each.client_host, each.member_assignment) for each in known.members]
    assert shown == [(member.id, "harness", "/127.0.0.1", b"share")]
    expected = GroupError.GROUP_ID_NOT_FOUND if version >= 6 else GroupError.NONE
    assert (unknown.error_code, unknown.group_state) == (expected, "Dead")


def delete_groups(client, group, version):
    commit(client, group, "events", 5)
    results = client.call("DeleteGroups", version, groups_names=[group, "unknown"]).results
    assert [each.error_code for each in results] == [GroupError.NONE, GroupError.GROUP_ID_NOT_FOUND]
    assert (describe(client, group).group_state, committed(client, group)) == ("Dead", {})


def consumer_group_heartbeat(client, group, version):
    fields = {"rebalance_timeout_ms": 60_000, "subscribed_topic_names": ["events"], "topic_partitions": []}
    response = client.call("ConsumerGroupHeartbeat", version, group_id=group, member_id="m" * version, **fields)
    assert (response.error_code, response.member_epoch, bool(response.member_id)) == (GroupError.NONE, 1, True)
    (share,) = response.assignment.topic_partitions
    assert (share.topic_id, share.partitions) == (client.describe("events").topic_id, [0])


def consumer_group_describe(client, group, version):
    consumer_group_heartbeat(client, group, 1)
    known, unknown = client.call("ConsumerGroupDescribe", version, group_ids=[group, "unknown"]).groups
    assert (known.group_state, known.group_epoch, known.assignor_name) == ("Stable", 1, "uniform")
    (share,) = known.members[0].assignment.topic_partitions
    assert (share.topic_name, share.partitions, unknown.error_code) == ("events", [0], GroupError.GROUP_ID_NOT_FOUND)


#: The lowest and highest version of each API, and how to exercise it on a new group.
GROUP_APIS = {
    "ConsumerGroupDescribe": (0, 1, consumer_group_describe),
    "ConsumerGroupHeartbeat": (0, 1, consumer_group_heartbeat),
    "DeleteGroups": (0, 2, delete_groups),
    "DescribeGroups": (0, 6, describe_groups),
    "Heartbeat": (0, 4, heartbeat),
    "JoinGroup": (0, 9, join_group),
    "LeaveGroup": (0, 5, leave_group),
    "ListGroups": (0, 5, list_groups),
    "OffsetCommit": (2, 9, offset_commit),
    "OffsetDelete": (0, 0, offset_delete),
    "OffsetFetch": (1, 9, offset_fetch),
    "SyncGroup": (0, 5, sync_group),
    "TxnOffsetCommit": (0, 5, txn_offset_commit),
}


@pytest.mark.parametrize("api", GROUP_APIS)
def test_every_version_is_served(client, topic, api):
    lowest, highest, exercise = GROUP_APIS[api]
    for version in range(lowest, highest + 1):
        print(api, version)
        exercise(client, f"group-{version}", version)

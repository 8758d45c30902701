"""For every API: a request, and the grants that Kafka demands for it.

The requests are about the topic "secret-topic", the groups "secret-group" and "secret-share", the transactional id
"secret-txn", and a delegation token of "secret-owner".
"""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from harness.batches import batch
from harness.client import LATEST, MIB, TOPIC
from harness.groups import offsets_of, subscription
from harness.logins import Refused, acl, acl_filter, credential
from harness.shares import ACCEPT, starts_of

T, G, S, X = "secret-topic", "secret-group", "secret-share", "secret-txn"
OWNER = "secret-owner"


@dataclass(frozen=True)
class Guarded:
    fields: dict[str, Any]
    #: All are needed, and with none the first is what is refused.
    grants: tuple[str, ...] = ()
    #: It answers with a list, from which it must leave this name out, and with no error.
    hides: str | None = None
    #: Older versions need no grant.
    since: int = 0
    #: What anyone gets, with or without grants.
    refusal: int | None = None


def guarded_apis(topic_id: UUID, hmac: bytes = b"") -> dict[str, Guarded]:
    """The handshake's two APIs are not among them."""
    member: dict[str, Any] = {"group_id": G, "member_id": "m"}
    producer: dict[str, Any] = {"transactional_id": X, "producer_id": 1 << 40, "producer_epoch": 0}
    resource = {"resource_type": TOPIC, "resource_name": T}
    read_group, write_txn = f"Read Group {G}", f"Write TransactionalId {X}"
    read, write, describe = (f"{operation} Topic {T}" for operation in ("Read", "Write", "Describe"))
    added: dict[str, Any] = {**producer, "topics": [{"name": T, "partitions": [0]}]}
    indexes = [{"name": T, "partition_indexes": [0]}]
    sharer: dict[str, Any] = {"group_id": S, "member_id": "m"}
    read_shares, describe_shares = f"Read Group {S}", f"Describe Group {S}"
    accept = [{"first_offset": 0, "last_offset": 0, "acknowledge_types": [ACCEPT]}]
    quota = {
        "entity": [{"entity_type": "user", "entity_name": "u"}],
        "ops": [{"key": "producer_byte_rate", "value": 1e9}],
    }

    def needs(*grants: str, hides: str | None = None, **fields: Any) -> Guarded:
        return Guarded(fields, grants, hides)

    def partition(**fields: Any) -> list[dict[str, Any]]:
        return [{"name": T, "partitions": [{"partition_index": 0, **fields}]}]

    return {
        "ApiVersions": needs(client_software_name="harness", client_software_version="1"),
        "DescribeCluster": needs(),
        "Produce": needs(
            write,
            acks=-1,
            timeout_ms=30_000,
            topic_data=[{"name": T, "topic_id": topic_id, "partition_data": [{"index": 0, "records": batch(b"v")}]}],
        ),
        "Fetch": needs(read, topics=[{"topic": T, "topic_id": topic_id, "partitions": [{"partition_max_bytes": MIB}]}]),
        "ListOffsets": needs(describe, replica_id=-1, topics=partition(timestamp=LATEST)),
        "OffsetForLeaderEpoch": needs(describe, topics=[{"topic": T, "partitions": [{"partition": 0}]}]),
        "DeleteRecords": needs(f"Delete Topic {T}", topics=partition(offset=1)),
        "Metadata": needs(describe, topics=[{"name": T}]),
        "DescribeTopicPartitions": needs(describe, topics=[{"name": T}], cursor=None),
        "DescribeLogDirs": needs("Describe Cluster", topics=None),
        "DescribeProducers": needs(read, topics=indexes),
        "CreateTopics": needs(
            "Create Topic new", topics=[{"name": "new", "num_partitions": 1, "replication_factor": 1}]
        ),
        "CreatePartitions": needs(f"Alter Topic {T}", topics=[{"name": T, "count": 2, "assignments": None}]),
        "AlterPartitionReassignments": needs("Alter Cluster", topics=partition(replicas=[1, 2])),
        "AlterReplicaLogDirs": needs(
            "Alter Cluster", dirs=[{"path": "/bucket", "topics": [{"name": T, "partitions": [0]}]}]
        ),
        "ListPartitionReassignments": needs("Describe Cluster", topics=None),
        "ElectLeaders": needs("Alter Cluster", topic_partitions=[{"topic": T, "partitions": [0]}]),
        "DescribeQuorum": needs(
            "Describe Cluster", topics=[{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
        ),
        "DescribeConfigs": needs(f"DescribeConfigs Topic {T}", resources=[{**resource, "configuration_keys": None}]),
        **{
            api: needs(
                f"AlterConfigs Topic {T}", resources=[{**resource, "configs": [{"name": "flush.ms", "value": "1"}]}]
            )
            for api in ("AlterConfigs", "IncrementalAlterConfigs")
        },
        "ListConfigResources": needs("DescribeConfigs Cluster"),
        "FindCoordinator": needs(f"Describe Group {G}", key=G, coordinator_keys=[G]),
        "ListGroups": needs(f"Describe Group {G}", hides=G),
        "DescribeGroups": needs(f"Describe Group {G}", groups=[G]),
        "ConsumerGroupDescribe": needs(f"Describe Group {G}", group_ids=[G]),
        "JoinGroup": needs(
            read_group,
            **member,
            session_timeout_ms=10_000,
            protocol_type="consumer",
            protocols=[{"name": "range", "metadata": subscription(T)}],
        ),
        "SyncGroup": needs(read_group, **member),
        "Heartbeat": needs(read_group, **member),
        "LeaveGroup": needs(read_group, **member, members=[{"member_id": "m"}]),
        "ConsumerGroupHeartbeat": needs(read_group, describe, **member, member_epoch=1, subscribed_topic_names=[T]),
        "ShareGroupHeartbeat": needs(read_shares, describe, **sharer, member_epoch=1, subscribed_topic_names=[T]),
        "ShareGroupDescribe": needs(describe_shares, group_ids=[S]),
        "ShareFetch": needs(
            read_shares,
            read,
            **sharer,
            max_bytes=MIB,
            max_records=1,
            topics=[{"topic_id": topic_id, "partitions": [{}]}],
        ),
        # Its session comes before its topics, so test_share_admin.py has the grant on those.
        "ShareAcknowledge": needs(
            read_shares,
            **sharer,
            share_session_epoch=1,
            topics=[{"topic_id": topic_id, "partitions": [{"acknowledgement_batches": accept}]}],
        ),
        "AlterShareGroupOffsets": needs(read_shares, read, group_id=S, topics=starts_of(T, {0: 0})),
        "DescribeShareGroupOffsets": needs(
            describe_shares, describe, groups=[{"group_id": S, "topics": [{"topic_name": T, "partitions": [0]}]}]
        ),
        "DeleteShareGroupOffsets": needs(f"Delete Group {S}", read, group_id=S, topics=[{"topic_name": T}]),
        "OffsetCommit": needs(read_group, read, group_id=G, topics=offsets_of(T, {0: 2})),
        "OffsetFetch": needs(
            f"Describe Group {G}", describe, group_id=G, topics=indexes, groups=[{"group_id": G, "topics": indexes}]
        ),
        "OffsetDelete": needs(f"Delete Group {G}", read, group_id=G, topics=partition()),
        "DeleteGroups": needs(f"Delete Group {G}", groups_names=[G]),
        "ListTransactions": needs(f"Describe TransactionalId {X}", hides=X),
        "DescribeTransactions": needs(f"Describe TransactionalId {X}", transactional_ids=[X]),
        "InitProducerId": needs(write_txn, transactional_id=X, transaction_timeout_ms=60_000),
        "AddPartitionsToTxn": needs(
            write_txn, write, transactions=[added], **{f"v3_and_below_{name}": it for name, it in added.items()}
        ),
        "AddOffsetsToTxn": needs(write_txn, read_group, group_id=G, **producer),
        "TxnOffsetCommit": needs(write_txn, read_group, read, group_id=G, topics=offsets_of(T, {0: 2}), **producer),
        "EndTxn": needs(write_txn, **producer),
        "DescribeAcls": needs("Describe Cluster", **acl_filter()),
        "CreateAcls": needs("Alter Cluster", creations=[acl("other", "Read Topic other")]),
        "DeleteAcls": needs("Alter Cluster", filters=[acl_filter(principal_filter="User:other")]),
        "DescribeUserScramCredentials": needs("Describe Cluster", users=None),
        "AlterUserScramCredentials": needs("Alter Cluster", upsertions=[credential("other", "password")]),
        # Before version 3 it names no owner, and a token of one's own needs no grant.
        "CreateDelegationToken": Guarded(
            {"owner_principal_type": "User", "owner_principal_name": "other"},
            ("CreateTokens User User:other",),
            since=3,
        ),
        "DescribeDelegationToken": needs(f"DescribeTokens User User:{OWNER}", hides=OWNER, owners=None),
        # No grant lets anyone but a token's owner and renewers change it.
        "RenewDelegationToken": Guarded({"hmac": hmac}, refusal=Refused.TOKEN_OWNER_MISMATCH),
        "ExpireDelegationToken": Guarded({"hmac": hmac}, refusal=Refused.TOKEN_OWNER_MISMATCH),
        "UpdateFeatures": needs(
            "Alter Cluster", feature_updates=[{"feature": "sakia.format", "max_version_level": 2, "upgrade_type": 1}]
        ),
        "DescribeClientQuotas": needs("DescribeConfigs Cluster"),
        "AlterClientQuotas": needs("AlterConfigs Cluster", entries=[quota]),
        # Last, as the others need the topic.
        "DeleteTopics": needs(f"Delete Topic {T}", topic_names=[T], topics=[{"name": T}]),
    }

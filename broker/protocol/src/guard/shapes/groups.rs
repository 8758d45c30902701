//! Groups of both protocols, their offsets, and the payloads that classic consumers embed.

use kafka_protocol::messages::*;

use super::TOPIC_PARTITIONS;
use crate::guard::shape::*;

pub(super) const APIS: &[Api] = &[
    api::<HeartbeatRequest>(&[
        string("group_id"),
        int32("generation_id"),
        string("member_id"),
        string("group_instance_id").since(3),
    ]),
    api::<ConsumerGroupHeartbeatRequest>(&[
        string("group_id"),
        string("member_id"),
        int32("member_epoch"),
        string("instance_id"),
        string("rack_id"),
        int32("rebalance_timeout_ms"),
        string("subscribed_topic_names").array(),
        string("subscribed_topic_regex").since(1),
        string("server_assignor"),
        structs("topic_partitions", &[uuid("topic_id"), int32("partitions").array()]),
    ]),
    api::<OffsetCommitRequest>(&[
        string("group_id"),
        int32("generation_id_or_member_epoch"),
        string("member_id"),
        string("group_instance_id").since(7),
        int64("retention_time_ms").through(4),
        structs(
            "topics",
            &[
                string("name"),
                structs(
                    "partitions",
                    &[
                        int32("partition_index"),
                        int64("committed_offset"),
                        int32("committed_leader_epoch").since(6),
                        string("committed_metadata"),
                    ],
                ),
            ],
        ),
    ]),
    api::<OffsetFetchRequest>(&[
        string("group_id").through(7),
        TOPIC_PARTITIONS.through(7),
        structs(
            "groups",
            &[string("group_id"), string("member_id").since(9), int32("member_epoch").since(9), TOPIC_PARTITIONS],
        )
        .since(8),
        boolean("require_stable").since(7),
    ]),
    api::<OffsetDeleteRequest>(&[
        string("group_id"),
        structs("topics", &[string("name"), structs("partitions", &[int32("partition_index")])]),
    ]),
    api::<FindCoordinatorRequest>(&[
        string("key").through(3),
        int8("key_type").since(1),
        string("coordinator_keys").array().since(4),
    ]),
    api::<JoinGroupRequest>(&[
        string("group_id"),
        int32("session_timeout_ms"),
        int32("rebalance_timeout_ms").since(1),
        string("member_id"),
        string("group_instance_id").since(5),
        string("protocol_type"),
        structs("protocols", &[string("name"), bytes("metadata")]),
        string("reason").since(8),
    ]),
    api::<SyncGroupRequest>(&[
        string("group_id"),
        int32("generation_id"),
        string("member_id"),
        string("group_instance_id").since(3),
        string("protocol_type").since(5),
        string("protocol_name").since(5),
        structs("assignments", &[string("member_id"), bytes("assignment")]),
    ]),
    api::<LeaveGroupRequest>(&[
        string("group_id"),
        string("member_id").through(2),
        structs("members", &[string("member_id"), string("group_instance_id"), string("reason").since(5)]).since(3),
    ]),
    api::<DescribeGroupsRequest>(&[string("groups").array(), boolean("include_authorized_operations").since(3)]),
    api::<ConsumerGroupDescribeRequest>(&[string("group_ids").array(), boolean("include_authorized_operations")]),
    api::<ListGroupsRequest>(&[string("states_filter").array().since(4), string("types_filter").array().since(5)]),
    api::<DeleteGroupsRequest>(&[string("groups_names").array()]),
];

pub(in crate::guard) const SUBSCRIPTION: &[Field] = &[
    string("topics").array(),
    bytes("user_data"),
    TOPIC_PARTITIONS.since(1),
    int32("generation_id").since(2),
    string("rack_id").since(3),
];

pub(in crate::guard) const ASSIGNMENT: &[Field] = &[TOPIC_PARTITIONS, bytes("user_data")];

//! Share groups.

use kafka_protocol::messages::*;

use super::TOPIC_PARTITIONS;
use crate::guard::later;
use crate::guard::shape::*;

pub(super) const APIS: &[Api] = &[
    api::<later::ShareFetchRequest>(later::SHARE_FETCH),
    api::<later::ShareAcknowledgeRequest>(later::SHARE_ACKNOWLEDGE),
    api::<ShareGroupHeartbeatRequest>(&[
        string("group_id"),
        string("member_id"),
        int32("member_epoch"),
        string("rack_id"),
        string("subscribed_topic_names").array(),
    ]),
    api::<ShareGroupDescribeRequest>(&[string("group_ids").array(), boolean("include_authorized_operations")]),
    api::<later::DescribeShareGroupOffsetsRequest>(&[structs("groups", &[string("group_id"), TOPIC_PARTITIONS])]),
    api::<AlterShareGroupOffsetsRequest>(&[
        string("group_id"),
        structs(
            "topics",
            &[string("topic_name"), structs("partitions", &[int32("partition_index"), int64("start_offset")])],
        ),
    ]),
    api::<DeleteShareGroupOffsetsRequest>(&[string("group_id"), structs("topics", &[string("topic_name")])]),
];

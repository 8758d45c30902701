//! Finding, writing and reading records.

use kafka_protocol::messages::*;

use crate::guard::shape::*;

pub(super) const APIS: &[Api] = &[
    api::<ProduceRequest>(&[
        string("transactional_id"),
        int16("acks"),
        int32("timeout_ms"),
        structs(
            "topic_data",
            &[
                string("name").through(12),
                uuid("topic_id").since(13),
                structs("partition_data", &[int32("index"), bytes("records")]),
            ],
        ),
    ]),
    api::<FetchRequest>(&[
        int32("replica_id").through(14),
        int32("max_wait_ms"),
        int32("min_bytes"),
        int32("max_bytes"),
        int8("isolation_level"),
        int32("session_id").since(7),
        int32("session_epoch").since(7),
        structs("topics", &[string("topic").through(12), uuid("topic_id").since(13), FETCH_PARTITIONS]),
        structs(
            "forgotten_topics_data",
            &[string("topic").through(12), uuid("topic_id").since(13), int32("partitions").array()],
        )
        .since(7),
        string("rack_id").since(11),
        string("cluster_id").tagged(0),
        Field::new("replica_state", Kind::Struct(&[int32("replica_id"), int64("replica_epoch")])).tagged(1).since(15),
    ]),
    api::<ListOffsetsRequest>(&[
        int32("replica_id"),
        int8("isolation_level").since(2),
        structs(
            "topics",
            &[
                string("name"),
                structs(
                    "partitions",
                    &[int32("partition_index"), int32("current_leader_epoch").since(4), int64("timestamp")],
                ),
            ],
        ),
        int32("timeout_ms").since(10),
    ]),
    api::<MetadataRequest>(&[
        structs("topics", &[uuid("topic_id").since(10), string("name")]),
        boolean("allow_auto_topic_creation").since(4),
        boolean("include_cluster_authorized_operations").since(8).through(10),
        boolean("include_topic_authorized_operations").since(8),
    ]),
    api::<OffsetForLeaderEpochRequest>(&[
        int32("replica_id").since(3),
        structs(
            "topics",
            &[
                string("topic"),
                structs("partitions", &[int32("partition"), int32("current_leader_epoch"), int32("leader_epoch")]),
            ],
        ),
    ]),
    api::<ApiVersionsRequest>(&[string("client_software_name").since(3), string("client_software_version").since(3)]),
];

const FETCH_PARTITIONS: Field = structs(
    "partitions",
    &[
        int32("partition"),
        int32("current_leader_epoch").since(9),
        int64("fetch_offset"),
        int32("last_fetched_epoch").since(12),
        int64("log_start_offset").since(5),
        int32("partition_max_bytes"),
        uuid("replica_directory_id").tagged(0).since(17),
        int64("high_watermark").tagged(1).since(18),
    ],
);

//! The replies that an import reads from its source, at the versions that our client sends.

use kafka_protocol::messages::*;

use crate::guard::shape::*;

const THROTTLE: Field = int32("throttle_time_ms");
const CODE: Field = int16("error_code");
const MESSAGE: Field = string("error_message");

const METADATA_PARTITION: &[Field] = &[
    CODE,
    int32("partition_index"),
    int32("leader_id"),
    int32("leader_epoch").since(7),
    int32("replica_nodes").array(),
    int32("isr_nodes").array(),
    int32("offline_replicas").array().since(5),
];

const FETCHED_PARTITION: &[Field] = &[
    int32("partition_index"),
    CODE,
    int64("high_watermark"),
    int64("last_stable_offset"),
    int64("log_start_offset").since(5),
    structs("aborted_transactions", &[int64("producer_id"), int64("first_offset")]),
    int32("preferred_read_replica").since(11),
    bytes("records"),
    Field::new("diverging_epoch", Kind::Struct(&[int32("epoch"), int64("end_offset")])).tagged(0),
    Field::new("current_leader", Kind::Struct(&[int32("leader_id"), int32("leader_epoch")])).tagged(1),
    Field::new("snapshot_id", Kind::Struct(&[int64("end_offset"), int32("epoch")])).tagged(2),
];

const LISTED_OFFSET: &[Field] =
    &[int32("partition_index"), CODE, int64("timestamp"), int64("offset"), int32("leader_epoch").since(4)];

const SETTING: &[Field] = &[
    string("name"),
    string("value"),
    boolean("read_only"),
    int8("config_source"),
    boolean("is_sensitive"),
    structs("synonyms", &[string("name"), string("value"), int8("source")]),
    int8("config_type").since(3),
    string("documentation").since(3),
];

const COMMITTED_OFFSET: &[Field] =
    &[int32("partition_index"), int64("committed_offset"), int32("committed_leader_epoch"), string("metadata"), CODE];

const ACL: &[Field] = &[string("principal"), string("host"), int8("operation"), int8("permission_type")];

const QUOTA: &[Field] = &[
    structs("entity", &[string("entity_type"), string("entity_name")]),
    structs("values", &[string("key"), float64("value")]),
];

pub(in crate::guard) const REPLIES: &[Api] = &[
    reply::<FetchRequest>(
        4..=12,
        &[
            THROTTLE,
            CODE.since(7),
            int32("session_id").since(7),
            structs("responses", &[string("topic"), structs("partitions", FETCHED_PARTITION)]),
        ],
    ),
    reply::<MetadataRequest>(
        4..=12,
        &[
            THROTTLE,
            structs("brokers", &[int32("node_id"), string("host"), int32("port"), string("rack")]),
            string("cluster_id"),
            int32("controller_id"),
            structs(
                "topics",
                &[
                    CODE,
                    string("name"),
                    uuid("topic_id").since(10),
                    boolean("is_internal"),
                    structs("partitions", METADATA_PARTITION),
                    int32("topic_authorized_operations").since(8),
                ],
            ),
            int32("cluster_authorized_operations").since(8).through(10),
        ],
    ),
    reply::<ListOffsetsRequest>(
        2..=7,
        &[THROTTLE, structs("topics", &[string("name"), structs("partitions", LISTED_OFFSET)])],
    ),
    reply::<DescribeConfigsRequest>(
        1..=4,
        &[
            THROTTLE,
            structs(
                "results",
                &[CODE, MESSAGE, int8("resource_type"), string("resource_name"), structs("configs", SETTING)],
            ),
        ],
    ),
    reply::<ListGroupsRequest>(
        0..=5,
        &[
            THROTTLE.since(1),
            CODE,
            structs(
                "groups",
                &[string("group_id"), string("protocol_type"), string("state").since(4), string("type").since(5)],
            ),
        ],
    ),
    reply::<OffsetFetchRequest>(
        7..=7,
        &[THROTTLE, structs("topics", &[string("name"), structs("partitions", COMMITTED_OFFSET)]), CODE],
    ),
    reply::<DescribeAclsRequest>(
        1..=3,
        &[
            THROTTLE,
            CODE,
            MESSAGE,
            structs("resources", &[int8("type"), string("name"), int8("pattern_type"), structs("acls", ACL)]),
        ],
    ),
    reply::<DescribeClientQuotasRequest>(0..=1, &[THROTTLE, CODE, MESSAGE, structs("entries", QUOTA)]),
    reply::<DescribeUserScramCredentialsRequest>(
        0..=0,
        &[
            THROTTLE,
            CODE,
            MESSAGE,
            structs(
                "results",
                &[string("user"), CODE, MESSAGE, structs("credentials", &[int8("mechanism"), int32("iterations")])],
            ),
        ],
    ),
    reply::<SaslHandshakeRequest>(1..=1, &[CODE, string("mechanisms").array()]),
    reply::<SaslAuthenticateRequest>(
        0..=2,
        &[CODE, MESSAGE, bytes("auth_bytes"), int64("session_lifetime_ms").since(1)],
    ),
];

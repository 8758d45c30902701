//! Administering topics, settings and the cluster.

use kafka_protocol::messages::*;

use super::TOPIC_PARTITIONS;
use crate::guard::shape::*;

const CONFIGS: Field = structs("configs", &[string("name"), string("value")]);

pub(super) const APIS: &[Api] = &[
    api::<CreateTopicsRequest>(&[
        structs(
            "topics",
            &[
                string("name"),
                int32("num_partitions"),
                int16("replication_factor"),
                structs("assignments", &[int32("partition_index"), int32("broker_ids").array()]),
                CONFIGS,
            ],
        ),
        int32("timeout_ms"),
        boolean("validate_only"),
    ]),
    api::<DeleteTopicsRequest>(&[
        structs("topics", &[string("name"), uuid("topic_id")]).since(6),
        string("topic_names").array().through(5),
        int32("timeout_ms"),
    ]),
    api::<CreatePartitionsRequest>(&[
        structs("topics", &[string("name"), int32("count"), structs("assignments", &[int32("broker_ids").array()])]),
        int32("timeout_ms"),
        boolean("validate_only"),
    ]),
    api::<DeleteRecordsRequest>(&[
        structs("topics", &[string("name"), structs("partitions", &[int32("partition_index"), int64("offset")])]),
        int32("timeout_ms"),
    ]),
    api::<DescribeTopicPartitionsRequest>(&[
        structs("topics", &[string("name")]),
        int32("response_partition_limit"),
        Field::new("cursor", Kind::NullableStruct(&[string("topic_name"), int32("partition_index")])),
    ]),
    api::<DescribeConfigsRequest>(&[
        structs("resources", &[int8("resource_type"), string("resource_name"), string("configuration_keys").array()]),
        boolean("include_synonyms"),
        boolean("include_documentation").since(3),
    ]),
    api::<AlterConfigsRequest>(&[
        structs("resources", &[int8("resource_type"), string("resource_name"), CONFIGS]),
        boolean("validate_only"),
    ]),
    api::<IncrementalAlterConfigsRequest>(&[
        structs(
            "resources",
            &[
                int8("resource_type"),
                string("resource_name"),
                structs("configs", &[string("name"), int8("config_operation"), string("value")]),
            ],
        ),
        boolean("validate_only"),
    ]),
    api::<ListConfigResourcesRequest>(&[int8("resource_types").array().since(1)]),
    api::<DescribeClusterRequest>(&[
        boolean("include_cluster_authorized_operations"),
        int8("endpoint_type").since(1),
        boolean("include_fenced_brokers").since(2),
    ]),
    api::<DescribeLogDirsRequest>(&[TOPIC_PARTITIONS]),
    api::<AlterReplicaLogDirsRequest>(&[structs("dirs", &[string("path"), TOPIC_PARTITIONS])]),
    api::<ElectLeadersRequest>(&[int8("election_type").since(1), TOPIC_PARTITIONS, int32("timeout_ms")]),
    api::<ListPartitionReassignmentsRequest>(&[int32("timeout_ms"), TOPIC_PARTITIONS]),
    api::<AlterPartitionReassignmentsRequest>(&[
        int32("timeout_ms"),
        boolean("allow_replication_factor_change").since(1),
        structs(
            "topics",
            &[string("name"), structs("partitions", &[int32("partition_index"), int32("replicas").array()])],
        ),
    ]),
    api::<DescribeQuorumRequest>(&[structs(
        "topics",
        &[string("topic_name"), structs("partitions", &[int32("partition_index")])],
    )]),
    api::<UpdateFeaturesRequest>(&[
        int32("timeout_ms"),
        structs(
            "feature_updates",
            &[
                string("feature"),
                int16("max_version_level"),
                boolean("allow_downgrade").through(0),
                int8("upgrade_type").since(1),
            ],
        ),
        boolean("validate_only").since(1),
    ]),
    api::<GetTelemetrySubscriptionsRequest>(&[uuid("client_instance_id")]),
    api::<PushTelemetryRequest>(&[
        uuid("client_instance_id"),
        int32("subscription_id"),
        boolean("terminating"),
        int8("compression_type"),
        bytes("metrics"),
    ]),
];

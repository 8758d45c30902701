//! Producers and their transactions.

use kafka_protocol::messages::*;

use super::TOPIC_PARTITIONS;
use crate::guard::shape::*;

pub(super) const APIS: &[Api] = &[
    api::<InitProducerIdRequest>(&[
        string("transactional_id"),
        int32("transaction_timeout_ms"),
        int64("producer_id").since(3),
        int16("producer_epoch").since(3),
    ]),
    api::<AddPartitionsToTxnRequest>(&[
        structs(
            "transactions",
            &[
                string("transactional_id"),
                int64("producer_id"),
                int16("producer_epoch"),
                boolean("verify_only"),
                TOPIC_PARTITIONS,
            ],
        )
        .since(4),
        string("transactional_id").through(3),
        int64("producer_id").through(3),
        int16("producer_epoch").through(3),
        TOPIC_PARTITIONS.through(3),
    ]),
    api::<AddOffsetsToTxnRequest>(&[
        string("transactional_id"),
        int64("producer_id"),
        int16("producer_epoch"),
        string("group_id"),
    ]),
    api::<TxnOffsetCommitRequest>(&[
        string("transactional_id"),
        string("group_id"),
        int64("producer_id"),
        int16("producer_epoch"),
        int32("generation_id").since(3),
        string("member_id").since(3),
        string("group_instance_id").since(3),
        structs(
            "topics",
            &[
                string("name"),
                structs(
                    "partitions",
                    &[
                        int32("partition_index"),
                        int64("committed_offset"),
                        int32("committed_leader_epoch").since(2),
                        string("committed_metadata"),
                    ],
                ),
            ],
        ),
    ]),
    api::<EndTxnRequest>(&[
        string("transactional_id"),
        int64("producer_id"),
        int16("producer_epoch"),
        boolean("committed"),
    ]),
    api::<WriteTxnMarkersRequest>(&[structs(
        "markers",
        &[
            int64("producer_id"),
            int16("producer_epoch"),
            boolean("transaction_result"),
            TOPIC_PARTITIONS,
            int32("coordinator_epoch"),
        ],
    )]),
    api::<DescribeProducersRequest>(&[TOPIC_PARTITIONS]),
    api::<DescribeTransactionsRequest>(&[string("transactional_ids").array()]),
    api::<ListTransactionsRequest>(&[
        string("state_filters").array(),
        int64("producer_id_filters").array(),
        int64("duration_filter").since(1),
        string("transactional_id_pattern").since(2),
    ]),
];

//! One handler per API. Each authorizes its request, turns it into a command or a read, and the result into a response.

mod acls;
mod audit;
mod cluster;
mod configs;
mod failure;
mod fetch;
mod history;
mod log_dirs;
mod metadata;
mod offsets;
mod old_produce;
mod piecewise;
mod produce;
mod producers;
mod quotas;
mod sasl;
mod topics;
mod transactions;
mod users;
mod versions;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use sakia_state::{State, Topic};
use uuid::Uuid;

pub(crate) use self::failure::Failure;
pub(crate) use self::fetch::FetchMemory;
pub(crate) use self::old_produce::refuse_old_produce;
pub(crate) use self::produce::begin_produce;
pub(crate) use self::versions::unsupported_api_version;
use crate::api::{Api, Close, api};

pub(crate) const APIS: &[Api] = &[
    api!(ProduceRequest, [Write on Topic, Write on TransactionalId]),
    api!(FetchRequest => fetch::fetch, [Read on Topic]),
    api!(ListOffsetsRequest => offsets::list_offsets, [Describe on Topic]),
    api!(OffsetForLeaderEpochRequest => offsets::offset_for_leader_epoch,
        [Describe on Topic, ClusterAction on Cluster]),
    api!(DeleteRecordsRequest => offsets::delete_records, [Delete on Topic]),
    api!(ApiVersionsRequest => versions::api_versions, anyone),
    api!(MetadataRequest => metadata::metadata, [Describe on Topic, Create on Topic, Create on Cluster]),
    api!(DescribeClusterRequest => cluster::describe_cluster, anyone),
    api!(DescribeTopicPartitionsRequest => cluster::describe_topic_partitions, [Describe on Topic]),
    api!(DescribeLogDirsRequest => log_dirs::describe_log_dirs, [Describe on Cluster]),
    api!(CreateTopicsRequest => topics::create_topics, [Create on Topic, Create on Cluster, DescribeConfigs on Topic]),
    api!(DeleteTopicsRequest => topics::delete_topics, [Delete on Topic, Describe on Topic, Delete on Cluster]),
    api!(CreatePartitionsRequest => topics::create_partitions, [Alter on Topic]),
    api!(DescribeConfigsRequest => configs::describe_configs,
        [DescribeConfigs on Topic, DescribeConfigs on Cluster, DescribeConfigs on Group]),
    api!(AlterConfigsRequest => configs::alter_configs,
        [AlterConfigs on Topic, AlterConfigs on Cluster, AlterConfigs on Group]),
    api!(IncrementalAlterConfigsRequest => configs::incremental_alter_configs,
        [AlterConfigs on Topic, AlterConfigs on Cluster, AlterConfigs on Group]),
    api!(InitProducerIdRequest => producers::init_producer_id,
        [Write on TransactionalId, Write on Topic, IdempotentWrite on Cluster]),
    api!(DescribeProducersRequest => producers::describe_producers, [Read on Topic]),
    api!(AddPartitionsToTxnRequest => transactions::add_partitions,
        [Write on TransactionalId, Write on Topic, ClusterAction on Cluster]),
    api!(AddOffsetsToTxnRequest => transactions::add_offsets, [Write on TransactionalId, Read on Group]),
    api!(EndTxnRequest => transactions::end_transaction, [Write on TransactionalId]),
    api!(DescribeTransactionsRequest => transactions::describe_transactions,
        [Describe on TransactionalId, Describe on Topic]),
    api!(ListTransactionsRequest => transactions::list_transactions, [Describe on TransactionalId]),
    api!(SaslHandshakeRequest => sasl::handshake, anyone),
    api!(SaslAuthenticateRequest => sasl::authenticate, anyone),
    api!(DescribeUserScramCredentialsRequest => users::describe_users, [Describe on Cluster]),
    api!(AlterUserScramCredentialsRequest => users::alter_users, [Alter on Cluster]),
    api!(DescribeClientQuotasRequest => quotas::describe, [DescribeConfigs on Cluster]),
    api!(AlterClientQuotasRequest => quotas::alter, [AlterConfigs on Cluster]),
    api!(DescribeAclsRequest => acls::describe_acls, [Describe on Cluster]),
    api!(CreateAclsRequest => acls::create_acls, [Alter on Cluster]),
    api!(DeleteAclsRequest => acls::delete_acls, [Alter on Cluster]),
];

/// The most things that one administrative request may name, since each costs far more than the bytes that name it.
const ADMIN_ITEMS_MAX: usize = 10_000;

pub(crate) fn within_admin_limit(items: usize) -> Result<(), Close> {
    match items {
        ..=ADMIN_ITEMS_MAX => Ok(()),
        _ => {
            Err(Close(format!("a request names {items} things, and the limit is {ADMIN_ITEMS_MAX}; send it in parts")))
        }
    }
}

pub(crate) fn text(text: impl ToString) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

/// Finds a topic as newer versions name it, by id, or as older ones do. `id` is nil in those.
pub(crate) fn find_topic<'state>(state: &'state State, name: &str, id: Uuid) -> Result<&'state Topic, Failure> {
    match id.is_nil() {
        true => state.topic_named(name).ok_or_else(Failure::unknown_topic),
        false => state.topic_with_uuid(id.as_u128()).ok_or(kafka_protocol::ResponseError::UnknownTopicId.into()),
    }
}

//! One handler per API. Each turns its request into a command or a read, and the result into a response.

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
mod produce;
mod producers;
mod topics;
mod transactions;
mod versions;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use sakia_state::{Membership, State, Topic};
use uuid::Uuid;

pub(crate) use self::failure::Failure;
pub(crate) use self::fetch::FetchMemory;
pub(crate) use self::old_produce::refuse_old_produce;
pub(crate) use self::produce::begin_produce;
pub(crate) use self::versions::unsupported_api_version;
use crate::api::{Api, Close, api};

pub(crate) const APIS: &[Api] = &[
    Api::of::<ProduceRequest>("ProduceRequest", None),
    api!(FetchRequest => fetch::fetch),
    api!(ListOffsetsRequest => offsets::list_offsets),
    api!(OffsetForLeaderEpochRequest => offsets::offset_for_leader_epoch),
    api!(DeleteRecordsRequest => offsets::delete_records),
    api!(ApiVersionsRequest => versions::api_versions),
    api!(MetadataRequest => metadata::metadata),
    api!(DescribeClusterRequest => cluster::describe_cluster),
    api!(DescribeTopicPartitionsRequest => cluster::describe_topic_partitions),
    api!(DescribeLogDirsRequest => log_dirs::describe_log_dirs),
    api!(CreateTopicsRequest => topics::create_topics),
    api!(DeleteTopicsRequest => topics::delete_topics),
    api!(CreatePartitionsRequest => topics::create_partitions),
    api!(DescribeConfigsRequest => configs::describe_configs),
    api!(AlterConfigsRequest => configs::alter_configs),
    api!(IncrementalAlterConfigsRequest => configs::incremental_alter_configs),
    api!(InitProducerIdRequest => producers::init_producer_id),
    api!(DescribeProducersRequest => producers::describe_producers),
    api!(AddPartitionsToTxnRequest => transactions::add_partitions),
    api!(AddOffsetsToTxnRequest => transactions::add_offsets),
    api!(EndTxnRequest => transactions::end_transaction),
    api!(DescribeTransactionsRequest => transactions::describe_transactions),
    api!(ListTransactionsRequest => transactions::list_transactions),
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

/// The host and port at which clients reach a broker.
pub(crate) fn address_of(member: &Membership) -> (StrBytes, i32) {
    member.member.endpoints.first().map_or_else(Default::default, |at| (text(&at.host), at.port.cast_signed()))
}

/// Finds a topic as newer versions name it, by id, or as older ones do. `id` is nil in those.
pub(crate) fn find_topic<'state>(state: &'state State, name: &str, id: Uuid) -> Result<&'state Topic, Failure> {
    match id.is_nil() {
        true => state.topic_named(name).ok_or_else(Failure::unknown_topic),
        false => state.topic_with_uuid(id.as_u128()).ok_or(kafka_protocol::ResponseError::UnknownTopicId.into()),
    }
}

//! What serving a request will cost, worked out beforehand. A few bytes can name a thing whose description takes
//! thousands, and a cost that is counted only afterwards has been paid on every connection at once.
//!
//! The figures cover the decoder's structures, the handler's and the encoded reply. They err on the high side.

use std::any::Any;

use kafka_protocol::messages::*;
use sakia_state::State;

use crate::api::Close;
use crate::guard;
use crate::memory::{Loan, Memory, WORK_BYTES_FREE};

const ELEMENT_BYTES: usize = 256;
/// An element that becomes a command, with a task that waits for it.
const COMMAND_BYTES: usize = 4096;
/// Something with a name of its own in a reply: a topic, a group, a quota.
const NAMED_BYTES: usize = 1024;
/// All of a topic's settings as structures, and encoded with their synonyms.
const SETTINGS_BYTES: usize = 8192;
const OFFSET_BYTES_MAX: usize = 10_000;

/// Waits for the memory that a frame takes once it is decoded.
pub(crate) async fn cover_decoding(frame: &[u8], key: i16, memory: &Memory) -> Result<Loan, Close> {
    use ApiKey::*;
    let each = match ApiKey::try_from(key) {
        Ok(CreateTopics | DeleteTopics | CreatePartitions | DeleteRecords | DeleteGroups) => COMMAND_BYTES,
        Ok(AlterConfigs | IncrementalAlterConfigs | AlterClientQuotas | AddPartitionsToTxn) => COMMAND_BYTES / 4,
        Ok(CreateAcls | DeleteAcls | AlterUserScramCredentials) => COMMAND_BYTES / 2,
        _ => ELEMENT_BYTES,
    };
    // An element takes at least one byte, so a short frame need not be walked.
    if frame.len() * each <= WORK_BYTES_FREE {
        return Ok(None);
    }
    memory.borrow_for_decoding(guard::elements(frame) * each).await
}

/// How much it takes to build the reply to a request, for the APIs whose replies can outgrow their requests.
pub(crate) fn reply_bytes(request: &dyn Any, version: i16, state: &State) -> usize {
    let layout = |partitions: i32| NAMED_BYTES + partitions as usize * ELEMENT_BYTES;
    let all_layouts = || state.topics().map(|topic| layout(topic.partitions)).sum();
    let rosters = |ids: &[GroupId]| ids.iter().filter_map(|id| state.group(id)).map(|it| 3 * it.roster.bytes()).sum();
    if let Some(MetadataRequest { topics, .. }) = request.downcast_ref() {
        let Some(topics) = topics.as_ref().filter(|topics| version > 0 || !topics.is_empty()) else {
            return all_layouts();
        };
        let found = topics.iter().filter_map(|asked| {
            let named = asked.name.as_ref().and_then(|name| state.topic_named(name));
            state.topic_with_uuid(asked.topic_id.as_u128()).or(named)
        });
        found.map(|topic| layout(topic.partitions)).sum()
    } else if let Some(DescribeLogDirsRequest { topics: None, .. }) = request.downcast_ref() {
        all_layouts()
    } else if let Some(DescribeTopicPartitionsRequest { topics, .. }) = request.downcast_ref() {
        if topics.is_empty() { state.topics().count() * ELEMENT_BYTES } else { 0 }
    } else if let Some(DescribeConfigsRequest { resources, .. }) = request.downcast_ref() {
        let topics = resources.iter().filter_map(|resource| state.topic_named(&resource.resource_name));
        let values: usize = topics.flat_map(|topic| topic.overrides.values()).map(String::len).sum();
        resources.len() * SETTINGS_BYTES + 4 * values
    } else if let Some(CreateTopicsRequest { topics, .. }) = request.downcast_ref() {
        topics.len() * SETTINGS_BYTES
    } else if let Some(DescribeGroupsRequest { groups, .. }) = request.downcast_ref() {
        rosters(groups)
    } else if let Some(ConsumerGroupDescribeRequest { group_ids, .. }) = request.downcast_ref() {
        rosters(group_ids)
    } else if let Some(OffsetFetchRequest { group_id, topics, groups, .. }) = request.downcast_ref() {
        let offsets = |id: &str, named: Option<usize>| {
            let all = state.group(id).map_or(0, |group| 2 * group.offsets.bytes());
            named.map_or(all, |partitions| all.min(partitions * OFFSET_BYTES_MAX))
        };
        let batched = groups.iter().map(|group| {
            let named = group.topics.as_ref().map(|topics| topics.iter().map(|it| it.partition_indexes.len()).sum());
            offsets(&group.group_id, named)
        });
        let named = topics.as_ref().map(|topics| topics.iter().map(|it| it.partition_indexes.len()).sum());
        offsets(group_id, named) + batched.sum::<usize>()
    } else if let Some(DescribeTransactionsRequest { transactional_ids, .. }) = request.downcast_ref() {
        let found = transactional_ids.iter().filter_map(|id| state.transaction(id));
        found.map(|transaction| layout(transaction.partitions.len() as i32)).sum()
    } else if request.is::<DescribeProducersRequest>() {
        state.producer_windows() * ELEMENT_BYTES
    } else if request.is::<ListGroupsRequest>() {
        state.groups().map(|(id, _)| ELEMENT_BYTES + 2 * id.len()).sum()
    } else if request.is::<ListTransactionsRequest>() {
        state.transactions().map(|transaction| ELEMENT_BYTES + 2 * transaction.id.len()).sum()
    } else if request.is::<DescribeClientQuotasRequest>() {
        state.quotas().len() * 4 * NAMED_BYTES
    } else if request.is::<DescribeAclsRequest>() || request.is::<DeleteAclsRequest>() {
        state.acls().iter().map(|acl| NAMED_BYTES + 3 * (acl.principal.len() + acl.resource_name.len())).sum()
    } else if request.is::<DescribeUserScramCredentialsRequest>() {
        state.users().count() * NAMED_BYTES
    } else {
        0
    }
}

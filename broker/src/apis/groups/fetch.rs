//! OffsetFetch.

use std::collections::{BTreeMap, BTreeSet};

use sakia_auth::{Operation, Resource};
use sakia_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use sakia_protocol::messages::offset_fetch_response::*;
use sakia_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use sakia_protocol::{Failure, ResponseError, text};
use sakia_state::State;
use sakia_state::groups::Group;
use sakia_state::proto::group_header::Kind;

use super::unavailable;
use crate::call::{Call, Close};

const GROUP_ERROR_VERSION: i16 = 2;
const BATCHED_VERSION: i16 = 8;

/// Each partition once, so that a short request cannot ask for long metadata many times over.
type Wanted = BTreeMap<TopicName, BTreeSet<i32>>;

pub(in crate::apis) async fn offset_fetch(
    call: Call,
    request: OffsetFetchRequest,
) -> Result<OffsetFetchResponse, Close> {
    let state = call.services.node.barrier().await.map_err(unavailable);
    let answer = |asked: &OffsetFetchRequestGroup| {
        call.authorize(Operation::Describe, Resource::Group(&asked.group_id))?;
        let mut topics = read(state.as_ref().map_err(Clone::clone)?, asked, request.require_stable)?;
        hide_denied(&call, &mut topics, asked.topics.is_some());
        Ok::<_, Failure>(topics)
    };
    if call.version >= BATCHED_VERSION {
        let mut seen = BTreeSet::new();
        let groups = request.groups.iter().filter(|asked| seen.insert(&asked.group_id)).map(|asked| {
            let group = OffsetFetchResponseGroup::default().with_group_id(asked.group_id.clone());
            match answer(asked) {
                Ok(topics) => group.with_topics(topics),
                Err(failure) => group.with_error_code(failure.code),
            }
        });
        return Ok(OffsetFetchResponse::default().with_groups(groups.collect()));
    }
    let topics = request.topics.map(|topics| {
        let topic = OffsetFetchRequestTopics::default;
        topics.into_iter().map(|it| topic().with_name(it.name).with_partition_indexes(it.partition_indexes)).collect()
    });
    let asked = OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
    let topics = match answer(&asked) {
        Ok(topics) => topics,
        Err(failure) if call.version >= GROUP_ERROR_VERSION => {
            return Ok(OffsetFetchResponse::default().with_error_code(failure.code));
        }
        Err(failure) => each(named(asked.topics.as_deref().unwrap_or_default()), |_, _| absent(failure.code)),
    };
    Ok(OffsetFetchResponse::default().with_topics(topics.into_iter().map(unbatched).collect()))
}

fn read(
    state: &State,
    asked: &OffsetFetchRequestGroup,
    stable: bool,
) -> Result<Vec<OffsetFetchResponseTopics>, Failure> {
    let vacant = Group::default();
    let Group { roster, offsets, .. } = state.group(&asked.group_id).unwrap_or(&vacant);
    let member_id = asked.member_id.as_deref().unwrap_or_default();
    if roster.header.kind() == Kind::Consumer && (asked.member_epoch >= 0 || !member_id.is_empty()) {
        let member = roster.identify(member_id, None)?;
        if roster.generation_of(member) != asked.member_epoch {
            return Err(ResponseError::StaleMemberEpoch.into());
        }
    }
    let wanted = asked.topics.as_deref().map(named).unwrap_or_else(|| {
        let mut all = Wanted::new();
        for partition in offsets.partitions().into_iter().filter(|&it| stable || offsets.get(it).is_some()) {
            if let Some(topic) = state.topic(partition.topic) {
                all.entry(text(&topic.name).into()).or_default().insert(partition.index);
            }
        }
        all
    });
    Ok(each(wanted, |name, index| match state.partition_named(name, index) {
        Some(partition) if stable && offsets.is_pending(partition) => {
            absent(ResponseError::UnstableOffsetCommit.code())
        }
        partition => partition.and_then(|partition| offsets.get(partition)).map_or(absent(0), |committed| {
            OffsetFetchResponsePartitions::default()
                .with_committed_offset(committed.offset)
                .with_committed_leader_epoch(committed.leader_epoch)
                .with_metadata(Some(text(&committed.metadata)))
        }),
    }))
}

/// A topic that the client named is refused; one that it did not name is left out.
fn hide_denied(call: &Call, topics: &mut Vec<OffsetFetchResponseTopics>, are_named: bool) {
    topics.retain(|topic| are_named || call.may(Operation::Describe, Resource::Topic(&topic.name)));
    for topic in topics {
        if let Err(denied) = call.authorize(Operation::Describe, Resource::Topic(&topic.name)) {
            for partition in &mut topic.partitions {
                *partition = absent(denied.code).with_partition_index(partition.partition_index);
            }
        }
    }
}

fn named(topics: &[OffsetFetchRequestTopics]) -> Wanted {
    let mut wanted = Wanted::new();
    for topic in topics {
        wanted.entry(topic.name.clone()).or_default().extend(&topic.partition_indexes);
    }
    wanted
}

fn each(wanted: Wanted, answer: impl Fn(&str, i32) -> OffsetFetchResponsePartitions) -> Vec<OffsetFetchResponseTopics> {
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().map(|index| answer(&name, index).with_partition_index(index)).collect();
        OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions)
    });
    topics.collect()
}

fn absent(code: i16) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default().with_committed_offset(-1).with_error_code(code)
}

fn unbatched(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}

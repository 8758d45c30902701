//! Reading the offsets that the source's groups have in the imported topics.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use sakia_client::{Address, Error, SHARE, address, check};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::list_groups_response::ListedGroup;
use sakia_protocol::messages::{ListGroupsRequest, OffsetFetchRequest};
use sakia_state::State;
use sakia_state::proto::{CarryOffsets, GroupOffset};

use crate::source::{CALLS_AT_ONCE, Source, in_time};
use crate::survey::{Survey, listed};

/// About what an offset takes in memory, without its metadata.
const OFFSET_BYTES: usize = 96;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SourceGroup {
    /// By partition.
    pub offsets: CarryOffsets,
    pub has_members: bool,
}

fn is_share_group(group: &ListedGroup) -> bool {
    [&group.group_type, &group.protocol_type].iter().any(|name| name.eq_ignore_ascii_case(SHARE))
}

impl Source {
    /// Each broker lists the groups that it coordinates.
    async fn list_groups(&self, broker: &Address) -> Result<Vec<ListedGroup>, Error> {
        let reply = self.call(broker, &ListGroupsRequest::default()).await?;
        check(reply.error_code, Some("the source does not list its groups")).map(|()| reply.groups)
    }

    /// A note on the source's share groups, whichever topics they read. A source that fails is reported elsewhere.
    pub(crate) async fn share_groups(&self) -> Option<String> {
        let names = async {
            let mut names = BTreeSet::new();
            for broker in self.metadata(Some(Vec::new())).await?.brokers {
                let groups = self.list_groups(&address(&broker.host, broker.port)?).await?;
                names.extend(groups.into_iter().filter(is_share_group).map(|it| format!("{:?}", it.group_id.as_str())));
            }
            Ok(names)
        };
        let names = listed(in_time(names).await.ok()?)?;
        Some(format!(
            "these share groups are not carried over: {names}; set their start offsets here with: \
             sakia group reset-offsets GROUP --share --topic TOPIC --to START"
        ))
    }

    /// The groups that could be read, by name, and why one could not. With `stable`, one in a transaction cannot.
    pub(crate) async fn groups(
        &self,
        state: &State,
        survey: &Survey,
        stable: bool,
    ) -> (Vec<SourceGroup>, Option<Error>) {
        let mut groups = BTreeMap::new();
        let mut failure = self.check_describes_cluster().await.err();
        let mut bytes = 0;
        for broker in survey.brokers.iter().filter(|_| !survey.topics.is_empty()) {
            let mut listed = self.list_groups(broker).await.map_err(|error| failure = Some(error)).unwrap_or_default();
            listed.retain(|group| !is_share_group(group));
            let read = stream::iter(listed).map(|group| self.group(state, survey, broker, group, stable));
            let mut read = read.buffered(CALLS_AT_ONCE);
            while let Some(group) = read.next().await {
                match group {
                    Ok(group) if group.offsets.offsets.is_empty() => {}
                    Ok(group) => {
                        let CarryOffsets { group_id, offsets } = &group.offsets;
                        bytes +=
                            group_id.len() + offsets.iter().map(|it| OFFSET_BYTES + it.metadata.len()).sum::<usize>();
                        if bytes > 2 * self.reply_bytes_max {
                            let reason = "the source's group offsets take more than an eighth of --memory";
                            return (groups.into_values().collect(), Some(Error::Fatal(reason.into())));
                        }
                        groups.insert(group_id.clone(), group);
                    }
                    Err(error) => failure = Some(error),
                }
            }
        }
        (groups.into_values().collect(), failure)
    }

    async fn group(
        &self,
        state: &State,
        survey: &Survey,
        broker: &Address,
        group: ListedGroup,
        stable: bool,
    ) -> Result<SourceGroup, Error> {
        let group_id = group.group_id.to_string();
        let request = OffsetFetchRequest::default().with_group_id(group.group_id).with_topics(None);
        let reply = self.call(broker, &request.with_require_stable(stable)).await?;
        let refusal = format!("the source does not give the offsets of group {group_id:?}, which takes Describe on it");
        // The group may have gone since it was listed, or be of a type that has no such offsets.
        if reply.error_code != ResponseError::GroupIdNotFound.code() {
            check(reply.error_code, Some(&refusal))?;
        }
        let mut offsets = BTreeMap::new();
        for listed in &reply.topics {
            let Some(topic) = state.topic_named(&listed.name).filter(|it| survey.topics.contains_key(&it.id)) else {
                continue;
            };
            for answer in &listed.partitions {
                check(answer.error_code, Some(&refusal))?;
                let Some(partition) = topic.partition(answer.partition_index).filter(|_| answer.committed_offset >= 0)
                else {
                    continue;
                };
                let offset = GroupOffset {
                    partition: Some(partition.into()),
                    offset: answer.committed_offset,
                    leader_epoch: answer.committed_leader_epoch,
                    metadata: answer.metadata.as_deref().unwrap_or_default().into(),
                    ..GroupOffset::default()
                };
                offsets.insert(partition, offset);
            }
        }
        Ok(SourceGroup {
            offsets: CarryOffsets { group_id, offsets: offsets.into_values().collect() },
            has_members: !matches!(group.group_state.as_str(), "Empty" | "Dead" | ""),
        })
    }
}

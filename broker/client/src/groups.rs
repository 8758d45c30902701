//! Groups from the outside: their coordinator, their members, and their committed offsets or start offsets.

use std::collections::BTreeMap;

use sakia_protocol::ResponseError;
use sakia_protocol::later::Later;
use sakia_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use sakia_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use sakia_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use sakia_protocol::messages::{
    AlterShareGroupOffsetsRequest, ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    DescribeShareGroupOffsetsRequest, FindCoordinatorRequest, GroupId, ListGroupsRequest, MetadataRequest,
    OffsetCommitRequest, OffsetFetchRequest, ShareGroupDescribeRequest,
};
use sakia_protocol::protocol::{Request, StrBytes};

use crate::address::Address;
use crate::apis::Api;
use crate::assignment::{self, CONSUMER_PROTOCOL, Partition};
use crate::cluster::{Cluster, address, topic_name};
use crate::error::{Error, check, only};

pub type Offsets = BTreeMap<Partition, i64>;

/// The `protocol` of a share group.
pub const SHARE: &str = "share";

/// The generation in which someone who is no member commits.
pub(crate) const NO_GENERATION: i32 = -1;

#[derive(Debug, Clone)]
pub struct GroupListing {
    pub state: String,
    pub protocol: String,
}

#[derive(Debug, Clone)]
pub struct GroupDescription {
    pub state: String,
    /// `classic` or `consumer`, as in a client's `group.protocol`, or [`SHARE`].
    pub protocol: &'static str,
    pub assignor: String,
    pub members: Vec<MemberDescription>,
}

#[derive(Debug, Clone)]
pub struct MemberDescription {
    pub id: String,
    pub client: String,
    pub host: String,
    pub partitions: Vec<Partition>,
}

/// How far a share group has come in the partitions that it has begun.
#[derive(Debug, Clone, Default)]
pub struct ShareOffsets {
    pub starts: Offsets,
    /// Where the broker knows the lag. One older than Kafka 4.2 never does.
    pub lags: Offsets,
}

/// One group, which need not exist.
pub struct Group<'cluster> {
    cluster: &'cluster mut Cluster,
    id: GroupId,
}

pub(crate) fn group_id(name: &str) -> GroupId {
    GroupId(name.to_owned().into())
}

/// The answer to a question about one type of group, unless the group is of another or the broker has no such type.
fn if_of_type<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(Error::Answered(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion, _)) => Ok(None),
        other => other.map(Some),
    }
}

fn by_topic<T>(offsets: &Offsets, partition: impl Fn(i32, i64) -> T) -> BTreeMap<&String, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for ((topic, index), &offset) in offsets {
        topics.entry(topic).or_default().push(partition(*index, offset));
    }
    topics
}

/// The replies about a consumer group and a share group have the same fields under different types.
macro_rules! described {
    ($reply:expr, $protocol:expr) => {{
        let group = only($reply.groups)?;
        check(group.error_code, group.error_message.as_deref())?;
        let members = group.members.iter().map(|member| MemberDescription {
            id: member.member_id.to_string(),
            client: member.client_id.to_string(),
            host: member.client_host.to_string(),
            partitions: (member.assignment.topic_partitions.iter())
                .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_name.to_string(), index)))
                .collect(),
        });
        let state = group.group_state.to_string();
        let assignor = group.assignor_name.to_string();
        Ok(GroupDescription { state, protocol: $protocol, assignor, members: members.collect() })
    }};
}

impl Cluster {
    pub fn group(&mut self, name: &str) -> Group<'_> {
        Group { cluster: self, id: group_id(name) }
    }

    /// Every group, by name. Each broker lists the ones that it coordinates.
    pub async fn groups(&mut self) -> Result<BTreeMap<String, GroupListing>, Error> {
        let mut retry = self.retry();
        loop {
            match self.list_groups().await {
                Ok(groups) => return Ok(groups),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    async fn list_groups(&mut self) -> Result<BTreeMap<String, GroupListing>, Error> {
        let mut groups = BTreeMap::new();
        for broker in self.call_any(&MetadataRequest::default().with_topics(Some(Vec::new()))).await?.brokers {
            let reply = self.call(&address(&broker.host, broker.port)?, &ListGroupsRequest::default()).await?;
            check(reply.error_code, None).map_err(|error| error.about(ListGroupsRequest::KEY, "the cluster"))?;
            for group in reply.groups {
                let protocol = if group.group_type.is_empty() { "classic" } else { group.group_type.as_str() };
                let listing = GroupListing { state: group.group_state.to_string(), protocol: protocol.to_lowercase() };
                groups.insert(group.group_id.to_string(), listing);
            }
        }
        Ok(groups)
    }
}

impl Group<'_> {
    /// As [`Cluster::ask`], at the group's coordinator.
    pub(crate) async fn ask<R: Api, T>(
        &mut self,
        request: &R,
        mut read: impl FnMut(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut retry = self.cluster.retry();
        loop {
            let attempt = async {
                let coordinator = self.coordinator().await?;
                let answer = read(self.cluster.call(&coordinator, request).await?)?;
                self.cluster.coordinator = Some((self.id.clone(), coordinator));
                Ok::<_, Error>(answer)
            };
            match attempt.await {
                Ok(answer) => return Ok(answer),
                Err(error) => retry.after(error.about(R::KEY, &format!("group {:?}", self.id.as_str()))).await?,
            }
        }
    }

    async fn coordinator(&mut self) -> Result<Address, Error> {
        if let Some((_, known)) = self.cluster.coordinator.take().filter(|(group, _)| *group == self.id) {
            return Ok(known);
        }
        let reply = self.cluster.call_any(&FindCoordinatorRequest::default().with_key(self.id.0.clone())).await?;
        check(reply.error_code, reply.error_message.as_deref())?;
        address(&reply.host, reply.port)
    }

    /// Nothing if there is no such group.
    pub async fn describe(&mut self) -> Result<Option<GroupDescription>, Error> {
        if let Some(group) = if_of_type(self.describe_consumer_group().await)? {
            return Ok(Some(group));
        }
        if let Some(group) = if_of_type(self.describe_share_group().await)? {
            return Ok(Some(group));
        }
        self.describe_classic_group().await
    }

    async fn describe_consumer_group(&mut self) -> Result<GroupDescription, Error> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.ask(&request, |reply| described!(reply, "consumer")).await
    }

    async fn describe_share_group(&mut self) -> Result<GroupDescription, Error> {
        let request = ShareGroupDescribeRequest::default().with_group_ids(vec![self.id.clone()]);
        self.ask(&request, |reply| described!(reply, SHARE)).await
    }

    async fn describe_classic_group(&mut self) -> Result<Option<GroupDescription>, Error> {
        self.ask(&DescribeGroupsRequest::default().with_groups(vec![self.id.clone()]), |reply| {
            let group = only(reply.groups)?;
            check(group.error_code, None)?;
            // Kafka Connect's groups, for one, assign other things than partitions.
            let consumes = group.protocol_type.as_str() == CONSUMER_PROTOCOL;
            let members = group.members.iter().map(|member| MemberDescription {
                id: member.member_id.to_string(),
                client: member.client_id.to_string(),
                host: member.client_host.to_string(),
                partitions: assignment::read(&member.member_assignment).filter(|_| consumes).unwrap_or_default(),
            });
            let state = group.group_state.to_string();
            let assignor = group.protocol_data.to_string();
            let described = GroupDescription { state, protocol: "classic", assignor, members: members.collect() };
            Ok(Some(described).filter(|described| described.state != "Dead"))
        })
        .await
    }

    /// With `stable`, waits for any transaction that is committing offsets of the group to end.
    pub async fn committed(&mut self, stable: bool) -> Result<Offsets, Error> {
        let request =
            OffsetFetchRequest::default().with_group_id(self.id.clone()).with_topics(None).with_require_stable(stable);
        self.ask(&request, |reply| {
            check(reply.error_code, None)?;
            let mut offsets = Offsets::new();
            for topic in &reply.topics {
                for answer in &topic.partitions {
                    check(answer.error_code, None)?;
                    if answer.committed_offset >= 0 {
                        offsets.insert((topic.name.to_string(), answer.partition_index), answer.committed_offset);
                    }
                }
            }
            Ok(offsets)
        })
        .await
    }

    /// Commits from outside the group, which a coordinator allows only while the group has no members.
    pub async fn commit(&mut self, offsets: &Offsets) -> Result<(), Error> {
        self.commit_as(StrBytes::default(), NO_GENERATION, offsets).await
    }

    pub(crate) async fn commit_as(
        &mut self,
        member: StrBytes,
        generation: i32,
        offsets: &Offsets,
    ) -> Result<(), Error> {
        let topics = by_topic(offsets, |index, offset| {
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
        });
        let topics = topics.into_iter().map(|(name, partitions)| {
            OffsetCommitRequestTopic::default().with_name(topic_name(name)).with_partitions(partitions)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(member)
            .with_generation_id_or_member_epoch(generation)
            .with_topics(topics.collect());
        self.ask(&request, |reply| {
            reply.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|it| check(it.error_code, None))
        })
        .await
    }

    /// Empty if there is no such share group.
    pub async fn share_offsets(&mut self) -> Result<ShareOffsets, Error> {
        let wanted = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(self.id.clone()).with_topics(None);
        let message = DescribeShareGroupOffsetsRequest::default().with_groups(vec![wanted]);
        let request = Later { message, added: Vec::new() };
        let offsets = self.ask(&request, |Later { message: reply, added: lags }| {
            let group = only(reply.groups)?;
            check(group.error_code, group.error_message.as_deref())?;
            let mut lags = lags.into_iter();
            let mut offsets = ShareOffsets::default();
            for topic in &group.topics {
                for answer in &topic.partitions {
                    check(answer.error_code, answer.error_message.as_deref())?;
                    let partition = (topic.topic_name.to_string(), answer.partition_index);
                    let lag = lags.next().filter(|lag| *lag >= 0);
                    if answer.start_offset >= 0 {
                        offsets.lags.extend(lag.map(|lag| (partition.clone(), lag)));
                        offsets.starts.insert(partition, answer.start_offset);
                    }
                }
            }
            Ok(offsets)
        });
        match offsets.await {
            Err(Error::Answered(ResponseError::GroupIdNotFound, _)) => Ok(ShareOffsets::default()),
            other => other,
        }
    }

    /// Sets the start offsets of a share group that has no members, and creates the group if it is missing.
    pub async fn set_start_offsets(&mut self, offsets: &Offsets) -> Result<(), Error> {
        let topics = by_topic(offsets, |index, offset| {
            AlterShareGroupOffsetsRequestPartition::default().with_partition_index(index).with_start_offset(offset)
        });
        let topics = topics.into_iter().map(|(name, partitions)| {
            AlterShareGroupOffsetsRequestTopic::default().with_topic_name(topic_name(name)).with_partitions(partitions)
        });
        let request =
            AlterShareGroupOffsetsRequest::default().with_group_id(self.id.clone()).with_topics(topics.collect());
        self.ask(&request, |reply| {
            check(reply.error_code, reply.error_message.as_deref())?;
            let mut answers = reply.responses.iter().flat_map(|topic| &topic.partitions);
            answers.try_for_each(|it| check(it.error_code, it.error_message.as_deref()))
        })
        .await
    }

    pub async fn delete(&mut self) -> Result<(), Error> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.id.clone()]);
        self.ask(&request, |reply| check(only(reply.results)?.error_code, None)).await
    }
}

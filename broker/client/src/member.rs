//! Membership of a consumer group, in the classic protocol: it tells a [`Consumer`] what to read, and commits how far
//! that has come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::FutureExt;
use futures::future::RemoteHandle;
use sakia_protocol::ResponseError::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
use sakia_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use sakia_protocol::messages::join_group_response::JoinGroupResponseMember;
use sakia_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use sakia_protocol::messages::{HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};
use sakia_protocol::protocol::StrBytes;
use tokio::time::{Instant, sleep};

use crate::assignment::{self, CONSUMER_PROTOCOL, RANGE};
use crate::cluster::Cluster;
use crate::consumer::{Consumer, DeletedUnread};
use crate::error::{Error, check};
use crate::groups::{NO_GENERATION, Offsets, group_id};
use crate::task::spawn;

const SESSION_TIMEOUT_MS: i32 = 15_000;
const REBALANCE_TIMEOUT_MS: i32 = 60_000;
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const REJOIN_PAUSE: Duration = Duration::from_millis(20);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Kafka's `auto.commit.interval.ms`.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Member {
    cluster: Cluster,
    group: String,
    id: StrBytes,
    generation: i32,
    /// A task while this generation lasts, so that a slow caller does not lose the session. It ends with its error.
    heartbeats: Option<RemoteHandle<Error>>,
    /// How many partitions the topic had when the generation began.
    partition_count: usize,
    committed: Offsets,
    committed_at: Instant,
}

fn is_rebalance(error: &Error) -> bool {
    matches!(error, Error::Answered(RebalanceInProgress | IllegalGeneration | UnknownMemberId | MemberIdRequired, _))
}

impl Member {
    pub fn new(consumer: &Consumer, group: &str) -> Member {
        Member {
            cluster: consumer.cluster().unconnected_copy(),
            group: group.to_owned(),
            id: StrBytes::default(),
            generation: NO_GENERATION,
            heartbeats: None,
            partition_count: 0,
            committed: Offsets::new(),
            committed_at: Instant::now(),
        }
    }

    /// Commits and joins the group, each if it is due. Call it before each poll, once the last poll's records are handled.
    ///
    /// After a join, it returns what [`Consumer::assign`] had to skip.
    pub async fn commit_and_join(&mut self, consumer: &mut Consumer) -> Result<Vec<DeletedUnread>, Error> {
        if let Some(error) = self.heartbeats.as_mut().and_then(FutureExt::now_or_never) {
            self.heartbeats = None;
            if !is_rebalance(&error) {
                return Err(error);
            }
        }
        let mut must_join = self.heartbeats.is_none() || self.partition_count != consumer.topic().leaders.len();
        if must_join || self.committed_at.elapsed() >= COMMIT_INTERVAL {
            match self.commit(consumer).await {
                Err(error) if is_rebalance(&error) => must_join = true,
                other => other?,
            }
        }
        if must_join { self.join(consumer).await } else { Ok(Vec::new()) }
    }

    /// Commits the offsets after the records that `consumer` has delivered.
    pub async fn commit(&mut self, consumer: &Consumer) -> Result<(), Error> {
        let moved: Offsets = (consumer.positions())
            .map(|(index, offset)| ((consumer.topic().name.clone(), index), offset))
            .filter(|(partition, offset)| self.committed.get(partition) != Some(offset))
            .collect();
        if !moved.is_empty() {
            self.cluster.group(&self.group).commit_as(self.id.clone(), self.generation, &moved).await?;
            self.committed.extend(moved);
        }
        self.committed_at = Instant::now();
        Ok(())
    }

    /// Tells the coordinator, so that the others need not wait for this member's session to time out. It may fail silently.
    pub async fn leave(mut self) {
        self.heartbeats = None;
        if !self.id.is_empty() {
            let request = LeaveGroupRequest::default().with_group_id(group_id(&self.group)).with_member_id(self.id);
            let mut group = self.cluster.group(&self.group);
            _ = tokio::time::timeout(LEAVE_TIMEOUT, group.ask(&request, Ok)).await;
        }
    }

    async fn join(&mut self, consumer: &mut Consumer) -> Result<Vec<DeletedUnread>, Error> {
        self.heartbeats = None;
        consumer.unassign();
        self.partition_count = consumer.topic().leaders.len();
        let topic = consumer.topic().name.clone();
        let partitions = loop {
            match self.join_once(&topic).await {
                Err(Error::Answered(UnknownMemberId, _)) if !self.id.is_empty() => self.id = StrBytes::default(),
                Err(error) if is_rebalance(&error) => sleep(REJOIN_PAUSE).await,
                other => break other?,
            }
        };
        self.start_heartbeats();
        self.committed = self.cluster.group(&self.group).committed(true).await?;
        consumer.assign(&partitions, |index| self.committed.get(&(topic.clone(), index)).copied()).await
    }

    /// Returns this member's partitions of `topic`.
    async fn join_once(&mut self, topic: &str) -> Result<Vec<i32>, Error> {
        let subscription = assignment::write_subscription(topic);
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(CONSUMER_PROTOCOL.into())
            .with_protocols(vec![
                JoinGroupRequestProtocol::default().with_name(RANGE.into()).with_metadata(subscription),
            ]);
        let mut group = self.cluster.group(&self.group);
        let joined = group
            .ask(&request, |reply| {
                if reply.error_code == 0 || reply.error_code == MemberIdRequired.code() {
                    self.id = reply.member_id.clone();
                }
                check(reply.error_code, None).map(|()| reply)
            })
            .await?;
        self.generation = joined.generation_id;

        let request = SyncGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation)
            .with_assignments(self.assign(&joined.members).await?);
        let mut group = self.cluster.group(&self.group);
        let assigned = group.ask(&request, |reply| check(reply.error_code, None).map(|()| reply.assignment)).await?;
        let assigned = assignment::read(&assigned).unwrap_or_default();
        Ok(assigned.into_iter().filter(|(name, _)| name == topic).map(|(_, index)| index).collect())
    }

    /// Only the leader is told the members, who may want other topics than it does.
    async fn assign(&mut self, members: &[JoinGroupResponseMember]) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let subscriptions: BTreeMap<_, _> = (members.iter())
            .map(|it| (it.member_id.clone(), assignment::read_subscription(&it.metadata).unwrap_or_default()))
            .collect();
        let mut topics = BTreeMap::new();
        for name in subscriptions.values().flatten().collect::<BTreeSet<_>>() {
            if let Some(topic) = self.cluster.find_topic(name).await? {
                topics.insert(name, topic.partitions());
            }
        }
        let assignments = assignment::by_range(&subscriptions, &topics).into_iter().map(|(member, assigned)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.clone())
                .with_assignment(assignment::write(&assigned))
        });
        Ok(assignments.collect())
    }

    fn start_heartbeats(&mut self) {
        let mut cluster = self.cluster.unconnected_copy();
        let group = self.group.clone();
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(&group))
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        let send_heartbeats = async move {
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                if let Err(error) = cluster.group(&group).ask(&request, |reply| check(reply.error_code, None)).await {
                    return error;
                }
            }
        };
        self.heartbeats = Some(spawn(self.cluster.host.as_ref(), send_heartbeats));
    }
}

//! Membership of a consumer group, in the classic protocol: it tells a [`Consumer`] what to read, and commits how far
//! that has come.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::assignment::{self, CONSUMER_PROTOCOL, RANGE};
use super::cluster::Cluster;
use super::consumer::Consumer;
use super::error::{Error, check};
use super::groups::{NO_GENERATION, Offsets, group_id};

const SESSION_TIMEOUT_MS: i32 = 15_000;
const REBALANCE_TIMEOUT_MS: i32 = 60_000;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// Kafka's `auto.commit.interval.ms`.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Member {
    cluster: Cluster,
    group: String,
    id: StrBytes,
    generation: i32,
    /// One task while this generation lasts, so that a slow reader of the output does not end the session.
    heartbeats: JoinSet<Error>,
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
            cluster: consumer.cluster().twin(),
            group: group.to_owned(),
            id: StrBytes::default(),
            generation: NO_GENERATION,
            heartbeats: JoinSet::new(),
            partition_count: 0,
            committed: Offsets::new(),
            committed_at: Instant::now(),
        }
    }

    /// Commits and joins as they fall due. All that `consumer` has delivered must have been dealt with.
    pub async fn keep_up(&mut self, consumer: &mut Consumer) -> Result<(), Error> {
        if let Some(Ok(error)) = self.heartbeats.try_join_next()
            && !is_rebalance(&error)
        {
            return Err(error);
        }
        let mut must_join = self.heartbeats.is_empty() || self.partition_count != consumer.topic().leaders.len();
        if must_join || self.committed_at.elapsed() >= COMMIT_INTERVAL {
            match self.commit(consumer).await {
                Err(error) if is_rebalance(&error) => must_join = true,
                other => other?,
            }
        }
        if must_join { self.join(consumer).await } else { Ok(()) }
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

    /// Saves the others the wait for this member's session to end, if the coordinator can be told at once.
    pub async fn leave(mut self) {
        self.heartbeats.abort_all();
        if !self.id.is_empty() {
            let request = LeaveGroupRequest::default().with_group_id(group_id(&self.group)).with_member_id(self.id);
            let mut group = self.cluster.group(&self.group);
            _ = tokio::time::timeout(COMMIT_INTERVAL, group.ask(&request, Ok)).await;
        }
    }

    async fn join(&mut self, consumer: &mut Consumer) -> Result<(), Error> {
        self.heartbeats = JoinSet::new();
        consumer.unassign();
        self.partition_count = consumer.topic().leaders.len();
        let topic = consumer.topic().name.clone();
        let partitions = loop {
            match self.join_once(&topic).await {
                Err(Error::Answered(UnknownMemberId, _)) if !self.id.is_empty() => self.id = StrBytes::default(),
                Err(error) if is_rebalance(&error) => sleep(Duration::from_millis(20)).await,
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
        let share = group.ask(&request, |reply| check(reply.error_code, None).map(|()| reply.assignment)).await?;
        let share = assignment::read(&share).unwrap_or_default();
        Ok(share.into_iter().filter(|(name, _)| name == topic).map(|(_, index)| index).collect())
    }

    /// Only the leader is told the members, who may want other topics than it does.
    async fn assign(&mut self, members: &[JoinGroupResponseMember]) -> Result<Vec<SyncGroupRequestAssignment>, Error> {
        let subscriptions: BTreeMap<_, _> = (members.iter())
            .map(|it| (it.member_id.clone(), assignment::read_subscription(&it.metadata).unwrap_or_default()))
            .collect();
        let mut topics = BTreeMap::new();
        for name in subscriptions.values().flatten().collect::<BTreeSet<_>>() {
            if let Some(topic) = self.cluster.find_topic(name).await? {
                topics.insert(name, topic.leaders.into_keys().collect());
            }
        }
        let shares = assignment::by_range(&subscriptions, &topics).into_iter().map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.clone())
                .with_assignment(assignment::write(&share))
        });
        Ok(shares.collect())
    }

    fn start_heartbeats(&mut self) {
        let (mut cluster, group) = (self.cluster.twin(), self.group.clone());
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(&group))
            .with_member_id(self.id.clone())
            .with_generation_id(self.generation);
        self.heartbeats.spawn(async move {
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                if let Err(error) = cluster.group(&group).ask(&request, |reply| check(reply.error_code, None)).await {
                    return error;
                }
            }
        });
    }
}

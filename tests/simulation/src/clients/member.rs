//! A member of a consumer group, in the classic protocol or KIP-848's, or of a share group. A consumer group may hold
//! both kinds.

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use sakia_protocol::ResponseError::{self, *};
use sakia_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use sakia_protocol::messages::consumer_protocol_assignment::TopicPartition;
use sakia_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use sakia_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use sakia_protocol::messages::*;
use sakia_protocol::protocol::{Decodable, Encodable, Request, StrBytes};

use super::Client;
use crate::judge::{Place, SHARE_GROUP};
use crate::run::Check;
use crate::world::World;

/// The shortest that Kafka allows.
const SESSION_MS: i32 = 6000;
const REBALANCE_MS: i32 = 3000;
pub(super) const ELSEWHERE: [ResponseError; 3] = [NotCoordinator, CoordinatorNotAvailable, CoordinatorLoadInProgress];
pub(super) const OUTDATED: [ResponseError; 5] =
    [UnknownMemberId, IllegalGeneration, RebalanceInProgress, FencedMemberEpoch, StaleMemberEpoch];

pub(crate) struct Member {
    /// Pinned to the coordinator while one is known.
    pub client: Client,
    pub group: &'static str,
    pub id: StrBytes,
    /// Or the member epoch; 0 while it is outside the group.
    pub generation: i32,
    pub owned: Vec<Place>,
    /// All the partitions of one topic, or in a share group of several.
    places: Vec<Place>,
    is_classic: bool,
}

fn embed(message: &impl Encodable) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(0);
    message.encode(&mut bytes, 0).map(|()| bytes.freeze()).unwrap_or_default()
}

impl Member {
    pub fn new(world: &Arc<World>, name: &str, group: &'static str, places: &[Place]) -> Member {
        let is_classic = world.run.dice.percent(world.plan.classic_percent);
        let id = if is_classic { String::new() } else { format!("{:016x}", world.run.dice.roll()) }.into();
        let client = Client::new(world, name).with_long_timeout();
        Member { client, group, id, generation: 0, owned: Vec::new(), places: places.to_vec(), is_classic }
    }

    pub fn of_share_group(world: &Arc<World>, name: &str, places: &[Place]) -> Member {
        let id = format!("{:016x}", world.run.dice.roll()).into();
        Member { id, is_classic: false, ..Member::new(world, name, SHARE_GROUP, places) }
    }

    pub fn group_id(&self) -> GroupId {
        GroupId(self.group.into())
    }

    pub fn some_place(&self) -> Option<Place> {
        (!self.owned.is_empty()).then(|| self.client.dice().pick(&self.owned))
    }

    fn topic(&self) -> TopicName {
        TopicName(self.places[0].topic.name.into())
    }

    /// Asks the coordinator, finding it first if need be.
    pub async fn ask<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        if self.client.pinned.is_none() {
            let found = self.client.call(3, &FindCoordinatorRequest::default().with_key(self.group.into())).await?;
            self.client.error("find coordinator", found.error_code, &[CoordinatorNotAvailable]);
            self.client.pinned = World::position_at(&found.host);
            self.client.hang_up();
        }
        let response = self.client.call(version, request).await;
        self.client.pinned.take_if(|_| response.is_none());
        response
    }

    /// Does what a consumer does about an error code.
    pub async fn heed(&mut self, what: &str, code: i16, also: &[ResponseError]) -> Result<(), ResponseError> {
        let Some(error) = self.client.error(what, code, &[&ELSEWHERE[..], &OUTDATED, also].concat()) else {
            return Ok(());
        };
        if ELSEWHERE.contains(&error) {
            self.client.pinned = None;
            self.client.back_off().await;
        } else if OUTDATED.contains(&error) && (self.is_classic || matches!(error, UnknownMemberId | FencedMemberEpoch))
        {
            (self.generation, self.owned) = (0, Vec::new());
            if self.is_classic && error == UnknownMemberId {
                self.id = StrBytes::default();
            }
        }
        Err(error)
    }

    /// Sends a heartbeat, or joins. After a failure the member goes on believing in what it owns, as a real one does.
    pub async fn keep_up(&mut self) -> Option<()> {
        match (self.is_classic, self.generation) {
            (false, _) => self.consumer_heartbeat().await,
            (true, 0) => self.join().await,
            (true, generation) => {
                let request = HeartbeatRequest::default().with_group_id(self.group_id()).with_generation_id(generation);
                let response = self.ask(4, &request.with_member_id(self.id.clone())).await?;
                self.heed("heartbeat", response.error_code, &[]).await.ok()
            }
        }
    }

    async fn join(&mut self) -> Option<()> {
        let subscription = embed(&ConsumerProtocolSubscription::default().with_topics(vec![self.topic().0]));
        let protocol = JoinGroupRequestProtocol::default().with_name("range".into()).with_metadata(subscription);
        let request = (JoinGroupRequest::default().with_group_id(self.group_id()).with_member_id(self.id.clone()))
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![protocol]);
        let joined = self.ask(7, &request).await?;
        let result = self.heed("join", joined.error_code, &[MemberIdRequired]).await;
        if matches!(result, Ok(()) | Err(MemberIdRequired)) {
            self.id = joined.member_id;
        }
        result.ok()?;
        // The leader deals from a place of the dice's choosing, so partitions move at every rebalance.
        let first = self.client.dice().within(0..16) as usize;
        let count = joined.members.len();
        let assignments = joined.members.iter().enumerate().map(|(turn, member)| {
            let indexes =
                self.places.iter().map(|it| it.index).filter(|index| (first + *index as usize) % count == turn);
            let held = TopicPartition::default().with_topic(self.topic()).with_partitions(indexes.collect());
            let assignment = embed(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![held]));
            SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone()).with_assignment(assignment)
        });
        let request = (SyncGroupRequest::default().with_group_id(self.group_id()).with_member_id(self.id.clone()))
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        let synced = self.ask(4, &request).await?;
        self.heed("sync", synced.error_code, &[]).await.ok()?;
        let assignment = synced.assignment.get(2..).map(|mut bytes| ConsumerProtocolAssignment::decode(&mut bytes, 0));
        let assigned = assignment.and_then(Result::ok).unwrap_or_default().assigned_partitions;
        self.take(joined.generation_id, assigned.into_iter().flat_map(|held| held.partitions).collect());
        Some(())
    }

    async fn consumer_heartbeat(&mut self) -> Option<()> {
        let owned: Vec<i32> = self.owned.iter().map(|place| place.index).collect();
        let held = TopicPartitions::default().with_topic_id(self.places[0].topic.id).with_partitions(owned.clone());
        let request = (ConsumerGroupHeartbeatRequest::default().with_group_id(self.group_id()))
            .with_member_id(self.id.clone())
            .with_member_epoch(self.generation)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_subscribed_topic_names(Some(vec![self.topic()]))
            .with_topic_partitions(Some(if owned.is_empty() { vec![] } else { vec![held] }));
        let response = self.ask(1, &request).await?;
        self.heed("consumer heartbeat", response.error_code, &[]).await.ok()?;
        let given =
            response.assignment.map(|it| it.topic_partitions.into_iter().flat_map(|it| it.partitions).collect());
        self.take(response.member_epoch, given.unwrap_or(owned));
        Some(())
    }

    /// Joins with epoch 0, and leaves with -1.
    pub async fn share_heartbeat(&mut self, epoch: i32) -> Option<()> {
        let topics =
            self.places.iter().filter(|place| place.index == 0).map(|place| TopicName(place.topic.name.into()));
        let request = (ShareGroupHeartbeatRequest::default().with_group_id(self.group_id()))
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
            .with_subscribed_topic_names((epoch == 0).then(|| topics.collect()));
        let response = self.ask(1, &request).await?;
        self.heed("share heartbeat", response.error_code, &[]).await.ok()?;
        self.generation = response.member_epoch;
        let given = response.assignment?.topic_partitions;
        let is_given = |place: &Place| {
            given.iter().any(|it| it.topic_id == place.topic.id && it.partitions.contains(&place.index))
        };
        self.owned = self.places.iter().copied().filter(is_given).collect();
        self.client.demand(epoch < 0 || !self.owned.is_empty(), Check::Stuck, format_args!("it is assigned nothing"));
        self.client.world.run.count("share assignments");
        Some(())
    }

    fn take(&mut self, generation: i32, indexes: Vec<i32>) {
        self.client.trace(format_args!("{} owns {indexes:?} in generation {generation}", self.id));
        self.generation = generation;
        self.owned = self.places.iter().copied().filter(|place| indexes.contains(&place.index)).collect();
        for place in &self.owned {
            self.client.world.groups.lock().assigned((self.group, *place), &self.id, generation);
        }
    }

    /// Tries once. If that fails, the session runs out instead.
    pub async fn leave(mut self) {
        let group_id = self.group_id();
        let id = self.id.clone();
        if self.is_classic {
            self.ask(2, &LeaveGroupRequest::default().with_group_id(group_id).with_member_id(id)).await;
        } else {
            let request = ConsumerGroupHeartbeatRequest::default().with_group_id(group_id).with_member_id(id);
            self.ask(1, &request.with_member_epoch(-1)).await;
        }
    }
}

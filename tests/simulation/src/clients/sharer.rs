//! A consumer of the share group: its sessions, and what it does with the records that it is lent.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::Arc;

use sakia_protocol::ResponseError::{self, *};
use sakia_protocol::later::Later;
use sakia_protocol::messages::share_acknowledge_request::{self, AcknowledgePartition, AcknowledgeTopic};
use sakia_protocol::messages::share_fetch_request::{self, FetchPartition, FetchTopic, ForgottenTopic};
use sakia_protocol::messages::share_fetch_response::PartitionData;
use sakia_protocol::messages::{GroupId, ShareAcknowledgeRequest, ShareFetchRequest};
use sakia_protocol::protocol::StrBytes;
use sakia_records::{BatchError, batches, records, verify_checksum};
use sakia_state::proto::acknowledgement::Kind as Ack;
use sakia_state::shares::member_number;
use uuid::Uuid;

use super::member::Member;
use super::{Client, consumer};
use crate::judge::{Answer, Item, Moment, Place, SHARE_GROUP, Value, Verdict};
use crate::run::Check;
use crate::world::World;

const CLOSING_EPOCH: i32 = -1;
/// Java retries these for a partition, and gives up an acknowledgement that gets one.
const PASSING: [ResponseError; 2] = [NotLeaderOrFollower, KafkaStorageError];
/// Every such record is released by all who get it.
const POISON_EVERY: Value = 7;

/// It lasts as long as its connection.
struct Session {
    client: Client,
    epoch: i32,
    places: BTreeSet<Place>,
}

#[derive(Clone, Copy)]
struct Holding {
    delivery: u32,
    /// `None` where the batch has no record.
    value: Option<Value>,
    /// It was lent in the present session.
    is_of_session: bool,
}

type Acks = BTreeMap<Item, Ack>;

pub(super) struct Sharer {
    session: Session,
    id: StrBytes,
    version: i16,
    held: BTreeMap<Item, Holding>,
}

impl Session {
    fn new(client: Client) -> Session {
        Session { client, epoch: 0, places: BTreeSet::new() }
    }
}

/// A partition's acknowledgements as ranges, each with a kind for every offset or one for all.
fn ranges(acks: &Acks, place: Place) -> Vec<(i64, i64, Vec<i8>)> {
    let own: Vec<_> = acks.iter().filter(|(item, _)| item.place == place).collect();
    let ranges = own.chunk_by(|one, next| one.0.offset + 1 == next.0.offset).map(|range| {
        let mut kinds: Vec<i8> = range.iter().map(|(_, ack)| **ack as i8).collect();
        if kinds.iter().all(|kind| *kind == kinds[0]) {
            kinds.truncate(1);
        }
        (range[0].0.offset, range[range.len() - 1].0.offset, kinds)
    });
    ranges.collect()
}

/// Partitions by their topic's id.
fn by_topic<T>(places: &BTreeSet<Place>, part: impl Fn(Place) -> T) -> btree_map::IntoIter<Uuid, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<T>>::new();
    places.iter().for_each(|place| topics.entry(place.topic.id).or_default().push(part(*place)));
    topics.into_iter()
}

impl Sharer {
    pub fn new(client: Client) -> Sharer {
        let id = format!("{:016x}", client.dice().roll()).into();
        let version = client.dice().pick(&[1, 2, 2]);
        Sharer { session: Session::new(client), id, version, held: BTreeMap::new() }
    }

    fn world(&self) -> Arc<World> {
        Arc::clone(&self.session.client.world)
    }

    fn now(&self) -> Moment {
        let world = self.world();
        let cluster_ms = world.witness.lock().state().time_ms();
        world.shares.lock().moment(cluster_ms)
    }

    /// It keeps its records, and will try to acknowledge them in its next session.
    fn hang_up(&mut self) {
        self.session.client.hang_up();
        self.session.epoch = 0;
        self.session.places.clear();
        self.held.values_mut().for_each(|holding| holding.is_of_session = false);
    }

    /// The new fields of version 2.
    fn added(&self, fields: &[bool]) -> Vec<i64> {
        fields.iter().filter(|_| self.version > 1).map(|field| i64::from(*field)).collect()
    }

    /// Accepts every record that it holds.
    pub fn accepting(&self) -> Acks {
        let acks = self.held.iter().filter(|_| self.session.epoch > 0);
        acks.map(|(item, holding)| (*item, holding.value.map_or(Ack::Gap, |_| Ack::Accept))).collect()
    }

    /// Some records get no acknowledgement yet.
    fn choosing(&self) -> Acks {
        let dice = self.session.client.dice();
        let renews = self.version > 1 && dice.percent(20);
        let mut acks = self.accepting();
        acks.retain(|item, ack| {
            let Some(value) = self.held[item].value else { return true };
            *ack = match dice.within(0..20) {
                _ if renews && dice.percent(60) => Ack::Renew,
                _ if value.is_multiple_of(POISON_EVERY) => Ack::Release,
                0..2 => Ack::Reject,
                2..5 => Ack::Release,
                _ => Ack::Accept,
            };
            dice.percent(90)
        });
        acks
    }

    /// Sends `acks`, and gives the values that it is lent.
    pub async fn fetch(&mut self, places: &[Place], acks: &Acks, records_max: i32, wait_ms: i32) -> Option<Vec<Value>> {
        let world = self.world();
        let dice = &world.run.dice;
        let renews = acks.values().any(|ack| *ack == Ack::Renew);
        let is_exact = self.version > 1 && dice.percent(50);
        let acknowledged = acks.keys().map(|item| item.place);
        let wanted: BTreeSet<Place> = places.iter().copied().chain(acknowledged.clone()).collect();
        let named = wanted.difference(&self.session.places).copied().chain(acknowledged).collect();
        let topics = by_topic(&named, |place| {
            let ranges = ranges(acks, place).into_iter().map(|(first, last, kinds)| {
                let range = share_fetch_request::AcknowledgementBatch::default();
                range.with_first_offset(first).with_last_offset(last).with_acknowledge_types(kinds)
            });
            FetchPartition::default().with_partition_index(place.index).with_acknowledgement_batches(ranges.collect())
        });
        let forgotten = by_topic(&(&self.session.places - &wanted), |place| place.index)
            .map(|(id, indexes)| ForgottenTopic::default().with_topic_id(id).with_partitions(indexes));
        let mut message = (ShareFetchRequest::default().with_group_id(Some(GroupId(SHARE_GROUP.into()))))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(self.session.epoch)
            .with_topics(
                topics.map(|(id, parts)| FetchTopic::default().with_topic_id(id).with_partitions(parts)).collect(),
            )
            .with_forgotten_topics_data(forgotten.collect())
            .with_max_bytes(0);
        if !renews {
            message = (message.with_max_wait_ms(wait_ms).with_min_bytes(1).with_max_records(records_max))
                .with_max_bytes(dice.pick(&[1, 300, 1 << 20, 1 << 20]))
                .with_batch_size(records_max);
        }
        self.session.places = wanted;
        let request = Later { message, added: self.added(&[is_exact, renews]) };
        let asked = self.now();
        let response = self.session.client.call(self.version, &request).await.map(|it| it.message);
        let response = response.filter(|it| self.session.client.error("share fetch", it.error_code, &[]).is_none());
        let parts = response.iter().flat_map(|it| &it.responses);
        let parts: BTreeMap<_, _> = parts
            .flat_map(|topic| topic.partitions.iter().map(|it| ((topic.topic_id, it.partition_index), it)))
            .collect();
        let codes = parts.iter().map(|(key, part)| (*key, part.acknowledge_error_code)).collect();
        self.settle(acks, asked, response.is_some().then_some(codes))?;

        let arrived = self.now();
        let mut lent = Vec::new();
        for place in self.session.places.clone() {
            let Some(part) = parts.get(&(place.topic.id, place.index)) else { continue };
            self.session.client.error("share fetch", part.error_code, &PASSING);
            match self.take(place, part, asked, arrived) {
                Ok(values) => lent.extend(values),
                Err(error) => world.run.fail(Check::Protocol, format_args!("a share fetch of {place}: {error}")),
            }
        }
        let is_within = lent.len() as i32 <= request.message.max_records || !(is_exact || renews);
        self.session.client.demand(is_within, Check::Protocol, format_args!("{} records are too many", lent.len()));
        Some(lent)
    }

    fn take(
        &mut self,
        place: Place,
        part: &PartitionData,
        asked: Moment,
        arrived: Moment,
    ) -> Result<Vec<Value>, BatchError> {
        let world = self.world();
        let client = &self.session.client;
        let lent = part.acquired_records.iter();
        let lent =
            lent.flat_map(|it| (it.first_offset..=it.last_offset).map(|offset| (offset, it.delivery_count as u32)));
        let mut holdings: BTreeMap<i64, Holding> =
            lent.map(|(offset, delivery)| (offset, Holding { delivery, value: None, is_of_session: true })).collect();
        let bytes = part.records.clone().unwrap_or_default();
        for batch in batches(&bytes) {
            let (header, batch) = batch?;
            verify_checksum(batch)?;
            for record in records(batch, usize::MAX >> 1).filter(|_| !header.is_control()) {
                let record = record?;
                let Some(holding) = holdings.get_mut(&record.offset) else { continue };
                let (value, transaction) = consumer::examine(client, place, &record);
                holding.value = Some(value);
                if let Some(transaction) = transaction.filter(|_| world.plan.queue.read_committed) {
                    world.run.count("committed records lent");
                    world.ledger.lock().judged(transaction, Verdict::Committed);
                }
            }
        }
        for (&offset, holding) in &holdings {
            let item = Item { place, offset };
            client.trace(format_args!("is lent {item}, as delivery {}", holding.delivery));
            if holding.value.is_none() {
                world.ledger.lock().passed_over(place, offset..offset + 1);
            }
            let holder = world.witness.lock().loan(item, holding.delivery).map(|loan| loan.member);
            let is_stored = holder == Some(member_number(&self.id));
            client.demand(is_stored, Check::TwoHolders, format_args!("the journal has not lent it {item}"));
            world.shares.lock().delivered(item, holding.delivery, asked, arrived);
            self.held.insert(item, *holding);
        }
        Ok(holdings.values().filter_map(|holding| holding.value).collect())
    }

    async fn acknowledge(&mut self, acks: &Acks, epoch: i32) -> Option<()> {
        let topics = by_topic(&acks.keys().map(|item| item.place).collect(), |place| {
            let ranges = ranges(acks, place).into_iter().map(|(first, last, kinds)| {
                let range = share_acknowledge_request::AcknowledgementBatch::default();
                range.with_first_offset(first).with_last_offset(last).with_acknowledge_types(kinds)
            });
            AcknowledgePartition::default()
                .with_partition_index(place.index)
                .with_acknowledgement_batches(ranges.collect())
        });
        let topics = topics.map(|(id, parts)| AcknowledgeTopic::default().with_topic_id(id).with_partitions(parts));
        let message = (ShareAcknowledgeRequest::default().with_group_id(Some(GroupId(SHARE_GROUP.into()))))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(epoch)
            .with_topics(topics.collect());
        let request = Later { message, added: self.added(&[acks.values().any(|ack| *ack == Ack::Renew)]) };
        let asked = self.now();
        let response = self.session.client.call(self.version, &request).await.map(|it| it.message);
        let response =
            response.filter(|it| self.session.client.error("share acknowledge", it.error_code, &[]).is_none());
        let codes = response.map(|response| {
            let topics = response.responses.iter();
            topics
                .flat_map(|topic| {
                    topic.partitions.iter().map(|it| ((topic.topic_id, it.partition_index), it.error_code))
                })
                .collect()
        });
        self.settle(acks, asked, codes)
    }

    /// Judges a reply, with each partition's code for its acknowledgements. Without a reply the session is over.
    fn settle(&mut self, acks: &Acks, asked: Moment, codes: Option<BTreeMap<(Uuid, i32), i16>>) -> Option<()> {
        let world = self.world();
        let client = &self.session.client;
        let member = member_number(&self.id);
        let now = self.now();
        let deadline_ms = |item, delivery| world.witness.lock().loan(item, delivery).map_or(0, |loan| loan.time_ms);
        let mut certain = BTreeSet::new();
        for (&item, holding) in self.held.iter().filter(|(_, holding)| holding.is_of_session && codes.is_some()) {
            let deadline_ms = deadline_ms(item, holding.delivery);
            if world.shares.lock().held(item, holding.delivery, member, asked, deadline_ms)
                && now.cluster_ms < deadline_ms
            {
                certain.insert(item);
            }
        }
        for (&item, &ack) in acks {
            let Item { place, .. } = item;
            let delivery = self.held[&item].delivery;
            let code = codes.as_ref().and_then(|codes| codes.get(&(place.topic.id, place.index)));
            client.demand(code.is_some() || codes.is_none(), Check::Protocol, format_args!("{place} has no answer"));
            let handled = [&PASSING[..], &[InvalidRecordState, RequestTimedOut]].concat();
            let answer = match code.map(|code| client.error("acknowledge", *code, &handled)) {
                Some(None) if certain.contains(&item) => Answer::Taken,
                Some(None) => Answer::Confirmed,
                Some(Some(InvalidRecordState)) => Answer::Refused,
                _ => Answer::Unknown,
            };
            client.trace(format_args!("{ack:?} of {item}: {answer:?}"));
            world.shares.lock().acknowledged(item, delivery, member, ack, answer, now);
            if answer == Answer::Refused {
                let has_cause = acks.keys().any(|other| other.place == place && !certain.contains(other));
                client.demand(has_cause, Check::TwoHolders, format_args!("the holder of {item} is refused"));
            }
            if (ack, answer) == (Ack::Renew, Answer::Taken) {
                let is_renewed = deadline_ms(item, delivery) >= asked.cluster_ms + world.plan.queue.lock_ms as i64;
                client.demand(is_renewed, Check::TwoHolders, format_args!("the lock of {item} is not renewed"));
                world.run.count("locks renewed");
            } else {
                self.held.remove(&item);
            }
        }
        self.session.epoch += 1;
        if codes.is_none() {
            self.hang_up();
        }
        codes.map(drop)
    }

    /// Acknowledges through another broker, while the session that lent the records stays open.
    async fn acknowledge_elsewhere(&mut self, acks: &Acks) -> Option<()> {
        let Session { client, .. } = &self.session;
        let world = self.world();
        let position = (client.position()? + 1) % world.plan.brokers;
        (Some(position) != client.position()).then_some(())?;
        let mut other = Sharer {
            session: Session::new(Client::new(&world, format!("{}'", client.name)).pinned_to(position)),
            id: self.id.clone(),
            version: self.version,
            held: self.held.extract_if(.., |item, _| acks.contains_key(item)).collect(),
        };
        other.hang_up();
        other.fetch(&[], &Acks::new(), 0, 0).await?;
        other.acknowledge(acks, CLOSING_EPOCH).await?;
        world.run.count("acknowledgements through another broker");
        Some(())
    }

    /// Accepts what it holds, and ends its session.
    pub async fn close(&mut self) {
        if self.session.epoch > 0 {
            self.acknowledge(&self.accepting(), CLOSING_EPOCH).await;
        }
        self.hang_up();
    }
}

/// Works until everything heals. Some members ignore their assignment, so that they meet others in every partition.
pub(super) async fn work(client: Client, places: Vec<Place>) {
    let world = Arc::clone(&client.world);
    let World { run, plan, .. } = &*world;
    let mut member = Member::of_share_group(&world, &client.name, &places);
    let mut sharer = Sharer { id: member.id.clone(), ..Sharer::new(client) };
    let takes_all = run.dice.percent(60);
    while !world.healed.is_cancelled() {
        if member.owned.is_empty() || run.dice.percent(15) {
            member.share_heartbeat(member.generation).await;
        }
        let acks = sharer.choosing();
        let renews = acks.values().any(|ack| *ack == Ack::Renew);
        match run.dice.within(0..20) {
            0 => sharer.hang_up(),
            1 => drop(world.healed.run_until_cancelled(run.wait(0..2 * plan.queue.lock_ms)).await),
            _ if acks.is_empty() => {}
            2 if !renews => {
                sharer.acknowledge(&acks, CLOSING_EPOCH).await;
                sharer.hang_up();
            }
            3..5 if !renews => drop(sharer.acknowledge_elsewhere(&acks).await),
            5..9 => drop(sharer.acknowledge(&acks, sharer.session.epoch).await),
            _ => {}
        }
        let places = if takes_all { &places } else { &member.owned };
        sharer.fetch(places, &sharer.choosing(), run.dice.pick(&[1, 4, 50, 500]), run.dice.pick(&[0, 500, 1000])).await;
        run.wait(1..plan.rest_ms / 2).await;
    }
    if run.dice.percent(70) {
        member.share_heartbeat(CLOSING_EPOCH).await;
    }
}

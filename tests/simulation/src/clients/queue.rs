//! The share group and the scheduled topic as a whole: setting them up, their load, and the reckoning after it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join, join_all, join3};
use sakia_protocol::later::Later;
use sakia_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use sakia_protocol::messages::{DescribeShareGroupOffsetsRequest, GroupId};
use sakia_records::{BatchBuilder, BatchError, Codec, Record, batches, records};
use tokio::time::sleep;

use super::batch::{Batch, DELAY_MS_MAX};
use super::bystander::settled;
use super::consumer::{self, Reader};
use super::member::ELSEWHERE;
use super::sharer::{self, Sharer};
use super::{Client, admin, operator, producer, transactional};
use crate::judge::{Cell, Item, Letter, Place, Policy, SHARE_GROUP, Sent};
use crate::run::Check;
use crate::world::World;

const DEAD_LETTERS: &str = "dead";
/// The promise, and how far off the cluster's time may be once it counts as right.
const LATENESS_MS_MAX: i64 = 1000 + 100;
/// A loan also waits for its entry: for the one in flight, the PUT budget and the store.
const LOAN_MS_MAX: i64 = 600;

pub(crate) struct Queue {
    /// Those that the group reads.
    places: Vec<Place>,
    dead_letters: Vec<Place>,
    pub scheduled: Option<Place>,
}

/// Gives `None` if the cluster keeps format 1 until the load ends.
pub(super) async fn serve(world: &Arc<World>, mut places: Vec<Place>) -> Option<Queue> {
    let plan = &world.plan.queue;
    let mut founder = Client::new(world, "founder");
    let least_lock = [("group.share.min.record.lock.duration.ms", "1000".into())];
    let settings = [
        ("share.auto.offset.reset", "earliest".into()),
        ("share.isolation.level", if plan.read_committed { "read_committed" } else { "read_uncommitted" }.into()),
        ("share.record.lock.duration.ms", plan.lock_ms.to_string()),
        ("share.delivery.count.limit", plan.delivery_limit.to_string()),
        ("share.partition.max.record.locks", "100".into()),
        ("errors.deadletterqueue.copy.record.enable", plan.copies_records.to_string()),
        ("errors.deadletterqueue.topic.name", DEAD_LETTERS.into()),
    ];
    let settings = &settings[..settings.len() - usize::from(!plan.keeps_letters)];
    for (resource, settings) in [(operator::CLUSTER, &least_lock[..]), ((operator::GROUP_KIND, SHARE_GROUP), settings)]
    {
        while operator::alter(&mut founder, resource, settings).await != Some(true) {
            founder.rest().await.then_some(())?;
        }
    }
    let mut scheduled = None;
    if plan.schedules {
        scheduled = Some(admin::create(&mut founder, "later", Policy::Scheduled, 1).await[0]);
    }
    places.extend(scheduled);

    let client = |name: &str| Client::new(world, name);
    let sharers = (0..plan.sharers).map(|number| sharer::work(client(&format!("sharer{number}")), places.clone()));
    let scheduling = scheduled.map(|place| {
        let transacting = plan.read_committed.then(|| transactional::transact(client("txn-later"), vec![place]));
        let producing = join(producer::idempotent(client("scheduler"), vec![place]), OptionFuture::from(transacting));
        join(producing, consumer::consume(client("waiter"), vec![place]))
    });
    // The first dead letters may have to wait for their topic.
    let founding = plan.keeps_letters.then_some(async {
        world.healed.run_until_cancelled(world.run.wait(0..5000)).await;
        admin::create(&mut founder, DEAD_LETTERS, Policy::Keep, 2).await
    });
    let (_, _, dead_letters) =
        join3(join_all(sharers), OptionFuture::from(scheduling), OptionFuture::from(founding)).await;
    Some(Queue { places, dead_letters: dead_letters.unwrap_or_default(), scheduled })
}

impl Queue {
    /// Accepts all that is left. Every record must then have been accepted or given up.
    pub(crate) async fn drain(&self, world: &Arc<World>) {
        if self.scheduled.is_some() {
            sleep(Duration::from_millis(DELAY_MS_MAX)).await;
        }
        let log_end = |place: &Place| (*place, world.witness.lock().log_end(*place).unwrap_or(0));
        let ends: BTreeMap<Place, i64> = self.places.iter().map(log_end).collect();
        let mut client = Client::new(world, "last").with_long_timeout();
        let mut sharer = Sharer::new(Client::new(world, "drainer").with_long_timeout());
        loop {
            let lent = sharer.fetch(&self.places, &sharer.accepting(), 500, 1000).await;
            if lent.is_some_and(|lent| lent.is_empty()) && has_passed(&mut client, &ends).await == Some(true) {
                break;
            }
        }
        sharer.close().await;
        for place in &self.dead_letters {
            let end = log_end(place).1;
            let mut reader = Reader::new(*place, 0, false);
            while reader.position < end {
                let Some(data) = reader.fetch(&mut client, 500).await else { continue };
                if let Err(error) = self.read_letters(&client, &mut reader, &data.records.unwrap_or_default()) {
                    return world.run.fail(Check::Protocol, format_args!("{place}: {error}"));
                }
            }
        }
        let plan = &world.plan.queue;
        for (&place, &end) in &ends {
            let reader = consumer::read_to_end(&mut client, place, plan.read_committed).await;
            for item in reader.delivered.iter().map(|&(offset, _)| Item { place, offset }).filter(|it| it.offset < end)
            {
                let is_exhausted = world.witness.lock().loan(item, plan.delivery_limit).is_some();
                world.shares.lock().check_finished(item, plan.keeps_letters, is_exhausted);
            }
        }
        world.run.count("queues drained");
    }

    fn read_letters(&self, client: &Client, reader: &mut Reader, bytes: &[u8]) -> Result<(), BatchError> {
        for batch in batches(bytes) {
            for record in records(batch?.1, usize::MAX >> 1) {
                let record = record?;
                let is_sound = self.read_letter(&client.world, reader.place, &record) == Some(true);
                client.demand(
                    is_sound,
                    Check::Phantom,
                    format_args!("{} has a bad letter at {}", reader.place, record.offset),
                );
                reader.position = record.offset + 1;
            }
        }
        Ok(())
    }

    /// Says whether it is as its source and the settings demand.
    fn read_letter(&self, world: &World, found_in: Place, record: &Record<'_>) -> Option<bool> {
        let header = |name: &str| {
            let key = format!("__dlq.errors.{name}");
            str::from_utf8(record.headers().find(|header| header.key == key.as_bytes())?.value?).ok()
        };
        let source = (header("topic")?, header("partition")?.parse().ok()?);
        // A record that was waiting for its letter at the moment of an undelete gets one in the new topic's name too.
        let undelete = world.witness.lock().undelete_as(source.0);
        if let Some(undelete) = undelete {
            let offset = header("offset")?.parse().ok()?;
            let moment = world.witness.lock().state_at(undelete.slot);
            let partition = moment.partition_named(&undelete.source_name, source.1)?;
            let (_, queue) = moment.queues(SHARE_GROUP).find(|(it, _)| *it == partition)?;
            return Some(queue.dying().any(|run| (run.base..run.end).contains(&offset)));
        }
        let place = *self.places.iter().find(|place| (place.topic.name, place.index) == source)?;
        let item = Item { place, offset: header("offset")?.parse().ok()? };
        let is_rejected = header("message")?.contains("rejected");
        world.shares.lock().lettered(item, Letter { deliveries: header("delivery.count")?.parse().ok()?, is_rejected });

        let ledger = world.ledger.lock();
        let is_bare = record.key().is_none() && record.value().is_none();
        let may_be_gone =
            place.topic.policy == Policy::Compact || ledger.may_start_at(place, item.offset + 1, world.run.latest_ms());
        let has_contents = match ledger.cell(place, item.offset) {
            _ if is_bare || !world.plan.queue.copies_records => {
                is_bare && (may_be_gone || !world.plan.queue.copies_records)
            }
            Some(Cell::Record(value)) => {
                let sent = ledger.sent(value)?;
                record.key() == Some(&[sent.key][..]) && record.value() == sent.bytes(value).as_deref()
            }
            cell => cell.is_none(),
        };
        Some(has_contents && header("group")? == SHARE_GROUP && found_in.index == place.index % 2)
    }

    /// In a sound cluster, fetches that are already waiting get each record soon after it is due. The share group gets
    /// the second of two batches while the first is not due.
    pub(crate) async fn check_punctuality(&self, world: &Arc<World>) -> Option<()> {
        let place = self.scheduled?;
        settled(world).await;
        let mut sharer = Sharer::new(Client::new(world, "punctual").with_longest_timeout());
        while !sharer.fetch(&[place], &sharer.accepting(), 500, 500).await?.is_empty() {}
        let mut client = Client::new(world, "punctual").with_longest_timeout();
        let mut reader = Reader::new(place, world.witness.lock().log_end(place)?, false);
        let mut due = BTreeMap::new();
        let now_ms = world.run.now_ms();
        let last_ms = now_ms + world.run.dice.within(3500..5000) as i64;
        for timestamp in [last_ms, now_ms + world.run.dice.within(1000..1500) as i64] {
            let sent =
                Sent { place, writer: None, transaction: None, key: 0, schema_id: None, length: Some(1), timestamp };
            let batch = Batch::holding(&client, place, BatchBuilder::new(Codec::None), [sent]);
            batch.send_once(&mut client, 9, &batch.request(), &[]).await.ok()?;
            due.insert(batch.values.start, timestamp.max(world.run.now_ms()));
        }
        let check = |who: &str, due_ms: i64, allowed_ms: i64| {
            let late_ms = world.run.now_ms() - due_ms;
            world.run.demand(late_ms <= allowed_ms, Check::Late, format_args!("{who} gets a record {late_ms} ms late"));
        };
        let sharing = async {
            while !due.is_empty() {
                let lent = sharer.fetch(&[place], &sharer.accepting(), 500, 20_000).await?;
                for due_ms in lent.iter().filter_map(|value| due.remove(value)) {
                    check("a share consumer", due_ms, LATENESS_MS_MAX + LOAN_MS_MAX);
                }
            }
            sharer.close().await;
            Some(())
        };
        let reading = async {
            while reader.delivered.len() < 2 {
                reader.poll(&mut client, 20_000).await?;
            }
            check("a consumer", last_ms, LATENESS_MS_MAX);
            Some(())
        };
        let (shared, read) = join(sharing, reading).await;
        shared.and(read).map(|()| world.run.count("punctual deliveries"))
    }
}

/// Whether the group's start offsets have reached `ends`. Lag is never more than what lies after a start offset.
async fn has_passed(client: &mut Client, ends: &BTreeMap<Place, i64>) -> Option<bool> {
    let group = DescribeShareGroupOffsetsRequestGroup::default().with_group_id(GroupId(SHARE_GROUP.into()));
    let message = DescribeShareGroupOffsetsRequest::default().with_groups(vec![group.with_topics(None)]);
    let response = client.call(1, &Later { message, added: Vec::new() }).await?;
    let group = response.message.groups.first()?;
    if client.error("describe share offsets", group.error_code, &ELSEWHERE).is_some() {
        client.back_off().await;
        return None;
    }
    let rows = group.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it)));
    let mut passed = 0;
    for ((id, row), lag) in rows.zip(response.added) {
        let (place, end) = ends.iter().find(|(place, _)| (place.topic.id, place.index) == (id, row.partition_index))?;
        let left = client.world.witness.lock().log_end(*place)? - row.start_offset;
        client.trace(format_args!("{place} is shared from {}, with a lag of {lag}", row.start_offset));
        client.demand((0..=left).contains(&lag), Check::Miscounted, format_args!("{place} has a lag of {lag}"));
        passed += usize::from(row.start_offset >= *end);
    }
    Some(passed == ends.len())
}

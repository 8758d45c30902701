//! Reading: polls that must neither skip nor repeat, and questions whose answers must not be stale (R6).

use std::collections::BTreeSet;

use sakia_protocol::ResponseError::*;
use sakia_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use sakia_protocol::messages::fetch_response::PartitionData;
use sakia_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use sakia_protocol::messages::{FetchRequest, ListOffsetsRequest, TopicName};
use sakia_records::{BatchError, Codec, Marker, Outcome, Record, batches, records, verify_checksum};
use uuid::Uuid;

use super::{Client, admin};
use crate::judge::{Cell, Place, Policy, Value, Verdict};
use crate::run::Check;

pub(super) const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// A position in one partition.
pub(crate) struct Reader {
    pub place: Place,
    /// The place's own, or that of a copy of it.
    pub topic_id: Uuid,
    pub position: i64,
    /// From here on, a copy has records and markers of its own.
    pub end: i64,
    /// The producer and the first offset of each transaction that a copy has aborted, however it ended in the original.
    pub undecided: Vec<(i64, i64)>,
    pub read_committed: bool,
    pub bytes_max: i32,
    /// The records that an application would have been given, with their offsets.
    pub delivered: Vec<(i64, Value)>,
}

impl Reader {
    pub fn new(place: Place, position: i64, read_committed: bool) -> Self {
        Reader {
            place,
            topic_id: place.topic.id,
            position,
            end: i64::MAX,
            undecided: Vec::new(),
            read_committed,
            bytes_max: 1 << 20,
            delivered: Vec::new(),
        }
    }

    /// Fetches once. `None` is a failure that may pass.
    pub async fn poll(&mut self, client: &mut Client, wait_ms: i32) -> Option<()> {
        let Reader { place, position, .. } = *self;
        let data = self.fetch(client, wait_ms).await?;
        if let Err(error) = self.take(client, &data) {
            client.demand(false, Check::Protocol, format_args!("{place} from {position}: {error}"));
        }
        client.trace(format_args!("read {place} from {position} to {}", self.position));
        Some(())
    }

    pub fn request(&self, wait_ms: i32) -> FetchRequest {
        let Reader { place, position, .. } = *self;
        let part = (FetchPartition::default().with_partition(place.index).with_fetch_offset(position))
            .with_partition_max_bytes(self.bytes_max);
        (FetchRequest::default().with_max_wait_ms(wait_ms).with_min_bytes(1).with_session_epoch(-1))
            .with_isolation_level(self.read_committed.into())
            .with_topics(vec![FetchTopic::default().with_topic_id(self.topic_id).with_partitions(vec![part])])
    }

    /// As [`Reader::poll`], but moves on only if the log's start has.
    pub async fn fetch(&mut self, client: &mut Client, wait_ms: i32) -> Option<PartitionData> {
        let Reader { place, position, .. } = *self;
        let response = client.call(16, &self.request(wait_ms)).await?;
        let data = response.responses.first().and_then(|topic| topic.partitions.first());
        client.demand(data.is_some(), Check::Protocol, format_args!("a fetch reply is empty"));
        match client.error("fetch", data?.error_code, &[NotLeaderOrFollower, OffsetOutOfRange]) {
            None => data.cloned(),
            Some(OffsetOutOfRange) => {
                // A position is never beyond what some broker has shown, so the start must have passed it.
                let excused =
                    client.world.ledger.lock().may_start_at(place, position + 1, client.world.run.latest_ms());
                client.demand(excused, Check::StaleNo, format_args!("{place} at {position} is out of range"));
                self.position = log_start(client, place).await?.max(position);
                Some(PartitionData::default())
            }
            Some(_) => {
                client.back_off().await;
                None
            }
        }
    }

    /// Drops aborted records as the Java consumer does, by the reply's list and the markers.
    fn take(&mut self, client: &Client, data: &PartitionData) -> Result<(), BatchError> {
        let place = self.place;
        let bytes = data.records.clone().unwrap_or_default();
        let mut listed: Vec<_> = data.aborted_transactions.iter().flatten().collect();
        let mut aborting = BTreeSet::new();
        let mut was_empty = false;
        for batch in batches(&bytes) {
            let (header, batch) = batch?;
            if header.base_offset >= self.end {
                client.world.ledger.lock().passed_over(place, self.position..self.end);
                self.position = self.position.max(self.end);
                break;
            }
            verify_checksum(batch)?;
            check_codec(client, header.codec());
            let end = header.end_offset();
            let is_empty = header.record_count == 0;
            client.demand(end > self.position, Check::Skipped, format_args!("{place} went back to {end}"));
            client.demand(!(was_empty && is_empty), Check::Protocol, format_args!("two empty batches in a row"));
            was_empty = is_empty;
            let limit = if self.read_committed { data.last_stable_offset } else { data.high_watermark };
            client.demand(end <= limit, Check::Isolation, format_args!("{place} was read to {end}, past {limit}"));
            aborting.extend(listed.extract_if(.., |it| it.first_offset < end).map(|it| *it.producer_id));
            if let Some(Marker { outcome, producer_id, .. }) = Marker::read(batch)? {
                aborting.remove(&producer_id);
                self.step(client, header.base_offset, Cell::Marker { producer_id, commit: outcome == Outcome::Commit });
            } else if !header.is_control() {
                let hidden = header.is_transactional() && aborting.contains(&header.producer_id);
                let is_undecided = header.is_transactional()
                    && self.undecided.iter().any(|(id, first)| *id == header.producer_id && *first < end);
                client.demand(hidden || !is_undecided, Check::Isolation, format_args!("a copy shows {place} to {end}"));
                for record in records(batch, usize::MAX >> 1) {
                    let record = record?;
                    if record.offset >= self.position {
                        self.deliver(client, &record, hidden, is_undecided);
                    }
                }
            }
            client.world.ledger.lock().passed_over(place, self.position..end);
            self.position = self.position.max(end);
        }
        Ok(())
    }

    fn step(&mut self, client: &Client, offset: i64, cell: Cell) {
        let mut ledger = client.world.ledger.lock();
        ledger.passed_over(self.place, self.position..offset);
        ledger.found(self.place, offset, cell);
        self.position = offset + 1;
    }

    fn deliver(&mut self, client: &Client, record: &Record<'_>, hidden: bool, is_undecided: bool) {
        let (value, transaction) = examine(client, self.place, record);
        self.step(client, record.offset, Cell::Record(value));
        if is_undecided {
            client.world.run.count("undecided records hidden in a copy");
        } else if let Some(transaction) = transaction.filter(|_| self.read_committed) {
            client.world.run.count(if hidden { "aborted records hidden" } else { "committed records read" });
            client.world.ledger.lock().judged(transaction, if hidden { Verdict::Aborted } else { Verdict::Committed });
        }
        if !hidden {
            self.delivered.push((record.offset, value));
        }
    }
}

/// A record must be as it was sent, and due. Gives its value and its transaction.
pub(super) fn examine(client: &Client, place: Place, record: &Record<'_>) -> (Value, Option<usize>) {
    let number = record.headers().next().and_then(|header| header.value?.try_into().ok());
    let value = number.map_or(Value::MAX - 1, Value::from_be_bytes);
    let mut ledger = client.world.ledger.lock();
    ledger.found(place, record.offset, Cell::Record(value));
    let Some(sent) = ledger.sent(value) else { return (value, None) };
    let intact = (record.key(), record.timestamp) == (Some(&[sent.key][..]), sent.timestamp)
        && record.value() == sent.bytes(value).as_deref();
    client.demand(intact, Check::Phantom, format_args!("record {value} is not as it was sent"));
    if place.topic.policy == Policy::Scheduled {
        let early_ms = sent.timestamp - client.world.witness.lock().latest_wall_ms();
        client.demand(early_ms <= 0, Check::Early, format_args!("{place} at {} is {early_ms} ms early", record.offset));
        client.world.run.count("scheduled records delivered");
    }
    (value, sent.transaction)
}

/// Producers write only plain and snappy batches, so any other is the topic's, which format 1 does not apply.
fn check_codec(client: &Client, codec: Codec) {
    if !matches!(codec, Codec::None | Codec::Snappy) {
        client.world.run.count("recompressed batches read");
        let is_wanted = codec.name() == client.world.plan.compression;
        client.demand(is_wanted, Check::Phantom, format_args!("a batch is in {codec:?}"));
        let format = client.world.witness.lock().state().format();
        client.demand(format > 1, Check::Format, format_args!("a batch was recompressed at format {format}"));
    }
}

pub(super) fn list_offsets_request(place: Place, timestamp: i64, read_committed: bool) -> ListOffsetsRequest {
    let part = ListOffsetsPartition::default().with_partition_index(place.index).with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(TopicName(place.topic.name.into())).with_partitions(vec![part]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    request.with_isolation_level(read_committed.into())
}

async fn list_offset(client: &mut Client, place: Place, timestamp: i64, read_committed: bool) -> Option<i64> {
    let response = client.call(7, &list_offsets_request(place, timestamp, read_committed)).await?;
    let answer = response.topics.first()?.partitions.first()?;
    if client.error("list offsets", answer.error_code, &[NotLeaderOrFollower]).is_some() {
        client.back_off().await;
        return None;
    }
    client.trace(format_args!("offset {timestamp} of {place} is {}", answer.offset));
    Some(answer.offset)
}

async fn log_start(client: &mut Client, place: Place) -> Option<i64> {
    let known = client.world.ledger.lock().start(place);
    let start = list_offset(client, place, EARLIEST, false).await?;
    client.demand(start >= known, Check::StaleNo, format_args!("{place} starts at {start}, not {known}"));
    let excused = client.world.ledger.lock().may_start_at(place, start, client.world.run.latest_ms());
    client.demand(excused, Check::Lost, format_args!("{place} starts at {start} for no reason"));
    Some(start)
}

/// `check` is what an end below an acknowledged offset counts as.
async fn log_end(client: &mut Client, place: Place, check: Check) -> Option<i64> {
    let known = client.world.ledger.lock().end(place);
    let end = list_offset(client, place, LATEST, false).await?;
    client.world.run.count("log ends checked");
    client.demand(end >= known, check, format_args!("{place} ends at {end}, not {known}"));
    Some(end)
}

pub(crate) async fn consume(mut client: Client, places: Vec<Place>) {
    let read_committed = client.dice().percent(60);
    let bytes_max = client.dice().pick(&[1, 300, 1 << 20]);
    let mut readers: Vec<_> =
        places.iter().map(|place| Reader { bytes_max, ..Reader::new(*place, 0, read_committed) }).collect();
    while client.rest().await {
        for reader in &mut readers {
            reader.poll(&mut client, 50).await;
        }
    }
}

/// Asks any broker about what has just been acknowledged.
pub(crate) async fn probe(mut client: Client, places: Vec<Place>) {
    while client.rest().await {
        for _ in 0..3 {
            let place = client.dice().pick(&places);
            let end = client.world.ledger.lock().end(place);
            match client.dice().within(0..6) {
                0 => drop(log_start(&mut client, place).await),
                1 => drop(admin::describe(&mut client, place.topic.name).await),
                2 | 3 => drop(Reader::new(place, end, false).poll(&mut client, 0).await),
                _ => drop(log_end(&mut client, place, Check::StaleNo).await),
            }
        }
        client.hang_up();
    }
}

/// Reads a whole partition as `read_committed`, so it ends only when no transaction holds the stable offset back.
pub(crate) async fn read_all(client: &mut Client, place: Place) -> Reader {
    let reader = read_to_end(client, place, true).await;
    if place.topic.policy == Policy::Compact {
        let present: Vec<i64> = reader.delivered.iter().map(|(offset, _)| *offset).collect();
        client.world.ledger.lock().check_compacted(place, &present, reader.position);
    }
    reader
}

pub(super) async fn read_to_end(client: &mut Client, place: Place, read_committed: bool) -> Reader {
    loop {
        let Some(start) = log_start(client, place).await else { continue };
        let Some(end) = log_end(client, place, Check::Lost).await else { continue };
        let mut reader = Reader::new(place, start, read_committed);
        while reader.position < end {
            reader.poll(client, 500).await;
        }
        return reader;
    }
}

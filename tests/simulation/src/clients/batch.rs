//! A batch of unique records, the request that carries it, and what the reply means.

use std::ops::Range;

use bytes::Bytes;
use sakia_protocol::ResponseError::{self, *};
use sakia_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use sakia_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use sakia_records::{BatchBuilder, Codec, NewRecord, Producer, RecordHeader};

use super::Client;
use crate::judge::{Cell, Place, Policy, RECORD_MARK, Sent, Value};
use crate::run::Check;

const KEYS: u64 = 6;
const LARGE_BYTES_MAX: usize = 700 << 10;
/// How far ahead a record of a scheduled topic is, at most.
pub(super) const DELAY_MS_MAX: u64 = 4000;
/// Any writer may get these.
const PASSING: [ResponseError; 5] =
    [RequestTimedOut, KafkaStorageError, NotLeaderOrFollower, NotEnoughReplicas, InvalidTimestamp];

#[derive(Clone)]
pub(super) struct Batch {
    pub place: Place,
    pub values: Range<Value>,
    pub bytes: Bytes,
}

/// Who writes a batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Author {
    pub writer: Option<u64>,
    pub producer: Option<Producer>,
    pub transaction: Option<usize>,
}

impl Batch {
    pub fn new(client: &Client, place: Place, author: Author) -> Batch {
        Batch::of(client, place, author, client.dice().within(1..4) as usize)
    }

    pub fn of(client: &Client, place: Place, Author { writer, producer, transaction }: Author, count: usize) -> Batch {
        let dice = client.dice();
        let plan = &client.world.plan;
        let is_large = dice.percent(plan.large_batch_percent);
        let length_max = if is_large { LARGE_BYTES_MAX.min(plan.memory_bytes / 10) / count } else { 40 };
        let mut builder = BatchBuilder::new(if !is_large && dice.percent(10) { Codec::Snappy } else { Codec::None });
        if let Some(producer) = producer {
            builder = builder.with_producer(producer);
        }
        // Only these writers learn every offset, and a tombstone at an unknown one would excuse any loss.
        let may_delete = place.topic.policy == Policy::Compact && writer.is_some() && transaction.is_none();
        let is_delayed = place.topic.policy == Policy::Scheduled && dice.percent(70);
        let records = (0..count).map(|_| {
            let length = dice.within(length_max as u64 / 2..length_max as u64) as usize;
            let key = dice.within(0..KEYS) as u8;
            let length = (!may_delete || dice.percent(80)).then_some(length);
            let timestamp =
                client.world.run.now_ms() + if is_delayed { dice.within(0..DELAY_MS_MAX) as i64 } else { 0 };
            Sent { place, writer, transaction, key, schema_id: None, length, timestamp }
        });
        Batch::holding(client, place, builder, records)
    }

    /// Enters the records in the ledger.
    pub fn holding(
        client: &Client,
        place: Place,
        mut builder: BatchBuilder,
        records: impl IntoIterator<Item = Sent>,
    ) -> Batch {
        let mut ledger = client.world.ledger.lock();
        let mut values = 0..0;
        for sent in records {
            let value = ledger.send(sent);
            builder.push(NewRecord {
                timestamp: sent.timestamp,
                key: Some(&[sent.key]),
                value: sent.bytes(value).as_deref(),
                headers: &[RecordHeader { key: &RECORD_MARK, value: Some(&value.to_be_bytes()) }],
            });
            values = value - values.len()..value + 1;
        }
        Batch { place, values, bytes: builder.finish().unwrap_or_default() }
    }

    pub fn count(&self) -> i32 {
        self.values.len() as i32
    }

    pub fn request(&self) -> ProduceRequest {
        let Place { topic, index } = self.place;
        let part = PartitionProduceData::default().with_index(index).with_records(Some(self.bytes.clone()));
        let data = TopicProduceData::default().with_name(TopicName(topic.name.into())).with_topic_id(topic.id);
        ProduceRequest::default().with_acks(-1).with_topic_data(vec![data.with_partition_data(vec![part])])
    }

    /// Enters an ack in the ledger, or gives the error: a passing one, or one of `expected`.
    pub fn settle(
        &self,
        client: &Client,
        response: &ProduceResponse,
        expected: &[ResponseError],
    ) -> Result<(), ResponseError> {
        let Some(answer) = response.responses.first().and_then(|topic| topic.partition_responses.first()) else {
            client.demand(false, Check::Protocol, format_args!("a produce reply is empty"));
            return Err(RequestTimedOut);
        };
        let (Batch { place, values, .. }, base) = (self, answer.base_offset);
        let is_frozen = || client.was_frozen(place.topic.name);
        if let Some(error) = client.error_under("produce", answer.error_code, &[&PASSING, expected].concat(), is_frozen)
        {
            match error {
                KafkaStorageError => client.world.run.count("batches refused for room"),
                PolicyViolation => client.world.run.count("batches refused by a freeze"),
                _ => {}
            }
            client.demand(base == -1, Check::Phantom, format_args!("{error:?} came with offset {base}"));
            return Err(error);
        }
        client.trace(format_args!("records {values:?} are in {place} at {base}"));
        client.world.run.count("batches acknowledged");
        let stored_end = client.world.witness.lock().log_end(*place);
        let is_stored = stored_end.is_none_or(|end| end >= base + values.len() as i64);
        client.demand(is_stored, Check::Lost, format_args!("{place} at {base} is acknowledged, and not in the bucket"));
        let mut ledger = client.world.ledger.lock();
        values.clone().zip(base..).for_each(|(value, offset)| ledger.found(*place, offset, Cell::Record(value)));
        Ok(())
    }

    /// Sends a batch that is never sent again, so any error but a time-out means that it is not in the log.
    pub async fn send_once(
        &self,
        client: &mut Client,
        version: i16,
        request: &ProduceRequest,
        expected: &[ResponseError],
    ) -> Result<(), ResponseError> {
        let response = client.call(version, request).await.ok_or(RequestTimedOut)?;
        self.settle(client, &response, expected).inspect_err(|error| {
            if *error != RequestTimedOut {
                client.world.run.count("batches refused");
                self.values.clone().for_each(|value| client.world.ledger.lock().refused(value));
            }
        })
    }
}

//! The tiers, the jobs and garbage collection, on real nodes.

mod archive;
mod audit;
mod collection;
mod compaction;
mod crashes;
mod local;
mod reads;
mod replacing;
mod retention;
mod tiering;
mod world;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sakia_kernels::OffsetRange;
use sakia_records::{BatchBuilder, Codec, NewRecord, Producer, Rules, batches, records, validate, verify_checksum};
use sakia_state::proto::{CreateTopic, DeleteTopic, command, outcome};
use sakia_state::{Log, ObjectId, PartitionId, State};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::{Lane, NewBatch};
use tokio::time::{Instant, sleep};

use self::world::{Broker, HISTORY, Trap, World};
use crate::{Read, ReadError, ReadRequest, Tiers};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(HOUR / 3, future).await.expect("it did not happen in time")
}

async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            sleep(SECOND / 10).await;
        }
    })
    .await;
}

/// Waits until the WAL holds no record.
async fn tiered(world: &World) {
    until(|| world.state().untiered().extents == 0).await;
    sleep(SECOND / 10).await;
}

fn padded(value: impl std::fmt::Display, bytes: usize) -> String {
    let value = value.to_string();
    let padding = ".".repeat(bytes.saturating_sub(value.len()));
    value + &padding
}

fn batch_from(producer: Option<Producer>, partition: PartitionId, values: &[(i64, &str)]) -> NewBatch {
    let mut builder = producer.into_iter().fold(BatchBuilder::new(Codec::None), BatchBuilder::with_producer);
    for &(timestamp, value) in values {
        builder.push(NewRecord { timestamp, key: Some(b"key"), value: Some(value.as_bytes()), headers: &[] });
    }
    let rules = Rules { batch_bytes_max: usize::MAX, ..Rules::default() };
    NewBatch { partition, batch: validate(builder.finish().unwrap(), &rules).unwrap(), joins_transaction: true }
}

/// The offset and the value, less its padding, of each record that is no marker.
fn values(bytes: &[u8]) -> Vec<(i64, String)> {
    let data = batches(bytes).map(Result::unwrap).filter(|(header, _)| !header.is_control());
    let all =
        data.inspect(|(_, batch)| verify_checksum(batch).unwrap()).flat_map(|(_, batch)| records(batch, usize::MAX));
    let text = |value: &[u8]| String::from_utf8_lossy(value.split(|byte| *byte == b'.').next().unwrap()).into_owned();
    all.map(Result::unwrap).map(|record| (record.offset, text(record.value().unwrap()))).collect()
}

/// What [`Broker::fill`] wrote at these offsets.
fn numbered(partition: PartitionId, offsets: std::ops::Range<i64>) -> Vec<(i64, String)> {
    offsets.map(|offset| (offset, format!("<{}/{}/{offset}>", partition.topic.0, partition.index))).collect()
}

impl Broker {
    async fn run(&self, command: command::Kind) -> outcome::Kind {
        soon(self.node.execute(command)).await.unwrap().into_result().unwrap()
    }

    async fn topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Vec<PartitionId> {
        let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let uuid = u128::from(self.node.state().slot().0 + 2).to_be_bytes().into();
        let create = command::Kind::CreateTopic(CreateTopic { name: name.into(), uuid, partitions, settings });
        let outcome::Kind::Topic(topic) = self.run(create).await else { panic!("no topic") };
        (0..partitions).map(|index| PartitionId::new(topic.id, index)).collect()
    }

    async fn delete_topic(&self, partition: PartitionId) {
        self.run(command::Kind::DeleteTopic(DeleteTopic { topic: partition.topic.0 })).await;
    }

    fn log(&self, partition: PartitionId) -> Log {
        self.node.state().log(partition).unwrap().clone()
    }

    async fn append(&self, batches: Vec<NewBatch>) {
        let outcomes = soon(self.node.append(&Lane::default(), batches, Box::new(()))).await.unwrap();
        assert!(outcomes.iter().all(|outcome| outcome.code == 0), "{outcomes:?}");
    }

    /// One flush, with `count` batches for each partition, each of one record of `bytes` that names its own place.
    async fn fill(&self, partitions: &[PartitionId], count: i64, bytes: usize) {
        let (state, now_ms) = (self.node.barrier().await.unwrap(), self.node.host().now_ms());
        let batches = partitions.iter().flat_map(|&partition| {
            let end = state.log(partition).unwrap().end();
            let values = numbered(partition, end..end + count).into_iter();
            values.map(move |(_, value)| batch_from(None, partition, &[(now_ms, &padded(value, bytes))]))
        });
        self.append(batches.collect()).await;
    }

    async fn fetch(&self, partition: PartitionId, offset: i64, bytes_max: u64) -> Result<Read, ReadError> {
        let state = self.node.state();
        let log = state.log(partition).unwrap();
        let request =
            ReadRequest { offsets: OffsetRange { base: offset, end: log.end() }, bytes_max, must_progress: true };
        self.tiers.read(&state, log, request, Instant::now() + 10 * SECOND).await
    }

    /// The whole log, as a consumer reads it.
    async fn consume(&self, partition: PartitionId, bytes_max: u64) -> Result<Vec<u8>, ReadError> {
        self.node.barrier().await.unwrap();
        let log = self.log(partition);
        let (mut offset, mut all) = (log.start(), Vec::new());
        while offset < log.end() {
            let read = self.fetch(partition, offset, bytes_max).await?;
            assert!(read.end_offset > offset, "the consumer is stuck at {offset}");
            all.extend_from_slice(&read.records.to_vec());
            offset = read.end_offset;
        }
        Ok(all)
    }

    async fn assert_holds(&self, partitions: &[PartitionId], offsets: std::ops::Range<i64>) {
        for &partition in partitions {
            assert_eq!(values(&self.consume(partition, 1 << 20).await.unwrap()), numbered(partition, offsets.clone()));
        }
    }
}

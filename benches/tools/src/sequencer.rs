//! The sequencer alone: a real node on a store in memory, given the descriptions of uploads that were never made.
//!
//! It decides, applies, encodes and hashes as in a cluster. Nothing is tiered, so the state grows throughout.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{bail, ensure};
use clap::{Args, value_parser};
use futures::{StreamExt, stream};
use sakia_state::PartitionId;
use sakia_state::proto::{Append, BatchDescription, RegisterProducer, Sequence, command, outcome};
use sakia_store::MemoryStore;

use crate::alone::{create_topic, decide, start};

const RECORDS_PER_BATCH: i32 = 16;
const BATCH_BYTES: u32 = 16 << 10;
/// A full upload of such batches.
const BATCHES_PER_FLUSH: usize = 1000;
const FLUSHES_IN_FLIGHT: usize = 16;
const PRODUCERS: usize = 4;

#[derive(Args)]
pub struct Load {
    /// The partitions that get idempotent batches in turn
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    partitions: u32,

    #[arg(long, value_parser = value_parser!(u32).range(1..=10_000_000))]
    batches: u32,
}

impl Load {
    pub async fn run(self) -> anyhow::Result<()> {
        let node = start(Arc::new(MemoryStore::default())).await?;
        let partitions = self.partitions as usize;
        let batches = self.batches as usize;
        let topic = create_topic(&node, self.partitions).await?;
        let mut producers = Vec::new();
        for _ in 0..PRODUCERS {
            match decide(&node, command::Kind::RegisterProducer(RegisterProducer::default())).await? {
                outcome::Kind::Identity(identity) => producers.push(identity),
                other => bail!("a producer was given {other:?}"),
            }
        }

        let describe = |(index, number): (usize, usize)| {
            let round = number / partitions;
            let partition = (number % partitions) as i32;
            let producer = producers[round % PRODUCERS];
            let base_sequence = (round / PRODUCERS) as i32 * RECORDS_PER_BATCH;
            let producer_id = producer.producer_id;
            let epoch = producer.epoch;
            BatchDescription {
                topic,
                partition,
                position: index as u64 * u64::from(BATCH_BYTES),
                length: BATCH_BYTES,
                header_checksum: number as u32,
                record_count: RECORDS_PER_BATCH,
                max_timestamp: 1,
                sequence: Some(Sequence { producer_id, epoch, base_sequence, ..Sequence::default() }),
            }
        };
        let flush = |first: usize| {
            // A broker lays a flush out by partition.
            let mut numbers: Vec<_> = (first..batches.min(first + BATCHES_PER_FLUSH)).collect();
            numbers.sort_by_key(|number| number % partitions);
            let batches = numbers.into_iter().enumerate().map(describe).collect();
            command::Kind::Append(Append { upload: Some(node.new_object_name()), batches, dead_letters: None })
        };
        let flushes: Vec<_> = (0..batches).step_by(BATCHES_PER_FLUSH).map(flush).collect();

        let began = Instant::now();
        let mut outcomes = stream::iter(flushes).map(|flush| decide(&node, flush)).buffered(FLUSHES_IN_FLIGHT);
        while outcomes.next().await.transpose()?.is_some() {}
        let seconds = began.elapsed().as_secs_f64();

        let state = node.state();
        let logs = (0..partitions as i32).filter_map(|index| state.log(PartitionId::new(topic, index)));
        let records: i64 = logs.map(|log| log.end().0).sum();
        ensure!(records == batches as i64 * i64::from(RECORDS_PER_BATCH), "only {records} records were committed");
        println!("{}", batches as f64 / seconds);
        Ok(())
    }
}

//! A cluster whose checkpoint describes a great deal of data, none of which exists.
//!
//! Each log has what the state would hold of it at a random moment: of each depth, part of a page's worth at either
//! end, since retention takes from one and tiering adds to the other.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::{Args, value_parser};
use prost::Message;
use sakia_state::limits::Caps;
use sakia_state::proto::{
    ExtentRecord, LogRecord, ObjectName, Page, Record, Section, SetHistory, command, extent_record, record,
};
use sakia_state::{PartitionId, State};
use sakia_store::{Location, OpenOptions};
use sakia_wal::journal::View;
use sakia_wal::journal::checkpoint::Parts;

use crate::alone;

const RECORD_BYTES: u64 = 1 << 10;
const PAGE_BYTES: u32 = 2500;
/// Of a segment or an index object.
const EXTENTS_PER_OBJECT: u32 = 256;

#[derive(Args)]
pub struct Retained {
    /// A new directory
    #[arg(long)]
    store: PathBuf,

    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000))]
    partitions: u32,

    #[arg(long)]
    bytes: u64,
}

impl Retained {
    pub async fn run(self) -> anyhow::Result<()> {
        let location: Location =
            self.store.to_str().context("the path is not text")?.parse().map_err(anyhow::Error::msg)?;
        let node = alone::start(sakia_store::open(&location, &OpenOptions::default()).await?).await?;
        let topic = alone::create_topic(&node, self.partitions).await?;
        // Garbage collection then soon has a checkpoint to read back.
        let history = SetHistory { window_ms: 10_000, may_shorten: true };
        alone::decide(&node, command::Kind::SetHistory(history).by(Default::default())).await?;
        node.leave().await;
        let view = node.journal().catch_up_cold(View::default()).await?;
        let mut state = State::clone(&view.state);
        for index in 0..self.partitions {
            let log = self.log(PartitionId::new(topic, index as i32), state.time_ms());
            state.restore(Record { kind: Some(record::Kind::Log(log)) })?;
        }
        let view = View { state: Arc::new(state), ..view };
        node.journal().write_checkpoint(&view, &Parts::default(), || node.new_object_name()).await?;
        let bytes: usize = view.state.records().map(|record| record.encoded_len()).sum();
        println!("{} {bytes}", view.state.remote_extents());
        Ok(())
    }

    /// Its sections are the smallest that are never merged, so it has the most that so many bytes can make.
    fn log(&self, partition: PartitionId, now_ms: i64) -> LogRecord {
        let Caps { page_extents, small_section_bytes, .. } = Caps::FULL;
        let fan = page_extents as u64;
        let mut left = self.bytes / u64::from(self.partitions) / small_section_bytes;
        let mut oldest = Vec::new();
        let mut newest = Vec::new();
        for depth in 0.. {
            let at_start = if depth == 0 { fan } else { rand::random_range(0..fan) }.min(left);
            oldest.extend((0..at_start).map(|_| depth));
            newest.extend((0..(left - at_start) % fan).map(|_| depth));
            left = (left - at_start) / fan;
            if left == 0 {
                break;
            }
        }
        let index = partition.index.cast_unsigned();
        let mut end = 0;
        let extent = |(at, depth): (usize, u32)| {
            let bytes = small_section_bytes * fan.pow(depth);
            let count = (bytes / RECORD_BYTES).cast_signed();
            let segment =
                Some(ObjectName { birth: 1, nonce: u64::from(index / EXTENTS_PER_OBJECT), counter: at as u64 });
            let length = if depth == 0 { bytes } else { PAGE_BYTES.into() };
            let position = u64::from(index % EXTENTS_PER_OBJECT) * length;
            let base_offset = end;
            end += count;
            let known_end = end;
            let first_committed_ms = now_ms;
            let source = match depth {
                0 => extent_record::Source::Section(Section {
                    segment,
                    position,
                    batches_length: bytes,
                    index_checksum: rand::random(),
                    known_end,
                    first_batch_end: base_offset + 16,
                    first_timestamp: now_ms,
                    first_committed_ms,
                    ..Section::default()
                }),
                _ => extent_record::Source::Page(Page {
                    segment,
                    position,
                    length: PAGE_BYTES,
                    checksum: rand::random(),
                    depth,
                    batches_length: bytes,
                    sections_length: bytes,
                    known_end,
                    first_committed_ms,
                    ..Page::default()
                }),
            };
            ExtentRecord {
                base_offset,
                count,
                leader_epoch: 1,
                max_timestamp: now_ms,
                committed_ms: now_ms,
                source: Some(source),
            }
        };
        let extents = oldest.into_iter().chain(newest.into_iter().rev()).enumerate().map(extent).collect();
        LogRecord { partition: Some(partition.into()), start: 0, end, extents }
    }
}

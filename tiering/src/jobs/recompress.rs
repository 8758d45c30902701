//! Giving batches their topic's `compression.type` as they leave the WAL.
//!
//! A batch is as sound in its producer's codec, so it keeps that wherever the change would break a limit or hold
//! tiering up.

use std::sync::Arc;
use std::time::Duration;

use sakia_records::{Codec, Header, Recompression, Rules};
use sakia_state::{PartitionId, State, TopicCodec};
use tokio::time::Instant;

use super::Jobs;
use crate::segment::Batch;

/// A release that has only format 1 ignores the setting, and a topic's codec must not depend on who tiers it.
const FORMAT: u32 = 2;
/// A round recompresses for an interval, or for this long if that is more.
const ROUND_TIME_MIN: Duration = Duration::from_secs(60);
pub(super) const THREADS: usize = 2;

/// What the partition's batches are to become, unless they keep their producers' codecs.
pub(super) fn wanted(state: &State, partition: PartitionId) -> Option<Recompression> {
    let settings = state.topic_of(partition).filter(|_| state.format() >= FORMAT)?.settings;
    let (codec, level) = match settings.compression? {
        TopicCodec::Uncompressed => (Codec::None, None),
        TopicCodec::Gzip { level } => (Codec::Gzip, Some(level)),
        TopicCodec::Snappy => (Codec::Snappy, None),
        TopicCodec::Lz4 { level } => (Codec::Lz4, Some(level)),
        TopicCodec::Zstd { level } => (Codec::Zstd, Some(level)),
    };
    Some(Recompression {
        codec,
        level,
        batch_bytes_max: settings.max_message_bytes.try_into().unwrap_or(0),
        decompressed_bytes_max: Rules::default().decompressed_bytes_max,
    })
}

/// What one extent's recompression may take.
#[derive(Debug, Clone, Copy)]
pub(super) struct Allowance {
    /// How many bytes its batches may gain together.
    pub growth_bytes: u64,
    /// Another segment would have more room for it.
    pub may_move_on: bool,
    pub round_began: Instant,
}

/// What became of the batches that lacked their topic's codec.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    bytes_before: u64,
    bytes_after: u64,
    too_large: u64,
    without_room: u64,
    late: u64,
}

impl Tally {
    pub(super) fn report(self) {
        metrics::counter!("sakia_recompression_input_bytes_total").increment(self.bytes_before);
        metrics::counter!("sakia_recompression_output_bytes_total").increment(self.bytes_after);
        for (reason, batches) in [("size", self.too_large), ("memory", self.without_room), ("behind", self.late)] {
            metrics::counter!("sakia_recompression_skipped_total", "reason" => reason).increment(batches);
        }
        if self.without_room > 0 {
            let batches = self.without_room;
            tracing::warn!(batches, "batches keep their codec, as compression.type would need more --memory");
        }
        if self.late > 0 {
            tracing::warn!(
                batches = self.late,
                "batches keep their codec, as tiering is behind; choose a faster compression.type or level, or add brokers"
            );
        }
    }
}

impl Jobs {
    /// An extent's checked batches in the wanted codec, or `None` if they should go to another segment.
    pub(super) async fn recompress(
        &self,
        batches: Vec<Batch>,
        wanted: Recompression,
        allowance: Allowance,
        tally: &mut Tally,
    ) -> Option<Vec<Batch>> {
        if !batches.iter().any(|(_, batch)| applies(wanted, batch)) {
            return Some(batches);
        }
        let node = Arc::clone(&self.tiers.node);
        let caps = self.caps;
        let deadline = allowance.round_began + self.interval.max(ROUND_TIME_MIN);
        let is_behind = move || {
            let state = node.state();
            Instant::now() >= deadline || state.untiered().extents >= caps.untiered_extents_max(&state) / 2
        };
        let before = *tally;
        let inputs = batches.clone();
        let _thread = self.recompressing.acquire().await;
        let work = move || recompress_all(inputs, wanted, allowance, is_behind, before);
        let Some(done) = self.tiers.node.host().compute(work).await else { return Some(batches) };
        let (batches, after) = done?;
        *tally = after;
        Some(batches)
    }
}

fn applies(wanted: Recompression, batch: &[u8]) -> bool {
    Header::parse(batch).is_ok_and(|header| wanted.applies_to(&header))
}

fn recompress_all(
    mut batches: Vec<Batch>,
    wanted: Recompression,
    allowance: Allowance,
    is_behind: impl Fn() -> bool,
    mut tally: Tally,
) -> Option<(Vec<Batch>, Tally)> {
    let mut growth_bytes = allowance.growth_bytes;
    for (_, batch) in batches.iter_mut().filter(|(_, batch)| applies(wanted, batch)) {
        if is_behind() {
            tally.late += 1;
            continue;
        }
        let room = growth_bytes.saturating_add(batch.len() as u64);
        let batch_bytes_max = wanted.batch_bytes_max.min(room.try_into().unwrap_or(usize::MAX));
        // It was decompressed when it was produced, so only a limit can stop that now.
        match (Recompression { batch_bytes_max, ..wanted }).apply(batch).ok().flatten() {
            Some(mut changed) => {
                changed.shrink_to_fit();
                growth_bytes = room - changed.len() as u64;
                tally.bytes_before += batch.len() as u64;
                tally.bytes_after += changed.len() as u64;
                *batch = changed.into();
            }
            None if batch_bytes_max == wanted.batch_bytes_max => tally.too_large += 1,
            None if allowance.may_move_on => return None,
            None => tally.without_room += 1,
        }
    }
    Some((batches, tally))
}

//! `retention.ms` and `retention.bytes`: where each log may start. It runs by the clock, so an idle log expires too.

use std::sync::Arc;
use std::time::Duration;

use sakia_kernels::broker::TrimStep;
use sakia_kernels::retention::{Aged, ExpiryFacts, remote_retention_prefix, retention_delete_target};
use sakia_state::proto::{Expire, Expiry, Section, Trim, tiering_command};
use sakia_state::{Extent, Log, Now, Offset, OffsetRange, PartitionId, State, TopicSettings};
use tokio::time::{Instant, timeout};

use super::{Jobs, LOGS_PER_YIELD};
use crate::batches::bytes_of;

/// A section is cut, and so later rewritten, only when it keeps this part of the limit too much. Merges stay below it.
const PARTS_OF_RETENTION: i64 = 4;
const EXPIRIES_PER_COMMAND: usize = 4096;
const EXPIRY_TIMEOUT: Duration = Duration::from_secs(20);

fn batch_bytes(extent: &Extent) -> u64 {
    if extent.is_remote() { extent.batch_bytes() } else { bytes_of(extent) }
}

fn cutoff_ms(settings: &TopicSettings, now: Now) -> i64 {
    settings.retention_ms.map_or(i64::MIN, |retention_ms| now.wall_ms.saturating_sub(retention_ms))
}

fn aged(extent: &Extent, settings: &TopicSettings, now: Now) -> Aged {
    let newest_ms = now.dated_ms(extent.max_timestamp, extent.committed_ms, settings.retention_ms.unwrap_or(0));
    // Some records of a page may go by their commit, so only its own extents can tell whether it has expired.
    Aged { newest_ms: if extent.page().is_some() { i64::MAX } else { newest_ms }, bytes: batch_bytes(extent) }
}

/// How many of the log's first extents have expired whole, and how far it is above its size limit without them.
fn expired_extents(log: &Log, settings: &TopicSettings, now: Now) -> (usize, u64) {
    let extents = log.extents();
    // What is pending neither goes nor counts, or it would push out each record as soon as that is due.
    let due_end = if settings.scheduled { log.pass_due_extents(log.start(), now).0 } else { log.end() };
    let due = || extents.iter().take_while(|extent| extent.offsets.end <= due_end);
    // The WAL's batches may yet shrink to a tenth, and must not push out records for which there will be room.
    let counted = due().filter(|extent| settings.compression.is_none() || extent.is_remote());
    let excess = settings.retention_bytes.map_or(0, |limit| {
        counted.map(|extent| batch_bytes(extent)).sum::<u64>().saturating_sub(limit.cast_unsigned())
    });
    let count = if settings.scheduled { due().count() } else { extents.len() };
    remote_retention_prefix(count, |at| aged(&extents[at], settings, now), cutoff_ms(settings, now), excess)
}

/// About how much of its retention, by time or by size, the record at `offset` has used. At 1 it may be removed.
pub fn retention_used(log: &Log, offset: Offset, settings: &TopicSettings, now: Now) -> f64 {
    let Some(extent) = log.extents_from(offset).next().filter(|_| settings.delete) else { return 0.0 };
    let OffsetRange { base, end } = extent.offsets;
    let passed = offset.max(base).abs_diff(base) as f64 / end.abs_diff(base) as f64;
    let by_time = settings.retention_ms.map(|limit_ms| {
        let newest_ms = now.dated_ms(extent.max_timestamp, extent.committed_ms, limit_ms);
        // An extent can span a long time, and retention may cut it.
        let earlier_ms = (extent.committed_ms - extent.first_committed_ms()) as f64 * (1.0 - passed);
        (now.wall_ms.saturating_sub(newest_ms) as f64 + earlier_ms) / limit_ms.max(1) as f64
    });
    let by_size = settings.retention_bytes.map(|limit| {
        let due_end = if settings.scheduled { log.pass_due_extents(offset, now).0 } else { log.end() };
        let due = log.extents_from(offset).take_while(|extent| extent.offsets.end <= due_end);
        let bytes: u64 = due.map(|extent| batch_bytes(extent)).sum();
        (bytes as f64 - batch_bytes(extent) as f64 * passed) / limit.max(1) as f64
    });
    by_time.into_iter().chain(by_size).fold(0.0, f64::max)
}

/// About how much retention would take from the log now. A section that it would cut counts whole.
pub fn overdue_bytes(log: &Log, settings: &TopicSettings, now: Now) -> u64 {
    let (count, excess) = expired_extents(log, settings, now);
    let whole: u64 = log.extents().iter().take(count).map(|extent| batch_bytes(extent)).sum();
    let begins_too_long_ago = |extent: &&Arc<Extent>| {
        extent.section().is_some_and(|section| is_overdue(log, section, settings, cutoff_ms(settings, now)))
    };
    whole + log.extents().get(count).filter(begins_too_long_ago).map_or(excess, |extent| batch_bytes(extent))
}

/// Whether a section's first records expired so long ago that it is worth cutting.
fn is_overdue(log: &Log, section: &Section, settings: &TopicSettings, cutoff_ms: i64) -> bool {
    let overdue_ms = |retention_ms: i64| cutoff_ms.saturating_sub(retention_ms / PARTS_OF_RETENTION);
    !log.has_cut(section)
        && settings.retention_ms.is_some_and(|it| (0..overdue_ms(it)).contains(&section.first_timestamp))
}

impl Jobs {
    pub(super) async fn expire(&self) {
        let node = &self.tiers.node;
        let state = node.state();
        let now = node.now();
        let deadline = Instant::now() + EXPIRY_TIMEOUT;
        let mut expiries = Vec::new();
        let mut pending = 0.0;
        for (seen, (partition, log)) in self.owned(&state).enumerate() {
            pending += (log.end() - self.tiers.known_watermark(&state, partition).offset) as f64;
            if let Some(topic) = state.topic_of(partition).filter(|topic| topic.settings.delete)
                && !state.keeps_all(topic.id, now.cluster_ms)
                && let Some(Offset(log_start)) = self.new_start(&state, log, &topic.settings, now, deadline).await
            {
                let TopicSettings { retention_ms, retention_bytes, .. } = topic.settings;
                let trim = Some(Trim { partition: Some(partition.into()), log_start });
                expiries.push(Expiry { trim, retention_ms, retention_bytes });
            }
            if seen % LOGS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
        }
        metrics::gauge!("sakia_delivery_pending_offsets").set(pending);
        let now_ms = now.wall_ms.saturating_sub(now.unproven_ms);
        for expiries in expiries.chunks(EXPIRIES_PER_COMMAND) {
            let expire = tiering_command::Kind::Expire(Expire { expiries: expiries.to_vec(), now_ms });
            if !matches!(timeout(EXPIRY_TIMEOUT, node.submit(expire.into())).await, Ok(Ok(_))) {
                return;
            }
            for trim in expiries.iter().filter_map(|expiry| expiry.trim) {
                let partition = PartitionId::from(trim.partition);
                // The sequencer may have refused the expiry. Then the journal is behind, and nothing local is dropped.
                if let Some(before) = state.log(partition)
                    && let TrimStep::TrimLocal { to } =
                        self.tiers.next_trim_step(partition, before, Offset(trim.log_start))
                {
                    self.tiers.trim_local(before, Offset(to));
                }
            }
        }
    }

    async fn new_start(
        &self,
        state: &State,
        log: &Log,
        settings: &TopicSettings,
        now: Now,
        deadline: Instant,
    ) -> Option<Offset> {
        let now = state.doubting(now, settings.retention_ms.unwrap_or(0), settings);
        let extents = log.extents();
        let cutoff_ms = cutoff_ms(settings, now);
        let (count, excess) = expired_extents(log, settings, now);
        let kept = extents.get(count);
        let mut cut = None;
        if let Some(kept) = kept {
            // Its records are all dated later by as much as its newest is.
            let cutoff_ms =
                cutoff_ms.saturating_sub(aged(kept, settings, now).newest_ms.saturating_sub(kept.max_timestamp).max(0));
            let by_time = self.cut_by_time(state, log, kept, settings, cutoff_ms, deadline).await;
            cut = by_time.max(self.cut_by_size(log, kept, settings, excess, deadline).await);
        }
        // A cut by time can fall inside a batch that is not due, if that has an old record too.
        if let Some(partition) = log.partition().filter(|_| settings.scheduled && cut.is_some()) {
            cut = cut.min(self.tiers.delivery_watermark(state, partition, deadline).await.ok());
        }
        retention_delete_target(ExpiryFacts {
            log_start: log.start().0,
            prefix_end: count.checked_sub(1).map(|last| extents[last].offsets.end.0),
            cut: cut.map(|cut| cut.0),
            kept_end: kept.map_or(log.end(), |kept| kept.offsets.end).0,
        })
        .map(Offset)
    }

    /// The first record that has not expired, in a section whose first ones did so long ago.
    async fn cut_by_time(
        &self,
        state: &State,
        log: &Log,
        extent: &Extent,
        settings: &TopicSettings,
        cutoff_ms: i64,
        deadline: Instant,
    ) -> Option<Offset> {
        extent.section().filter(|section| is_overdue(log, section, settings, cutoff_ms))?;
        Some(self.tiers.first_in(state, log, extent, cutoff_ms, deadline).await.ok()??.offset)
    }

    /// The end of the last block that fits in `excess`, in a section that keeps its log well above its size limit.
    async fn cut_by_size(
        &self,
        log: &Log,
        extent: &Extent,
        settings: &TopicSettings,
        excess: u64,
        deadline: Instant,
    ) -> Option<Offset> {
        let section = extent.section()?;
        if excess <= (settings.retention_bytes? / PARTS_OF_RETENTION).cast_unsigned() {
            return None;
        }
        let index = tokio::time::timeout_at(deadline, self.tiers.remote.index(extent, section)).await.ok()?.ok()?;
        let block = |at| Aged { newest_ms: i64::MAX, bytes: index.block_range(at).end - index.block_range(at).start };
        let (count, _) = remote_retention_prefix(index.blocks().len(), block, i64::MIN, excess);
        Some(index.block_end(count.checked_sub(1)?)).filter(|cut| *cut > log.start())
    }
}

//! What a restore will write, worked out before anything is.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use sakia_kernels::transaction::TransactionStatus;
use sakia_state::{ApplyError, OffsetRange, PartitionId, Slot, State, Topic};
use sakia_store::Store;
use sakia_tiering::aborts::Aborts;
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::frame::sha256;
use sakia_wal::bucket::keys;
use sakia_wal::journal::View;
use sakia_wal::proto::{Pin, RestoreBody};

use super::salvage::Salvage;
use super::without_wal::WithoutWal;
use super::{Dropped, Request, resume, undecided};
use crate::error::ArchiveError;
use crate::progress::Progress;
use crate::reader::{Archive, AtCut, Moment, Span};
use crate::verify::{self, Report, Walk, lost};

/// A cautious guess at how long a restore takes: a fixed part, and a rate.
const OVERHEAD_MS: i64 = 10_000;
const BYTES_PER_MS: u64 = 50_000;
const EVERYTHING: OffsetRange = OffsetRange::new(0, i64::MAX);

pub struct Plan {
    pub(super) source: Arc<Archive>,
    pub(super) request: Request,
    /// The source at the moment that is copied.
    pub(super) view: View,
    /// A pin that keeps that view.
    pub(super) cover: Option<Pin>,
    /// The copy's slot, topics and log bounds.
    pub(super) state: State,
    pub(super) spans: Vec<Span>,
    /// In a salvage, transactions that are left out although no segment lists them as aborted.
    pub(super) uncommitted: BTreeMap<PartitionId, Aborts>,
    pub(super) dropped: Vec<Dropped>,
    pub(super) notes: Vec<String>,
    /// In a salvage, the first entry that can be restored.
    pub(super) history_start: Option<Slot>,
    /// The cluster id and the marker of an attempt that was interrupted.
    pub(super) unfinished: Option<(u128, RestoreBody)>,
}

/// A topic of the copy.
#[derive(Debug, Clone, Default)]
pub struct PlannedTopic {
    pub name: String,
    pub partitions: i32,
    pub offsets: u64,
    /// Before any filter.
    pub bytes: u64,
}

impl Plan {
    /// It only reads, the target too.
    pub async fn new(
        source: Arc<Archive>,
        target: Arc<dyn Store>,
        request: Request,
        progress: &dyn Progress,
    ) -> Result<Plan, ArchiveError> {
        let unfinished = resume::unfinished(target).await?;
        let mut plan = Plan {
            source,
            request,
            view: View::default(),
            cover: None,
            state: State::default(),
            spans: Vec::new(),
            uncommitted: BTreeMap::new(),
            dropped: Vec::new(),
            notes: Vec::new(),
            history_start: None,
            unfinished,
        };
        if plan.unfinished.as_ref().is_some_and(|(_, marker)| {
            (&marker.source_cluster_id, &marker.request_digest)
                != (&plan.marker().source_cluster_id, &plan.marker().request_digest)
        }) {
            let message = "the target holds an unfinished restore of another source, or with other options; repeat \
                           that command to resume it, or choose a new target";
            return Err(ArchiveError::Refused(message.into()));
        }
        progress.begin("reading the journal", 0);
        if plan.request.salvage {
            plan.salvage(progress).await?
        } else if plan.request.without_wal && plan.request.cut.is_none() {
            plan.copy_without_wal().await?
        } else {
            plan.copy().await?
        }
        if let Some(name) = plan.request.topics.iter().find(|name| plan.state.topic_named(name).is_none()) {
            if let Some(cut) = &plan.request.cut {
                return Err(ArchiveError::Refused(format!("the cut {cut} has no topic {name:?}")));
            }
            return Err(ArchiveError::Refused(format!(
                "the cluster had no topic {name:?} at entry {}; if it had been deleted by then, give an earlier --at",
                plan.view.state.slot()
            )));
        }
        plan.request.filters.check(&plan.state).map_err(ArchiveError::Refused)?;
        if plan.cover.is_none() && !plan.request.is_fork {
            plan.warn_if_overtaken(progress).await;
        }
        Ok(plan)
    }

    async fn copy(&mut self) -> Result<(), ArchiveError> {
        let kept = self.kept_view().await?;
        self.view = match (&self.unfinished, &self.request.moment) {
            _ if kept.is_some() => kept.unwrap_or_default(),
            (Some((_, marker)), _) => match self.source.view_at(Moment::Entry(marker.slot)).await {
                Ok(view) if view.hash == marker.hash[..] => view,
                Ok(_) | Err(ArchiveError::OutsideHistory(_)) => {
                    return Err(ArchiveError::Refused(format!(
                        "the unfinished restore in the target is of entry {}, which has left the source's history; \
                         run `sakia history hold --for 12h`, and start again with a new target",
                        marker.slot
                    )));
                }
                Err(error) => return Err(error),
            },
            (None, Some((moment, _))) => self.source.view_at(*moment).await?,
            (None, None) => self.source.head().await?,
        };
        self.state = self.chosen(&self.view.state)?;
        self.spans = spans_of(&self.state);
        Ok(())
    }

    /// The view that an interrupted fork has pinned, or else that of the cut.
    async fn kept_view(&mut self) -> Result<Option<View>, ArchiveError> {
        if let Some((cluster_id, _)) = self.unfinished.as_ref().filter(|_| self.request.is_fork)
            && let Some(pin) = self.source.journal().read_pins().await?.named(&Pin::name_for_fork(*cluster_id))
        {
            return self.source.pinned_view(self.cover.insert(pin.clone())).await.map(Some);
        }
        let Some(reference) = &self.request.cut else { return Ok(None) };
        let resumed = self.unfinished.as_ref().filter(|_| self.resumes()).map(|(_, marker)| marker.slot);
        let AtCut { cut, view, pin } = self.source.at_cut_of(reference, resumed).await?;
        self.cover = pin;
        if cut.has_all_topics || self.cover.is_some() {
            return Ok(Some(view));
        }
        self.source.narrowed(&view, &cut.topics.into_iter().map(|topic| topic.name).collect()).await.map(Some)
    }

    async fn copy_without_wal(&mut self) -> Result<(), ArchiveError> {
        let source = Arc::clone(&self.source);
        let resumed = self.unfinished.as_ref().map(|(_, marker)| Moment::Entry(marker.slot));
        let moment = resumed.or(self.request.moment.as_ref().map(|(moment, _)| *moment));
        let (found, view) = WithoutWal::find(&source, moment).await?;
        let checkpoint = Arc::clone(&view.state);
        self.view = view;
        let trims = found.trims(&checkpoint);
        self.dropped = found.dropped(&checkpoint, &trims);
        self.dropped.retain(|it| self.request.has_topic(&it.range.topic));
        self.state = self.chosen(&checkpoint.trimmed(trims).map_err(|error| self.unfit(error))?)?;
        self.spans = found.spans(spans_of(&self.state), &checkpoint);
        self.notes.push(format!(
            "the WAL is lost, so this is the cluster as of entry {}, and all that came later is gone. The last of that \
             was in the WAL alone, and cannot be listed, so check that no deleted user or ACL is back. --salvage keeps \
             later records too, but not as of one moment",
            checkpoint.slot()
        ));
        self.notes.extend(found.undone_changes(checkpoint.slot()).await?.into_iter().chain(found.notes));
        Ok(())
    }

    async fn salvage(&mut self, progress: &dyn Progress) -> Result<(), ArchiveError> {
        let source = Arc::clone(&self.source);
        let mut salvage = Salvage::default();
        let mut stranded = None;
        let mut broken_at = None;
        if let Some(view) = self.kept_view().await? {
            self.view = view;
        } else if let Some((moment, _)) = self.request.moment {
            self.view = source.view_at(moment).await?;
        } else {
            let request = verify::Request { quick: true, ..Default::default() };
            let mut report = Report::default();
            let mut walk = Walk::new(&source, &request, progress);
            walk.advance(&mut report).await?;
            self.view = walk.view.unwrap_or_default();
            stranded = walk.stranded;
            self.history_start = Some(walk.first);
            broken_at = match source.check_end(self.view.state.slot()).await {
                Err(BucketError::Damaged { key, .. }) => Some(key),
                checked => checked.map(|()| None)?,
            };
            broken_at = stranded.as_ref().map(|stranded| stranded.key.clone()).or(broken_at);
        }
        let state = Arc::clone(&self.view.state);
        let host = source.host();
        // With a whole journal, newer segments are only those of a running cluster, and of another moment.
        if let Some(key) = broken_at {
            salvage.add_segments(&source, &state).await?;
            let kept = match state.topics().next() {
                Some(_) => format!("are those of entry {}", state.slot()),
                None => "are lost".into(),
            };
            salvage.notes.push(format!(
                "the journal breaks at {key}, so group offsets and settings, users, ACLs, quotas and schemas {kept}; later topics and records \
                 that no segment or entry mentions are lost unlisted, and topics that were deleted lately may be back"
            ));
        }
        salvage.add_state(&source, &state).await?;
        stranded.into_iter().for_each(|stranded| salvage.add_stranded(stranded));
        salvage.add_imported();
        salvage.assign_topics(|name| self.request.has_topic(name), || host.random_u128());
        if salvage.topics.is_empty() && state.slot().0 == 0 {
            return Err(BucketError::damaged(keys::SEGMENTS, "there is nothing to salvage").into());
        }
        self.state =
            self.chosen(&state)?.refounded(salvage.founding(host.now_ms())).map_err(|error| self.unfit(error))?;
        progress.begin("following transactions", 0);
        for (&partition, log) in &salvage.logs {
            let mut drop = |offsets, reason| {
                self.dropped.push(Dropped { range: lost_of(&self.state, partition, offsets), key: None, reason })
            };
            log.gaps().into_iter().for_each(|gap| drop(gap, "nothing that is left places these offsets".into()));
            let mut found = undecided::find(&source, log).await?;
            for (producer_id, offsets) in found.undecided {
                drop(
                    offsets,
                    format!("only the records of producer {producer_id}, whose transaction has no known end"),
                );
            }
            found.aborted.extend(state.log(partition).map(|log| log.aborted_in(EVERYTHING)).unwrap_or_default());
            self.uncommitted.insert(partition, Aborts::new(&found.aborted));
            self.spans.extend(log.spans.values().map(|(span, _)| span.clone()));
        }
        self.notes = salvage.notes;
        Ok(())
    }

    fn chosen(&self, state: &State) -> Result<State, BucketError> {
        state.without_open_work(|topic| self.request.has_topic(&topic.name)).map_err(|error| self.unfit(error))
    }

    pub(super) fn unfit(&self, error: ApplyError) -> BucketError {
        BucketError::damaged(
            &keys::entry(self.view.state.slot()),
            format!("the state after it cannot be copied: {error}"),
        )
    }

    /// The source keeps a state for one history window after it was the newest, or until a hold ends.
    async fn warn_if_overtaken(&self, progress: &dyn Progress) {
        let Ok(View { state: head, .. }) = self.source.head_after(self.view.clone()).await else { return };
        let now_ms = head.now_by(self.source.host().now_ms()).cluster_ms;
        let next = self.source.journal().read_entry(self.view.next_slot()).await.ok().flatten();
        let ended_ms = next
            .map_or(if head.slot() > self.view.state.slot() { self.view.state.time_ms() } else { now_ms }, |it| {
                it.body.time_ms
            });
        let bytes: u64 = self.spans.iter().map(Span::bytes).sum();
        let needed_ms = OVERHEAD_MS + (bytes / BYTES_PER_MS) as i64;
        if head.members().next().is_some() && head.history_start_ms(now_ms.saturating_add(needed_ms)) >= ended_ms {
            progress.warn(&format!(
                "this restore may take {} s, and garbage collection is likely to overtake it; keep the history from \
                 moving with `sakia history hold --for 12h`",
                needed_ms / 1000
            ));
        }
    }

    pub(crate) fn marker(&self) -> RestoreBody {
        let Request { moment, topics, filters, salvage, signing_key, lock_days, without_wal, cut, is_fork } =
            &self.request;
        let moment = moment.as_ref().map(|(_, text)| text);
        let key = signing_key.as_ref().map(|key| key.public());
        let mut request = format!("{:?}", (moment, topics, filters, salvage, key, lock_days));
        request.extend(without_wal.then_some(" without the WAL"));
        request.extend(cut.iter().map(|cut| format!(" at the cut {cut}")));
        request.extend(is_fork.then_some(" as a fork"));
        RestoreBody {
            source_cluster_id: Bytes::copy_from_slice(&self.source.cluster_id().to_be_bytes()),
            slot: self.view.state.slot().0,
            hash: Bytes::copy_from_slice(&self.view.hash),
            began_ms: self.source.host().now_ms(),
            request_digest: Bytes::copy_from_slice(&sha256(request.as_bytes())),
        }
    }

    /// The source's entry that is copied, and its time. A salvage may have none.
    pub fn entry(&self) -> Option<(u64, i64)> {
        Some((self.view.state.slot().0, self.view.state.wall_ms())).filter(|(slot, _)| *slot > 0)
    }

    pub fn resumes(&self) -> bool {
        self.unfinished.is_some() && !self.request.salvage
    }

    /// By name.
    pub fn topics(&self) -> Vec<PlannedTopic> {
        let planned = |topic: &Topic| {
            (
                topic.id,
                PlannedTopic { name: topic.name.to_string(), partitions: topic.partitions, ..Default::default() },
            )
        };
        let mut topics: BTreeMap<_, _> = self.state.topics().map(planned).collect();
        for span in &self.spans {
            topics.entry(span.partition.topic).and_modify(|topic| {
                topic.offsets += span.offsets.end.abs_diff(span.offsets.base);
                topic.bytes += span.bytes();
            });
        }
        let mut topics: Vec<PlannedTopic> = topics.into_values().collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        topics
    }

    pub fn schemas(&self) -> usize {
        self.state.schemas().count()
    }

    /// How many groups the copy has.
    pub fn groups(&self) -> usize {
        self.state.groups().filter(|(_, group)| group.is_copied()).count()
    }

    /// The transactional ids whose transactions were open.
    pub fn aborted_transactions(&self) -> Vec<String> {
        let open = self.view.state.transactions().filter(|it| it.status == TransactionStatus::Open);
        open.map(|transaction| transaction.id.to_string()).collect()
    }

    /// What is dropped even before the records are read.
    pub fn dropped(&self) -> &[Dropped] {
        &self.dropped
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

fn spans_of(state: &State) -> Vec<Span> {
    state.logs().flat_map(|(partition, log)| Span::of(partition, log, EVERYTHING)).collect()
}

/// A log with nothing left starts at its end, and all of it is dropped all the same.
fn lost_of(state: &State, partition: PartitionId, offsets: OffsetRange) -> verify::Lost {
    verify::Lost { offsets, ..lost(state, partition, offsets) }
}

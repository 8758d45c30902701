//! The state at a cut, just before a topic's deletion, or with only some of its topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::StreamExt;
use sakia_kernels::cut::CutReach;
use sakia_state::proto::{Cut, CutDefinition, CutName, fact};
use sakia_state::{Slot, TopicId};
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::View;
use sakia_wal::proto::Pin;

use super::{ANY_BIRTH, Archive, Moment, Span, Unpaged};
use crate::error::ArchiveError;

/// A cut that can be read whole.
pub struct AtCut {
    pub cut: Cut,
    /// It may have more topics than the cut.
    pub view: View,
    pub pin: Option<Pin>,
}

impl Archive {
    /// `NAME@EPOCH`, or the newest of a name.
    pub async fn cut(&self, reference: &str) -> Result<Cut, ArchiveError> {
        self.find_cut(reference, None).await
    }

    /// A pin names its cut too, so a backup outlives the journal.
    async fn find_cut(&self, reference: &str, slot: Option<u64>) -> Result<Cut, ArchiveError> {
        let name = CutName::parse(reference).map_err(|refusal| ArchiveError::Refused(refusal.message))?;
        let is_meant = |cut: &Cut| name.includes(&cut.name, cut.epoch) && slot.is_none_or(|slot| slot == cut.slot);
        let damage = match self.head().await {
            Ok(head) => {
                let cut = head.state.cuts().rfind(|cut| is_meant(cut)).cloned();
                return cut.ok_or_else(|| ArchiveError::Refused(name.unknown().message));
            }
            Err(damage @ (BucketError::Damaged { .. } | BucketError::WalMissing { .. })) => damage,
            Err(error) => return Err(error.into()),
        };
        let pins = self.journal.read_pins().await?.all;
        let pinned = pins.iter().filter_map(|pin| Some((Cut::of_pin(&pin.name).filter(is_meant)?, pin)));
        let (cut, pin) = pinned.max_by_key(|(cut, _)| cut.slot).ok_or(damage)?;
        let whole = CutDefinition { name: cut.name, pin: true, ..CutDefinition::default() };
        Ok(Cut { epoch: cut.epoch, time_ms: pin.created_ms, ..self.pinned_view(pin).await?.state.as_cut(&whole) })
    }

    pub async fn at_cut(&self, reference: &str) -> Result<AtCut, ArchiveError> {
        self.at_cut_of(reference, None).await
    }

    /// With a `slot`, the cut of that name which is of that entry.
    pub(crate) async fn at_cut_of(&self, reference: &str, slot: Option<u64>) -> Result<AtCut, ArchiveError> {
        let cut = self.find_cut(reference, slot).await?;
        let pins = self.journal.read_pins().await?;
        let pin = pins.named(&cut.pin_name()).cloned();
        let view = match (cut.reach(pins.floor.checkpoint, pin.is_some()), &pin) {
            (_, Some(pin)) => self.pinned_view(pin).await,
            (CutReach::OffsetsOnly, _) if !self.has_old_versions => Err(gone(&cut)),
            _ => self.view_at(Moment::Entry(cut.slot)).await,
        };
        match view {
            Err(ArchiveError::OutsideHistory(_)) => Err(gone(&cut)),
            view => Ok(AtCut { view: view?, cut, pin }),
        }
    }

    pub async fn pinned_view(&self, pin: &Pin) -> Result<View, ArchiveError> {
        let key = Key::Snapshot(pin.snapshot.unwrap_or_default());
        match self.journal.read_state(key).await {
            Err(BucketError::Damaged { .. }) if self.was_collected(key).await? => {
                Err(ArchiveError::Refused(format!("the pin {} has just been released", pin.name)))
            }
            read => Ok(read?.0),
        }
    }

    /// The state when the entry after `slot` came to delete this topic. That entry may have acknowledged records first.
    pub async fn before_deletion(&self, slot: Slot, name: &str) -> Result<View, ArchiveError> {
        let view = self.view_at(Moment::Entry(slot.0)).await?;
        let key = keys::entry(slot.next());
        let entry = self.journal.read_entry(slot.next()).await?;
        let entry =
            entry.filter(|entry| view.extend(entry).is_ok()).ok_or(ArchiveError::Overtaken { key: key.clone() })?;
        let facts = &entry.body.facts;
        for (index, fact) in facts.iter().enumerate().rev() {
            if let Some(fact::Kind::TopicDeleted(deleted)) = &fact.kind
                && let Ok(state) = view.state.apply(entry.body.time_ms, &facts[..index])
                && state.topic_named(name).is_some_and(|topic| topic.id == TopicId(deleted.topic))
            {
                return Ok(View { state: Arc::new(state), ..view });
            }
        }
        Err(BucketError::damaged(&key, "it does not delete the topic that the audit trail says").into())
    }

    /// The view with only these topics, and only their objects. It reads their pages, if other topics had pages too.
    pub async fn narrowed(self: &Arc<Self>, view: &View, topics: &BTreeSet<String>) -> Result<View, ArchiveError> {
        let mut state = view.state.narrowed(topics);
        if state.dropped_pages().next().is_some() {
            state.forget_pages();
            let logs = state.logs().flat_map(|(at, log)| log.extents().iter().map(move |it| Span::whole(at, it)));
            for page in logs.filter(|span| span.extent.page().is_some()).collect::<Vec<_>>() {
                let mut inside = self.unpage(vec![page], ANY_BIRTH).skip(1);
                while let Some(unpaged) = inside.next().await {
                    match unpaged {
                        Unpaged::Span(span) => {
                            state.note_paged(&span.extent).map_err(|error| ArchiveError::Refused(error.to_string()))?
                        }
                        Unpaged::Unread(part) => drop(part?.whole()?),
                    }
                }
            }
        }
        Ok(View { state: Arc::new(state), ..view.clone() })
    }
}

fn gone(cut: &Cut) -> ArchiveError {
    ArchiveError::Refused(format!(
        "the cut {} has left the history window, and only its offsets are left; a cut that is taken with --pin stays",
        cut.full_name()
    ))
}

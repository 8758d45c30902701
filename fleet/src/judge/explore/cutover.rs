//! Whether traffic has left an old place for a new one. Silence in the old proves nothing unless the new has traffic.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{explored, explored_fully};
use crate::judge::{Fault, Findings, some_of, span, why};
use crate::keys::{self, Class, clip};
use crate::model::Model;
use crate::observation::Via;
use crate::report::explored::Explored;
use crate::selector::overlap;

const OLD_BASE: Fault = Fault {
    id: "old-base-in-use",
    remedy: "Give those producers the new base, which for a broker is --zenoh-base, or stop them.",
};
const OLD_TOPIC: Fault = Fault {
    id: "old-topic-written",
    remedy: "Move its remaining producers. A freeze refuses their writes, and so shows who they are.",
};

/// `listened` are the selectors of the watch or the recording.
pub fn base_cutover(model: &Model, old_base: &str, listened: &[String]) -> Explored<()> {
    let under = |base| {
        let rows = model.table.rows.iter();
        rows.filter(move |(key, _)| keys::strip_base(base, key).is_some_and(|rest| rest.starts_with("v1/")))
    };
    let old: Vec<_> = under(old_base).collect();
    let new: u64 = under(model.base()).map(|(_, row)| row.publications).sum();
    let probe = keys::Source { origin: keys::origin(""), node_id: 1 }.key(old_base, Class::State, "health");
    let findings = if !old.is_empty() {
        let sender = |key: &String| keys::split(key).map_or_else(|_| clip(key), |parts| parts.id().to_string());
        let senders: BTreeSet<_> = old.iter().map(|(key, _)| sender(key)).collect();
        let samples: u64 = old.iter().filter(|(_, row)| row.via != Via::Token).map(|(_, row)| row.samples).sum();
        Findings::fault(format!("{} still used the base {old_base:?}; samples: {samples}", some_of(senders.iter())))
    } else if !listened.iter().any(|selector| overlap(selector, &probe)) {
        Findings::gap(format!("the recording did not listen under {old_base:?}; make one with --old-base"))
    } else if new == 0 {
        Findings::gap(format!("nothing was published under {:?} either", model.base()))
    } else {
        Findings::fine(format!("nothing under {old_base:?}, and {new} samples under {:?}", model.base()))
    };
    explored_fully(model, [(OLD_BASE, findings)], ())
}

/// Follows the ends of two topics' logs, as the sequencer reports them.
pub struct TopicCutover {
    old: Followed,
    new: Followed,
}

struct Followed {
    name: String,
    /// The sum of its ends at the last look.
    appended: Option<u64>,
    written: u64,
    /// It was written after the watch began, and before it was first heard of.
    was_written_early: bool,
}

impl Followed {
    fn look(&mut self, model: &Model) -> Result<(), Findings> {
        let catalog = model.fleet().and_then(|fleet| fleet.catalog).map_err(Findings::gap)?;
        // A name that is mistyped must not pass for a topic that is quiet.
        let topic =
            why::topic(&catalog, &self.name).map_err(|it| Findings::gap([it.faults, it.gaps].concat().concat()))?;
        let appended =
            topic.appended.ok_or_else(|| Findings::gap("the sequencer is of a release that does not say"))?;
        match self.appended.replace(appended) {
            Some(before) => self.written = self.written.saturating_add(appended.saturating_sub(before)),
            None => {
                self.was_written_early = topic.written_ago_ms.is_some_and(|ms| Duration::from_millis(ms) < model.now())
            }
        }
        Ok(())
    }
}

impl TopicCutover {
    /// A write is reported within this time.
    pub const DELAY: Duration = Duration::from_secs(3);

    pub fn new(old: &str, new: &str) -> TopicCutover {
        let followed = |name: &str| Followed { name: clip(name), appended: None, written: 0, was_written_early: false };
        TopicCutover { old: followed(old), new: followed(new) }
    }

    pub fn step(&mut self, model: &Model) {
        let _ = self.old.look(model);
        let _ = self.new.look(model);
    }

    pub fn finish(mut self, model: &Model) -> Explored<()> {
        let looks = [self.old.look(model), self.new.look(model)];
        let TopicCutover { old, new } = self;
        let findings = match looks {
            _ if old.written > 0 => Findings::fault(format!("topic {:?} grew by {} offsets", old.name, old.written)),
            _ if old.was_written_early => {
                Findings::fault(format!("topic {:?} was written as the window began", old.name))
            }
            [Err(unseen), _] | [_, Err(unseen)] => unseen,
            _ if new.written == 0 && !new.was_written_early => {
                Findings::gap(format!("topic {:?} was not written either", new.name))
            }
            [Ok(()), Ok(())] => {
                let watched = span(model.now().saturating_sub(Self::DELAY).as_millis() as u64);
                let note = format!("in {watched}, topic {:?} was written, and {:?} was not", new.name, old.name);
                [Findings::fine(note), unread(model, &old.name)].into_iter().collect()
            }
        };
        explored(model, [(OLD_TOPIC, findings)], ())
    }
}

/// Notes the groups that would miss records if the old topic went now.
fn unread(model: &Model, topic: &str) -> Findings {
    let groups = model.fleet().and_then(|fleet| fleet.catalog).map(|catalog| catalog.groups).unwrap_or_default();
    let behind = groups.into_iter().filter_map(|group| {
        let lag = group.topics.iter().find(|it| it.topic == topic && it.lag > 0)?.lag;
        Some(Findings::fine(format!("group {:?} has {lag} of its records left to read", clip(&group.name))))
    });
    behind.collect()
}

//! What a permit would do to the cluster as it is, in sentences.
//!
//! Approvers read and sign these, and the permit holds only while they are still true. So nobody can have something
//! harmless approved, and then arrange the cluster so that the same words destroy more.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use ring::digest::{SHA256, digest};

use super::invalid;
use crate::audit::step;
use crate::proto::permit::Action;
use crate::proto::{ConfigureCluster, Cut, CutName, Permit, Policy, Refusal};
use crate::settings::{Overrides, Scope};
use crate::topics::unknown_topic;
use crate::{State, TopicId, TopicSettings};

const NAMED_MAX: usize = 10;

/// A digest stands for those that are not named.
fn listed(names: impl Iterator<Item = impl ToString>) -> Option<String> {
    let names: Vec<String> = names.map(|name| name.to_string()).collect();
    let (named, rest) = names.split_at(names.len().min(NAMED_MAX));
    let digest = hex::encode(&digest(&SHA256, rest.join(",").as_bytes()).as_ref()[..16]);
    let rest = if rest.is_empty() { String::new() } else { format!(" and {} more ({digest})", rest.len()) };
    (!named.is_empty()).then(|| named.join(", ") + &rest)
}

fn span(ms: i64) -> String {
    format!("{:#}", SignedDuration::from_millis(ms))
}

/// Each setting of a topic whose value differs between two pairs of its own settings and the cluster's.
fn differences([before, after]: [(&Overrides, &Overrides); 2]) -> impl Iterator<Item = (&'static str, String)> {
    Scope::Topic.settings().iter().filter_map(move |setting| {
        let [from, to] = [before, after].map(|(own, cluster)| setting.value(own, cluster).0.unwrap_or_default());
        (from != to).then(|| (setting.name, step(from, to)))
    })
}

impl Policy {
    fn changes_to(&self, new: &Policy) -> Vec<String> {
        if !new.is_in_force() {
            return vec!["turns approvals off, so that nothing is guarded".into()];
        }
        let names: BTreeSet<&String> = self.approvers.keys().chain(new.approvers.keys()).collect();
        let people = names.into_iter().filter_map(|name| match (self.approvers.get(name), new.approvers.get(name)) {
            (None, _) => Some(format!("adds the approver {name:?}")),
            (_, None) => Some(format!("removes the approver {name:?}")),
            (old, key) => (old != key).then(|| format!("replaces the key of {name:?}")),
        });
        let beyond = |these: &Policy, those: &Policy| {
            listed(these.prefixes.iter().filter(|it| !those.guards(it)).map(|it| format!("{it}*")))
        };
        let count = (self.approvals != new.approvals).then(|| step(self.approvals, new.approvals));
        (people.chain(beyond(self, new).map(|it| format!("stops guarding {it}"))))
            .chain(beyond(new, self).map(|it| format!("begins to guard {it}")))
            .chain(count.map(|it| format!("changes how many must approve: {it}")))
            .collect()
    }
}

impl State {
    /// Refuses a permit that has nothing to act on.
    pub(super) fn effects(&self, permit: &Permit) -> Result<Vec<String>, Refusal> {
        let cluster = self.cluster_overrides();
        let only = |effect: Option<String>, lack: &str| Ok(vec![effect.ok_or_else(|| invalid(lack))?]);
        match permit.action() {
            // Their numbers and offsets say all.
            Action::DeleteTopic | Action::DeleteRecords | Action::ClearFreeze | Action::ReleasePin => Ok(Vec::new()),
            Action::ConfigureTopic => {
                let topic = self.topic(TopicId(permit.id)).ok_or_else(unknown_topic)?;
                let own = Scope::Topic.changed(&topic.overrides, cluster, false, &permit.changes)?;
                let ends_grace = self.change_ends_grace(topic.id, topic.settings, TopicSettings::read(&own, cluster));
                let changed = differences([(&topic.overrides, cluster), (&own, cluster)]);
                let grace = ends_grace.then(|| "ends the topic's grace period".into());
                Ok(changed.map(|(name, step)| format!("changes {name}: {step}")).chain(grace).collect())
            }
            Action::ConfigureCluster => {
                let new = ConfigureCluster { replace: false, changes: permit.changes.clone() }.applied_to(cluster)?;
                let none = Overrides::new();
                let effect = |(name, step): (&str, String)| {
                    let earlier = self.guarded_topics().filter(|topic| topic.id.0 <= permit.last_topic);
                    let names = earlier.filter(|topic| !topic.overrides.contains_key(name)).map(|topic| &topic.name);
                    let topics = listed(names).map(|names| format!("{names} and ")).unwrap_or_default();
                    format!("changes {name}: {step}, for {topics}later topics")
                };
                Ok(differences([(&none, cluster), (&none, &new)]).map(effect).collect())
            }
            Action::ShortenHistory => only(
                (1..self.history_ms()).contains(&permit.window_ms).then(|| {
                    format!("shortens the history window: {}", step(span(self.history_ms()), span(permit.window_ms)))
                }),
                "that is no shorter than the history window",
            ),
            Action::ReleaseHold => only(
                (self.history_hold(self.time_ms)).map(|it| {
                    format!("ends a hold that would keep {} of history", span(it.until_ms.saturating_sub(it.start_ms)))
                }),
                "the history window has no hold",
            ),
            Action::DeleteCut => {
                let name = CutName { name: permit.name.clone(), epoch: permit.id };
                self.cuts_named(&name).next().ok_or_else(|| name.unknown())?;
                // Its cuts come and go while a proposal waits.
                let definition = self.cut_definitions().find(|it| it.name == name.name && name.epoch == 0);
                let is_defined = |cut: &&Cut| cut.is_periodic && definition.is_some_and(|it| it.pin == cut.pin);
                let shown = |cut: &Cut| {
                    format!("{} of entry {}{}", cut.full_name(), cut.slot, if cut.pin { " (pinned)" } else { "" })
                };
                let cuts = listed(self.cuts_named(&name).filter(|cut| !is_defined(cut)).map(shown));
                let defined = definition.map(|it| {
                    let topics = listed(it.topics.iter()).unwrap_or("all topics".into());
                    format!(
                        "the definition's up to {} {}cuts of {topics}",
                        it.keep,
                        if it.pin { "pinned " } else { "" }
                    )
                });
                Ok(cuts.into_iter().chain(defined).map(|it| format!("deletes {it}")).collect())
            }
            Action::EndGrace => only(
                listed(self.guarded_in_grace().map(|topic| &topic.name))
                    .map(|it| format!("lets the records of {it} expire")),
                "no guarded topic would lose records by that, so it needs no permit",
            ),
            Action::PurgeSchema => only(
                listed(self.schemas.versions(&permit.name).filter(|it| it.deleted).map(|it| it.version))
                    .map(|it| format!("deletes these versions for good: {it}")),
                "the subject has no soft-deleted version; delete it softly first",
            ),
            Action::ConfigureApprovals => Ok(self.policy().changes_to(&permit.policy.clone().unwrap_or_default())),
        }
    }
}

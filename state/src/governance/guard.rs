//! Which losses need a permit, which permit covers each, and spending it in the entry that acts.

use std::collections::BTreeSet;

use sakia_kernels::break_glass::{PermitStatus, select_break_glass_candidate};

use super::refused;
use crate::draft::Halt;
use crate::loss::Loss;
use crate::proto::governance_fact::Kind;
use crate::proto::permit::Action;
use crate::proto::{Permit, ProposalRecord, ProposalStep, Refusal};
use crate::settings::{Overrides, Scope};
use crate::{Draft, State, Topic, TopicSettings};

impl TopicSettings {
    /// Whether a record could go sooner under these. Each setting counts by itself, even while the cleanup policy makes
    /// no use of it, or an approver would be shown only the last and most harmless of several steps.
    fn keeps_less_than(&self, other: &TopicSettings) -> bool {
        let kept = |it: &TopicSettings| {
            [
                (!it.delete).into(),
                (!it.compact).into(),
                it.retention_ms.unwrap_or(i64::MAX),
                it.retention_bytes.unwrap_or(i64::MAX),
                it.delete_retention_ms,
                it.min_compaction_lag_ms,
                it.max_compaction_lag_ms,
                it.segment_bytes,
                it.segment_ms,
            ]
        };
        // Another codec may take more bytes, and the records that are not due begin to count once all are.
        let counts_more = self.compression != other.compression || (other.scheduled && !self.scheduled);
        kept(self).into_iter().zip(kept(other)).any(|(own, others)| own < others)
            || self.min_cleanable_dirty_ratio < other.min_cleanable_dirty_ratio
            || (self.retention_bytes.is_some() && counts_more)
    }

    fn keeps_for_ever(&self) -> bool {
        !self.compact && (!self.delete || self.retention_ms.or(self.retention_bytes).is_none())
    }
}

impl State {
    pub(super) fn guarded_topics(&self) -> impl Iterator<Item = &Topic> {
        let undeleted = self.undeletes().filter_map(|undelete| self.topic(undelete.topic_id()));
        self.topics().chain(undeleted).filter(|topic| self.policy().guards(&topic.name))
    }

    /// Those that only a grace period keeps from losing records.
    pub(super) fn guarded_in_grace(&self) -> impl Iterator<Item = &Topic> {
        self.guarded_topics().filter(|it| self.is_in_grace(it.id, self.time_ms) && !it.settings.keeps_for_ever())
    }

    /// Whether one set of the cluster's settings keeps less than another, of a guarded topic or of a later one.
    fn defaults_keep_less(&self, these: &Overrides, those: &Overrides) -> bool {
        let none = Overrides::new();
        let kinds: BTreeSet<&Overrides> = self.guarded_topics().map(|topic| &topic.overrides).chain([&none]).collect();
        kinds.into_iter().any(|own| TopicSettings::read(own, these).keeps_less_than(&TopicSettings::read(own, those)))
    }

    /// Whether a topic keeps less with these settings than with `those`. Even a longer retention ends a grace period.
    fn topic_keeps_less(&self, topic: &Topic, these: &Overrides, those: &Overrides) -> bool {
        let [new, other] = [these, those].map(|own| TopicSettings::read(own, self.cluster_overrides()));
        let ends_grace =
            |it: TopicSettings| self.change_ends_grace(topic.id, topic.settings, it) && !it.keeps_for_ever();
        new.keeps_less_than(&other) || (ends_grace(new) && !ends_grace(other))
    }

    /// The action and target of the permit that a loss needs, if it needs one.
    fn permit_for(&self, loss: Loss<'_>) -> Option<Permit> {
        let policy = Some(self.policy()).filter(|policy| policy.is_in_force())?;
        let guarded = |id| self.topic(id).filter(|topic| policy.guards(&topic.name));
        let of_topic = |action, topic: &Topic| Permit { id: topic.id.0, ..Permit::of(action, &topic.name) };
        match loss {
            Loss::Topic(id) => Some(of_topic(Action::DeleteTopic, guarded(id)?)),
            Loss::Records(partition, _) => Some(of_topic(Action::DeleteRecords, guarded(partition.topic)?)),
            Loss::TopicSettings(id, settings) => (guarded(id))
                .filter(|topic| self.topic_keeps_less(topic, settings, &topic.overrides))
                .map(|topic| of_topic(Action::ConfigureTopic, topic)),
            Loss::ClusterSettings(settings) => (self.defaults_keep_less(settings, self.cluster_overrides()))
                .then(|| Permit::of(Action::ConfigureCluster, "")),
            // What these keep may be all that is left of a guarded topic.
            Loss::History(_) => Some(Permit::of(Action::ShortenHistory, "")),
            Loss::Hold => Some(Permit::of(Action::ReleaseHold, "")),
            Loss::Pin(name) => Some(Permit::of(Action::ReleasePin, name)),
            Loss::Cuts(name) => (self.cuts_named(name).filter(|cut| cut.pin).flat_map(|cut| &cut.topics))
                .any(|topic| policy.guards(&topic.name))
                .then(|| Permit { id: name.epoch, ..Permit::of(Action::DeleteCut, &name.name) }),
            Loss::Grace => self.guarded_in_grace().next().map(|_| Permit::of(Action::EndGrace, "")),
            // By default a subject's name begins with its topic's.
            Loss::Subject(subject) => policy.guards(subject).then(|| Permit::of(Action::PurgeSchema, subject)),
            Loss::Freeze(freeze) => {
                let scope = freeze.scope();
                let overlaps =
                    policy.guards(&scope.name) || policy.prefixes.iter().any(|it| scope.is_prefix && scope.covers(it));
                let permit = Permit::of(Action::ClearFreeze, &scope.name);
                overlaps.then_some(Permit { id: freeze.slot, is_prefix: scope.is_prefix, ..permit })
            }
            Loss::Policy(_) => Some(Permit::of(Action::ConfigureApprovals, "")),
        }
    }

    /// Whether a loss stays within the terms of a permit for its action and target.
    fn is_within(&self, loss: Loss<'_>, permit: &Permit) -> bool {
        let cluster = self.cluster_overrides();
        match loss {
            Loss::Records(partition, start) => permit.offsets.get(&partition.index).is_some_and(|most| start <= *most),
            Loss::TopicSettings(id, settings) => self.topic(id).is_some_and(|topic| {
                let permitted = Scope::Topic.changed(&topic.overrides, cluster, false, &permit.changes);
                permitted.is_ok_and(|permitted| !self.topic_keeps_less(topic, settings, &permitted))
            }),
            Loss::ClusterSettings(settings) => (Scope::Cluster.changed(cluster, cluster, false, &permit.changes))
                .is_ok_and(|permitted| !self.defaults_keep_less(settings, &permitted)),
            Loss::History(window_ms) => window_ms >= permit.window_ms,
            Loss::Policy(policy) => permit.policy.as_ref() == Some(policy),
            Loss::Topic(_)
            | Loss::Hold
            | Loss::Cuts(_)
            | Loss::Pin(_)
            | Loss::Grace
            | Loss::Subject(_)
            | Loss::Freeze(_) => true,
        }
    }

    /// What a loss must spend, or `None` if it needs no permit.
    fn find_permit(&self, loss: Loss<'_>, now_ms: i64) -> Result<Option<ProposalStep>, Refusal> {
        let Some(needed) = self.permit_for(loss) else { return Ok(None) };
        let part = if let Loss::Records(partition, _) = loss { partition.index } else { 0 };
        let is_for_it = |it: &&Permit| {
            (it.action, it.id, it.is_prefix, &it.name) == (needed.action, needed.id, needed.is_prefix, &needed.name)
        };
        let status = |record: &ProposalRecord| record.status_of(part, self.policy(), now_ms);
        let holds =
            |record: &ProposalRecord| record.permit().is_some_and(|it| self.effects(it).as_ref() == Ok(&it.effects));
        let covers = |record: &ProposalRecord| record.permit().is_some_and(|permit| self.is_within(loss, permit));
        let near: Vec<&ProposalRecord> =
            self.proposals().filter(|it| it.permit().filter(is_for_it).is_some()).collect();
        let expiry = |at: usize| {
            (status(near[at]) == PermitStatus::Approved && holds(near[at]) && covers(near[at]))
                .then_some(near[at].expires_ms)
        };
        if let Some(at) = select_break_glass_candidate(near.len(), expiry) {
            return Ok(Some(ProposalStep { id: near[at].id(), signature: None, part }));
        }
        let newest = near.into_iter().max_by_key(|record| record.expires_ms);
        let why = newest.map(|record| {
            let why = match status(record) {
                PermitStatus::Approved | PermitStatus::Pending if !holds(record) => {
                    "would now do other things than it says"
                }
                PermitStatus::Approved | PermitStatus::Pending if !covers(record) => "permits less than this",
                PermitStatus::Approved | PermitStatus::Pending => "is not approved yet",
                PermitStatus::Spent => "has been spent",
                PermitStatus::Withdrawn => "was withdrawn",
                PermitStatus::Expired => "has expired",
            };
            format!(", and {:08x} {why}", record.id())
        });
        let (action, target, why) = (needed.action_name(), needed.target(), why.unwrap_or_default());
        let remedy = format!("see: sakia approval propose {action} --help");
        Err(refused(format!("{action} on {target} is guarded: it needs an approved proposal{why}; {remedy}")))
    }

    /// A fork's pin is released in a floor, where no sequencer decides. So the command asks this first, and the permit is
    /// spent when the journal hears of the release.
    pub fn check_pin_release(&self, name: &str, now_ms: i64) -> Result<(), Refusal> {
        self.find_permit(Loss::Pin(name), now_ms).map(drop)
    }
}

impl Draft {
    /// Refuses a guarded loss unless a permit covers it. Says whether it has spent one.
    ///
    /// If the command is refused after all, the spending is undone with its other facts.
    pub(crate) fn spend_permit(&mut self, loss: Loss<'_>) -> Result<bool, Halt> {
        let Some(step) = self.state.find_permit(loss, self.state.time_ms)? else { return Ok(false) };
        self.record_governance(Kind::Spent(step))?;
        Ok(true)
    }
}

//! Which topics are frozen, and the gate that keeps every fact from changing their records.

use std::fmt;
use std::sync::Arc;

use sakia_kernels::freeze::{FreezeScope, LogChange, freeze_refuses, freeze_scope_decision};

use super::{Governance, check_reason, invalid, refused};
use crate::draft::{DONE, Decision};
use crate::limits::Usage;
use crate::loss::Loss;
use crate::proto::governance_fact::Kind;
use crate::proto::{
    CutDefinition, Freeze, Frozen, ImportFact, Refusal, Signature, TopicScope, fact, import_fact, outcome,
};
use crate::{Draft, Extent, OffsetRange, PartitionId, State, TopicId, check_topic_name};

const FREEZES_MAX: usize = 10_000;

impl TopicScope {
    pub fn covers(&self, topic: &str) -> bool {
        if self.is_prefix { topic.starts_with(&self.name) } else { topic == self.name }
    }

    /// A scope that no topic could be in would protect nothing, and nobody would know.
    pub(super) fn check(&self) -> Result<(), Refusal> {
        match self.is_prefix {
            true if self.name.bytes().all(|byte| byte == b'.') && self.name.len() < 3 => Ok(()),
            true => check_topic_name(&self.name)
                .map_err(|it| invalid(format!("no topic can have that prefix: {}", it.message))),
            false => check_topic_name(&self.name),
        }
    }
}

/// No topic has a `*` in its name.
impl fmt::Display for TopicScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.is_prefix { "*" } else { "" })
    }
}

impl Freeze {
    pub fn scope(&self) -> &TopicScope {
        static NONE: TopicScope = TopicScope { name: String::new(), is_prefix: false };
        self.scope.as_ref().unwrap_or(&NONE)
    }
}

impl Governance {
    fn freeze_count(&self) -> usize {
        self.frozen_topics.len() + self.frozen_prefixes.len()
    }

    pub(super) fn freeze_usage(&self) -> Usage {
        Usage::new("freezes", self.freeze_count(), FREEZES_MAX)
    }
}

impl State {
    /// Those of prefixes, and then those of single topics.
    pub fn freezes(&self) -> impl Iterator<Item = &Freeze> + Send {
        self.governance.frozen_prefixes.values().chain(self.governance.frozen_topics.values()).map(Arc::as_ref)
    }

    /// The freeze of this very scope.
    pub fn freeze(&self, scope: &TopicScope) -> Option<&Freeze> {
        let Governance { frozen_topics, frozen_prefixes, .. } = &self.governance;
        if scope.is_prefix { frozen_prefixes } else { frozen_topics }.get(&scope.name).map(Arc::as_ref)
    }

    /// The freeze that applies to a topic.
    pub fn freeze_of(&self, topic: TopicId) -> Option<&Freeze> {
        if self.governance.freeze_count() == 0 {
            return None;
        }
        self.freeze_of_name(&self.topic(topic)?.name)
    }

    fn freeze_of_name(&self, name: &str) -> Option<&Freeze> {
        let Governance { frozen_topics, frozen_prefixes, .. } = &self.governance;
        let of_prefix = |len| frozen_prefixes.get(name.get(..len)?);
        match freeze_scope_decision(frozen_topics.contains_key(name), name.len(), |len| of_prefix(len).is_some())? {
            FreezeScope::Literal => frozen_topics.get(name),
            FreezeScope::Prefix(len) => of_prefix(len),
        }
        .map(Arc::as_ref)
    }

    pub fn check_unfrozen(&self, topic: TopicId) -> Result<(), Refusal> {
        self.freeze_of(topic).map_or(Ok(()), |freeze| Err(frozen(self.topic_name(topic.0), freeze)))
    }

    pub(crate) fn check_name_unfrozen(&self, name: &str) -> Result<(), Refusal> {
        self.freeze_of_name(name).map_or(Ok(()), |freeze| Err(frozen(name, freeze)))
    }

    /// Every fact passes this, so a command that forgets to ask is refused all the same. A new kind of fact must say here
    /// what it does to the logs.
    pub(crate) fn check_freezes(&self, fact: &fact::Kind) -> Result<(), Refusal> {
        use fact::Kind::*;
        if self.governance.freeze_count() == 0 {
            return Ok(());
        }
        let check = |partition: PartitionId, markers, after: &dyn Fn(OffsetRange) -> Option<OffsetRange>| {
            let Some(log) = self.log(partition) else { return Ok(()) };
            let before = OffsetRange { base: log.start(), end: log.end() };
            let change = LogChange { before: before.into(), after: after(before).map(Into::into), markers };
            if freeze_refuses(change) { self.check_unfrozen(partition.topic) } else { Ok(()) }
        };
        match fact {
            Appended(appended) => appended.runs.iter().try_for_each(|run| {
                let after = |log: OffsetRange| Some(OffsetRange::new(log.base.0, run.base_offset + run.count));
                check(PartitionId::new(run.topic, run.partition), 0, &after)
            }),
            Trimmed(trim) => check(trim.partition.into(), 0, &|log| Some(OffsetRange::new(trim.log_start, log.end.0))),
            TopicDeleted(deleted) => check(PartitionId::new(deleted.topic, 0), 0, &|_| None),
            Imported(ImportFact { kind: Some(import_fact::Kind::Part(part)) }) => {
                let extent = part.extent.and_then(|extent| Extent::try_from(extent).ok());
                let is_marker = extent.as_ref().is_some_and(|extent| extent.stored().is_none());
                let end = extent.map_or(part.base_offset, |extent| extent.offsets.end.0);
                check(part.partition.into(), is_marker.into(), &|_| Some(OffsetRange::new(part.log_start, end)))
            }
            // Markers are no records. A replacement drops records only if it is compacted, which `keeps_all` stops.
            TransactionEnded(_) | Tiering(_) => Ok(()),
            TookOver(_)
            | Joined(_)
            | Draining(_)
            | Departed(_)
            | Settled(_)
            | HistorySet(_)
            | ReaderRaised(_)
            | TopicCreated(_)
            | TopicGrown(_)
            | TopicConfigured(_)
            | ProducerRegistered(_)
            | ProducersExpired(_)
            | TransactionBound(_)
            | TransactionExtended(_)
            | TransactionsExpired(_)
            | Group(_)
            | Compacted(_)
            | Audited(_)
            | AuditCopied(_)
            | QuotaSet(_)
            | Security(_)
            | ClockSet(_)
            | ClusterConfigured(_)
            | GroupConfigured(_)
            | TopicReassigned(_)
            | BatchesSkipped(_)
            | WalMoved(_)
            | Imported(_)
            | Schema(_)
            | Share(_)
            | Cut(_)
            | Undelete(_)
            | Fork(_)
            | Token(_)
            | Governance(_) => Ok(()),
        }
    }
}

/// The reason is left out: it is not for every producer to read.
fn frozen(topic: &str, freeze: &Freeze) -> Refusal {
    refused(format!("topic {topic} is frozen, by the freeze of {}; see: sakia freeze list", freeze.scope()))
}

impl Draft {
    pub(super) fn freeze(&mut self, wanted: &Freeze, signature: Option<Signature>) -> Decision {
        let scope = wanted.scope();
        scope.check()?;
        check_reason(&wanted.reason)?;
        if !scope.is_prefix && self.state.topic_named(&scope.name).is_none() {
            return Err(invalid(format!("there is no topic {}; --prefix covers later topics too", scope.name)).into());
        }
        let present = self.state.freeze(scope).cloned();
        if present.is_none() && self.state.governance.freeze_count() >= FREEZES_MAX {
            return Err(refused(format!("a cluster has at most {FREEZES_MAX} freezes; a prefix takes only one")).into());
        }
        let set = match present.clone() {
            None => {
                let principal = self.authored.as_ref().map(|it| it.principal.clone()).unwrap_or_default();
                Some(Freeze {
                    slot: self.state.slot.0,
                    wall_ms: self.now.wall_ms,
                    principal,
                    signature,
                    ..wanted.clone()
                })
            }
            // A freeze stands as it was set. Only a signature can be added.
            Some(present) if present.signature.is_some() || signature.is_none() => None,
            Some(present) if present.reason == wanted.reason => Some(Freeze { signature, ..present }),
            Some(_) => {
                return Err(invalid(format!("{scope} is frozen already; to sign that, give the same reason")).into());
            }
        };
        set.into_iter().try_for_each(|freeze| self.record_governance(Kind::Frozen(freeze)))?;
        let names =
            self.state.topics_with_prefix(&scope.name).map(|topic| &*topic.name).take_while(|name| scope.covers(name));
        let covered = CutDefinition { topics: names.map(Into::into).collect(), ..CutDefinition::default() };
        let topics = if covered.topics.is_empty() { Vec::new() } else { self.state.as_cut(&covered).topics };
        let freeze = self.state.freeze(scope).cloned();
        Ok(outcome::Kind::Frozen(Frozen { freeze, topics, existed: present.is_some() }))
    }

    /// It names the freeze's slot, so it clears no later one, however often it is sent.
    pub(super) fn clear_freeze(&mut self, wanted: &Freeze, signature: Option<Signature>) -> Decision {
        let Some(freeze) = self.state.freeze(wanted.scope()).filter(|it| it.slot == wanted.slot).cloned() else {
            return DONE;
        };
        let has_permit = self.spend_permit(Loss::Freeze(&freeze))?;
        // With no approvers left, nobody could sign.
        if freeze.signature.is_some() && signature.is_none() && !has_permit && self.state.policy().is_in_force() {
            let scope = freeze.scope();
            return Err(
                refused(format!("the freeze of {scope} is signed, so clearing it needs an approver's --key")).into()
            );
        }
        let cleared = Freeze { scope: freeze.scope, slot: self.state.slot.0, signature, ..Freeze::default() };
        self.record_governance(Kind::Cleared(cleared))?;
        DONE
    }
}

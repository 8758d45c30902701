//! The whole state, and the one place where facts change it.

use imbl::Vector;

use crate::Slot;
use crate::audit::Audit;
use crate::compaction::Compaction;
use crate::groups::Groups;
use crate::logs::Logs;
use crate::members::Members;
use crate::producers::Producers;
use crate::proto::{Fact, Process, fact};
use crate::quotas::Quotas;
use crate::security::Security;
use crate::tiering::Tiering;
use crate::topics::Topics;
use crate::transactions::Transactions;

/// The newest format that this release reads, and the one that it writes.
pub const FORMAT_VERSION: u32 = 1;

/// The cluster after some entry of its journal.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    pub(crate) slot: Slot,
    pub(crate) time_ms: i64,
    pub(crate) reader_version: u32,
    pub(crate) history_ms: i64,
    pub(crate) sequencer: Option<Process>,
    pub(crate) takeovers: Vector<Slot>,
    pub(crate) leader_epoch: i32,
    pub(crate) members: Members,
    pub(crate) audit: Audit,
    pub(crate) quotas: Quotas,
    pub(crate) topics: Topics,
    pub(crate) logs: Logs,
    pub(crate) producers: Producers,
    pub(crate) transactions: Transactions,
    pub(crate) groups: Groups,
    pub(crate) tiering: Tiering,
    pub(crate) compaction: Compaction,
    pub(crate) security: Security,
}

/// A fact or record that does not fit the state. The journal is damaged, or from a newer release.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ApplyError(pub(crate) String);

impl ApplyError {
    pub(crate) fn missing(what: impl std::fmt::Debug) -> Self {
        ApplyError(format!("{what:?} is named but does not exist"))
    }

    pub(crate) fn unknown_kind() -> Self {
        ApplyError("it holds something that this release does not know; upgrade Sakia".into())
    }
}

impl State {
    /// The last entry that this state holds; 0 before the first.
    pub fn slot(&self) -> Slot {
        self.slot
    }

    /// The time of that entry.
    pub fn time_ms(&self) -> i64 {
        self.time_ms
    }

    /// The oldest format version whose readers understand this cluster.
    pub fn reader_version(&self) -> u32 {
        self.reader_version.max(1)
    }

    pub fn history_ms(&self) -> i64 {
        self.history_ms
    }

    /// The process that wrote the newest takeover entry, unless it has left since.
    pub fn sequencer(&self) -> Option<&Process> {
        self.sequencer.as_ref()
    }

    pub fn is_sequencer(&self, nonce: u64) -> bool {
        self.sequencer().is_some_and(|sequencer| sequencer.nonce == nonce)
    }

    /// The slot of the newest takeover entry.
    pub fn epoch(&self) -> Slot {
        self.takeovers.last().copied().unwrap_or_default()
    }

    /// The slot of every takeover entry, oldest first.
    pub fn takeovers(&self) -> impl Iterator<Item = Slot> {
        self.takeovers.iter().copied()
    }

    /// The leader epoch of every partition (R11).
    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }

    /// The state after the next entry.
    pub fn apply(&self, time_ms: i64, facts: &[Fact]) -> Result<State, ApplyError> {
        let mut next = self.successor(time_ms);
        for fact in facts {
            next.apply_fact(fact.kind.as_ref().ok_or_else(ApplyError::unknown_kind)?)?;
        }
        Ok(next)
    }

    pub(crate) fn successor(&self, time_ms: i64) -> State {
        State { slot: self.slot.next(), time_ms: time_ms.max(self.time_ms), ..self.clone() }
    }

    pub(crate) fn apply_fact(&mut self, fact: &fact::Kind) -> Result<(), ApplyError> {
        use fact::Kind;
        match fact {
            Kind::TookOver(process) => {
                self.sequencer = Some(process.clone());
                self.takeovers.push_back(self.slot);
            }
            Kind::Joined(joined) => self.apply_joined(joined)?,
            Kind::Draining(drain) => self.apply_draining(drain)?,
            Kind::Departed(depart) => self.apply_departed(depart)?,
            Kind::Settled(settled) => self.apply_settled(settled)?,
            Kind::HistorySet(history) => self.history_ms = history.window_ms,
            Kind::ReaderRaised(raised) => self.reader_version = raised.reader_version,
            Kind::Audited(event) => self.audit.push(event.clone())?,
            Kind::AuditCopied(tip) => self.audit.advance(tip)?,
            Kind::QuotaSet(quota) => self.quotas.set(quota),
            Kind::TopicCreated(record) => self.topics.insert(record)?,
            Kind::TopicDeleted(deleted) => self.apply_topic_deleted(deleted)?,
            Kind::TopicGrown(grown) => self.topics.apply_grown(grown)?,
            Kind::TopicConfigured(configured) => self.topics.apply_configured(configured)?,
            Kind::Appended(appended) => self.apply_appended(appended)?,
            Kind::Trimmed(trim) => self.apply_trimmed(trim)?,
            Kind::ProducerRegistered(registered) => self.producers.register(registered.producer_id, self.time_ms),
            Kind::ProducersExpired(expired) => self.producers.expire(&expired.producer_ids),
            Kind::TransactionBound(bound) => self.apply_bound(bound),
            Kind::TransactionExtended(extended) => self.apply_extended(extended)?,
            Kind::TransactionEnded(ended) => self.apply_ended(ended)?,
            Kind::TransactionsExpired(expired) => self.transactions.expire(&expired.producer_ids),
            Kind::Group(fact) => self.apply_group(fact)?,
            Kind::Tiering(fact) => self.apply_tiering(fact)?,
            Kind::Compacted(compacted) => self.compaction.insert(*compacted),
            Kind::Security(fact) => self.security.apply(fact)?,
        }
        Ok(())
    }
}

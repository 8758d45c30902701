//! What a subject must say of its part of the state, its facts and its checkpoint records.
//!
//! The lists in `proto/cluster.proto` are dispatched to these traits by generated code, so a fact or a record that
//! lacks an answer does not compile. [`Decide`](crate::draft::Decide) is the same for commands.

use std::collections::BTreeMap;

use crate::format::Needs;
use crate::proto::{AuditEvent, LogRecord, TopicRecord, record};
use crate::{LeaderEpoch, Slot, State, TopicId};

/// One part of the state.
pub(crate) trait Subject {
    /// All of the part, for a checkpoint.
    fn records(state: &State) -> impl Iterator<Item = record::Kind> + Send;

    /// Drops what the part holds of a topic that is being deleted.
    fn forget_topic(&mut self, topic: TopicId);
}

/// A fact's events in the audit trail, short of who and when; `None` for a fact that no administrator causes. It is
/// given the state before the fact, and whether its author called the command routine.
pub(crate) type Describe<Fact> = Option<fn(&Fact, &State, bool) -> Vec<AuditEvent>>;

/// A fact.
pub(crate) trait Apply: Sized {
    const AUDIT: Describe<Self>;

    /// Only records, and in the same way in every release (R2).
    fn apply(&self, state: &mut State) -> Result<(), ApplyError>;

    /// For a fact that holds names, such as those of settings, whose format the schema cannot tell.
    fn values_need(&self) -> Needs {
        Needs::FIRST
    }

    fn audit(&self, before: &State, routine: bool) -> Vec<AuditEvent> {
        Self::AUDIT.map_or_else(Vec::new, |describe| describe(self, before, routine))
    }
}

/// What a restored copy of the cluster gets of a checkpoint record.
pub(crate) enum InCopy<Record> {
    Kept,
    /// It names a process or an object of the source, or the [`Founding`] brings its own.
    Dropped,
    /// The function is also given the source's state.
    Changed(fn(Record, &State, &Founding) -> Option<Record>),
}

/// A checkpoint record.
pub(crate) trait Restore: Sized {
    const IN_COPY: InCopy<Self>;

    /// Adds the record to a state that holds the records before it.
    fn restore(self, state: &mut State) -> Result<(), ApplyError>;

    fn in_copy(self, source: &State, founding: &Founding) -> Option<Self> {
        match Self::IN_COPY {
            InCopy::Kept => Some(self),
            InCopy::Dropped => None,
            InCopy::Changed(change) => change(self, source, founding),
        }
    }
}

/// Where a copy begins. Its topics and logs take the place of the source's.
#[derive(Debug, Clone, Default)]
pub struct Founding {
    pub slot: Slot,
    pub time_ms: i64,
    /// When the copy is made.
    pub now_ms: i64,
    /// No batch in the logs has a higher one.
    pub leader_epoch: LeaderEpoch,
    /// The cluster's, if they are not to be the source's.
    pub settings: Option<BTreeMap<String, String>>,
    pub topics: Vec<TopicRecord>,
    pub logs: Vec<LogRecord>,
    /// It is a fork: it keeps the source's logs, with their extents in the source's objects.
    pub shares_logs: bool,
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

//! The next entry while it is being decided.

use std::sync::Arc;

use crate::format::Format;
use crate::limits::Caps;
use crate::proto::{
    AuditEvent, Code, Command, Done, Fact, Outcome, Refusal, command, each_command, each_fact, fact, outcome,
};
use crate::subject::Apply;
use crate::{ApplyError, Now, State};

/// Decides commands one after another. Each sees what those before it decided; nobody else does until it is stored.
#[derive(Debug)]
pub struct Draft {
    /// The state before the entry.
    base: State,
    pub(crate) state: State,
    pub(crate) now: Now,
    facts: Vec<Fact>,
    pub(crate) caps: Caps,
    /// So many of the first facts are not worth an entry by themselves.
    pub(crate) incidental_facts: usize,
    /// Where the record bytes of the command being decided lie in the entry, if they ride in it.
    pub(crate) inline_position: u64,
    /// Present while a command that came with its author is being decided.
    pub(crate) authored: Option<Authored>,
    pub(crate) timed_out: Vec<TimedOut>,
}

/// A transaction that an entry aborts for its time-out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TimedOut {
    pub id: Arc<str>,
    pub timeout_ms: i32,
    pub open_ms: i64,
    pub waited_ms: i64,
}

#[derive(Debug)]
pub(crate) struct Authored {
    pub principal: String,
    pub routine: bool,
    /// What the command's facts say in the audit trail.
    pub changes: Vec<AuditEvent>,
}

/// A command.
pub(crate) trait Decide {
    /// An administrative command is refused unless it comes with its author, by [`command::Kind::by`].
    const IS_ADMINISTRATIVE: fn(&Self) -> bool;

    /// Changes the state only by [`Draft::record`]. After a refusal, what it recorded is undone.
    fn decide(&self, draft: &mut Draft) -> Decision;

    fn is_administrative(&self) -> bool {
        Self::IS_ADMINISTRATIVE(self)
    }
}

/// Why a decision ended early.
#[derive(Debug)]
pub(crate) enum Halt {
    Refused(Refusal),
    /// The decision made a fact that does not apply: a bug, after which the draft must be thrown away.
    Broken(ApplyError),
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Halt::Refused(refusal)
    }
}

impl From<ApplyError> for Halt {
    fn from(error: ApplyError) -> Self {
        Halt::Broken(error)
    }
}

/// For facts that are recorded outside any command, where there is nobody to refuse.
impl From<Halt> for ApplyError {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Refused(refusal) => ApplyError(refusal.message),
            Halt::Broken(error) => error,
        }
    }
}

pub(crate) type Decision = Result<outcome::Kind, Halt>;

pub(crate) const DONE: Decision = Ok(outcome::Kind::Done(Done {}));

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Refusal { code: code.into(), message: message.into() }
    }

    /// The refusal of a command, or of an outcome, that this release does not know.
    pub fn unsupported() -> Self {
        Refusal::new(Code::UnsupportedVersion, "the brokers of this cluster do not all support this request")
    }
}

impl Outcome {
    pub fn into_result(self) -> Result<outcome::Kind, Refusal> {
        match self.kind {
            Some(outcome::Kind::Refused(refusal)) => Err(refusal),
            Some(kind) => Ok(kind),
            None => Err(Refusal::unsupported()),
        }
    }
}

impl command::Kind {
    /// Whether it needs its author, whom the audit trail names.
    pub fn is_administrative(&self) -> bool {
        each_command!(self, |command| command.is_administrative())
    }
}

impl From<command::Kind> for Command {
    fn from(kind: command::Kind) -> Self {
        Command { kind: Some(kind) }
    }
}

impl Draft {
    /// As [`Draft::at`], at a time of the cluster and with the offset that was recorded last.
    pub fn new(state: &State, cluster_ms: i64) -> Self {
        Draft::at(state, state.moment(cluster_ms))
    }

    /// Starts the entry after `state`. Its time is `now`, unless that would run backwards.
    pub fn at(state: &State, now: Now) -> Self {
        Draft {
            base: state.clone(),
            state: state.successor(now.cluster_ms),
            now: Now { cluster_ms: now.cluster_ms.max(state.time_ms), ..now },
            facts: Vec::new(),
            caps: Caps::FULL,
            incidental_facts: 0,
            inline_position: 0,
            authored: None,
            timed_out: Vec::new(),
        }
    }

    /// Decides under other limits than [`Caps::FULL`].
    pub fn within(self, caps: Caps) -> Self {
        Draft { caps, ..self }
    }

    /// The state before the entry.
    pub(crate) fn base(&self) -> &State {
        &self.base
    }

    /// The limits in force.
    pub(crate) fn caps(&self) -> Caps {
        self.caps.in_force(&self.state)
    }

    /// Nothing has been decided that changes the cluster.
    pub fn is_empty(&self) -> bool {
        self.facts.len() == self.incidental_facts
    }

    /// The state after the entry, and the entry's facts.
    pub fn finish(self) -> (State, Vec<Fact>) {
        (self.state, self.facts)
    }

    /// Decides one command. After an error the draft must be thrown away.
    pub fn decide(&mut self, command: &Command) -> Result<Outcome, ApplyError> {
        let facts_before = self.facts.len();
        let kind = match self.dispatch(command) {
            Ok(kind) => kind,
            Err(Halt::Broken(error)) => return Err(error),
            Err(Halt::Refused(refusal)) => {
                // Few refusals come after a fact, so a replay costs less than a copy of the state for each command.
                if self.facts.len() > facts_before {
                    self.facts.truncate(facts_before);
                    self.state = self.base.apply(self.state.time_ms, &self.facts)?;
                }
                outcome::Kind::Refused(refusal)
            }
        };
        Ok(Outcome { kind: Some(kind) })
    }

    pub(crate) fn dispatch(&mut self, command: &Command) -> Decision {
        command.needs().check(self.state.format())?;
        let kind = command.kind.as_ref().ok_or_else(Refusal::unsupported)?;
        if self.authored.is_none() && kind.is_administrative() {
            return Err(Refusal::new(Code::InvalidRequest, "an administrative command needs its author").into());
        }
        let outcome = each_command!(kind, |command| command.decide(self))?;
        // It will be recorded too.
        outcome.needs().check(self.state.format())?;
        Ok(outcome)
    }

    /// The only way in which a decision changes the state. So a draft always equals a replay of its facts, holds none
    /// that is newer than the cluster's format (R2), changes no frozen topic, and misses no author's change in the audit trail.
    pub(crate) fn record(&mut self, kind: fact::Kind) -> Result<(), Halt> {
        self.state.check_freezes(&kind)?;
        self.record_in_copy(kind)
    }

    /// For a state that is only read, or becomes another cluster's. No freeze keeps anything from being left out there.
    pub(crate) fn record_in_copy(&mut self, kind: fact::Kind) -> Result<(), Halt> {
        kind.needs().max(each_fact!(&kind, |fact| fact.values_need())).check(self.state.format())?;
        if let Some(Authored { routine, changes, .. }) = &mut self.authored {
            changes.extend(each_fact!(&kind, |fact| fact.audit(&self.state, *routine)));
        }
        each_fact!(&kind, |fact| fact.apply(&mut self.state))?;
        self.facts.push(Fact { kind: Some(kind) });
        Ok(())
    }
}

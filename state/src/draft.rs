//! The next entry while it is being decided.

use crate::proto::{Code, Command, Done, Fact, Outcome, Process, Refusal, SetHistory, command, fact, outcome};
use crate::{ApplyError, State};

/// Decides commands one after another. Each sees what those before it decided; nobody else does until it is stored.
#[derive(Debug)]
pub struct Draft {
    pub(crate) state: State,
    pub(crate) facts: Vec<Fact>,
}

/// Why a decision ended early.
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

impl From<command::Kind> for Command {
    fn from(kind: command::Kind) -> Self {
        Command { kind: Some(kind) }
    }
}

impl Draft {
    /// Starts the entry after `state`. Its time is `now_ms`, unless that would run backwards.
    pub fn new(state: &State, now_ms: i64) -> Self {
        Draft { state: state.successor(now_ms), facts: Vec::new() }
    }

    /// Starts a takeover entry, which carries no commands.
    pub fn takeover(state: &State, now_ms: i64, process: Process) -> Result<Self, ApplyError> {
        let mut draft = Draft::new(state, now_ms);
        draft.record(fact::Kind::TookOver(process))?;
        Ok(draft)
    }

    /// Nothing has been decided that changes the cluster.
    pub fn is_empty(&self) -> bool {
        self.facts.is_empty()
    }

    /// The state after the entry, and the entry's facts.
    pub fn finish(self) -> (State, Vec<Fact>) {
        (self.state, self.facts)
    }

    /// Decides one command. After an error the draft must be thrown away.
    pub fn decide(&mut self, command: &Command) -> Result<Outcome, ApplyError> {
        self.decide_at(command, 0)
    }

    /// `inline_position` is where the command's record bytes lie in the entry, if they ride in it.
    pub(crate) fn decide_at(&mut self, command: &Command, inline_position: u64) -> Result<Outcome, ApplyError> {
        use command::Kind;
        let decision = match &command.kind {
            Some(Kind::Join(member)) => self.join(member),
            Some(Kind::Drain(drain)) => self.drain(drain),
            Some(Kind::Depart(depart)) => self.depart(depart),
            Some(Kind::SetHistory(history)) => self.set_history(history),
            Some(Kind::Audit(command)) => self.decide_audit(command),
            Some(Kind::AlterQuota(alter)) => self.alter_quota(alter),
            Some(Kind::CreateTopic(create)) => self.create_topic(create),
            Some(Kind::DeleteTopic(delete)) => self.delete_topic(delete),
            Some(Kind::GrowTopic(grow)) => self.grow_topic(grow),
            Some(Kind::ConfigureTopic(configure)) => self.configure_topic(configure),
            Some(Kind::Append(append)) => self.append(append, inline_position),
            Some(Kind::Trim(trim)) => self.trim(trim),
            Some(Kind::RegisterProducer(_)) => self.register_producer(),
            Some(Kind::ExpireProducers(_)) => self.expire_producers(),
            Some(Kind::InitTransactions(init)) => self.init_transactions(init),
            Some(Kind::AddToTransaction(add)) => self.add_to_transaction(add),
            Some(Kind::EndTransaction(end)) => self.end_transaction(end),
            Some(Kind::ExpireTransactions(expire)) => self.expire_transactions(expire),
            Some(Kind::Group(command)) => self.decide_group(command),
            Some(Kind::Tiering(command)) => self.decide_tiering(command),
            Some(Kind::Compacted(compacted)) => self.compacted(compacted),
            Some(Kind::Security(command)) => self.decide_security(command),
            None => Err(Refusal::unsupported().into()),
        };
        match decision {
            Ok(kind) => Ok(Outcome { kind: Some(kind) }),
            Err(Halt::Refused(refusal)) => Ok(Outcome { kind: Some(outcome::Kind::Refused(refusal)) }),
            Err(Halt::Broken(error)) => Err(error),
        }
    }

    /// The only way in which a decision changes the state, so a draft always equals a replay of its facts.
    pub(crate) fn record(&mut self, fact: fact::Kind) -> Result<(), ApplyError> {
        self.state.apply_fact(&fact)?;
        self.facts.push(Fact { kind: Some(fact) });
        Ok(())
    }

    fn set_history(&mut self, history: &SetHistory) -> Decision {
        if history.window_ms <= 0 {
            return Err(Refusal::new(Code::InvalidConfig, "the history window must be longer than zero").into());
        }
        let present = self.state.history_ms;
        if history.window_ms > present || (history.may_shorten && history.window_ms < present) {
            self.record(fact::Kind::HistorySet(*history))?;
        }
        DONE
    }
}

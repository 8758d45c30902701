//! Each broker's commands are applied once and in its order, however often they are sent (R3).

use std::sync::Arc;

use sakia_kernels::command::{CommandId, Turn, command_turn};

use crate::proto::{Command, CommandDecided, Depart, Outcome, Submission, command, fact};
use crate::subject::{Apply, Describe};
use crate::{ApplyError, Draft, Membership, State};

impl Membership {
    /// The outcome of a command, from when it is decided until the process confirms it.
    pub fn outcome(&self, number: u64) -> Option<&Outcome> {
        self.outcomes.get(&number).map(Arc::as_ref)
    }
}

impl State {
    /// Where a submission stands in its broker's order.
    pub fn turn(&self, submission: &Submission) -> Turn {
        let member = self.member(submission.nonce);
        let last_applied = member.map(|member| CommandId { session: member.session.0, number: member.last_number });
        command_turn(last_applied, CommandId { session: submission.session, number: submission.number })
    }
}

impl Draft {
    /// Decides a submission if it is its broker's next, and keeps the outcome in the state for that broker to read.
    ///
    /// `inline_position` is where the caller will put the submission's record bytes in the entry.
    pub fn submit(&mut self, submission: &Submission, inline_position: u64) -> Result<Turn, ApplyError> {
        let turn = self.state.turn(submission);
        if turn != Turn::Next {
            return Ok(turn);
        }
        if let Some(Command { kind: Some(command::Kind::Append(append)) }) = &submission.command
            && self.state.is_fenced(append)
        {
            // Refusing this flush alone would let the process's later ones overtake it.
            self.decide(&command::Kind::Depart(Depart { nonce: submission.nonce, evicted: true }).into())?;
            return Ok(turn);
        }
        self.inline_position = inline_position;
        let outcome = self.decide(submission.command.as_ref().unwrap_or(&Default::default()))?;
        // The command may have ended the membership.
        if self.state.member(submission.nonce).is_some() {
            let Submission { nonce, number, confirmed, .. } = *submission;
            self.record(fact::Kind::Settled(CommandDecided { nonce, number, confirmed, outcome: Some(outcome) }))?;
        }
        Ok(turn)
    }
}

impl Apply for CommandDecided {
    const AUDIT: Describe<Self> = None;

    fn apply(&self, state: &mut State) -> Result<(), ApplyError> {
        let member = state.members.live.get_mut(&self.nonce).ok_or_else(|| ApplyError::missing(self.nonce))?;
        member.last_number = self.number;
        while let Some(&(oldest, _)) = member.outcomes.get_min().filter(|(number, _)| *number <= self.confirmed) {
            member.outcomes.remove(&oldest);
        }
        member.outcomes.insert(self.number, Arc::new(self.outcome.clone().unwrap_or_default()));
        Ok(())
    }
}

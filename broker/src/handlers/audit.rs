//! Putting a client's name to its commands, so that what they change goes into the audit trail.

use std::time::Duration;

use sakia_state::proto::{Actor, command};
use tokio::time::Instant;

use crate::api::Call;

const ROUTINE_WITHIN: Duration = Duration::from_secs(300);

impl Call {
    pub(crate) fn actor(&self) -> Actor {
        let (principal, host) = (self.principal().into(), self.client.host.clone());
        Actor { principal, host, client_id: self.client_id.to_string() }
    }

    /// Every command is administrative but a producer's own.
    pub(crate) fn attributed(&self, command: command::Kind) -> command::Kind {
        use command::Kind::*;
        match command {
            RegisterProducer(_) | InitTransactions(_) | AddToTransaction(_) | EndTransaction(_) => command,
            _ => command.by(self.actor()),
        }
    }

    /// For a commit from outside its group. A tool that resets offsets sends the very request that a consumer with
    /// partitions of its own choosing does, but only the consumer keeps on sending it.
    pub(crate) fn attributed_commit(&self, group_id: &str, command: command::Kind) -> command::Kind {
        if self.commits_routinely(group_id) { command.routinely_by(self.actor()) } else { command.by(self.actor()) }
    }

    /// Such a commit has succeeded. Only one that moved an offset, and so was recorded, begins a routine.
    pub(crate) fn note_outside_commit(&self, group_id: &str, moved: bool) {
        if moved || self.commits_routinely(group_id) {
            *self.client.usage.outside_commit.lock() = Some((group_id.into(), Instant::now()));
        }
    }

    fn commits_routinely(&self, group_id: &str) -> bool {
        let last = self.client.usage.outside_commit.lock();
        last.as_ref().is_some_and(|(last, at)| last == group_id && at.elapsed() < ROUTINE_WITHIN)
    }
}

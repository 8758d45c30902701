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
        match self.client.usage.outside_commit.lock().replace((group_id.into(), Instant::now())) {
            Some((last, at)) if last == group_id && at.elapsed() < ROUTINE_WITHIN => command.routinely_by(self.actor()),
            _ => command.by(self.actor()),
        }
    }
}

//! Putting a client's name to its commands, so that what they change goes into the audit trail.

use sakia_state::proto::{Actor, command};

use crate::api::Call;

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
}

//! The end of a connection, as an answer.

use std::fmt::Display;

use sakia_auth::Unanswered;
use sakia_wal::OutcomeUnknown;

/// The connection must close, for this reason. It is the one answer that tells a client nothing definite.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Close(pub String);

impl Close {
    pub(crate) fn because(reason: impl Display) -> Self {
        Close(reason.to_string())
    }
}

impl From<Unanswered> for Close {
    fn from(Unanswered(reason): Unanswered) -> Self {
        Close(reason)
    }
}

impl From<OutcomeUnknown> for Close {
    fn from(unknown: OutcomeUnknown) -> Self {
        Close::because(unknown)
    }
}

//! The finding for a loop that keeps failing.

use std::time::Duration;

use sakia_client::Error;
use sakia_wal::{Finding, Findings};
use tokio::time::Instant;

/// An election or a restart at the source takes less.
const TOLERATED: Duration = Duration::from_secs(10);

/// Since when the rounds have failed.
#[derive(Default)]
pub(crate) struct Failing(Option<Instant>);

impl Failing {
    pub(crate) fn note(&mut self, failure: Option<Error>, findings: &Findings) {
        match failure {
            Some(error) if self.0.get_or_insert_with(Instant::now).elapsed() >= TOLERATED => {
                findings.raise(
                    Finding::ImportFailing,
                    format!("an import keeps failing: {:.500}", error.to_string().replace(char::is_control, " ")),
                );
            }
            Some(error) => tracing::debug!(error = ?error.to_string(), "an import will try again"),
            None if self.0.take().is_some() => findings.clear(Finding::ImportFailing),
            None => {}
        }
    }
}

//! Failed logins, denials and other refusals. A client cannot fill the log with them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Listener, Operation, Resource};
use crate::api::Call;

const LINES_MAX: u32 = 20;
const WINDOW: Duration = Duration::from_secs(10);
const NAME_BYTES_MAX: usize = 256;

/// Each kind has its own allowance, so that a flood of one does not hide the others.
#[derive(Default)]
pub(crate) struct Refusals {
    logins: Allowance,
    strangers: Allowance,
    clients: Allowance,
    requests: Allowance,
    denials: Allowance,
}

#[derive(Default)]
pub(super) struct Allowance(Mutex<Spent>);

#[derive(Default)]
struct Spent {
    since: Option<Instant>,
    lines: u32,
    unlogged: u64,
}

impl Allowance {
    /// If a line may be written now: how many were left out since the last.
    pub(super) fn take(&self) -> Option<u64> {
        let mut spent = self.0.lock();
        if spent.since.is_none_or(|since| since.elapsed() >= WINDOW) {
            (spent.since, spent.lines) = (Some(Instant::now()), 0);
        }
        if spent.lines == LINES_MAX {
            spent.unlogged += 1;
            return None;
        }
        spent.lines += 1;
        Some(std::mem::take(&mut spent.unlogged))
    }
}

pub(super) fn count_login(listener: &Listener, mechanism: &'static str, outcome: &'static str) {
    let listener = listener.label().to_owned();
    metrics::counter!("sakia_logins_total", "listener" => listener, "mechanism" => mechanism, "outcome" => outcome)
        .increment(1);
}

impl Refusals {
    /// `user` must be one that exists: what was typed as a name may be a password.
    pub(crate) fn login_failed(
        &self,
        listener: &Listener,
        client: &str,
        mechanism: &'static str,
        user: Option<&str>,
        reason: &str,
    ) {
        count_login(listener, mechanism, "failed");
        if let Some(unlogged) = self.logins.take() {
            tracing::warn!(listener = listener.label(), client, mechanism, user, reason, unlogged, "a login failed");
        }
    }

    /// A connection was closed that had not logged in.
    pub(crate) fn stranger_closed(&self, listener: &Listener, client: &str, reason: &str) {
        if let Some(unlogged) = self.strangers.take() {
            tracing::info!(listener = listener.label(), client, reason, unlogged, "closed a connection");
        }
    }

    /// A connection was closed that had logged in, or needed no login.
    pub(crate) fn client_closed(&self, client: &str, reason: &str) {
        if let Some(unlogged) = self.clients.take() {
            tracing::info!(client, reason, unlogged, "closed a connection");
        }
    }

    pub(crate) fn request_refused(&self, client: &str, reason: &str) {
        if let Some(unlogged) = self.requests.take() {
            tracing::info!(client, reason, unlogged, "refused a request");
        }
    }

    pub(super) fn denied(&self, call: &Call, operation: Operation, resource: Resource<'_>) {
        let (resource, name) = resource.parts();
        let (operation, resource) = (format!("{operation:?}"), format!("{resource:?}"));
        if let Some(unlogged) = self.denials.take() {
            let (principal, client) = (call.principal(), &call.client.host);
            let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
            tracing::warn!(principal, client, operation, resource, name, unlogged, "a request was denied");
        }
        metrics::counter!("sakia_denials_total", "operation" => operation, "resource" => resource).increment(1);
    }
}

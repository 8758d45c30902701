//! Failed logins, denials and other refusals. A client cannot fill the log with them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::Listener;
use crate::sasl::Rejected;

const LINES_MAX: u32 = 20;
/// Kafka's `connection.failed.authentication.delay.ms`.
const FAILURE_DELAY: Duration = Duration::from_millis(100);
const WINDOW: Duration = Duration::from_secs(10);

/// Each kind has its own limit, so that a flood of one does not hide the others.
#[derive(Default)]
pub struct Refusals {
    logins: LogLimit,
    before_login: LogLimit,
    after_login: LogLimit,
    requests: LogLimit,
}

#[derive(Default)]
pub(crate) struct LogLimit(Mutex<Window>);

#[derive(Default)]
struct Window {
    since: Option<Instant>,
    lines: u32,
    unlogged: u64,
}

impl LogLimit {
    /// If a line may be written now: how many were left out since the last.
    pub(crate) fn take(&self) -> Option<u64> {
        let mut window = self.0.lock();
        if window.since.is_none_or(|since| since.elapsed() >= WINDOW) {
            window.since = Some(Instant::now());
            window.lines = 0;
        }
        if window.lines == LINES_MAX {
            window.unlogged += 1;
            return None;
        }
        window.lines += 1;
        Some(std::mem::take(&mut window.unlogged))
    }
}

pub(crate) fn count_login(listener: &Listener, mechanism: &'static str, outcome: &'static str) {
    let listener = listener.label().to_owned();
    metrics::counter!("sakia_logins_total", "listener" => listener, "mechanism" => mechanism, "outcome" => outcome)
        .increment(1);
}

impl Refusals {
    /// Logs a login that failed, and gives what its client may be told. The error says why it cannot be judged now.
    pub(crate) async fn reject(
        &self,
        listener: &Listener,
        client: &str,
        mechanism: &'static str,
        rejected: Rejected,
    ) -> Result<&'static str, &'static str> {
        let (user, logged, told) = match &rejected {
            Rejected::Undecided(reason) => return Err(reason),
            Rejected::Invalid(reason) => (None, *reason, *reason),
            Rejected::Credentials(user) => {
                let logged = if user.is_some() { "the password is wrong" } else { "no such user has this mechanism" };
                (user.as_deref(), logged, "the user name or the password is wrong")
            }
        };
        self.login_failed(listener, client, mechanism, user, logged);
        sleep(FAILURE_DELAY).await;
        Ok(told)
    }

    /// `user` must be one that exists: what was typed as a name may be a password.
    pub fn login_failed(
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
    pub fn closed_before_login(&self, listener: &Listener, client: &str, reason: &str) {
        if let Some(unlogged) = self.before_login.take() {
            tracing::info!(listener = listener.label(), client, reason, unlogged, "closed a connection");
        }
    }

    /// A connection was closed that had logged in, or needed no login.
    pub fn closed_after_login(&self, client: &str, reason: &str) {
        if let Some(unlogged) = self.after_login.take() {
            tracing::info!(client, reason, unlogged, "closed a connection");
        }
    }

    pub fn request_refused(&self, client: &str, reason: &str) {
        if let Some(unlogged) = self.requests.take() {
            tracing::info!(client, reason, unlogged, "refused a request");
        }
    }
}

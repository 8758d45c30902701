//! The events that come with no change: refused requests, within the bounds of [`Refusals`](crate::refusals::Refusals).

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use sakia_state::AUDIT_NOTES_FORMAT;
use sakia_state::proto::{AuditEvent, Code, Outcome, audit_command, outcome};
use tokio::time::sleep;

use super::Node;

const COUNT_INTERVAL: Duration = Duration::from_secs(600);

impl Node {
    /// Has an event recorded that belongs to no change, and says whether it was.
    pub async fn note(&self, event: AuditEvent) -> bool {
        let noted = self.writer.submit(audit_command::Kind::Noted(event).into(), Bytes::new(), None).await;
        noted.is_ok_and(|outcome| outcome.into_result().is_ok())
    }

    /// Records in the background a request that this broker has refused by itself.
    pub fn note_denial(self: &Arc<Self>, attempt: AuditEvent, reason: &str) {
        if self.admits_refusal(&attempt) {
            let node = Arc::clone(self);
            let event = attempt.refused_because(reason);
            self.tasks.spawn(async move { node.note_or_count(event, 1).await });
        }
    }

    /// Records a command's attempt if a policy has refused it. [`Node::execute`] does that by itself.
    pub async fn note_outcome(&self, attempt: Option<AuditEvent>, outcome: &Outcome) {
        if let (Some(attempt), Some(outcome::Kind::Refused(refusal))) = (attempt, &outcome.kind)
            && refusal.code() == Code::PolicyViolation
            && self.admits_refusal(&attempt)
        {
            self.note_or_count(attempt.refused_because(&refusal.message), 1).await;
        }
    }

    /// Records how many refusals have been left out since the last call.
    pub async fn note_refusal_counts(&self) {
        let counts = self.refusals.lock().take_counts();
        join_all(counts.into_iter().map(|(event, count)| self.note_or_count(event, count))).await;
    }

    pub async fn keep_noting_refusal_counts(self: Arc<Self>) {
        loop {
            sleep(COUNT_INTERVAL).await;
            self.note_refusal_counts().await;
        }
    }

    /// Whether this process decided that very event, and did not merely read it from the bucket.
    pub fn has_decided(&self, event: &AuditEvent) -> bool {
        self.sequencer.has_decided(event)
    }

    fn admits_refusal(&self, attempt: &AuditEvent) -> bool {
        let is_admitted = self.state().format() >= AUDIT_NOTES_FORMAT && self.refusals.lock().admit(attempt);
        let recorded = if is_admitted { "true" } else { "false" };
        metrics::counter!("sakia_audit_refusals_total", "recorded" => recorded).increment(1);
        is_admitted
    }

    async fn note_or_count(&self, event: AuditEvent, count: u64) {
        if !self.note(event.clone()).await {
            self.refusals.lock().leave_out(&event, count);
        }
    }
}

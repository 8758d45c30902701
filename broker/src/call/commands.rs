//! How a command leaves the broker. It gets its author here, so that what it changes goes into the audit trail.

use std::collections::BTreeMap;
use std::time::Duration;

use sakia_protocol::{Failure, ResponseError};
use sakia_state::proto::{
    Actor, AuditEvent, CommitOffsets, CreateTopic, GroupCommand, Outcome, Refusal, command, group_command, outcome,
};
use sakia_state::{Offset, PartitionId, State};
use sakia_wal::OutcomeUnknown;
use tokio::time::{Instant, timeout};

use super::{Call, Services};

/// Shorter than clients' own default of 30 seconds, so that they hear of the time-out from us.
pub(crate) const COMMAND_TIMEOUT: Duration = Duration::from_secs(25);
const ROUTINE_WITHIN: Duration = Duration::from_secs(300);

/// Clients retry a time-out, and conclude nothing from it.
pub(crate) fn timed_out(unknown: OutcomeUnknown) -> Failure {
    Failure::new(ResponseError::RequestTimedOut, unknown)
}

/// The time-out and the refusals of [`Call::execute`], for work that has more steps than one [`Call::send`].
async fn await_outcome(
    outcome: impl Future<Output = Result<Outcome, OutcomeUnknown>>,
) -> Result<outcome::Kind, Failure> {
    Ok(timeout(COMMAND_TIMEOUT, outcome).await.unwrap_or(Err(OutcomeUnknown)).map_err(timed_out)?.into_result()?)
}

impl Services {
    /// With no `factor`, the topic gets the cluster's default.
    pub(crate) fn creation(
        &self,
        name: &str,
        partitions: i32,
        factor: Option<i32>,
        settings: BTreeMap<String, String>,
    ) -> command::Kind {
        // Kafka's tools print ids in base64 and take a leading '-' for a flag; a clear top bit avoids one.
        let uuid = (self.node.host().random_u128() >> 1).to_be_bytes().to_vec();
        let replication_factor = factor.unwrap_or(0);
        command::Kind::CreateTopic(CreateTopic {
            name: name.into(),
            uuid,
            partitions,
            settings,
            replication_factor,
            holder: 0,
        })
    }

    /// As [`Call::send`], for what this process's own settings ask for.
    pub(crate) async fn send_as_process(&self, command: command::Kind) -> Result<Outcome, OutcomeUnknown> {
        self.node.execute(command.by(Actor::process("serve", &self.config.member))).await
    }
}

impl Call {
    /// Has a client's command decided. It waits for as long as the store is away.
    pub(crate) async fn send(&self, command: command::Kind) -> Result<Outcome, OutcomeUnknown> {
        self.wait_to_act().await?;
        let is_commit = offset_commit(&command).is_some();
        let command = self.with_author(command);
        if is_commit { self.services.groups.commit(command).await } else { self.services.node.execute(command).await }
    }

    /// As [`Call::send`], with a time-out, and with a refusal as Kafka reports it.
    pub(crate) async fn execute(&self, command: command::Kind) -> Result<outcome::Kind, Failure> {
        self.wait_to_act().await.map_err(timed_out)?;
        self.admit_mutation(&self.services.node.state(), &command)?;
        await_outcome(self.send(command)).await
    }

    /// As [`Call::execute`]; with `validate_only`, says what would happen in `state`, which has passed a barrier.
    pub(crate) async fn execute_unless(
        &self,
        validate_only: bool,
        state: &State,
        command: command::Kind,
    ) -> Result<outcome::Kind, Failure> {
        if !validate_only {
            return self.execute(command).await;
        }
        self.wait_to_act().await.map_err(timed_out)?;
        self.admit_mutation(state, &command)?;
        let command = self.with_author(command);
        let (outcome, _) = self.services.node.rehearse(state, &command).map_err(timed_out)?;
        // A tool that tries a change first, as Sakia's own commands do, gives up after this refusal.
        let mut attempt = command.attempt(state);
        attempt.iter_mut().for_each(|it| _ = it.details.insert("validate_only".into(), "true".into()));
        let _ = timeout(COMMAND_TIMEOUT, self.services.node.note_outcome(attempt, &outcome)).await;
        Ok(outcome.into_result()?)
    }

    /// Moves a log's start from `log_start`, which has passed a barrier, up to `requested`. Gives the new start.
    pub(crate) async fn trim(&self, partition: PartitionId, log_start: Offset, requested: i64) -> Result<i64, Failure> {
        self.wait_to_act().await.map_err(timed_out)?;
        let Services { node, tiers, trim_runs, .. } = &*self.services;
        let run = trim_runs.of(partition, log_start, &self.actor());
        let attribute = if run.is_routine() { command::Kind::routinely_by } else { command::Kind::by };
        let send = |command| node.execute(attribute(command, self.actor()));
        let outcome::Kind::Trimmed(trimmed) = await_outcome(tiers.delete_records(partition, requested, send)).await?
        else {
            return Err(Refusal::unsupported().into());
        };
        let state = node.state();
        trim_runs.note(partition, run, Offset(trimmed.log_start), |partition| state.topic_of(partition).is_some());
        Ok(trimmed.log_start)
    }

    pub(super) fn with_author(&self, command: command::Kind) -> command::Kind {
        let command = command.held_by(|| self.holder());
        match offset_commit(&command) {
            _ if !command.is_administrative() => command,
            Some((group_id, _)) if self.commits_routinely(group_id) => command.routinely_by(self.actor()),
            _ => command.by(self.actor()),
        }
    }

    pub(crate) fn actor(&self) -> Actor {
        let principal = self.principal();
        Actor {
            principal: principal.name.into(),
            host: principal.host.into(),
            client_id: self.client_id.to_string(),
            token: self.client.session.delegation_token().unwrap_or_default(),
        }
    }

    /// For `inspect_err` on a check of this broker's own. The audit trail gets the refusal as an attempt at `action`.
    pub(crate) fn refused(&self, action: &str, resource: &str) -> impl Fn(&Failure) {
        move |failure| {
            let attempt = AuditEvent::attempt(&self.actor(), action, resource);
            if self.inquiry.as_deref().is_none_or(|inquiry| inquiry.records_refusal(action, &attempt.resource)) {
                self.services.node.note_denial(attempt, failure.message.as_deref().unwrap_or_default());
            }
        }
    }

    /// A commit from outside its group has succeeded. Only one that moved an offset, and so was recorded, begins a routine.
    pub(crate) fn note_outside_commit(&self, group_id: &str, moved: bool) {
        if moved || self.commits_routinely(group_id) {
            *self.client.outside_commit.lock() = Some((group_id.into(), Instant::now()));
        }
    }

    /// A tool that resets offsets sends the very request that a consumer with partitions of its own choosing does.
    /// Only the consumer keeps on sending it.
    fn commits_routinely(&self, group_id: &str) -> bool {
        let last = self.client.outside_commit.lock();
        last.as_ref().is_some_and(|(last, at)| last == group_id && at.elapsed() < ROUTINE_WITHIN)
    }
}

fn offset_commit(command: &command::Kind) -> Option<(&str, &CommitOffsets)> {
    match command {
        command::Kind::Group(GroupCommand { group_id, kind: Some(group_command::Kind::CommitOffsets(commit)) }) => {
            Some((group_id, commit))
        }
        _ => None,
    }
}

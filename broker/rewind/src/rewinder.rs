//! What the tasks and the requests share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_archive::{Archive, ArchiveError};
use sakia_state::TopicId;
use sakia_state::proto::{Actor, Refusal, command, outcome};
use sakia_tiering::Jobs;
use sakia_wal::{Finding, Node};
use tokio::time::{Instant, sleep, timeout};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(25);
/// A task that has failed for this long is worth an operator's look.
const REPORTED_AFTER: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Task {
    Cuts,
    Pins,
    Undelete(TopicId),
    Detach,
}

pub struct Rewinder {
    pub(crate) node: Arc<Node>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) archive: Arc<Archive>,
    /// Held by whoever reads an earlier state, which is as large as the present one.
    pub(crate) looking_back: tokio::sync::Mutex<()>,
    /// What a detach has still to copy.
    pub(crate) shared_bytes: Mutex<Option<u64>>,
    /// Since when each task has failed, and why it did last.
    failures: Mutex<BTreeMap<Task, (Instant, String)>>,
}

impl Rewinder {
    pub fn new(node: &Arc<Node>, jobs: Arc<Jobs>) -> Arc<Self> {
        Arc::new(Rewinder {
            node: Arc::clone(node),
            jobs,
            archive: Arc::new(Archive::sharing(Arc::clone(node.bucket()), Arc::clone(node.host()))),
            looking_back: tokio::sync::Mutex::default(),
            shared_bytes: Mutex::default(),
            failures: Mutex::default(),
        })
    }

    pub(crate) fn own_actor(&self) -> Actor {
        Actor::process("serve", self.node.member())
    }

    /// `None` if the outcome is unknown.
    pub(crate) async fn decide(&self, command: command::Kind) -> Option<Result<outcome::Kind, Refusal>> {
        Some(timeout(COMMAND_TIMEOUT, self.node.execute(command)).await.ok()?.ok()?.into_result())
    }

    /// For a task, to which a refusal and no answer are both failures.
    pub(crate) async fn execute(&self, command: command::Kind) -> Result<outcome::Kind, ArchiveError> {
        let decided = self.decide(command).await.ok_or_else(unanswered)?;
        decided.map_err(|refusal| ArchiveError::Refused(refusal.message))
    }

    /// Notes how an attempt has ended, and pauses after a failure.
    pub(crate) async fn note(&self, task: Task, attempt: Result<(), ArchiveError>) {
        let Err(error) = attempt else { return drop(self.failures.lock().remove(&task)) };
        let error = error.to_string();
        let before = self.failures.lock().remove(&task);
        if before.as_ref().is_none_or(|(_, before)| *before != error) {
            tracing::warn!(?task, error, "work on the cluster's past failed, and will be repeated");
        }
        self.failures.lock().insert(task, (before.map_or_else(Instant::now, |(since, _)| since), error));
        if self.trouble(task).is_some() {
            let what = match task {
                Task::Cuts => "a periodic cut cannot be taken",
                Task::Pins => "a pin cannot be made or released",
                Task::Undelete(_) => "a topic cannot be copied back",
                Task::Detach => "this fork cannot reach its parent, or cannot detach",
            };
            self.node.findings().raise(Finding::RewindFailing, what);
        }
        sleep(RETRY_PAUSE).await;
    }

    /// Why a task keeps failing.
    pub(crate) fn trouble(&self, task: Task) -> Option<String> {
        self.failures.lock().get(&task).filter(|(since, _)| since.elapsed() >= REPORTED_AFTER).map(|it| it.1.clone())
    }
}

pub(crate) fn unanswered() -> ArchiveError {
    ArchiveError::Refused("the sequencer or the store did not answer".into())
}

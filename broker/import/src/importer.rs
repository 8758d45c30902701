//! One broker's part in the imports.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use sakia_client::Error;
use sakia_protocol::import::TopicStatus;
use sakia_state::proto::{Actor, command, import_command};
use sakia_state::{State, TopicId};
use sakia_tiering::{Jobs, Tiers};
use sakia_wal::{Node, OutcomeUnknown};
use tokio::time::Instant;

use crate::sight::Sight;
use crate::source::{Source, SourceConfig};

/// What an attempt at a promotion saw.
pub(crate) struct Look {
    pub sight: Sight,
    pub lag: Option<u64>,
    pub at: Instant,
    pub still_since: Instant,
}

pub struct Importer {
    pub(crate) node: Arc<Node>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) source: Arc<Source>,
    /// If ACLs have no effect here, what this broker has or lacks.
    pub(crate) acls_unread: Option<&'static str>,
    pub(crate) statuses: Mutex<Arc<[TopicStatus]>>,
    /// By the topics that are to be promoted.
    pub(crate) looks: Mutex<BTreeMap<Vec<TopicId>, Look>>,
}

pub(crate) fn unsettled(unknown: OutcomeUnknown) -> Error {
    Error::Unavailable(unknown.to_string())
}

impl Importer {
    pub fn new(
        node: &Arc<Node>,
        tiers: &Arc<Tiers>,
        jobs: Arc<Jobs>,
        source: Option<SourceConfig>,
        acls_unread: Option<&'static str>,
    ) -> Self {
        Importer {
            source: Source::new(source, Arc::clone(node.host()), jobs.job_bytes() as usize / 2).into(),
            node: Arc::clone(node),
            tiers: Arc::clone(tiers),
            jobs,
            acls_unread,
            statuses: Mutex::default(),
            looks: Mutex::default(),
        }
    }

    /// On the sequencer, the imports that have not been promoted: the stopped ones first, then by their lag.
    pub fn statuses(&self) -> Arc<[TopicStatus]> {
        Arc::clone(&self.statuses.lock())
    }

    /// The author of what follows the source by itself.
    pub(crate) fn actor(&self) -> Actor {
        Actor::process("import", self.node.member())
    }

    /// Waits at no cost while the cluster has never imported anything.
    pub(crate) async fn until_needed(&self) {
        let is_needed = |state: &State| state.imports().next().is_some() || !state.import_plan().patterns.is_empty();
        self.node.when(|state| is_needed(state).then_some(())).await;
    }

    /// Has a command decided, unless it would change nothing in the present state. A refusal is [`Error::Fatal`].
    pub(crate) async fn execute(&self, command: import_command::Kind, actor: &Actor) -> Result<(), Error> {
        let command = command::Kind::from(command);
        let command = if command.is_administrative() { command.by(actor.clone()) } else { command };
        let attempt = command.attempt(&self.node.state());
        let (mut outcome, changes) = self.node.rehearse(&self.node.state(), &command).map_err(unsettled)?;
        if changes {
            outcome = self.node.submit(command).await.map_err(unsettled)?;
        }
        self.node.note_outcome(attempt, &outcome).await;
        outcome.into_result().map(drop).map_err(|refusal| Error::Fatal(refusal.message))
    }

    /// As [`Importer::execute`], for commands that may share an entry. All are tried, and the first failure is given.
    pub(crate) async fn execute_all(&self, commands: Vec<import_command::Kind>, actor: &Actor) -> Result<(), Error> {
        join_all(commands.into_iter().map(|command| self.execute(command, actor))).await.into_iter().collect()
    }
}

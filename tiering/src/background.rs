//! Starting the tasks that a broker runs beside its requests.

use std::sync::Arc;

use sakia_wal::journal::AuditSigner;
use tokio::sync::Mutex;

use crate::gc::Copier;
use crate::jobs::Jobs;
use crate::read::Tiers;
use crate::{census, compaction, gc, local};

/// The task that copies events to the audit chain.
pub struct AuditCopier(Arc<Mutex<Copier>>);

impl AuditCopier {
    /// Signs what waits, before a sequencer that has a key stops.
    pub async fn finish(&self) {
        self.0.lock().await.finish().await;
    }
}

impl Jobs {
    /// Runs the jobs, and garbage collection whenever this broker is the sequencer, until the node stops.
    pub fn start(self: &Arc<Self>) {
        self.start_signing(None);
    }

    /// As [`Jobs::start`], with a key for the audit chain.
    pub fn start_signing(self: &Arc<Self>, signer: Option<AuditSigner>) -> AuditCopier {
        let Tiers { node, local, troubles, .. } = &*self.tiers;
        node.spawn_until_stopped(Arc::clone(self).run());
        node.spawn_until_stopped(compaction::run(Arc::clone(self)));
        node.spawn_until_stopped(local::reconcile::run(Arc::clone(node), Arc::clone(local), self.interval));
        node.spawn_until_stopped(census::run(Arc::clone(&self.tiers)));
        let copier = Arc::new(Mutex::new(Copier::new(node, signer)));
        node.spawn_until_stopped(gc::run(Arc::clone(node), Arc::clone(troubles), Arc::clone(&copier), self.interval));
        AuditCopier(copier)
    }
}

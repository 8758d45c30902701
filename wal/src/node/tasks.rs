//! A node's background tasks, which all end when it stops.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use crate::error::NodeError;
use crate::host::Host;
use crate::signal::Signal;

pub(super) struct Tasks {
    pub host: Arc<dyn Host>,
    stopped: CancellationToken,
    /// The first error, if the node has stopped by itself.
    failure: OnceLock<NodeError>,
    has_failed: Signal,
}

impl Tasks {
    pub(super) fn new(host: Arc<dyn Host>) -> Arc<Self> {
        let stopped = CancellationToken::new();
        Arc::new(Tasks { host, stopped, failure: OnceLock::new(), has_failed: Signal::default() })
    }

    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stopped.clone().run_until_cancelled_owned(task);
        self.host.spawn(Box::pin(async { task.await.unwrap_or_default() }));
    }

    /// Runs a task whose error stops the node.
    pub(super) fn spawn_fallible(self: &Arc<Self>, task: impl Future<Output = Result<(), NodeError>> + Send + 'static) {
        let tasks = Arc::clone(self);
        self.spawn(async move {
            if let Err(error) = task.await {
                tasks.failure.get_or_init(|| error);
                tasks.stop();
                tasks.has_failed.raise();
            }
        });
    }

    pub(super) fn stop(&self) {
        self.stopped.cancel();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.is_cancelled()
    }

    pub(super) async fn failed(&self) -> NodeError {
        self.has_failed.until(|| self.failure.get().cloned()).await
    }
}

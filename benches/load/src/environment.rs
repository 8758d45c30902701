//! What a benchmark needs from the process that runs it.

use std::sync::Arc;

use futures::future::try_join_all;
use sakia_client::{Error, spawn};
use sakia_wal::Host;

#[derive(Clone)]
pub struct Environment {
    pub host: Arc<dyn Host>,
    /// The CPU time that this process has used, if that is known.
    pub cpu_seconds: fn() -> Option<f64>,
    /// Tells the user of progress, or warns.
    pub note: fn(&str),
}

impl Environment {
    /// Gives each worker a task of its own. The first failure, or dropping the future, ends them all.
    pub(crate) async fn in_parallel<W, T, F>(&self, workers: Vec<W>, work: impl Fn(W) -> F) -> anyhow::Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Ok(try_join_all(workers.into_iter().map(|worker| spawn(self.host.as_ref(), work(worker)))).await?)
    }
}

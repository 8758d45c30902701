//! What logins and ACLs need of the broker.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use sakia_state::{Now, State};

/// The users and ACLs as one broker knows them, with its clock and its randomness (R13).
#[async_trait]
pub trait Cluster: Send + Sync {
    /// It may trail the journal.
    fn state(&self) -> Arc<State>;

    /// Brings the state up to the journal's end (R6). False if the store is away.
    async fn catch_up(&self) -> bool;

    /// As [`Cluster::catch_up`], but it does not wait if that was done less than a second ago.
    async fn ensure_recent(&self) -> bool;

    /// The task ends when the broker does.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Tells the operator that the Open Policy Agent has given no decision.
    fn report_opa_failure(&self, evidence: &str);

    fn now(&self) -> Now;

    fn id(&self) -> u128;

    fn random_u128(&self) -> u128;

    /// Runs long work where it holds up no task.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
}

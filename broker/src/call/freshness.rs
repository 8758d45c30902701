//! A revoked grant stops working within a second, even on a broker that has lost the sequencer or was paused.
//!
//! Entries normally arrive within milliseconds, but only a barrier proves that none is missing (R6). So a request is
//! served only if one that began less than a second ago has been passed. Under traffic they run ahead of need.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sakia_auth::Cluster;
use sakia_state::{Now, State};
use sakia_wal::{Finding, Node};
use tokio::time::Instant;

const AGE_MAX: Duration = Duration::from_millis(900);
const RENEW_AFTER: Duration = Duration::from_millis(500);

/// The replica, as logins and ACLs see it.
#[derive(Clone)]
pub(super) struct RecentState {
    node: Arc<Node>,
    freshness: Arc<Freshness>,
}

#[derive(Default)]
struct Freshness {
    /// The replica holds everything that was acknowledged before this.
    complete_at: Mutex<Option<Instant>>,
    renewing: AtomicBool,
}

impl RecentState {
    pub(super) fn new(node: &Arc<Node>) -> Self {
        RecentState { node: Arc::clone(node), freshness: Arc::default() }
    }
}

#[async_trait]
impl Cluster for RecentState {
    fn state(&self) -> Arc<State> {
        self.node.state()
    }

    async fn catch_up(&self) -> bool {
        let began = Some(Instant::now());
        if self.node.barrier().await.is_err() {
            return false;
        }
        let mut complete_at = self.freshness.complete_at.lock();
        *complete_at = began.max(*complete_at);
        true
    }

    async fn ensure_recent(&self) -> bool {
        let age = self.freshness.complete_at.lock().map_or(Duration::MAX, |at| at.elapsed());
        if age >= AGE_MAX {
            return self.node.waiting_for(self.catch_up()).await;
        }
        if age >= RENEW_AFTER && !self.freshness.renewing.swap(true, Ordering::SeqCst) {
            let this = self.clone();
            self.node.spawn_until_stopped(async move {
                this.catch_up().await;
                this.freshness.renewing.store(false, Ordering::SeqCst);
            });
        }
        true
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.node.spawn_until_stopped(task);
    }

    fn report_opa_failure(&self, evidence: &str) {
        self.node.findings().raise(Finding::OpaFailing, evidence);
    }

    fn now(&self) -> Now {
        self.node.now()
    }

    fn id(&self) -> u128 {
        self.node.bucket().cluster_id()
    }

    fn random_u128(&self) -> u128 {
        self.node.host().random_u128()
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.node.host().spawn_blocking(work);
    }
}

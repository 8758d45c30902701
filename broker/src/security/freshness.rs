//! A revoked grant stops working within a second, even on a broker that has lost the sequencer or was paused.
//!
//! Entries normally arrive within milliseconds, but only a barrier proves that none is missing (R6). So a request is
//! served only if one that began less than a second ago has been passed. Under traffic they run ahead of need.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_wal::{Node, Unsettled};
use tokio::time::Instant;

const AGE_MAX: Duration = Duration::from_millis(900);
const RENEW_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Freshness {
    /// The replica holds everything that was acknowledged before this.
    complete_at: Mutex<Option<Instant>>,
    renewing: AtomicBool,
}

impl Freshness {
    pub(super) async fn ensure(self: &Arc<Self>, node: &Arc<Node>) -> Result<(), Unsettled> {
        let age = self.complete_at.lock().map_or(Duration::MAX, |at| at.elapsed());
        if age >= AGE_MAX {
            return self.renew(node).await;
        }
        if age >= RENEW_AFTER && !self.renewing.swap(true, Ordering::SeqCst) {
            let (this, renewed) = (Arc::clone(self), Arc::clone(node));
            node.spawn_until_stopped(async move {
                let _ = this.renew(&renewed).await;
                this.renewing.store(false, Ordering::SeqCst);
            });
        }
        Ok(())
    }

    pub(super) async fn renew(&self, node: &Node) -> Result<(), Unsettled> {
        let began = Some(Instant::now());
        node.barrier().await?;
        let mut complete_at = self.complete_at.lock();
        *complete_at = began.max(*complete_at);
        Ok(())
    }
}

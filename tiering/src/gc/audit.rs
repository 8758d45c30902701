//! The sequencer copies administrative changes to the audit chain. No floor passes one that it has not copied.

use std::sync::Arc;
use std::time::Duration;

use sakia_state::State;
use sakia_state::proto::audit_command;
use sakia_wal::Node;
use tokio::time::{sleep, timeout};

/// With this much waiting, the copy does not wait for its interval.
const URGENT_BYTES: usize = 1 << 20;
const COMMIT_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(super) async fn copy_for_ever(node: Arc<Node>, interval: Duration) {
    let has_waiting = |state: &State, bytes| state.is_sequencer(node.nonce()) && state.audit().waiting_bytes() >= bytes;
    loop {
        node.when(|state| has_waiting(state, 1).then_some(())).await;
        // The changes of one interval share an object.
        let _ = timeout(interval, node.when(|state| has_waiting(state, URGENT_BYTES).then_some(()))).await;
        let Some(audit) = Some(node.state()).filter(|state| has_waiting(state, 1)).map(|state| state.audit().clone())
        else {
            continue;
        };
        match node.journal().extend_audit(&audit).await {
            Ok(tip) => drop(timeout(COMMIT_TIMEOUT, node.submit(audit_command::Kind::Copied(tip).into())).await),
            Err(error) => {
                metrics::counter!("sakia_audit_failures_total").increment(1);
                tracing::error!(%error, "cannot extend the audit chain; garbage collection waits until it can");
            }
        }
        if node.state().audit().tip() == audit.tip() {
            sleep(RETRY_PAUSE).await;
        }
    }
}

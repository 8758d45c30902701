//! `sakia audit --follow`: reads the journal as it grows, and prints each new event as a line of JSON.

use std::time::Duration;

use anyhow::Context;
use sakia_wal::bucket::{BucketError, keys};
use sakia_wal::journal::{Journal, View};
use tokio::time::sleep;

use super::event_fields;
use crate::commands::{stored, tree};
use crate::output;
use crate::settings::Settings;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

struct Follower {
    journal: Journal,
    view: View,
    /// The last event that has been dealt with.
    after: u64,
    since_ms: i64,
}

/// With neither `after` nor `since_ms`, it begins with the next event.
pub(super) async fn run(settings: &Settings, after: Option<u64>, since_ms: Option<i64>) -> anyhow::Result<()> {
    let open = async || stored::open(&settings.store, &settings.wal_access_to_read()).await;
    let journal = open().await?;
    let view = stored::replay(&journal).await?;
    let after = after.or(since_ms.map(|_| 0)).unwrap_or(view.state.audit().last_sequence());
    output::note(&format!("following the audit trail after event {after}"));
    let mut follower = Follower { journal, view, after, since_ms: since_ms.unwrap_or(i64::MIN) };
    let mut is_failing = false;
    loop {
        let pause = match follower.poll().await {
            Ok(()) => {
                if std::mem::take(&mut is_failing) {
                    tracing::info!("the store answers again");
                }
                POLL_INTERVAL
            }
            Err(error)
                if matches!(error.downcast_ref(), Some(BucketError::Store(_) | BucketError::WalMoved { .. })) =>
            {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%error, "cannot read the audit trail, and will keep trying; no event is lost");
                }
                // The WAL may have moved, and its old store be gone.
                let cluster_id = follower.journal.bucket().cluster_id();
                if let Some(journal) = open().await.ok().filter(|it| it.bucket().cluster_id() == cluster_id) {
                    follower.journal = journal;
                }
                RETRY_PAUSE
            }
            Err(error) => return Err(error),
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = output::closed() => return Ok(()),
        }
    }
}

impl Follower {
    async fn poll(&mut self) -> anyhow::Result<()> {
        // A failure keeps what was replayed before it.
        self.journal.catch_up(self.view.clone(), |seen| self.view = seen.clone()).await?;
        let audit = self.view.state.audit();
        if audit.last_sequence() < self.after {
            let missing = BucketError::damaged(&keys::audit(audit.tip().objects + 1), "it is missing");
            let ends = audit.last_sequence();
            return Err(missing).context(format!(
                "the trail ends at event {ends}, before event {}; --after is wrong, or else",
                self.after
            ));
        }
        for event in self.journal.audit_since(audit, self.after).await? {
            if event.time_ms >= self.since_ms {
                tree::print(event_fields(&event, event.sequence <= audit.tip().events), true)?;
            }
            self.after = event.sequence;
        }
        Ok(())
    }
}

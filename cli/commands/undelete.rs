//! `sakia topic undelete` and `sakia topic list --deleted`. The brokers do the copying, and this only waits for it.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::Args;
use sakia_archive::Progress;
use sakia_client::{Cluster, only};
use sakia_protocol::rewind::{Action, ReturningTopic, RewindRequest, RewindResponse};
use tokio::time::sleep;

use super::archive::time;
use super::progress::Bar;
use super::rewind::{ask, request};
use crate::output;

const POLL_PAUSE: Duration = Duration::from_millis(250);

/// Bring back a deleted topic, or an earlier state of a live one under a new name
#[derive(Debug, Args)]
#[command(
    after_help = "The brokers copy the topic, and it appears when it is whole. If this command is stopped, they go on.

Examples:
  sakia topic undelete orders
  sakia topic undelete orders --as orders-before --at \"15m ago\"
  sakia topic undelete orders --as orders-nightly --at-cut nightly --no-wait
  sakia topic undelete orders-nightly --cancel"
)]
pub(super) struct Undelete {
    /// The name that the topic had
    topic: String,

    /// Bring it back under this name
    #[arg(long = "as", value_name = "NEW")]
    new_name: Option<String>,

    /// As it was at this time, such as 2026-12-25T09:30:00Z or "15m ago" [default: when it was last deleted]
    #[arg(long, value_name = "TIME", value_parser = time, group = "moment")]
    at: Option<(i64, String)>,

    /// As it was after this entry of the journal
    #[arg(long, value_name = "N", group = "moment")]
    at_entry: Option<u64>,

    /// As it was at this cut
    #[arg(long, value_name = "NAME[@EPOCH]", group = "moment")]
    at_cut: Option<String>,

    /// Return once the brokers have begun
    #[arg(long)]
    no_wait: bool,

    /// Give up a topic that is on its way back
    #[arg(long, conflicts_with_all = ["moment", "no_wait"])]
    cancel: bool,
}

impl Undelete {
    pub(super) async fn run(self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let name = self.new_name.as_ref().unwrap_or(&self.topic);
        if self.cancel {
            let cancelled = ask(cluster, &request(Action::CancelUndelete, name)).await;
            cancelled.with_context(|| format!("cannot cancel the undelete of {name:?}"))?;
            return output::line(&format!("cancelled the undelete of topic {name}"));
        }
        let request = RewindRequest {
            new_name: self.new_name.clone(),
            at_ms: self.at.map(|(time_ms, _)| time_ms),
            at_entry: self.at_entry,
            at_cut: self.at_cut,
            ..request(Action::Undelete, &self.topic)
        };
        let begun = ask(cluster, &request).await.with_context(|| format!("cannot undelete topic {:?}", self.topic))?;
        let topic = only(begun.returning)?;
        if begun.deleted.len() > 1 && self.at_entry.is_none() {
            let entries: Vec<String> = begun.deleted.iter().map(|it| it.entry.to_string()).collect();
            output::note(&format!(
                "warning: topics of this name were deleted at the entries {}. This is the last; for another, give its \
                 entry as --at-entry",
                entries.join(", ")
            ));
        }
        let source =
            format!("{} as it was after entry {}, about {}", topic.source_name, topic.entry, ByteSize(topic.bytes));
        if self.no_wait {
            return output::line(&format!(
                "topic {name} is on its way back: {source}; see: sakia topic list --deleted"
            ));
        }
        let is_back = wait(cluster, &topic).await.context("the brokers go on; see: sakia topic list --deleted")?;
        ensure!(
            is_back,
            "topic {name:?} is not back: the undelete was cancelled, or its moment left the history first"
        );
        output::note(
            "For seven days nothing in it expires or is compacted, unless its retention is changed. See: sakia grace --help",
        );
        output::line(&format!("undeleted topic {name}: {source}"))
    }
}

/// Returns whether the topic came back.
async fn wait(cluster: &mut Cluster, topic: &ReturningTopic) -> anyhow::Result<bool> {
    let bar = Bar::new();
    bar.begin("Copying", topic.bytes);
    let mut shown_bytes = 0;
    let mut last_trouble = None;
    loop {
        let shown = ask(cluster, &request(Action::ShowUndelete, &topic.name)).await?;
        let Some(now) = shown.returning.into_iter().find(|it| it.uuid == topic.uuid) else {
            // After a cancel, another topic may have taken the name.
            return Ok(shown.uuid == topic.uuid);
        };
        bar.advance(now.copied_bytes.saturating_sub(shown_bytes));
        shown_bytes = now.copied_bytes.max(shown_bytes);
        if let Some(trouble) = now.trouble.filter(|trouble| Some(trouble) != last_trouble.as_ref()) {
            bar.warn(&format!("{trouble}; the brokers try again, and --cancel gives it up"));
            last_trouble = Some(trouble);
        }
        sleep(POLL_PAUSE).await;
    }
}

pub(super) async fn list(cluster: &mut Cluster) -> anyhow::Result<()> {
    let listed = ask(cluster, &request(Action::ListDeleted, "")).await;
    let RewindResponse { deleted, returning, .. } = listed.context("cannot list the deleted topics")?;
    let rows = deleted.into_iter().map(|it| {
        [it.name, output::time(it.deleted_ms), it.principal, it.entry.to_string(), output::time(it.until_ms)]
    });
    output::table(["NAME", "DELETED", "BY", "ENTRY", "UNTIL"], rows)?;
    if returning.is_empty() {
        return Ok(());
    }
    let rows = returning.into_iter().map(|it| {
        let copied = format!("{} of {}", ByteSize(it.copied_bytes), ByteSize(it.bytes));
        [it.name, it.source_name, it.entry.to_string(), copied, it.trouble.unwrap_or_else(|| "-".into())]
    });
    output::line("")?;
    output::line("On their way back:")?;
    output::table(["NAME", "FROM", "ENTRY", "COPIED", "TROUBLE"], rows)
}

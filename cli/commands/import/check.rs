//! `sakia import check`. The broker compares, in steps of a few seconds.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};
use sakia_protocol::import::{Action, ImportRequest, ImportResponse, Position};

use super::broker::{Broker, Selection};
use crate::commands::archive::{COULD_NOT_TELL, DAMAGE};
use crate::commands::consent::counted;
use crate::commands::tree::{self, Node, fields};
use crate::exit::Exit;
use crate::output;

/// Once so many have been found, the rest is not read.
const DIFFERENCES_MAX: usize = 1000;

#[derive(Debug, Args)]
pub(super) struct Check {
    #[command(flatten)]
    selection: Selection,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub(super) async fn run(self, broker: impl Future<Output = anyhow::Result<Broker>>) -> anyhow::Result<()> {
        let mut found = ImportResponse::default();
        let finished = async { self.compare(&mut broker.await?, &mut found).await }.await;
        let agrees = found.differences.is_empty();
        self.report(&found, finished.is_ok())?;
        match finished {
            Ok(()) if agrees => Ok(()),
            finished => Err(Exit { code: if agrees { COULD_NOT_TELL } else { DAMAGE }, error: finished.err() }.into()),
        }
    }

    async fn compare(&self, broker: &mut Broker, found: &mut ImportResponse) -> anyhow::Result<()> {
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(200));
        *found = broker.ask(&self.selection.request(Action::Check)).await?;
        ensure!(!found.topics.is_empty(), "no such topic is imported; see: sakia import status");
        for topic in &found.topics {
            let mut position = Some(Position::default());
            while position.is_some() && found.differences.len() < DIFFERENCES_MAX {
                bar.set_message(format!(
                    "{} compared; at {}",
                    ByteSize(found.compared_bytes),
                    output::escape(&topic.name)
                ));
                let (action, topics) = (Action::CheckBatches.into(), vec![topic.name.clone()]);
                let step = broker.ask(&ImportRequest { action, topics, position, ..ImportRequest::default() }).await?;
                found.batches += step.batches;
                found.compared_bytes += step.compared_bytes;
                found.rewritten_batches += step.rewritten_batches;
                found.differences.extend(step.differences);
                position = step.position;
            }
        }
        Ok(())
    }

    fn report(&self, found: &ImportResponse, is_finished: bool) -> anyhow::Result<()> {
        let ImportResponse { topics, batches, compared_bytes, rewritten_batches, differences, notes, .. } = found;
        if self.json {
            let report = fields! {
                ok: is_finished && differences.is_empty(),
                topics: topics.len(),
                batches: *batches,
                compared_bytes: *compared_bytes,
                rewritten_batches: *rewritten_batches,
                differences: differences.iter().cloned().collect::<Node>(),
                notes: notes.iter().cloned().collect::<Node>(),
            };
            return tree::print(report, true);
        }
        notes.iter().for_each(|note| output::note(&format!("note: {note}")));
        differences.iter().try_for_each(|difference| output::line(difference))?;
        if !is_finished {
            return Ok(());
        }
        let verdict = if differences.is_empty() {
            "the copy agrees with the source".into()
        } else {
            counted(differences.len(), "difference")
        };
        let compared = format!("{}, {}, batches: {batches}", counted(topics.len(), "topic"), ByteSize(*compared_bytes));
        let rewritten = (*rewritten_batches > 0)
            .then(|| format!("; {rewritten_batches} have been compacted or recompressed since"));
        output::line(&format!("{verdict}: {compared}{}", rewritten.unwrap_or_default()))
    }
}

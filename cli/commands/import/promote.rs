//! `sakia import promote`. Each request is one attempt, and this asks until one succeeds.

use std::time::Duration;

use anyhow::{bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use sakia_protocol::import::{Action, ImportRequest, ImportResponse, Prospect, TopicStatus};
use sakia_state::proto::topic_import::Phase;
use tokio::time::{Instant, sleep};

use super::broker::{Broker, Selection};
use super::status;
use crate::commands::consent::{Consent, counted};
use crate::output;
use crate::settings::values;

const NOTE_PAUSE: Duration = Duration::from_secs(2);
const ATTEMPT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub(super) struct Promote {
    #[command(flatten)]
    selection: Selection,

    /// Promote although the source is still being written, or is gone. Open transactions are aborted
    #[arg(long)]
    force: bool,

    /// How long to keep trying while the source moves and the copy comes no nearer
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = values::duration)]
    wait: Duration,

    #[command(flatten)]
    consent: Consent,
}

/// `None` if the source does not say.
fn lag<'status>(mut topics: impl Iterator<Item = &'status TopicStatus>) -> Option<u64> {
    topics.try_fold(0_u64, |sum, topic| Some(sum.saturating_add(topic.lag?)))
}

impl Promote {
    pub(super) async fn run(self, broker: &mut Broker) -> anyhow::Result<()> {
        let before = broker.ask(&self.selection.request(Action::Status)).await?;
        ensure!(!before.topics.is_empty(), "no such topic is imported; see: sakia import status");
        if let Some(loss) = self.loss(&before) {
            self.consent.ask(&loss)?;
        }
        let mut request = ImportRequest { force: self.force, ..self.selection.request(Action::Promote) };
        let mut deadline = Instant::now() + self.wait;
        let mut said = None;
        let promoted = loop {
            request.at_once = self.force && Instant::now() >= deadline;
            let attempt = match broker.ask(&request).await {
                Err(error) if self.force && !request.at_once => {
                    ImportResponse { waiting_for: Some(error.to_string()), ..Default::default() }
                }
                attempt => attempt?,
            };
            let Some(reason) = &attempt.waiting_for else { break attempt };
            if attempt.prospect() == Prospect::CatchingUp {
                deadline = Instant::now() + self.wait;
            } else if attempt.prospect() == Prospect::Blocked && !self.force && Instant::now() >= deadline {
                bail!("nothing was promoted, since {reason}; try again with a longer --wait, or give --force");
            }
            if said.as_ref().is_none_or(|(said, at): &(String, Instant)| said != reason && at.elapsed() >= NOTE_PAUSE) {
                output::note(&format!("waiting, since {reason}"));
                said = Some((reason.clone(), Instant::now()));
            }
            sleep(ATTEMPT_PAUSE).await;
        };
        status::print(&promoted)?;
        if let Some(left @ 1..) = lag(promoted.topics.iter()) {
            output::note(&format!("warning: {} of the source did not arrive", counted(left as usize, "offset")));
        }
        Ok(())
    }

    /// What the promotion would destroy or leave behind (R17).
    fn loss(&self, status: &ImportResponse) -> Option<String> {
        let topics = || status.topics.iter().filter(|topic| topic.state != Phase::Promoted.name());
        let overdue_bytes: u64 = topics().map(|topic| topic.overdue_bytes).sum();
        let expired = (overdue_bytes > 0).then(|| {
            format!(
                "About {} of records are past their topics' retention, and expire once those are promoted.",
                ByteSize(overdue_bytes)
            )
        });
        let forced = (self.force && topics().next().is_some()).then(|| {
            let lag =
                lag(topics()).map_or("an unknown number of offsets".into(), |lag| counted(lag as usize, "offset"));
            format!(
                "The copy lacks {lag}. What it cannot fetch in time never arrives, even if it is the rest of a \
                 transaction, and open transactions are aborted."
            )
        });
        let halted = topics().filter(|topic| self.force && topic.state != Phase::Following.name());
        let halted =
            halted.map(|it| format!("{} is {}: {}.", it.name, it.state, it.reason.as_deref().unwrap_or_default()));
        halted.chain(forced).chain(expired).reduce(|one, other| format!("{one} {other}"))
    }
}

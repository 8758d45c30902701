//! `sakia import`: its flags, and starting and stopping. The brokers do the work, and hold the source's secrets.

mod broker;
mod check;
mod promote;
mod status;

use clap::{ArgGroup, Args, Subcommand};
use sakia_protocol::import::{Action, ImportRequest};

use self::broker::{Broker, Selection};
use super::connect::Connect;
use crate::settings::values;

/// Copy topics from Kafka with their offsets, follow them, and cut over. Brokers name the source with --import-from
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia import start --topic orders
  sakia import status --watch
  sakia import promote --topic orders")]
pub struct Import {
    #[command(subcommand)]
    step: Step,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Step {
    /// Begin to copy and follow topics, or resume them. An option holds for all imports until it is given again
    #[command(group = chosen(), after_help = "Examples:
  sakia import start --topic orders --topic payments
  sakia import start --pattern 'orders\\..*' --rate 100MiB
  sakia import start --all")]
    Start(Start),

    /// Show each topic's state and lag
    #[command(after_help = "Examples:\n  sakia import status\n  sakia import status --watch")]
    Status(status::Status),

    /// Compare the copy with the source. Exits 0 if they agree, 1 if they differ, 2 if it could not tell
    #[command(after_help = "Example:\n  sakia import check --topic orders --json")]
    Check(check::Check),

    /// Wait until the source stands still, take its last group offsets, and open the topics for writes
    #[command(group = chosen(), after_help = "Examples:
  sakia import promote --topic orders --topic payments
  sakia import promote --all --force")]
    Promote(promote::Promote),

    /// Give up. The copy stays, read-only, until it is deleted, resumed or promoted with --force
    #[command(group = chosen(), after_help = "Example:\n  sakia import stop --topic orders")]
    Stop(Selection),
}

#[derive(Debug, Args)]
struct Start {
    #[command(flatten)]
    selection: Selection,

    /// The most that all brokers together read from the source in a second [default: unlimited]
    #[arg(long, value_name = "SIZE|unlimited", value_parser = rate)]
    rate: Option<u64>,

    /// Leave the source's ACLs out
    #[arg(long, value_name = "true|false", value_parser = values::switch)]
    #[arg(num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    without_acls: Option<bool>,

    /// Leave the source's quotas out
    #[arg(long, value_name = "true|false", value_parser = values::switch)]
    #[arg(num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    without_quotas: Option<bool>,

    /// Go on, and do not stop, where the source deletes records or tombstones before they are copied
    #[arg(long, value_name = "true|false", value_parser = values::switch)]
    #[arg(num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    skip_expired: Option<bool>,
}

/// A step that changes something is never meant for all topics by omission.
fn chosen() -> ArgGroup {
    ArgGroup::new("chosen").args(["topic", "pattern", "all"]).required(true).multiple(true)
}

fn rate(text: &str) -> Result<u64, &'static str> {
    if text.eq_ignore_ascii_case("unlimited") { Ok(0) } else { values::size(text.trim_end_matches("/s")) }
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        let broker = Broker::connect(&self.connect);
        let request = match self.step {
            Step::Status(status) => return status.run(&mut broker.await?).await,
            Step::Check(check) => return check.run(broker).await,
            Step::Promote(promote) => return promote.run(&mut broker.await?).await,
            Step::Stop(selection) => selection.request(Action::Stop),
            Step::Start(Start { selection, rate, without_acls, without_quotas, skip_expired }) => {
                let request = selection.request(Action::Start);
                ImportRequest { bytes_per_second: rate, without_acls, without_quotas, skip_expired, ..request }
            }
        };
        status::print(&broker.await?.ask(&request).await?)
    }
}

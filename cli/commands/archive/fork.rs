//! `sakia fork`: makes a writable cluster of one moment, which shares its parent's records.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use sakia_archive::Progress;
use sakia_archive::restore::{ForkRequest, Plan, Request};
use sakia_store::Location;
use uuid::Uuid;

use super::detach::{Detach, Show};
use super::restore::{BUFFER_BYTES, topic_fields};
use super::selection::When;
use super::{Bar, Source, Target, explain, open_archive, with_exit_code};
use crate::commands::tree::{Fields, Node, fields, print};
use crate::settings::values;
use crate::wal::address;
use crate::{host, output};

/// Make a writable cluster of this one, as it is or as it was, that copies no records; needs no broker
#[derive(Debug, Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    after_help = "A fork reads its parent's records, which a pin keeps, until it is detached.

Examples:
  sakia fork --store s3://logs/prod --into s3://logs/drill --pin-for 24h
  sakia fork --store s3://logs/prod --into s3://logs/recovered --at '15m ago'
  sakia fork detach --bootstrap recovered.example.com:9092"
)]
pub struct Fork {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    target: Option<Target>,

    /// With --into-profile: the AWS profile by which the fork's brokers are to read the parent
    #[arg(long, value_name = "NAME", value_parser = values::word)]
    parent_profile: Option<String>,

    #[command(flatten)]
    when: When,

    /// Take only this topic; may be repeated. Its objects can hold others too, so hand data over with `restore`
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Options")]
    topic: Vec<String>,

    /// Let the pin expire after this long, as for a drill. The fork then loses the records that its parent deletes
    #[arg(long, value_name = "DURATION", value_parser = values::interval, help_heading = "Options")]
    pin_for: Option<Duration>,

    /// Show the plan, and write nothing
    #[arg(long, help_heading = "Options")]
    dry_run: bool,

    /// Print JSON, with sizes in bytes and times in milliseconds
    #[arg(long, help_heading = "Options")]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum Action {
    Detach(Detach),
    Show(Show),
}

impl Fork {
    pub async fn run(self) -> anyhow::Result<()> {
        let target = match (&self.action, &self.target) {
            (Some(Action::Detach(detach)), _) => return detach.run().await,
            (Some(Action::Show(show)), _) => return show.run().await,
            (None, target) => target.as_ref().context("give --into")?,
        };
        let bar = Arc::new(Bar::new());
        let forked = self.fork(target, bar.clone()).await;
        bar.clear();
        let (fields, conclusion) = forked.map_err(|error| with_exit_code(explain(error)))?;
        print(fields, self.json).map_err(with_exit_code)?;
        if self.json { Ok(()) } else { output::line(&conclusion) }
    }

    async fn fork(&self, target: &Target, progress: Arc<dyn Progress>) -> anyhow::Result<(Fields, String)> {
        crate::allocator::trim_above(BUFFER_BYTES).context("cannot start threads")?;
        let (location, wal) = self.source.start()?;
        let into = &target.into;
        target.check(&location)?;
        let is_s3 = matches!(location, Location::S3 { .. });
        ensure!(is_s3 || self.parent_profile.is_none(), "--parent-profile needs an s3:// store");
        ensure!(
            !is_s3 || target.options().profile.is_none() || self.parent_profile.is_some(),
            "the fork's brokers will have the target's credentials; name the AWS profile by which they are to read \
             {location} with --parent-profile"
        );
        let source = Arc::new(open_archive(&location, &wal).await.with_context(|| format!("cannot read {location}"))?);
        let source_id = source.cluster_id();
        let forking = || format!("cannot fork {location} into {into}");
        let request = Request {
            moment: self.when.moment(&source).await.with_context(forking)?,
            cut: self.when.at_cut.clone(),
            topics: self.topic.iter().cloned().collect(),
            is_fork: true,
            ..Request::default()
        };
        let plan = Plan::new(source, target.peek().await?, request, progress.as_ref()).await.with_context(forking)?;
        let topics = plan.topics();
        let mut copy = None;
        let mut conclusion = "This is the plan. Nothing was written.".to_owned();
        if !self.dry_run {
            let fork = ForkRequest {
                store: address(&location),
                profile: self.parent_profile.clone().unwrap_or_default(),
                holder: address(into),
                actor: host::actor("fork"),
                pin_for_ms: self.pin_for.map(|it| it.as_millis().try_into()).transpose()?,
            };
            let store = sakia_store::open(into, &target.options()).await?;
            let (made, pin) = plan.fork(&fork, store, &progress).await.with_context(forking)?;
            conclusion = match &pin {
                Some(_) if self.pin_for.is_some() => format!(
                    "A broker can serve the fork. Unless you run `sakia fork detach` before its pin expires, it will \
                     lose its records as they leave {location}."
                ),
                Some(pin) => format!(
                    "A broker can serve the fork. It needs {location} until you run `sakia fork detach`. If you \
                     discard it instead, run: sakia pin release {pin} --store {location}"
                ),
                None => "A broker can serve the fork. It has all its records, and does not need its parent.".into(),
            };
            copy = Some(fields! {
                cluster_id: Uuid::from_u128(made.cluster_id).to_string(),
                shared_bytes: Node::Bytes(pin.as_ref().map_or(0, |_| topics.iter().map(|topic| topic.bytes).sum())),
                written_bytes: Node::Bytes(made.written_bytes),
                detached: pin.is_none(),
                pin_for_ms: fork.pin_for_ms.filter(|_| pin.is_some()).map(Node::DurationMs),
                pin: pin,
                grace_ms: Node::DurationMs(sakia_state::GRACE_MS),
            });
        }
        let fields = fields! {
            store: location.to_string(),
            into: into.to_string(),
            source_cluster_id: Uuid::from_u128(source_id).to_string(),
            entry: plan.entry().map(|(slot, _)| slot),
            entry_time_ms: plan.entry().map(|(_, time_ms)| Node::TimeMs(time_ms)),
            topics: Node::table(topics, topic_fields),
            groups: plan.groups(),
            schemas: plan.schemas(),
            aborted_transactions: plan.aborted_transactions().into_iter().collect::<Node>(),
            copy: copy,
        };
        Ok((fields, conclusion))
    }
}

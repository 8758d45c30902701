//! `sakia pin`: lists the states that garbage collection keeps for forks and cuts, and releases a fork's.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use sakia_archive::Archive;
use sakia_archive::pins::Cost;
use sakia_store::OpenOptions;
use sakia_wal::Host;
use sakia_wal::bucket::BucketError;

use super::{Source, hide_unused, open_archive};
use crate::commands::consent::Consent;
use crate::commands::stored;
use crate::commands::tree::{Node, fields, print};
use crate::host::{self, ThisHost};
use crate::output;

/// List who keeps how many bytes beyond the history window, or release a fork's pin; needs no broker
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  sakia pin list --store s3://logs/prod")]
pub struct Pin {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the pins. EXTRA is what the cluster itself no longer needs of a pin's objects
    #[command(mut_args(hide_unused), after_help = "Example:\n  sakia pin list --store s3://logs/prod --json")]
    List {
        #[command(flatten)]
        source: Source,

        /// Print JSON, with sizes in bytes and times in milliseconds
        #[arg(long, help_heading = "Options")]
        json: bool,
    },

    /// Release the pin of a fork that you have discarded. One that is still in use must be detached instead
    #[command(
        mut_args(hide_unused),
        after_help = "Example:\n  sakia pin release fork-0f8fad5b-d9cb-469f-a165-70867728950e --store s3://logs/prod"
    )]
    Release {
        #[command(flatten)]
        source: Source,

        /// As `sakia pin list` shows it
        #[arg(help_heading = "Arguments")]
        name: String,

        #[command(flatten, next_help_heading = "Options")]
        consent: Consent,
    },
}

impl Pin {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::List { source, json } => list(&source, json).await,
            Action::Release { source, name, consent } => release(&source, &name, consent).await,
        }
    }
}

async fn list(source: &Source, json: bool) -> anyhow::Result<()> {
    let (location, wal) = source.start()?;
    let read = async { open_archive(&location, &wal).await?.pin_costs().await };
    let (mut costs, state) = read.await.with_context(|| format!("cannot read {location}"))?;
    // With no broker the cluster's time stands still, and expiry comes that much later.
    let now = state.now_by(ThisHost.now_ms());
    for Cost { pin, .. } in &mut costs {
        pin.expires_ms = pin.expires_ms.map(|expires_ms| now.to_wall_ms(expires_ms));
    }
    let row = |Cost { pin, bytes, extra_bytes }: &Cost| {
        fields! {
            name: pin.name.as_str(),
            holder: pin.holder.as_str(),
            entry: pin.slot,
            created_ms: Node::TimeMs(pin.created_wall_ms),
            expires_ms: pin.expires_ms.map(Node::TimeMs),
            size_bytes: Node::Bytes(*bytes),
            extra_bytes: Node::Bytes(*extra_bytes),
        }
    };
    print(fields! { pins: Node::table(costs, row) }, json)
}

async fn release(source: &Source, name: &str, consent: Consent) -> anyhow::Result<()> {
    let (location, wal) = source.start()?;
    let options = OpenOptions { read_only: false, ..wal.options.clone() };
    let bucket = stored::open_main(&location, &options).await.with_context(|| format!("cannot open {location}"))?;
    bucket.find_parents(&wal).await?;
    let archive = Archive::sharing(bucket.into(), Arc::new(ThisHost));
    let journal = archive.journal();
    let pins = journal.read_pins().await?;
    let pin = pins.named(name).with_context(|| format!("{location} has no pin {name:?}; see: sakia pin list"))?;
    ensure!(
        pin.is_for_fork(),
        "that pin is for the {}, and goes with it; use `sakia cut delete` or `sakia topic undelete --cancel`",
        pin.holder
    );
    match async { anyhow::Ok(stored::replay(&stored::open(&location, &wal).await?).await?.state) }.await {
        Ok(state) => {
            let now_ms = state.now_by(ThisHost.now_ms()).cluster_ms;
            state.check_pin_release(name, now_ms).map_err(|refusal| anyhow!(refusal.message))?;
        }
        // Nobody could propose anything there.
        Err(error)
            if matches!(error.downcast_ref(), Some(BucketError::Damaged { .. } | BucketError::WalMissing { .. })) => {}
        Err(error) => return Err(error.context("cannot tell whether this needs an approved proposal")),
    }
    sakia_store::probe(journal.bucket().store().as_ref(), rand::random()).await?;
    consent.ask(&format!(
        "Unless the fork in {} has been detached or discarded, it will lose up to {} of records as they leave this cluster.",
        pin.holder,
        ByteSize(pin.size_bytes)
    ))?;
    let actor = host::actor("pin");
    journal.release_pin(name, Some(&actor)).await?;
    // A fork of a fork has a pin in each ancestor.
    if let Some(note) = archive.release_in_parents(name, &actor).await? {
        output::note(&note);
    }
    output::line(&format!("released pin {name}"))
}

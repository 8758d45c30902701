//! `sakia freeze`: sets, lists and clears freezes.

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, Subcommand};
use sakia_client::Cluster;
use sakia_protocol::governance::GovernanceRequest;
use sakia_state::proto::{Freeze, Frozen, TopicScope, step};
use sakia_state::signing::SigningKey;

use super::{Scope, ask, read_key, take};
use crate::commands::connect::Connect;
use crate::commands::consent::{Consent, counted};
use crate::commands::tree::{self, Fields, Node, fields};
use crate::output;

/// Stop topics from taking writes or losing records, from one exact entry on
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia freeze set --topic orders --reason 'legal hold 2027-14'
  sakia freeze list
  sakia freeze clear --topic orders")]
pub struct Command {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Freeze topics, and print the entry and their end offsets. Reading and finishing transactions go on
    #[command(after_help = "Examples:
  sakia freeze set --topic orders --reason 'legal hold 2027-14'
  sakia freeze set --prefix billing. --reason 'incident 52' --key alice.key")]
    Set {
        #[command(flatten)]
        scope: Scope,

        /// Why, in up to 1,024 bytes
        #[arg(long, value_name = "TEXT")]
        reason: String,

        /// Sign it with an approver's private key. It then takes an approver to clear it
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,

        /// Print JSON, with times in milliseconds
        #[arg(long)]
        json: bool,
    },

    /// List the freezes. A scope that ends in * is a prefix
    #[command(after_help = "Example:\n  sakia freeze list --json")]
    List {
        /// Print JSON, with times in milliseconds
        #[arg(long)]
        json: bool,
    },

    /// Clear a freeze, named as it was set. Retention and compaction then catch up
    #[command(after_help = "Example:\n  sakia freeze clear --prefix billing. --key alice.key")]
    Clear {
        #[command(flatten)]
        scope: Scope,

        /// An approver's private key, for a freeze that is signed
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,

        #[command(flatten)]
        consent: Consent,
    },
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Set { scope, reason, key, json } => {
                let key = key.as_deref().map(read_key).transpose()?;
                let freeze = Freeze { scope: Some(scope.into()), reason, ..Freeze::default() };
                let set = take(&mut self.connect.cluster().await?, step::Kind::Freeze(freeze), key.as_ref()).await;
                show(set.context("cannot freeze")?.frozen.unwrap_or_default(), json)
            }
            Action::List { json } => {
                let request = GovernanceRequest { lists_freezes: true, ..GovernanceRequest::default() };
                let listed = ask(&mut self.connect.cluster().await?, &request).await;
                let freezes = listed.context("cannot list the freezes")?.freezes;
                tree::print(fields! { freezes: Node::table(freezes, row) }, json)
            }
            Action::Clear { scope, key, consent } => {
                let key = key.as_deref().map(read_key).transpose()?;
                let cleared = clear(&mut self.connect.cluster().await?, scope.into(), key, consent).await;
                cleared.context("cannot clear the freeze")
            }
        }
    }
}

fn row(freeze: &Freeze) -> Fields {
    fields! {
        scope: freeze.scope().to_string(),
        entry: freeze.slot,
        time_ms: Node::TimeMs(freeze.wall_ms),
        by: freeze.principal.as_str(),
        signer: freeze.signature.as_ref().map(|signature| signature.signer.as_str()),
        reason: freeze.reason.as_str(),
    }
}

fn show(Frozen { freeze, topics, existed }: Frozen, json: bool) -> anyhow::Result<()> {
    if existed {
        output::note("It was frozen already, and the offsets are those of now.");
    } else if topics.is_empty() {
        output::note("No topic has this prefix yet.");
    }
    let open: usize = topics.iter().map(|topic| topic.open.len()).sum();
    if open > 0 {
        output::note(&format!("Open transactions will still add {}, and no records.", counted(open, "marker")));
    }
    let ends =
        topics.iter().flat_map(|it| (0..).zip(&it.ends).map(|(index, end): (i32, _)| (it.name.clone(), index, *end)));
    let ends = Node::table(ends.collect(), |(topic, partition, offset)| {
        fields! { topic: topic.as_str(), partition: *partition, offset: *offset }
    });
    let mut shown = row(&freeze.unwrap_or_default());
    shown.extend(fields! { end_offsets: ends });
    tree::print(shown, json)
}

async fn clear(
    cluster: &mut Cluster,
    scope: TopicScope,
    key: Option<SigningKey>,
    consent: Consent,
) -> anyhow::Result<()> {
    let all = ask(cluster, &GovernanceRequest { lists_freezes: true, ..GovernanceRequest::default() }).await?.freezes;
    let mut wider = all.iter().map(Freeze::scope).filter(|it| it.is_prefix && it.covers(&scope.name) && **it != scope);
    let wider = wider.next_back().map(|wider| format!("the freeze of {wider} covers it; see: sakia freeze list"));
    let freeze = all.iter().find(|freeze| *freeze.scope() == scope).with_context(|| {
        format!("there is no freeze of {scope}{}", wider.as_ref().map(|it| format!(", but {it}")).unwrap_or_default())
    })?;
    consent.ask(&format!(
        "This clears the freeze of {scope}, which {} set at {}: {}. Retention and compaction then delete what they have \
         spared since.",
        freeze.principal,
        output::time(freeze.wall_ms),
        freeze.reason
    ))?;
    let named = Freeze { scope: Some(scope.clone()), slot: freeze.slot, ..Freeze::default() };
    take(cluster, step::Kind::Clear(named), key.as_ref()).await?;
    output::line(&format!("cleared the freeze of {scope}{}", wider.map(|it| format!(", but {it}")).unwrap_or_default()))
}

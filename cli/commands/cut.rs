//! `sakia cut`: takes, defines, lists, shows, verifies and deletes cuts.

use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use sakia_client::{Cluster, Error};
use sakia_protocol::ResponseError;
use sakia_protocol::rewind::{self, Cut, CutTopic, Definition, Reach, RewindRequest, RewindResponse};

use super::archive;
use super::connect::Connect;
use super::consent::{Consent, counted};
use super::rewind::{ask, ask_for_cut, reference, request, stable_offsets};
use super::tree::{self, Fields, Node, fields};
use crate::output;
use crate::settings::values;

/// Mark a consistent moment across topics, to restore, fork, read or rewind to
#[derive(Debug, Args)]
#[command(after_help = "NAME@EPOCH is one cut, and NAME alone is the newest of that name.

Examples:
  sakia cut take before-deploy
  sakia cut define nightly --every 24h --keep 7 --pin
  sakia cut list")]
pub struct Command {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Take a cut that holds all that has been acknowledged. Taking a name again adds an epoch
    #[command(after_help = "Examples:
  sakia cut take before-deploy
  sakia cut take year-end --topic orders --topic payments --pin")]
    Take {
        #[command(flatten)]
        contents: Contents,

        /// Print JSON, with each partition's offset
        #[arg(long)]
        json: bool,
    },

    Define(Define),

    #[command(mut_args(archive::hide_unused))]
    Verify(Box<archive::verify::VerifyCut>),

    /// List the cuts, and the definitions of periodic ones
    #[command(after_help = "Example:\n  sakia cut list --json")]
    List {
        /// Print JSON, with times in milliseconds
        #[arg(long)]
        json: bool,
    },

    /// Show a cut's moment, topics and open transactions
    #[command(after_help = "Examples:
  sakia cut show nightly
  sakia cut show nightly@3 --topic orders --json")]
    Show {
        /// The cut; a name alone is its newest
        #[arg(value_name = "NAME[@EPOCH]")]
        cut: String,

        /// Show only this topic; may be repeated
        #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
        topic: Vec<String>,

        /// Print JSON, with each partition's offset
        #[arg(long)]
        json: bool,
    },

    /// Delete cuts, and let go of what only their pins keep
    #[command(after_help = "Examples:
  sakia cut delete nightly@3
  sakia cut delete nightly --yes")]
    Delete {
        /// The cut; a name alone is all of its epochs, and its definition
        #[arg(value_name = "NAME[@EPOCH]")]
        cut: String,

        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Debug, Args)]
struct Contents {
    /// Up to 128 letters, digits, dots, hyphens and underscores
    name: String,

    /// Only this topic; may be repeated [default: all]
    #[arg(short, long, value_name = "NAME", value_delimiter = ',')]
    topic: Vec<String>,

    /// Keep the cut's records and state until it is deleted, whatever retention and the history window do
    #[arg(long)]
    pin: bool,
}

impl Contents {
    fn request(&self, action: rewind::Action) -> RewindRequest {
        RewindRequest { topics: self.topic.clone(), pin: self.pin, ..request(action, &self.name) }
    }
}

/// Take a cut periodically, unless nothing has moved, and keep the newest ones
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia cut define hourly --every 1h --keep 24
  sakia cut define hourly --stop")]
struct Define {
    #[command(flatten)]
    contents: Contents,

    /// How often, at least 1s
    #[arg(long, value_name = "DURATION", value_parser = period, required_unless_present = "stop")]
    every: Option<Duration>,

    /// How many of its periodic cuts stay. Those taken by hand, or before --pin was changed, are not counted
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(required_unless_present = "stop")]
    keep: Option<u32>,

    /// Take no more cuts of this name. Those that exist stay
    #[arg(long, conflicts_with_all = ["every", "keep", "topic", "pin"])]
    stop: bool,

    #[command(flatten)]
    consent: Consent,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    Some(values::duration(text)?).filter(|every| every.as_secs() >= 1).ok_or("write at least 1s")
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let cluster = async || self.connect.cluster().await;
        match self.action {
            Action::Take { contents, json } => {
                let taken = ask_for_cut(&mut cluster().await?, &contents.request(rewind::Action::TakeCut)).await;
                let taken = taken.with_context(|| format!("cannot take cut {:?}", contents.name))?;
                if contents.pin && taken.reach() != Reach::Pinned {
                    output::note("Its pin is not stored yet, and the history stays until it is. See: sakia pin list");
                }
                show(taken, json)
            }
            Action::Verify(verify) => verify.run().await,
            Action::Define(define) => define.run(&mut cluster().await?).await,
            Action::List { json } => list(all(&mut cluster().await?).await?, json),
            Action::Show { cut, topic, json } => {
                let request = RewindRequest { topics: topic, ..request(rewind::Action::ShowCut, &cut) };
                show(ask_for_cut(&mut cluster().await?, &request).await?, json)
            }
            Action::Delete { cut, consent } => delete(&mut cluster().await?, &cut, consent).await,
        }
    }
}

async fn all(cluster: &mut Cluster) -> anyhow::Result<RewindResponse> {
    ask(cluster, &request(rewind::Action::ListCuts, "")).await.context("cannot list the cuts")
}

impl Define {
    async fn run(self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let name = &self.contents.name;
        let mut request = self.contents.request(rewind::Action::DefineCut);
        let mut done = format!("no more cuts are taken as {name}; those that exist stay");
        if let Some((every, keep)) = self.every.zip(self.keep) {
            let mut cuts = all(cluster).await?.cuts;
            cuts.retain(|cut| cut.name == *name && cut.is_periodic && (cut.reach() == Reach::Pinned) == request.pin);
            cuts.truncate(cuts.len().saturating_sub(keep as usize));
            if !cuts.is_empty() {
                self.consent.ask(&format!("This deletes the oldest of {name}: {}.", loss(&cuts)))?;
            }
            if !request.pin {
                output::note("Without --pin, a cut can be restored only while it is in the history window.");
            }
            request = RewindRequest { every_ms: every.as_millis() as i64, keep, ..request };
            done = format!("defined cut {name}: every {}, keeping {keep}", humantime::format_duration(every));
        }
        ask(cluster, &request).await.with_context(|| format!("cannot define cut {name:?}"))?;
        output::line(&done)
    }
}

/// Such as "3 cuts, 1 of them pinned" (R17).
fn loss(cuts: &[Cut]) -> String {
    let pinned = cuts.iter().filter(|cut| cut.reach() == Reach::Pinned).count();
    let records = if pinned > 0 { ", and the records that only those pins keep" } else { "" };
    format!("{}, {pinned} of them pinned{records}", counted(cuts.len(), "cut"))
}

async fn delete(cluster: &mut Cluster, wanted: &str, consent: Consent) -> anyhow::Result<()> {
    let RewindResponse { mut cuts, definitions, .. } = all(cluster).await?;
    cuts.retain(|cut| cut.name == wanted || reference(cut) == wanted);
    let is_defined = definitions.iter().any(|definition| definition.name == wanted);
    if cuts.is_empty() && !is_defined {
        bail!("cut {wanted:?} does not exist; see: sakia cut list");
    }
    let definition = if is_defined { " and its definition" } else { "" };
    consent.ask(&format!("This deletes {wanted}{definition}: {}.", loss(&cuts)))?;
    match ask(cluster, &request(rewind::Action::DeleteCut, wanted)).await {
        // An earlier attempt deleted it, and its reply was lost.
        Err(error) if matches!(error.downcast_ref(), Some(Error::Answered(ResponseError::ResourceNotFound, _))) => {}
        deleted => _ = deleted.with_context(|| format!("cannot delete cut {wanted:?}"))?,
    }
    output::line(&format!("deleted {}{definition}", counted(cuts.len(), "cut")))
}

fn heading(cut: &Cut) -> Fields {
    fields! {
        name: cut.name.as_str(),
        epoch: cut.epoch,
        entry: cut.entry,
        time_ms: Node::TimeMs(cut.time_ms),
        reach: match cut.reach() {
            Reach::Pinned => "pinned",
            Reach::InHistory => "history",
            Reach::OffsetsOnly => "offsets-only",
        },
        until_ms: cut.until_ms.map(Node::TimeMs),
    }
}

fn list(RewindResponse { cuts, definitions, .. }: RewindResponse, json: bool) -> anyhow::Result<()> {
    let cuts = Node::table(cuts, |cut| {
        let mut row = heading(cut);
        row.extend(fields! { topics: cut.topic_count, partitions: cut.partition_count });
        row
    });
    let row = move |definition: &Definition| {
        let topics = match definition.topics.as_slice() {
            topics if json => topics.iter().map(String::as_str).collect(),
            [] => Node::from("all"),
            topics => topics.join(",").into(),
        };
        fields! {
            name: definition.name.as_str(),
            every_ms: Node::DurationMs(definition.every_ms),
            keep: definition.keep,
            topics: topics,
            pin: definition.pin,
        }
    };
    let definitions = Node::Table(definitions.len(), Box::new(move |index| row(&definitions[index])));
    tree::print(fields! { cuts: cuts, definitions: definitions }, json)
}

fn show(cut: Cut, json: bool) -> anyhow::Result<()> {
    let mut shown = heading(&cut);
    let open = cut.topics.iter().flat_map(|topic| topic.open.iter().map(|open| (topic.name.clone(), *open)));
    let open = Node::table(open.collect(), |(topic, open)| {
        fields! {
            topic: topic.as_str(),
            partition: open.partition,
            producer_id: open.producer_id,
            first_offset: open.first_offset,
        }
    });
    shown.extend(match json {
        true => fields! { offsets: offsets(&cut.topics) },
        false => fields! { topics: Node::table(cut.topics, topic_row) },
    });
    shown.extend(fields! { open_transactions: open });
    tree::print(shown, json)
}

fn topic_row(topic: &CutTopic) -> Fields {
    fields! {
        topic: format!("{}{}", topic.name, if topic.is_deleted { " (deleted since)" } else { "" }),
        partitions: topic.ends.len(),
        offsets: topic.ends.iter().copied().fold(0, i64::saturating_add),
    }
}

fn offsets(topics: &[CutTopic]) -> Node {
    let rows = topics.iter().flat_map(|topic| {
        let offsets = topic.ends.iter().copied().zip(stable_offsets(topic));
        (0..).zip(offsets).map(|(partition, offsets): (i32, _)| (topic.name.clone(), partition, offsets))
    });
    Node::table(rows.collect(), |(topic, partition, (offset, stable_offset))| {
        fields! { topic: topic.as_str(), partition: *partition, offset: *offset, stable_offset: *stable_offset }
    })
}

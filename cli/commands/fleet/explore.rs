//! The tools that explore a bus, whoever publishes on it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Error, ensure};
use clap::{ArgGroup, Args};
use sakia_fleet::Selector;
use sakia_fleet::bus::Interest;
use sakia_fleet::judge::explore;
use sakia_fleet::model::Model;
use sakia_fleet::report::Outcome;
use sakia_schema::Kind;

use super::feed::{ENDLESS, Feed, Next, ROUND_S, Source, Window};
use super::flags::Fleet;
use super::heard::Heard;
use super::{dot, render, show};
use crate::settings::values;

/// For a verdict that rests on silence. Whatever a broker repeats is sent within it.
const SILENCE_S: u64 = 10;
/// `bench` asks each producer no more often than this.
const QUESTION_INTERVAL: Duration = Duration::from_millis(50);
const SELECTOR: &str =
    "Which keys: a subject such as health or 'topic/*', or more of a key, as in state/sakia-2/health";

#[derive(Debug, Args)]
pub(super) struct Tree {
    #[arg(help = SELECTOR, default_value = "v1/**")]
    selector: String,
    /// Show only this many chunks of each key, after the base
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..))]
    depth: Option<u8>,
    #[command(flatten)]
    window: Window<{ ROUND_S }>,
}

#[derive(Debug, Args)]
pub(super) struct Echo {
    #[arg(help = SELECTOR)]
    selector: String,
    /// After a key's first value, print only what changes
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    window: Window<{ ENDLESS }>,
}

#[derive(Debug, Args)]
pub(super) struct Get {
    #[arg(help = SELECTOR)]
    selector: String,
    #[command(flatten)]
    window: Window<0>,
}

#[derive(Debug, Args)]
pub(super) struct Schema {
    /// The type whose schema to print
    #[arg(value_name = "TYPE")]
    name: Option<String>,
    #[command(flatten)]
    window: Window<0>,
}

#[derive(Debug, Args)]
pub(super) struct Field {
    #[arg(help = SELECTOR)]
    selector: String,
    /// A field that should keep changing, besides those that the schema says so of; may be repeated
    #[arg(long, value_name = "PATH")]
    moves: Vec<String>,
    /// The TTL of a subject whose registry gives none; a field is stuck after three
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    ttl: Option<Duration>,
    #[command(flatten)]
    window: Window<{ SILENCE_S }>,
}

#[derive(Debug, Args)]
pub(super) struct Diff {
    /// A broker's node id, address or host name, any other producer's name, or a .zrec file
    one: String,
    /// Another of the same kind
    other: String,
    /// Which keys to compare [default: state, telemetry, registries and schemas]
    selector: Option<String>,
    /// Compare only this field, and what it holds
    #[arg(long, value_name = "PATH", default_value = "", hide_default_value = true)]
    field: String,
    #[command(flatten)]
    window: Window<{ ROUND_S }>,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("old").required(true))]
pub(super) struct Cutover {
    /// The base that should be quiet, or '' for none; the new one is --zenoh-base
    #[arg(long, value_name = "BASE", group = "old", value_parser = sakia_fleet::check_base)]
    old_base: Option<String>,
    /// The Kafka topic that should no longer be written
    #[arg(long, value_name = "TOPIC", group = "old", requires = "new_topic")]
    old_topic: Option<String>,
    /// The topic that takes its place
    #[arg(long, value_name = "TOPIC", requires = "old_topic", conflicts_with = "old_base")]
    new_topic: Option<String>,
    #[command(flatten)]
    window: Window<{ SILENCE_S }>,
}

#[derive(Debug, Args)]
pub(super) struct Retired {
    #[command(flatten)]
    window: Window<{ SILENCE_S }>,
}

#[derive(Debug, Args)]
pub(super) struct Bases {
    #[command(flatten)]
    window: Window<0>,
}

#[derive(Debug, Args)]
pub(super) struct Topology {
    /// Print a graph for Graphviz
    #[arg(long)]
    dot: bool,
    #[command(flatten)]
    window: Window<0>,
}

#[derive(Debug, Args)]
pub(super) struct Bench {
    /// The slowest that a producer's median answer may be
    #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = values::interval)]
    max_latency: Duration,
    #[command(flatten)]
    window: Window<{ ROUND_S }>,
}

/// A feed whose table keeps the keys that a user has named.
fn selected(
    fleet: &Fleet,
    source: &Source,
    text: &str,
    interest: fn(&str, &Selector) -> Interest,
) -> anyhow::Result<Feed> {
    fleet.feed(source, |base| {
        let selector = Selector::new(base, text).map_err(Error::msg)?;
        let interest = interest(base, &selector);
        Ok((Model::for_exploring(base, selector), interest))
    })
}

/// The registry's validator, which bounds the work for any schema and any payload.
fn decoder() -> explore::Decoder {
    explore::Decoder::new(|text| {
        let schema = sakia_schema::Schema::parse(Kind::Json, text, &[])?;
        let weight = schema.weight();
        Ok((Box::new(move |payload| schema.validate(payload)), weight))
    })
}

impl Tree {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let heard =
            Heard::during(selected(fleet, &self.window.source, &self.selector, Interest::in_keys)?, &self.window)?;
        heard.print(fleet, explore::tree(heard.model(), self.depth.map(usize::from)), show::tree)
    }
}

impl Echo {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let mut decoder = decoder();
        let feed = selected(fleet, &self.window.source, &self.selector, Interest::in_keys)?;
        let mut is_read = true;
        let heard = Heard::reading(feed, &self.window, |feed, arrival| {
            is_read &= match decoder.echo(&feed.model, arrival, self.diff) {
                Some(decoded) if fleet.json => render::stream_line(&serde_json::to_string(&decoded)?)?,
                Some(decoded) => show::sample(&decoded, feed.began)?,
                None => true,
            };
            Ok(is_read)
        })?;
        // A reader that has seen enough, such as `head`, is no failure.
        if !is_read {
            return Ok(Outcome::Clean);
        }
        heard.print(fleet, decoder.echoed(heard.model()), |()| Ok(()))
    }
}

impl Get {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let feed = selected(fleet, &self.window.source, &self.selector, Interest::in_answers)?;
        let heard = Heard::during(feed, &self.window)?;
        heard.print(fleet, decoder().get(heard.model()), show::values)
    }
}

impl Schema {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let plan = |base: &str| Ok((Model::for_window(base), Interest::in_brokers(base).with_schemas()));
        let heard = Heard::during(fleet.feed(&self.window.source, plan)?, &self.window)?;
        let text = if self.name.is_some() { show::schemas } else { show::types };
        heard.print(fleet, explore::types(heard.model(), self.name.as_deref()), text)
    }
}

impl Field {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let mut watch = explore::FieldWatch::new(self.moves.clone(), self.ttl);
        let feed = selected(fleet, &self.window.source, &self.selector, Interest::in_keys)?;
        let heard = Heard::reading(feed, &self.window, |feed, arrival| {
            watch.hear(&feed.model, arrival);
            Ok(true)
        })?;
        heard.print(fleet, watch.report(heard.model()), show::fields)
    }
}

impl Diff {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let plan = |base: &str| {
            let selector = match &self.selector {
                Some(text) => Selector::new(base, text).map_err(Error::msg)?,
                None => Selector::under(&[base]).with_replies(base),
            };
            Ok((Model::for_exploring(base, selector), Interest::in_all(&[base]).with_schemas()))
        };
        let hear = |source: &Source| Heard::during(fleet.feed(source, plan)?, &self.window);
        let sides = [&*self.one, &*self.other];
        let is_file = |side: &&str| Path::new(side).extension().is_some_and(|it| it.eq_ignore_ascii_case("zrec"));
        if !sides.iter().any(is_file) && !sides.iter().all(|side| Path::new(side).is_file()) {
            let heard = hear(&self.window.source)?;
            let report = explore::diff_producers(heard.model(), sides, &self.field).map_err(Error::msg)?;
            return heard.print(fleet, report, show::changes);
        }
        ensure!(self.window.source.from.is_none(), "--from is for two brokers in one recording");
        let [one, other] = sides.map(|side| hear(&Source { from: Some(side.into()) }));
        let (one, other) = (one?, other?);
        let report = explore::diff_recordings([one.model(), other.model()], &self.field);
        one.print(fleet, other.judged(report), show::changes)
    }
}

impl Cutover {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        if let (Some(old), Some(new)) = (&self.old_topic, &self.new_topic) {
            ensure!(old != new, "--old-topic and --new-topic are the same");
            let mut cutover = explore::TopicCutover::new(old, new);
            let mut feed =
                fleet.feed(&self.window.source, |base| Ok((Model::for_window(base), Interest::in_brokers(base))))?;
            let asked = self.window.length.unwrap_or(Duration::from_secs(SILENCE_S));
            let length =
                feed.is_live().then(|| asked.saturating_add(explore::TopicCutover::DELAY)).or(self.window.length);
            let is_whole = feed.follow(&Window::<0> { length, ..Window::default() }, |feed, next| {
                (next == Next::Step).then(|| cutover.step(&feed.model));
                Ok(true)
            })?;
            let heard = Heard { feed, is_whole };
            return heard.print(fleet, cutover.finish(heard.model()), |()| Ok(()));
        }
        let old = self.old_base.as_deref().unwrap_or_default();
        let feed = fleet.feed(&self.window.source, |base| {
            let hint = "the new one is the --zenoh-base of this tool, or of the recorder";
            ensure!(base != old, "the old base and the new are both {base:?}; {hint}");
            Ok((Model::for_exploring(base, Selector::under(&[base, old])), Interest::in_all(&[base, old])))
        })?;
        let heard = Heard::during(feed, &self.window)?;
        heard.print(fleet, explore::base_cutover(heard.model(), old, &heard.feed.selectors), |()| Ok(()))
    }
}

impl Retired {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let plan = |base: &str| Ok((Model::for_exploring(base, Selector::under(&[base])), Interest::in_all(&[base])));
        let heard = Heard::during(fleet.feed(&self.window.source, plan)?, &self.window)?;
        heard.print(fleet, explore::retired(heard.model()), show::retirements)
    }
}

impl Bases {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let plan = |base: &str| Ok((Model::for_exploring(base, Selector::under(&["**"])), Interest::in_bases()));
        let heard = Heard::during(fleet.feed(&self.window.source, plan)?, &self.window)?;
        heard.print(fleet, explore::bases(heard.model()), show::bases)
    }
}

impl Topology {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        ensure!(!(self.dot && fleet.json), "give one of --dot and --json");
        let plan = |base: &str| {
            Ok((Model::for_exploring(base, Selector::of_routers()), Interest::in_brokers(base).with_routers()))
        };
        let heard = Heard::during(fleet.feed(&self.window.source, plan)?, &self.window)?;
        let report = heard.judged(explore::topology(heard.model()));
        if self.dot { dot::print(&report) } else { show::report(&report, fleet.json, show::topology) }
    }
}

impl Bench {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let mut bench = explore::Bench::default();
        let plan = |base: &str| {
            Ok((Model::for_exploring(base, Selector::default().with_replies(base)), Interest::in_brokers(base)))
        };
        let mut feed = fleet.feed(&self.window.source, plan)?;
        feed.model.read();
        let mut asked_at = Duration::ZERO;
        let is_whole = feed.follow(&self.window, |feed, _| {
            let is_open = feed.model.open_for().is_some();
            // In a survey everyone answers at once, and waits for the others. But a recording has no other replies.
            while let Some(arrival) = feed.model.take(true) {
                (is_open || !feed.is_live()).then(|| bench.hear(&feed.model, &arrival));
            }
            if is_open && feed.is_live() && !feed.is_closing && feed.model.now() - asked_at >= QUESTION_INTERVAL {
                asked_at = feed.model.now();
                Vec::from_iter(explore::Bench::questions(&feed.model)).into_iter().for_each(|key| feed.ask(key));
            }
            Ok(true)
        })?;
        let heard = Heard { feed, is_whole };
        heard.print(fleet, bench.report(heard.model(), self.max_latency), show::latencies)
    }
}

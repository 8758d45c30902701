//! `sakia fleet bundle`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, anyhow};
use clap::Args;
use sakia_fleet::Selector;
use sakia_fleet::bus::Interest;
use sakia_fleet::judge::explore;
use sakia_fleet::model::Model;
use sakia_fleet::report::Outcome;
use sakia_fleet::report::explored::BundleSummary;
use serde_json::json;

use super::feed::{Next, Source, Window};
use super::flags::Fleet;
use super::{render, tape};
use crate::output;
use crate::settings::values;

const FILE_MEBIBYTES_MAX: usize = 4;

#[derive(Debug, Args)]
pub(super) struct Bundle {
    /// The broker's node id, address or host name
    #[arg(required_unless_present = "check")]
    broker: Option<String>,
    /// The file to write, which must not exist [default: sakia-ID.bundle.json]
    #[arg(long, value_name = "FILE")]
    into: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Check a bundle that was saved, and fetch none
    #[arg(long, value_name = "FILE", conflicts_with_all = ["broker", "into", "force", "from"])]
    check: Option<PathBuf>,
    /// How long to wait for it, up to 10s
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = values::interval)]
    length: Duration,
    #[command(flatten)]
    source: Source,
}

impl Bundle {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        if let Some(path) = &self.check {
            let text = File::open(path).and_then(|file| sakia_text::read(file, FILE_MEBIBYTES_MAX));
            let text = text.with_context(|| format!("cannot read {}", path.display()))?;
            let summary = explore::check_bundle(text.as_bytes()).map_err(Error::msg);
            return print("checked", path, &summary.with_context(|| path.display().to_string())?, fleet.json);
        }
        let broker = self.broker.as_deref().unwrap_or_default();
        let (bytes, summary) = self.fetch(fleet, broker).with_context(|| format!("no bundle of broker {broker}"))?;
        let path = self.into.clone().unwrap_or_else(|| format!("sakia-{}.bundle.json", summary.node_id).into());
        let mut file = tape::create(&path, self.force)?;
        file.write_all(&bytes)
            .and_then(|()| file.sync_all())
            .with_context(|| format!("cannot write {}", path.display()))?;
        print("wrote", &path, &summary, fleet.json)
    }

    fn fetch(&self, fleet: &Fleet, broker: &str) -> anyhow::Result<(Vec<u8>, BundleSummary)> {
        let plan = |base: &str| {
            Ok((
                Model::for_exploring(base, Selector::new(base, "bundle").map_err(Error::msg)?),
                Interest::in_brokers(base),
            ))
        };
        let mut feed = fleet.feed(&self.source, plan)?;
        feed.listen(&Window::<0>::default())?;
        let key = explore::bundle_key(&feed.model, broker).map_err(Error::msg)?;
        feed.ask(key.clone());
        feed.follow(&Window::<0> { length: Some(self.length), ..Window::default() }, |feed, next| {
            // The first may have come before the broker's proof of who it is.
            (next == Next::Step).then(|| feed.ask(key.clone()));
            Ok(explore::bundle(&feed.model, &key).is_none() && feed.model.open_for() < Some(self.length))
        })?;
        let unheard = if feed.is_live() {
            "it did not answer in time, or only something else did"
        } else {
            "the recording has none that it sent; see record --bundles"
        };
        explore::bundle(&feed.model, &key).ok_or_else(|| anyhow!(unheard))?.map_err(Error::msg)
    }
}

fn print(verb: &str, path: &Path, summary: &BundleSummary, as_json: bool) -> anyhow::Result<Outcome> {
    let BundleSummary { node_id, sha256, settings, metrics, metrics_dropped, findings } = summary;
    let file = path.display().to_string();
    match as_json {
        true => render::json(&json!({"outcome": Outcome::Clean, "file": file, "bundle": summary}))?,
        false => output::line(&format!(
            "{verb} {file}, of broker {node_id}; settings: {settings}, findings: {findings}, lines of metrics: {metrics}, \
             dropped: {metrics_dropped}, SHA-256 of its content: {sha256}"
        ))?,
    }
    Ok(Outcome::Clean)
}

//! `sakia import status`.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sakia_protocol::import::{Action, ImportResponse, TopicStatus};
use sakia_state::proto::topic_import::Phase;

use super::broker::{Broker, Selection};
use crate::commands::consent::counted;
use crate::commands::tree::{self, Fields, Node, fields};
use crate::output;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// A topic that is being written always lags a little. It has caught up if it has what the source had so many looks ago.
const LOOKS_BEHIND_MAX: usize = 3;
const BAR: &str = "{wide_bar} {human_pos}/{human_len} offsets {msg}";

#[derive(Debug, Args)]
pub(super) struct Status {
    #[command(flatten)]
    selection: Selection,

    /// Show a progress bar until every topic has caught up or stopped. Exits 1 if one has stopped
    #[arg(long)]
    watch: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn is_in(topic: &TopicStatus, phase: Phase) -> bool {
    topic.state == phase.name()
}

impl Status {
    pub(super) async fn run(self, broker: &mut Broker) -> anyhow::Result<()> {
        let status = if self.watch {
            self.watch(broker).await?
        } else {
            broker.ask(&self.selection.request(Action::Status)).await?
        };
        if self.json { tree::print(json(&status), true) } else { print(&status) }?;
        let is_given_up = status.topics.iter().all(|topic| is_in(topic, Phase::Abandoned));
        let stopped = status.topics.iter().find(|topic| self.watch && (is_given_up || is_in(topic, Phase::Stopped)));
        ensure!(stopped.is_none(), "the import of {} has stopped", stopped.map_or("", |topic| &topic.name));
        Ok(())
    }

    async fn watch(&self, broker: &mut Broker) -> anyhow::Result<ImportResponse> {
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template(BAR)?)
            .with_finish(ProgressFinish::AndClear);
        let mut looks = BTreeMap::<String, VecDeque<u64>>::new();
        let mut said = None;
        loop {
            let status = broker.ask(&self.selection.request(Action::Status)).await?;
            let following = || status.topics.iter().filter(|topic| is_in(topic, Phase::Following));
            let behind = following().filter(|topic| {
                let Some(lag) = topic.lag else { return true };
                let ends = looks.entry(topic.name.clone()).or_default();
                ends.push_back(topic.source_ends);
                let goal = if ends.len() > LOOKS_BEHIND_MAX { ends.pop_front() } else { ends.front().copied() };
                goal > Some(topic.source_ends.saturating_sub(lag))
            });
            let behind: Vec<_> = behind.collect();
            if behind.is_empty() {
                return Ok(status);
            }
            let copied = following().fold(0, |sum: u64, topic| sum.saturating_add(topic.copied));
            bar.set_length(following().fold(copied, |sum, topic| sum.saturating_add(topic.lag.unwrap_or(0))));
            bar.set_position(copied);
            bar.set_message(format!("({} behind)", counted(behind.len(), "topic")));
            let reason = behind.iter().find_map(|it| Some(format!("{}: {}", it.name, it.reason.as_ref()?)));
            let reason = status.source_error.clone().or(reason);
            if reason.is_some() && reason != said {
                bar.suspend(|| reason.iter().for_each(|reason| output::note(reason)));
                said = reason;
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    }
}

pub(super) fn print(status: &ImportResponse) -> anyhow::Result<()> {
    let rows = status.topics.iter().map(|it| {
        let lag = it.lag.map_or("?".into(), |lag| lag.to_string());
        let reason = it.reason.clone().unwrap_or_default();
        [it.name.clone(), it.state.clone(), it.partitions.to_string(), it.copied.to_string(), lag, reason]
    });
    match status.topics.is_empty() {
        true => output::line("there are no imports to show")?,
        false => output::table(["TOPIC", "STATE", "PARTITIONS", "COPIED", "LAG", "REASON"], rows)?,
    }
    status.patterns.iter().try_for_each(|it| output::line(&format!("later topics follow if they match: {it}")))?;
    if status.bytes_per_second > 0 && status.topics.iter().any(|topic| is_in(topic, Phase::Following)) {
        output::line(&format!("the rate is limited to {}/s", ByteSize(status.bytes_per_second)))?;
    }
    status.source_error.iter().for_each(|error| output::note(&format!("note: the lag is unknown: {error}")));
    status.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
    Ok(())
}

fn json(status: &ImportResponse) -> Fields {
    let topic = |it: &TopicStatus| -> Fields {
        fields! {
            name: it.name.as_str(),
            state: it.state.as_str(),
            partitions: it.partitions,
            copied: it.copied,
            lag: it.lag,
            reason: it.reason.clone(),
            promoted_at: it.promoted_at.iter().copied().collect::<Node>(),
        }
    };
    fields! {
        source: status.source.as_str(),
        source_error: status.source_error.clone(),
        patterns: status.patterns.iter().cloned().collect::<Node>(),
        rate_bytes: Some(status.bytes_per_second).filter(|rate| *rate > 0),
        topics: status.topics.iter().map(topic).collect::<Node>(),
    }
}

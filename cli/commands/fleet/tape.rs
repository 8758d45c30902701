//! `sakia fleet record` and `sakia fleet replay`, and what other tools need to write a file or publish.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use sakia_fleet::bus::{Interest, Observation, Seen};
use sakia_fleet::model::Model;
use sakia_fleet::report::{Outcome, TapeSummary};
use sakia_fleet::tape::{Header, Replayer, Writer};

use super::feed::{self, Feed, Next, STOP_CHECK_INTERVAL};
use super::flags::Fleet;
use super::render;
use crate::output;
use crate::settings::values;

const REPLAY_BASE: &str = "replay";

#[derive(Debug, Args)]
pub(super) struct Record {
    /// The file to write, which must not exist
    file: PathBuf,
    /// Stop after this long [default: when interrupted]
    #[arg(long = "for", value_name = "DURATION", value_parser = values::interval)]
    length: Option<Duration>,
    /// Record this base too, for cutover --old-base
    #[arg(long, value_name = "BASE", value_parser = sakia_fleet::check_base)]
    old_base: Option<String>,
    /// Record each broker's bundle too, for bundle --from
    #[arg(long)]
    bundles: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Debug, Args)]
pub(super) struct Replay {
    file: PathBuf,
    /// How many times as fast as it was recorded
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = speed)]
    speed: f64,
    /// Publish under the recording's own base, or under one that is in use, where it passes for a live fleet
    #[arg(long)]
    force: bool,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|speed| (0.01..=1e6).contains(speed)).ok_or("write a number from 0.01 to 1000000")
}

/// A file for its owner alone, as it may hold the names of topics and groups. One that is replaced keeps its mode.
pub(super) fn create(path: &Path, force: bool) -> anyhow::Result<File> {
    let name = path.display();
    if let Some(old) = path.metadata().ok().filter(|old| force && old.len() > 0) {
        output::note(&format!("This replaces {name}, which holds {}.", ByteSize(old.len())));
    }
    let file = File::options().write(true).create(true).truncate(true).create_new(!force).mode(0o600).open(path);
    file.with_context(|| format!("cannot create {name} (--force replaces a file that exists)"))
}

impl Record {
    /// The outcome is clean if the recording has no gap.
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let bus = fleet.bus(None)?;
        let name = self.file.display();
        let mut summary = TapeSummary { base: bus.base().into(), ..TapeSummary::default() };
        let old_base = self.old_base.as_deref().filter(|old| *old != summary.base);
        let bases: Vec<_> = [&*summary.base].into_iter().chain(old_base).collect();
        let interest = Interest::in_all(&bases).with_schemas().with_history().with_routers();
        let interest = if self.bundles { interest.with_bundles() } else { interest };
        let mut feed = Feed::live(bus, Model::for_following(&summary.base), interest, &fleet.stop);
        // No file is made, or replaced, until there is a bus to record.
        let first = loop {
            match feed.next()? {
                Some(Next::Step) => {}
                Some(Next::Observed(Observation { seen: Seen::Lost(reason), .. })) => bail!(reason),
                Some(Next::Observed(observation)) => break observation,
                None => bail!("interrupted before anything was recorded"),
            }
        };
        let file = create(&self.file, self.force)?;
        let captured_at = feed.began.unwrap_or_default().to_string();
        let header = Header::new(feed.selectors.clone(), &summary.base, captured_at);
        let unwritten = || format!("cannot write {name}");
        let mut writer = Writer::new(file, &header).with_context(unwritten)?;
        writer.write(&first).with_context(unwritten)?;
        let mut write = |next: Next| match next {
            Next::Observed(observation) if observation.seen != Seen::Tick => {
                summary.count(&observation);
                writer.write(&observation).with_context(unwritten)
            }
            _ => Ok(()),
        };
        while self.length.is_none_or(|length| feed.model.now() < length)
            && let Some(next) = feed.next()?
        {
            write(next)?;
        }
        feed.close(|_, next| write(next))?;
        // Without it, silence at the end could not be told from the end.
        let end = Observation { t_us: feed.model.now().as_micros() as u64, seen: Seen::Tick };
        writer.write(&end).with_context(unwritten)?;
        render::tape("recorded", &summary, fleet.json)?;
        let is_whole = summary.dropped == 0 && summary.outages == 0 && feed.model.hears_producers();
        Ok(if is_whole { Outcome::Clean } else { Outcome::CouldNotTell })
    }
}

impl Replay {
    pub fn run(&self, fleet: &Fleet) -> anyhow::Result<Outcome> {
        let (header, rows) = feed::open(&self.file)?;
        let other = if header.base == REPLAY_BASE { "replay/again" } else { REPLAY_BASE };
        let bus = fleet.bus(Some(if self.force { &header.base } else { other }))?;
        let objection =
            (bus.base() == header.base).then_some("is the recording's own, where it would pass for the live fleet");
        let replayer = Replayer::start(&bus, &header.base, objection, self.force)?;
        let rows = rows.map(|row| row.with_context(|| self.file.display().to_string()));
        publish(fleet, "replayed", replayer, rows, self.speed)
    }
}

/// Sends each observation at its time. The outcome is clean if all was sent, and they have no gap.
pub(super) fn publish(
    fleet: &Fleet,
    verb: &str,
    mut replayer: Replayer,
    observations: impl Iterator<Item = anyhow::Result<Observation>>,
    speed: f64,
) -> anyhow::Result<Outcome> {
    let began = Instant::now();
    let mut summary = TapeSummary { base: replayer.base().into(), ..TapeSummary::default() };
    for observation in observations {
        let mut observation = observation?;
        let due = Duration::from_micros(observation.t_us).div_f64(speed);
        while began.elapsed() < due && !fleet.stop.is_cancelled() {
            std::thread::sleep(STOP_CHECK_INTERVAL.min(due.saturating_sub(began.elapsed())));
        }
        ensure!(!fleet.stop.is_cancelled(), "interrupted after {} samples", summary.samples);
        if observation.seen == Seen::Connected {
            replayer.drop_tokens();
        }
        if let Seen::Sample(sample) = &observation.seen
            && !replayer.send(sample)?
        {
            observation.seen = Seen::Dropped(1);
        }
        summary.count(&observation);
    }
    drop(replayer);
    render::tape(verb, &summary, fleet.json)?;
    Ok(if summary.dropped == 0 && summary.outages == 0 { Outcome::Clean } else { Outcome::CouldNotTell })
}

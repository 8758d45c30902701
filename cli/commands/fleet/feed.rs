//! Feeds a model from the live bus or from a recording. The tools cannot tell which.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use jiff::Timestamp;
use sakia_fleet::bus::{Bus, Interest, Observation, Seen, Watch};
use sakia_fleet::model::Model;
use sakia_fleet::report::Outcome;
use sakia_fleet::tape::{Header, Reader};
use tokio_util::sync::CancellationToken;

use crate::settings::values;

/// Long enough to hear every periodic sample.
pub(super) const ROUND_S: u64 = 3;
/// For a window that lasts until a signal.
pub(super) const ENDLESS: u64 = u64::MAX;
/// A bus that keeps failing during the survey is given up after this long.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, Default, Args)]
pub(super) struct Source {
    /// Read a recording, and not the live bus
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
}

// On the bus it lasts `USUAL_S` seconds from the end of the survey, unless the user says otherwise.
#[derive(Debug, Default, Args)]
pub(super) struct Window<const USUAL_S: u64> {
    #[arg(long = "for", value_name = "DURATION", value_parser = values::duration, help = length_help(USUAL_S))]
    pub length: Option<Duration>,
    #[command(flatten)]
    pub source: Source,
}

fn length_help(usual_s: u64) -> String {
    let usual = match usual_s {
        0 => "until all have answered".into(),
        ENDLESS => "until interrupted".into(),
        seconds => format!("{seconds}s"),
    };
    format!("How long to listen [default: {usual}, or the whole recording]")
}

pub(super) struct Feed {
    pub model: Model,
    pub began: Option<Timestamp>,
    /// What the watch or the recorder listened to.
    pub selectors: Vec<String>,
    origin: Origin,
    /// Not shown to the model until the steps before it have been.
    pending: Option<Observation>,
    stop: CancellationToken,
    /// The window is over, and a signal no longer ends the observations.
    pub is_closing: bool,
}

type Rows = Reader<Box<dyn BufRead>>;

enum Origin {
    Live(Box<Watch>),
    Recorded(PathBuf, Rows),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// The model is at one of the moments at which a judge should look.
    Step,
    Observed(Observation),
}

pub(super) fn open(path: &Path) -> anyhow::Result<(Header, Rows)> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let open = |mut file: BufReader<File>| {
        ensure!(!file.fill_buf()?.starts_with(&GZIP_MAGIC), "it is compressed with gzip; unpack it first");
        Ok(Rows::open(Box::new(sakia_text::reader(file)?))?)
    };
    open(BufReader::new(file)).with_context(|| path.display().to_string())
}

impl Feed {
    pub fn live(bus: Bus, model: Model, interest: Interest, stop: &CancellationToken) -> Feed {
        let selectors = interest.selectors().to_vec();
        let origin = Origin::Live(Box::new(Watch::new(bus, interest)));
        Feed {
            model,
            began: Some(Timestamp::now()),
            selectors,
            origin,
            pending: None,
            stop: stop.clone(),
            is_closing: false,
        }
    }

    /// `model` is given the recording's base.
    pub fn recorded(
        path: &Path,
        model: impl FnOnce(&str) -> anyhow::Result<Model>,
        stop: &CancellationToken,
    ) -> anyhow::Result<Feed> {
        let (Header { base, selectors, captured_at, .. }, rows) = open(path)?;
        let origin = Origin::Recorded(path.to_owned(), rows);
        let began = captured_at.parse().ok();
        Ok(Feed {
            model: model(&base)?,
            began,
            selectors,
            origin,
            pending: None,
            stop: stop.clone(),
            is_closing: false,
        })
    }

    pub fn is_live(&self) -> bool {
        matches!(self.origin, Origin::Live(_))
    }

    /// A recording has only the answers that its recorder got.
    pub fn ask(&mut self, key: String) {
        if let Origin::Live(watch) = &mut self.origin {
            watch.ask(key);
        }
    }

    /// `None` at the end of a recording, or after a signal.
    pub fn next(&mut self) -> anyhow::Result<Option<Next>> {
        let observation = match (self.pending.take(), &mut self.origin) {
            _ if self.stop.is_cancelled() && !self.is_closing => None,
            (Some(pending), _) => Some(pending),
            (None, Origin::Live(watch)) => watch.next(),
            (None, Origin::Recorded(path, rows)) => {
                rows.next().transpose().with_context(|| path.display().to_string())?
            }
        };
        let Some(observation) = observation else { return Ok(None) };
        if self.model.step_towards(&observation) {
            self.pending = Some(observation);
            return Ok(Some(Next::Step));
        }
        self.model.observe(&observation);
        if let (Seen::Lost(_), Origin::Live(watch)) = (&observation.seen, &mut self.origin) {
            watch.fall_back_on(self.model.endpoints());
        }
        Ok(Some(Next::Observed(observation)))
    }

    /// Says whether the observations lasted as long as the window.
    pub fn listen<const USUAL_S: u64>(&mut self, window: &Window<USUAL_S>) -> anyhow::Result<bool> {
        self.follow(window, |_, _| Ok(true))
    }

    /// As [`Feed::listen`]. `each` is called as the model moves, and says whether to go on.
    pub fn follow<const USUAL_S: u64>(
        &mut self,
        window: &Window<USUAL_S>,
        mut each: impl FnMut(&mut Feed, Next) -> anyhow::Result<bool>,
    ) -> anyhow::Result<bool> {
        let is_live = self.is_live();
        let length = window.length.or((is_live && USUAL_S != ENDLESS).then_some(Duration::from_secs(USUAL_S)));
        let is_whole = loop {
            let Some(next) = self.next()? else {
                // A recording's length includes its survey.
                let is_cut_off = self.stop.is_cancelled() && (length.is_some() || !is_live);
                break !is_cut_off && length.is_none_or(|length| self.model.now() >= length);
            };
            let is_over = match (self.model.open_for(), length) {
                (Some(open_for), Some(length)) => open_for >= length,
                (Some(_), None) => false,
                (None, _) => is_live && (self.model.never_heard() || self.model.now() > SURVEY_TIMEOUT),
            };
            if !each(self, next)? {
                return Ok(true);
            } else if is_over {
                break true;
            }
        };
        if is_whole && length != Some(Duration::ZERO) && self.model.open_for().is_some() {
            self.close(|feed, next| each(feed, next).map(drop))?;
        }
        Ok(is_whole)
    }

    /// Goes on until the bus has shown that it still answers, or has been given up as lost.
    pub fn close(&mut self, mut each: impl FnMut(&mut Feed, Next) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let Origin::Live(watch) = &mut self.origin else { return Ok(()) };
        self.is_closing = watch.close_window();
        while self.is_closing
            && let Some(next) = self.next()?
        {
            self.is_closing = !matches!(next, Next::Observed(Observation { seen: Seen::Surveyed | Seen::Lost(_), .. }));
            each(self, next)?;
        }
        Ok(())
    }

    /// A window that was cut short can show a finding, but not that there is none.
    pub fn ensure_whole(&self, is_whole: bool, outcome: Outcome) -> anyhow::Result<Outcome> {
        ensure!(is_whole || outcome == Outcome::Finding, "only {:.1?} of the window was observed", self.model.now());
        Ok(outcome)
    }
}

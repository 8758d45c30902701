//! Feeds a model from the live bus or from a recording. The tools cannot tell which.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use sakia_fleet::bus::{Bus, Observation, Seen, Watch};
use sakia_fleet::model::Model;
use sakia_fleet::tape::{Header, Reader};
use tokio_util::sync::CancellationToken;

/// Long enough to hear every periodic sample.
pub(super) const WINDOW: Duration = Duration::from_secs(3);
/// A bus that keeps failing during the survey is given up after this long.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(15);
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct Feed {
    pub model: Model,
    pub began: Option<Timestamp>,
    origin: Origin,
    /// Not shown to the model until the steps before it have been.
    pending: Option<Observation>,
    stop: CancellationToken,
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
    pub fn live(bus: Bus, model: fn(&str) -> Model, stop: &CancellationToken) -> Feed {
        let model = model(bus.base());
        let origin = Origin::Live(Box::new(Watch::new(bus)));
        Feed { model, began: Some(Timestamp::now()), origin, pending: None, stop: stop.clone() }
    }

    pub fn recorded(path: &Path, model: fn(&str) -> Model, stop: &CancellationToken) -> anyhow::Result<Feed> {
        let (header, rows) = open(path)?;
        let model = model(&header.base);
        let origin = Origin::Recorded(path.to_owned(), rows);
        Ok(Feed { model, began: header.captured_at.parse().ok(), origin, pending: None, stop: stop.clone() })
    }

    /// `None` at the end of a recording, or after a signal.
    pub fn next(&mut self) -> anyhow::Result<Option<Next>> {
        let observation = match (self.pending.take(), &mut self.origin) {
            _ if self.stop.is_cancelled() => None,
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

    /// Listens until `length` after the survey. Without one, that is `usual` on the bus, and all of a recording.
    /// Says whether the observations lasted that long.
    pub fn listen(&mut self, length: Option<Duration>, usual: Duration) -> anyhow::Result<bool> {
        let is_live = matches!(self.origin, Origin::Live(_));
        let length = length.or(is_live.then_some(usual));
        while self.next()?.is_some() {
            let is_over = match (self.model.open_for(), length) {
                (Some(open_for), Some(length)) => open_for >= length,
                (Some(_), None) => false,
                (None, _) => is_live && (self.model.never_heard() || self.model.now() > SURVEY_TIMEOUT),
            };
            if is_over {
                return Ok(true);
            }
        }
        // A recording's length includes its survey.
        Ok(!self.stop.is_cancelled() && length.is_none_or(|length| self.model.now() >= length))
    }
}

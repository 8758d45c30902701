//! Logs on standard error, one event a line.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use clap::ValueEnum;
use sakia_broker::{LogLevel, Loggers, ROOT_LOGGER};
use sakia_state::proto::Actor;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::output::escape;

/// After the root, the crates that log in a broker. No library is among them.
const LOGGERS: &[&str] = &[
    ROOT_LOGGER,
    "sakia_auth",
    "sakia_broker",
    "sakia_fleet",
    "sakia_groups",
    "sakia_store",
    "sakia_tiering",
    "sakia_wal",
];

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
    Trace,
}

/// The running log, whose levels can be changed.
#[derive(Debug)]
pub struct Log {
    levels: Mutex<Levels>,
    filter: reload::Handle<Targets, Registry>,
}

#[derive(Debug)]
struct Levels {
    root: LogLevel,
    own: BTreeMap<&'static str, LogLevel>,
}

impl Levels {
    fn filter(&self) -> Targets {
        let filter = |level| match level {
            LogLevel::Fatal => LevelFilter::OFF,
            LogLevel::Error => LevelFilter::ERROR,
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Debug => LevelFilter::DEBUG,
            LogLevel::Trace => LevelFilter::TRACE,
        };
        // Libraries warn of things that Sakia handles, and their debug output can hold request headers.
        let libraries = if self.root >= LogLevel::Debug { LogLevel::Warn } else { self.root.min(LogLevel::Error) };
        Targets::new()
            .with_default(filter(libraries))
            .with_target("sakia", filter(self.root))
            .with_targets(self.own.iter().map(|(logger, level)| (*logger, filter(*level))))
            // No level hides a fatal error, or who changed the level.
            .with_target(module_path!(), LevelFilter::WARN)
    }
}

impl Loggers for Log {
    fn levels(&self) -> Vec<(&'static str, LogLevel)> {
        let levels = self.levels.lock().unwrap_or_else(PoisonError::into_inner);
        LOGGERS.iter().map(|logger| (*logger, *levels.own.get(logger).unwrap_or(&levels.root))).collect()
    }

    fn set(&self, logger: &'static str, level: Option<LogLevel>, by: &Actor) {
        let mut levels = self.levels.lock().unwrap_or_else(PoisonError::into_inner);
        match level {
            Some(level) if logger == ROOT_LOGGER => levels.root = level,
            Some(level) => _ = levels.own.insert(logger, level),
            None => _ = levels.own.remove(logger),
        }
        // This fails only once the subscriber is gone, and it lasts as long as the process.
        let _ = self.filter.reload(levels.filter());
        let to = level.unwrap_or(levels.root).name();
        let Actor { principal, host, client_id, .. } = by;
        tracing::warn!(logger, to, principal, host, client_id, "a log level was changed");
    }
}

pub fn start(format: Format, level: Level) -> anyhow::Result<Log> {
    let root = match level {
        Level::Error => LogLevel::Error,
        Level::Warn => LogLevel::Warn,
        Level::Info => LogLevel::Info,
        Level::Debug => LogLevel::Debug,
        Level::Trace => LogLevel::Trace,
    };
    let levels = Levels { root, own: BTreeMap::new() };
    let layer = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        // Its own report of a failed write would panic on the same closed stream.
        .log_internal_errors(false)
        .with_writer(|| OneLine(io::stderr()));
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    let (changeable, filter) = reload::Layer::new(levels.filter());
    tracing_subscriber::registry().with(changeable).with(layer).try_init()?;
    FORMAT.get_or_init(|| format);
    Ok(Log { levels: Mutex::new(levels), filter })
}

/// Says why the process is about to exit, in the form that the reader of its log expects.
pub fn report_fatal(error: &anyhow::Error) {
    if FORMAT.get() == Some(&Format::Json) {
        tracing::error!("{error:#}");
    } else {
        let _ = writeln!(io::stderr(), "error: {}", escape(&format!("{error:#}")));
    }
}

/// Takes a whole event in each write, as the formatter gives it, so that no field can forge a second one.
pub struct OneLine<W>(pub W);

impl<W: Write> Write for OneLine<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event));
        self.0.write_all(format!("{}\n", escape(&text)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

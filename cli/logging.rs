//! Logs on standard error, one event a line.

use std::io::{self, Write};
use std::sync::OnceLock;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::escape;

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

pub fn start(format: Format, level: Level) -> anyhow::Result<()> {
    // Libraries warn of things that Sakia handles, and their debug output can hold request headers.
    let (ours, libraries) = match level {
        Level::Error => (LevelFilter::ERROR, LevelFilter::ERROR),
        Level::Warn => (LevelFilter::WARN, LevelFilter::ERROR),
        Level::Info => (LevelFilter::INFO, LevelFilter::ERROR),
        Level::Debug => (LevelFilter::DEBUG, LevelFilter::WARN),
        Level::Trace => (LevelFilter::TRACE, LevelFilter::WARN),
    };
    let layer = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        // Its own report of a failed write would panic on the same closed stream.
        .log_internal_errors(false)
        .with_writer(|| OneLine(io::stderr()));
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    let filter = Targets::new().with_default(libraries).with_target("sakia", ours);
    tracing_subscriber::registry().with(layer).with(filter).try_init()?;
    FORMAT.get_or_init(|| format);
    Ok(())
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

//! A progress bar on standard error, if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sakia_archive::Progress;

use crate::output::note;

const SIZED: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}, {eta} left";
const UNSIZED: &str = "{msg} {spinner} {bytes}";

pub(super) struct Bar(ProgressBar);

impl Bar {
    pub(super) fn new() -> Bar {
        Bar(ProgressBar::no_length().with_finish(ProgressFinish::AndClear))
    }

    /// Takes the bar away, so that a report starts on a clean line.
    pub(super) fn clear(&self) {
        self.0.finish_and_clear();
    }
}

impl Progress for Bar {
    fn begin(&self, step: &str, bytes: u64) {
        if let Ok(style) = ProgressStyle::with_template(if bytes > 0 { SIZED } else { UNSIZED }) {
            self.0.set_style(style);
        }
        self.0.set_length(bytes);
        self.0.set_message(step.to_owned());
        self.0.reset();
        self.0.enable_steady_tick(Duration::from_millis(200));
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
    }

    fn warn(&self, message: &str) {
        self.0.suspend(|| note(&format!("warning: {message}")));
    }
}

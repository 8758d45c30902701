//! Text for a terminal. Whatever came from a client, a broker or a store is escaped here.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;

use anyhow::Context;
use tokio::io::Interest;
use tokio::net::unix::pipe;

/// Spells out the characters that could move a cursor, start a line or reorder text. The result is valid inside a
/// JSON string wherever the input was.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => escaped.extend(c.escape_default()),
            c if is_active(c) => escaped.push_str(&format!("\\u{:04x}", u32::from(c))),
            c => escaped.push(c),
        }
    }
    escaped.into()
}

/// In RFC 3339, or as the bare number if it is no time, such as Kafka's -1.
pub fn time(ms: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(ms).ok().filter(|_| ms >= 0);
    time.map_or_else(|| ms.to_string(), |time| format!("{time:.3}"))
}

/// Prints one line.
pub fn line(text: &str) -> anyhow::Result<()> {
    unless_closed(writeln!(io::stdout(), "{}", escape(text)))
}

/// Tells the user something without adding to the output of a pipeline.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escape(text));
}

/// Prints rows in aligned columns.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> anyhow::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(&cell).into_owned())));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    unless_closed(writeln!(io::stdout(), "{}", table.trim_fmt()))
}

/// Ends once standard output is a pipe that has lost its reader, where the system tells that without a write.
pub async fn closed() {
    // The checked form would make the output non-blocking for every writer.
    if let Ok(stdout) = io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked)
        && stdout.ready(Interest::ERROR).await.is_ok()
    {
        return;
    }
    std::future::pending().await
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn unless_closed(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

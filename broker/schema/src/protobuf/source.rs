//! Source text that is being printed: its indentation, and its limit.

use std::fmt::{Arguments, Error, Result, Write};

use prost_reflect::DynamicMessage;

use super::limits::PRINTED_BYTES_MAX;
use super::options::write_options;

/// Writing fails past `PRINTED_BYTES_MAX`.
#[derive(Default)]
pub(super) struct Source {
    pub(super) text: String,
    indent: String,
}

impl Write for Source {
    fn write_str(&mut self, text: &str) -> Result {
        if self.text.ends_with('\n') && !text.is_empty() {
            self.text.push_str(&self.indent);
        }
        self.text.push_str(text);
        if self.text.len() > PRINTED_BYTES_MAX { Err(Error) } else { Ok(()) }
    }
}

impl Source {
    /// Ends the line with a brace, and starts the block with its options.
    pub(super) fn open(&mut self, heading: Arguments, options: Option<DynamicMessage>) -> Result {
        if self.text.ends_with('\n') && self.indent.is_empty() {
            self.text.push('\n');
        }
        writeln!(self, "{heading} {{")?;
        self.indent.push_str("  ");
        options.map_or(Ok(()), |options| self.option_lines(&options))
    }

    pub(super) fn close(&mut self) -> Result {
        self.indent.truncate(self.indent.len().saturating_sub(2));
        writeln!(self, "}}")
    }

    pub(super) fn option_lines(&mut self, options: &DynamicMessage) -> Result {
        write_options(self, options, |_| "option ", ";\n").map(drop)
    }

    /// Options in square brackets. `first` are those that a descriptor keeps elsewhere, such as a default.
    pub(super) fn option_list(&mut self, first: &[String], options: &DynamicMessage) -> Result {
        if !first.is_empty() {
            write!(self, " [{}", first.join(", "))?;
        }
        let count = write_options(self, options, |index| if first.len() + index == 0 { " [" } else { ", " }, "")?;
        self.write_str(if first.len() + count == 0 { "" } else { "]" })
    }
}

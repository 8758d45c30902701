//! An error, and the field that it is in.

use std::borrow::Cow;
use std::fmt;

use crate::limits::BODY_DEPTH_MAX;

/// A longer path loses its start, so that the reason after it is not clipped.
const PATH_FIELDS_MAX: usize = 8;

pub(crate) type Outcome<T = ()> = Result<T, Box<Fault>>;

pub(crate) struct Fault {
    reason: Cow<'static, str>,
    /// The innermost field comes first.
    fields: Vec<String>,
}

#[cold]
pub(crate) fn fault(reason: impl Into<Cow<'static, str>>) -> Box<Fault> {
    Box::new(Fault { reason: reason.into(), fields: Vec::new() })
}

/// The depth of what a record, an array or a map at `depth` holds.
pub(crate) fn deeper(depth: usize) -> Outcome<usize> {
    match depth {
        ..BODY_DEPTH_MAX => Ok(depth + 1),
        _ => Err(fault(format!("it nests deeper than the limit of {BODY_DEPTH_MAX}"))),
    }
}

impl Fault {
    #[cold]
    pub(crate) fn within(mut self: Box<Self>, field: &str) -> Box<Self> {
        if self.fields.len() <= PATH_FIELDS_MAX {
            self.fields.push(field.into());
        }
        self
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if !self.fields.is_empty() {
            let path: Vec<&str> = self.fields.iter().take(PATH_FIELDS_MAX).rev().map(String::as_str).collect();
            let start = if self.fields.len() > path.len() { "..." } else { "" };
            write!(out, "field \"{start}{}\": ", path.join("."))?;
        }
        out.write_str(&self.reason)
    }
}

impl From<Box<Fault>> for String {
    fn from(fault: Box<Fault>) -> String {
        fault.to_string()
    }
}

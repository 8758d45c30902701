//! The `.zrec` format: a header and rows, as lines of JSON. It uses nothing of the crate but `observation`.

use std::io::{self, BufRead, Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use crate::observation::{Marks, Observation, Sample, Seen, Via};

const VERSION: u32 = 1;
const LINE_BYTES_MAX: usize = 2 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    zrec: u32,
    pub selectors: Vec<String>,
    #[serde(default)]
    pub base: String,
    /// In RFC 3339.
    pub captured_at: String,
}

impl Header {
    pub fn new(selectors: Vec<String>, base: &str, captured_at: String) -> Header {
        Header { zrec: VERSION, selectors, base: base.into(), captured_at }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TapeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {line}: {reason}")]
    Malformed { line: u64, reason: String },
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delete: Option<bool>,
    t: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
    /// `token` or `reply`; absent for a publication.
    #[serde(skip_serializing_if = "Option::is_none")]
    via: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unproven: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    synthetic: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unencoded: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unstamped: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    took: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped: Option<u64>,
    /// What the recorder itself went through.
    #[serde(skip_serializing_if = "Option::is_none")]
    mark: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// It is on a `tick`, which is all that it means to a reader of release 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    unanswered: Option<String>,
}

pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        let mut writer = Writer(out);
        writer.line(header)?;
        Ok(writer)
    }

    pub fn write(&mut self, observation: &Observation) -> io::Result<()> {
        let mark = |name: &str| Row { mark: Some(name.into()), ..Row::default() };
        let row = match &observation.seen {
            Seen::Sample(Sample { key, via, delete, bytes, is_unproven, marks, took_us }) => Row {
                unproven: is_unproven.then_some(true),
                synthetic: marks.is_synthetic.then_some(true),
                unencoded: marks.lacks_encoding.then_some(true),
                unstamped: marks.lacks_timestamp.then_some(true),
                took: *took_us,
                key: Some(key.clone()),
                delete: Some(*delete),
                bytes: Some(STANDARD.encode(bytes)),
                via: match via {
                    Via::Publication => None,
                    Via::Token => Some("token".into()),
                    Via::Reply => Some("reply".into()),
                },
                ..Row::default()
            },
            Seen::Dropped(count) => Row { dropped: Some(*count), ..Row::default() },
            Seen::Connected => mark("connected"),
            Seen::Surveyed => mark("surveyed"),
            Seen::Lost(reason) => Row { reason: Some(reason.clone()), ..mark("lost") },
            Seen::Unanswered { key, error } => {
                Row { unanswered: Some(key.clone()), reason: error.clone(), ..mark("tick") }
            }
            Seen::Tick => mark("tick"),
        };
        self.line(&Row { t: Some(observation.t_us), ..row })
    }

    /// One write a line, so a recorder that is killed leaves whole rows.
    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.0.write_all(&line)
    }
}

/// Takes UTF-8 with no byte-order mark. Holds one line at a time, of 2 MiB at most, and ends at its first error.
pub struct Reader<R> {
    input: R,
    buffer: Vec<u8>,
    line: u64,
    t_us: u64,
    has_failed: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn open(input: R) -> Result<(Header, Self), TapeError> {
        let mut reader = Reader { input, buffer: Vec::new(), line: 0, t_us: 0, has_failed: false };
        if !reader.read_line()? {
            return Err(reader.malformed("the file is empty; make a recording with sakia fleet record"));
        }
        let first = reader.buffer.as_slice();
        #[derive(Deserialize)]
        struct Version {
            zrec: u32,
        }
        let no_header = |error| reader.malformed(format!("this is not the header of a .zrec: {error}"));
        match serde_json::from_slice(first).map_err(no_header)? {
            Version { zrec: VERSION } => Ok((serde_json::from_slice(first).map_err(no_header)?, reader)),
            Version { zrec } => {
                Err(reader.malformed(format!("it is version {zrec}, and this release reads {VERSION}")))
            }
        }
    }

    /// Reads the next line that is not blank, and says whether there was one.
    fn read_line(&mut self) -> Result<bool, TapeError> {
        loop {
            self.buffer.clear();
            self.line += 1;
            match self.input.by_ref().take(LINE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut self.buffer)? {
                0 => return Ok(false),
                length if length > LINE_BYTES_MAX => return Err(self.malformed("it is longer than 2 MiB")),
                _ if self.buffer.trim_ascii().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }

    fn read_row(&mut self) -> Result<Option<Observation>, TapeError> {
        if !self.read_line()? {
            return Ok(None);
        }
        let row: Row = serde_json::from_slice(&self.buffer).map_err(|error| match error.is_eof() {
            true => self.malformed("it is cut short; remove it to use the rows before it"),
            false => self.malformed(format!("this is not a row: {error}")),
        })?;
        let seen = match (row.key, row.dropped, row.mark.as_deref()) {
            (Some(key), None, None) => {
                let bytes = STANDARD.decode(row.bytes.unwrap_or_default());
                let bytes = bytes.map_err(|_| self.malformed("its bytes are not base64"))?;
                let via = match row.via.as_deref() {
                    None => Via::Publication,
                    Some("token") => Via::Token,
                    Some("reply") => Via::Reply,
                    Some(_) => return Err(self.malformed("its via is neither token nor reply")),
                };
                Seen::Sample(Sample {
                    key,
                    via,
                    delete: row.delete.unwrap_or_default(),
                    bytes,
                    is_unproven: row.unproven.unwrap_or_default(),
                    marks: Marks {
                        is_synthetic: row.synthetic.unwrap_or_default(),
                        lacks_encoding: row.unencoded.unwrap_or_default(),
                        lacks_timestamp: row.unstamped.unwrap_or_default(),
                    },
                    took_us: row.took,
                })
            }
            (None, Some(count), None) => Seen::Dropped(count),
            (None, None, Some("connected")) => Seen::Connected,
            (None, None, Some("surveyed")) => Seen::Surveyed,
            (None, None, Some("lost")) => Seen::Lost(row.reason.unwrap_or_else(|| "the bus was lost".into())),
            (None, None, Some("tick")) => {
                row.unanswered.map_or(Seen::Tick, |key| Seen::Unanswered { key, error: row.reason })
            }
            _ => return Err(self.malformed("a row has one of key, dropped and a known mark")),
        };
        self.t_us = self.t_us.max(row.t.unwrap_or_default());
        Ok(Some(Observation { t_us: self.t_us, seen }))
    }

    fn malformed(&self, reason: impl Into<String>) -> TapeError {
        let reason: String = reason.into();
        TapeError::Malformed { line: self.line, reason: reason.chars().take(200).collect() }
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Observation, TapeError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        self.read_row().inspect_err(|_| self.has_failed = true).transpose()
    }
}

/// Reads a whole recording. Any bytes give a value or an error, in time and memory proportional to their length.
pub fn parse(bytes: &[u8]) -> Result<(Header, Vec<Observation>), TapeError> {
    let (header, rows) = Reader::open(bytes)?;
    Ok((header, rows.collect::<Result<_, _>>()?))
}

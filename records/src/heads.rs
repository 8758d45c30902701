//! How the keys and values of a batch begin. Validation notes it on its one pass, so that a topic which checks its
//! records' frames need not decompress them again.

use crate::BatchError;
use crate::source::Source;

const HEAD_BYTES: usize = 5;
const HEADS_MAX: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Key,
    Value,
    HeaderKey,
}

/// The first five bytes of a part, or all of it if it is shorter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub part: Part,
    length: u8,
    bytes: [u8; HEAD_BYTES],
}

impl Head {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.length)]
    }
}

/// The different heads in a batch. Of headers, only the keys that begin with `_` are noted.
#[derive(Debug, Clone, Default)]
pub struct Heads {
    keys: bool,
    values: bool,
    seen: Vec<Head>,
}

impl Heads {
    pub fn of(keys: bool, values: bool) -> Heads {
        Heads { keys, values, seen: Vec::new() }
    }

    /// `None` if there were too many.
    pub fn all(&self) -> Option<&[Head]> {
        (self.seen.len() <= HEADS_MAX).then_some(&self.seen)
    }

    pub fn are_wanted(&self) -> bool {
        self.keys || self.values
    }
}

/// Passes the bytes of a record's parts. `()` notes nothing.
pub(crate) trait Notes {
    #[inline(always)]
    fn pass(&mut self, _: Part, source: &mut impl Source, count: usize) -> Result<(), BatchError> {
        source.skip(count)
    }
}

impl Notes for () {}

impl Notes for Heads {
    #[inline(always)]
    fn pass(&mut self, part: Part, source: &mut impl Source, count: usize) -> Result<(), BatchError> {
        if (part == Part::Key && !self.keys) || (part == Part::Value && !self.values) {
            return source.skip(count);
        }
        let length = count.min(HEAD_BYTES);
        let mut head = Head { part, length: length as u8, bytes: [0; HEAD_BYTES] };
        for byte in &mut head.bytes[..length] {
            *byte = source.byte()?;
        }
        let matters = part != Part::HeaderKey || head.bytes[0] == b'_';
        if matters && self.seen.len() <= HEADS_MAX && !self.seen.contains(&head) {
            self.seen.push(head);
        }
        source.skip(count - length)
    }
}

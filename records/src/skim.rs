//! Testing batches whose bytes stream past, without holding them.

use crate::header::ATTRIBUTES_AT;
use crate::{HEADER_BYTES, Header, Marker, crc32c, crc32c_continued, crc32c_joined};

/// A batch up to this long is gathered, as reading it twice costs less than joining checksums.
const GATHERED_BYTES_MAX: usize = 8 << 10;

/// What is kept of a batch that has passed its checksum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Skimmed {
    pub header: Header,
    pub marker: Option<Marker>,
    /// The CRC-32C of all bytes from the first batch's start to this one's end.
    pub checksum_so_far: u32,
}

/// Takes batches that lie end to end, cut anywhere. The records of a long batch are read once and never copied.
#[derive(Debug, Default)]
pub struct Skimmer {
    batches: Vec<Skimmed>,
    has_failed: bool,
    /// Of the batch in hand: its header once that is whole, its first bytes, and the length and checksum of the rest.
    header: Option<Header>,
    gathered: Vec<u8>,
    passed_bytes: usize,
    passed_checksum: u32,
}

impl Skimmer {
    pub fn push(&mut self, bytes: &[u8]) {
        self.has_failed = self.has_failed || self.take(bytes).is_none();
    }

    /// `None` unless the bytes were whole batches that pass their checksums, and every control batch a short one that
    /// parses.
    pub fn finish(self) -> Option<Vec<Skimmed>> {
        (!self.has_failed && self.gathered.is_empty()).then_some(self.batches)
    }

    fn take(&mut self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let length = self.header.map_or(HEADER_BYTES, |header| header.length);
            let next = bytes.split_off(..bytes.len().min(length - self.gathered.len() - self.passed_bytes))?;
            if length > GATHERED_BYTES_MAX {
                self.passed_checksum = crc32c_continued(self.passed_checksum, next);
                self.passed_bytes += next.len();
            } else {
                self.gathered.extend_from_slice(next);
            }
            let taken = self.gathered.len() + self.passed_bytes;
            if self.header.is_none() && taken == HEADER_BYTES {
                self.header = Some(Header::parse(&self.gathered).ok()?);
            }
            if let Some(header) = self.header.take_if(|header| header.length == taken) {
                self.close(header)?;
            }
        }
        Some(())
    }

    fn close(&mut self, header: Header) -> Option<()> {
        let with_passed = |checksum| crc32c_joined(checksum, self.passed_checksum, self.passed_bytes as u64);
        if with_passed(crc32c(&self.gathered[ATTRIBUTES_AT..])) != header.crc
            || (header.is_control() && self.passed_bytes > 0)
        {
            return None;
        }
        let before = self.batches.last().map_or(0, |batch| batch.checksum_so_far);
        let checksum_so_far = with_passed(crc32c_continued(before, &self.gathered));
        self.batches.push(Skimmed { header, marker: Marker::read(&self.gathered).ok()?, checksum_so_far });
        self.gathered.clear();
        (self.passed_bytes, self.passed_checksum) = (0, 0);
        Some(())
    }
}

//! Where the bytes of records come from: a slice, or a decompressor seen through a small window.

use std::io::{self, Read};

use crate::BatchError;
use crate::error::{ENDS_EARLY, UNDECODABLE};

const WINDOW_BYTES: usize = 16 * 1024;

/// The uncompressed bytes of records, read front to back.
pub(crate) trait Source {
    fn byte(&mut self) -> Result<u8, BatchError>;
    fn skip(&mut self, count: usize) -> Result<(), BatchError>;
    /// How many bytes have been read or skipped.
    fn position(&self) -> usize;
    fn at_end(&mut self) -> Result<bool, BatchError>;
}

/// Uncompressed records, read in place.
pub(crate) struct Plain<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Plain<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Plain { bytes, position: 0 }
    }

    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], BatchError> {
        let start = self.position;
        self.skip(count)?;
        Ok(&self.bytes[start..self.position])
    }
}

impl Source for Plain<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        let Some(&byte) = self.bytes.get(self.position) else { return Err(ENDS_EARLY) };
        self.position += 1;
        Ok(byte)
    }

    #[inline(always)]
    fn skip(&mut self, count: usize) -> Result<(), BatchError> {
        if count > self.bytes.len() - self.position {
            return Err(ENDS_EARLY);
        }
        self.position += count;
        Ok(())
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.position
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        Ok(self.position == self.bytes.len())
    }
}

/// Compressed records, decompressed a window at a time and no further than a limit.
pub(crate) struct Stream<'a> {
    decoder: Box<dyn Read + Send + 'a>,
    window: Vec<u8>,
    /// The unread part of the window is `start..end`.
    start: usize,
    end: usize,
    bytes_decompressed: usize,
    bytes_max: usize,
}

impl<'a> Stream<'a> {
    /// `decoder` may report that it would pass `bytes_max` by an error of kind `FileTooLarge`.
    pub(crate) fn new(decoder: impl Read + Send + 'a, bytes_max: usize) -> Self {
        let decoder = Box::new(decoder);
        let window = vec![0; WINDOW_BYTES];
        Stream { decoder, window, start: 0, end: 0, bytes_decompressed: 0, bytes_max }
    }

    /// Copies out the next `count` bytes. The copy grows as they arrive, since `count` is only a claim.
    pub(crate) fn take(&mut self, count: usize) -> Result<Vec<u8>, BatchError> {
        let mut taken = Vec::new();
        self.consume(count, |piece| taken.extend_from_slice(piece))?;
        Ok(taken)
    }

    /// How many bytes it decompresses to.
    pub(crate) fn length(mut self) -> Result<usize, BatchError> {
        while self.refill()? > 0 {}
        Ok(self.bytes_decompressed)
    }

    #[inline]
    fn consume(&mut self, mut count: usize, mut sink: impl FnMut(&[u8])) -> Result<(), BatchError> {
        while count > 0 {
            if self.at_end()? {
                return Err(ENDS_EARLY);
            }
            let piece = count.min(self.end - self.start);
            sink(&self.window[self.start..self.start + piece]);
            self.start += piece;
            count -= piece;
        }
        Ok(())
    }

    /// Fills the emptied window, and returns how many bytes it now holds.
    #[cold]
    fn refill(&mut self) -> Result<usize, BatchError> {
        let too_large = BatchError::DecompressedTooLarge { bytes_max: self.bytes_max };
        let count = self.decoder.read(&mut self.window).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => too_large,
            _ => UNDECODABLE,
        })?;
        if count > self.bytes_max - self.bytes_decompressed {
            return Err(too_large);
        }
        self.bytes_decompressed += count;
        (self.start, self.end) = (0, count);
        Ok(count)
    }
}

impl Source for Stream<'_> {
    #[inline(always)]
    fn byte(&mut self) -> Result<u8, BatchError> {
        if self.at_end()? {
            return Err(ENDS_EARLY);
        }
        self.start += 1;
        Ok(self.window[self.start - 1])
    }

    #[inline]
    fn skip(&mut self, count: usize) -> Result<(), BatchError> {
        self.consume(count, |_| {})
    }

    #[inline(always)]
    fn position(&self) -> usize {
        self.bytes_decompressed - (self.end - self.start)
    }

    #[inline(always)]
    fn at_end(&mut self) -> Result<bool, BatchError> {
        Ok(self.start == self.end && self.refill()? == 0)
    }
}

/// The records of one batch.
pub(crate) enum Body<'a> {
    Plain(Plain<'a>),
    Stream(Stream<'a>),
}

impl Body<'_> {
    /// Shows `sink` the next `count` bytes, a piece at a time.
    pub(crate) fn pass(&mut self, count: usize, sink: impl FnMut(&[u8])) -> Result<(), BatchError> {
        match self {
            Body::Plain(source) => source.take(count).map(sink),
            Body::Stream(source) => source.consume(count, sink),
        }
    }
}

impl Source for Body<'_> {
    fn byte(&mut self) -> Result<u8, BatchError> {
        match self {
            Body::Plain(source) => source.byte(),
            Body::Stream(source) => source.byte(),
        }
    }

    fn skip(&mut self, count: usize) -> Result<(), BatchError> {
        self.pass(count, |_| {})
    }

    fn position(&self) -> usize {
        match self {
            Body::Plain(source) => source.position(),
            Body::Stream(source) => source.position(),
        }
    }

    fn at_end(&mut self) -> Result<bool, BatchError> {
        match self {
            Body::Plain(source) => source.at_end(),
            Body::Stream(source) => source.at_end(),
        }
    }
}

//! Giving a stored batch another codec. Its records keep their bytes, and its header all but codec, length and CRC.

use std::io::{self, ErrorKind, Write};

use crate::header::{BATCH_BYTES_MAX, CODEC_BITS, first_batch};
use crate::source::Body;
use crate::{BatchError, Codec, HEADER_BYTES, Header};

/// What a batch is to become.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Recompression {
    pub codec: Codec,
    /// As in Kafka's `compression.*.level`. `None` is the codec's default.
    pub level: Option<i32>,
    /// No batch grows past this.
    pub batch_bytes_max: usize,
    /// What readers allow a compressed batch to expand to.
    pub decompressed_bytes_max: usize,
}

impl Recompression {
    /// As in Kafka, a batch that has the codec keeps its level too, and a control batch is never compressed.
    pub fn applies_to(&self, header: &Header) -> bool {
        header.codec() != self.codec && !header.is_control()
    }

    /// The batch in the new codec, or `None` if it would break a limit. Its checksum is computed anew, so the caller
    /// has tested it. The records go straight from the decompressor to the compressor.
    pub fn apply(&self, batch: &[u8]) -> Result<Option<Vec<u8>>, BatchError> {
        let (mut header, batch) = first_batch(batch)?;
        let codec = header.codec();
        let open = || codec.open(&batch[HEADER_BYTES..], self.decompressed_bytes_max);
        // Some consumers need zstd's frame to begin with the length of its content, so that is counted first.
        let length = match open()? {
            Body::Plain(_) => batch.len() - HEADER_BYTES,
            Body::Stream(stream) => stream.length()?,
        };
        if length > self.decompressed_bytes_max {
            return Ok(None);
        }
        let bytes_max = self.batch_bytes_max.min(BATCH_BYTES_MAX).max(batch.len());
        let mut output = Bounded { bytes: vec![0; HEADER_BYTES], bytes_max };
        let compressed = self.codec.compress_from(self.level, length, &mut output, |encoder| {
            let mut written = Ok(());
            let write = |piece: &[u8]| {
                if written.is_ok() {
                    written = encoder.write_all(piece);
                }
            };
            open().and_then(|mut records| records.pass(length, write)).map_err(io::Error::other)?;
            written
        });
        match compressed {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::FileTooLarge => return Ok(None),
            Err(_) => return Err(BatchError::Invalid("its records do not compress")),
        }
        header.attributes = header.attributes & !CODEC_BITS | self.codec as i16;
        header.write(&mut output.bytes);
        Ok(Some(output.bytes))
    }
}

/// Refuses to grow past `bytes_max`, so a batch that expands a great deal is never held.
struct Bounded {
    bytes: Vec<u8>,
    bytes_max: usize,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.bytes_max {
            return Err(ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

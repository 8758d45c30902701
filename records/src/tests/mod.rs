//! Shared makers of batches; the tests are in the modules below.

mod codecs;
mod filter;
mod heads;
mod properties;
mod recompress;
mod refusals;
mod repairs;
mod rope;
mod skimming;

use bytes::Bytes;

use crate::*;

const LIMIT: usize = 1 << 20;

/// A batch of keyed records with timestamps 1000, 1001 and so on.
fn batch_of(codec: Codec, values: &[&[u8]]) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    for (timestamp, value) in (1000..).zip(values) {
        builder.push(NewRecord { timestamp, key: Some(b"key"), value: Some(value), headers: &[] });
    }
    builder.finish().unwrap()
}

fn sample(codec: Codec) -> Bytes {
    batch_of(codec, &[b"one", b"two", b"three"])
}

/// `batch` with a changed header and a checksum that matches.
fn with_header(batch: &[u8], change: impl FnOnce(&mut Header)) -> Bytes {
    let mut header = Header::parse(batch).unwrap();
    let mut batch = batch.to_vec();
    change(&mut header);
    header.write(&mut batch);
    batch.into()
}

/// The header of `batch` before other records, with a length and checksum that match.
fn with_body(batch: &[u8], codec: Codec, body: &[u8]) -> Bytes {
    with_header(&[&batch[..HEADER_BYTES], body].concat(), |header| {
        header.attributes = header.attributes & !7 | codec as i16;
    })
}

fn check(batch: Bytes) -> Result<ValidBatch, BatchError> {
    validate(batch, &Rules { decompressed_bytes_max: LIMIT, ..Rules::default() }).map_err(|refused| refused.error)
}

//! Kafka record batches (message format 2) as bytes.
//!
//! | to | use |
//! |---|---|
//! | accept, repair or refuse a producer's batch | [`validate`] |
//! | learn on the way how its keys and values begin | [`validate_noting`], [`Heads`] |
//! | give it its place in a log | [`patch`], [`stamp_log_append_time`] |
//! | walk stored batches | [`batches`], [`Header`], [`verify_checksum`] |
//! | test them as they stream past | [`Skimmer`] |
//! | look inside one | [`records`], [`outlines`], [`timestamps`], [`Marker::read`] |
//! | take records out of one | [`filter`], [`retain`], [`emptied`] |
//! | give one another codec | [`Recompression`] |
//! | serve many without copying them | [`Rope`] |
//! | make one | [`BatchBuilder`], [`control_batch`] |
//!
//! Nothing here does I/O or reads a clock, and no length that a batch states is trusted.

mod builder;
mod checksum;
mod codec;
mod control;
mod error;
mod filter;
mod header;
mod heads;
mod iterate;
mod layout;
mod recompress;
mod repair;
mod rope;
mod skim;
mod source;
mod validate;

#[cfg(test)]
mod tests;

pub use builder::{BatchBuilder, NewRecord, Producer};
pub use checksum::{crc32c, crc32c_continued, crc32c_joined};
pub use codec::Codec;
pub use control::{CONTROL_BATCH_BYTES, Marker, Outcome, control_batch};
pub use error::{BatchError, NAMED_RECORDS_MAX, Refused};
pub use filter::{emptied, empty_batch, filter, retain};
pub use header::{HEADER_BYTES, Header, batches, header_checksum, patch, stamp_log_append_time, verify_checksum};
pub use heads::{Head, Heads, Part};
pub use iterate::{Outline, Record, RecordHeader, outlines, records, timestamps};
pub use recompress::Recompression;
pub use rope::Rope;
pub use skim::{Skimmed, Skimmer};
pub use validate::{Rules, ValidBatch, validate, validate_noting};

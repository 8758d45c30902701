//! Why a batch was refused, sorted by the error code that Kafka answers with.

use std::fmt;

pub(crate) const ENDS_EARLY: BatchError = BatchError::Invalid("its bytes end before its records do");
pub(crate) const UNDECODABLE: BatchError = BatchError::Invalid("its records do not decompress");

/// The most records that one refusal names.
pub const NAMED_RECORDS_MAX: usize = 1000;

/// Why a batch was refused or could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// `CORRUPT_MESSAGE`: a failed checksum, a batch cut short, or a header that is no header.
    #[error("the record batch is corrupt: {0}")]
    Corrupt(&'static str),

    /// `INVALID_RECORD`: the batch arrived intact but breaks a rule, so sending it again cannot help.
    #[error("the record batch is invalid: {0}")]
    Invalid(&'static str),

    /// `INVALID_RECORD`, which is Kafka's answer to an old message set in Produce version 3 or later.
    #[error("message format {magic} is not supported; use a client that writes format 2 (Kafka 0.11 or later)")]
    OldFormat { magic: u8 },

    /// `MESSAGE_TOO_LARGE`.
    #[error(
        "the record batch has {bytes} bytes and the limit is {bytes_max}; send less, or raise the topic's max.message.bytes"
    )]
    TooLarge { bytes: usize, bytes_max: usize },

    /// `MESSAGE_TOO_LARGE`, on which the Java producer splits the batch and tries again.
    #[error("the record batch decompresses to more than the limit of {bytes_max} bytes")]
    DecompressedTooLarge { bytes_max: usize },

    /// `INVALID_RECORD`.
    #[error("a record needs a key where cleanup.policy has compact")]
    NoKey,

    /// `INVALID_TIMESTAMP`.
    #[error(
        "timestamp {timestamp} is out of the range [{earliest}, {latest}]; see {}",
        if timestamp < earliest {
            "message.timestamp.before.max.ms"
        } else {
            "message.timestamp.after.max.ms, or on a scheduled topic delivery.max.delay.ms"
        }
    )]
    Timestamp { timestamp: i64, earliest: i64, latest: i64 },

    /// `INVALID_TIMESTAMP`.
    #[error("a producer must not set the timestamp type to LogAppendTime")]
    TimestampType,

    /// `INVALID_PRODUCER_EPOCH`.
    #[error("the record batch has a producer id, but a negative epoch")]
    NegativeEpoch,

    /// `UNSUPPORTED_COMPRESSION_TYPE`.
    #[error("zstd compression needs Produce version 7 or later")]
    ZstdNotAllowed,
}

/// Why a producer's batch was refused, and for which of its records (KIP-467).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refused {
    /// The error whose code the batch gets.
    pub error: BatchError,
    /// The index of the record that has `error`, if one does.
    pub index: Option<i32>,
    /// The first [`NAMED_RECORDS_MAX`] bad records, by their index in the batch.
    pub records: Vec<(i32, BatchError)>,
    /// How many bad records there are in all.
    pub count: usize,
}

impl Refused {
    /// Reading failed at the record `index`, which is to blame unless the bytes ran out or did not decompress.
    pub(crate) fn unreadable(index: i32, error: BatchError) -> Refused {
        match error {
            ENDS_EARLY | UNDECODABLE | BatchError::DecompressedTooLarge { .. } => error.into(),
            _ => Refused::and_record(None, index, error),
        }
    }

    /// Adds a bad record. As in Kafka, a bad timestamp anywhere decides the batch's code.
    #[cold]
    pub(crate) fn and_record(so_far: Option<Refused>, index: i32, error: BatchError) -> Refused {
        let mut refused = so_far.unwrap_or(Refused { index: Some(index), ..error.into() });
        if refused.error == BatchError::NoKey && error != BatchError::NoKey {
            refused.error = error;
            refused.index = Some(index);
        }
        if refused.records.len() < NAMED_RECORDS_MAX {
            refused.records.push((index, error));
        }
        refused.count += 1;
        refused
    }
}

impl From<BatchError> for Refused {
    fn from(error: BatchError) -> Self {
        Refused { error, index: None, records: Vec::new(), count: 0 }
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.index, self.count) {
            (None, _) => self.error.fmt(f),
            (Some(index), ..=1) => write!(f, "record {index} of the batch is refused: {}", self.error),
            (Some(index), count) => {
                write!(f, "record {index} of the batch and {} more are refused: {}", count - 1, self.error)
            }
        }
    }
}

impl std::error::Error for Refused {}

//! Why a batch was refused, sorted by the error code that Kafka answers with.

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

    /// `INVALID_TIMESTAMP`.
    #[error("record {index} has timestamp {timestamp}, outside the allowed range [{earliest}, {latest}]")]
    Timestamp { index: i32, timestamp: i64, earliest: i64, latest: i64 },

    /// `UNSUPPORTED_COMPRESSION_TYPE`.
    #[error("zstd compression needs Produce version 7 or later")]
    ZstdNotAllowed,
}

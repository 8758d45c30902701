//! The description of a load on a cluster.

use std::time::Duration;

use sakia_records::Codec;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rate {
    /// Bytes of values, from all producers together.
    BytesPerSecond(u64),
    /// As fast as the brokers acknowledge.
    Max,
}

/// What every trial of a benchmark has in common.
#[derive(Debug, Clone, Copy)]
pub struct Load {
    pub warmup: Duration,
    /// The measured time, which follows the warm-up.
    pub duration: Duration,
    /// A trial ends early once it has written this much, warm-up included.
    pub limit_bytes: Option<u64>,
    pub shape: Shape,
    /// Records go to this many of the topic's first partitions.
    pub active_partitions: usize,
    /// Whether the topic may hold records that no benchmark wrote.
    pub has_other_writers: bool,
    pub read_back: ReadBack,
    /// How long a consumer waits for a record that the broker says it has.
    pub stall_timeout: Duration,
}

/// When the records are read and checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReadBack {
    Live { consumers: usize },
    Afterwards,
    Never,
}

/// How records are sent.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    /// From [`STAMP_BYTES`](crate::STAMP_BYTES) to [`RECORD_BYTES_MAX`](crate::RECORD_BYTES_MAX).
    pub record_bytes: u64,
    pub producers: u32,
    pub codec: Codec,
    pub idempotence: bool,
    /// What one partition gets before the next has its turn, or more if that would leave records waiting.
    pub batch_bytes: u64,
    /// The most to put in a request.
    pub request_bytes: u64,
    /// The most requests in flight on a connection.
    pub in_flight: u32,
    /// The least time between two requests of a producer that are not full.
    pub linger: Duration,
}

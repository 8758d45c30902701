//! The load generator behind `sakia bench`. It measures any Kafka-compatible cluster, or a bare store, and returns
//! figures. It prints nothing: its clock, randomness, tasks and notes go through the caller's [`Environment`].
//!
//! Each module imports only those in the rows above its own.
//!
//! | module | holds |
//! |---|---|
//! | `load`, `environment` | what the caller asks for, and what it provides |
//! | `schedule`, `payload`, `latency`, `usage` | when records are due; their bytes; histograms; the brokers' use and bill |
//! | `tally`, `meter` | comparing what was read with what was acknowledged; reading the brokers' metrics |
//! | `writer`, `reader` | one producer; one consumer |
//! | `trial` | one load at one rate |
//! | `search`, `backlog`, `store` | the highest rate within a latency goal; reading a written topic; a bare store |

mod backlog;
mod environment;
mod latency;
mod load;
mod meter;
mod payload;
mod reader;
mod schedule;
mod search;
mod store;
mod tally;
#[cfg(test)]
mod tests;
mod trial;
mod usage;
mod writer;

pub use self::backlog::{BacklogReport, read_backlog};
pub use self::environment::Environment;
pub use self::latency::Percentiles;
pub use self::load::{Load, Rate, ReadBack, Shape};
pub use self::meter::Meter;
pub use self::payload::{RECORD_BYTES_MAX, STAMP_BYTES};
pub use self::search::Search;
pub use self::store::{Folder, Phase, StoreLoad, StoreReport};
pub use self::tally::Check;
pub use self::trial::{Runner, Trial};
pub use self::usage::{Bill, Billing, S3Estimate, Usage};

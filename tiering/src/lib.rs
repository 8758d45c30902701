//! Reads, and the life of data. Each module imports only those in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | `background` | starting the tasks below |
//! | `compaction` | keeping each key's newest record |
//! | `jobs` | what each broker does for the logs: tiering, merging, paging, purging, retention |
//! | `gc` | what the sequencer does for the bucket: the audit chain, fences, floors and deletes |
//! | `census` | looking once for objects that the state refers to and the store lacks |
//! | `delivery` | reading where a scheduled topic's due records end |
//! | `search`, `trim`, `recheck` | finding a record by time; DeleteRecords; reading damaged objects again |
//! | `cover` | the batches and holes at given offsets, for share groups |
//! | `read` | [`Tiers`]: from a log's extents to batches |
//! | `remote`, `pages`, `zone` | sections' indexes and read-ahead; extents in index objects; fresh WAL objects from a neighbour |
//! | `load` | GETs, each shared by all the readers that wait for its bytes |
//! | [`aborts`], [`batches`] | which batches are aborted; stored bytes as a consumer gets them |
//! | [`segment`] | the remote tier's format, and its one writer |
//! | `local`, `parsed` | the local tier, in memory and on disk; indexes and pages that have been read |
//! | `watermarks` | what is known of each delivery watermark |
//! | [`ranges`], `trouble` | ranges of an object's bytes; damage and unfinished collection, for the operator |
//!
//! The public modules and [`Kept`] are for `sakia-archive` and `sakia-lake`, which read the bucket with no broker.

pub mod aborts;
mod background;
pub mod batches;
mod census;
mod compaction;
mod cover;
mod delivery;
mod gc;
mod jobs;
mod load;
mod local;
mod pages;
mod parsed;
pub mod ranges;
mod read;
mod recheck;
mod remote;
mod search;
pub mod segment;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;
mod trim;
mod trouble;
mod watermarks;
mod zone;

pub use background::AuditCopier;
pub use cover::{Cover, Covered};
pub use gc::Kept;
pub use jobs::{JobLimits, Jobs, Loan, overdue_bytes, retention_used};
pub use local::LocalTier;
pub use read::{Read, ReadRequest, Tiers, readable_bytes};
pub use search::Found;
pub use trouble::{Collection, Damage, ReadError};
pub use watermarks::{HeldBy, Watermark, WatermarkSearch};

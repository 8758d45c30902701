//! Copying topics from another Kafka, with their offsets. The source is only read, and is not trusted.
//!
//! What is imported, and how far, is in the state. So any step here may die or run twice. Each module imports only those
//! in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | `requests` | the answers to `sakia import` |
//! | `promote`, `check`, `compare` | the cutover; comparing all but the batches; comparing those |
//! | `follow`, `copy` | the sequencer's loop for all but the records; each broker's for those |
//! | `status`, `topics`, `rules` | the lag; partitions and settings; ACLs and quotas |
//! | `round`, `cursor` | fetching into one segment; what may be taken of a reply |
//! | `importer`, `failing` | what they all use; the finding for a failure that lasts |
//! | `sight`, `groups` | the source at one moment; its groups' offsets |
//! | `survey`, `source` | where the source's partitions are, and their bounds; the connections to it |

mod check;
mod compare;
mod copy;
mod cursor;
mod failing;
mod follow;
mod groups;
mod importer;
mod promote;
mod requests;
mod round;
mod rules;
mod sight;
mod source;
mod status;
mod survey;
#[cfg(test)]
mod tests;
mod topics;

pub use self::importer::Importer;
pub use self::source::SourceConfig;

//! The cluster as a value. No I/O, no clock, no async.
//!
//! A [`Draft`] decides commands into facts, and [`State::apply`] records facts. Deciding may refuse and may change
//! between releases; applying only records, so every release replays a journal to the same state (R2).
//!
//! Each subject has a module with its part of the state, its decisions and its facts, and a schema under `proto/`.
//! A [`State`] shares structure with its clones, so a clone is cheap and is a consistent cut of the whole cluster.

mod append;
mod audit;
mod compaction;
mod draft;
mod extents;
pub mod groups;
mod ids;
mod logs;
mod members;
mod producers;
mod quotas;
mod refound;
pub mod security;
mod sessions;
mod snapshot;
mod state;
mod steering;
#[cfg(test)]
mod tests;
pub mod tiering;
mod topics;
mod transactions;

/// Commands, facts and checkpoint records, generated from `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/sakia.state.rs"));
}

pub use audit::Audit;
pub use draft::Draft;
pub use extents::Extents;
pub use ids::{ObjectId, PartitionId, Slot, TopicId};
pub use logs::{Extent, Log, Source, WalSource};
pub use members::Membership;
pub use producers::Window;
pub use quotas::{Allowance, Traffic};
pub use refound::Founding;
pub use sessions::Turn;
pub use state::{ApplyError, FORMAT_VERSION, State};
pub use steering::{NODE_IDS_MAX, NodeIds, Steering};
pub use topics::settings::{SETTINGS, Setting, SettingKind, TopicSettings};
pub use topics::{Topic, check_topic_name};
pub use transactions::Transaction;

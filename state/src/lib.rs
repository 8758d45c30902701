//! The cluster as a value. No I/O, no clock, no async.
//!
//! A [`Draft`] decides commands into facts, and [`State::apply`] records facts. Deciding may refuse and may change
//! between releases; applying only records, so every release replays a journal to the same state (R2).
//!
//! | module | holds |
//! |---|---|
//! | `draft` | the next entry: the one way in for a command, and the one way to record a fact |
//! | `subject` | what every part of the state, fact and checkpoint record must say of itself |
//! | [`format`] | which bucket format a command, fact or record needs |
//! | `now` | one moment, in the cluster's time and in wall time |
//! | [`limits`] | how much the state may hold, and who is refused when it is full |
//! | `replay`, `copy` | a state from entries or a checkpoint, and the state of a restored copy |
//! | `attempts` | which refused commands go into the audit trail |
//! | `grace` | the days in which nothing in a restored copy expires |
//! | `loss`, `governance` | the ways to destroy data, and the freezes and approvals that stop them |
//! | `pins` | which earlier states must be kept, and a state with only some of its topics |
//! | the others | one subject each, with its schema under `proto/` |

mod attempts;
mod audit;
mod clock;
mod cluster;
mod compaction;
mod copy;
mod cuts;
mod draft;
mod features;
mod forks;
pub mod format;
mod governance;
mod grace;
pub mod groups;
mod ids;
mod imports;
pub mod limits;
mod logs;
mod loss;
mod members;
mod now;
mod pins;
mod producers;
mod quotas;
mod replay;
pub mod schemas;
pub mod security;
mod sessions;
pub mod settings;
pub mod shares;
pub mod signing;
mod steering;
mod subject;
#[cfg(test)]
mod tests;
pub mod tiering;
mod tokens;
mod topic_name;
mod topics;
mod transactions;
mod undeletes;

/// Commands, facts and checkpoint records, generated from `proto/`.
#[allow(clippy::large_enum_variant)]
pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/sakia.state.rs"));
    include!(concat!(env!("OUT_DIR"), "/dispatch.rs"));
}

pub use audit::{AUDIT_ACCEPT_ACTION, AUDIT_NOTES_FORMAT, Audit};
pub use clock::CLOCK_SET_ACTION;
pub use draft::{Draft, TimedOut};
pub use features::{FORMAT_FEATURE, Feature};
pub use format::FORMAT_VERSION;
pub use governance::PermitStatus;
pub use grace::GRACE_MS;
pub use ids::{Epoch, LeaderEpoch, ObjectId, Offset, OffsetRange, PartitionId, Slot, TopicId};
pub use imports::{IMPORTED_EPOCH_MAX, ImportedTail};
pub use limits::REPLICATION_FACTOR_MAX;
pub use logs::{Extent, Extents, Log, Source, WalSource};
pub use members::Membership;
pub use now::{CLOCK_TOLERANCE_MS, Now};
pub use pins::WantedPin;
pub use producers::Window;
pub use quotas::{Allowance, Traffic};
pub use sakia_kernels::command::Turn;
pub use settings::{TopicCodec, TopicSettings};
pub use steering::{NODE_IDS_MAX, NodeIds, Placement, Steering, mix};
pub use subject::{ApplyError, Founding};
pub use topic_name::{check_topic_name, is_internal_topic};
pub use topics::replication::describe_factors;
pub use topics::{TOPIC_DELETE_ACTION, Topic};
pub use transactions::{ANY_PRODUCER, Transaction, UNRECORDED_WAITS_MAX, Visibility};

use self::subject::Subject;

/// Makes the state from its subjects, so that none can be left out of a checkpoint or of a topic's deletion.
macro_rules! subjects {
    ($($name:ident: $subject:ty,)*) => {
        /// The cluster after some entry of its journal. It shares structure with its clones, so a clone is cheap.
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct State {
            slot: Slot,
            time_ms: i64,
            $($name: $subject,)*
        }

        impl State {
            /// The state as a checkpoint's records. Equal states give equal records.
            pub fn records(&self) -> impl Iterator<Item = proto::Record> + Send {
                std::iter::empty()$(.chain(<$subject>::records(self)))*.map(|kind| proto::Record { kind: Some(kind) })
            }

            fn forget_topic(&mut self, topic: TopicId) {
                $(self.$name.forget_topic(topic);)*
            }
        }
    };
}

// In the order of a checkpoint: a subject's records may refer to those of the subjects above it.
subjects! {
    cluster: cluster::Cluster,
    features: features::Features,
    clock: clock::Clock,
    members: members::Members,
    audit: audit::Audit,
    quotas: quotas::Quotas,
    settings: settings::Settings,
    topics: topics::Topics,
    undeletes: undeletes::Undeletes,
    logs: logs::Logs,
    producers: producers::Producers,
    transactions: transactions::Transactions,
    groups: groups::Groups,
    shares: shares::Shares,
    tiering: tiering::Tiering,
    compaction: compaction::Compaction,
    security: security::Security,
    tokens: tokens::Tokens,
    imports: imports::Imports,
    schemas: schemas::Schemas,
    cuts: cuts::Cuts,
    forks: forks::Forks,
    governance: governance::Governance,
}

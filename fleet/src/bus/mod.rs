//! The bus: observations in, samples out, and never a verdict. Only `session` and `config` know Zenoh.
//!
//! Everything here blocks, and runs on threads of its own, so no trouble on the bus can hold up a broker's tasks.

mod agenda;
mod config;
mod endpoint;
mod interest;
pub(crate) mod outlet;
pub(crate) mod seal;
pub(crate) mod session;
pub(crate) mod trust;
mod watch;

pub use self::config::ZenohConfig;
pub use self::endpoint::Endpoint;
pub use self::interest::Interest;
pub use self::seal::Identity;
pub use self::session::Bus;
pub use self::watch::Watch;
pub use crate::observation::{Marks, Observation, Sample, Seen, Via};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BusError(pub(crate) String);

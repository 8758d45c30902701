//! The bus: observations in, samples out, and never a verdict. Only `session` knows Zenoh.
//!
//! Everything here blocks, and runs on threads of its own, so no trouble on the bus can hold up a broker's tasks.

mod endpoint;
pub(crate) mod outlet;
pub(crate) mod session;
mod watch;

pub use self::endpoint::Endpoint;
pub use self::session::Bus;
pub use self::watch::Watch;
pub use crate::observation::{Observation, Sample, Seen, Via};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BusError(pub(crate) String);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Qos {
    Sampled,
    Refreshed,
    Transition,
    Alert,
}

impl Qos {
    pub fn name(self) -> &'static str {
        match self {
            Qos::Sampled => "sampled",
            Qos::Refreshed => "refreshed",
            Qos::Transition => "transition",
            Qos::Alert => "alert",
        }
    }

    /// Another sample follows soon, so this one may be lost.
    fn is_periodic(self) -> bool {
        matches!(self, Qos::Sampled | Qos::Refreshed)
    }
}

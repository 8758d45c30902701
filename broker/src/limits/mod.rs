//! What one client may take of a broker (R12). `docs/security.md` lists the limits.
//!
//! | module | bounds |
//! |---|---|
//! | `door` | how many connections there are |
//! | `throttle` | how fast a client produces and fetches |
//! | `work` | the memory of decoded requests, and of replies that are still to be built |
//!
//! Frames that are still arriving are bounded in `connection::frame`.

mod door;
mod throttle;
mod work;

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use self::door::{Door, Ticket};
use self::throttle::Mute;
pub(crate) use self::throttle::Throttle;
pub(crate) use self::work::{cover_decoding, reply_bytes};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub connections_max: usize,
    pub connections_per_address_max: usize,
    /// How long a connection may send nothing between requests.
    pub idle_timeout: Duration,
    /// How long a request that has begun may stall.
    pub stall_timeout: Duration,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        ConnectionLimits {
            connections_max: 10_000,
            connections_per_address_max: usize::MAX,
            idle_timeout: Duration::from_secs(600),
            stall_timeout: Duration::from_secs(30),
        }
    }
}

/// What one connection has taken and done.
pub(crate) struct Usage {
    pub ticket: Ticket,
    /// It has sent a large frame to its end.
    pub is_proven: AtomicBool,
    /// The group for which it last committed without being a member, and when.
    pub outside_commit: Mutex<Option<(String, Instant)>>,
    mute: Mutex<Option<Box<Mute>>>,
}

impl Usage {
    pub(crate) fn new(ticket: Ticket) -> Self {
        Usage { ticket, is_proven: AtomicBool::new(false), outside_commit: Mutex::default(), mute: Mutex::default() }
    }
}

//! From a produce request or a command to its outcome.

pub(crate) mod budget;
pub(crate) mod courier;
mod flush;
pub(crate) mod flusher;
pub(crate) mod outbox;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use self::flush::NewBatch;

/// The outcome is not known, and may never be. Clients must be told nothing definite (R3).
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the broker could not reach the store or the sequencer in time")]
pub struct Unsettled;

/// The order of one connection's batches. Once one is given up, the later ones are too, so none overtakes it.
#[derive(Debug, Clone, Default)]
pub struct Lane(Arc<AtomicBool>);

impl Lane {
    /// The connection must be closed.
    pub fn is_broken(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    fn give_up(&self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

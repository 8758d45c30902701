//! The journal as it lies in the bucket, and how to read it without being fooled by garbage collection.

mod audit;
pub mod checkpoint;
mod entry;
mod floor;
mod found;
mod moving;
mod pins;
mod replay;

use std::sync::Arc;

use parking_lot::Mutex;

pub use self::audit::{AuditDamage, AuditSeal, AuditSigner, TipName, next_audit_events, read_audit_body};
pub(crate) use self::entry::Proposal;
pub use self::entry::{Entry, View};
pub use self::floor::Floor;
pub use self::pins::{PinRefused, Pins};
use crate::bucket::Bucket;

/// A reader of one cluster's journal.
pub struct Journal {
    bucket: Arc<Bucket>,
    /// The newest floor seen so far.
    floor: Mutex<Floor>,
}

impl Journal {
    pub fn new(bucket: Arc<Bucket>) -> Self {
        Journal { bucket, floor: Mutex::default() }
    }

    pub fn bucket(&self) -> &Arc<Bucket> {
        &self.bucket
    }
}

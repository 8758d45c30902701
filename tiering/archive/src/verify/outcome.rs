//! What the test of an object, or of a part of it, has found.

use sakia_state::{OffsetRange, PartitionId};

use super::indexes;
use crate::reader::Part;

#[derive(Default)]
pub(super) struct Outcome {
    /// The first thing found wrong.
    pub flaw: Option<String>,
    pub lost: Vec<(PartitionId, OffsetRange)>,
    pub bytes: u64,
}

impl Outcome {
    pub(super) fn note(&mut self, reason: impl ToString) {
        self.flaw.get_or_insert_with(|| reason.to_string());
    }

    pub(super) fn add_part(&mut self, part: &Part) {
        for loss in &part.lost {
            self.note(&loss.reason);
            self.lost.push((part.span.partition, loss.offsets));
        }
        if let Err(reason) = indexes::check(part) {
            self.note(reason);
        }
    }

    pub(super) fn add(&mut self, other: Outcome) {
        other.flaw.into_iter().for_each(|reason| self.note(reason));
        self.lost.extend(other.lost);
        self.bytes += other.bytes;
    }
}

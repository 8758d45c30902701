//! The ways in which an administrator can destroy data. A command names its own to [`Draft::spend_permit`](crate::Draft).

use std::collections::BTreeMap;

use crate::proto::{CutName, Freeze, Policy};
use crate::{PartitionId, TopicId};

/// What a command is about to do, which destroys data or lets it be destroyed.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Loss<'a> {
    Topic(TopicId),
    /// Up to this log start.
    Records(PartitionId, i64),
    /// The settings that it is to have.
    TopicSettings(TopicId, &'a BTreeMap<String, String>),
    ClusterSettings(&'a BTreeMap<String, String>),
    /// A shorter window.
    History(i64),
    Hold,
    /// These cuts are deleted, or may be pushed out sooner.
    Cuts(&'a CutName),
    Pin(&'a str),
    Grace,
    /// Versions of this subject are deleted for good.
    Subject(&'a str),
    Freeze(&'a Freeze),
    Policy(&'a Policy),
}

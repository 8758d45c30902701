//! The server's assignors. Members are numbered from 0, and each gets a set of partitions.

mod range;
mod simple;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::{BTreeMap, BTreeSet};

use sakia_kernels::assignor::{Quota, QuotaFacts, uniform_assignor};
use sakia_state::{PartitionId, TopicId};

pub(super) type Partitions = BTreeSet<PartitionId>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Assignor {
    Uniform,
    Range,
    Simple,
}

/// What is to be assigned.
#[derive(Debug, Default)]
pub(super) struct Problem {
    pub topics: BTreeMap<TopicId, Demand>,
    /// Each member's last target.
    pub previous: Vec<Partitions>,
}

#[derive(Debug, Default)]
pub(super) struct Demand {
    pub partitions: i32,
    /// Rising.
    pub subscribers: Vec<usize>,
}

impl Assignor {
    /// Those that a consumer group may choose. The default comes first.
    pub(super) const ALL: [Assignor; 2] = [Assignor::Uniform, Assignor::Range];

    pub(super) fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
            Assignor::Simple => "simple",
        }
    }

    pub(super) fn assign(self, problem: &Problem) -> Vec<Partitions> {
        match self {
            Assignor::Uniform => uniform::assign(problem),
            Assignor::Range => range::assign(problem),
            Assignor::Simple => simple::assign(problem),
        }
    }
}

/// Each member's quota, by rank. The limits on partitions and members keep both far below 2^32.
fn quotas(partitions: usize, members: usize) -> impl Iterator<Item = Quota> {
    let partitions = partitions as u32;
    let members = members as u32;
    (0..).map_while(move |rank| uniform_assignor(QuotaFacts { partitions, members, rank }))
}

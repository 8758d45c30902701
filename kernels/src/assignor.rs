//! How partitions are divided among the members of a group.

#[derive(Debug, Clone, Copy)]
pub struct QuotaFacts {
    pub partitions: u32,
    pub members: u32,
    /// The member's place among them, from 0.
    pub rank: u32,
}

/// The consecutive partitions that one member is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub first: u32,
    pub count: u32,
}

/// Divides partitions evenly, with the larger parts first. A rank that no member has gets none.
pub fn uniform_assignor(facts: QuotaFacts) -> Option<Quota> {
    if facts.rank >= facts.members {
        return None;
    }
    let least = facts.partitions / facts.members;
    // Not `%`, which the solvers cannot relate to the quotient.
    let spare = facts.partitions - least * facts.members;
    Some(match facts.rank < spare {
        true => Quota { first: facts.rank * least + facts.rank, count: least + 1 },
        false => Quota { first: facts.rank * least + spare, count: least },
    })
}

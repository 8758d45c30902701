//! Group coordinators and assignors: state machines that are told the time and do no I/O.
//!
//! | module | holds |
//! |---|---|
//! | `coordinator` | one group, under either rebalance protocol or as a share group |
//! | `assignors` | the assignors of the consumer protocol (KIP-848) and of share groups |
//! | `embedded` | the subscriptions and assignments inside the classic protocol |
//! | `pattern` | regular expressions in the dialect that Kafka takes |

mod assignors;
mod coordinator;
mod embedded;
mod pattern;

pub use coordinator::{Awaited, Caller, Coordinator, GROUP_BYTES_MAX, MEMBERS_MAX, Now, Step};
pub use pattern::Pattern;

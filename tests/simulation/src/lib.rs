//! Production brokers on one thread, with virtual time and injected faults. A seed replays exactly.
//!
//! | module | holds |
//! |---|---|
//! | `plan` | what a seed decides before the run: the cluster, the load and the kinds of fault |
//! | `run` | the dice, the clock, the trace and the verdict |
//! | `surroundings` | what a broker is given: a process, a store and a peer link |
//! | `world`, `faults` | the brokers, and what is done to them |
//! | `clients` | the load, over the Kafka protocol |
//! | `judge` | what was promised and what was stored, and the checks on both |
//! | `story` | one run from start to end |

mod clients;
mod faults;
mod judge;
mod plan;
mod run;
mod story;
mod surroundings;
mod world;

pub use plan::{Plan, Sabotage};
pub use run::{Check, Report, Violation};
pub use story::simulate;

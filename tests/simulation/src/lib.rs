//! Production brokers on one thread, with virtual time and injected faults. A seed replays exactly.
//!
//! | module | holds |
//! |---|---|
//! | `plan` | what a seed decides before the run: the cluster, the load and the kinds of fault |
//! | `run` | the dice, the clock, the trace and the verdict |
//! | `process`, `logs`, `surroundings` | what a broker is given: tasks and a clock, a log, a store and a peer link |
//! | `world`, `supervisor` | the brokers, and their restarts |
//! | `faults`, `conditions` | what is done to them, and which faults are in force |
//! | `moves` | an operator who moves the WAL from store to store |
//! | `copy` | brokers on a copy of the live store: a restored one, or one that is then emptied, cut short or overwritten |
//! | `import` | a second cluster, which imports the first |
//! | `rewind` | cuts, undeletes, and forks with brokers of their own |
//! | `governance` | operators who freeze topics, and who destroy guarded data by permit |
//! | `clients` | the load, over the Kafka protocol |
//! | `judge` | what was promised and what was stored, and the checks on both |
//! | `audit` | the key of the audit chain, and the check of it |
//! | `story` | one run from start to end |

mod audit;
mod clients;
mod conditions;
mod copy;
mod faults;
mod governance;
mod import;
mod judge;
mod logs;
mod moves;
mod plan;
mod process;
mod rewind;
mod run;
mod story;
mod supervisor;
mod surroundings;
mod world;

pub use plan::{Plan, Sabotage};
pub use run::{Check, Report, Violation};
pub use story::simulate;

//! Runs the state machines of `sakia_groups` against the journal and the clock.
//!
//! | module | holds |
//! |---|---|
//! | `groups` | the groups that this broker coordinates, each with a task that keeps its time and saves its members |
//! | `survey` | the round over all groups that loads, expires and measures them |
//! | `lag` | how far each group is behind |
//! | `outage` | when this broker could not commit |

mod groups;
mod lag;
mod outage;
mod survey;

pub(crate) use self::groups::Groups;
pub(crate) use self::lag::label;
pub use self::lag::{Progress, QueueProgress, progress_by_topic};

//! The APIs by which a share group gets its records. Any broker serves them. Its members are in `groups`.
//!
//! | module | holds |
//! |---|---|
//! | `fetch` | ShareFetch and ShareAcknowledge as messages |
//! | `borrow` | waiting for records, and the commands that acknowledge and lend them |
//! | `offer` | which records a member reads and proposes |
//! | `offsets` | describing, setting and deleting start offsets |

mod borrow;
pub(super) mod fetch;
mod offer;
pub(super) mod offsets;

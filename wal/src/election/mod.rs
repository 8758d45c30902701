//! Becoming the sequencer. Timers only decide when to try; the slot and the floor decide who wins (R5).
//!
//! | module | holds |
//! |---|---|
//! | `driver` | the I/O that the state machine asks for, and the check at start for loopback across hosts |
//! | `machine` | when to try. It is told the time and does no I/O |
//! | `takeover` | one attempt: creating the takeover entry, and deciding whether it stands |

mod driver;
mod machine;
mod takeover;
#[cfg(test)]
mod tests;

pub(crate) use self::driver::ElectionDriver;

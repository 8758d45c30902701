//! What a running broker does with the cluster's past. Each module imports only those in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | `background` | starting the tasks below |
//! | `requests` | the answers to `sakia cut`, `sakia topic undelete` and `sakia fork` |
//! | `cuts`, `deleted` | cuts as clients see them, and taking those that are due; which topic is to come back |
//! | `pins` | making and releasing the pins that the state wants, and reporting on all |
//! | `undelete` | copying a topic back from its pin |
//! | `detach` | a fork's watch over its pins, and copying what it shares |
//! | `rewinder` | what they all use |
//!
//! Every task works from the state and the floor alone, so any broker goes on where another died.

mod background;
mod cuts;
mod deleted;
mod detach;
mod pins;
mod requests;
mod rewinder;
mod undelete;

pub use rewinder::Rewinder;

//! The Kafka protocol. This is the one crate that names `kafka-protocol`; the others get its messages from here.
//!
//! | module | holds |
//! |---|---|
//! | [`guard`] | the check of untrusted bytes before they are decoded |
//! | [`later`] | the versions of the share APIs that the crate lacks |
//! | [`reply`] | responses as frames, some of them spliced together so that nothing large is copied |
//! | [`governance`], [`import`], [`registry`], [`rewind`] | Sakia's own APIs, for its commands |
//! | `own` | their keys, and how they are framed |
//! | [`config_source`] | the numbers for where a setting comes from |
//! | `failure` | an error code with its message |
//! | `names` | what APIs and error codes are called |

pub mod config_source;
mod failure;
pub mod governance;
pub mod guard;
pub mod import;
mod names;
mod own;
pub mod registry;
pub mod reply;
pub mod rewind;

pub use failure::{Failure, text};
pub use guard::later;
pub use kafka_protocol::{ResponseError, error, indexmap, messages, protocol, records};
pub use names::{api_name, error_name};
pub use own::FIRST_OWN_KEY;

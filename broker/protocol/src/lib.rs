//! The Kafka protocol. This is the one crate that names `kafka-protocol`; the others get its messages from here.
//!
//! | module | holds |
//! |---|---|
//! | [`guard`] | the check of untrusted bytes before they are decoded |
//! | [`reply`] | responses as frames, some of them spliced together so that nothing large is copied |
//! | [`import`] | Sakia's own API, for `sakia import` |
//! | [`config_source`] | the numbers for where a setting comes from |
//! | `failure` | an error code with its message |
//! | `names` | what APIs and error codes are called |

pub mod config_source;
mod failure;
pub mod guard;
pub mod import;
mod names;
pub mod reply;

pub use failure::{Failure, text};
pub use kafka_protocol::{ResponseError, error, indexmap, messages, protocol, records};
pub use names::{api_name, error_name};

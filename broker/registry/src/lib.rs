//! The schema registry, and the validation of records against it or against another. It opens no port.
//!
//! | module | holds |
//! |---|---|
//! | `api` | Confluent's REST API, on the cluster's state |
//! | `validation` | whether a batch may go into a topic that checks schemas |
//! | `client`, `http` | asking any registry, and reaching one over HTTP |
//! | `turns` | who may do costly work next |
//! | [`documents`] | the API's JSON |
//! | [`error`] | its errors |

mod api;
mod client;
pub mod documents;
pub mod error;
mod http;
mod turns;
mod validation;

pub use api::{Caller, LEVELS, MODES, Registry, response};
pub use client::{Client, ClientError, Transport, segment};
pub use http::{CONTENT_TYPE, HttpAccess, HttpCredentials};
pub use turns::{Turn, Turns};
pub use validation::{Produced, Validator, Verdict};

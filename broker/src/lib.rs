//! The Kafka face of Sakia.
//!
//! | module | holds |
//! |---|---|
//! | `connection` | framing, read-ahead, and answering in order |
//! | `guard` | the check of untrusted bytes before they are decoded |
//! | `api` | the table of APIs, which drives dispatch and ApiVersions |
//! | `handlers` | one handler per API: request to command or read, result to response |
//! | `groups` | consumer groups |
//! | [`security`] | listeners, logins and authorization |
//! | `limits` | what one client may take: connections, quotas, memory for its requests |
//! | `peer` | the transport between brokers |
//! | `vitals` | the broker's own health, as plain values |
//! | `lifecycle`, `data`, `memory` | starting and stopping, the tiers, and the shares of `--memory` |

mod api;
mod connection;
mod data;
mod groups;
mod guard;
mod handlers;
mod lifecycle;
mod limits;
mod memory;
pub mod peer;
pub mod security;
mod vitals;

pub use api::served_apis;
pub use groups::{Progress, progress_by_topic};
pub use lifecycle::{Broker, BrokerConfig};
pub use limits::ConnectionLimits;
pub use vitals::Vitals;

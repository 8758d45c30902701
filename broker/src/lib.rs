//! The Kafka face of Sakia. A module imports only those below it in this table.
//!
//! | module | holds |
//! |---|---|
//! | `server` | starting and stopping, accepting clients, framing, and answering in order. It names no API |
//! | `apis` | the table of APIs, and their handlers in a module for each subject |
//! | `call` | what a handler is given and returns: the client, the broker's services, memory and quotas |
//! | `coordination` | the tasks that drive the groups which this broker coordinates |
//! | `shedding` | when a broker closes its clients' connections |
//! | `config` | a broker's settings |
//! | `loggers` | the levels of the process's log |
//! | [`peer`] | the transport between brokers |

mod apis;
mod call;
mod config;
mod coordination;
mod loggers;
pub mod peer;
pub mod server;
mod shedding;

pub use config::{BrokerConfig, ConnectionLimits};
pub use coordination::{Progress, QueueProgress, progress_by_topic};
pub use loggers::{LogLevel, Loggers, ROOT_LOGGER};
pub use server::{Broker, Protocol, Vitals};

//! Everything between a socket and a handler. It names no API: how each is treated is in its row of the table.
//!
//! | module | holds |
//! |---|---|
//! | `lifecycle` | a broker from start to stop |
//! | `background` | the loops that run beside the clients |
//! | `queues` | the loop that ends share groups' locks and writes their dead letters |
//! | `http` | the HTTP port: probes, metrics and the status page |
//! | `health` | gathering health, and handing it to the fleet's exporter |
//! | `vitals` | the broker's own health, as plain values |
//! | `limits` | the gauges, findings and log lines of every limit |
//! | `admission` | which connections are let in |
//! | `connection` | one connection, read ahead and answered in order |
//! | `registry` | one connection to the schema registry's port |
//! | `request` | from a frame to its handler, by way of the login check and the guard |
//! | `frame`, `arrivals` | reading a frame, and the memory for large ones that are still arriving |
//! | `send` | writing a response |

mod admission;
mod arrivals;
mod background;
mod connection;
mod frame;
#[cfg(feature = "monitoring")]
pub mod health;
#[cfg(feature = "monitoring")]
pub mod http;
mod lifecycle;
mod limits;
mod queues;
mod registry;
mod request;
mod send;
mod vitals;

pub use self::lifecycle::{Broker, Protocol};
pub use self::vitals::Vitals;

//! The load. Clients speak the Kafka protocol to any broker, and report all that they are told to the ledger.

pub(crate) mod admin;
mod batch;
pub(crate) mod consumer;
pub(crate) mod producer;
pub(crate) mod transactional;
mod wire;

pub(crate) use wire::Client;

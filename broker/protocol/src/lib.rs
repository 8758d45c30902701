//! The Kafka protocol's messages, and the guard in front of them.

pub use kafka_protocol::{ResponseError, error, indexmap, messages, protocol, records};

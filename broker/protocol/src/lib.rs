//! The Kafka protocol's messages, and the guard in front of them.

//! The Kafka face.

mod guard;

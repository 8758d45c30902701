//! A small Kafka client for the commands. It works against any broker of Kafka 2.4 or later, over plain TCP.
//!
//! A [`Cluster`] knows the brokers and keeps connections to them; [`Producer`] and [`Consumer`] each own one.

mod cluster;
mod connection;
mod consumer;
mod error;
mod partitioner;
mod producer;
#[cfg(test)]
mod tests;

pub use self::cluster::{Cluster, EARLIEST, Isolation, LATEST, topic_name};
pub use self::consumer::{Consumer, ConsumerOptions, Start};
pub use self::error::{Error, check};
pub use self::producer::{Producer, ProducerOptions};

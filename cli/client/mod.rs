//! A small Kafka client for the commands. It works against any broker of Kafka 2.5 or later.
//!
//! A [`Cluster`] knows the brokers and keeps connections to them; [`Producer`], [`Consumer`] and [`Member`] each own
//! one.

mod access;
mod assignment;
mod cluster;
mod connection;
mod consumer;
mod error;
mod groups;
mod member;
mod partitioner;
mod pipeline;
mod producer;
#[cfg(test)]
mod tests;

pub use self::access::{Access, Login, TOKEN_VARIABLE};
pub use self::cluster::{Cluster, EARLIEST, Isolation, LATEST, Topic, topic_name};
pub use self::consumer::{Consumer, ConsumerOptions, Start};
pub use self::error::{Error, check, only};
pub use self::groups::{Offsets, Partition};
pub use self::member::Member;
pub use self::pipeline::Pipeline;
pub use self::producer::{Producer, ProducerOptions};

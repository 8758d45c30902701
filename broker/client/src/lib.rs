//! A small Kafka client. It works against any broker of Kafka 2.5 or later.
//!
//! A [`Cluster`] knows the brokers and keeps connections to them. A [`Producer`], a [`Pipeline`], a [`Consumer`], a
//! [`Member`] and a [`ShareConsumer`] each own one. The client prints nothing and reads no files: secrets come from the
//! caller's [`Access`], and randomness and tasks from its [`Host`](sakia_wal::Host).
//!
//! Each module imports only those in the rows above its own.
//!
//! | module | holds |
//! |---|---|
//! | `address`, `error`, `apis`, `task`, `partitioner`, `assignment` | plain values and functions |
//! | `retry`, `frame`, `tls` | the pauses between attempts, a message's bytes, and encryption |
//! | `transport` | requests and replies on one socket |
//! | `login` | SASL over a transport |
//! | `access` | how the client reaches brokers, and who it says that it is |
//! | `connection` | a transport that stays logged in |
//! | `cluster` | the brokers, the leaders of partitions, and a connection to each |
//! | `admin`, `groups`, `producer`, `consumer` | topics and settings; groups from outside; writing; reading |
//! | `pipeline`, `member`, `share` | writing with many requests in flight; reading in a consumer group, or a share group |

mod access;
mod address;
mod admin;
mod apis;
mod assignment;
mod cluster;
mod connection;
mod consumer;
mod error;
mod frame;
mod groups;
mod login;
mod member;
mod partitioner;
mod pipeline;
mod producer;
mod retry;
mod share;
mod task;
#[cfg(test)]
mod tests;
mod tls;
mod transport;

pub use self::access::{Access, Dial};
pub use self::address::Address;
pub use self::admin::Resource;
pub use self::apis::Api;
pub use self::assignment::Partition;
pub use self::cluster::{
    CONSUMER_REPLICA, Cluster, DEBUGGING_REPLICA, EARLIEST, Isolation, LATEST, Topic, address, topic_name,
};
pub use self::connection::Connection;
pub use self::consumer::{Consumer, ConsumerOptions, DeletedUnread, Start};
pub use self::error::{Error, check, only};
pub use self::groups::{Group, GroupDescription, GroupListing, MemberDescription, Offsets, SHARE, ShareOffsets};
pub use self::login::Login;
pub use self::member::Member;
pub use self::pipeline::Pipeline;
pub use self::producer::{IDEMPOTENT_BATCHES_MAX, Producer, ProducerOptions};
pub use self::share::{Loan, ShareConsumer};
pub use self::task::spawn;
pub use self::tls::Socket;

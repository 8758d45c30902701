//! The Kafka APIs. To add one, write its handler in the module of its subject, and its row in `table`.
//!
//! A handler authorizes its request, turns it into a command or a read, and turns the result into a response.
//!
//! | module | holds |
//! |---|---|
//! | `table` | a row for each API. It drives dispatch and ApiVersions |
//! | `row` | what a row states, and how its handler is run |
//! | `cost` | the memory that requests and replies are expected to take |
//! | `items` | rules for the lists of things that requests name |
//! | the others | the handlers of one subject |

mod acls;
mod cluster;
mod configs;
mod cost;
mod features;
mod fetch;
mod governance;
mod grace;
mod groups;
mod history;
mod import;
mod items;
mod log_dirs;
mod metadata;
mod offsets;
mod produce;
mod producers;
mod quorum;
mod quotas;
mod registry;
mod replicas;
mod rewind;
mod row;
mod sasl;
mod share;
mod table;
#[cfg(test)]
mod tests;
mod tokens;
mod topics;
mod transactions;
mod users;
mod versions;

pub(crate) use self::row::{Api, Handler};
pub(crate) use self::sasl::answer_bare_message;
pub(crate) use self::table::find;

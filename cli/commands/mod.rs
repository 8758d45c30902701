//! The commands other than `serve`, a module for each. The private modules hold what several commands use.

mod access;
pub mod acl;
pub mod archive;
mod arguments;
pub mod audit;
pub mod bench;
pub mod cluster;
mod config;
mod connect;
mod consent;
pub mod consume;
pub mod cut;
pub mod feature;
pub mod fleet;
pub mod governance;
pub mod grace;
pub mod group;
pub mod history;
pub mod import;
pub mod init;
pub mod inspect;
pub mod install;
pub mod keys;
mod lines;
mod offline;
pub mod produce;
mod progress;
pub mod quota;
mod rewind;
pub mod schema;
mod stored;
mod suggestion;
mod tally;
#[cfg(test)]
mod tests;
pub mod token;
pub mod topic;
mod tree;
mod undelete;
pub mod user;
pub mod wal;

pub use self::access::{registry_client, source_access};
pub use self::suggestion::suggestion;

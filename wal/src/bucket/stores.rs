//! How a process turns the addresses that a cluster has recorded into stores (R13).

use std::sync::Arc;

use async_trait::async_trait;
use sakia_state::proto::WalMoved;
use sakia_store::{Store, StoreError};

use crate::proto::Parent;

/// Turns the address in a move into a store.
#[async_trait]
pub trait WalStores: Send + Sync {
    /// `is_present` says that the WAL has not moved on. A store that does not exist is given as an empty one.
    async fn open(&self, moved: &WalMoved, is_present: bool) -> Result<Arc<dyn Store>, StoreError>;

    /// Where the present store is looked for, if a reader has been given another place than the recorded one.
    fn instead_of(&self, _moved: &WalMoved) -> Option<String> {
        None
    }

    /// The main store's address, as a move records it. A process that only reads needs none.
    fn home(&self) -> String {
        String::new()
    }

    /// The way to a fork's parents.
    fn parents(&self) -> Option<Arc<dyn ParentStores>> {
        None
    }
}

/// Turns a parent's address into its store, and the way to its WAL.
#[async_trait]
pub trait ParentStores: Send + Sync {
    /// A store that does not exist is given as an empty one.
    async fn open(&self, parent: &Parent, to_write: bool) -> Result<(Arc<dyn Store>, Box<dyn WalStores>), StoreError>;
}

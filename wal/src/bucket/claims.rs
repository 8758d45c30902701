//! What a move of the WAL writes to its new store, before its entry and after it.

use std::future::ready;
use std::sync::Arc;

use futures::TryStreamExt;
use sakia_state::Slot;
use sakia_state::proto::WalMoved;
use sakia_store::{Part, Store, StoreError};

use super::frame::Kind;
use super::keys::{self, Key};
use super::moves::PUT_TIMEOUT;
use super::stores::WalStores;
use super::{Bucket, BucketError};
use crate::proto::{ClusterBody, MoveBody};

impl Bucket {
    /// Refuses a store that is neither empty nor one that this main store has used for its WAL.
    pub async fn may_claim(&self, store: &Arc<dyn Store>, to: &WalMoved) -> Result<(), BucketError> {
        let other = Bucket::of(Arc::clone(store), self.cluster_id);
        let is_content = |key: &str| !matches!(Key::parse(key), Some(Key::Probe(_)));
        let content = other.walk("").try_filter(|it| ready(is_content(&it.key))).try_next().await?;
        let found = match (self.owner_of(store).await?, content) {
            (None, None) => return Ok(()),
            (None, Some(content)) => format!("{:?}", content.key),
            (Some(owner), _) if owner != self.cluster_id => "another cluster's WAL".into(),
            // A copy of a main store has the same cluster id. Only the present store can have been adopted by one.
            (Some(_), _) => match other.read_moves().await?.pop() {
                Some(last) if last.to.home != to.home && self.read_moves().await?.last() != Some(&last) => {
                    format!("the WAL of {}", last.to.home)
                }
                _ => return Ok(()),
            },
        };
        let message = format!("{} holds {found}; give the WAL an empty bucket, prefix or directory", to.store);
        Err(StoreError::Refused(message).into())
    }

    /// Makes a store this cluster's. Of two clusters that try at once, one is refused.
    pub(crate) async fn claim(&self, store: &Arc<dyn Store>, to: &WalMoved) -> Result<(), BucketError> {
        self.may_claim(store, to).await?;
        let owner = self.seal(Vec::new(), Kind::Cluster, &ClusterBody::default());
        Bucket::of(Arc::clone(store), self.cluster_id).put_within(keys::OWNER, &[owner], PUT_TIMEOUT).await?;
        self.may_claim(store, to).await
    }

    /// Begins the new store's journal with the move's entry, and then records the move in both. It can be repeated.
    pub(crate) async fn record_move(
        &self,
        slot: Slot,
        to: WalMoved,
        stores: &dyn WalStores,
    ) -> Result<(), BucketError> {
        let key = keys::entry(slot);
        let entry = self.get(&key, Part::Whole).await?.ok_or_else(|| BucketError::damaged(&key, "it is missing"))?;
        let store = if to.store.is_empty() { self.store() } else { stores.open(&to, true).await? };
        if !to.store.is_empty() && self.owner_of(&store).await? != Some(self.cluster_id) {
            return Err(StoreError::Refused(format!(
                "a move of the WAL to {} was interrupted, and that store has been lost or emptied since; put it back, \
                 or run `sakia restore --at-entry {}`, which has all that came before the move",
                to.store,
                slot.0 - 1
            ))
            .into());
        }
        let record = self.seal(Vec::new(), Kind::Move, &MoveBody { slot: slot.0, to: Some(to) });
        let new = Bucket::of(store, self.cluster_id);
        new.put_own(&key, entry).await?;
        new.put_own(&Key::Move(slot).text(), record.clone()).await?;
        self.put_own(&Key::Move(slot).text(), record).await
    }
}

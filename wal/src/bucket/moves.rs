//! Finding the stores that hold the WAL, by the records under `moves/`.
//!
//! A process learns the moves once, before it reads the journal. If it then meets a move that it does not know, it stops.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sakia_state::proto::WalMoved;
use sakia_state::{ObjectId, Slot, State};
use sakia_store::{AwayStore, Store, StoreError, Tariff};

use super::frame::Kind;
use super::keys::{self, Key};
use super::sites::{Site, Sites, Stretch};
use super::stores::WalStores;
use super::{Bucket, BucketError, PutOutcome};
use crate::proto::MoveBody;

pub(crate) const PUT_TIMEOUT: Duration = Duration::from_secs(30);

/// A recorded move.
#[derive(Debug, Clone, PartialEq)]
pub struct Move {
    pub slot: Slot,
    pub to: WalMoved,
    /// The WAL has moved on, and nothing in that store is needed any more.
    pub is_released: bool,
}

impl Bucket {
    /// Oldest first.
    pub async fn read_moves(&self) -> Result<Vec<Move>, BucketError> {
        let listed: Vec<Key> = self.list(keys::MOVES).await?.iter().filter_map(|it| Key::parse(&it.key)).collect();
        let slot_of = |key: &Key| if let Key::Move(slot) = key { Some(*slot) } else { None };
        let mut moves = Vec::new();
        for slot in listed.iter().filter_map(slot_of).collect::<BTreeSet<_>>() {
            let key = Key::Move(slot).text();
            let body = self.read_body::<MoveBody>(&key, Kind::Move).await?.filter(|body| body.slot == slot.0);
            let to = body.and_then(|body| body.to).ok_or_else(|| BucketError::damaged(&key, "it names no move"))?;
            moves.push(Move { slot, to, is_released: listed.contains(&Key::Released(slot)) });
        }
        Ok(moves)
    }

    /// Opens the WAL's stores, and the way to any parents, before the journal is read. After
    /// [`BucketError::WalMissing`], the rest can still be read.
    pub async fn find_wal(&self, stores: &dyn WalStores) -> Result<Option<Move>, BucketError> {
        self.find_parents(stores).await?;
        let mut moves = self.read_moves().await?;
        let mut stretches = Vec::new();
        for (index, Move { slot, to, is_released }) in moves.iter().enumerate() {
            let away = |error| Arc::new(AwayStore(error)) as Arc<dyn Store>;
            let store = match index + 1 == moves.len() {
                _ if to.store.is_empty() => None,
                _ if *is_released => Some(away(StoreError::Refused(format!("the WAL has left {}", to.store)))),
                true => Some(stores.open(to, true).await?),
                false => Some(stores.open(to, false).await.unwrap_or_else(away)),
            };
            let is_ours = moves[index..].iter().any(|it| it.to.store == to.store && it.to.home == stores.home());
            stretches.push(Stretch {
                first: *slot,
                site: store.map(|store| Site::new(store, true)),
                is_released: *is_released,
                is_ours,
                failures: 0,
            });
        }
        let main = Arc::clone(&self.sites().main);
        *self.sites.write() = Arc::new(Sites { main, stretches });
        let present = moves.pop().filter(|last| !last.to.store.is_empty());
        if let Some(present) = &present {
            self.check_wal(present, stores).await?;
        }
        Ok(present)
    }

    /// A WAL store has copies of the move's record and entry. The store that the WAL left has only the entry.
    async fn check_wal(&self, present: &Move, stores: &dyn WalStores) -> Result<(), BucketError> {
        let key = keys::entry(present.slot);
        let wal = Bucket::of(self.wal_store(), self.cluster_id);
        let has = async |key: &str, kind| wal.read_metadata(key, kind).await.map(|found| found.is_some());
        let found = match self.owner_of(&wal.store()).await? {
            Some(owner) if owner != self.cluster_id => "another cluster's WAL",
            Some(_) if has(&key, Kind::Entry).await? && has(&Key::Move(present.slot).text(), Kind::Move).await? => {
                return Ok(());
            }
            _ => "no WAL",
        };
        let store = present.to.store.clone();
        let Some(given) = stores.instead_of(&present.to) else {
            return Err(BucketError::WalMissing { key, store, found });
        };
        let slip = format!(
            "the cluster's WAL is in {store}, and --wal-store says {given}, which lacks it; leave the setting out"
        );
        Err(StoreError::Refused(slip).into())
    }

    /// The cluster whose WAL store this is.
    pub(super) async fn owner_of(&self, store: &Arc<dyn Store>) -> Result<Option<u128>, BucketError> {
        Ok(Bucket::open_by(Arc::clone(store), keys::OWNER, Kind::Cluster).await?.map(|it| it.cluster_id))
    }

    pub(super) async fn put_own(&self, key: &str, object: Bytes) -> Result<(), BucketError> {
        match self.put_within(key, &[object], PUT_TIMEOUT).await? {
            PutOutcome::Ours => Ok(()),
            PutOutcome::Foreign => Err(BucketError::damaged(key, "it exists already, with other bytes")),
        }
    }

    /// The slot of the last move that this process knows, or 0.
    pub fn wal_moved_at(&self) -> Slot {
        self.sites().stretches.last().map_or(Slot(0), |stretch| stretch.first)
    }

    /// The entry after a move is in a store that this process has not opened, so nothing may follow from such a state.
    pub fn check_moves(&self, state: &State) -> Result<(), BucketError> {
        let slot = state.wal_moved_at();
        if slot > self.wal_moved_at() { Err(BucketError::WalMoved { slot }) } else { Ok(()) }
    }

    /// The WAL's present store, which may be the main one.
    pub fn wal_store(&self) -> Arc<dyn Store> {
        Arc::clone(&self.wal_site().store)
    }

    pub fn wal_tariff(&self) -> Option<Tariff> {
        self.wal_site().store.tariff()
    }

    /// Whether an object is in a WAL store, and if so whether the WAL still is.
    pub fn is_in_present_wal_store(&self, object: ObjectId) -> Option<bool> {
        let sites = self.sites();
        let index = sites.stretch_of(&keys::object(object)).filter(|index| sites.stretches[*index].site.is_some())?;
        Some(sites.is_present(index))
    }
}

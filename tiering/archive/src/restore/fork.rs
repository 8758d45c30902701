//! A copy that has only its own state, and reads its records from its source, where a pin keeps them.

use std::sync::Arc;

use bytes::Bytes;
use sakia_state::proto::Actor;
use sakia_state::{Founding, Topic};
use sakia_store::{Part, Store, StoreError};
use sakia_wal::bucket::frame::Kind;
use sakia_wal::bucket::keys;
use sakia_wal::journal::{PinRefused, View};
use sakia_wal::proto::{ClusterBody, Parent, Pin};

use super::{Plan, Restored, put, unsound};
use crate::error::ArchiveError;
use crate::progress::Progress;
use crate::reader::Archive;

/// The first format that has pins.
const PIN_FORMAT: u32 = 2;

#[derive(Debug, Clone, Default)]
pub struct ForkRequest {
    /// The source's address, and the profile by which the fork's brokers are to reach it.
    pub store: String,
    pub profile: String,
    /// The target's address.
    pub holder: String,
    pub actor: Actor,
    pub pin_for_ms: Option<i64>,
}

/// A parent, opened for writing.
struct Pinnable {
    parent: Parent,
    archive: Archive,
    /// Its cluster's time.
    now_ms: i64,
}

impl Plan {
    /// Gives the name of the fork's pin. If the source cannot be pinned, it says so and copies everything.
    pub async fn fork(
        &self,
        fork: &ForkRequest,
        target: Arc<dyn Store>,
        progress: &Arc<dyn Progress>,
    ) -> Result<(Restored, Option<String>), ArchiveError> {
        let parents = match self.pinnable_parents(fork).await? {
            Ok(parents) => parents,
            Err(reason) => {
                progress
                    .warn(&format!("the fork cannot pin, so it detaches at once and copies every record: {reason}"));
                return Ok((self.run(target, None, progress).await?, None));
            }
        };
        let (target, marker) = self.begin(target).await?;
        let bucket = target.bucket();
        let name = Pin::name_for_fork(bucket.cluster_id());
        let lifetime = |pin: &Pin| pin.expires_ms.map(|expires_ms| expires_ms.saturating_sub(pin.created_ms));
        if self.cover.as_ref().is_some_and(|pin| pin.name == name && lifetime(pin) != fork.pin_for_ms) {
            let remedy = "repeat that command to finish it, or choose a new target";
            return Err(ArchiveError::Refused(format!(
                "the target holds an unfinished fork with another --pin-for; {remedy}"
            )));
        }
        progress.begin("pinning", 0);
        let view = match self.state.topics().count() < self.view.state.topics().count() {
            true => {
                self.source.narrowed(&self.view, &self.state.topics().map(|it| it.name.to_string()).collect()).await?
            }
            false => self.view.clone(),
        };
        if let Err(refused) = self.pin_all(&parents, &view, &name, fork).await? {
            for Pinnable { archive, .. } in &parents {
                archive.journal().release_pin(&name, Some(&fork.actor)).await?;
            }
            bucket.store().delete(&[keys::RESTORE.into()]).await?;
            return Err(ArchiveError::Refused(format!("it cannot be pinned: {refused}")));
        }
        self.copy_secret(bucket, progress.as_ref()).await?;

        let settled = view.state.without_open_work(|_| true).map_err(|error| self.unfit(error))?;
        let slot = settled.slot();
        if target.journal().list_checkpoints().await?.is_empty() {
            let founding = Founding {
                slot,
                time_ms: settled.time_ms(),
                now_ms: marker.began_ms,
                leader_epoch: settled.leader_epoch(),
                topics: settled.topics().map(Topic::record).collect(),
                shares_logs: true,
                ..Founding::default()
            };
            let state = settled.refounded(founding).map_err(|error| self.unfit(error))?;
            target.journal().found(state, marker.hash.clone(), target.host().random()).await.map_err(unsound)?;
        }
        let format = target.journal().read_checkpoint(slot).await.map_err(unsound)?.state.format();
        let written_bytes = bucket.list("").await?.iter().map(|listed| listed.size).sum();
        let parents = parents.into_iter().map(|it| it.parent).collect();
        let cluster = ClusterBody { created_ms: marker.began_ms, parents };
        put(bucket, keys::CLUSTER, bucket.seal(Vec::new(), Kind::Cluster, &cluster)).await?;
        if let Err(error) = bucket.store().delete(&[keys::RESTORE.into()]).await {
            progress.warn(&format!("the fork is whole, but its object `restore` could not be deleted: {error}"));
        }
        Ok((Restored { cluster_id: bucket.cluster_id(), format, written_bytes, ..Restored::default() }, Some(name)))
    }

    /// The source and its own parents, or why one of them takes no pin.
    async fn pinnable_parents(&self, fork: &ForkRequest) -> Result<Result<Vec<Pinnable>, String>, ArchiveError> {
        let source = self.source.bucket();
        let cluster_id = Bytes::copy_from_slice(&source.cluster_id().to_be_bytes());
        let nearest = Parent {
            store: fork.store.clone(),
            profile: String::new(),
            cluster_id,
            slot: self.view.state.slot().0,
            expires_ms: None,
        };
        source.check_attached().await?;
        let mut parents = Vec::new();
        for mut parent in [nearest].into_iter().chain(source.needed_parents().cloned()).collect::<Vec<_>>() {
            let store = parent.store.clone();
            let open = async {
                let gone = || StoreError::Refused("it no longer holds that cluster".into());
                let bucket = source.open_parent(&parent, true).await?.ok_or_else(gone)?;
                if bucket.get(keys::MANIFEST, Part::Suffix(1)).await?.is_some() {
                    return Err(StoreError::Refused("it is a signed copy, to which nothing may be added".into()));
                }
                sakia_store::probe(bucket.store().as_ref(), self.source.host().random()).await.map(|_| bucket)
            };
            let archive = match open.await {
                Ok(bucket) => Archive::sharing(bucket, Arc::clone(self.source.host())),
                Err(StoreError::Refused(reason)) => return Ok(Err(format!("{store} cannot be written ({reason})"))),
                Err(error) => return Err(error.into()),
            };
            let head = archive.last_sound_view().await?.state;
            if head.format() < PIN_FORMAT {
                return Ok(Err(format!(
                    "{store} is at format {}; to raise it, run: sakia feature upgrade",
                    head.format()
                )));
            }
            if parent.profile.is_empty() && parent.store.starts_with("s3://") {
                parent.profile.clone_from(&fork.profile);
            }
            parent.expires_ms = fork.pin_for_ms.map(|for_ms| archive.host().now_ms().saturating_add(for_ms));
            parents.push(Pinnable { parent, now_ms: head.now_by(archive.host().now_ms()).cluster_ms, archive });
        }
        Ok(Ok(parents))
    }

    /// In an earlier parent, the source's own pin already keeps all that the fork can need, and the fork's joins it.
    async fn pin_all(
        &self,
        parents: &[Pinnable],
        view: &View,
        name: &str,
        fork: &ForkRequest,
    ) -> Result<Result<(), PinRefused>, ArchiveError> {
        let sources_name = Pin::name_for_fork(self.source.cluster_id());
        for (index, Pinnable { archive, now_ms, .. }) in parents.iter().enumerate() {
            let pins = archive.journal().read_pins().await?;
            let cover = if index == 0 { self.cover.as_ref() } else { pins.named(&sources_name) };
            if index > 0 && cover.is_none() {
                return Ok(Err(PinRefused::ParentUnpinned));
            }
            let pin = Pin {
                name: name.into(),
                holder: fork.holder.clone(),
                created_ms: *now_ms,
                created_wall_ms: archive.host().now_ms(),
                expires_ms: fork.pin_for_ms.map(|for_ms| now_ms.saturating_add(for_ms)),
                ..cover.cloned().unwrap_or(Pin { slot: view.state.slot().0, ..Pin::default() })
            };
            if let refused @ Err(_) = archive.pin(view, pin, Some(&fork.actor)).await? {
                return Ok(refused);
            }
        }
        Ok(Ok(()))
    }
}

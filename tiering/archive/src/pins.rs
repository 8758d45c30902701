//! Pinning a state, and telling what each pin costs.

use std::sync::Arc;

use futures::TryStreamExt;
use sakia_state::proto::Actor;
use sakia_state::{Slot, State};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::{PinRefused, View};
use sakia_wal::proto::Pin;

use crate::error::ArchiveError;
use crate::reader::Archive;

/// A pin with the sizes of the stored objects that it keeps.
pub struct Cost {
    pub pin: Pin,
    pub bytes: u64,
    /// Of those that the cluster no longer needs.
    pub extra_bytes: u64,
}

impl Archive {
    /// Keeps `view`, which a floor at the pin's slot would keep too. A pin that comes with a snapshot shares another's.
    pub async fn pin(
        &self,
        view: &View,
        mut pin: Pin,
        actor: Option<&Actor>,
    ) -> Result<Result<(), PinRefused>, ArchiveError> {
        if pin.snapshot.is_none() {
            pin.snapshot = Some(self.journal().write_snapshot(view, Slot(pin.slot), self.host().random()).await?);
            let extents = view.state.logs().flat_map(|(_, log)| log.extents().iter());
            pin.size_bytes = extents.map(|extent| extent.stored_bytes()).sum();
        }
        Ok(self.journal().add_pin(&pin, actor).await?)
    }

    /// Also gives the state at the journal's end, by which the pins' times are told.
    pub async fn pin_costs(&self) -> Result<(Vec<Cost>, Arc<State>), ArchiveError> {
        let mut costs = Vec::new();
        for pin in self.journal().read_pins().await?.all {
            // A pin with a damaged snapshot must still be listed, so that it can be released.
            let objects = match self.pinned_view(&pin).await {
                Ok(view) => view.state.objects().clone(),
                Err(error) => {
                    tracing::warn!(pin = pin.name, %error, "cannot tell what a pin keeps");
                    Default::default()
                }
            };
            costs.push((Cost { pin, bytes: 0, extra_bytes: 0 }, objects));
        }
        let head = self.head().await?.state;
        for folder in
            [keys::JOURNAL, keys::WAL, keys::SEGMENTS].into_iter().filter(|_| !costs.is_empty()).collect::<Vec<_>>()
        {
            let mut listing = self.bucket().walk(folder);
            while let Some(listed) = listing.try_next().await? {
                let Some(Key::Object(object)) = Key::parse(&listed.key) else { continue };
                for (cost, _) in costs.iter_mut().filter(|(_, objects)| objects.live_bytes(object) > 0) {
                    cost.bytes += listed.size;
                    cost.extra_bytes += if head.live_bytes(object) == 0 { listed.size } else { 0 };
                }
            }
        }
        Ok((costs.into_iter().map(|(cost, _)| cost).collect(), head))
    }
}

//! Connections that have not yet proved who they are.
//!
//! At the limit, the oldest one is closed, of the address that has the most. Refusing the newcomer instead would let
//! a stranger's idle connections keep members out.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use tokio::sync::oneshot;

pub(super) const HANDSHAKES_MAX: usize = 256;

#[derive(Default)]
pub(super) struct Handshakes {
    by_address: BTreeMap<IpAddr, VecDeque<oneshot::Sender<()>>>,
}

impl Handshakes {
    /// Gives a place, which resolves when its connection must close. Dropping it frees it.
    pub(super) fn enter(&mut self, address: IpAddr) -> oneshot::Receiver<()> {
        self.by_address.retain(|_, places| {
            places.retain(|place| !place.is_closed());
            !places.is_empty()
        });
        if self.by_address.values().map(VecDeque::len).sum::<usize>() >= HANDSHAKES_MAX
            && let Some(most) = self.by_address.values_mut().max_by_key(|places| places.len())
        {
            most.pop_front();
        }
        let (kept, place) = oneshot::channel();
        self.by_address.entry(address).or_default().push_back(kept);
        place
    }
}

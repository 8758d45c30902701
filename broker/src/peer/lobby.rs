//! Connections that have not yet proved who they are.
//!
//! A full lobby turns out the oldest guest of the address that has the most. Refusing the newcomer instead would let
//! a stranger's idle connections keep members out.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use tokio::sync::oneshot;

pub(super) const GUESTS_MAX: usize = 256;

#[derive(Default)]
pub(super) struct Lobby {
    guests: BTreeMap<IpAddr, VecDeque<oneshot::Sender<()>>>,
}

impl Lobby {
    /// Gives a seat, which resolves when its guest must go. Dropping it frees it.
    pub(super) fn enter(&mut self, address: IpAddr) -> oneshot::Receiver<()> {
        self.guests.retain(|_, seats| {
            seats.retain(|seat| !seat.is_closed());
            !seats.is_empty()
        });
        if self.guests.values().map(VecDeque::len).sum::<usize>() >= GUESTS_MAX
            && let Some(most) = self.guests.values_mut().max_by_key(|seats| seats.len())
        {
            most.pop_front();
        }
        let (kept, seat) = oneshot::channel();
        self.guests.entry(address).or_default().push_back(kept);
        seat
    }
}

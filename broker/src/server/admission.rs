//! Which connections are let in. At the limit, one that has never got as far as a request gives way to a newcomer,
//! and so does one whose request waits for its quota. The last tenth is kept from whoever holds the most (R16).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_kernels::authz::LoginPhase;
use sakia_state::limits::{Cap, Growth, Holder, Tally, Usage};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::ConnectionLimits;
use crate::call::{Call, Close};

/// A new connection is safe from later ones for this long.
const GRACE: Duration = Duration::from_secs(1);
const LOG_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Admission {
    limits: ConnectionLimits,
    open: Arc<Mutex<Open>>,
}

#[derive(Default)]
struct Open {
    tickets_issued: u64,
    connections: usize,
    by_address: BTreeMap<String, usize>,
    /// By ticket, so the oldest first.
    half_open: BTreeMap<u64, (Instant, CancellationToken)>,
    logged: Option<Instant>,
    /// The connections whose clients have said who they are.
    by_holder: Tally,
    /// By ticket.
    holders: BTreeMap<u64, Holder>,
    /// A holder is only a hash, and the log should name it. There are at most 65,536.
    names: BTreeMap<Holder, String>,
}

/// A connection's place, until it is dropped.
pub(super) struct Ticket {
    open: Arc<Mutex<Open>>,
    cap: Cap,
    is_identified: AtomicBool,
    number: u64,
    address: String,
    admitted: Instant,
    is_confirmed: AtomicBool,
    /// The connection must close, as its place has been given away.
    pub displaced: CancellationToken,
}

impl Admission {
    pub(super) fn new(limits: ConnectionLimits) -> Self {
        let open = Open::default();
        open.publish();
        Admission { limits, open: Arc::new(Mutex::new(open)) }
    }

    fn cap(&self) -> Cap {
        let reserve = self.limits.connections_max / 10;
        Cap { name: "connections", limit: self.limits.connections_max - reserve, reserve }
    }

    pub(super) fn usage(&self) -> impl Iterator<Item = Usage> + use<> {
        let open = self.open.lock();
        let all = Usage { used: open.connections, ..self.cap().usage(&open.by_holder) };
        let limit = self.limits.connections_per_address_max;
        let most = || open.by_address.values().copied().max().unwrap_or(0);
        let of_one =
            (limit < self.limits.connections_max).then(|| Usage::new("connections-of-an-address", most(), limit));
        [all].into_iter().chain(of_one)
    }

    /// If it has connected to this broker.
    pub(super) fn name_of(&self, holder: Holder) -> Option<String> {
        self.open.lock().names.get(&holder).cloned()
    }

    pub(super) fn admit(&self, address: &str) -> Option<Ticket> {
        let mut open = self.open.lock();
        let ConnectionLimits { connections_max, connections_per_address_max, .. } = self.limits;
        if open.by_address.get(address).is_some_and(|count| *count >= connections_per_address_max) {
            return open.refuse(address, "max-connections-per-address", connections_per_address_max);
        }
        if open.connections >= connections_max {
            let Some(oldest) = open.half_open.first_entry().filter(|oldest| oldest.get().0.elapsed() >= GRACE) else {
                return open.refuse(address, "max-connections", connections_max);
            };
            let (number, (_, displaced)) = oldest.remove_entry();
            displaced.cancel();
            open.stop_counting(number);
            metrics::counter!("sakia_connections_displaced_total").increment(1);
        }
        let number = open.tickets_issued;
        let admitted = Instant::now();
        let displaced = CancellationToken::new();
        open.tickets_issued += 1;
        open.connections += 1;
        open.publish();
        *open.by_address.entry(address.into()).or_default() += 1;
        open.half_open.insert(number, (admitted, displaced.clone()));
        Some(Ticket {
            open: Arc::clone(&self.open),
            cap: self.cap(),
            is_identified: false.into(),
            number,
            address: address.into(),
            admitted,
            is_confirmed: false.into(),
            displaced,
        })
    }
}

impl Open {
    fn publish(&self) {
        metrics::gauge!("sakia_connections").set(self.connections as f64);
    }

    fn stop_counting(&mut self, ticket: u64) {
        if let Some(holder) = self.holders.remove(&ticket) {
            self.by_holder.change(holder, 1, 0);
        }
    }

    fn refuse(&mut self, client: &str, setting: &'static str, limit: usize) -> Option<Ticket> {
        metrics::counter!("sakia_connections_refused_total", "reason" => setting).increment(1);
        if self.logged.is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL) {
            self.logged = Some(Instant::now());
            tracing::warn!(client, "refusing connections, as there are {limit}; --{setting} sets the limit");
        }
        None
    }
}

impl Ticket {
    /// Counts the connection as its client's, from the first request that says who that is.
    pub(super) fn identify(&self, call: &Call) -> Result<(), Close> {
        if self.is_identified.load(Ordering::Relaxed)
            || !matches!(call.client.session.phase(), LoginPhase::NotNeeded | LoginPhase::LoggedIn)
        {
            return Ok(());
        }
        let name = || format!("{}, as client {:.100} at {}", call.principal().name, &*call.client_id, self.address);
        self.identify_as(call.holder(), name)
    }

    /// As [`Ticket::identify`], for a client that has logged in or needs no login.
    pub(super) fn identify_as(&self, holder: Holder, name: impl FnOnce() -> String) -> Result<(), Close> {
        if self.is_identified.load(Ordering::Relaxed) {
            return Ok(());
        }
        let mut open = self.open.lock();
        open.names.entry(holder).or_insert_with(name);
        if !self.cap.admits(&open.by_holder, holder, 1, Growth::Newcomer) {
            metrics::counter!("sakia_connections_refused_total", "reason" => "max-connections").increment(1);
            return Err(Close::because(
                "the rest of --max-connections is kept for users and client ids that hold fewer",
            ));
        }
        open.by_holder.change(holder, 0, 1);
        open.holders.insert(self.number, holder);
        self.is_identified.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// The client has logged in and sent a whole request, so its place is its own.
    pub(super) fn confirm(&self) {
        if !self.is_confirmed.swap(true, Ordering::Relaxed) {
            self.open.lock().half_open.remove(&self.number);
        }
    }

    /// Lets a newcomer have the place until it is confirmed again. Behind bytes that are not read, there is no telling
    /// whether the client has gone.
    pub(super) fn offer(&self) {
        if self.is_confirmed.swap(false, Ordering::Relaxed) {
            self.open.lock().half_open.insert(self.number, (self.admitted, self.displaced.clone()));
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut open = self.open.lock();
        open.connections -= 1;
        open.publish();
        open.half_open.remove(&self.number);
        open.stop_counting(self.number);
        match open.by_address.get_mut(&self.address) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.by_address.remove(&self.address)),
        }
    }
}

//! When buffered batches leave, and whether they ride in an entry or in an upload of their own.

use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use sakia_state::proto::{Append, ObjectName, Outcome, command, outcome};
use sakia_state::{ObjectId, Slot, State};
use sakia_store::joined;
use tokio::time::Instant;

use super::buffer::{Buffer, InFlight, Limits};
use super::flush::{Flush, Request};
use super::outbox::{Delivery, Outbox};
use super::upload::Uploader;
use crate::budget::Budget;
use crate::tail::Tail;

const OBJECT_BYTES_MAX: usize = 16 << 20;
const UPLOADS_MAX: usize = 16;

pub(crate) struct Flusher {
    pub buffer: Arc<Buffer>,
    pub outbox: Arc<Outbox>,
    pub uploader: Uploader,
    pub tail: Arc<dyn Tail>,
    pub put_budget: Option<f64>,
    /// The most that the buffer is ever given.
    pub buffer_bytes: usize,
}

/// A flush whose bytes are stored, or will be with its entry.
struct Ready {
    flush: Flush,
    /// One piece, if it rides in an entry.
    payload: Vec<Bytes>,
    upload: Option<ObjectName>,
    tail: Arc<dyn Tail>,
    in_flight: InFlight,
}

impl Delivery for Ready {
    fn has_full_window(&self) -> bool {
        self.in_flight.full_windows > 0
    }

    fn before_visible(&self, outcome: &Outcome) {
        if let Some(outcome::Kind::Appended(appended)) = &outcome.kind {
            let object = appended.upload.map_or(ObjectId::Entry(Slot(appended.entry)), ObjectId::Upload);
            self.tail.written(object, appended.position, self.payload.clone());
        }
    }

    fn deliver(self: Box<Self>, outcome: &Outcome, stored: &State) {
        if let Some(outcome::Kind::Appended(appended)) = &outcome.kind {
            self.flush.answer(appended, stored);
        }
    }
}

impl Flusher {
    pub(crate) async fn run(&self) {
        let full_bytes = OBJECT_BYTES_MAX.min(self.buffer_bytes / 4).max(1);
        let mut budget = Budget::new(self.put_budget, Instant::now());
        let limits = |token| {
            let inline_bytes = self.uploader.inline_bytes_max();
            // Entries come unevenly. Where no byte crosses a zone, one that is a little larger costs less than an upload.
            let slack = if self.uploader.is_in_sequencers_zone() { inline_bytes / 2 } else { 0 };
            let put_latency = self.uploader.replica.bucket().put_latency();
            Limits { full_bytes, inline_bytes, busy_bytes: inline_bytes + slack, token, put_latency }
        };
        // Flushes enter the outbox in the order of their sealing, so an inline batch cannot overtake an upload.
        let mut sealed = FuturesOrdered::new();
        loop {
            let token = budget.ready_at();
            tokio::select! {
                biased;
                Some(result) = sealed.next() => match result {
                    Ok(ready) => self.submit(ready),
                    // Dropping it here, in its turn, fails its connections before any later flush enters the outbox.
                    Err(given_up) => drop::<(Flush, InFlight)>(given_up),
                },
                () = self.buffer.due(|| limits(token)), if sealed.len() < UPLOADS_MAX => {
                    let (requests, bytes, in_flight) = self.buffer.take(limits(token));
                    if in_flight.inline_bytes == 0 && bytes < full_bytes {
                        budget.spend(Instant::now());
                    }
                    sealed.push_back(self.prepare(requests, in_flight));
                }
            }
        }
    }

    async fn prepare(&self, requests: Vec<Request>, in_flight: InFlight) -> Result<Box<Ready>, (Flush, InFlight)> {
        let (flush, payload) = Flush::seal(requests);
        let inline = in_flight.inline_bytes > 0;
        metrics::counter!("sakia_flushes_total", "kind" => if inline { "inline" } else { "upload" }).increment(1);
        let (upload, payload) = if inline {
            (None, vec![joined(&payload.bytes.into_pieces())])
        } else {
            match self.uploader.upload(payload).await {
                Some((name, payload)) => (Some(name), payload),
                None => return Err((flush, in_flight)),
            }
        };
        Ok(Box::new(Ready { flush, payload, upload, tail: Arc::clone(&self.tail), in_flight }))
    }

    fn submit(&self, mut ready: Box<Ready>) {
        self.outbox.push(|| {
            let append = Append { upload: ready.upload, batches: ready.flush.descriptions(), dead_letters: None };
            let inline = if ready.upload.is_some() { Bytes::new() } else { joined(&ready.payload) };
            (command::Kind::Append(append), inline, ready)
        });
        self.outbox.wake_sender();
    }
}

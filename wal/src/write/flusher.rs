//! When buffered batches leave, and whether they ride in an entry or in an upload of their own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesOrdered;
use parking_lot::Mutex;
use sakia_state::proto::{Append, BatchOutcome, ObjectName, command, outcome};
use sakia_state::{ObjectId, Slot};
use tokio::time::{Instant, sleep_until};

use super::budget::Budget;
use super::flush::{Flush, NewBatch, Request, Waiter};
use super::outbox::Delivery;
use super::{Lane, Unsettled};
use crate::Node;
use crate::bucket::frame::{Kind, Payload};
use crate::bucket::{Settled, keys};
use crate::proto::UploadBody;
use crate::signal::Signal;

const OBJECT_BYTES_MAX: usize = 16 << 20;
const INLINE_BYTES_MAX: usize = 1 << 20;
/// Beyond this much waiting to ride in entries, even small flushes are uploaded.
const INLINE_BYTES_UNSETTLED_MAX: usize = 2 << 20;
const UPLOADS_MAX: usize = 16;
const FLUSHES_UNSETTLED_MAX: usize = 64;
/// Clients have timed out by now and will send the batches again, so storing them later only makes duplicates.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Buffer {
    contents: Mutex<Contents>,
    changed: Signal,
}

#[derive(Default)]
struct Contents {
    requests: VecDeque<Request>,
    bytes: usize,
    flushes_unsettled: usize,
    inline_bytes_unsettled: usize,
}

/// Counts a flush as unsettled for as long as it lives.
struct Underway {
    buffer: Arc<Buffer>,
    inline_bytes: usize,
}

impl Drop for Underway {
    fn drop(&mut self) {
        let mut contents = self.buffer.contents.lock();
        contents.flushes_unsettled -= 1;
        contents.inline_bytes_unsettled -= self.inline_bytes;
        drop(contents);
        self.buffer.changed.raise();
    }
}

/// A flush whose bytes are stored, or will be with its entry.
struct Ready {
    flush: Flush,
    payload: Bytes,
    upload: Option<ObjectName>,
    underway: Underway,
}

impl Buffer {
    fn push(&self, request: Request) {
        let mut contents = self.contents.lock();
        contents.bytes += request.bytes();
        contents.requests.push_back(request);
        drop(contents);
        self.changed.raise();
    }

    /// Waits until every batch that was received has been answered.
    pub(crate) async fn drained(&self) {
        let idle = |contents: &Contents| contents.requests.is_empty() && contents.flushes_unsettled == 0;
        self.changed.until(|| idle(&self.contents.lock()).then_some(())).await;
    }

    /// Waits until a flush is due. One that is not full needs a token, and leaves at once only if none is under way;
    /// otherwise it gathers until `spaced`, since it would only queue behind the entry in flight.
    async fn due(&self, full_bytes: usize, token: Instant, spaced: Instant) {
        let due_at = || {
            let contents = self.contents.lock();
            match contents.flushes_unsettled {
                _ if contents.requests.is_empty() => None,
                FLUSHES_UNSETTLED_MAX.. => None,
                _ if contents.bytes >= full_bytes => Some(token.min(spaced).min(Instant::now())),
                0 => Some(token),
                _ => Some(token.max(spaced)),
            }
        };
        loop {
            let at = self.changed.until(due_at).await;
            if at <= Instant::now() {
                return;
            }
            tokio::select! {
                biased;
                () = self.changed.until(|| due_at().filter(|sooner| *sooner < at).map(drop)) => {}
                () = sleep_until(at) => {}
            }
        }
    }

    /// Takes the oldest requests, up to a full object.
    fn take(self: &Arc<Self>, full_bytes: usize, may_inline: bool) -> (Vec<Request>, usize, Underway) {
        let mut contents = self.contents.lock();
        let (mut requests, mut bytes) = (Vec::new(), 0);
        while bytes < full_bytes
            && let Some(request) = contents.requests.pop_front()
        {
            bytes += request.bytes();
            requests.push(request);
        }
        let fits = bytes <= INLINE_BYTES_MAX && contents.inline_bytes_unsettled + bytes <= INLINE_BYTES_UNSETTLED_MAX;
        let inline_bytes = if may_inline && fits { bytes } else { 0 };
        contents.bytes -= bytes;
        contents.flushes_unsettled += 1;
        contents.inline_bytes_unsettled += inline_bytes;
        (requests, bytes, Underway { buffer: Arc::clone(self), inline_bytes })
    }
}

impl Node {
    /// Buffers a request's batches, in call order, and gives an outcome for each once the journal holds it.
    ///
    /// The batches commit even if the future is dropped. `memory` is released when they have.
    pub fn append(
        &self,
        lane: &Lane,
        batches: Vec<NewBatch>,
        memory: Box<dyn Send + Sync>,
    ) -> impl Future<Output = Result<Vec<BatchOutcome>, Unsettled>> + use<> {
        let (waiter, answer) = Waiter::new(lane.clone(), memory);
        if batches.is_empty() {
            waiter.answer();
        } else {
            self.buffer.push(Request { batches, waiter });
        }
        async { answer.await.map_err(|_| Unsettled) }
    }

    pub(crate) async fn run_flusher(&self) {
        let full_bytes = OBJECT_BYTES_MAX.min(self.config.buffer_bytes / 4).max(1);
        let mut budget = Budget::new(self.config.put_budget);
        let mut spaced = Instant::now();
        // Flushes are handed over in the order of their sealing, so an inline batch cannot overtake an upload.
        let mut sealed = FuturesOrdered::new();
        loop {
            tokio::select! {
                biased;
                Some(result) = sealed.next() => match result {
                    Ok(ready) => self.hand_over(ready),
                    // Dropping it here, in its turn, breaks its lanes before any later flush is handed over.
                    Err(given_up) => drop::<Box<Ready>>(given_up),
                },
                () = self.buffer.due(full_bytes, budget.ready_at(), spaced), if sealed.len() < UPLOADS_MAX => {
                    let (requests, bytes, underway) = self.buffer.take(full_bytes, self.is_near_sequencer(&self.state()));
                    if bytes < full_bytes {
                        budget.spend();
                    }
                    spaced = Instant::now() + self.bucket().put_latency() / 4;
                    sealed.push_back(self.prepare(requests, underway));
                }
            }
        }
    }

    async fn prepare(&self, requests: Vec<Request>, underway: Underway) -> Result<Ready, Box<Ready>> {
        let (flush, payload) = Flush::seal(requests);
        let inline = underway.inline_bytes > 0;
        metrics::counter!("sakia_flushes_total", "kind" => if inline { "inline" } else { "upload" }).increment(1);
        if inline {
            return Ok(Ready { flush, payload: payload.bytes.into(), upload: None, underway });
        }
        let length = payload.bytes.len();
        let (name, object) = self.seal_upload(payload);
        let ready = Ready { flush, payload: object.slice(..length), upload: Some(name), underway };
        match self.upload(name, object).await {
            Ok(()) => Ok(ready),
            Err(Unsettled) => Err(Box::new(ready)),
        }
    }

    pub(super) fn seal_upload(&self, payload: Payload) -> (ObjectName, Bytes) {
        let name = self.new_object_name();
        (name, self.bucket().seal(payload, Kind::Upload, &UploadBody { name: Some(name) }))
    }

    pub(super) async fn upload(&self, name: ObjectName, object: Bytes) -> Result<(), Unsettled> {
        let key = keys::object(ObjectId::Upload(name));
        match self.bucket().put_within(&key, object, UPLOAD_PATIENCE).await {
            Ok(Settled::Ours) => Ok(()),
            other => {
                tracing::warn!(key, result = ?other, "gave up an upload; its connections will be closed");
                Err(Unsettled)
            }
        }
    }

    fn hand_over(&self, Ready { mut flush, payload, upload, underway }: Ready) {
        let tail = Arc::clone(&self.tail);
        self.outbox.push(|| {
            let append = Append { upload, batches: flush.descriptions() };
            let inline = if upload.is_some() { Bytes::new() } else { payload.clone() };
            let delivery: Delivery = Box::new(move |settled| {
                if let Some((outcome, state)) = settled
                    && let Some(outcome::Kind::Appended(appended)) = &outcome.kind
                {
                    let object = appended.upload.map_or(ObjectId::Entry(Slot(appended.entry)), ObjectId::Upload);
                    tail.written(object, appended.position, payload);
                    flush.answer(&appended.batches, state);
                }
                drop(underway);
            });
            (command::Kind::Append(append), inline, delivery)
        });
        self.outgoing.raise();
    }
}

//! Produce requests that wait for a flush, and the count of flushes that wait for their outcomes.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::flush::Request;
use crate::signal::Signal;

const INLINE_BYTES_MAX: usize = 1 << 20;
/// Beyond this much waiting to ride in entries, even small flushes are uploaded.
const INLINE_BYTES_IN_FLIGHT_MAX: usize = 2 << 20;
const FLUSHES_IN_FLIGHT_MAX: usize = 64;

#[derive(Default)]
pub(crate) struct Buffer {
    contents: Mutex<Contents>,
    changed: Signal,
}

#[derive(Default)]
struct Contents {
    requests: VecDeque<Request>,
    bytes: usize,
    flushes_in_flight: usize,
    inline_bytes_in_flight: usize,
}

/// Counts a flush as in flight for as long as it lives.
pub(super) struct InFlight {
    buffer: Arc<Buffer>,
    /// Zero for an upload.
    pub inline_bytes: usize,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut contents = self.buffer.contents.lock();
        contents.flushes_in_flight -= 1;
        contents.inline_bytes_in_flight -= self.inline_bytes;
        drop(contents);
        self.buffer.changed.raise();
    }
}

impl Buffer {
    pub(super) fn push(&self, request: Request) {
        let mut contents = self.contents.lock();
        contents.bytes += request.bytes();
        contents.requests.push_back(request);
        drop(contents);
        self.changed.raise();
    }

    /// Waits until every batch that was received has been answered.
    pub(crate) async fn drained(&self) {
        let idle = |contents: &Contents| contents.requests.is_empty() && contents.flushes_in_flight == 0;
        self.changed.until(|| idle(&self.contents.lock()).then_some(())).await;
    }

    /// Waits until a flush is due. One that is not full needs a token, and leaves at once only if none is in flight;
    /// otherwise it gathers until `linger_until`, since it would only queue behind the entry in flight.
    pub(super) async fn due(&self, full_bytes: usize, token: Instant, linger_until: Instant) {
        let due_at = || {
            let contents = self.contents.lock();
            match contents.flushes_in_flight {
                _ if contents.requests.is_empty() => None,
                FLUSHES_IN_FLIGHT_MAX.. => None,
                _ if contents.bytes >= full_bytes => Some(token.min(linger_until).min(Instant::now())),
                0 => Some(token),
                _ => Some(token.max(linger_until)),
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
    pub(super) fn take(self: &Arc<Self>, full_bytes: usize, may_inline: bool) -> (Vec<Request>, usize, InFlight) {
        let mut contents = self.contents.lock();
        let mut requests = Vec::new();
        let mut bytes = 0;
        while bytes < full_bytes
            && let Some(request) = contents.requests.pop_front()
        {
            bytes += request.bytes();
            requests.push(request);
        }
        let fits = bytes <= INLINE_BYTES_MAX && contents.inline_bytes_in_flight + bytes <= INLINE_BYTES_IN_FLIGHT_MAX;
        let inline_bytes = if may_inline && fits { bytes } else { 0 };
        contents.bytes -= bytes;
        contents.flushes_in_flight += 1;
        contents.inline_bytes_in_flight += inline_bytes;
        (requests, bytes, InFlight { buffer: Arc::clone(self), inline_bytes })
    }
}

//! The time that the broker works for one connection. It is processor time, taken around each poll of the connection's
//! task, so no wait counts: not for the store, a long poll, a rebalance, or a thread that the system has set aside.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_wal::Host;

/// It is off, and reads no clock, unless a quota needs it.
#[derive(Default)]
pub(crate) struct Stopwatch(Mutex<Option<Running>>);

struct Running {
    /// The thread's time when the present poll began, or when it was last read.
    since: Duration,
    spent: Duration,
}

impl Running {
    fn lap(&mut self, host: &dyn Host) {
        let now = host.thread_time();
        self.spent += now.saturating_sub(std::mem::replace(&mut self.since, now));
    }
}

impl Stopwatch {
    /// Runs a connection's work. The other methods may be called only from inside it.
    pub(crate) async fn time<F: Future>(&self, host: &dyn Host, mut work: Pin<&mut F>) -> F::Output {
        poll_fn(|context| {
            if let Some(running) = &mut *self.0.lock() {
                running.since = host.thread_time();
            }
            let polled = work.as_mut().poll(context);
            if let Some(running) = &mut *self.0.lock() {
                running.lap(host);
            }
            polled
        })
        .await
    }

    pub(crate) fn switch(&self, host: &dyn Host, on: bool) {
        let mut running = self.0.lock();
        if on != running.is_some() {
            *running = on.then(|| Running { since: host.thread_time(), spent: Duration::ZERO });
        }
    }

    /// Counts work that another thread did for the connection.
    pub(crate) fn add(&self, spent: Duration) {
        self.0.lock().iter_mut().for_each(|running| running.spent += spent);
    }

    /// The whole microseconds since they were last taken, if it is on.
    pub(crate) fn take_micros(&self, host: &dyn Host) -> Option<usize> {
        let mut running = self.0.lock();
        let running = running.as_mut()?;
        running.lap(host);
        let micros = running.spent.as_micros() as u64;
        running.spent -= Duration::from_micros(micros);
        Some(micros as usize)
    }
}

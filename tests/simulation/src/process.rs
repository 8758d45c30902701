//! A process: tasks that pause and die together, and a clock of their own.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::task::{Poll, Waker};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use sakia_archive::Progress;
use sakia_state::limits::Caps;
use sakia_wal::Host;
use tokio_util::sync::CancellationToken;

use crate::logs;
use crate::run::{Check, Run};

/// Virtual time moves only when every task waits, so a task that spins would hang the run.
const POLLS_AT_ONE_TIME_MAX: u64 = 200_000;

#[derive(Clone)]
pub(crate) struct Process {
    pub name: Arc<str>,
    run: Arc<Run>,
    life: Arc<Life>,
}

#[derive(Default)]
struct Life {
    gate: Mutex<Gate>,
    ended: CancellationToken,
    clock_error_ms: AtomicI64,
    has_slept: AtomicBool,
    thread_time_readings: AtomicU64,
}

#[derive(Default)]
struct Gate {
    pauses: u32,
    tasks: u64,
    /// The tasks that were woken during a pause, in an order that each pause shuffles anew.
    held: BTreeMap<u64, Waker>,
    shuffle: u64,
}

impl Process {
    pub fn new(run: &Arc<Run>, name: &str) -> Self {
        Process { name: name.into(), run: Arc::clone(run), life: Arc::default() }
    }

    #[expect(clippy::disallowed_methods, reason = "this is what Host::spawn stands on")]
    pub fn start(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.govern(task));
    }

    /// Makes a task one of this process, wherever it is polled. It gives `None` if it does not come to its end.
    pub fn govern<F: Future>(&self, task: F) -> impl Future<Output = Option<F::Output>> + use<F> {
        let process = self.clone();
        let ended = self.life.ended.clone();
        let mut task = AssertUnwindSafe(Box::pin(task)).catch_unwind();
        let number = {
            let mut gate = self.life.gate.lock();
            gate.tasks += 1;
            gate.tasks
        };
        let gated = poll_fn(move |context| {
            let Process { name, run, life } = &process;
            if process.has_ended() {
                return Poll::Ready(None);
            }
            let mut gate = life.gate.lock();
            if gate.pauses > 0 {
                let place = number.wrapping_mul(gate.shuffle);
                gate.held.insert(place, context.waker().clone());
                return Poll::Pending;
            }
            drop(gate);
            if run.polled() > POLLS_AT_ONE_TIME_MAX {
                run.fail(Check::Stuck, format_args!("{name} spins without waiting"));
                return Poll::Ready(None);
            }
            logs::speak_as(name);
            task.poll_unpin(context).map(|result| {
                run.demand(result.is_ok(), Check::Broke, format_args!("{name} panicked"));
                result.ok()
            })
        });
        ended.run_until_cancelled_owned(gated).map(Option::flatten)
    }

    /// Stops every task where it is, until as many calls of [`Process::resume`].
    pub fn pause(&self) {
        self.run.trace(&self.name, format_args!("is paused"));
        self.life.has_slept.store(true, Ordering::Relaxed);
        let mut gate = self.life.gate.lock();
        if gate.pauses == 0 {
            // An odd factor gives each task a place of its own.
            gate.shuffle = self.run.dice.roll() | 1;
        }
        gate.pauses += 1;
    }

    pub fn resume(&self) {
        let mut gate = self.life.gate.lock();
        gate.pauses -= 1;
        if gate.pauses == 0 {
            self.run.trace(&self.name, format_args!("wakes"));
            std::mem::take(&mut gate.held).into_values().for_each(Waker::wake);
        }
    }

    pub fn is_paused(&self) -> bool {
        self.life.gate.lock().pauses > 0
    }

    pub fn has_slept(&self) -> bool {
        self.life.has_slept.load(Ordering::Relaxed)
    }

    /// No task runs again.
    pub fn kill(&self) {
        self.run.trace(&self.name, format_args!("ends"));
        self.life.ended.cancel();
    }

    pub fn has_ended(&self) -> bool {
        self.life.ended.is_cancelled()
    }

    pub async fn ended(&self) {
        self.life.ended.cancelled().await;
    }

    pub fn set_clock_error(&self, error_ms: i64) {
        self.life.clock_error_ms.store(error_ms, Ordering::Relaxed);
    }
}

impl Host for Process {
    fn now_ms(&self) -> i64 {
        self.run.now_ms() + self.life.clock_error_ms.load(Ordering::Relaxed)
    }

    /// Work takes no virtual time, so each reading stands for a little of it.
    fn thread_time(&self) -> Duration {
        Duration::from_micros(50 * self.life.thread_time_readings.fetch_add(1, Ordering::Relaxed))
    }

    fn caps(&self) -> Caps {
        self.run.caps
    }

    fn random(&self) -> u64 {
        self.run.dice.roll()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.start(task);
    }
}

/// The terminal of a command.
pub(crate) struct Unwatched;

impl Progress for Unwatched {
    fn begin(&self, _: &str, _: u64) {}
    fn advance(&self, _: u64) {}
    fn warn(&self, _: &str) {}
}

/// Any broker's clock may be off by a second. One clock of a run may be off by years.
pub(crate) struct Clocks {
    /// As S3 does, and a directory does not.
    pub store_tells_time: bool,
    /// The position whose clock it is. One past the last stands for the store.
    pub unreliable: usize,
    /// The host whose clock is wrong now, and by how much. It is empty for the store.
    pub wrong: (String, i64),
}

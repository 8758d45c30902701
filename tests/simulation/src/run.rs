//! What every part of one run shares: the dice, the clock, the trace and the verdict.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::io::Write as _;
use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sakia_state::limits::Caps;
use tokio::time::{Instant, sleep};

/// The wall clock at the start of every run.
const ORIGIN_MS: i64 = 1_800_000_000_000;
/// A process starts a millisecond after the last entry, and rounds two clocks apart.
const ROUNDING_MS: i64 = 5;

/// What can go wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// Something acknowledged or committed is gone.
    Lost,
    /// Two sends or polls disagree on the value at an offset, or one id means two schemas.
    TwoValues,
    /// One record has two offsets.
    Duplicate,
    /// An idempotent producer's records are out of order.
    Reordered,
    /// A poll went backwards or skipped.
    Skipped,
    /// A record that was refused, or never sent, is in the log; or a failure came with an offset.
    Phantom,
    /// A broker denied what another had acknowledged.
    StaleNo,
    /// `read_committed` gave an aborted or undecided record, or part of a transaction.
    Isolation,
    /// A partition had two owners in a group, or a former owner committed.
    Fencing,
    /// A share group's record was lent to two members at once, or its holder lost it within its lock.
    TwoHolders,
    /// A record was delivered after it had been accepted or given up.
    Redelivered,
    /// A delivery count was repeated, fell or passed the limit, or a share group's lag is wrong.
    Miscounted,
    /// A scheduled record was delivered before its timestamp.
    Early,
    /// In a sound cluster, a scheduled record was delivered too long after it was due.
    Late,
    /// A subject has versions that exclude each other at its level.
    Incompatible,
    /// A partition has no leader, or two in one epoch.
    Steering,
    /// A store's bad day, which was every broker's, closed a connection or cost a member its partitions.
    Displaced,
    /// A reply is malformed, or has a code that clients do not handle there.
    Protocol,
    /// More record bytes went from one zone to another than may.
    CrossedZones,
    /// A replica holds a state that the journal never had.
    Diverged,
    /// Something was deleted that a state inside the history window needs, or that R4 or R5 keeps.
    Dangling,
    /// A cluster with no traffic keeps what nothing needs, or goes on writing.
    Leaked,
    /// The format rose unasked or past a member, or something was stored that the cluster's format lacks.
    Format,
    /// A frozen topic gained or lost a record, or a freeze was not kept as it was set.
    Frozen,
    /// Something guarded was lost with no permit, or a permit was spent twice, unapproved or on nothing.
    Unapproved,
    /// A user was let in or served against the passwords or the ACLs.
    Unauthorized,
    /// The audit chain is not the journal's events, or lacks a signature.
    Unsigned,
    /// One wrong clock moved the journal's time.
    Time,
    /// Waiting for the store counted against a transaction's time-out, or other time did not.
    Timeout,
    /// A broker panicked, stopped by itself or reported damage.
    Broke,
    /// With every fault healed, something did not get done.
    Stuck,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub check: Check,
    pub at: Duration,
    pub detail: String,
}

impl Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} at {:.3} s: {}", self.check, self.at.as_secs_f64(), self.detail)
    }
}

/// How a run went.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    /// The first violation of each check, oldest first.
    pub violations: Vec<Violation>,
    /// Covers every event and its time.
    pub trace_hash: u64,
    /// How often each thing of note happened.
    pub counts: BTreeMap<&'static str, u64>,
}

/// SplitMix64. A library's generator may change between releases, and a seed must not.
pub(crate) struct Dice(Mutex<u64>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Dice(Mutex::new(seed))
    }

    pub fn roll(&self) -> u64 {
        let mut state = self.0.lock();
        *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn within(&self, range: Range<u64>) -> u64 {
        range.start + self.roll() % (range.end - range.start).max(1)
    }

    pub fn percent(&self, chance: u64) -> bool {
        chance > 0 && self.within(0..100) < chance
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.within(0..choices.len() as u64) as usize].clone()
    }
}

pub(crate) struct Run {
    pub dice: Dice,
    /// The limits that every broker is given.
    pub caps: Caps,
    started: Instant,
    prints_trace: bool,
    clock_lead_ms: AtomicI64,
    report: Mutex<Report>,
    /// The time of the last poll of any task, and how many there have been at that time.
    polls: Mutex<(Instant, u64)>,
    /// By then every read that the store has swallowed has timed out.
    lost_reads_end: Mutex<Instant>,
}

impl Run {
    pub fn new(seed: u64, prints_trace: bool) -> Self {
        let started = Instant::now();
        Run {
            dice: Dice::new(!seed),
            caps: Caps::FULL,
            started,
            prints_trace,
            clock_lead_ms: AtomicI64::new(0),
            report: Mutex::default(),
            polls: Mutex::new((started, 0)),
            lost_reads_end: Mutex::new(started),
        }
    }

    pub fn within(self, caps: Caps) -> Self {
        Run { caps, ..self }
    }

    /// The true time.
    pub fn now_ms(&self) -> i64 {
        ORIGIN_MS + self.started.elapsed().as_millis() as i64
    }

    pub fn clock_set(&self, error_ms: i64) {
        self.clock_lead_ms.fetch_max(error_ms, Ordering::Relaxed);
    }

    /// The furthest that any clock has been ahead, of those that are close enough to be believed.
    pub fn clock_lead_ms(&self) -> i64 {
        self.clock_lead_ms.load(Ordering::Relaxed)
    }

    /// The cluster has had no reason to believe a later time.
    pub fn latest_ms(&self) -> i64 {
        self.now_ms() + self.clock_lead_ms() + ROUNDING_MS
    }

    pub async fn wait(&self, millis: Range<u64>) {
        sleep(self.dice.millis(millis)).await;
    }

    pub fn trace(&self, who: &str, what: fmt::Arguments<'_>) {
        let at = self.started.elapsed();
        let _ = write!(Fnv(&mut self.report.lock().trace_hash), "{}{who}{what}", at.as_millis());
        self.detail(who, what);
    }

    /// As [`Run::trace`], for what is too long to format in every run, and so is not hashed.
    pub fn detail(&self, who: &str, what: fmt::Arguments<'_>) {
        if self.prints_trace {
            // The reader may have gone, as `head` does.
            let _ = writeln!(std::io::stdout(), "{:9.3} {who:12} {what}", self.started.elapsed().as_secs_f64());
        }
    }

    pub fn lose_read(&self, timeout: Duration) {
        let mut end = self.lost_reads_end.lock();
        *end = (*end).max(Instant::now() + timeout);
    }

    /// A read that was lost before everything healed holds its caller up until it times out.
    pub fn after_lost_reads(&self, limit: Duration) -> Duration {
        limit + self.lost_reads_end.lock().saturating_duration_since(Instant::now())
    }

    pub fn count(&self, what: &'static str) {
        *self.report.lock().counts.entry(what).or_default() += 1;
    }

    pub fn fail(&self, check: Check, detail: impl Display) {
        self.trace("VIOLATION", format_args!("{check:?}: {detail}"));
        let violations = &mut self.report.lock().violations;
        if violations.iter().all(|earlier| earlier.check != check) {
            violations.push(Violation { check, at: self.started.elapsed(), detail: detail.to_string() });
        }
    }

    pub fn demand(&self, holds: bool, check: Check, detail: fmt::Arguments<'_>) {
        if !holds {
            self.fail(check, detail);
        }
    }

    /// Counts a poll, and gives how many there have been since time last moved.
    pub fn polled(&self) -> u64 {
        let mut polls = self.polls.lock();
        let now = Instant::now();
        *polls = (now, if polls.0 == now { polls.1 + 1 } else { 1 });
        polls.1
    }

    pub fn report(&self) -> Report {
        self.report.lock().clone()
    }
}

struct Fnv<'hash>(&'hash mut u64);

impl Write for Fnv<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for &byte in text.as_bytes() {
            *self.0 = (*self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
        Ok(())
    }
}

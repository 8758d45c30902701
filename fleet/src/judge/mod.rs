//! From meaning to verdicts. Each check names a fault and says whether it is present.
//!
//! | module | holds |
//! |---|---|
//! | `brokers`, `data`, `queues`, `proof`, `schemas`, `findings` | the checks |
//! | `doctor`, `why`, `expect`, `watchdog` | which checks each tool runs, in what order and over what time |
//! | [`explore`] | the tools that read the table by key, and their checks |
//! | `overview` | the list of brokers and the status page |
//!
//! The rule that "could not see" is never "fine" has one home: [`Findings::check`].

mod brokers;
mod data;
mod doctor;
mod expect;
pub mod explore;
mod findings;
mod overview;
mod proof;
mod queues;
mod schemas;
mod watchdog;
mod why;

use std::time::Duration;

pub(crate) use self::brokers::alerts;
pub use self::doctor::doctor;
pub use self::expect::{Expectation, Gate};
pub use self::findings::finding_ids;
pub use self::overview::{overview, status};
pub use self::watchdog::Watchdog;
pub use self::why::{Subject, why};
use crate::model::Fleet;
use crate::report::{Check, Diagnosis, Verdict};

const EVIDENCE_MAX: usize = 16;

/// Where slow becomes a finding.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// For the median PUT or GET.
    pub store_latency: Duration,
    pub transaction_age: Duration,
    /// For a group's backlog that keeps growing.
    pub lag_growth: Duration,
    /// For a share group that has a backlog and finishes nothing.
    pub queue_stall: Duration,
    /// Zones that must have a broker, besides those that the cluster remembers.
    pub zones: Vec<String>,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            store_latency: Duration::from_secs(1),
            transaction_age: Duration::from_secs(120),
            lag_growth: Duration::from_secs(60),
            queue_stall: Duration::from_secs(120),
            zones: Vec::new(),
        }
    }
}

/// A fault that can be looked for.
#[derive(Clone, Copy)]
struct Fault {
    id: &'static str,
    remedy: &'static str,
}

/// What one check came across.
#[derive(Clone, Default)]
struct Findings {
    faults: Vec<String>,
    /// What it could not see.
    gaps: Vec<String>,
    /// What it saw that publishes against the fault.
    notes: Vec<String>,
    not_asked: Option<String>,
}

impl Findings {
    fn gap(reason: impl Into<String>) -> Findings {
        Findings { gaps: vec![reason.into()], ..Findings::default() }
    }

    fn fault(evidence: impl Into<String>) -> Findings {
        Findings { faults: vec![evidence.into()], ..Findings::default() }
    }

    fn fine(note: impl Into<String>) -> Findings {
        Findings { notes: vec![note.into()], ..Findings::default() }
    }

    fn not_asked(reason: impl Into<String>) -> Findings {
        Findings { not_asked: Some(reason.into()), ..Findings::default() }
    }

    fn either(is_fault: bool, evidence: String) -> Findings {
        if is_fault { Findings::fault(evidence) } else { Findings::fine(evidence) }
    }

    fn of_fleet(fleet: &Result<Fleet, String>, look: impl FnOnce(&Fleet) -> Findings) -> Findings {
        fleet.as_ref().map_or_else(Findings::gap, look)
    }

    fn absorb(&mut self, part: Findings) {
        self.faults.extend(part.faults);
        self.gaps.extend(part.gaps);
        self.notes.extend(part.notes);
        self.not_asked = self.not_asked.take().or(part.not_asked);
    }

    /// A fault that was seen stands whatever else was not. Its absence needs everything to have been seen.
    fn check(self, fault: Fault) -> Check {
        let (verdict, evidence) = match self {
            Findings { faults, .. } if !faults.is_empty() => (Verdict::Yes, faults),
            Findings { gaps, .. } if !gaps.is_empty() => {
                (Verdict::Unobservable { reason: bounded(gaps).join("; ") }, Vec::new())
            }
            Findings { not_asked: Some(reason), .. } => (Verdict::NotAsked { reason }, Vec::new()),
            Findings { notes, .. } => (Verdict::No, notes),
        };
        let remedy = (verdict == Verdict::Yes).then_some(fault.remedy);
        Check { id: fault.id, verdict, evidence: bounded(evidence), remedy }
    }
}

impl FromIterator<Findings> for Findings {
    fn from_iter<I: IntoIterator<Item = Findings>>(parts: I) -> Findings {
        let mut all = Findings::default();
        parts.into_iter().for_each(|part| all.absorb(part));
        all
    }
}

/// What is left of a diagnosis when only `seen` of its window was observed: its findings, and nothing that is fine.
pub fn cut_short(diagnosis: Diagnosis, seen: Duration) -> Diagnosis {
    let reason = format!("only {} of the window was observed", span(seen.as_millis() as u64));
    let doubted = |check: Check| match check.verdict {
        Verdict::No => Check { verdict: Verdict::Unobservable { reason: reason.clone() }, evidence: vec![], ..check },
        _ => check,
    };
    diagnosis.checks.into_iter().map(doubted).collect::<Vec<_>>().into()
}

fn bounded(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > EVIDENCE_MAX {
        let more = lines.drain(EVIDENCE_MAX..).count();
        lines.push(format!("and {more} more"));
    }
    lines
}

/// As in "a, b, c and 4 more".
fn some_of(mut things: impl Iterator<Item = impl ToString>) -> String {
    let named = things.by_ref().take(3).map(|it| it.to_string()).collect::<Vec<_>>().join(", ");
    match things.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

fn exceeds(ms: u64, limit: Duration) -> bool {
    Duration::from_millis(ms) > limit
}

/// A time as people say it.
fn span(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms} ms"),
        1000..120_000 => format!("{:.1} s", ms as f64 / 1000.0),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        _ => format!("{} h", ms / 3_600_000),
    }
}

//! What a broker has noticed and its operator should hear of. Each is a log line, a gauge and a check of the doctor.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A finding stands for this long after it was last raised, so that a scrape and the doctor see a brief one.
const STANDS_FOR: Duration = Duration::from_secs(60);
const REVIEW_INTERVAL: Duration = Duration::from_secs(2);

macro_rules! findings {
    ($($name:ident: $id:literal,)*) => {
        /// `sakia-fleet` has the remedy for each id.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Finding {
            $($name,)*
        }

        impl Finding {
            pub const ALL: &[Finding] = &[$(Finding::$name,)*];

            pub fn id(self) -> &'static str {
                match self {
                    $(Finding::$name => $id,)*
                }
            }
        }
    };
}

findings! {
    AuditUnsigned: "audit-unsigned",
    ClockWrong: "clock-wrong",
    JournalTimeOff: "journal-time-off",
    ClusterNew: "cluster-new",
    SettingsUnapplied: "settings-unapplied",
    CopyKept: "copy-kept",
    CopyExpiring: "copy-expiring",
    DeadLettersWaiting: "dead-letters-waiting",
    ForkAttached: "fork-attached",
    ForkUnpinned: "fork-unpinned",
    PinOld: "pin-old",
    RewindFailing: "rewind-failing",
    StoreCopied: "store-copied",
    StoreTorn: "store-torn",
    StoreChanged: "store-changed",
    StoreExpires: "store-expires",
    StoreFull: "store-full",
    StoreStraggling: "store-straggling",
    Importing: "importing",
    ImportFailing: "import-failing",
    ImportStopped: "import-stopped",
    LimitNear: "limit-near",
    LimitReached: "limit-reached",
    NamesWithheld: "names-withheld",
    OpaFailing: "opa-failing",
    ProducerHeldBack: "producer-held-back",
    RegistryUnreachable: "registry-unreachable",
    TransactionsTimingOut: "transactions-timing-out",
}

/// The findings that stand, each with when it ends and its newest evidence.
#[derive(Default)]
pub struct Findings(Mutex<BTreeMap<Finding, (Instant, String)>>);

impl Findings {
    /// How often to raise a finding whose cause lasts. It is well within the time for which one stands.
    pub const RAISE_INTERVAL: Duration = Duration::from_secs(20);

    /// The evidence goes out with the broker's health, so it names no topic, group, user or transactional id.
    pub fn raise(&self, finding: Finding, evidence: impl Into<String>) {
        self.raise_for(STANDS_FOR, finding, evidence);
    }

    /// As [`Findings::raise`], for a cause that shows itself less often than once a minute.
    pub(crate) fn raise_for(&self, stands_for: Duration, finding: Finding, evidence: impl Into<String>) {
        let evidence = evidence.into();
        if self.0.lock().insert(finding, (Instant::now() + stands_for, evidence.clone())).is_none() {
            tracing::warn!(finding = finding.id(), "{evidence}");
            metrics::gauge!("sakia_finding", "id" => finding.id()).set(1);
        }
    }

    /// Ends a finding at once, when its cause is known to be gone.
    pub fn clear(&self, finding: Finding) {
        if self.0.lock().remove(&finding).is_some() {
            tracing::info!(finding = finding.id(), "the finding no longer stands");
            metrics::gauge!("sakia_finding", "id" => finding.id()).set(0);
        }
    }

    pub fn standing(&self) -> Vec<(Finding, String)> {
        self.0.lock().iter().map(|(finding, (_, evidence))| (*finding, evidence.clone())).collect()
    }

    /// Gives each finding its gauge, and then ends those that have not been raised of late.
    pub(crate) async fn run(&self) {
        for finding in Finding::ALL {
            metrics::gauge!("sakia_finding", "id" => finding.id()).increment(0);
        }
        loop {
            sleep(REVIEW_INTERVAL).await;
            for &finding in Finding::ALL {
                if self.0.lock().get(&finding).is_some_and(|(ends, _)| *ends <= Instant::now()) {
                    self.clear(finding);
                }
            }
        }
    }
}

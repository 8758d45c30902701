//! The checks that each broker makes of itself. Its health holds the evidence, and this table the remedies.

use super::{Fault, Findings};
use crate::keys::clip;
use crate::report::documents::Health;

pub(super) const DEAD_LETTERS_WAITING: Fault = Fault {
    id: "dead-letters-waiting",
    remedy: "The status page shows the group. Create or mend its dead-letter topic, or change or unset \
        errors.deadletterqueue.topic.name with sakia group config.",
};

/// These fail the doctor, and are published as alerts.
const FAULTS: &[Fault] = &[
    Fault {
        id: "clock-wrong",
        remedy: "Compare the brokers' clocks and the store's with a right one, and see that NTP runs on each host.",
    },
    Fault {
        id: "journal-time-off",
        remedy: "If the brokers' clocks are right, run sakia feature upgrade once all have this release.",
    },
    Fault {
        id: "store-copied",
        remedy: "This store is a copy of a running cluster's. See that clients use the brokers that you mean them to.",
    },
    Fault {
        id: "copy-expiring",
        remedy: "Raise the retention of the topics that you want to keep, and upgrade any broker of an earlier release.",
    },
    Fault {
        id: "audit-unsigned",
        remedy: "Give every broker the key. Then check the trail with sakia audit, and accept it as docs/audit.md says.",
    },
    Fault { id: "store-torn", remedy: "Run sakia verify. Copy a running cluster with sakia restore." },
    Fault { id: "store-changed", remedy: "Find what deleted or replaced the store's objects, and run sakia verify." },
    Fault { id: "store-expires", remedy: "Remove the rule, or keep it off the store's prefix. Then run sakia verify." },
    Fault {
        id: "store-full",
        remedy: "Make room on the disk, or delete a topic and run sakia history set 1s. See docs/directory.md.",
    },
    Fault {
        id: "import-stopped",
        remedy: "See sakia import status. Mend the cause and run sakia import start, or give up with sakia import stop.",
    },
    Fault { id: "import-failing", remedy: "Check the source, and each broker's --import-from and --import-config." },
    Fault { id: "limit-near", remedy: "The broker's log says who holds the most. See docs/limits.md." },
    Fault {
        id: "limit-reached",
        remedy: "The broker's log says who holds the most, and so is refused. See docs/limits.md.",
    },
    Fault {
        id: "opa-failing",
        remedy: "Check the Open Policy Agent, its log and its policy, and the broker's --opa-url. See docs/opa.md.",
    },
    Fault {
        id: "registry-unreachable",
        remedy: "Check that registry, and each broker's --registry-url and --registry-config.",
    },
    Fault {
        id: "transactions-timing-out",
        remedy: "The broker's log names the transactional id. Raise that producer's transaction.timeout.ms.",
    },
    DEAD_LETTERS_WAITING,
    Fault { id: "fork-unpinned", remedy: "Run sakia fork detach at once, before the parent deletes what is shared." },
    Fault { id: "rewind-failing", remedy: "The broker's log names the cut, the topic or the parent, and the cause." },
    Fault {
        id: "settings-unapplied",
        remedy: "Apply the setting with `sakia cluster config set`, or remove it from the broker's settings.",
    },
];

/// These are worth knowing, and fail nothing.
const NOTES: &[&str] = &[
    "cluster-new",
    "copy-kept",
    "fork-attached",
    "pin-old",
    "importing",
    "store-straggling",
    "names-withheld",
    "producer-held-back",
];

/// The id of every finding that a broker may report.
pub fn finding_ids() -> impl Iterator<Item = &'static str> {
    all().map(|fault| fault.id)
}

pub(super) fn all() -> impl Iterator<Item = Fault> {
    FAULTS.iter().copied().chain(NOTES.iter().map(|id| Fault { id, remedy: "" }))
}

pub(super) fn reported(health: &Health, fault: Fault) -> Findings {
    let evidence = health.findings.get(fault.id).map(|evidence| clip(evidence));
    evidence.map_or_else(Findings::default, |evidence| Findings::either(!NOTES.contains(&fault.id), evidence))
}

pub(super) fn faults(health: &Health) -> impl Iterator<Item = (Fault, Option<String>)> {
    FAULTS.iter().map(|fault| (*fault, health.findings.get(fault.id).map(|evidence| clip(evidence))))
}

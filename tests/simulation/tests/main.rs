//! The quick set of seeds, and the proof that the checks notice a broken rule.
#![cfg(test)]

mod no_leader;

use std::collections::BTreeSet;

use sakia_simulation::{Check, Plan, Report, Sabotage, simulate};

const QUICK_SEEDS: u64 = 24;
/// Every change to the code gives the seeds other schedules, so more are run until each hard case has come up.
const QUICK_SEEDS_MAX: u64 = 120;
/// A sabotage must be noticed within this many seeds.
const SABOTAGED_SEEDS_MAX: u64 = 30;

fn passes(seed: u64) -> Report {
    let report = simulate(Plan::new(seed), false).unwrap();
    assert_eq!(report.violations, [], "see it with: cargo run -p sakia-simulation -- --replay {seed}");
    report
}

#[test]
fn the_quick_seeds_keep_every_guarantee_and_reach_the_hard_cases() {
    let wanted = [
        "ACLs deleted",
        "WAL moves",
        "WAL stores released",
        "aborted records hidden",
        "acknowledgements refused",
        "acknowledgements through another broker",
        "batches refused by a freeze",
        "audit events of a former sequencer",
        "audit events vouched for",
        "batches refused",
        "batches refused at a limit",
        "batches refused for room",
        "batches refused for their schemas",
        "batches sent after their abort",
        "brokers killed in an undelete",
        "candidates put to sleep",
        "clusters founded with a WAL store",
        "committed records lent",
        "committed records read",
        "compacted logs tiered under a freeze",
        "connections throttled",
        "copies of a frozen cluster",
        "copies served",
        "cuts with open transactions",
        "days of stragglers",
        "dead letters of exhausted records",
        "dead letters of rejected records",
        "deleted topics brought back",
        "deleted users shut out",
        "ends of a freeze checked",
        "entries of a mixed cluster",
        "entries with an import frozen",
        "false approvals refused",
        "faults of the WAL store",
        "faults of the main store",
        "first batches refused",
        "floors",
        "forks detached",
        "forks of forks",
        "freezes cleared by permit",
        "freezes of a prefix",
        "freezes of a topic",
        "grace periods ended",
        "graceful stops",
        "idempotent retries",
        "imports promoted",
        "inline flushes sent across zones",
        "inline flushes sent to a peer",
        "inputs processed",
        "late writes",
        "locks renewed",
        "logins refused",
        "logins with a token",
        "logins",
        "lost replies",
        "markers under a freeze",
        "mutations refused",
        "offset commits fenced",
        "offsets committed",
        "old brokers shut out",
        "outages for everyone",
        "peer messages repeated",
        "periodic cuts",
        "permits spent after a takeover",
        "pinned cuts restored after their history",
        "pins below the floor",
        "policies changed by permit",
        "producers evicted",
        "proposals withdrawn",
        "punctual deliveries",
        "reassignments",
        "recompressed batches read",
        "records lent again",
        "requests allowed by an ACL",
        "requests denied after a revocation",
        "requests throttled",
        "restores without the WAL",
        "rests",
        "retention lowered by permit",
        "retries answered under a freeze",
        "schemas refused as incompatible",
        "schemas refused at a limit",
        "schemas registered in a copy",
        "second uses of a permit refused",
        "segments",
        "pages of pages read",
        "sessions ended with their tokens",
        "settings changed",
        "share assignments",
        "signed freezes",
        "stops at a changed store",
        "stops at a move",
        "tails left alone",
        "takeovers under a freeze",
        "time-outs outlasted",
        "time-outs outlasted across a takeover",
        "topics deleted by permit",
        "topics deleted",
        "transactional ids evicted",
        "trims by permit",
        "trims",
        "undecided records hidden in a copy",
        "upgrades",
        "upgrades refused",
        "uploads",
        "versions deleted permanently",
        "waits recorded",
        "writes after a clear",
        "wrong clocks",
    ];
    let mut missed = BTreeSet::from(wanted);
    for seed in 0..QUICK_SEEDS_MAX {
        if seed < QUICK_SEEDS || !missed.is_empty() {
            let counts = passes(seed).counts;
            missed.retain(|what| !counts.contains_key(what));
        }
    }
    assert!(missed.is_empty(), "no quick seed had {missed:?}");
}

/// In this seed the WAL moves while the first sequencer's founding command is on its way.
#[test]
fn a_broker_that_fails_while_it_founds_the_cluster_ends() {
    passes(51439);
}

#[test]
fn a_seed_replays_exactly() {
    let hashes: BTreeSet<u64> = (100..104)
        .map(|seed| {
            let first = passes(seed);
            assert_eq!(first, std::thread::spawn(move || passes(seed)).join().unwrap(), "seed {seed}");
            first.trace_hash
        })
        .collect();
    assert_eq!(hashes.len(), 4);
}

/// Some seed fails one of `checks` with the rule broken, and passes everything with the rule kept.
fn is_noticed(sabotage: Sabotage, checks: &[Check]) {
    let fails = |seed: &u64| {
        let report = simulate(Plan::aimed_at(sabotage, *seed).with_sabotage(sabotage, checks), false).unwrap();
        println!("seed {seed}: {:?}", report.violations);
        report.violations.iter().any(|violation| checks.contains(&violation.check))
    };
    let seed = (0..SABOTAGED_SEEDS_MAX).find(fails).expect("no seed noticed");
    assert_eq!(simulate(Plan::aimed_at(sabotage, seed), false).unwrap().violations, []);
}

const ACK_UNDONE: [Check; 2] = [Check::Lost, Check::TwoValues];

#[test]
fn breaking_r3_by_trusting_an_unknown_put_undoes_an_ack() {
    is_noticed(Sabotage::TrustUnknownPut, &ACK_UNDONE);
}

#[test]
fn breaking_r3_by_not_reading_back_undoes_an_ack() {
    is_noticed(Sabotage::TrustExistingSlot, &ACK_UNDONE);
}

#[test]
fn breaking_r4_by_deleting_takeover_entries_undoes_an_ack() {
    is_noticed(Sabotage::DeleteTakeovers, &ACK_UNDONE);
}

#[test]
fn breaking_r5_by_not_reading_floors_undoes_an_ack() {
    is_noticed(Sabotage::HideFloors, &ACK_UNDONE);
}

#[test]
fn breaking_r5_by_deleting_before_the_floor_gives_a_stale_no() {
    is_noticed(Sabotage::DeleteBeforeFloor, &[Check::StaleNo]);
}

#[test]
fn breaking_r6_by_caching_a_missing_slot_gives_a_stale_no() {
    is_noticed(Sabotage::CacheMissingSlots, &[Check::StaleNo]);
}

#[test]
fn breaking_r8_by_collecting_as_if_there_were_no_pins_leaves_a_fork_dangling() {
    is_noticed(Sabotage::HidePins, &[Check::Dangling]);
}

#[test]
fn breaking_r16_by_evicting_a_producer_that_has_just_written_makes_a_retry_a_duplicate() {
    is_noticed(Sabotage::EvictFresh, &[Check::Duplicate]);
}

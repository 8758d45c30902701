use proptest::prelude::*;

use super::*;
use crate::limits::Cap;
use crate::proto::acknowledgement::Kind::{self as Ack, Accept, Reject, Release, Renew};
use crate::proto::{
    Acknowledgement, Acknowledgements, ConfigureGroup, DeadLetters, Exchange, Loan, Offer, OfferedBatch, SettingChange,
    ShareCommand, ShareOutcome, ShareStart, ShareStarts, share_command,
};
use crate::{Now, Offset};

const LOCK_MS: i64 = 30_000;

/// The group `g` on one partition of 10,000 records, with a topic `dead` beside it.
struct Shared {
    cluster: Cluster,
    partition: PartitionId,
    dead: PartitionId,
}

impl Shared {
    fn new(topic: &[(&str, &str)], group: &[(&str, &str)]) -> Shared {
        let mut cluster = Cluster::default();
        cluster.take_over(&member(1, 1, ""));
        let [partition, dead] =
            [("t", topic), ("dead", &[])].map(|(name, it)| PartitionId::new(cluster.create(name, 1, it).unwrap(), 0));
        let changes = group.iter().map(|&(name, value)| SettingChange {
            name: name.into(),
            value: value.into(),
            ..Default::default()
        });
        cluster
            .run(Kind::ConfigureGroup(ConfigureGroup {
                group: "g".into(),
                changes: changes.collect(),
                ..Default::default()
            }))
            .unwrap();
        cluster.append_one(batch(partition, 10_000)).unwrap();
        let starts = vec![ShareStart { partition: Some(partition.into()), offset: 0, bygone: None }];
        cluster.run(ShareCommand::of("g", share_command::Kind::Begin(ShareStarts { starts }))).unwrap();
        Shared { cluster, partition, dead }
    }

    fn exchange(&mut self, exchange: Exchange) -> ShareOutcome {
        match self.cluster.run(ShareCommand::of("g", share_command::Kind::Exchange(exchange))) {
            Ok(outcome::Kind::Share(outcome)) => outcome,
            other => panic!("{other:?}"),
        }
    }

    fn loan_of(&self, member: u64, records_max: i64, timestamps: impl IntoIterator<Item = i64>) -> Exchange {
        let batches = (0..).zip(timestamps).map(|(base, at)| OfferedBatch { base, end: base + 1, timestamp: Some(at) });
        let offers = vec![Offer {
            partition: Some(self.partition.into()),
            batches: batches.collect(),
            leader_epoch: self.cluster.state.leader_epoch().0,
        }];
        Exchange { member, session: member, offers, records_max, lend_by_ms: i64::MAX, ..Exchange::default() }
    }

    /// Offers batches of one record from offset 0 on.
    fn borrow(
        &mut self,
        member: u64,
        records_max: i64,
        timestamps: impl IntoIterator<Item = i64>,
    ) -> Vec<(i64, i64, u32)> {
        let loans = self.exchange(self.loan_of(member, records_max, timestamps)).loans;
        loans.iter().map(|loan| (loan.base, loan.end, loan.delivery)).collect()
    }

    fn acknowledge(&mut self, member: u64, ranges: &[(i64, i64, Ack)]) -> Code {
        let ranges = ranges.iter().map(|&(base, end, kind)| Acknowledgement { base, end, kind: kind.into() }).collect();
        let acknowledged = vec![Acknowledgements { partition: Some(self.partition.into()), ranges }];
        self.exchange(Exchange { member, acknowledged, ..Exchange::default() }).acknowledged[0].code()
    }

    fn start(&self) -> Offset {
        self.cluster.state.queue("g", self.partition).unwrap().start(self.cluster.log(self.partition))
    }

    fn lag(&self) -> i64 {
        let (state, now) = (&self.cluster.state, Now::at(self.cluster.now_ms));
        state.lending("g", &state.share_settings("g"), self.partition, now, &Caps::FULL).unwrap().lag()
    }
}

#[test]
fn acknowledgements_of_a_partition_are_taken_whole_or_not_at_all() {
    let mut shared = Shared::new(&[], &[]);
    assert_eq!(shared.borrow(1, 3, [0; 9]), [(0, 3, 1)]);
    assert_eq!(shared.borrow(2, 3, [0; 9]), [(3, 6, 1)]);
    assert_eq!(shared.acknowledge(1, &[(0, 2, Accept), (2, 4, Accept)]), Code::InvalidRecordState);
    assert_eq!(shared.acknowledge(1, &[(1, 2, Accept), (0, 1, Accept)]), Code::InvalidRequest);
    assert_eq!(shared.acknowledge(2, &[(3, 7, Accept)]), Code::InvalidRequest);
    assert_eq!((shared.start(), shared.lag()), (Offset(0), 10_000));
    assert_eq!(shared.acknowledge(1, &[(0, 1, Accept), (2, 3, Reject)]), Code::None);
    assert_eq!((shared.start(), shared.lag()), (Offset(1), 9998));
}

#[test]
fn a_loan_that_comes_late_is_not_made_and_one_that_is_undone_does_not_count() {
    let mut shared = Shared::new(&[], &[]);
    shared.cluster.now_ms = 1;
    assert_eq!(shared.exchange(Exchange { lend_by_ms: 0, ..shared.loan_of(1, 2, [0; 2]) }).loans, []);
    for waited_ms in [0, LOCK_MS] {
        let undone: Vec<Loan> = shared.exchange(shared.loan_of(1, 2, [0; 2])).loans;
        assert_eq!(undone[0].delivery, 1);
        shared.cluster.now_ms += waited_ms;
        shared.exchange(Exchange { member: 1, undone, ..Exchange::default() });
    }
    assert_eq!(shared.borrow(2, 2, [0; 2]), [(0, 2, 1)]);
}

#[test]
fn a_session_releases_only_what_it_has_lent() {
    let mut shared = Shared::new(&[], &[]);
    shared.borrow(1, 1, [0; 2]);
    shared.exchange(Exchange { session: 7, ..shared.loan_of(1, 1, [0; 2]) });
    shared.exchange(Exchange { member: 1, session: 7, ends_session: true, ..Exchange::default() });
    assert_eq!(shared.borrow(2, 2, [0; 2]), [(1, 2, 2)]);
}

#[test]
fn dead_letters_are_appended_once() {
    let mut shared = Shared::new(&[], &[("errors.deadletterqueue.topic.name", "dead")]);
    shared.borrow(1, 2, [0; 2]);
    shared.acknowledge(1, &[(0, 2, Reject)]);
    let runs = shared.cluster.state.queue("g", shared.partition).unwrap().dying().collect();
    let dead_letters = Some(DeadLetters { group_id: "g".into(), partition: Some(shared.partition.into()), runs });
    for (target, is_taken, start) in [(shared.partition, false, 0), (shared.dead, true, 2), (shared.dead, false, 2)] {
        let append = Append { upload: None, batches: vec![batch(target, 2)], dead_letters: dead_letters.clone() };
        assert_eq!(shared.cluster.run(Kind::Append(append)).is_ok(), is_taken);
        assert_eq!([shared.start(), shared.cluster.log(shared.dead).end()], [Offset(start); 2]);
    }
}

#[test]
fn at_the_clusters_limit_nothing_new_is_lent_and_what_is_in_flight_goes_on() {
    let mut shared = Shared::new(&[], &[]);
    shared.cluster.caps = Some(Caps { share_records: Cap { name: "records", limit: 5, reserve: 1 }, ..Caps::FULL });
    shared.borrow(1, 4, [0; 9]);
    assert_eq!(shared.acknowledge(1, &[(0, 1, Release)]), Code::None);
    assert_eq!(shared.borrow(2, 9, [0; 9]), [(0, 1, 2)]);
    shared.acknowledge(1, &[(1, 4, Accept)]);
    assert_eq!(shared.borrow(2, 1, [0; 9]), [(4, 5, 1)]);
}

#[test]
fn steady_scheduled_traffic_takes_few_runs_and_holds_up_nothing() {
    let mut shared = Shared::new(&[("delivery.mode", "scheduled")], &[]);
    let timestamps = || (0..5120).map(|offset| 256_000 + offset).chain([-1000]);
    assert_eq!(shared.borrow(1, 9, timestamps()), [(5120, 5121, 1)]);
    assert_eq!(shared.cluster.state.queue("g", shared.partition).unwrap().runs().count(), 21);
    shared.acknowledge(1, &[(5120, 5121, Accept)]);
    shared.cluster.now_ms = 256_252;
    assert_eq!(shared.borrow(1, 9, timestamps()), [(0, 3, 1)]);
}

/// One record as a member can tell it.
#[derive(Debug, Clone, Copy, Default)]
struct Modelled {
    lock: Option<(u64, i64)>,
    deliveries: u32,
    is_finished: bool,
}

impl Modelled {
    fn unlock(&mut self, finishes: bool) {
        self.lock = None;
        self.is_finished = finishes || self.deliveries == 5;
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn runs_say_what_each_record_would(
        timestamps in prop::collection::vec(-30_000..120_000_i64, 24),
        steps in prop::collection::vec((0..3_u64, 0..8_usize, 0..24_i64, 1..8_i64), 0..150),
    ) {
        let mut shared = Shared::new(&[("delivery.mode", "scheduled")], &[]);
        let mut records = [Modelled::default(); 24];
        // In the end one member takes and accepts whatever is left, when all is due and every lock has run out.
        let waits = [(0, 4, 0, 30)];
        let ending = (0..24).flat_map(|offset| [(0, 5, 0, 1), (0, 0, offset, 1)]).cycle().take(48 * 24);
        for (member, action, base, count) in steps.into_iter().chain(waits).chain(ending) {
            let now_ms = shared.cluster.now_ms;
            if let Some(&kind) = [Accept, Release, Reject, Renew].get(action) {
                let range = base as usize..(base + count).min(24) as usize;
                let holds = |record: &Modelled| record.lock.is_some_and(|(holder, _)| holder == member);
                let is_held = records[range.clone()].iter().all(holds);
                let code = shared.acknowledge(member, &[(base, range.end as i64, kind)]);
                prop_assert!(code == Code::None || !is_held);
                for (offset, record) in (base..).zip(&mut records[range]).filter(|_| code == Code::None) {
                    prop_assert!(holds(record) || (record.is_finished && offset < shared.start().0));
                    match kind {
                        _ if record.is_finished => {}
                        Renew => record.lock = Some((member, now_ms + LOCK_MS)),
                        _ => record.unlock(kind != Release),
                    }
                }
            } else if action == 4 {
                shared.cluster.now_ms += count * 5000;
                let has_run_out = |record: &&mut Modelled| record.lock.is_some_and(|(_, until)| until <= shared.cluster.now_ms);
                records.iter_mut().filter(has_run_out).for_each(|record| record.unlock(false));
            } else {
                for (base, end, delivery) in shared.borrow(member, count, timestamps.clone()) {
                    for (record, timestamp) in records.iter_mut().zip(&timestamps).take(end as usize).skip(base as usize) {
                        prop_assert!(record.lock.is_none() && !record.is_finished && *timestamp < now_ms);
                        prop_assert_eq!(delivery, record.deliveries + 1);
                        *record = Modelled { lock: Some((member, now_ms + LOCK_MS)), deliveries: delivery, is_finished: false };
                    }
                }
            }
            if records.iter().all(|record| record.is_finished) {
                break;
            }
        }
        shared.acknowledge(0, &[]);
        prop_assert!(records.iter().all(|record| record.is_finished));
        prop_assert_eq!(shared.start(), Offset(24));
    }
}

//! Random histories from a fixed seed. Commands are aimed at what the state holds, so most of them get far.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sakia_kernels::producer::increment_sequence;

use super::*;
use crate::proto::{
    AddToTransaction, ConfigureTopic, DeleteTopic, Drain, EndTransaction, ExpireProducers, ExpireTransactions,
    GrowTopic, InitTransactions, SetHistory, SettingChange, Submission, Trim,
};
use crate::{ObjectId, Offset, OffsetRange};

/// The choices for one command.
struct Dice(u128);

impl Dice {
    fn roll(&mut self, sides: usize) -> usize {
        let face = self.0 % sides as u128;
        self.0 /= sides as u128;
        face as usize
    }

    fn one_in(&mut self, sides: usize) -> bool {
        self.roll(sides) == 0
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let choices: Vec<T> = choices.into_iter().collect();
        let index = self.roll(choices.len().max(1));
        choices.into_iter().nth(index)
    }

    fn partition(&mut self, state: &State) -> PartitionId {
        let topic = self.pick(state.topics()).filter(|_| !self.one_in(16));
        topic.map_or(PartitionId::new(1, 7), |it| PartitionId::new(it.id.0, self.roll(it.partitions as usize) as i32))
    }

    /// A transactional id, and usually its present holder.
    fn holder(&mut self, state: &State) -> (String, ProducerIdentity) {
        let id = ["x", "y", "z"][self.roll(3)];
        let holder = state.transaction(id).map(|transaction| transaction.producer).unwrap_or_default();
        (id.into(), ProducerIdentity { epoch: holder.epoch - i32::from(self.one_in(6)), ..holder })
    }

    fn batch(&mut self, state: &State) -> BatchDescription {
        let partition = self.partition(state);
        let count = 1 + self.roll(3) as i32;
        let style = self.roll(5);
        let producer = match style {
            0 => return batch(partition, count),
            1 => ProducerIdentity { producer_id: (self.roll(6) as i64) << 16, epoch: self.roll(2) as i32 },
            _ => self.holder(state).1,
        };
        let window = state.producers.window(producer.producer_id, partition).map(|window| window.batches);
        let newest = window.filter(|window| i32::from(window.epoch) == producer.epoch).map(|window| window.newest);
        let next = newest.map_or(0, |newest| increment_sequence(newest.last_sequence, 1));
        let sent = sequenced(partition, producer, if self.one_in(5) { (next - count).max(0) } else { next }, count);
        if style == 1 { sent } else { transactional(sent, style > 2) }
    }

    fn command(&mut self, state: &State) -> Kind {
        let partition = self.partition(state);
        let nonce = 1 + self.roll(5) as u64;
        let yes = self.one_in(2);
        let (topic, (transactional_id, holder)) = (partition.topic.0, self.holder(state));
        let producer = Some(holder);
        match self.roll(32) {
            0..=2 => Kind::Join(member(nonce, self.roll(4) as u64, if yes { "a" } else { "b" })),
            3 if yes => Kind::Drain(Drain { nonce }),
            3 => Kind::Depart(Depart { nonce, evicted: self.one_in(2) }),
            4 | 5 => Kind::CreateTopic(new_topic(&transactional_id, self.roll(99) as u128, self.roll(3) as i32, &[])),
            6 if yes => Kind::DeleteTopic(DeleteTopic { topic }),
            6 if self.one_in(2) => {
                let replication_factors = [(partition.index, self.roll(4) as i32)].into();
                Kind::ReassignTopic(crate::proto::ReassignTopic { topic, replication_factors })
            }
            6 => Kind::GrowTopic(GrowTopic { topic, partitions: self.roll(4) as i32 }),
            7 => {
                let settings = [("message.timestamp.type", "LogAppendTime"), ("cleanup.policy", "compact"), ("?", "")];
                let (name, value) = settings[self.roll(3)];
                let changes = vec![SettingChange { name: name.into(), operation: 0, value: value.into() }];
                Kind::ConfigureTopic(ConfigureTopic { topic, replace: yes, changes })
            }
            8 | 9 => Kind::Trim(Trim { partition: Some(partition.into()), log_start: self.roll(12) as i64 - 2 }),
            10 if yes => Kind::RegisterProducer(RegisterProducer::default()),
            10 => Kind::SetHistory(SetHistory { window_ms: self.roll(4) as i64, may_shorten: self.one_in(2) }),
            11 if self.one_in(4) => {
                let update = crate::proto::LevelUpdate { name: crate::FORMAT_FEATURE.into(), level: 2, update_type: 1 };
                Kind::UpdateFeatures(crate::proto::UpdateFeatures { updates: vec![update] })
            }
            11 => Kind::ExpireProducers(ExpireProducers {}),
            12 => Kind::ExpireTransactions(ExpireTransactions { ids: yes, waits: None }),
            13..=15 => {
                let producer = producer.filter(|_| yes);
                Kind::InitTransactions(InitTransactions { transactional_id, timeout_ms: 1000, producer, holder: 0 })
            }
            16 | 17 => {
                let partitions = vec![partition.into()];
                Kind::AddToTransaction(AddToTransaction { transactional_id, producer, partitions })
            }
            18..=21 => {
                let bumps_epoch = self.one_in(2);
                Kind::EndTransaction(EndTransaction { transactional_id, producer, commit: yes, bumps_epoch })
            }
            _ => {
                let upload = yes.then_some(ObjectName { birth: state.slot().0, nonce, counter: 0 });
                flush(upload, &(0..=self.roll(3)).map(|_| self.batch(state)).collect::<Vec<_>>())
            }
        }
    }
}

fn decide(draft: &mut Draft, mut dice: Dice) {
    let before = draft.state.clone();
    let sender = dice.pick(before.members()).filter(|_| dice.one_in(3));
    let command = dice.command(&before).by(crate::proto::Actor::default()).into();
    if let Some(sender) = sender {
        let nonce = sender.member.nonce();
        let session = sender.session.0;
        let number = sender.last_number + 1;
        let confirmed = number.saturating_sub(1 + dice.roll(3) as u64);
        let submission = Submission { nonce, session, number, confirmed, command: Some(command) };
        draft.submit(&submission, 0).unwrap();
        assert_eq!(draft.state.turn(&submission), crate::Turn::Past);
        return;
    }
    let mut alone = Draft::new(&before, 0);
    if alone.decide(&command).unwrap().into_result().is_err() {
        assert!(alone.is_empty(), "{command:?} was refused and recorded a fact");
    }
    draft.decide(&command).unwrap();
}

fn check_logs(before: &State, after: &State) {
    let mut live_bytes = BTreeMap::<ObjectId, u64>::new();
    for (partition, log) in after.logs() {
        assert!(after.topic_of(partition).is_some());
        assert!(before.log(partition).is_none_or(|old| old.start <= log.start && old.end <= log.end));
        let mut next = log.extents.get(0).map_or(log.start, |first| first.offsets.base);
        assert!(next <= log.start);
        for extent in log.extents.iter() {
            assert!(extent.offsets.base == next && extent.offsets.end > log.start);
            next = extent.offsets.end;
            extent.stored().into_iter().for_each(|(object, bytes)| *live_bytes.entry(object).or_default() += bytes);
        }
        assert_eq!(next, log.end);

        let open = after.transactions().filter_map(|transaction| *transaction.partitions.get(&partition)?).min();
        assert_eq!(log.visibility(Offset(0), true).read_limit, open.unwrap_or(log.end).max(log.start));
        for base in log.start.0..log.end.0 {
            let spanning = log.aborts.iter().filter(|it| (it.first_offset..=it.marker_offset).contains(&base));
            assert_eq!(log.aborted_in(OffsetRange::new(base, base + 1)), spanning.map(|it| **it).collect::<Vec<_>>());
        }
    }
    let earlier = before.logs().flat_map(|(_, log)| log.extents.iter().filter_map(|extent| Some(extent.stored()?.0)));
    for object in earlier.chain(live_bytes.keys().copied()) {
        assert_eq!(after.live_bytes(object), live_bytes.get(&object).copied().unwrap_or(0));
    }
}

fn check_steering(before: &State, after: &State) {
    let leaders = |state: &State| {
        let leader = |zone, key| state.steering(zone).owner(key).map(|member| member.member.nonce());
        (0..8).map(|key| [None, Some("a"), Some("b")].map(|zone| leader(zone, key))).collect::<Vec<_>>()
    };
    assert!(after.leader_epoch().0 >= before.leader_epoch().0 + i32::from(leaders(before) != leaders(after)));
}

#[test]
fn any_history_replays_and_restores_to_the_same_sound_state() {
    let config = Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let pause_ms = prop_oneof![20 => -50..200_i64, 1 => Just(2 * DAY_MS), 1 => Just(8 * DAY_MS)];
    let history = vec((pause_ms, vec(any::<u128>(), 0..6)), 1..60);
    let kinds_seen = std::cell::RefCell::new(BTreeSet::new());
    let run = TestRunner::new(config).run(&history, |history| {
        let mut cluster = Cluster::default();
        for (pause_ms, commands) in history {
            let before = cluster.state.clone();
            cluster.now_ms += pause_ms;
            match before.members().last().filter(|_| commands.is_empty()) {
                Some(candidate) => cluster.take_over(&candidate.member),
                None => cluster.entry(|draft| commands.into_iter().for_each(|dice| decide(draft, Dice(dice)))),
            }
            check_logs(&before, &cluster.state);
            check_steering(&before, &cluster.state);
            let number = |fact: &Fact| prost::encoding::decode_key(&mut &*fact.encode_to_vec()).unwrap().0;
            kinds_seen.borrow_mut().extend(cluster.facts.iter().map(number));
        }
        Ok(())
    });
    run.unwrap();
    // The field numbers of `Fact`, short of groups and tiering.
    assert_eq!(kinds_seen.into_inner().into_iter().take(19).collect::<Vec<_>>(), (1..=19).collect::<Vec<_>>());
}

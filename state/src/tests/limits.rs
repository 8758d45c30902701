//! R16, under limits that are small enough to reach.

use super::*;
use crate::limits::{Cap, Caps, Holder};
use crate::proto::{
    AddToTransaction, CommitOffsets, DeleteTopic, EndTransaction, ExpireProducers, ExpireTransactions, GroupCommand,
    GroupMember, GroupOffset, InitTransactions, RosterChange, SaveRoster, group_command,
};

const PROTECTED_MS: i64 = 15 * MINUTE_MS;
const NO_ID: Result<ProducerIdentity, Code> = Err(Code::CoordinatorNotAvailable);

/// A cluster at `format`, with one broker, a topic of 8 partitions, and one limit lowered.
fn limited(format: u32, which: fn(&mut Caps) -> &mut Cap, limit: usize) -> (Cluster, [PartitionId; 8]) {
    let mut caps = Caps::FULL;
    let cap = which(&mut caps);
    *cap = Cap { limit, reserve: limit, ..*cap };
    let mut cluster = Cluster { caps: Some(caps), ..Cluster::default() };
    let broker = Member { reader_version: format, ..member(1, 1, "") };
    cluster.take_over(&broker);
    cluster.join(&broker);
    let topic = cluster.create("t", 8, &[]).unwrap();
    (cluster, std::array::from_fn(|index| PartitionId::new(topic, index as i32)))
}

impl Cluster {
    fn producer_for(&mut self, user: &str) -> Result<ProducerIdentity, Code> {
        self.identity(Kind::RegisterProducer(RegisterProducer::default()).held_by(|| Holder::user(user)))
    }

    fn id_for(&mut self, user: &str, id: &str) -> Result<ProducerIdentity, Code> {
        let init = InitTransactions { transactional_id: id.into(), timeout_ms: 900_000, ..Default::default() };
        self.identity(Kind::InitTransactions(init).held_by(|| Holder::user(user)))
    }

    fn open_on(&mut self, id: &str, producer: ProducerIdentity, partitions: &[PartitionId]) -> Result<(), Code> {
        let partitions = partitions.iter().copied().map(Into::into).collect();
        let add = AddToTransaction { transactional_id: id.into(), producer: Some(producer), partitions };
        self.run(Kind::AddToTransaction(add)).map(drop)
    }

    fn commit_on(&mut self, id: &str, producer: ProducerIdentity) -> Result<(), Code> {
        let end =
            EndTransaction { transactional_id: id.into(), producer: Some(producer), commit: true, bumps_epoch: false };
        self.run(Kind::EndTransaction(end)).map(drop)
    }

    fn offset_for(&mut self, user: &str, group: &str, partition: PartitionId, metadata: &str) -> Result<(), Code> {
        let offset = self.state.slot().0 as i64;
        let partition = Some(partition.into());
        let offsets = vec![GroupOffset { partition, offset, metadata: metadata.into(), ..Default::default() }];
        let commit = CommitOffsets { coordinator: 1, generation: -1, offsets, ..Default::default() };
        self.run(GroupCommand::of(group, group_command::Kind::CommitOffsets(commit)).held_by(|| Holder::user(user)))
            .map(drop)
    }

    fn member_for(&mut self, user: &str, group: &str, id: &str) -> Result<(), Code> {
        let members = vec![GroupMember { id: id.into(), ..Default::default() }];
        let revision = self.state.group(group).map_or(0, |group| group.revision);
        let save = SaveRoster {
            coordinator: 1,
            revision,
            change: Some(RosterChange { members, ..Default::default() }),
            holder: 0,
        };
        self.run(GroupCommand::of(group, group_command::Kind::SaveRoster(save)).held_by(|| Holder::user(user)))
            .map(drop)
    }

    fn sweep_at(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
        self.run(Kind::ExpireTransactions(ExpireTransactions { ids: true, waits: None })).unwrap();
        self.run(Kind::ExpireProducers(ExpireProducers {})).unwrap();
    }

    fn remembers<const N: usize>(&self, producers: [ProducerIdentity; N]) -> [bool; N] {
        producers.map(|producer| self.state.producers.contains(producer.producer_id))
    }

    fn used(&self, name: &str) -> usize {
        self.state.usage(Caps::FULL, 0).iter().find(|usage| usage.name == name).unwrap().used
    }
}

#[test]
fn with_nothing_to_evict_only_the_holder_of_the_most_producers_is_refused() {
    for format in [1, 2] {
        let (mut cluster, [a, ..]) = limited(format, |caps| &mut caps.producers, 8);
        assert_eq!((0..20).filter(|_| cluster.producer_for("hog").is_ok()).count(), 8);
        cluster.now_ms = PROTECTED_MS;
        assert_eq!([cluster.producer_for("hog"), cluster.id_for("hog", "x")], [NO_ID; 2]);
        let other = cluster.producer_for("other").unwrap();
        assert_eq!(cluster.append_one(sequenced(a, other, 0, 1)), Ok(0));
        cluster.id_for("other", "x").unwrap();
        assert_eq!(cluster.used("producers"), 10);
    }
}

#[test]
fn a_limit_is_near_before_it_is_reached_and_is_not_reached_while_there_are_leftovers() {
    let (mut cluster, _) = limited(1, |caps| &mut caps.producers, 5);
    let alarms = |cluster: &Cluster, now_ms| {
        let all = cluster.state.usage(cluster.caps.unwrap(), now_ms);
        all.iter().filter(|usage| usage.is_near()).map(|usage| (usage.name, usage.is_reached())).collect::<Vec<_>>()
    };
    let seen = [0; 5].map(|_| cluster.producer_for("hog").map(|_| alarms(&cluster, 0)).unwrap());
    assert_eq!(seen[2..], [vec![], vec![("producers", false)], vec![("producers", true)]]);
    assert_eq!(alarms(&cluster, PROTECTED_MS + 1), [("producers", false)]);
}

#[test]
fn the_next_largest_holder_cannot_use_up_the_reserve_which_has_an_end() {
    let (mut cluster, _) = limited(1, |caps| &mut caps.producers, 16);
    let given = ["first", "second"].map(|user| (0..40).filter(|_| cluster.producer_for(user).is_ok()).count());
    assert_eq!(given, [16, 8]);
    assert_eq!((0..40).filter(|user| cluster.producer_for(&user.to_string()).is_ok()).count(), 8);
}

#[test]
fn only_as_many_producers_go_as_needed_the_longest_idle_first_and_none_that_is_open_or_fresh() {
    let (mut cluster, [a, ..]) = limited(1, |caps| &mut caps.producers, 4);
    let open = cluster.id_for("hog", "open").unwrap();
    let [rewriter, writer, silent] = [0; 3].map(|_| cluster.producer_for("hog").unwrap());
    cluster.now_ms = 1;
    cluster.append_one(sequenced(a, writer, 0, 1)).unwrap();
    cluster.now_ms = PROTECTED_MS;
    cluster.open_on("open", open, &[a]).unwrap();
    cluster.append_one(sequenced(a, rewriter, 0, 1)).unwrap();
    cluster.sweep_at(PROTECTED_MS + 2);
    assert_eq!(cluster.used("producers"), 4);

    cluster.producer_for("hog").unwrap();
    assert_eq!(cluster.remembers([open, rewriter, writer, silent]), [true, true, true, false]);
    cluster.producer_for("hog").unwrap();
    assert_eq!(cluster.remembers([open, rewriter, writer]), [true, true, false]);
    assert_eq!(cluster.producer_for("hog"), NO_ID);
    assert_eq!(cluster.append_one(sequenced(a, rewriter, 0, 1)), Ok(1), "a retry is known again");
}

#[test]
fn pairs_are_refused_to_the_holder_of_the_most_until_a_writer_is_left_over() {
    let (mut cluster, [a, b, c, d, e, ..]) = limited(1, |caps| &mut caps.pairs, 4);
    let [silent, first, second] = [0; 3].map(|_| cluster.producer_for("hog").unwrap());
    let other = cluster.producer_for("other").unwrap();
    let flush = [(a, first), (b, first), (a, second), (b, second), (c, second), (d, other)];
    let outcomes = cluster.append(&flush.map(|(partition, producer)| sequenced(partition, producer, 0, 1)));
    assert_eq!(outcomes, [Ok(0), Ok(0), Ok(1), Ok(1), Err(Code::StorageError), Ok(0)]);
    assert_eq!(cluster.append_one(sequenced(a, second, 1, 1)), Ok(2), "the pairs that it has go on working");

    // The longest idle is in the flush, with a retry, and so is spared.
    cluster.now_ms = PROTECTED_MS + 1;
    let flush = [sequenced(a, first, 0, 1), sequenced(e, first, 0, 1), sequenced(d, other, 1, 1)];
    assert_eq!(cluster.append(&flush), [Ok(0), Ok(0), Ok(1)]);
    assert_eq!(cluster.remembers([silent, first, second, other]), [true, true, false, true]);
    assert_eq!(cluster.used("producer-partitions"), 4);
    cluster.run(Kind::DeleteTopic(DeleteTopic { topic: a.topic.0 })).unwrap();
    assert_eq!(cluster.used("producer-partitions"), 0);
}

#[test]
fn an_evicted_producer_comes_back_at_the_limit_and_a_made_up_one_does_not() {
    let (mut cluster, [a, ..]) = limited(1, |caps| &mut caps.producers, 4);
    let sleeper = cluster.producer_for("other").unwrap();
    cluster.append_one(sequenced(a, sleeper, 0, 1)).unwrap();
    cluster.now_ms = PROTECTED_MS + 1;
    assert_eq!((0..9).filter(|_| cluster.producer_for("hog").is_ok()).count(), 4);
    assert_eq!(cluster.remembers([sleeper]), [false]);
    let made_up = ProducerIdentity { producer_id: 1 << 50, epoch: 0 };
    let flush = [sequenced(a, made_up, 0, 1), sequenced(a, sleeper, 1, 1)];
    assert_eq!(cluster.append(&flush), [Err(Code::StorageError), Ok(1)]);

    // Ids that may have been given out leave some of the reserve to those that are asked for.
    let guessed = [1, 2, 3, 4].map(|producer_id| sequenced(a, ProducerIdentity { producer_id, epoch: 0 }, 0, 1));
    assert_eq!(cluster.append(&guessed).iter().flatten().count(), 2);
    cluster.producer_for("third").unwrap();
}

#[test]
fn a_commit_can_be_repeated_for_a_week_unless_its_id_is_the_longest_unused_and_its_room_is_needed() {
    let (mut cluster, [a, ..]) = limited(1, |caps| &mut caps.transactional_ids, 4);
    let open = cluster.id_for("hog", "open").unwrap();
    cluster.id_for("hog", "oldest").unwrap();
    let job = cluster.id_for("job", "job").unwrap();
    cluster.now_ms = 1;
    cluster.open_on("job", job, &[a]).unwrap();
    cluster.commit_on("job", job).unwrap();
    cluster.now_ms = 2;
    cluster.id_for("hog", "newest").unwrap();
    assert_eq!(cluster.id_for("hog", "more"), NO_ID);

    cluster.sweep_at(6 * DAY_MS);
    assert_eq!(cluster.used("transactional-ids"), 4);
    cluster.open_on("open", open, &[a]).unwrap();
    cluster.id_for("hog", "more").unwrap();
    assert_eq!(cluster.state.transactions().map(|it| &*it.id).collect::<Vec<_>>(), ["open", "job", "newest", "more"]);
    assert_eq!(cluster.commit_on("job", job), Ok(()));
}

#[test]
fn what_went_into_the_reserve_is_evicted_once_there_are_leftovers() {
    let (mut cluster, _) = limited(1, |caps| &mut caps.transactional_ids, 4);
    for (user, id) in [("hog", "a"), ("hog", "b"), ("hog", "c"), ("hog", "d"), ("other", "e"), ("other", "f")] {
        cluster.id_for(user, id).unwrap();
    }
    cluster.sweep_at(PROTECTED_MS);
    assert_eq!(cluster.used("transactional-ids"), 6);
    cluster.sweep_at(PROTECTED_MS + 1);
    assert_eq!(cluster.used("transactional-ids"), 4);
}

#[test]
fn open_partitions_are_refused_to_the_holder_of_the_most_in_both_protocols() {
    let (mut cluster, [a, b, c, d, e, ..]) = limited(1, |caps| &mut caps.open_partitions, 4);
    let [hog, other] = ["hog", "other"].map(|user| cluster.id_for(user, user).unwrap());
    cluster.open_on("hog", hog, &[a, b, c]).unwrap();
    let flush = [(d, hog), (e, hog), (a, hog), (e, other)];
    let flush = flush.map(|(partition, producer)| transactional(sequenced(partition, producer, 0, 1), true));
    assert_eq!(cluster.append(&flush), [Ok(0), Err(Code::StorageError), Ok(0), Ok(0)]);
    assert_eq!(cluster.open_on("hog", hog, &[e]), Err(Code::CoordinatorNotAvailable));
    assert_eq!(cluster.open_on("other", other, &[a]), Ok(()));
    cluster.commit_on("hog", hog).unwrap();
    assert_eq!(cluster.open_on("hog", hog, &[e]), Ok(()));
}

#[test]
fn groups_are_refused_to_the_creator_of_the_most_and_at_format_1_to_the_commonest_name() {
    for (format, names) in [(1, ["job-1", "job-af3", "job-22", "job-9c", "job-5"]), (2, ["v", "w", "x", "y", "z"])] {
        let (mut cluster, [a, b, ..]) = limited(format, |caps| &mut caps.groups, 4);
        let made = names.map(|name| cluster.offset_for("hog", name, a, ""));
        assert_eq!(made, [Ok(()), Ok(()), Ok(()), Ok(()), Err(Code::InvalidCommitOffsetSize)]);
        assert_eq!(cluster.member_for("hog", names[4], "m"), Err(Code::GroupMaxSizeReached));
        assert_eq!([cluster.offset_for("hog", names[0], b, ""), cluster.member_for("hog", names[1], "m")], [Ok(()); 2]);
        assert_eq!(
            [cluster.offset_for("other", "billing", a, ""), cluster.member_for("other", "search", "m")],
            [Ok(()); 2]
        );
    }
}

#[test]
fn topics_and_partitions_are_refused_to_the_creator_of_the_most() {
    let topics = limited(2, |caps| &mut caps.topics, 4).0;
    let partitions = limited(2, |caps| &mut caps.partitions, 8 + 3 * 5).0;
    for mut cluster in [topics, partitions] {
        let mut create = |user: &str, name: &str| {
            let topic = new_topic(name, name.as_bytes()[0].into(), 5, &[]);
            cluster.run(Kind::CreateTopic(topic).held_by(|| Holder::user(user))).map(drop)
        };
        assert_eq!(
            ["w", "x", "y", "z"].map(|name| create("hog", name)),
            [Ok(()), Ok(()), Ok(()), Err(Code::PolicyViolation)]
        );
        assert_eq!(create("other", "z"), Ok(()));
    }
}

#[test]
fn the_holder_of_the_most_offsets_can_only_move_them_and_others_can_add_theirs() {
    let (mut cluster, partitions @ [a, ..]) = limited(2, |caps| &mut caps.offset_bytes, 4 * 192);
    assert_eq!(partitions.iter().filter(|it| cluster.offset_for("hog", "g", **it, "").is_ok()).count(), 4);
    assert_eq!(cluster.offset_for("hog", "g", a, &"m".repeat(500)), Err(Code::InvalidCommitOffsetSize));
    assert_eq!([cluster.offset_for("hog", "g", a, "m"), cluster.offset_for("other", "h", a, "")], [Ok(()); 2]);
}

#[test]
fn the_holder_of_the_most_members_keeps_them_at_work_and_others_can_join() {
    let (mut cluster, _) = limited(2, |caps| &mut caps.member_bytes, 1500);
    assert_eq!((0..9).filter(|id| cluster.member_for("hog", "g", &id.to_string()).is_ok()).count(), 4);
    assert_eq!([cluster.member_for("hog", "g", "0"), cluster.member_for("other", "h", "0")], [Ok(()); 2]);
}

#[test]
fn beside_a_broker_of_format_1_the_largest_holder_stops_short_of_that_brokers_limits() {
    let limits = |cluster: &Cluster| {
        let Caps { producers, pairs, transactional_ids, .. } = Caps::FULL.in_force(&cluster.state);
        [producers, pairs, transactional_ids].map(|cap| cap.limit)
    };
    let mut cluster = Cluster::default();
    cluster.join(&member(1, 1, ""));
    cluster.join(&Member { reader_version: 1, ..member(2, 2, "") });
    assert_eq!(limits(&cluster), [80_000, 800_000, 80_000]);
    cluster.depart(2, false);
    assert_eq!((cluster.state.format(), limits(&cluster)), (1, [1_000_000, 10_000_000, 1_000_000]));
}

#[test]
fn a_client_is_known_by_its_id_unless_its_library_numbered_it() {
    assert_eq!(Holder::client("billing", "10.0.0.1"), Holder::client("billing", "10.0.0.2"));
    assert_ne!(Holder::client("rdkafka", "10.0.0.1"), Holder::client("rdkafka", "10.0.0.2"));
    let started = |uuid| Holder::client(&format!("app-{uuid}"), "10.0.0.1");
    assert_eq!(started("ab0c1f0e-8f5d-4f43-9c1e-0d6f6c2a7b19"), started("5b0c1f0e-77aa-4c01-8d20-4e5f6c2a7b19"));
    assert_ne!(Holder::client("app-1", "10.0.0.1"), Holder::client("app-2", "10.0.0.1"));
    assert_eq!(Holder::client("producer-1", "10.0.0.1"), Holder::client("producer-977", "10.0.0.1"));
    assert_ne!(Holder::client("producer-1", "10.0.0.1"), Holder::client("producer-1", "10.0.0.2"));
    assert_eq!(u32::from(Holder::user("User:alice")), 25512, "stored ids hold this hash");
}

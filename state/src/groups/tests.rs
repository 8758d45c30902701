//! The cluster's limits, which take too long to reach by commands. `crate::tests::groups` has the rest.

use super::decide::{OFFSET_BYTES_MAX, ROSTER_BYTES_MAX};
use super::*;
use crate::proto::{
    Code, CommitOffsets, CreateTopic, Endpoint, GroupMember, GroupOffset, Member, Process, RosterChange, SaveRoster,
};
use crate::{Draft, PartitionId};

fn run(draft: &mut Draft, command: command::Kind) -> Result<(), Code> {
    crate::tests::decide_unaudited(draft, command).into_result().map(drop).map_err(|refusal| refusal.code())
}

/// One broker, a topic of two partitions, and a group "g" with a member "m" and an offset for partition 0.
fn draft() -> Draft {
    let mut draft = Draft::new(&State::default(), 0);
    let process = Some(Process::default());
    let endpoints = vec![Endpoint::default()];
    run(&mut draft, command::Kind::Join(Member { process, endpoints, reader_version: 1, ..Member::default() }))
        .unwrap();
    let topic = CreateTopic { name: "t".into(), uuid: vec![7; 16], partitions: 2, ..CreateTopic::default() };
    run(&mut draft, command::Kind::CreateTopic(topic)).unwrap();
    put(&mut draft, "g", "m").unwrap();
    commit(&mut draft, "g", 0, 1).unwrap();
    draft
}

fn put(draft: &mut Draft, group: &str, member: &str) -> Result<(), Code> {
    let members = vec![GroupMember { id: member.into(), ..GroupMember::default() }];
    let revision = draft.state.group(group).map_or(0, |group| group.revision);
    let save = SaveRoster { coordinator: 0, revision, change: Some(RosterChange { members, ..Default::default() }) };
    run(draft, GroupCommand::of(group, group_command::Kind::SaveRoster(save)))
}

fn commit(draft: &mut Draft, group: &str, index: i32, offset: i64) -> Result<(), Code> {
    let offsets =
        vec![GroupOffset { partition: Some(PartitionId::new(1, index).into()), offset, ..Default::default() }];
    let generation = if group == "g" { 0 } else { -1 };
    let commit = CommitOffsets { member_id: "m".into(), generation, offsets, ..CommitOffsets::default() };
    run(draft, GroupCommand::of(group, group_command::Kind::CommitOffsets(commit)))
}

#[test]
fn a_cluster_full_of_groups_refuses_only_new_ones() {
    let mut draft = draft();
    let vacant = Arc::<Group>::default();
    draft.state.groups.by_id.extend((1..GROUPS_MAX).map(|number| (number.to_string(), Arc::clone(&vacant))));
    assert_eq!(put(&mut draft, "new", "m"), Err(Code::GroupMaxSizeReached));
    assert_eq!(commit(&mut draft, "new", 0, 1), Err(Code::InvalidCommitOffsetSize));
    assert_eq!((put(&mut draft, "g", "n"), commit(&mut draft, "g", 1, 1)), (Ok(()), Ok(())));
}

#[test]
fn a_cluster_full_of_members_and_offsets_keeps_those_that_it_has_at_work() {
    let mut draft = draft();
    (draft.state.groups.roster_bytes, draft.state.groups.offset_bytes) = (ROSTER_BYTES_MAX, OFFSET_BYTES_MAX);
    assert_eq!(put(&mut draft, "g", "n"), Err(Code::GroupMaxSizeReached));
    assert_eq!(commit(&mut draft, "g", 1, 1), Err(Code::InvalidCommitOffsetSize));
    assert_eq!((put(&mut draft, "g", "m"), commit(&mut draft, "g", 0, 2)), (Ok(()), Ok(())));
}

#[test]
fn keys_are_hashed_as_java_hashes_them() {
    let hash = |key: &str| {
        let units: Vec<u16> = key.encode_utf16().collect();
        java_string_hash_partition(units.len(), |index| units[index], u32::MAX)
    };
    // The third is the best-known string whose hash is the least integer.
    assert_eq!(["hello", "😀", "polygenelubricants"].map(hash), [Some(99_162_322), Some(1_772_899), Some(0)]);
}

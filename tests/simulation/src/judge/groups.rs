//! What groups' members were told: who owns each partition, and which offset commits were acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Place, Value};
use crate::run::{Check, Run};

/// A partition, as one group reads it.
type Ownable = (&'static str, Place);

pub(crate) struct Groups {
    run: Arc<Run>,
    /// Orders the beginnings and ends of requests.
    clock: u64,
    /// By generation.
    owners: BTreeMap<Ownable, BTreeMap<i32, String>>,
    /// By the offset that each commits, from 1.
    commits: BTreeMap<i64, Commit>,
    /// The input record that each output record of the workers was made from.
    pub sources: BTreeMap<Value, Value>,
}

struct Commit {
    place: Place,
    began: u64,
    acknowledged: Option<u64>,
    refused: bool,
    /// Another member had been given the partition, in a later generation, before this was sent.
    is_zombie: bool,
}

impl Groups {
    pub fn new(run: &Arc<Run>) -> Self {
        let run = Arc::clone(run);
        Groups { run, clock: 0, owners: BTreeMap::new(), commits: BTreeMap::new(), sources: BTreeMap::new() }
    }

    pub fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    pub fn assigned(&mut self, partition: Ownable, member: &str, generation: i32) {
        let first = self.owners.entry(partition).or_default().entry(generation).or_insert_with(|| member.into());
        let detail = format_args!("{first} and {member} both own {} in generation {generation}", partition.1);
        self.run.demand(first == member, Check::Fencing, detail);
    }

    /// Gives the offset to commit.
    pub fn begin_commit(&mut self, partition: Ownable, member: &str, generation: i32) -> i64 {
        let newest = self.owners.get(&partition).and_then(BTreeMap::last_key_value);
        let is_zombie = newest.is_some_and(|(newest, owner)| *newest > generation && owner != member);
        let offset = self.commits.len() as i64 + 1;
        let began = self.tick();
        self.commits
            .insert(offset, Commit { place: partition.1, began, acknowledged: None, refused: false, is_zombie });
        offset
    }

    pub fn end_commit(&mut self, offset: i64, is_acknowledged: bool) {
        let now = self.tick();
        let Some(commit) = self.commits.get_mut(&offset) else { return };
        (commit.acknowledged, commit.refused) = (is_acknowledged.then_some(now), !is_acknowledged);
        self.run.count(if is_acknowledged { "offsets committed" } else { "offset commits fenced" });
        let detail = format_args!("a former owner committed offset {offset} in {}", commit.place);
        self.run.demand(!(is_acknowledged && commit.is_zombie), Check::Fencing, detail);
    }

    /// A fetch that began at `asked` gave `offset`. A commit with no answer may take effect at any later time.
    pub fn fetched(&self, place: Place, asked: u64, offset: i64) {
        let done = match self.commits.get(&offset) {
            Some(commit) if commit.place == place && !commit.refused => commit.acknowledged.unwrap_or(u64::MAX),
            None if offset == -1 => 0,
            _ => return self.run.fail(Check::Phantom, format_args!("offset {offset} in {place} was never accepted")),
        };
        let replaces = |commit: &Commit| commit.began > done && commit.acknowledged.is_some_and(|at| at < asked);
        if let Some((later, _)) = self.commits.iter().find(|(_, commit)| commit.place == place && replaces(commit)) {
            self.run
                .fail(Check::StaleNo, format_args!("the offset in {place} is {offset}, after {later} was committed"));
        }
    }
}

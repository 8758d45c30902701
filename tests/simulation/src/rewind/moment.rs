//! A partition as it was after one entry, and whether a copy of it holds just that.

use sakia_state::{State, TopicId};
use uuid::Uuid;

use crate::clients::Client;
use crate::clients::consumer::Reader;
use crate::judge::{Place, Policy, Topic};
use crate::run::Check;
use crate::world::{KEPT, World};

#[derive(Clone)]
pub(super) struct Stretch {
    pub place: Place,
    start: i64,
    pub end: i64,
    /// The producer of each open transaction that has joined it, and the offset of its first record if it has one.
    open: Vec<(i64, Option<i64>)>,
}

/// Those of the topics that any run may have.
pub(super) fn stretches(world: &World, state: &State) -> Vec<Stretch> {
    let always_kept = [KEPT, "churn", "input", "output"].map(|name| (name, Policy::Keep));
    let mut all = Vec::new();
    for (name, policy) in always_kept.into_iter().chain(world.plan.further_topics.iter().copied()) {
        let Some(topic) = state.topic_named(name) else { continue };
        for index in 0..topic.partitions {
            let partition = topic.partition(index);
            let (start, end) = partition.and_then(|it| state.log(it)).map_or((0, 0), |it| (it.start().0, it.end().0));
            let open = state.open_transactions().filter_map(|open| {
                Some((open.producer.producer_id, open.partitions.get(&partition?)?.map(|first| first.0)))
            });
            let place = Place { topic: Topic { name, id: Uuid::from_u128(topic.uuid), policy }, index };
            all.push(Stretch { place, start, end, open: open.collect() });
        }
    }
    all
}

impl Stretch {
    /// The part of it that came after an earlier state of its cluster.
    pub fn since(self, earlier: &State) -> Stretch {
        let log = earlier.partition_named(self.place.topic.name, self.place.index).and_then(|it| earlier.log(it));
        Stretch { start: log.map_or(0, |log| log.end().0), ..self }
    }

    /// The copy's bounds are the moment's, but for a marker for each open transaction.
    pub fn check_bounds(&self, world: &World, copy: &State, topic: TopicId) {
        let log = copy.topic(topic).and_then(|it| copy.log(it.partition(self.place.index)?));
        let (start, end) = log.map_or((0, 0), |it| (it.start().0, it.end().0));
        let is_same = start == self.start && (self.end..=self.end + self.open.len() as i64).contains(&end);
        let Stretch { place, start: first, end: last, .. } = self;
        world.run.demand(is_same, Check::Lost, format_args!("{place} had {first}..{last}, its copy {start}..{end}"));
    }

    /// Reads the copy with this topic id. The transactions that were open must be aborted in it.
    pub async fn read(&self, client: &mut Client, uuid: u128) {
        let mut reader = Reader {
            topic_id: Uuid::from_u128(uuid),
            end: self.end,
            undecided: self.open.iter().filter_map(|(producer_id, first)| Some((*producer_id, (*first)?))).collect(),
            ..Reader::new(self.place, self.start, true)
        };
        while reader.position < self.end {
            reader.poll(client, 50).await;
        }
    }
}

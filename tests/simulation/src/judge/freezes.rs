//! What an entry may do to frozen topics. It goes by the facts and the stored bytes, and asks no gate of the product.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use sakia_records::{batches, records};
use sakia_state::proto::{
    Freeze, Frozen, GovernanceFact, ImportFact, Replaced, TieringFact, TopicScope, UndeleteFact, fact, governance_fact,
    import_fact, tiering_fact, undelete_fact,
};
use sakia_state::{Extent, ObjectId, Offset, OffsetRange, PartitionId, Source, State, TopicId};
use sakia_tiering::segment::{page_range, read_page};
use sakia_wal::journal::Entry;

use crate::run::{Check, Run};

/// Gives an object of the store.
pub(super) type Objects<'a> = &'a dyn Fn(ObjectId) -> Option<Bytes>;

pub(super) fn covers(scope: &TopicScope, topic: &str) -> bool {
    topic.strip_prefix(&scope.name).is_some_and(|rest| scope.is_prefix || rest.is_empty())
}

pub(crate) fn is_frozen(state: &State, topic: &str) -> bool {
    state.freezes().any(|freeze| covers(freeze.scope(), topic))
}

/// One entry, and the states on both sides of it.
#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub entry: &'a Entry,
    pub before: &'a State,
    pub after: &'a State,
}

impl<'a> Change<'a> {
    pub fn facts(self) -> impl Iterator<Item = &'a fact::Kind> {
        self.entry.body.facts.iter().filter_map(|fact| fact.kind.as_ref())
    }

    pub fn name_of(self, topic: TopicId) -> &'a str {
        self.before.topic(topic).or(self.after.topic(topic)).map_or("", |topic| &topic.name)
    }
}

pub(super) fn check_entry(run: &Run, change: Change<'_>, objects: Objects<'_>) {
    let Change { entry, before, after } = change;
    let slot = entry.body.slot;
    let mut standing: Vec<&Freeze> = before.freezes().collect();
    // Those that no fact of the entry has found unfrozen.
    let mut throughout: BTreeSet<TopicId> =
        before.logs().map(|(it, _)| it.topic).filter(|it| is_frozen(before, change.name_of(*it))).collect();
    let mut markers = BTreeMap::<PartitionId, i64>::new();
    for fact in change.facts() {
        let holds = |topic| standing.iter().any(|freeze| covers(freeze.scope(), change.name_of(topic)));
        let forbid = |topic, what: &str| {
            let detail = format_args!("entry {slot} {what} {}, which is frozen", change.name_of(topic));
            run.demand(!holds(topic), Check::Frozen, detail);
        };
        let mut mark = |partition: PartitionId| {
            *markers.entry(partition).or_default() += 1;
            if holds(partition.topic) {
                run.count("markers under a freeze");
            }
        };
        match fact {
            fact::Kind::Appended(it) => it.runs.iter().for_each(|it| forbid(TopicId(it.topic), "appends to")),
            fact::Kind::Trimmed(trim) => forbid(PartitionId::from(trim.partition).topic, "trims"),
            fact::Kind::TopicDeleted(deleted) => forbid(TopicId(deleted.topic), "deletes"),
            fact::Kind::TransactionEnded(ended) => ended.markers.iter().for_each(|it| mark(it.partition.into())),
            fact::Kind::Undelete(UndeleteFact { kind: Some(undelete_fact::Kind::Finished(topic)) }) => {
                forbid(TopicId(*topic), "brings back");
            }
            fact::Kind::Imported(ImportFact { kind: Some(import_fact::Kind::Part(part)) }) => {
                match part.extent.map(Extent::try_from) {
                    Some(Ok(Extent { source: Source::Marker(_), .. })) => mark(part.partition.into()),
                    _ => forbid(PartitionId::from(part.partition).topic, "imports into"),
                }
            }
            fact::Kind::Tiering(TieringFact { kind: Some(tiering_fact::Kind::Replaced(replaced)) })
                if holds(PartitionId::from(replaced.partition).topic) =>
            {
                check_replaced(run, change, replaced, objects);
            }
            fact::Kind::Governance(GovernanceFact { kind: Some(governance_fact::Kind::Frozen(freeze)) }) => {
                let first = standing.extract_if(.., |it| it.scope == freeze.scope).next().map_or(slot, |it| it.slot);
                run.demand(freeze.slot == first, Check::Frozen, format_args!("{freeze:?} holds from entry {first}"));
                run.count(if freeze.scope().is_prefix { "freezes of a prefix" } else { "freezes of a topic" });
                standing.push(freeze);
            }
            fact::Kind::Governance(GovernanceFact { kind: Some(governance_fact::Kind::Cleared(cleared)) }) => {
                standing.retain(|it| it.scope != cleared.scope);
                throughout.retain(|topic| standing.iter().any(|it| covers(it.scope(), change.name_of(*topic))));
            }
            _ => {}
        }
    }
    let is_same = after.freezes().count() == standing.len() && after.freezes().all(|it| standing.contains(&it));
    run.demand(is_same, Check::Frozen, format_args!("after entry {slot} the freezes are not {standing:?}"));
    // This holds for kinds of fact that are not named above, too.
    for (partition, log) in before.logs().filter(|(partition, _)| throughout.contains(&partition.topic)) {
        let wanted = (log.start(), log.end() + markers.get(&partition).copied().unwrap_or(0));
        let found = after.log(partition).map(|log| (log.start(), log.end()));
        run.demand(found == Some(wanted), Check::Frozen, format_args!("entry {slot} makes {partition:?} {found:?}"));
    }
    count_held_up(run, change);
}

fn count_held_up(run: &Run, Change { entry, after, .. }: Change<'_>) {
    if after.freezes().next().is_none() {
        return;
    }
    let is_dying = after.queues(super::SHARE_GROUP).any(|(_, queue)| queue.dying().next().is_some());
    let cases = [
        (entry.is_takeover(), "takeovers under a freeze"),
        (after.imports().any(|(topic, _)| is_frozen(after, &topic.name)), "entries with an import frozen"),
        (after.undeletes().any(|it| is_frozen(after, it.name())), "entries with an undelete frozen"),
        (is_dying && is_frozen(after, "dead"), "entries with dead letters frozen"),
    ];
    cases.into_iter().filter(|(holds, _)| *holds).for_each(|(_, what)| run.count(what));
}

/// Tiering goes on under a freeze, and its output must have a record at every offset where its input had one.
fn check_replaced(run: &Run, Change { before, after, .. }: Change<'_>, replaced: &Replaced, objects: Objects<'_>) {
    let partition = replaced.partition.into();
    let Some((old, new)) = before.log(partition).zip(after.log(partition)) else { return };
    let input = old.extents_in(OffsetRange::new(replaced.base_offset, replaced.end_offset));
    let input = occupied(input.map(|extent| Extent::clone(extent)).collect(), new.start(), objects);
    let output = occupied(replaced.output.into_iter().flat_map(Extent::try_from).collect(), new.start(), objects);
    let detail = format_args!("entry {} turns {input:?} of frozen {partition:?} into {output:?}", after.slot());
    run.demand(input.is_some() && input == output, Check::Frozen, detail);
    let is_compacted = after.topic_of(partition).is_some_and(|topic| topic.settings.compact);
    run.count(if is_compacted { "compacted logs tiered under a freeze" } else { "logs tiered under a freeze" });
}

/// The offsets from `start` on at which these extents have a record or a marker. `None` if one cannot be read.
fn occupied(mut extents: Vec<Extent>, start: Offset, objects: Objects<'_>) -> Option<BTreeSet<i64>> {
    let mut offsets = BTreeSet::new();
    while let Some(extent) = extents.pop() {
        match &extent.source {
            Source::Wal(_) | Source::Marker(_) => offsets.extend(extent.offsets.base.0..extent.offsets.end.0),
            Source::Page(page) => {
                let range = page_range(page);
                let listed = objects(page.object())?.slice(range.start as usize..range.end as usize);
                extents.extend(read_page(&extent, &listed).ok()?.into_iter().map(|it| Extent::clone(&it)));
            }
            Source::Section(section) => {
                let bytes = objects(section.object())?.slice(section.position as usize..);
                for batch in batches(&bytes[..section.batches_length as usize]) {
                    for record in records(batch.ok()?.1, usize::MAX >> 1) {
                        offsets.insert(record.ok()?.offset);
                    }
                }
            }
        }
    }
    Some(offsets.split_off(&start.0))
}

/// A new freeze names every topic that it covers, and in its own entry only markers follow the ends that it gives.
pub(crate) fn check_ends(run: &Run, frozen: &Frozen, scope: &TopicScope, before: &State, after: &State) {
    for topic in before.topics().filter(|topic| covers(scope, &topic.name) && after.topic(topic.id).is_some()) {
        let ends = frozen.topics.iter().find(|it| it.topic == topic.id.0).map_or(&[][..], |it| &it.ends);
        for index in 0..topic.partitions {
            let log = topic.partition(index).and_then(|partition| after.log(partition));
            let is_sound = ends.get(index as usize).is_some_and(|&end| {
                let mut later = log.into_iter().flat_map(|log| log.extents_from(Offset(end)));
                end <= log.map_or(0, |log| log.end().0) && later.all(|it| matches!(it.source, Source::Marker(_)))
            });
            run.demand(is_sound, Check::Frozen, format_args!("a freeze ends {} at {ends:?}", topic.name));
            run.count("ends of a freeze checked");
        }
    }
}

/// A restored copy or a fork has the freezes and the policy of its moment, and none of its proposals.
pub(crate) fn check_inherited(run: &Run, moment: &State, copy: &State) {
    run.demand(copy.freezes().eq(moment.freezes()), Check::Frozen, format_args!("a copy has other freezes"));
    let is_sound = copy.policy() == moment.policy() && copy.proposals().next().is_none();
    run.demand(is_sound, Check::Unapproved, format_args!("a copy has another policy, or a proposal"));
    if moment.freezes().next().is_some() {
        run.count("copies of a frozen cluster");
    }
}

//! Taking, defining and deleting cuts.

use std::collections::{BTreeMap, BTreeSet};

use sakia_kernels::cut::{CutSize, CutSizeFacts, cut_expired, cut_target_count_decision};

use super::{CUTS_MAX, DEFINITIONS_MAX, PARTITIONS_MAX, check_name};
use crate::draft::{DONE, Decide, Decision, Halt};
use crate::loss::Loss;
use crate::pins::WANTED_PINS_MAX;
use crate::proto::cut_fact::Kind;
use crate::proto::{
    Code, Cut, CutCommand, CutDefinition, CutFact, CutName, CutOpen, CutTopic, Refusal, command, cut_command, fact,
    outcome,
};
use crate::{Draft, PartitionId, State, Topic};

const EVERY_MS_MIN: i64 = 1000;

impl From<cut_command::Kind> for command::Kind {
    fn from(kind: cut_command::Kind) -> Self {
        Self::Cut(CutCommand { kind: Some(kind) })
    }
}

fn full(what: &str, limit: usize) -> Halt {
    Refusal::new(Code::PolicyViolation, format!("a cluster has at most {limit} {what}; see: sakia cut list")).into()
}

impl Cut {
    /// Records that have expired are no reason for a new cut, which would push out one that has them.
    fn repeats(&self, last: &Cut) -> bool {
        fn place(topic: &CutTopic) -> (u64, &[i64], &[CutOpen]) {
            (topic.topic, &topic.ends, &topic.open)
        }
        self.changes == last.changes && self.topics.iter().map(place).eq(last.topics.iter().map(place))
    }
}

impl CutDefinition {
    fn check(&self, state: &State) -> Result<(), Refusal> {
        check_name(&self.name)?;
        match self.topics.iter().find(|name| state.topic_named(name).is_none()) {
            Some(name) => Err(Refusal::new(Code::InvalidRequest, format!("there is no topic {name:?}"))),
            None => Ok(()),
        }
    }
}

impl State {
    /// This state as a cut, short of its epoch and its time. Chosen topics that do not exist are left out.
    pub fn as_cut(&self, wanted: &CutDefinition) -> Cut {
        let mut open: BTreeMap<PartitionId, Vec<(i64, i64)>> = BTreeMap::new();
        for transaction in self.open_transactions() {
            for (partition, first) in &transaction.partitions {
                open.entry(*partition).or_default().extend(first.map(|it| (transaction.producer.producer_id, it.0)));
            }
        }
        let mut mark = |topic: &Topic| {
            let mut marked = CutTopic { topic: topic.id.0, name: topic.name.to_string(), ..CutTopic::default() };
            for index in 0..topic.partitions {
                let partition = PartitionId { topic: topic.id, index };
                marked.starts.push(self.log(partition).map_or(0, |log| log.start().0));
                marked.ends.push(self.log(partition).map_or(0, |log| log.end().0));
                let imported = self.imported_tail(partition).open.into_iter();
                let imported = imported.map(|it| (it.producer.unwrap_or_default().producer_id, it.first_offset));
                for (producer_id, first_offset) in open.remove(&partition).into_iter().flatten().chain(imported) {
                    marked.open.push(CutOpen { partition: index, producer_id, first_offset });
                }
            }
            marked
        };
        let mut cut = Cut { name: wanted.name.clone(), slot: self.slot.0, pin: wanted.pin, ..Cut::default() };
        if wanted.topics.is_empty() {
            let commits = self.groups().map(|(id, group)| {
                self.queues(id)
                    .map(|(_, queue)| queue.totals.deliveries)
                    .fold(group.offsets.commits(), u64::wrapping_add)
            });
            cut.changes = commits.fold(self.audit.last_sequence(), u64::wrapping_add);
            cut.has_all_topics = true;
            cut.topics = self.topics().map(mark).collect();
        } else {
            let names: BTreeSet<&String> = wanted.topics.iter().collect();
            cut.topics = names.into_iter().filter_map(|name| self.topic_named(name)).map(&mut mark).collect();
        }
        cut
    }

    /// The cuts that a definition counts. So it never lets go of one that was taken by hand, and one that has lost its
    /// `--pin` lets go of no backup (R17).
    fn cuts_by(&self, definition: &CutDefinition) -> Vec<&Cut> {
        let cuts = self.cuts_named(&CutName { name: definition.name.clone(), epoch: 0 });
        cuts.filter(|cut| cut.is_periodic && cut.pin == definition.pin).collect()
    }

    /// The oldest of those, which it lets go once there are `more`.
    fn expired_cuts(&self, name: &str, more: usize) -> Vec<&Cut> {
        let Some(definition) = self.cuts.definitions.get(name) else { return Vec::new() };
        let cuts = self.cuts_by(definition);
        let count = cuts.len() + more;
        let is_expired = |(index, _): &(usize, &Cut)| cut_expired(*index, count, definition.keep as usize);
        cuts.into_iter().enumerate().filter(is_expired).map(|(_, cut)| cut).collect()
    }
}

fn name_of(cut: &Cut) -> CutName {
    CutName { name: cut.name.clone(), epoch: cut.epoch }
}

impl Draft {
    fn record_cut(&mut self, kind: Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Cut(CutFact { kind: Some(kind) }))
    }

    fn delete_cuts(&mut self, names: Vec<CutName>) -> Decision {
        names.into_iter().try_for_each(|name| self.record_cut(Kind::Deleted(name)))?;
        DONE
    }

    /// It refuses before it records anything.
    fn take_cut(&mut self, cut: Cut) -> Decision {
        let state = &self.state;
        let expired = state.expired_cuts(&cut.name, cut.is_periodic.into());
        let partitions = |cuts: &mut dyn Iterator<Item = &Cut>| cuts.map(Cut::partitions).sum::<usize>();
        match cut_target_count_decision(CutSizeFacts {
            partitions: cut.partitions(),
            other_partitions: partitions(&mut state.cuts()) - partitions(&mut expired.iter().copied()),
            partitions_max: PARTITIONS_MAX,
            other_cuts: state.cuts.taken.len() - expired.len(),
            cuts_max: CUTS_MAX,
        }) {
            CutSize::Fits => {}
            CutSize::TooManyCuts => return Err(full("cuts", CUTS_MAX)),
            CutSize::TooManyPartitions => return Err(full("partitions in all its cuts together", PARTITIONS_MAX)),
        }
        if cut.pin {
            state.check_room_for_pin(expired.iter().filter(|cut| cut.pin).count())?;
        }
        let epoch = state.cuts.last_epoch(&cut.name).saturating_add(1);
        let cut = Cut { epoch, time_ms: state.time_ms, ..cut };
        let name = name_of(&cut);
        let expired = expired.into_iter().map(name_of).collect();
        self.record_cut(Kind::Taken(cut))?;
        self.delete_cuts(expired)?;
        Ok(outcome::Kind::Cut(name))
    }

    fn define_cut(&mut self, definition: &CutDefinition) -> Decision {
        let definitions = &self.state.cuts.definitions;
        let present = definitions.get(&definition.name);
        let invalid = |reason: String| Err(Refusal::new(Code::InvalidRequest, reason).into());
        let keep_max = if definition.pin { WANTED_PINS_MAX } else { CUTS_MAX };
        match definition.every_ms {
            0 if present.is_none() => return invalid("there is no such definition; see: sakia cut list".into()),
            0 => {}
            ..EVERY_MS_MIN => return invalid("cuts are taken a second apart or more".into()),
            _ if !(1..=keep_max).contains(&(definition.keep as usize)) => {
                return invalid(format!("a definition keeps from 1 to {keep_max} such cuts"));
            }
            _ if present.is_none() && definitions.len() >= DEFINITIONS_MAX => {
                return Err(full("definitions of cuts", DEFINITIONS_MAX));
            }
            _ => definition.check(&self.state)?,
        }
        // More frequent cuts, or those of other topics, push the pinned ones out as surely as a lower count does.
        let keeps_all = present.is_some_and(|it| {
            (it.pin, &it.topics) == (definition.pin, &definition.topics)
                && it.keep <= definition.keep
                && it.every_ms <= definition.every_ms
        });
        let is_new = present.is_none_or(|present| **present != *definition);
        if definition.every_ms > 0 && definition.pin && !keeps_all && !self.state.cuts_by(definition).is_empty() {
            self.spend_permit(Loss::Cuts(&CutName { name: definition.name.clone(), epoch: 0 }))?;
        }
        if is_new {
            self.record_cut(Kind::Defined(definition.clone()))?;
        }
        self.delete_cuts(self.state.expired_cuts(&definition.name, 0).into_iter().map(name_of).collect())
    }

    fn delete_cut(&mut self, name: &CutName) -> Decision {
        let cuts: Vec<CutName> = self.state.cuts_named(name).map(name_of).collect();
        self.spend_permit(Loss::Cuts(name))?;
        if name.epoch == 0 && self.state.cuts.definitions.contains_key(&name.name) {
            self.record_cut(Kind::Defined(CutDefinition { name: name.name.clone(), ..CutDefinition::default() }))?;
        } else if cuts.is_empty() {
            return Err(name.unknown().into());
        }
        self.delete_cuts(cuts)
    }

    /// A definition whose cut is refused holds up no other. The refusal is the outcome once those have theirs.
    fn take_due_cuts(&mut self) -> Decision {
        let mut refusal = None;
        let mut has_taken = false;
        for definition in self.state.cuts.definitions.clone().values() {
            let last = self.state.cuts_by(definition).pop();
            if last.is_some_and(|last| self.state.time_ms < last.time_ms.saturating_add(definition.every_ms)) {
                continue;
            }
            let cut = Cut { is_periodic: true, ..self.base().as_cut(definition) };
            // Cuts of nothing must not push out those that could bring a deleted topic back.
            let is_void = cut.topics.is_empty() && (last.is_some() || !cut.has_all_topics);
            if is_void || last.is_some_and(|last| cut.repeats(last)) {
                continue;
            }
            match self.take_cut(cut) {
                Err(Halt::Refused(refused)) => refusal = Some(refused),
                taken => has_taken |= taken.map(|_| true)?,
            }
        }
        refusal.filter(|_| !has_taken).map_or(DONE, |refusal| Err(refusal.into()))
    }
}

impl Decide for CutCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool = |command| !matches!(command.kind, Some(cut_command::Kind::TakeDue(_)));

    /// A cut is of the state before its own entry, as only whole entries can be restored.
    fn decide(&self, draft: &mut Draft) -> Decision {
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            cut_command::Kind::Take(wanted) => {
                wanted.check(draft.base())?;
                draft.take_cut(draft.base().as_cut(wanted))
            }
            cut_command::Kind::Define(definition) => draft.define_cut(definition),
            cut_command::Kind::Delete(name) => draft.delete_cut(name),
            cut_command::Kind::TakeDue(_) => draft.take_due_cuts(),
        }
    }
}

//! Lending and taking back, dead letters, and setting or deleting start offsets.

use sakia_kernels::share::{OffsetMutation, OffsetMutationFacts, ShareEvent, share_offset_mutation_decision};

use super::{Lending, SHARE_PROTOCOL_TYPE};
use crate::draft::{DONE, Decide, Decision, Halt};
use crate::groups::{not_empty, not_found};
use crate::limits::{Growth, Holder};
use crate::proto::group_header::Kind as GroupKind;
use crate::proto::{
    Append, Code, DeadLetters, DeleteShareStarts, Exchange, GroupHeader, Refusal, RosterChange, ShareCommand,
    ShareFact, ShareOutcome, ShareStarts, fact, group_fact, outcome, share_command, share_fact,
};
use crate::settings::ShareSettings;
use crate::topics::unknown_topic;
use crate::{Draft, OffsetRange, PartitionId, State, Topic, TopicId};

impl State {
    /// The topic that takes a group's dead letters, or else why none does. The reason names nothing.
    pub fn dead_letter_topic(&self, settings: &ShareSettings) -> Result<&Topic, &'static str> {
        let name = settings.dead_letter_topic.as_ref();
        match name.and_then(|name| self.topic_named(name)).ok_or("does not exist")? {
            topic if topic.settings.compact => Err("is compacted"),
            topic if topic.settings.scheduled => Err("is scheduled"),
            topic if topic.settings.key_subject.or(topic.settings.value_subject).is_some() => Err("checks schemas"),
            topic if self.check_takes_records(topic.id).is_err() => Err("takes no writes"),
            topic => Ok(topic),
        }
    }

    /// `lowest_start` is `None` for a deletion.
    fn check_mutation(&self, id: &str, lowest_start: Option<i64>) -> Result<(), Refusal> {
        let group = self.group(id);
        match share_offset_mutation_decision(OffsetMutationFacts {
            is_share_group: group.map(|group| group.is_share()),
            members: group.map_or(0, |group| group.roster.len()),
            lowest_start,
        }) {
            OffsetMutation::Admit if self.queues(id).any(|(_, queue)| queue.dying().next().is_some()) => {
                let reason = "the group's dead letters are not all written; if that lasts, run: sakia fleet doctor";
                Err(Refusal::new(Code::CoordinatorLoadInProgress, reason))
            }
            OffsetMutation::Admit => Ok(()),
            OffsetMutation::NotFound => self.check_group_kind(id, true).and(Err(not_found())),
            OffsetMutation::NotEmpty => Err(not_empty()),
            OffsetMutation::NegativeOffset => Err(Refusal::new(Code::InvalidRequest, "a start offset is negative")),
        }
    }
}

impl Draft {
    fn record_share(&mut self, id: &str, kind: share_fact::Kind) -> Result<(), Halt> {
        self.record(fact::Kind::Share(ShareFact { group_id: id.into(), kind: Some(kind) }))
    }

    /// Acts on a queue and records what changes. Gives `None` if the group has not begun the partition.
    fn with_queue<T>(
        &mut self,
        (id, settings): (&str, &ShareSettings),
        partition: PartitionId,
        act: impl FnOnce(&mut Lending<'_>) -> T,
    ) -> Result<Option<T>, Halt> {
        let Some(mut lending) = self.state.lending(id, settings, partition, self.now, &self.caps) else {
            return Ok(None);
        };
        let result = act(&mut lending);
        if let Some(change) = lending.into_change() {
            self.record_share(id, share_fact::Kind::Changed(change))?;
        }
        Ok(Some(result))
    }

    fn exchange(&mut self, id: &str, exchange: &Exchange) -> Decision {
        let Exchange { member, session, .. } = *exchange;
        let group = (id, &self.state.share_settings(id));
        let mut outcome = ShareOutcome::default();
        for it in &exchange.acknowledged {
            let result = self.with_queue(group, it.partition.into(), |queue| queue.acknowledge(member, &it.ranges))?;
            outcome.acknowledged.push(result.unwrap_or_else(|| Err(unknown_topic())).err().unwrap_or_default());
        }
        for loan in &exchange.undone {
            let undo = ShareEvent::Undo { member, delivery: loan.delivery as u16 };
            let offsets = OffsetRange::new(loan.base, loan.end);
            self.with_queue(group, loan.partition.into(), |queue| queue.happen_in(offsets, undo))?;
        }
        if exchange.ends_session {
            for partition in self.state.queues(id).map(|(partition, _)| partition).collect::<Vec<_>>() {
                self.with_queue(group, partition, |queue| queue.release(member, session))?;
            }
        }
        let mut left = if self.now.cluster_ms <= exchange.lend_by_ms { exchange.records_max } else { 0 };
        for offer in &exchange.offers {
            let lend = |queue: &mut Lending<'_>| queue.lend(offer, exchange, left, &mut outcome.loans);
            left = self.with_queue(group, offer.partition.into(), lend)?.unwrap_or(left);
        }
        Ok(outcome::Kind::Share(outcome))
    }

    /// Creates the group if it is missing.
    fn start(&mut self, id: &str, asker: Holder, mut starts: ShareStarts) -> Decision {
        self.state.check_group_kind(id, true)?;
        if self.state.group(id).is_none() {
            self.state.admit_roster(id, asker, Growth::Newcomer, self.caps)?;
            let protocol_type = SHARE_PROTOCOL_TYPE.into();
            let header = Some(GroupHeader { kind: GroupKind::Share.into(), protocol_type, ..GroupHeader::default() });
            let change = RosterChange { header, ..RosterChange::default() };
            self.record_or_create_group(id, asker, group_fact::Kind::RosterChanged(change))?;
        }
        let state = &self.state;
        starts.starts.retain(|start| state.topic_of(start.partition.into()).is_some());
        let new = starts.starts.iter().filter(|start| state.queue(id, start.partition.into()).is_none()).count();
        let holder = state.group(id).map_or(asker, |group| group.holder(id));
        if !self.caps.share_records.admits(&state.shares.tally, holder, new, Growth::Newcomer) {
            return Err(self.caps.share_records.refusal(Code::GroupMaxSizeReached).into());
        }
        if !starts.starts.is_empty() {
            self.record_share(id, share_fact::Kind::Started(starts))?;
        }
        DONE
    }

    /// Gives a group its queue in a topic that has been undeleted, unless its id is another kind of group's by now.
    pub(crate) fn bring_queue_back(&mut self, queue: &ShareFact) -> Result<(), Halt> {
        if self.state.check_group_kind(&queue.group_id, true).is_ok() {
            self.start(&queue.group_id, Holder::default(), ShareStarts::default())?;
            self.record(fact::Kind::Share(queue.clone()))?;
        }
        Ok(())
    }

    /// The records are finished and their letters appended in one entry, or neither.
    pub(crate) fn append_dead_letters(&mut self, append: &Append, letters: &DeadLetters) -> Decision {
        let DeadLetters { group_id: id, partition, runs } = letters;
        let settings = self.state.share_settings(id);
        let topic = self.state.dead_letter_topic(&settings).map(|topic| topic.id.0);
        let archived = self.with_queue((id, &settings), (*partition).into(), |queue| {
            runs.iter().all(|run| queue.happen_in(run.offsets(), ShareEvent::Archive))
        })?;
        let appended = Append { dead_letters: None, ..append.clone() }.decide(self)?;
        let is_whole = matches!(&appended, outcome::Kind::Appended(it) if it.batches.iter().all(|it| it.code == 0));
        match archived == Some(true) && is_whole && append.batches.iter().all(|batch| Ok(batch.topic) == topic) {
            true => Ok(appended),
            false => Err(Refusal::new(Code::InvalidRecordState, "the records or their topic have changed").into()),
        }
    }
}

impl Decide for ShareCommand {
    const IS_ADMINISTRATIVE: fn(&Self) -> bool =
        |command| matches!(command.kind, Some(share_command::Kind::Reset(_) | share_command::Kind::Delete(_)));

    fn decide(&self, draft: &mut Draft) -> Decision {
        use share_command::Kind;
        let id = self.group_id.as_str();
        match self.kind.as_ref().ok_or_else(Refusal::unsupported)? {
            Kind::Exchange(exchange) => draft.exchange(id, exchange),
            Kind::Begin(ShareStarts { starts }) => {
                let new = starts.iter().filter(|start| draft.state.queue(id, start.partition.into()).is_none());
                let starts = ShareStarts { starts: new.copied().collect() };
                draft.start(id, self.holder.into(), starts)
            }
            Kind::Reset(starts) => {
                draft.state.check_mutation(id, Some(starts.starts.iter().map(|it| it.offset).min().unwrap_or(0)))?;
                draft.start(id, self.holder.into(), starts.clone())
            }
            Kind::Delete(DeleteShareStarts { topics }) => {
                draft.state.check_mutation(id, None)?;
                let has = |topic: &u64| draft.state.shares.of_topic(id, TopicId(*topic)).next().is_some();
                let topics: Vec<u64> = topics.iter().copied().filter(has).collect();
                if !topics.is_empty() {
                    draft.record_share(id, share_fact::Kind::Deleted(DeleteShareStarts { topics }))?;
                }
                DONE
            }
        }
    }
}

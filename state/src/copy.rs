//! What a cluster's state becomes in a copy of the cluster.

use crate::format::{Format, Needs};
use crate::proto::{ClusterConfigured, DeleteTopic, ReaderRaised, Trim, Undelete, each_record, fact};
use crate::subject::{Apply, Restore};
use crate::{ApplyError, Draft, Founding, State, Topic};

const FORK_NEEDS: Needs = Needs { format: 2, what: "a fork" };

impl State {
    /// The state after one more entry, which aborts every open transaction and deletes the topics not kept.
    pub fn without_open_work(&self, keep: impl Fn(&Topic) -> bool) -> Result<State, ApplyError> {
        let mut draft = Draft::new(self, self.time_ms);
        draft.abort_open(|_| true)?;
        self.imports().try_for_each(|(topic, _)| draft.abort_imported(topic.id))?;
        let left_out = self.topics().filter(|topic| !keep(topic)).map(|topic| topic.id);
        for topic in left_out.chain(self.undeletes().map(Undelete::topic_id)) {
            draft.record_in_copy(fact::Kind::TopicDeleted(DeleteTopic { topic: topic.0 }))?;
        }
        Ok(draft.finish().0)
    }

    /// The state after one more entry, which moves logs' starts forward.
    pub fn trimmed(&self, trims: impl IntoIterator<Item = Trim>) -> Result<State, ApplyError> {
        let mut draft = Draft::new(self, self.time_ms);
        trims.into_iter().try_for_each(|trim| draft.record_in_copy(fact::Kind::Trimmed(trim)))?;
        Ok(draft.finish().0)
    }

    /// A state [without open work](State::without_open_work) as that of a new cluster: no process of this one is left
    /// in it. Unless it shares this one's logs, no object is either, and its logs must list their own aborted transactions.
    pub fn refounded(&self, founding: Founding) -> Result<State, ApplyError> {
        let mut copy = State::default();
        for kind in self.records().filter_map(|record| record.kind) {
            each_record!(kind, |record| record.in_copy(self, &founding).map_or(Ok(()), |it| it.restore(&mut copy)))?;
        }
        // A salvage finds its topics and logs in segments, and may have no state to tell it their format.
        let topics_need = founding.topics.iter().flat_map(|topic| [topic.needs(), topic.values_need()]);
        let logs_need = founding.logs.iter().map(Format::needs);
        let settings = founding.settings.filter(|settings| settings != copy.cluster_overrides());
        let settings =
            settings.map(|settings| ClusterConfigured { settings, ..ClusterConfigured::clone(&copy.settings.cluster) });
        let settings_need = settings.clone().map(|settings| fact::Kind::ClusterConfigured(settings).needs());
        let needs = topics_need
            .chain(logs_need)
            .chain(settings_need)
            .chain(founding.shares_logs.then_some(FORK_NEEDS))
            .fold(Needs::FIRST, Needs::max);
        if needs.format > copy.format() {
            ReaderRaised { reader_version: needs.format }.apply(&mut copy)?;
        }
        settings.into_iter().try_for_each(|settings| settings.restore(&mut copy))?;
        founding.topics.into_iter().try_for_each(|topic| topic.restore(&mut copy))?;
        founding.logs.into_iter().try_for_each(|log| log.restore(&mut copy))?;
        if founding.shares_logs {
            copy.logs = self.logs.clone();
            copy.logs.objects.raise_fence(founding.slot.0);
        }
        copy.fit_queues_to_logs();
        copy.new_grace().restore(&mut copy)?;
        copy.skip_schema_ids();
        Ok(copy)
    }
}

//! Which topics can come back, and which earlier topic a request means.

use sakia_archive::{ArchiveError, AtCut, Moment};
use sakia_protocol::rewind::{DeletedTopic, RewindRequest};
use sakia_state::proto::{TopicRecord, Undelete};
use sakia_state::{Slot, State, TOPIC_DELETE_ACTION};

use crate::cuts::kept_until_ms;
use crate::rewinder::Rewinder;

impl Rewinder {
    /// Newest first.
    pub(crate) async fn deleted_topics(&self, state: &State) -> Result<Vec<DeletedTopic>, ArchiveError> {
        let journal = self.node.journal();
        let events = journal.audit_after(state.audit(), journal.read_floor().await?.checkpoint).await?;
        let deletions = events.into_iter().filter(|event| event.action == TOPIC_DELETE_ACTION);
        let deleted = deletions.map(|event| DeletedTopic {
            name: event.resource,
            entry: event.slot,
            deleted_ms: event.time_ms,
            until_ms: kept_until_ms(state, self.node.now(), event.time_ms),
            principal: event.actor.unwrap_or_default().principal,
        });
        Ok(deleted.collect())
    }

    /// What begins to bring the topic back as `name`. The entry of one of its `deletions` means the topic that it deleted.
    pub(crate) async fn plan_undelete(
        &self,
        request: &RewindRequest,
        deletions: &[DeletedTopic],
        name: &str,
    ) -> Result<Undelete, ArchiveError> {
        let _turn = self.looking_back.lock().await;
        let source_name = request.name.clone();
        let absent = |when: &str| ArchiveError::Refused(format!("there was no topic {source_name:?} {when}"));
        let mut undelete = Undelete { source_name: source_name.clone(), ..Undelete::default() };
        let moment = request.at_ms.map(Moment::TimeMs).or(request.at_entry.map(Moment::Entry));
        let view = if let Some(reference) = &request.at_cut {
            let AtCut { cut, view, pin } = self.archive.at_cut(reference).await?;
            cut.topics.iter().find(|topic| topic.name == source_name).ok_or_else(|| absent("in that cut"))?;
            undelete.cut_pin = pin.map(|pin| pin.name).unwrap_or_default();
            view
        } else if let Some(deleted) = deletions.iter().find(|it| moment.is_none_or(|at| at == Moment::Entry(it.entry)))
        {
            undelete.until_deletion = true;
            self.archive.before_deletion(Slot(deleted.entry.saturating_sub(1)), &source_name).await?
        } else {
            let remedy = "deleted within the history; see `sakia topic list --deleted`, or give --at or --at-cut";
            self.archive.view_at(moment.ok_or_else(|| absent(remedy))?).await?
        };
        let topic = view.state.topic_named(&source_name).ok_or_else(|| absent("at that moment"))?;
        // As for a new topic, a clear top bit keeps Kafka's tools from taking the id for a flag.
        let uuid = (self.node.host().random_u128() >> 1).to_be_bytes().to_vec();
        Ok(Undelete {
            slot: view.state.slot().0 - u64::from(undelete.until_deletion),
            bytes: view.state.stored_bytes(topic.id),
            topic: Some(TopicRecord { name: name.into(), uuid, ..topic.record() }),
            ..undelete
        })
    }
}

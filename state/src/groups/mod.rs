use crate::draft::Decision;
use crate::proto::{GroupCommand, GroupFact, GroupRecord, Refusal};
use crate::{ApplyError, Draft, State, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Groups {}

impl Groups {
    pub(crate) fn forget_topic(&mut self, _: TopicId) {}

    pub(crate) fn end_transaction(&mut self, _producer_id: i64, _commit: bool, _now_ms: i64) {}
}

impl State {
    pub(crate) fn apply_group(&mut self, _: &GroupFact) -> Result<(), ApplyError> {
        Err(ApplyError::unknown_kind())
    }

    pub(crate) fn group_records(&self) -> impl Iterator<Item = GroupRecord> + Send {
        std::iter::empty()
    }

    pub(crate) fn restore_group(&mut self, _: GroupRecord) -> Result<(), ApplyError> {
        Err(ApplyError::unknown_kind())
    }
}

impl Draft {
    pub(crate) fn decide_group(&mut self, _: &GroupCommand) -> Decision {
        Err(Refusal::unsupported().into())
    }
}

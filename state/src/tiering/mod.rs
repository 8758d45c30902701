use crate::draft::Decision;
use crate::proto::{Refusal, TieringCommand, TieringFact, TieringRecord};
use crate::{ApplyError, Draft, State, TopicId};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tiering {}

impl Tiering {
    pub(crate) fn forget_topic(&mut self, _: TopicId) {}
}

impl State {
    pub(crate) fn apply_tiering(&mut self, _: &TieringFact) -> Result<(), ApplyError> {
        Err(ApplyError::unknown_kind())
    }

    pub(crate) fn tiering_records(&self) -> impl Iterator<Item = TieringRecord> + Send {
        std::iter::empty()
    }

    pub(crate) fn restore_tiering(&mut self, _: TieringRecord) -> Result<(), ApplyError> {
        Err(ApplyError::unknown_kind())
    }
}

impl Draft {
    pub(crate) fn decide_tiering(&mut self, _: &TieringCommand) -> Decision {
        Err(Refusal::unsupported().into())
    }
}

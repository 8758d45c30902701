//! One part of a request that failed, as Kafka reports it; and running a command so that it ends as one or the other.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use sakia_state::State;
use sakia_state::proto::{Outcome, Refusal, command, outcome};
use sakia_wal::Unsettled;
use tokio::time::timeout;

use super::text;
use crate::api::Call;

/// Shorter than clients' own default of 30 seconds, so that they hear of the time-out from us.
const COMMAND_PATIENCE: Duration = Duration::from_secs(25);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Failure {
    pub code: i16,
    pub message: Option<StrBytes>,
}

impl Failure {
    pub(crate) fn new(error: ResponseError, message: impl ToString) -> Self {
        Failure { code: error.code(), message: Some(text(message)) }
    }

    pub(crate) fn unknown_topic() -> Self {
        Failure::new(ResponseError::UnknownTopicOrPartition, "the topic or partition does not exist")
    }

    /// The failure of a result, or error code 0.
    pub(crate) fn of<T>(result: Result<T, Failure>) -> Self {
        result.err().unwrap_or_default()
    }

    pub(crate) fn is(&self, error: ResponseError) -> bool {
        self.code == error.code()
    }
}

impl From<ResponseError> for Failure {
    fn from(error: ResponseError) -> Self {
        Failure { code: error.code(), message: None }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Failure { code: refusal.code as i16, message: Some(refusal.message.into()) }
    }
}

/// Clients retry a time-out, and conclude nothing from it.
impl From<Unsettled> for Failure {
    fn from(unsettled: Unsettled) -> Self {
        Failure::new(ResponseError::RequestTimedOut, unsettled)
    }
}

impl Call {
    /// Has a command decided, and waits a bounded time for its outcome.
    pub(crate) async fn execute(&self, command: command::Kind) -> Result<outcome::Kind, Failure> {
        settled(self.broker.node.execute(self.attributed(command))).await
    }

    /// As [`Call::execute`]; with `validate_only`, says what would happen in `state`, which has passed a barrier.
    pub(crate) async fn execute_unless(
        &self,
        validate_only: bool,
        state: &State,
        command: command::Kind,
    ) -> Result<outcome::Kind, Failure> {
        match validate_only {
            true => Ok(self.broker.node.rehearse(state, &command)?.0.into_result()?),
            false => self.execute(command).await,
        }
    }
}

pub(super) async fn settled(
    outcome: impl Future<Output = Result<Outcome, Unsettled>>,
) -> Result<outcome::Kind, Failure> {
    Ok(timeout(COMMAND_PATIENCE, outcome).await.unwrap_or(Err(Unsettled))?.into_result()?)
}

//! One part of a request that failed, as Kafka reports it.

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use sakia_state::proto::Refusal;

use crate::error_name;

/// The default is error code 0: no failure.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Failure {
    pub code: i16,
    pub message: Option<StrBytes>,
}

impl Failure {
    pub fn new(error: ResponseError, message: impl ToString) -> Self {
        Failure { code: error.code(), message: Some(text(message)) }
    }

    pub fn unknown_topic() -> Self {
        Failure::new(ResponseError::UnknownTopicOrPartition, "the topic or partition does not exist")
    }

    /// The failure of a result, or error code 0.
    pub fn of<T>(result: Result<T, Failure>) -> Self {
        result.err().unwrap_or_default()
    }

    /// Says which group it is about, since clients log the message alone.
    pub fn in_group(self, id: &str) -> Self {
        let reason = self.message.map_or_else(|| error_name(self.code), |message| message.to_string());
        Failure { code: self.code, message: Some(text(format_args!("group {:?}: {reason}", format!("{id:.255}")))) }
    }

    pub fn is(&self, error: ResponseError) -> bool {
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

/// A string for a message.
pub fn text(text: impl ToString) -> StrBytes {
    StrBytes::from_string(text.to_string())
}

//! Failures, sorted by whether trying again may help, and the pacing of those tries.

use std::fmt;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::{Instant, sleep};

const PAUSE_MIN: Duration = Duration::from_millis(50);
const PAUSE_MAX: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Error {
    /// A connection failed or a broker is missing; another attempt may work.
    Unavailable(String),
    /// A broker answered with an error code, and perhaps an explanation.
    Answered(ResponseError, String),
    Fatal(String),
}

impl Error {
    fn is_retriable(&self) -> bool {
        match self {
            Error::Unavailable(_) => true,
            Error::Answered(code, _) => code.is_retriable(),
            Error::Fatal(_) => false,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Unavailable(text) | Error::Fatal(text) => f.write_str(text),
            Error::Answered(code, text) if text.is_empty() => write!(f, "the broker answered {code}"),
            Error::Answered(code, text) => write!(f, "{text} ({code})"),
        }
    }
}

impl std::error::Error for Error {}

/// Turns an error code of a reply, with its message if it has one, into a result.
pub fn check(code: i16, message: Option<&str>) -> Result<(), Error> {
    let Some(code) = ResponseError::try_from_code(code) else { return Ok(()) };
    let fallback = match code {
        ResponseError::InvalidTopicException => "a topic's name is 1 to 249 letters, digits, '.', '_' and '-'",
        ResponseError::TopicAuthorizationFailed => "no ACL allows this user that on the topic; see: sakia acl",
        ResponseError::GroupAuthorizationFailed => "no ACL allows this user that on the group; see: sakia acl",
        ResponseError::ClusterAuthorizationFailed => "no ACL allows this user that; see: sakia acl",
        ResponseError::MessageTooLarge => "a batch is larger than the topic's max.message.bytes",
        ResponseError::InconsistentGroupProtocol => {
            "the group's members are not consumers that accept the range assignor"
        }
        _ => "",
    };
    Err(Error::Answered(code, message.filter(|text| !text.is_empty()).unwrap_or(fallback).to_owned()))
}

/// The answer in a reply to a request that named one thing.
pub fn only<T>(answers: Vec<T>) -> Result<T, Error> {
    answers.into_iter().next().ok_or_else(|| Error::Fatal("the broker's reply is empty".to_owned()))
}

/// The attempts at one step.
pub(super) struct Retry {
    started: Instant,
    timeout: Duration,
    pause: Duration,
}

impl Retry {
    pub(super) fn new(timeout: Duration) -> Retry {
        Retry { started: Instant::now(), timeout, pause: PAUSE_MIN }
    }

    /// Waits until the next attempt is due, or fails if there is to be none.
    pub(super) async fn after(&mut self, error: Error) -> Result<(), Error> {
        if !error.is_retriable() {
            return Err(error);
        }
        if self.started.elapsed() >= self.timeout {
            let timeout = humantime::format_duration(self.timeout);
            return Err(Error::Fatal(format!("gave up after {timeout} (see --timeout): {error}")));
        }
        sleep(self.pause).await;
        self.pause = (self.pause * 2).min(PAUSE_MAX);
        Ok(())
    }
}

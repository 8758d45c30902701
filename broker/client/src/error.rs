//! Failures, sorted by whether trying again may help.

use std::fmt;

use sakia_protocol::protocol::Request;
use sakia_protocol::{ResponseError, api_name};

#[derive(Debug)]
pub enum Error {
    /// A connection failed or a broker is missing; another attempt may work.
    Unavailable(String),
    /// A broker answered with an error code, and perhaps an explanation.
    Answered(ResponseError, String),
    Fatal(String),
}

impl Error {
    /// Makes a broker's answer name the topic or group that it is about, and the API too if it is only a code.
    pub(crate) fn about(self, api_key: i16, subject: &str) -> Error {
        let Error::Answered(code, text) = self else { return self };
        let text = match text {
            _ if text.is_empty() => format!("the broker refused {} for {subject}", api_name(api_key)),
            _ if text.contains(subject) => text,
            _ => format!("{subject}: {text}"),
        };
        Error::Answered(code, text)
    }

    pub fn is_retriable(&self) -> bool {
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
        ResponseError::TopicAuthorizationFailed => "no ACL or OPA policy allows this user that on the topic",
        ResponseError::GroupAuthorizationFailed => "no ACL or OPA policy allows this user that on the group",
        ResponseError::ClusterAuthorizationFailed => "no ACL or OPA policy allows this user that",
        ResponseError::MessageTooLarge => "a batch is larger than the topic's max.message.bytes",
        ResponseError::InconsistentGroupProtocol => {
            "the group's members are not consumers that accept the range assignor; for a share group, give --share"
        }
        _ => "",
    };
    Err(Error::Answered(code, message.filter(|text| !text.is_empty()).unwrap_or(fallback).to_owned()))
}

/// As [`check`], for the answer for a topic in a reply to `R`.
pub(crate) fn check_topic<R: Request>(topic: &str, code: i16, message: Option<&str>) -> Result<(), Error> {
    check(code, message).map_err(|error| error.about(R::KEY, &format!("topic {topic:?}")))
}

/// The answer in a reply to a request that named one thing.
pub fn only<T>(answers: Vec<T>) -> Result<T, Error> {
    answers.into_iter().next().ok_or_else(|| Error::Fatal("the broker's reply is empty".to_owned()))
}

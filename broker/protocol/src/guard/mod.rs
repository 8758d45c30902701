//! Checks untrusted bytes before `kafka-protocol` decodes them (R12).
//!
//! That crate reserves memory for an array from its stated length, and a failed allocation aborts the process. So one
//! walker first follows a table of each request's shape, testing every length against the bytes left and counting
//! elements. What passes decodes without a panic into at most [`ELEMENTS_MAX`] elements of 128 bytes (32 MB), with
//! strings and records as slices of the frame. Decoding may still fail, on bad UTF-8 or a null where none is allowed.
//!
//! To serve another API, add its shape under `shapes/`; the tests then hold it to the crate at every version.

pub mod later;
mod shape;
mod shapes;
mod walker;

#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ApiKey, ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::Message;

use shape::Field;
use walker::Walker;

/// The most array elements that one request may hold, at all depths together. A tagged field counts as four.
pub const ELEMENTS_MAX: usize = 250_000;

/// Why bytes must not be decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("version {version} of {} is not supported", crate::api_name(*api_key))]
    Unsupported { api_key: i16, version: i16 },
    #[error("{field} runs past the end of the message")]
    CutShort { field: &'static str },
    #[error("{field} is not validly encoded")]
    BadEncoding { field: &'static str },
    #[error("{field} takes the message past the limit of {ELEMENTS_MAX} elements; send it in smaller parts")]
    TooManyElements { field: &'static str },
}

/// Checks a request's header and body, given without the frame's length prefix.
///
/// Bytes after the body are ignored, as Kafka ignores them.
pub fn check(frame: &[u8]) -> Result<(), Malformed> {
    walk_request(frame).map(drop)
}

/// Checks the header and body of a reply from a broker that is not trusted.
pub fn check_reply(api_key: i16, version: i16, frame: &[u8]) -> Result<(), Malformed> {
    walk_reply(api_key, version, frame).map(drop)
}

/// Whether the guard knows the shape of a request at these versions. It can be asked at compile time.
pub const fn has_shape(api_key: i16, versions: &RangeInclusive<i16>) -> bool {
    let mut subjects = shapes::BY_SUBJECT;
    while let [subject, later_subjects @ ..] = subjects {
        let mut apis = *subject;
        while let [api, later_apis @ ..] = apis {
            if api.key == api_key {
                return *api.versions.start() <= *versions.start() && *versions.end() <= *api.versions.end();
            }
            apis = later_apis;
        }
        subjects = later_subjects;
    }
    false
}

/// How many elements a frame holds, or 0 if [`check`] refuses it.
pub fn elements(frame: &[u8]) -> usize {
    walk_request(frame).map_or(0, |walker| walker.elements())
}

/// Checks a member's metadata in JoinGroup. Returns the version with which to decode the bytes after the first two.
pub fn check_subscription(payload: &[u8]) -> Result<i16, Malformed> {
    walk_embedded::<ConsumerProtocolSubscription>(payload, shapes::SUBSCRIPTION).map(|walker| walker.version())
}

/// Checks a member's assignment in SyncGroup. Returns the version with which to decode the bytes after the first two.
pub fn check_assignment(payload: &[u8]) -> Result<i16, Malformed> {
    walk_embedded::<ConsumerProtocolAssignment>(payload, shapes::ASSIGNMENT).map(|walker| walker.version())
}

fn walk_request(frame: &[u8]) -> Result<Walker<'_>, Malformed> {
    let (api_key, rest) = split_int16(frame, "request_api_key")?;
    let (version, rest) = split_int16(rest, "request_api_version")?;
    let api = shapes::apis()
        .find(|api| api.key == api_key && api.versions.contains(&version))
        .ok_or(Malformed::Unsupported { api_key, version })?;

    // The client id keeps its old encoding even in a flexible header.
    let mut walker = Walker::new(rest, version);
    walker.fields(shapes::HEADER)?;
    if is_flexible(api_key, version) {
        walker.become_flexible();
        walker.fields(&[])?;
    }
    walker.fields(api.fields)?;
    Ok(walker)
}

fn walk_reply(api_key: i16, version: i16, frame: &[u8]) -> Result<Walker<'_>, Malformed> {
    let api = shapes::REPLIES.iter().find(|api| api.key == api_key && api.versions.contains(&version));
    let mut walker = Walker::of_reply(frame, version);
    if is_flexible(api_key, version) {
        walker.become_flexible();
    }
    walker.fields(&shapes::HEADER[..1])?;
    walker.fields(api.ok_or(Malformed::Unsupported { api_key, version })?.fields)?;
    Ok(walker)
}

fn walk_embedded<'a, M: Message>(payload: &'a [u8], fields: &[Field]) -> Result<Walker<'a>, Malformed> {
    let (version, rest) = split_int16(payload, "version")?;
    if version < M::VERSIONS.min {
        return Err(Malformed::BadEncoding { field: "version" });
    }
    // Newer versions only add fields at the end, so Kafka reads them as the newest that it knows.
    let mut walker = Walker::new(rest, version.min(M::VERSIONS.max));
    walker.fields(fields)?;
    Ok(walker)
}

/// Whether a request has compact lengths and tagged fields, which came together with header version 2.
fn is_flexible(api_key: i16, version: i16) -> bool {
    ApiKey::try_from(api_key).is_ok_and(|key| key.request_header_version(version) >= 2)
}

fn split_int16<'a>(bytes: &'a [u8], field: &'static str) -> Result<(i16, &'a [u8]), Malformed> {
    let (value, rest) = bytes.split_first_chunk().ok_or(Malformed::CutShort { field })?;
    Ok((i16::from_be_bytes(*value), rest))
}

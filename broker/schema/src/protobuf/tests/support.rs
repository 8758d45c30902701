use prost::encoding::encode_varint;

use crate::{Kind, Referenced, Schema};

pub(super) fn parse_with(text: &str, references: &[(&str, &str)]) -> Result<Schema, String> {
    let references = references.iter().map(|(name, text)| Referenced { name: (*name).into(), text: (*text).into() });
    Schema::parse(Kind::Protobuf, text, &references.collect::<Vec<_>>())
}

pub(super) fn parse(text: &str) -> Schema {
    parse_with(text, &[]).unwrap_or_else(|reason| panic!("{reason}\n{text}"))
}

pub(super) fn proto3(body: &str) -> Schema {
    parse(&format!("syntax = 'proto3'; {body}"))
}

#[track_caller]
pub(super) fn assert_refused<T>(result: Result<T, String>, expected: &str) {
    let Err(reason) = result else { panic!("accepted, and not refused with {expected:?}") };
    assert!(reason.contains(expected), "{reason:?} lacks {expected:?}");
}

pub(super) fn delimited(number: u64, bytes: &[u8]) -> Vec<u8> {
    let mut field = Vec::new();
    encode_varint(number << 3 | 2, &mut field);
    encode_varint(bytes.len() as u64, &mut field);
    [&field, bytes].concat()
}

/// The payload for a body of the first message.
pub(super) fn first(body: &[u8]) -> Vec<u8> {
    [&[0], body].concat()
}

/// A piece for each number from 1 to `count`.
pub(super) fn numbered(count: usize, piece: impl Fn(usize) -> String) -> String {
    (1..=count).map(piece).collect()
}

//! Any stored Protobuf message as a tree, read by its schema, so that a new fact needs no code here.

use prost_reflect::{DynamicMessage, Kind, MapKey, ReflectMessage, Value};
use sakia_state::ObjectId;
use sakia_wal::bucket::keys;

use crate::commands::tree::{Fields, Node};

pub fn message(message: &DynamicMessage) -> Node {
    let descriptor = message.descriptor();
    if descriptor.full_name() == "sakia.state.ObjectName"
        && let Ok(name) = message.transcode_to()
    {
        return keys::object(ObjectId::Upload(name)).rsplit('/').next().into();
    }
    // A zero is not stored, but it is a value like any other.
    let shown = descriptor.fields().filter(|field| message.has_field(field) || !field.supports_presence());
    // With a verifier's salt and keys, or a token's digest, guesses at the password or the secret could be tested.
    let tests_guesses = matches!(descriptor.full_name(), "sakia.state.Verifier" | "sakia.state.DelegationToken");
    let shown = shown.filter(|field| !tests_guesses || field.kind() != Kind::Bytes);
    let mut fields: Fields =
        shown.map(|field| (field.name().to_owned().into(), value(&message.get_field(&field), &field.kind()))).collect();
    if message.unknown_fields().next().is_some() {
        fields.push(("unknown_field_numbers".into(), message.unknown_fields().map(|field| field.number()).collect()));
    }
    fields.into()
}

fn value(shown: &Value, kind: &Kind) -> Node {
    match (shown, kind) {
        // The schemas use fixed widths for nonces and checksums only.
        (Value::U64(nonce), Kind::Fixed64) => hex::encode(nonce.to_be_bytes()).into(),
        (Value::U32(checksum), Kind::Fixed32) => hex::encode(checksum.to_be_bytes()).into(),
        (Value::EnumNumber(number), _) => {
            let named = kind.as_enum().and_then(|choices| choices.get_value(*number));
            named.map_or((*number).into(), |choice| choice.name().into())
        }
        (Value::Bool(plain), _) => (*plain).into(),
        (Value::I32(plain), _) => (*plain).into(),
        (Value::I64(plain), _) => (*plain).into(),
        (Value::U32(plain), _) => (*plain).into(),
        (Value::U64(plain), _) => (*plain).into(),
        (Value::F32(plain), _) => f64::from(*plain).into(),
        (Value::F64(plain), _) => (*plain).into(),
        (Value::String(text), _) => text.as_str().into(),
        (Value::Bytes(bytes), _) => hex::encode(bytes).into(),
        (Value::Message(inner), _) => message(inner),
        (Value::List(items), _) => items.iter().map(|item| value(item, kind)).collect(),
        (Value::Map(entries), _) => {
            let kind = kind.as_message().map_or(Kind::Bytes, |entry| entry.map_entry_value_field().kind());
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            Node::Map(entries.into_iter().map(|(key, item)| (map_key(key).into(), value(item, &kind))).collect())
        }
    }
}

fn map_key(key: &MapKey) -> String {
    match key {
        MapKey::Bool(key) => key.to_string(),
        MapKey::I32(key) => key.to_string(),
        MapKey::I64(key) => key.to_string(),
        MapKey::U32(key) => key.to_string(),
        MapKey::U64(key) => key.to_string(),
        MapKey::String(key) => key.clone(),
    }
}

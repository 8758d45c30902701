//! Protobuf's JSON mapping. The library converts, once the cost of that is known to be within the limit.

use prost::Message;
use prost_reflect::prost_types::Any;
use prost_reflect::{DynamicMessage, MessageDescriptor, ReflectMessage, SerializeOptions, Value};

use super::table::{Layout, Table};
use super::wire::{Walk, Work};
use crate::limits::BODY_DEPTH_MAX;
use crate::text::{Capped, marks};

pub(super) fn to_json(table: &Table, layout: &Layout, body: &[u8]) -> Result<String, String> {
    let message = read(&mut Walk::new(table, BODY_DEPTH_MAX, Work::limited()), layout, body, 1)?;
    String::from_utf8(print(&message, usize::MAX)?).map_err(|error| error.to_string())
}

/// The message must have passed `check_anys`.
pub(super) fn print(message: &DynamicMessage, bytes_max: usize) -> Result<Vec<u8>, String> {
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let mut json = Capped::new(bytes_max);
    match message.serialize_with_options(&mut serde_json::Serializer::new(&mut json), &options) {
        Ok(()) => Ok(json.bytes),
        Err(error) if error.is_io() => Err(error.to_string()),
        // The library's reasons can quote the record.
        Err(_) => Err("a value of a well-known type, such as a Timestamp, has no form in JSON".into()),
    }
}

pub(super) fn decode<'a>(
    walk: &mut Walk<'a>,
    layout: &'a Layout,
    body: &[u8],
    depth: usize,
) -> Result<DynamicMessage, String> {
    walk.check(layout, body, depth)?;
    DynamicMessage::decode(layout.descriptor.clone(), body).map_err(|error| error.to_string())
}

fn read<'a>(walk: &mut Walk<'a>, layout: &'a Layout, body: &[u8], depth: usize) -> Result<DynamicMessage, String> {
    let message = decode(walk, layout, body, depth)?;
    check_anys(walk, &message, depth)?;
    Ok(message)
}

/// The library unpacks each `Any` with no limit. They are sought in the message, since bytes can give one in pieces.
pub(super) fn check_anys(walk: &mut Walk, message: &DynamicMessage, depth: usize) -> Result<(), String> {
    if message.descriptor().full_name() == "google.protobuf.Any" {
        let any: Any = message.transcode_to().map_err(|error| error.to_string())?;
        let name = any.type_url.rsplit('/').next().unwrap_or_default();
        let layout = walk.table.named(name).ok_or("an Any holds a type that the schema neither has nor imports")?;
        // Each level holds copies of all that is inside it.
        walk.work.spend(3 * any.value.len())?;
        return read(walk, layout, &any.value, depth + 1).map(drop);
    }
    for value in message.fields().map(|it| it.1).chain(message.extensions().map(|it| it.1)) {
        let mut entries = Vec::from_iter(value.as_map().into_iter().flatten());
        entries.sort_unstable_by_key(|it| it.0);
        let values = value.as_list().unwrap_or(std::slice::from_ref(value)).iter().chain(entries.iter().map(|it| it.1));
        values.filter_map(Value::as_message).try_for_each(|inner| check_anys(walk, inner, depth + 1))?;
    }
    Ok(())
}

pub(super) fn from_json(table: &Table, message: &MessageDescriptor, json: &str) -> Result<Vec<u8>, String> {
    let mut work = Work::limited();
    for (mark, depth, _) in marks(json) {
        work.spend(match mark {
            '{' => Work::MESSAGE,
            ':' => table.search_cost_max + Work::value(depth),
            '[' | ',' => Work::value(depth),
            _ => 0,
        })?;
    }
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let record =
        DynamicMessage::deserialize(message.clone(), &mut deserializer).and_then(|it| deserializer.end().map(|()| it));
    record
        .map(|it| it.encode_to_vec())
        .map_err(|error| format!("{error}, at {}", path_of(message.name(), json, &error)))
}

/// The library's errors have only a position, so the field is found from the keys that are open there.
fn path_of(root: &str, json: &str, error: &serde_json::Error) -> String {
    let line_start: usize = json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let end = json.floor_char_boundary(line_start + error.column());
    let mut keys = vec![root];
    for (mark, depth, before) in marks(&json[..end]) {
        keys.resize(depth + 1, "");
        match mark {
            ':' => keys[depth] = before.trim().trim_matches('"'),
            ',' => keys[depth] = "",
            _ => {}
        }
    }
    keys.retain(|it| !it.is_empty());
    keys.join(".")
}

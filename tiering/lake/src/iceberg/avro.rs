//! Avro's container files, with one block and no compression.

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};
use sakia_archive::ArchiveError;
use sakia_schema::{BODY_BYTES_MAX, Kind, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::target::{cannot_encode, json};

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;

/// Bytes as Avro's JSON has them: a character for each.
pub(super) fn text_of(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

pub(super) fn bytes_of(text: &str) -> Vec<u8> {
    text.chars().map(|byte| byte as u8).collect()
}

fn push_count(file: &mut Vec<u8>, count: usize) {
    encode_varint(2 * count as u64, file);
}

fn push_bytes(file: &mut Vec<u8>, bytes: &[u8]) {
    push_count(file, bytes.len());
    file.extend_from_slice(bytes);
}

/// It ends the header and the block.
fn sync_marker(nonce: i64) -> Vec<u8> {
    nonce.to_le_bytes().repeat(SYNC_BYTES / size_of::<i64>())
}

pub(super) fn write<T: Serialize>(
    schema: &Value,
    metadata: &[(&str, String)],
    records: &[T],
    nonce: i64,
) -> Result<Bytes, ArchiveError> {
    let text = schema.to_string();
    let parsed = Schema::parse(Kind::Avro, &text, &[]).map_err(cannot_encode)?;
    let mut block = Vec::new();
    for record in records {
        block.extend(parsed.encode(&json(record)?, None).map_err(cannot_encode)?);
    }
    // It is read as one array, which takes a few bytes more.
    if block.len() + SYNC_BYTES > BODY_BYTES_MAX {
        return Err(cannot_encode(format!(
            "the table's manifest list has reached the limit of {BODY_BYTES_MAX} bytes"
        )));
    }
    let sync = sync_marker(nonce);
    let mut file = MAGIC.to_vec();
    push_count(&mut file, metadata.len() + 2);
    for (key, value) in metadata.iter().chain(&[("avro.schema", text), ("avro.codec", "null".into())]) {
        push_bytes(&mut file, key.as_bytes());
        push_bytes(&mut file, value.as_bytes());
    }
    push_count(&mut file, 0);
    file.extend(&sync);
    if !records.is_empty() {
        push_count(&mut file, records.len());
        push_bytes(&mut file, &block);
        file.extend(&sync);
    }
    Ok(file.into())
}

/// Reads only what [`write`] wrote with this schema.
pub(super) fn read<T: DeserializeOwned>(schema: &Value, file: &[u8], nonce: i64) -> Option<Vec<T>> {
    let sync = sync_marker(nonce);
    let rest = &file[file.windows(SYNC_BYTES).position(|window| window == sync)? + SYNC_BYTES..];
    if rest.is_empty() {
        return Some(Vec::new());
    }
    let mut block = rest.strip_suffix(&sync[..])?;
    let mut array = Vec::new();
    encode_varint(decode_varint(&mut block).ok()?, &mut array);
    decode_varint(&mut block).ok()?;
    array.extend(block.iter().chain(&[0]));
    let parsed = Schema::parse(Kind::Avro, &json!({"type": "array", "items": schema}).to_string(), &[]).ok()?;
    serde_json::from_str(&parsed.decode(&array).ok()?).ok()
}

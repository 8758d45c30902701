mod avro;
mod fits;
mod json;
mod protobuf;

use super::{Datum, Field, Type, Typed};
use crate::Schema;

#[track_caller]
fn typed<'a>(schema: &'a Schema, payload: &'a [u8]) -> Typed<'a> {
    let typed = schema.typed(payload).unwrap();
    assert!(fits::fits(&typed.datum, typed.root), "{typed:?}");
    typed
}

/// As `Struct<id: Long, tags: List<element: String>>`.
fn shape(field: &Field) -> String {
    let children: Vec<String> = field.children.iter().map(|it| format!("{}: {}", it.name, shape(it))).collect();
    match field.kind {
        Type::Decimal { precision, scale } => format!("Decimal({precision},{scale})"),
        kind if children.is_empty() => format!("{kind:?}"),
        kind => format!("{kind:?}<{}>", children.join(", ")),
    }
}

/// As `[7, 1.5, 1999d, 'text', null]`.
fn show(datum: &Datum) -> String {
    match datum {
        Datum::Null => "null".into(),
        Datum::Integer(it) => it.to_string(),
        Datum::Float(it) => format!("{it:?}"),
        Datum::Decimal(it) => format!("{it}d"),
        Datum::Bytes(it) => format!("'{}'", String::from_utf8_lossy(it)),
        Datum::Group(all) => format!("[{}]", all.iter().map(show).collect::<Vec<_>>().join(", ")),
    }
}

/// Also checks that no payload near this one panics or gives a datum of another type.
#[track_caller]
fn assert_whole(schema: &Schema, payload: &[u8], expected_shape: &str, expected_datum: &str) {
    let Typed { root, datum, lacks, .. } = typed(schema, payload);
    assert_eq!((&*shape(root), &*show(&datum), lacks), (expected_shape, expected_datum, None));
    for at in 0..payload.len() {
        let bytes = [0, 1, 2, 0x7f, 0x80, 0xff, b'"', b'9', b'\\', payload[at] ^ 1, payload[at] ^ 8];
        let changed = bytes.map(|byte| [&payload[..at], &[byte], &payload[at + 1..]].concat());
        let resized = [payload[..at].into(), payload[at..].into(), [payload, &payload[at..]].concat()];
        for mutated in changed.iter().chain(&resized) {
            assert!(schema.typed(mutated).map_or(true, |it| fits::fits(&it.datum, it.root)), "{mutated:?}");
        }
    }
}

#[track_caller]
fn assert_lacks(schema: &Schema, payload: &[u8], expected_datum: &str, reason: &str) {
    let Typed { datum, lacks, .. } = typed(schema, payload);
    assert_eq!((&*show(&datum), lacks.as_deref()), (expected_datum, Some(reason)));
}

#[track_caller]
fn assert_refused(schema: &Schema, payload: &[u8], words: &str) {
    let Err(reason) = schema.typed(payload) else { panic!("accepted, and not refused with {words:?}") };
    assert!(reason.contains(words), "{reason:?} lacks {words:?}");
}

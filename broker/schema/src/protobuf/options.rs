//! Prints options and constants as .proto source.

use std::collections::BTreeMap;
use std::fmt::{Result, Write};

use prost_reflect::{DynamicMessage, Kind, Value};

/// The loader resolves these names from the root, so they need no dot in front. Java's client looks for them without.
pub(super) fn is_confluent(option: &str) -> bool {
    let subject = option.strip_prefix("confluent.").and_then(|it| it.strip_suffix("_meta"));
    matches!(subject, Some("file" | "message" | "field" | "enum" | "enum_value"))
}

/// Writes `name = value` for each option in the order of their numbers, with `before(index)` and `after` around it.
/// Returns how many there were.
pub(super) fn write_options<'a>(
    out: &mut impl Write,
    options: &DynamicMessage,
    before: impl Fn(usize) -> &'a str,
    after: &str,
) -> std::result::Result<usize, std::fmt::Error> {
    let standard = options.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
    let custom = options.extensions().map(|(field, value)| {
        let dot = if is_confluent(field.full_name()) { "" } else { "." };
        (format!("({dot}{})", field.full_name()), field.kind(), value)
    });
    let mut count = 0;
    for (name, kind, value) in standard.chain(custom) {
        for value in value.as_list().unwrap_or(std::slice::from_ref(value)) {
            write!(out, "{}{name} = ", before(count))?;
            match value.as_f64().or(value.as_f32().map(f64::from)) {
                // The parser does not take `inf` here.
                Some(float) if float.is_infinite() => write!(out, "{}e999", float.signum())?,
                _ => write_value(out, value, &kind)?,
            }
            out.write_str(after)?;
            count += 1;
        }
    }
    Ok(count)
}

/// The library's text format would give a map in a different order each time.
pub(super) fn write_value(out: &mut impl Write, value: &Value, kind: &Kind) -> Result {
    match value {
        Value::Bool(it) => write!(out, "{it}"),
        Value::I32(it) => write!(out, "{it}"),
        Value::I64(it) => write!(out, "{it}"),
        Value::U32(it) => write!(out, "{it}"),
        Value::U64(it) => write!(out, "{it}"),
        Value::F32(it) => out.write_str(&format!("{it:?}").to_lowercase()),
        Value::F64(it) => out.write_str(&format!("{it:?}").to_lowercase()),
        Value::String(it) => out.write_str(&quoted(it)),
        Value::Bytes(it) => write!(out, "\"{}\"", it.iter().map(|byte| escaped(*byte)).collect::<String>()),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(value) => out.write_str(value.name()),
            None => write!(out, "{number}"),
        },
        Value::Message(message) => write_message(out, message),
        Value::List(list) => write_list(out, list, |out, value| write_value(out, value, kind)),
        Value::Map(map) => {
            let kind = kind.as_message().map_or(Kind::Bytes, |entry| entry.map_entry_value_field().kind());
            write_list(out, BTreeMap::from_iter(map), |out, (key, value)| {
                out.write_str("{ key: ")?;
                write_value(out, &key.clone().into(), &kind)?;
                out.write_str(", value: ")?;
                write_value(out, value, &kind)?;
                out.write_str(" }")
            })
        }
    }
}

fn write_message(out: &mut impl Write, message: &DynamicMessage) -> Result {
    let fields = message.fields().map(|(field, value)| match field.kind() {
        Kind::Message(group) if field.is_group() => (group.name().to_owned(), field.kind(), value),
        kind => (field.name().to_owned(), kind, value),
    });
    let extensions = message.extensions().map(|(it, value)| (format!("[{}]", it.full_name()), it.kind(), value));
    out.write_str("{")?;
    for (index, (name, kind, value)) in fields.chain(extensions).enumerate() {
        write!(out, "{} {name}: ", if index == 0 { "" } else { "," })?;
        write_value(out, value, &kind)?;
    }
    out.write_str(" }")
}

fn write_list<W: Write, T>(
    out: &mut W,
    list: impl IntoIterator<Item = T>,
    each: impl Fn(&mut W, T) -> Result,
) -> Result {
    out.write_str("[")?;
    for (index, item) in list.into_iter().enumerate() {
        out.write_str(if index == 0 { "" } else { ", " })?;
        each(out, item)?;
    }
    out.write_str("]")
}

pub(super) fn quoted(text: &str) -> String {
    let escape = |it: char| if it.is_ascii() { escaped(it as u8) } else { it.into() };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn escaped(byte: u8) -> String {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    }
}

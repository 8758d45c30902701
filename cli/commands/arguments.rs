//! Parsers for the values of the client commands' flags.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use sakia_client::{Isolation, Start};
use sakia_records::Codec;
use sakia_wal::Host;

use crate::host::ThisHost;
use crate::settings::values;

pub(super) fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub(super) fn group_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a group's name is not empty") } else { Ok(text.to_owned()) }
}

/// A tab is awkward to type in a shell, so `\t` stands for one.
pub(super) fn separator(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains('\n') {
        return Err("a separator is one or more characters within a line");
    }
    Ok(text.replace(r"\t", "\t"))
}

pub(super) fn codec() -> impl TypedValueParser<Value = Codec> {
    one_of(Codec::ALL.map(|codec| (codec.name(), codec)))
}

pub(super) fn isolation() -> impl TypedValueParser<Value = Isolation> {
    one_of([("uncommitted", Isolation::Uncommitted), ("committed", Isolation::Committed)])
}

/// Takes one of these names, and lists them in the help.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(&'static str, T); N],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(move |text| {
        choices.iter().find(|(name, _)| text.eq_ignore_ascii_case(name)).map(|(_, value)| *value).ok_or("unknown")
    })
}

pub(super) fn start(text: &str) -> Result<Start, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "beginning" | "earliest" => return Ok(Start::Beginning),
        "latest" | "end" => return Ok(Start::Latest),
        _ => {}
    }
    if let Ok(offset @ 0..) = text.parse() {
        return Ok(Start::Offset(offset));
    }
    values::check_duration_units(text)?;
    let time_ms = time_ms(text)
        .or_else(|| ThisHost.now_ms().checked_sub(values::duration(text).ok()?.as_millis().try_into().ok()?))
        .ok_or("write beginning, latest, an offset, a time such as 2026-01-31T12:00:00Z, or an age such as 10m")?;
    // To Kafka, a negative time means one of the log's ends.
    Ok(Start::TimeMs(time_ms.max(0)))
}

/// When a record is to become visible.
#[derive(Debug, Clone, Copy)]
pub(super) enum Delivery {
    AtMs(i64),
    AfterMs(i64),
}

pub(super) fn delivery(text: &str) -> Result<Delivery, &'static str> {
    values::check_duration_units(text)?;
    let delay = || values::duration(text.strip_prefix('+').unwrap_or(text)).ok()?.as_millis().try_into().ok();
    (time_ms(text).map(Delivery::AtMs).or_else(|| delay().map(Delivery::AfterMs)))
        .ok_or("write a time such as 2026-01-31T12:00:00Z, or a delay such as 10m")
}

/// A date, or a date and time in the form of RFC 3339. With no zone it is UTC.
fn time_ms(text: &str) -> Option<i64> {
    // We have no database of zones, so a zone's name is refused and not ignored.
    let pieces = Pieces::parse(text).ok().filter(|pieces| pieces.time_zone_annotation().is_none())?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    Some(pieces.to_numeric_offset().unwrap_or(Offset::UTC).to_timestamp(local).ok()?.as_millisecond())
}

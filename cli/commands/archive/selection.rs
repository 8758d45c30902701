//! How a restore's moment and filters are written.

use std::sync::Arc;

use clap::Args;
use jiff::Timestamp;
use sakia_archive::restore::{Filters, Scope};
use sakia_archive::{Archive, ArchiveError, Moment, RecordName};
use sakia_state::Offset;
use sakia_wal::Host;

use crate::host::ThisHost;
use crate::settings::values;

#[derive(Debug, Args)]
#[command(next_help_heading = "Moment [default: the journal's end]")]
#[group(multiple = false)]
pub(super) struct When {
    /// A time with its zone, such as 2026-12-25T09:30:00Z or "2026-12-25 10:30+01:00", or "15m ago"
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<(i64, String)>,

    /// The state after this entry of the journal
    #[arg(long, value_name = "N")]
    at_entry: Option<u64>,

    /// The state at this cut, with the cut's topics; NAME alone is the newest of that name
    #[arg(long, value_name = "NAME[@EPOCH]")]
    pub at_cut: Option<String>,

    /// The state just before this record became visible
    #[arg(long, value_name = "TOPIC:PARTITION:N")]
    before_record: Option<RecordName>,
}

impl When {
    /// With the words that named it. `None` for a cut too.
    pub(super) async fn moment(&self, source: &Arc<Archive>) -> Result<Option<(Moment, String)>, ArchiveError> {
        if let Some(record) = &self.before_record {
            return Ok(Some((record.moment_before(source).await?, format!("before {record}"))));
        }
        let at = self.at.clone().map(|(time_ms, text)| (Moment::TimeMs(time_ms), text));
        Ok(at.or(self.at_entry.map(|slot| (Moment::Entry(slot), slot.to_string()))))
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Filters (each may be repeated; none moves an offset)")]
pub(super) struct What {
    /// Restore only this topic
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub topic: Vec<String>,

    /// Keep the records up to and including offset N; the log's end stays where it was
    #[arg(long, value_name = "TOPIC[:PARTITION]=N", value_parser = bound)]
    to_offset: Vec<(Scope, Offset)>,

    /// Leave out these offsets, both ends included
    #[arg(long, value_name = "TOPIC[:PARTITION]=FIRST[-LAST]", value_parser = range)]
    exclude_offsets: Vec<(Scope, Offset, Offset)>,

    /// Leave out the records with exactly this key
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    exclude_key: Vec<String>,

    /// The same, for a key that is not text
    #[arg(long, value_name = "HEX", value_parser = |text: &str| hex::decode(text).map(Vec::into_boxed_slice))]
    exclude_key_hex: Vec<Box<[u8]>>,

    /// Leave out the records that have this header, or that have it with this value
    #[arg(long, value_name = "KEY[=VALUE]")]
    exclude_header: Vec<String>,

    /// Leave out the records of this producer id, which `sakia inspect` shows for each batch
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(i64).range(0..))]
    exclude_producer: Vec<i64>,

    /// Apply the exclusions by key, header and producer only in this topic [default: all]
    #[arg(long, value_name = "TOPIC", value_delimiter = ',')]
    exclude_in: Vec<String>,
}

impl What {
    pub(super) fn filters(&self) -> Filters {
        let header = |text: &String| match text.split_once('=') {
            Some((key, value)) => (key.into(), Some(value.into())),
            None => (text.clone().into(), None),
        };
        let keys =
            self.exclude_key.iter().map(|key| key.as_bytes()).chain(self.exclude_key_hex.iter().map(AsRef::as_ref));
        Filters {
            bounds: self.to_offset.iter().cloned().collect(),
            ranges: self.exclude_offsets.iter().cloned().collect(),
            keys: keys.map(<[u8]>::to_vec).collect(),
            headers: self.exclude_header.iter().map(header).collect(),
            producers: self.exclude_producer.iter().copied().collect(),
            matched_in: self.exclude_in.iter().cloned().collect(),
        }
    }
}

pub(in crate::commands) fn time(text: &str) -> Result<(i64, String), &'static str> {
    Ok((time_ms(text, ThisHost.now_ms())?, text.to_owned()))
}

fn time_ms(text: &str, now_ms: i64) -> Result<i64, &'static str> {
    values::check_duration_units(text)?;
    if let Some(duration) = text.trim().to_ascii_lowercase().strip_suffix("ago") {
        return Ok(now_ms.saturating_sub_unsigned(values::duration(duration.trim())?.as_millis() as u64));
    }
    let text = text.trim().to_ascii_uppercase();
    // People and `date` put a space before the zone, and write UTC for Z.
    let text = text.strip_suffix("UTC").map_or(text.clone(), |time| format!("{time}Z"));
    let text = text.replace(" Z", "Z").replace(" +", "+").replace(" -", "-");
    match text.parse::<Timestamp>() {
        Ok(time) => Ok(time.as_millisecond()),
        Err(_) if text.parse::<jiff::civil::DateTime>().is_ok() => Err(
            "a time with no zone is ambiguous; give the time of day and end it with Z for UTC, or an offset such as +01:00",
        ),
        Err(_) => Err("write a time such as 2026-12-25T09:30:00Z or \"2026-12-25 10:30+01:00\", or \"15m ago\""),
    }
}

fn scoped(text: &str) -> Option<(Scope, &str)> {
    let (place, rest) = text.split_once('=')?;
    let (topic, partition) = match place.split_once(':') {
        Some((topic, index)) => (topic, Some(index.parse().ok()?)),
        None => (place, None),
    };
    Some((Scope { topic: topic.to_owned(), partition }, rest))
}

fn offset(text: &str) -> Option<Offset> {
    text.parse().ok().filter(|offset| *offset >= 0).map(Offset)
}

fn bound(text: &str) -> Result<(Scope, Offset), &'static str> {
    scoped(text)
        .and_then(|(scope, last)| Some((scope, offset(last)?)))
        .ok_or("write it as orders=41, or orders:0=41 for one partition")
}

fn range(text: &str) -> Result<(Scope, Offset, Offset), &'static str> {
    let parsed = scoped(text).and_then(|(scope, rest)| {
        let (first, last) = rest.split_once('-').unwrap_or((rest, rest));
        Some((scope, offset(first)?, offset(last)?)).filter(|(_, first, last)| first <= last)
    });
    parsed.ok_or("write it as orders:0=41, or orders:0=41-50 with the lower offset first")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_as_people_write_it_but_never_without_its_zone() {
        let half_past_nine = 1_798_191_000_000;
        for text in [
            "2026-12-25T09:30:00Z",
            "2026-12-25t09:30:00.000z",
            "2026-12-25 09:30Z",
            "2026-12-25 10:30+01:00",
            "2026-12-25 04:30:00 -0500",
            " 2026-12-25 09:30:00 UTC\r",
            "15m ago",
            "15 Minutes AGO",
        ] {
            assert_eq!(time_ms(text, half_past_nine + 900_000), Ok(half_past_nine), "{text}");
        }
        for text in ["2026-12-25T09:30:00", "2026-12-25 09:30", "2026-12-25", "1M ago"] {
            assert!(time_ms(text, 0).unwrap_err().contains("ambiguous"), "{text}");
        }
        for text in ["", "ago", "15 ago", "yesterday", "2026-13-25T09:30Z"] {
            assert!(time_ms(text, 0).unwrap_err().starts_with("write"), "{text}");
        }
    }
}

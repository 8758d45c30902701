//! `sakia consume`: prints a topic's records, one a line.

mod cut;
mod share;

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::ops::ControlFlow;

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use sakia_client::{Consumer, ConsumerOptions, Isolation, Member, Start};
use sakia_records::{Header, Record};
use sakia_schema::Side;
use serde::Serialize;
use serde_json::value::RawValue;

use super::arguments::{group_name, isolation, separator, start};
use super::connect::Connect;
use super::schema::coding::Decoder;
use super::schema::registry::RegistryFlags;
use crate::host::interruption;
use crate::output::{escape, note, unless_closed};

/// Print a topic's records, one a line
#[derive(Debug, Args)]
#[command(after_help = "Records are in order within a partition, and in no order across partitions.

Examples:
  sakia consume greetings
  sakia consume orders --from 10m --follow --format json
  sakia consume orders --decode
  sakia consume orders --partition 2 --from 1500 --max 10
  sakia consume orders --to-cut nightly
  sakia consume orders --group billing --follow
  sakia consume jobs --share workers")]
pub struct Consume {
    /// The topic to read
    topic: String,

    /// beginning, latest, an offset, a time (2026-01-31T12:00:00Z), or how long ago (10m) [default: beginning]
    #[arg(long, value_name = "START", value_parser = start)]
    from: Option<Start>,

    /// Stop at this cut, and leave out the transactions that were open at it unless reading uncommitted
    #[arg(long, value_name = "NAME[@EPOCH]", conflicts_with_all = ["follow", "group", "share"])]
    to_cut: Option<String>,

    /// Read only this partition
    #[arg(short, long, value_name = "NUMBER", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// Share the partitions with this consumer group and resume from its offsets; --from applies where it has none
    #[arg(short, long, value_name = "NAME", value_parser = group_name, conflicts_with = "partition")]
    group: Option<String>,

    /// Take records from this share group's queue, and accept each once it is printed
    #[arg(long, value_name = "GROUP", value_parser = group_name, conflicts_with = "group")]
    share: Option<String>,

    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "COUNT")]
    max: Option<u64>,

    /// Wait for new records instead of stopping at the end; implied by --from latest and by --share
    #[arg(short, long)]
    follow: bool,

    /// plain prints values; json adds partition, offset, timestamp, key and headers, and with --share delivery_count
    #[arg(long, default_value = "plain", ignore_case = true)]
    format: Format,

    /// In plain format, print each key and this text before the value; \t is a tab
    #[arg(short, long, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,

    /// Which records of transactions to print [default: committed; with --share, the group's share.isolation.level]
    #[arg(long, ignore_case = true, value_parser = isolation())]
    isolation: Option<Isolation>,

    /// Print keys and values that have a registered schema as JSON
    #[arg(long)]
    decode: bool,

    #[command(flatten)]
    connect: Connect,

    #[command(flatten)]
    registry: RegistryFlags,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    Plain,
    Json,
}

impl Consume {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(group) = &self.share {
            return share::run(&self, group).await;
        }
        if let Some(reference) = &self.to_cut {
            return cut::run(&self, reference).await;
        }
        let start = self.from.unwrap_or(Start::Beginning);
        let follow = self.follow || start == Start::Latest;
        let isolation = self.isolation.unwrap_or(Isolation::Committed);
        let options = ConsumerOptions { partition: self.partition, start, follow, isolation };
        let Some(group) = &self.group else {
            let mut consumer = Consumer::start(self.connect.cluster().await?, &self.topic, options).await?;
            let mut printer = Printer::new(&self).await?;
            while printer.print_next(&mut consumer).await?.is_continue() {}
            printer.decoded?;
            return unless_closed(printer.written);
        };
        if matches!(start, Start::Offset(_)) {
            bail!("a group cannot start from an offset; move it with: sakia group reset-offsets");
        }
        let mut consumer = Consumer::unassigned(self.connect.cluster().await?, &self.topic, options).await?;
        let mut member = Member::new(&consumer, group);
        let printed = self.print_as_member(&mut member, &mut consumer).await;
        member.leave().await;
        printed.with_context(|| format!("cannot read as group {group:?}"))
    }

    /// A record is committed only after it has been written, so a failure may repeat records and never skips one.
    async fn print_as_member(&self, member: &mut Member, consumer: &mut Consumer) -> anyhow::Result<()> {
        let mut printer = Printer::new(self).await?;
        let printing = async {
            loop {
                for deleted in member.commit_and_join(consumer).await? {
                    note(&format!("warning: {deleted}"));
                }
                if printer.print_next(consumer).await?.is_break() {
                    return Ok::<_, sakia_client::Error>(());
                }
            }
        };
        interruption(1)?.run_until_cancelled(printing).await.transpose()?;
        printer.decoded?;
        match printer.written.and_then(|()| printer.out.flush()) {
            Ok(()) => {
                member.commit(consumer).await.context("the last records are not committed, and will be read again")
            }
            failed => unless_closed(failed),
        }
    }
}

struct Printer<'a> {
    flags: &'a Consume,
    out: BufWriter<StdoutLock<'static>>,
    is_terminal: bool,
    left: u64,
    written: io::Result<()>,
    decoder: Option<Decoder>,
    /// An error if a record's schema could not be fetched, so that it was not printed.
    decoded: anyhow::Result<()>,
}

/// The JSON of a record's key and value, for each that has a schema.
#[derive(Default)]
pub(super) struct Decoded {
    key: Option<String>,
    value: Option<String>,
}

impl<'a> Printer<'a> {
    async fn new(flags: &'a Consume) -> anyhow::Result<Self> {
        let decoder =
            if flags.decode { Some(Decoder::new(flags.registry.client(&flags.connect).await?)) } else { None };
        let out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        let is_terminal = io::stdout().is_terminal();
        Ok(Printer {
            flags,
            out,
            is_terminal,
            left: flags.max.unwrap_or(u64::MAX),
            written: Ok(()),
            decoder,
            decoded: Ok(()),
        })
    }

    fn decode(&mut self, record: &Record<'_>) -> anyhow::Result<Decoded> {
        let Some(decoder) = &mut self.decoder else { return Ok(Decoded::default()) };
        let shows_key = matches!(self.flags.format, Format::Json) || self.flags.key_separator.is_some();
        let key = if shows_key { decoder.decode(record, Side::Key)? } else { None };
        Ok(Decoded { key, value: decoder.decode(record, Side::Value)? })
    }

    fn flow(&self) -> ControlFlow<()> {
        if self.left > 0 && self.written.is_ok() && self.decoded.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    fn print(&mut self, partition: i32, record: &Record<'_>, delivery_count: Option<i16>) {
        let Consume { topic, format, key_separator, .. } = self.flags;
        match (self.decode(record), format) {
            (Err(error), _) => self.decoded = Err(error),
            (Ok(decoded), Format::Json) => {
                self.written = write_json(&mut self.out, topic, partition, record, &decoded, delivery_count)
            }
            (Ok(decoded), Format::Plain) => {
                self.written = write_plain(&mut self.out, record, &decoded, key_separator.as_deref(), self.is_terminal)
            }
        }
        self.left -= 1;
    }

    fn flush(&mut self) {
        if self.written.is_ok() {
            self.written = self.out.flush();
        }
    }

    /// Prints the records of one reply, and breaks when there are to be no more.
    async fn print_next(&mut self, consumer: &mut Consumer) -> Result<ControlFlow<()>, sakia_client::Error> {
        self.print_next_of(consumer, |_, _, _| true).await
    }

    /// The same for the batches that are admitted.
    async fn print_next_of(
        &mut self,
        consumer: &mut Consumer,
        admit: impl FnMut(i32, &Header, &[u8]) -> bool,
    ) -> Result<ControlFlow<()>, sakia_client::Error> {
        if self.flow().is_break() {
            return Ok(ControlFlow::Break(()));
        }
        let polled = consumer
            .poll_batches(admit, |partition, record| {
                self.print(partition, record, None);
                self.flow()
            })
            .await;
        self.flush();
        Ok(if polled?.is_break() { ControlFlow::Break(()) } else { self.flow() })
    }
}

/// Writes the bytes as they are, except to a terminal, which would act on control characters.
pub(super) fn write_plain(
    out: &mut impl Write,
    record: &Record<'_>,
    decoded: &Decoded,
    key_separator: Option<&str>,
    is_terminal: bool,
) -> io::Result<()> {
    let write = |out: &mut dyn Write, bytes: Option<&[u8]>| match bytes.unwrap_or_default() {
        bytes if is_terminal => out.write_all(escape(&String::from_utf8_lossy(bytes)).as_bytes()),
        bytes => out.write_all(bytes),
    };
    if let Some(separator) = key_separator {
        write(out, decoded.key.as_deref().map(str::as_bytes).or(record.key()))?;
        out.write_all(separator.as_bytes())?;
    }
    write(out, decoded.value.as_deref().map(str::as_bytes).or(record.value()))?;
    out.write_all(b"\n")
}

#[derive(Serialize)]
struct JsonRecord<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<JsonBytes<'a>>,
    value: Option<JsonBytes<'a>>,
    headers: Vec<JsonHeader<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delivery_count: Option<i16>,
}

#[derive(Serialize)]
struct JsonHeader<'a> {
    key: JsonBytes<'a>,
    value: Option<JsonBytes<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum JsonBytes<'a> {
    Text(&'a str),
    Binary { hex: String },
    Decoded(&'a RawValue),
}

impl<'a> JsonBytes<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| JsonBytes::Binary { hex: hex::encode(bytes) }, JsonBytes::Text)
    }

    fn of(bytes: Option<&'a [u8]>, decoded: Option<&'a str>) -> serde_json::Result<Option<Self>> {
        Ok(decoded.map(serde_json::from_str).transpose()?.map(JsonBytes::Decoded).or_else(|| bytes.map(JsonBytes::new)))
    }
}

pub(super) fn write_json(
    out: &mut impl Write,
    topic: &str,
    partition: i32,
    record: &Record<'_>,
    decoded: &Decoded,
    delivery_count: Option<i16>,
) -> io::Result<()> {
    let json = serde_json::to_string(&JsonRecord {
        topic,
        partition,
        offset: record.offset,
        timestamp: record.timestamp,
        key: JsonBytes::of(record.key(), decoded.key.as_deref())?,
        value: JsonBytes::of(record.value(), decoded.value.as_deref())?,
        headers: record
            .headers()
            .map(|header| JsonHeader { key: JsonBytes::new(header.key), value: header.value.map(JsonBytes::new) })
            .collect(),
        delivery_count,
    })?;
    writeln!(out, "{}", escape(&json))
}

//! `sakia produce`: writes each line of its input as a record.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use sakia_client::{Cluster, Producer, ProducerOptions, Resource};
use sakia_records::{Codec, NewRecord, RecordHeader};
use sakia_wal::Host;
use serde::de::IgnoredAny;
use tokio::sync::mpsc::Receiver;

use super::arguments::{Delivery, codec, delivery, key_and_value, separator};
use super::connect::Connect;
use super::lines;
use super::schema::coding::Encoder;
use super::schema::registry::RegistryFlags;
use super::topic::is_scheduled;
use crate::host::ThisHost;
use crate::output::note;
use crate::settings::values;

const LINE_BYTES_MAX: usize = 64 << 20;
/// After this long with no input, the outstanding replies are collected, so that a failure shows without delay.
const INPUT_PAUSE: Duration = Duration::from_millis(20);
/// A batch is due when its newest record is, so the times of scheduled records in one batch differ by no more than this.
const SCHEDULE_SPREAD_MS: i64 = 100;

/// Write each line of a file or of standard input as a record
#[derive(Debug, Args)]
#[command(after_help = "A record holds every byte of its line but the final LF.

Examples:
  echo hello | sakia produce greetings
  sakia produce orders orders.txt --key-separator : --header source=import --codec zstd
  echo 'send the reminder' | sakia produce jobs --deliver-at 10m
  echo '{\"id\": 7}' | sakia produce orders --schema orders-value")]
pub struct Produce {
    /// Created on first use, unless the broker forbids that
    topic: String,

    /// [default: standard input]
    file: Option<PathBuf>,

    /// Take what comes before this text in each line as the key; \t is a tab
    #[arg(short, long, value_name = "TEXT", value_parser = separator)]
    key_separator: Option<String>,

    /// Write to this partition [default: by the key's hash, as Java clients do, or else each in turn]
    #[arg(short, long, value_name = "NUMBER", value_parser = clap::value_parser!(i32).range(0..))]
    partition: Option<i32>,

    /// A header for every record; may be repeated
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    header: Vec<(String, String)>,

    /// On a scheduled topic, when the records become visible: a time (2026-01-31T12:00:00Z), or a delay from each line's arrival (10m)
    #[arg(long, value_name = "WHEN", value_parser = delivery)]
    deliver_at: Option<Delivery>,

    /// How to compress batches
    #[arg(short = 'z', long, default_value = "none", ignore_case = true, value_parser = codec())]
    codec: Codec,

    /// The most to put in one batch, before compression
    #[arg(long, value_name = "SIZE", default_value = "512KiB", value_parser = values::size)]
    batch_size: u64,

    /// Encode each line of JSON with the latest schema of this subject; blank lines are skipped, and a key with nothing after its separator is a tombstone
    #[arg(long, value_name = "SUBJECT")]
    schema: Option<String>,

    /// The Protobuf message of --schema that the lines are [default: its first]
    #[arg(long, value_name = "NAME", requires = "schema")]
    message: Option<String>,

    /// Encode each key, which is JSON too, with the latest schema of this subject
    #[arg(long, value_name = "SUBJECT", requires = "key_separator")]
    key_schema: Option<String>,

    #[command(flatten)]
    connect: Connect,

    #[command(flatten)]
    registry: RegistryFlags,
}

impl Produce {
    pub async fn run(self) -> anyhow::Result<()> {
        let file = self.file.as_ref().filter(|path| path.as_os_str() != "-");
        let mut input: Box<dyn Read + Send> = match file {
            Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
            None => Box::new(io::stdin()),
        };
        let mut encoders = Encoders::default();
        if self.schema.is_some() || self.key_schema.is_some() {
            let registry = self.registry.client(&self.connect).await?;
            if let Some(subject) = &self.key_schema {
                encoders.key = Some(Encoder::new(&registry, subject, None).await?);
            }
            if let Some(subject) = &self.schema {
                encoders.value = Some(Encoder::new(&registry, subject, self.message.clone()).await?);
            }
        }
        let options =
            ProducerOptions { partition: self.partition, codec: self.codec, batch_bytes_max: self.batch_size as usize };
        let mut cluster = self.connect.cluster().await?;
        if self.deliver_at.is_some() {
            require_scheduled(&mut cluster, &self.topic).await?;
        }
        let mut producer = Producer::start(cluster, &self.topic, options).await?;
        if file.is_none() && io::stdin().is_terminal() {
            note("Type one record a line, and Ctrl-D to end.");
        }

        if self.schema.is_some() {
            input = Box::new(sakia_text::reader(BufReader::new(input)).context("cannot read the input")?);
        }
        let outcome = self.send(&mut producer, &encoders, lines::read(input, LINE_BYTES_MAX)).await;
        let count = match producer.acknowledged() {
            1 => "1 record".to_owned(),
            count => format!("{count} records"),
        };
        match outcome {
            Ok(Ok(())) => {
                note(&format!("wrote {count} to {}", self.topic));
                Ok(())
            }
            Ok(Err(bad_input)) if producer.acknowledged() == 0 => Err(anyhow!("{bad_input}; wrote nothing")),
            Ok(Err(bad_input)) => Err(anyhow!("{bad_input}; wrote the {count} before it and nothing else")),
            Err(error) => Err(anyhow!("{error}; {count} acknowledged, and others may have been written")),
        }
    }

    /// Sends lines until the input ends or is bad, which is the inner error, and waits for their acknowledgement.
    async fn send(
        &self,
        producer: &mut Producer,
        encoders: &Encoders,
        mut chunks: Receiver<io::Result<Vec<u8>>>,
    ) -> Result<Result<(), String>, sakia_client::Error> {
        let headers = self.header.iter();
        let headers: Vec<_> =
            headers.map(|(key, value)| RecordHeader { key: key.as_bytes(), value: Some(value.as_bytes()) }).collect();
        let mut number = 1u64;
        // No record that waits to be sent has a lower timestamp.
        let mut oldest_ms = self.timestamp_ms();
        let outcome = 'input: loop {
            let chunk = match next(producer, &mut chunks).await? {
                Some(Ok(chunk)) => chunk,
                Some(Err(error)) => break Err(format!("cannot read line {number}: {error}")),
                None => break Ok(()),
            };
            let timestamp = self.timestamp_ms();
            if self.deliver_at.is_some() && timestamp - oldest_ms > SCHEDULE_SPREAD_MS {
                producer.dispatch().await?;
                oldest_ms = timestamp;
            }
            for line in lines::split(&chunk) {
                if self.schema.is_none() || !line.trim_ascii().is_empty() {
                    let (key, value) = match self.key_and_value(line, encoders) {
                        Ok(parts) => parts,
                        Err(fault) => break 'input Err(format!("line {number} {fault}")),
                    };
                    producer
                        .push(NewRecord { timestamp, key: key.as_deref(), value: value.as_deref(), headers: &headers })
                        .await?;
                }
                number += 1;
            }
        };
        producer.flush().await?;
        Ok(outcome)
    }

    /// For a record that is read now.
    fn timestamp_ms(&self) -> i64 {
        let now_ms = ThisHost.now_ms();
        match self.deliver_at {
            None => now_ms,
            // With a time that has passed, retention might take the record before anybody has read it.
            Some(Delivery::AtMs(time_ms)) => time_ms.max(now_ms),
            Some(Delivery::AfterMs(delay_ms)) => now_ms.saturating_add(delay_ms),
        }
    }

    fn key_and_value<'a>(&self, line: &'a [u8], encoders: &Encoders) -> Result<(Part<'a>, Part<'a>), String> {
        let encode = |name: &str, encoder: &Option<Encoder>, bytes: &'a [u8]| match encoder {
            Some(encoder) => encoder
                .encode(bytes)
                .map(Cow::from)
                .map_err(|why| format!("has a {name} that does not fit its schema: {why}")),
            None => Ok(bytes.into()),
        };
        let Some(separator) = &self.key_separator else {
            return Ok((None, Some(encode("value", &encoders.value, line)?)));
        };
        // A key in JSON may hold the separator.
        let mut json = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
        let start = if encoders.key.is_some() && matches!(json.next(), Some(Ok(_))) { json.byte_offset() } else { 0 };
        let (rest_of_key, value) = split_key(&line[start..], separator.as_bytes())
            .ok_or_else(|| format!("has no key separator {separator:?}"))?;
        let key = encode("key", &encoders.key, &line[..start + rest_of_key.len()])?;
        let is_tombstone = encoders.value.is_some() && value.trim_ascii().is_empty();
        Ok((Some(key), (!is_tombstone).then(|| encode("value", &encoders.value, value)).transpose()?))
    }
}

/// Any other topic would show the records at once.
async fn require_scheduled(cluster: &mut Cluster, topic: &str) -> anyhow::Result<()> {
    ensure!(
        cluster.find_topic(topic).await?.is_some(),
        "--deliver-at needs a scheduled topic, and {topic:?} does not exist; run: sakia topic create {topic} --config \
         delivery.mode=scheduled"
    );
    let settings = cluster.settings(Resource::Topic(topic)).await;
    ensure!(
        is_scheduled(&settings.context("--deliver-at must read the topic's settings, to see that it is scheduled")?),
        "--deliver-at needs a scheduled topic, and {topic:?} would deliver at once; run: sakia topic config set {topic} \
         delivery.mode=scheduled"
    );
    Ok(())
}

/// A key or a value, which may be null.
type Part<'a> = Option<Cow<'a, [u8]>>;

#[derive(Default)]
struct Encoders {
    key: Option<Encoder>,
    value: Option<Encoder>,
}

/// The next chunk. Records never wait for input that has not come.
async fn next<T>(producer: &mut Producer, chunks: &mut Receiver<T>) -> Result<Option<T>, sakia_client::Error> {
    if let Ok(chunk) = chunks.try_recv() {
        return Ok(Some(chunk));
    }
    producer.dispatch().await?;
    if let Ok(chunk) = tokio::time::timeout(INPUT_PAUSE, chunks.recv()).await {
        return Ok(chunk);
    }
    producer.flush().await?;
    Ok(chunks.recv().await)
}

pub(super) fn split_key<'a>(line: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let start = line.windows(separator.len()).position(|window| window == separator)?;
    Some((&line[..start], &line[start + separator.len()..]))
}

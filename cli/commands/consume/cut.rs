//! `sakia consume --to-cut`: the records that a cut holds, read from the live log.
//!
//! A transaction that was open at the cut may be open still, and a broker shows no committed reader what lies behind
//! it. So from the cut's stable offset on, this reads uncommitted and judges each transaction by its marker.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use anyhow::{bail, ensure};
use sakia_client::{Cluster, Consumer, ConsumerOptions, EARLIEST, Isolation, LATEST, Start};
use sakia_protocol::rewind::CutTopic;
use sakia_records::{Header, Marker, Outcome};

use super::{Consume, Printer};
use crate::commands::rewind::{live_topics, stable_offsets};
use crate::output::{note, unless_closed};

pub(super) async fn run(flags: &Consume, reference: &str) -> anyhow::Result<()> {
    let start = flags.from.unwrap_or(Start::Beginning);
    ensure!(start != Start::Latest, "no record of a cut comes after --from latest");
    let mut cluster = flags.connect.cluster().await?;
    let cut = live_topics(&mut cluster, reference, vec![flags.topic.clone()]).await?.remove(0);
    if let Some(partition) = flags.partition.filter(|partition| *partition as usize >= cut.ends.len()) {
        bail!("cut {reference} has no partition {partition} of topic {:?}", cut.name);
    }
    let options =
        ConsumerOptions { partition: flags.partition, start, follow: false, isolation: Isolation::Uncommitted };
    let mut consumer = Consumer::start(cluster.unconnected_copy(), &flags.topic, options).await?;
    let in_cut = |(partition, position): (i32, i64)| Some((partition, position..*cut.ends.get(partition as usize)?));
    let wanted: Ranges = consumer.positions().filter_map(in_cut).collect();
    check_readable(&mut cluster, flags, &cut, &wanted).await?;

    let mut printer = Printer::new(flags).await?;
    if flags.isolation == Some(Isolation::Uncommitted) {
        consumer.read_only(wanted, Isolation::Uncommitted);
        while printer.print_next(&mut consumer).await?.is_continue() {}
    } else {
        let stable = stable_offsets(&cut);
        let split = |(&partition, offsets): (&i32, &Range<i64>)| {
            let middle = stable[partition as usize].max(offsets.start).min(offsets.end);
            ((partition, offsets.start..middle), (partition, middle..offsets.end))
        };
        let (before, behind): (Ranges, Ranges) = wanted.iter().map(split).unzip();
        consumer.read_only(before, Isolation::Committed);
        while printer.print_next(&mut consumer).await?.is_continue() {}

        let mut markers = Markers::default();
        consumer.read_only(behind.clone(), Isolation::Uncommitted);
        while printer.flow().is_continue() && markers.read_next(&mut consumer).await?.is_continue() {}
        let is_committed = |partition, header: &Header, _: &[u8]| markers.is_committed(partition, header);
        consumer.read_only(behind, Isolation::Uncommitted);
        while printer.print_next_of(&mut consumer, is_committed).await?.is_continue() {}
    }
    printer.decoded?;
    unless_closed(printer.written)
}

type Ranges = BTreeMap<i32, Range<i64>>;

/// Fails if a record of the cut would be left out in silence.
async fn check_readable(cluster: &mut Cluster, flags: &Consume, cut: &CutTopic, wanted: &Ranges) -> anyhow::Result<()> {
    let mut topic = cluster.topic(&cut.name, false).await?;
    let partitions: Vec<_> = wanted.keys().copied().collect();
    let starts = cluster.offsets(&mut topic, EARLIEST, Isolation::Uncommitted, &partitions).await?;
    let due_ends = cluster.offsets(&mut topic, LATEST, Isolation::Uncommitted, &partitions).await?;
    let report = |loss: &str| {
        let remedy = "--from beginning prints what is left, and `sakia topic undelete --at-cut` brings all back";
        ensure!(flags.from.is_some(), "{loss}; {remedy}");
        note(&format!("warning: {loss}"));
        Ok(())
    };
    if cut.is_compacted {
        report("the topic has been compacted since the cut, so later records may have replaced some of the cut's")?;
    }
    for (partition, offsets) in wanted {
        ensure!(
            offsets.end <= due_ends[partition],
            "partition {partition} has records of the cut that are not due yet"
        );
        let first = cut.starts.get(*partition as usize).copied().unwrap_or_default();
        let gone = first..offsets.start.min(offsets.end);
        if !gone.is_empty() && offsets.start <= starts[partition] {
            let last = gone.end - 1;
            report(&format!(
                "offsets {first} to {last} of partition {partition} are in the cut, and have been deleted since"
            ))?;
        }
    }
    Ok(())
}

/// How transactions ended before the cut: by partition, producer and the marker's offset.
#[derive(Default)]
struct Markers(BTreeMap<(i32, i64, i64), Outcome>);

impl Markers {
    async fn read_next(&mut self, consumer: &mut Consumer) -> Result<ControlFlow<()>, sakia_client::Error> {
        let note = |partition, header: &Header, batch: &[u8]| {
            // The consumer fails on a marker that cannot be read.
            if let Ok(Some(marker)) = Marker::read(batch) {
                self.0.insert((partition, header.producer_id, header.base_offset), marker.outcome);
            }
            false
        };
        consumer.poll_batches(note, |_, _| ControlFlow::Continue(())).await
    }

    /// A batch with no later marker of its producer was in an open transaction.
    fn is_committed(&self, partition: i32, header: &Header) -> bool {
        let later = (partition, header.producer_id, header.base_offset)..(partition, header.producer_id, i64::MAX);
        !header.is_transactional() || self.0.range(later).next().is_some_and(|(_, outcome)| *outcome == Outcome::Commit)
    }
}

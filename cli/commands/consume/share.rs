//! `sakia consume --share`: a worker on a share group's queue.

use std::ops::ControlFlow;

use anyhow::{Context, bail};
use sakia_client::{Cluster, Resource, SHARE, ShareConsumer, Topic};

use super::{Consume, Printer};
use crate::commands::consent::counted;
use crate::host::interruption;
use crate::output::{self, note, unless_closed};

const RESET: &str = "share.auto.offset.reset";

pub(super) async fn run(flags: &Consume, group: &str) -> anyhow::Result<()> {
    check_flags(flags, group)?;
    let failed = || format!("cannot read as share group {group:?}");
    let mut cluster = flags.connect.cluster().await?;
    let topic = cluster.topic(&flags.topic, false).await?;
    if let Ok(Some(found)) = cluster.group(group).describe().await
        && found.protocol != SHARE
    {
        bail!("group {group:?} is a consumer group; read with --group, or choose another name");
    }
    let mut printer = Printer::new(flags).await?;
    if printer.flow().is_break() {
        return Ok(());
    }
    let new_group = new_group_note(&mut cluster, &topic, group).await;
    let mut consumer = ShareConsumer::start(cluster, topic, group);
    let worked = work(&mut consumer, &mut printer, new_group).await;
    consumer.leave().await;
    worked.and(printer.decoded).with_context(failed)?;
    unless_closed(printer.written)
}

fn check_flags(flags: &Consume, group: &str) -> anyhow::Result<()> {
    let topic = &flags.topic;
    if flags.from.is_some() {
        bail!(
            "--from does not apply to a share group, which keeps its own place; set its {RESET} before it begins, or \
             run: sakia group reset-offsets {group} --share --topic {topic} --to START"
        );
    }
    if flags.isolation.is_some() {
        bail!(
            "--isolation does not apply to a share group, whose members all see the same records; run: \
             sakia group config set {group} share.isolation.level=read_committed (or read_uncommitted)"
        );
    }
    if flags.partition.is_some() {
        bail!("--partition does not apply to a share group, whose coordinator assigns the partitions; leave it out");
    }
    Ok(())
}

/// Unlike `consume` without `--share`, a new group skips what the topic holds. A worker may lack the ACLs to find out.
async fn new_group_note(cluster: &mut Cluster, topic: &Topic, group: &str) -> Option<String> {
    let name = &topic.name;
    let offsets = cluster.group(group).share_offsets().await.ok()?;
    let begun = offsets.starts.keys().filter(|(topic, _)| topic == name).count();
    let place = match topic.leaders.len().saturating_sub(begun) {
        0 => return None,
        _ if begun == 0 => format!("topic {name}"),
        new => format!("{} of topic {name}", counted(new, "partition")),
    };
    let settings = cluster.settings(Resource::Group(group)).await.unwrap_or_default();
    let unless = match settings.iter().find(|it| it.name.as_str() == RESET).and_then(|it| it.value.as_deref()) {
        Some("latest") => String::new(),
        Some(_) => return None,
        None => format!(", unless its {RESET} says otherwise"),
    };
    Some(format!(
        "note: share group {group} is new to {place} and begins at the end{unless}. For earlier records, stop its \
         members and run: sakia group reset-offsets {group} --topic {name} --to earliest"
    ))
}

/// A record is accepted only after it has been written, so a failure may repeat records and never skips one.
async fn work(
    consumer: &mut ShareConsumer,
    printer: &mut Printer<'_>,
    once_joined: Option<String>,
) -> anyhow::Result<()> {
    let stop = interruption(1)?;
    if stop.run_until_cancelled(consumer.assignment()).await.transpose()?.is_some() {
        once_joined.as_deref().into_iter().for_each(note);
    }
    let mut closed = std::pin::pin!(output::closed());
    while printer.flow().is_continue() {
        let mut loan = tokio::select! {
            biased;
            () = stop.cancelled() => break,
            // Otherwise only a failed write would tell, at the cost of one of the records' deliveries.
            () = &mut closed => break,
            loan = consumer.fetch(printer.left) => loan?,
        };
        let read = loan.read(|partition, record, delivery_count| {
            if stop.is_cancelled() || printer.flow().is_break() {
                return ControlFlow::Break(());
            }
            printer.print(partition, record, Some(delivery_count));
            if printer.decoded.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        printer.flush();
        if printer.written.is_ok() {
            let lost = consumer.accept(loan).await.context("the last records may be delivered again")?;
            if lost > 0 {
                let records = counted(lost, "printed record");
                note(&format!("warning: {records} may be delivered again, since the lock ended before the acceptance"));
            }
        }
        read?;
    }
    Ok(())
}

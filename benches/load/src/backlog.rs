//! How fast a topic that is already written can be read.

use std::collections::BTreeMap;

use anyhow::ensure;
use bytesize::MIB;
use sakia_client::{Cluster, EARLIEST, Isolation};
use serde::Serialize;
use tokio::time::Instant;

use crate::environment::Environment;
use crate::meter::Meter;
use crate::payload;
use crate::reader::{Reader, Received, Scope};
use crate::tally::Check;
use crate::usage::{Usage, Work, cpu_per_gib};

#[derive(Debug, Serialize)]
pub struct BacklogReport {
    pub seconds: f64,
    pub bytes: u64,
    pub mib_per_second: f64,
    pub generator_cpu_seconds_per_gib: Option<f64>,
    pub check: Check,
    pub sakia: Option<Usage>,
}

/// Reads a topic from its beginning to its present end, and checks the records that a benchmark wrote.
pub async fn read_backlog(
    cluster: &mut Cluster,
    name: &str,
    consumers: usize,
    meter: &Meter,
    environment: &Environment,
) -> anyhow::Result<BacklogReport> {
    payload::prepare();
    let mut topic = cluster.topic(name, false).await?;
    let partitions = topic.partitions();
    let starts = cluster.offsets(&mut topic, EARLIEST, Isolation::Uncommitted, &partitions).await?;
    let scope = Scope { trial: None, has_other_writers: true };
    let readers = Reader::connect_all(cluster, name, &starts, consumers, false, scope, environment).await?;

    let pages_before = meter.scrape().await?;
    let cpu_before = (environment.cpu_seconds)();
    let began = Instant::now();
    let Received { mut tally, bytes, .. } =
        Received::merged(environment.in_parallel(readers, Reader::read_to_end).await?);
    let seconds = began.elapsed().as_secs_f64();
    ensure!(bytes > 0, "topic {name:?} holds nothing to read");
    tally.ignore_deleted_beginnings(|partition| starts.get(&partition).is_some_and(|start| *start > 0));
    Ok(BacklogReport {
        seconds,
        bytes,
        mib_per_second: bytes as f64 / MIB as f64 / seconds,
        generator_cpu_seconds_per_gib: cpu_per_gib(cpu_before, (environment.cpu_seconds)(), bytes),
        check: tally.judge(&BTreeMap::new(), false),
        sakia: Usage::between(
            &pages_before,
            &meter.scrape_if_possible().await,
            Work::Reading,
            bytes,
            seconds,
            &meter.billing,
        ),
    })
}

//! `sakia bench` with no subcommand: creates a topic, puts a load on it, reports, and deletes the topic.

use std::fs::OpenOptions;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sakia_client::{Cluster, Error, Topic};
use sakia_load::{Environment, Runner, Search};
use sakia_protocol::ResponseError;

use super::flags::{LoadFlags, Target};
use super::report::{Report, Setup};
use crate::host::interruption;
use crate::output::note;

/// How long a new topic may take to reach the broker that is asked about it.
const NEW_TOPIC_ATTEMPTS: usize = 100;
const NEW_TOPIC_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn run(flags: &LoadFlags, mut target: Target, environment: &Environment) -> anyhow::Result<()> {
    // Every mistake that can be found is reported before the load begins.
    flags.validate()?;
    let mut cluster = target.cluster().await?;
    let meter = flags.meter.meter()?;
    meter.check().await?;
    if let Some(path) = &flags.plot {
        check_writable(path).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let stop = interruption(1)?;
    let name = flags.topic.topic.clone().unwrap_or_else(|| format!("sakia-bench-{:08x}", rand::random::<u32>()));
    if !flags.topic.existing {
        create_topic(&mut cluster, &name, flags).await?;
    }

    let measuring = async {
        let topic = look_up(&mut cluster, &name, !flags.topic.existing).await?;
        let partitions = topic.leaders.len();
        let load = flags.load(partitions, target.connect.timeout);
        ensure!(
            load.active_partitions <= partitions,
            "--active-partitions is above the topic's {partitions} partitions"
        );
        measure(Runner { cluster: &mut cluster, topic, load, meter: &meter, environment }, flags).await
    };
    let report = stop.run_until_cancelled(measuring).await.context("interrupted").flatten();
    let shown = report.and_then(|report| report.show(flags).and_then(|()| report.verdict()));
    if flags.topic.existing || flags.topic.keep {
        return shown;
    }
    if stop.is_cancelled() {
        note(&format!("deleting topic {name}; interrupt again to leave it"));
    }
    // An interrupted request may have left an unread reply on one of the cluster's connections.
    let deleted = cluster.unconnected_copy().delete_topic(&name).await;
    let left = || format!("topic {name:?} is left; remove it with: sakia topic delete {name}");
    if deleted.is_err() && shown.is_err() {
        note(&left());
    }
    shown.and(deleted.map(drop).with_context(left))
}

/// Leaves the file as it was, or absent.
fn check_writable(path: &Path) -> std::io::Result<()> {
    let existed = path.exists();
    OpenOptions::new().create(true).append(true).open(path)?;
    if existed { Ok(()) } else { std::fs::remove_file(path) }
}

async fn create_topic(cluster: &mut Cluster, name: &str, flags: &LoadFlags) -> anyhow::Result<()> {
    match cluster.create_topic(name, Some(flags.topic.partitions), None, flags.topic_settings()).await {
        // The name is random, so the topic comes from an earlier attempt whose reply was lost.
        Err(Error::Answered(ResponseError::TopicAlreadyExists, _)) if flags.topic.topic.is_none() => Ok(()),
        Err(Error::Answered(ResponseError::TopicAlreadyExists, _)) => {
            bail!("topic {name:?} exists; choose another, or add --existing to write to it for good")
        }
        created => created.with_context(|| format!("cannot create topic {name:?}")),
    }
}

async fn look_up(cluster: &mut Cluster, name: &str, is_new: bool) -> Result<Topic, Error> {
    for _ in 0..if is_new { NEW_TOPIC_ATTEMPTS } else { 0 } {
        if let Some(topic) = cluster.find_topic(name).await? {
            return Ok(topic);
        }
        tokio::time::sleep(NEW_TOPIC_PAUSE).await;
    }
    cluster.topic(name, false).await
}

async fn measure(mut runner: Runner<'_>, flags: &LoadFlags) -> anyhow::Result<Report> {
    let name = &runner.topic.name;
    let setup = Setup::new(flags, name, runner.topic.leaders.len(), runner.load.active_partitions);
    let Some(goal) = flags.latency_goal else {
        note(&format!("writing to {name} for {}", humantime::format_duration(flags.warmup + flags.duration)));
        return Ok(Report { setup, trials: vec![runner.trial(flags.rate).await?], search: None });
    };
    let (search, trials) = Search::run(&mut runner, goal, flags.steps).await?;
    Ok(Report { setup, trials, search: Some(search) })
}

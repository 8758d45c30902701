//! Counts the records that a command is about to put at risk.

use std::time::Duration;

use futures::future::try_join_all;
use sakia_client::{Cluster, EARLIEST, Error, Isolation, LATEST};

use super::consent::counted;

/// A leader that does not answer must not hold up the command.
const COUNT_TIMEOUT: Duration = Duration::from_secs(10);
const TOPICS_AT_ONCE: usize = 16;

/// Which of a log's records to count.
#[derive(Clone, Copy)]
pub(super) enum Among {
    All,
    /// On a scheduled topic, those that can be read now. On any other, all.
    Due,
    Pending,
    /// Those before the first that is as new as this.
    BeforeMs(i64),
}

/// Such as "up to 3 records".
pub(super) async fn records(cluster: &Cluster, topics: &[String], among: Among) -> String {
    let counts = topics.chunks(topics.len().div_ceil(TOPICS_AT_ONCE).max(1)).map(async |topics| {
        // A request that is given up leaves its reply unread on the connection.
        let mut counter = cluster.unconnected_copy();
        let mut total = 0;
        for topic in topics {
            total += count(&mut counter, topic, among).await?;
        }
        Ok::<_, Error>(total)
    });
    let counts = tokio::time::timeout(COUNT_TIMEOUT, try_join_all(counts)).await.ok().and_then(Result::ok);
    // Markers and compacted records have offsets too.
    match counts.and_then(|counts| usize::try_from(counts.iter().sum::<i64>()).ok()) {
        Some(0) => "no records".into(),
        Some(count) => format!("up to {}", counted(count, "record")),
        None => "records that could not be counted".into(),
    }
}

async fn count(cluster: &mut Cluster, name: &str, among: Among) -> Result<i64, Error> {
    let Some(mut topic) = cluster.find_topic(name).await? else { return Ok(0) };
    let partitions = topic.partitions();
    let first = if matches!(among, Among::Pending) { LATEST } else { EARLIEST };
    let starts = cluster.offsets(&mut topic, first, Isolation::Uncommitted, &partitions).await?;
    let mut ends = match among {
        Among::All | Among::Pending => cluster.log_ends(&mut topic, &partitions).await?,
        Among::Due | Among::BeforeMs(_) => {
            cluster.offsets(&mut topic, LATEST, Isolation::Uncommitted, &partitions).await?
        }
    };
    if let Among::BeforeMs(time_ms) = among {
        let firsts_kept = cluster.offsets(&mut topic, time_ms.max(0), Isolation::Uncommitted, &partitions).await?;
        ends.extend(firsts_kept.into_iter().filter(|(_, offset)| *offset >= 0));
    }
    Ok(ends.values().sum::<i64>() - starts.values().sum::<i64>())
}

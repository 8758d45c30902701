//! The consumers of a benchmark, which divide a topic's partitions among them and check every record.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::try_join_all;
use sakia_client::{Cluster, Consumer, ConsumerOptions, Error, Isolation, Start};
use tokio::time::Instant;

use crate::environment::Environment;
use crate::latency::Latencies;
use crate::payload::Stamp;
use crate::schedule::Schedule;
use crate::tally::Tally;

/// An offset for each partition.
pub type Offsets = BTreeMap<i32, i64>;

/// Which records belong to the benchmark.
#[derive(Debug, Clone, Copy)]
pub struct Scope {
    /// `None` takes those of any trial.
    pub trial: Option<u32>,
    /// Others may write to the topic, so a record that is not a benchmark's is no fault.
    pub has_other_writers: bool,
}

/// What consumers received.
#[derive(Debug, Default)]
pub struct Received {
    pub tally: Tally,
    pub end_to_end: Latencies,
    /// The bytes of all values.
    pub bytes: u64,
}

impl Received {
    pub fn merged(all: Vec<Received>) -> Received {
        all.into_iter().fold(Received::default(), |mut sum, one| {
            sum.tally.merge(one.tally);
            sum.end_to_end.merge(&one.end_to_end);
            sum.bytes += one.bytes;
            sum
        })
    }
}

pub struct Reader {
    consumer: Consumer,
    scope: Scope,
    received: Received,
}

impl Reader {
    /// Divides the partitions among at most `count` readers. Without `follow`, they stop at the logs' present ends.
    pub async fn connect_all(
        cluster: &Cluster,
        topic: &str,
        starts: &Offsets,
        count: usize,
        follow: bool,
        scope: Scope,
        environment: &Environment,
    ) -> Result<Vec<Reader>, Error> {
        let options =
            ConsumerOptions { partition: None, start: Start::Latest, follow, isolation: Isolation::Uncommitted };
        let connect = async |index| {
            let partitions: Vec<_> = starts.keys().copied().skip(index).step_by(count).collect();
            let mut consumer = Consumer::unassigned(cluster.unconnected_copy(), topic, options).await?;
            for deleted in consumer.assign(&partitions, |partition| starts.get(&partition).copied()).await? {
                (environment.note)(&format!("warning: {deleted}"));
            }
            Ok(Reader { consumer, scope, received: Received::default() })
        };
        try_join_all((0..count.min(starts.len())).map(connect)).await
    }

    pub async fn read_to_end(mut self) -> Result<Received, Error> {
        while self.poll(None).await?.is_continue() {}
        Ok(self.received)
    }

    /// Reads records as they come, until `ends` is known and reached.
    pub async fn follow(
        mut self,
        schedule: Arc<Schedule>,
        ends: Arc<OnceLock<Offsets>>,
        stall_timeout: Duration,
    ) -> Result<Received, Error> {
        let mut progressed = Instant::now();
        loop {
            let before = self.received.bytes;
            let _ = self.poll(Some(&schedule)).await?;
            if self.received.bytes > before || ends.get().is_none() {
                progressed = Instant::now();
            }
            let Some(ends) = ends.get() else { continue };
            let is_behind = |(partition, next): &(i32, i64)| ends.get(partition).is_some_and(|end| next < end);
            let Some((partition, next)) = self.consumer.positions().find(is_behind) else { return Ok(self.received) };
            if progressed.elapsed() > stall_timeout {
                let stuck = format!("partition {partition} has records from offset {next} on that it does not serve");
                return Err(Error::Fatal(stuck));
            }
        }
    }

    async fn poll(&mut self, schedule: Option<&Schedule>) -> Result<ControlFlow<()>, Error> {
        let Reader { consumer, scope, received } = self;
        // The clock is read once for each reply.
        let mut read_ns = None;
        let polled = consumer.poll(|partition, record| {
            let value = record.value().unwrap_or_default();
            received.bytes += value.len() as u64;
            match Stamp::read(partition, value) {
                Some((stamp, true)) if scope.trial.is_none_or(|trial| trial == stamp.stream.trial) => {
                    received.tally.see(stamp, record.offset);
                    if let Some(schedule) = schedule.filter(|schedule| stamp.due_ns >= schedule.warm_ns) {
                        let read_ns = *read_ns.get_or_insert_with(|| schedule.now_ns());
                        received.end_to_end.record_many(read_ns.saturating_sub(stamp.due_ns), 1);
                    }
                }
                Some((_, true)) | None if scope.has_other_writers => {}
                _ => received.tally.see_corrupt(),
            }
            ControlFlow::Continue(())
        });
        polled.await
    }
}

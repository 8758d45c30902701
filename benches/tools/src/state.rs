//! The state alone, filled with producers: its memory, its checkpoint, and what an eviction costs.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, bail};
use clap::Args;
use prost::Message;
use sakia_state::limits::{Cap, Caps};
use sakia_state::proto::{
    Append, BatchDescription, CreateTopic, InitTransactions, RegisterProducer, Sequence, command, outcome,
};
use sakia_state::{Draft, State};

const PRODUCERS_PER_ENTRY: usize = 100;
const EVICTIONS: usize = 1000;

#[derive(Args)]
pub struct Fill {
    #[arg(long)]
    producers: usize,

    /// How many partitions each producer writes to
    #[arg(long, default_value_t = 0, conflicts_with = "transactional")]
    partitions: i32,

    /// Give each producer a transactional id of 40 bytes
    #[arg(long)]
    transactional: bool,
}

impl Fill {
    pub fn run(self) -> anyhow::Result<()> {
        let mut draft = Draft::new(&State::default(), 0);
        let partitions = self.partitions.max(1);
        let topic = CreateTopic { name: "t".into(), uuid: vec![7; 16], partitions, ..CreateTopic::default() };
        decide(&mut draft, command::Kind::CreateTopic(topic).by(Default::default()))?;
        let mut state = draft.finish().0;
        let before = resident_bytes()?;
        let started = Instant::now();
        for first in (0..self.producers).step_by(PRODUCERS_PER_ENTRY) {
            let mut draft = Draft::new(&state, first as i64 / 1000);
            self.add(&mut draft, first..self.producers.min(first + PRODUCERS_PER_ENTRY))?;
            state = draft.finish().0;
        }
        let bytes = resident_bytes()? - before;
        println!("{} bytes for each producer, filled in {:.1?}", bytes / self.producers.max(1), started.elapsed());

        let started = Instant::now();
        let bytes: usize = state.records().map(|record| record.encode_to_vec().len()).sum();
        println!("a checkpoint of {bytes} bytes, encoded in {:.1?}", started.elapsed());

        let filled = |cap| Cap { limit: self.producers, ..cap };
        let full = Caps::FULL;
        let caps =
            Caps { producers: filled(full.producers), transactional_ids: filled(full.transactional_ids), ..full };
        let started = Instant::now();
        let mut draft = Draft::new(&state, 2 * caps.protected_ms).within(caps);
        self.add(&mut draft, self.producers..self.producers + EVICTIONS)?;
        println!("{:.1?} for each producer that evicts another", started.elapsed() / EVICTIONS as u32);
        Ok(())
    }

    fn add(&self, draft: &mut Draft, numbers: Range<usize>) -> anyhow::Result<()> {
        let ids = numbers.map(|number| self.register(draft, number)).collect::<Result<Vec<_>, _>>()?;
        let batch = |partition, producer_id| {
            let sequence = Some(Sequence { producer_id, ..Sequence::default() });
            BatchDescription { topic: 1, partition, record_count: 1, sequence, ..Default::default() }
        };
        // Those of a partition share one extent, so that extents weigh next to nothing.
        let batches = (0..self.partitions).flat_map(|partition| ids.iter().map(move |id| batch(partition, *id)));
        decide(draft, command::Kind::Append(Append { upload: None, batches: batches.collect(), dead_letters: None }))
            .map(drop)
    }

    fn register(&self, draft: &mut Draft, number: usize) -> anyhow::Result<i64> {
        let init =
            || InitTransactions { transactional_id: format!("{number:040}"), timeout_ms: 1, ..Default::default() };
        let command = match self.transactional {
            true => command::Kind::InitTransactions(init()),
            false => command::Kind::RegisterProducer(RegisterProducer::default()),
        };
        let outcome::Kind::Identity(identity) = decide(draft, command)? else { bail!("no producer id was given") };
        Ok(identity.producer_id)
    }
}

fn decide(draft: &mut Draft, command: command::Kind) -> anyhow::Result<outcome::Kind> {
    draft.decide(&command.into())?.into_result().map_err(|refusal| anyhow::anyhow!(refusal.message))
}

fn resident_bytes() -> anyhow::Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<usize>()? << 10)
}

//! Plain Parquet: a chain of files for each partition.
//!
//! A file is named after the offset at which it starts, and says where it ends. Its conditional create is thus the
//! one step that commits it. Of all the exports that start at an offset one wins, and the others go on from its end.
//!
//! An export to a cut passes transactions that were open at it. Its files say so, and what they leave out later gets
//! a chain of files of its own, by the same rule.
//!
//! | module | holds |
//! |---|---|
//! | `pass` | from logs to files |
//! | `chains` | how far one topic has come |
//! | `folder` | the names of files and marks |
//! | `footer` | what a file says of itself |

mod chains;
mod folder;
mod footer;
mod pass;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_archive::{ArchiveError, Progress};
use sakia_state::Offset;
use tokio_util::sync::CancellationToken;

use self::chains::Chains;
use self::folder::Place;
use self::footer::Chain;
use self::pass::{Goal, Pass};
use crate::source::Source;
use crate::target::Target;

const FOOTERS_READ_AT_ONCE: usize = 16;

pub(crate) struct Files {
    target: Arc<Target>,
    /// In the order of the source's topics.
    topics: Vec<Chains>,
}

impl Files {
    pub(crate) async fn open(
        target: Arc<Target>,
        source: &mut Source,
        progress: &dyn Progress,
    ) -> Result<Files, ArchiveError> {
        let writer = format!("{:032x}", source.archive.host().random_u128());
        let mut topics = Vec::new();
        for exported in &mut source.topics {
            let topic = Arc::clone(&exported.report.name);
            let found = target.survey(&topic).await?;
            exported.report.missed = found.missed;
            let next = found.next.into_iter().map(|(chain, next)| (chain, Offset(next))).collect();
            let mut chains = Chains::open(&target, &topic, next, &writer).await?;
            let follow = async |(chain, offset)| {
                let place = Place { topic: Arc::clone(&topic), chain };
                target.follow(&place, offset).await.map(|footers| (chain, footers))
            };
            let mut unmarked = stream::iter(found.unmarked).map(follow).buffered(FOOTERS_READ_AT_ONCE);
            while let Some((chain, footers)) = unmarked.try_next().await? {
                footers.iter().for_each(|footer| chains.take(chain, footer, exported, progress));
            }
            topics.push(chains);
        }
        Ok(Files { target, topics })
    }

    pub(crate) async fn catch_up(
        &mut self,
        source: &mut Source,
        progress: &dyn Progress,
        stop: &CancellationToken,
    ) -> Result<(), ArchiveError> {
        source.refresh().await?;
        source.measure(|topic, index| self.topics[topic].next(Chain::main(index)));
        let ends = loop {
            match self.goals(source).await {
                Err(overtaken @ ArchiveError::Overtaken { .. }) => source.recover(overtaken).await?,
                goals => break goals?,
            }
        };
        loop {
            let unfinished = |goal: &Goal| {
                let bounds = source.topics[goal.topic].bounds.as_ref();
                let (chain, end) = self.topics[goal.topic].unfinished(bounds, goal.chain.partition, goal.end)?;
                Some(Goal { chain, end, ..*goal })
            };
            let goals: Vec<_> = ends.iter().filter_map(unfinished).collect();
            if goals.is_empty() || stop.is_cancelled() {
                return Ok(());
            }
            match Pass::new(source, &self.target, &mut self.topics, progress, stop).run(&goals).await {
                Err(overtaken @ ArchiveError::Overtaken { .. }) => source.recover(overtaken).await?,
                passed => passed?,
            }
        }
    }

    /// Those of the main chains. A live view must be newer than all that is known of the target, which another export
    /// may be writing.
    async fn goals(&self, source: &mut Source) -> Result<Vec<Goal>, ArchiveError> {
        let state = source.state();
        let mut goals = Vec::new();
        for (topic, chains) in self.topics.iter().enumerate() {
            let mut unstable_offsets = 0;
            for index in 0..source.topics[topic].topic(&state)?.partitions {
                let exported = &source.topics[topic];
                let log = exported.log(&state, index)?;
                let chain = Chain::main(index);
                let next = chains.next(chain);
                if let Some(bounds) = exported.bounds.as_ref().filter(|it| chains.is_beyond(it, index, log)) {
                    return Err(bounds.passed(&exported.report.name, index));
                }
                if next > log.end() {
                    return Err(exported.ahead_of(log, index, next));
                }
                let cut_end = exported.bounds.as_ref().map(|bounds| bounds.end(index));
                let end = cut_end.unwrap_or_else(|| log.last_stable_offset());
                let end = end.min(source.due_end(topic, index, next).await?);
                unstable_offsets += cut_end.unwrap_or(log.end()).abs_diff(end);
                goals.push(Goal { topic, chain, end });
            }
            source.topics[topic].report.unstable_offsets = unstable_offsets;
        }
        Ok(goals)
    }
}

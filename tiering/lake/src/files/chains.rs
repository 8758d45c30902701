//! How far the files of one topic have come, and which typed columns they have.

use std::collections::BTreeMap;
use std::sync::Arc;

use sakia_archive::{ArchiveError, Progress};
use sakia_state::{Log, Offset};
use sakia_store::Part;

use super::footer::{Chain, Deferred, Footer};
use crate::columns::TypedColumns;
use crate::cut::Bounds;
use crate::exported::{Added, Exported};
use crate::format::Format;
use crate::target::{Target, folder_of, parse};

pub(super) struct Chains {
    pub topic: Arc<str>,
    /// Tells this run's files from those of another.
    pub writer: String,
    pub columns: TypedColumns,
    /// How often the columns have changed.
    changes: u32,
    /// Where each chain's next file starts, if not at 0.
    next: BTreeMap<Chain, Offset>,
}

impl Chains {
    pub(super) async fn open(
        target: &Target,
        topic: &Arc<str>,
        next: BTreeMap<Chain, Offset>,
        writer: &str,
    ) -> Result<Chains, ArchiveError> {
        let topic = Arc::clone(topic);
        let mut chains = Chains { topic, writer: writer.into(), columns: TypedColumns::default(), changes: 0, next };
        while target.formats.sides().contains(&Format::Schema)
            && let Some(note) = target.get(&chains.next_columns(), Part::Whole).await?
        {
            chains.take_columns(&note)?;
        }
        Ok(chains)
    }

    /// Offers new columns. Another export's may win, so that all agree on each column's type.
    pub(super) async fn evolve(&mut self, target: &Target, wanted: &TypedColumns) -> Result<(), ArchiveError> {
        self.take_columns(&target.note(&self.next_columns(), wanted).await?)
    }

    fn take_columns(&mut self, note: &[u8]) -> Result<(), ArchiveError> {
        self.columns = parse(&self.next_columns(), note)?;
        self.changes += 1;
        Ok(())
    }

    fn next_columns(&self) -> String {
        format!("{}/_columns-{}.json", folder_of(&self.topic), self.changes + 1)
    }

    pub(super) fn next(&self, chain: Chain) -> Offset {
        self.next.get(&chain).copied().unwrap_or_default()
    }

    /// The partition's chains of deferred records, each with the offset at which its next file starts.
    fn deferred(&self, partition: i32) -> impl Iterator<Item = (Deferred, Offset)> {
        let chains = self.next.range(Chain::main(partition)..Chain::main(partition + 1));
        chains.filter_map(|(chain, next)| Some((chain.deferred?, *next)))
    }

    /// A chain of the partition that lacks committed records below `end`, and how far it is to go.
    pub(super) fn unfinished(&self, bounds: Option<&Bounds>, partition: i32, end: Offset) -> Option<(Chain, Offset)> {
        let is_open = |it: &Deferred| {
            bounds.is_some_and(|bounds| bounds.was_open(partition, it.producer_id, Offset(it.end_offset)))
        };
        let ended = self.deferred(partition).map(|(deferred, _)| deferred).filter(|deferred| !is_open(deferred));
        let ended = ended.map(|it| (Chain { partition, deferred: Some(it) }, end.min(Offset(it.end_offset))));
        ended.chain([(Chain::main(partition), end)]).find(|(chain, end)| self.next(*chain) < *end)
    }

    /// Whether the target has gone past the cut's end, or through a transaction that was open at it.
    pub(super) fn is_beyond(&self, bounds: &Bounds, partition: i32, log: &Log) -> bool {
        let next = self.next(Chain::main(partition));
        let is_deferred = |producer_id, first| {
            self.deferred(partition).any(|(deferred, next)| {
                deferred.producer_id == producer_id && next == first && next.0 < deferred.end_offset
            })
        };
        let mut passed = bounds.open_in(partition).filter(|(_, first)| (log.start()..next).contains(first));
        next > bounds.end(partition) || passed.any(|(producer_id, first)| !is_deferred(producer_id, first))
    }

    /// Moves past a file that is in the target, whoever wrote it.
    pub(super) fn take(&mut self, chain: Chain, footer: &Footer, exported: &mut Exported, progress: &dyn Progress) {
        self.next.insert(chain, Offset(footer.end_offset));
        for (deferred, start) in footer.deferred_chains(chain.partition) {
            self.next.entry(deferred).or_insert(Offset(start));
        }
        if footer.writer == self.writer {
            let Footer { records, invalid_keys, invalid_values, .. } = *footer;
            exported.report.added += Added { files: 1, records, invalid_keys, invalid_values };
        }
        footer.missed(chain.partition).into_iter().for_each(|missed| exported.miss(missed, progress));
    }
}

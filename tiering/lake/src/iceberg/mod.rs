//! Iceberg tables of format version 2, one for each topic. `docs/iceberg.md` states what is stored.
//!
//! A round takes every table to what was committed at one journal entry. A long one goes in stages, which are committed
//! to a branch that no reader follows, so only whole rounds are ever current.
//!
//! Each module imports only those in the rows below its own.
//!
//! | module | holds |
//! |---|---|
//! | `stage`, `merge`, `sweep` | from logs to data files; merging small ones; deleting what no snapshot needs |
//! | `goal`, `commit`, `writer` | what a round is to reach; adding a snapshot; the data files of one attempt |
//! | `table`, `held` | a table's newest version; transactions that wait for a schedule |
//! | `metadata`, `position`, `catalog` | a table's JSON; which records a snapshot has; the REST catalog |
//! | `manifest` | the records of manifests and their lists |
//! | `avro`, `names` | their container files; the names of a table's files |

mod avro;
mod catalog;
mod commit;
mod goal;
mod held;
mod manifest;
mod merge;
mod metadata;
mod names;
mod position;
mod stage;
mod sweep;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_archive::{ArchiveError, Progress, Span};
use sakia_state::PartitionId;
use tokio_util::sync::CancellationToken;

pub use self::catalog::Answer;
use self::commit::{Change, Stamp};
use self::goal::Goal;
use self::held::Pending;
use self::stage::Stage;
use self::table::{Round, Table};
use crate::request::Request;
use crate::source::Source;
use crate::target::{Target, contended};

const TABLES_AT_ONCE: usize = 16;

pub(crate) struct Tables {
    /// In the order of the source's topics.
    tables: Vec<Table>,
    pending: BTreeMap<PartitionId, Pending>,
    is_served: bool,
}

impl Tables {
    pub(crate) async fn open(
        target: Arc<Target>,
        source: &mut Source,
        request: &Request,
    ) -> Result<Self, ArchiveError> {
        let table = |name| Table::new(&target, name, request, &**source.archive.host());
        let tables = source.topics.iter().map(|exported| table(&exported.report.name)).collect();
        let mut tables = Tables { tables, pending: BTreeMap::new(), is_served: request.has_catalog };
        tables.load().await?;
        for (exported, table) in source.topics.iter_mut().zip(&tables.tables) {
            exported.report.missed = table.missed.clone();
        }
        tables.serve(source);
        Ok(tables)
    }

    pub(crate) async fn catch_up(
        &mut self,
        source: &mut Source,
        progress: &dyn Progress,
        stop: &CancellationToken,
    ) -> Result<(), ArchiveError> {
        let mut first_entry = None;
        loop {
            self.tables.iter_mut().for_each(|table| table.has_news = false);
            let result = self.round(source, &mut first_entry, progress, stop).await;
            // Another export may be the cause: it has taken a version, or swept what an old one refers to.
            let loaded = if result.is_err() { self.load().await } else { Ok(()) };
            let has_news = loaded.is_ok() && self.has_news();
            self.report(source, progress);
            match result {
                Err(ArchiveError::Refused(_)) if loaded.is_err() => return loaded,
                Err(_) if has_news && source.cut.is_none() && self.has_reached(first_entry) => return Ok(()),
                Err(_) if has_news => tracing::debug!("another export has written to a table"),
                Err(overtaken @ ArchiveError::Overtaken { .. }) => source.recover(overtaken).await?,
                result => return result,
            }
        }
    }

    async fn round(
        &mut self,
        source: &mut Source,
        first_entry: &mut Option<u64>,
        progress: &dyn Progress,
        stop: &CancellationToken,
    ) -> Result<(), ArchiveError> {
        source.refresh().await?;
        self.measure(source);
        let goal = Goal::of(source, &self.tables, &mut self.pending).await?;
        first_entry.get_or_insert(goal.entry);
        if self.agreed().is_some() && self.tables.iter().enumerate().all(|(at, table)| goal.is_met_by(at, table)) {
            // A catalog also shows the tags and merges of other exports.
            return if self.is_served { self.load().await } else { Ok(()) };
        }
        self.load().await?;
        progress.begin("exporting", stage::spans(source, &self.tables, &goal)?.iter().map(Span::bytes).sum());
        while !stop.is_cancelled() {
            if self.has_news() {
                return Err(contended("a table's next version"));
            }
            let Stage { changes, cut_short } = stage::read(source, &self.tables, &goal, progress, stop).await?;
            let whole = cut_short.is_none().then_some(&goal);
            self.commit(changes, whole, source.archive.host().now_ms()).await?;
            self.report(source, progress);
            let Some(reason) = cut_short else { break };
            reason?;
            self.measure(source);
            self.tend(source, progress, stop).await;
        }
        self.tend(source, progress, stop).await;
        Ok(())
    }

    /// A whole round gives every table a snapshot, so that all name its entry.
    async fn commit(&mut self, changes: Vec<Change>, whole: Option<&Goal>, now_ms: i64) -> Result<(), ArchiveError> {
        let time_ms = self.tables.iter().map(|table| table.metadata.last_updated_ms + 1).fold(now_ms, i64::max);
        let round = whole.map(|goal| Round { entry: goal.entry, time_ms });
        let stamp = Stamp { round, cut: whole.and_then(|goal| goal.cut.as_deref()), time_ms };
        let has_moved =
            |table: &Table, change: &Change| (0..).zip(&change.positions).any(|it| table.position(it.0) != it.1);
        let changed = self.tables.iter_mut().zip(changes).filter(|it| whole.is_some() || has_moved(it.0, &it.1));
        let prepared = stream::iter(changed)
            .map(async |(table, change)| table.append(change, stamp).await.map(|prepared| (prepared, table)));
        let prepared: Vec<_> = prepared.buffered(TABLES_AT_ONCE).try_collect().await?;
        // Of two racing rounds, the one that loses the first table leaves the others alone.
        let mut prepared = prepared.into_iter().map(async |(prepared, table)| table.commit(prepared).await);
        if let Some(first) = prepared.next() {
            first.await?;
        }
        stream::iter(prepared).buffer_unordered(TABLES_AT_ONCE).try_collect().await
    }

    /// The records are safe whatever becomes of this, and the next round tries again.
    async fn tend(&mut self, source: &Source, progress: &dyn Progress, stop: &CancellationToken) {
        for table in self.tables.iter_mut().take_while(|_| !stop.is_cancelled()) {
            let merged = table.merge(&source.archive, stop).await;
            if let Err(error) = merged.and(table.sweep().await)
                && (table.load().await.is_err() || !table.has_news)
            {
                progress.warn(&format!("cannot merge or delete the old files of {}: {error}", table.folder.key));
            }
        }
    }

    async fn load(&mut self) -> Result<(), ArchiveError> {
        stream::iter(&mut self.tables).map(Table::load).buffer_unordered(TABLES_AT_ONCE).try_collect().await
    }

    fn has_news(&self) -> bool {
        self.tables.iter().any(|table| table.has_news)
    }

    /// The round of all current snapshots, if they have the same.
    fn agreed(&self) -> Option<Round> {
        let round = self.tables.first()?.round()?;
        self.tables.iter().all(|table| table.round() == Some(round)).then_some(round)
    }

    fn has_reached(&self, entry: Option<u64>) -> bool {
        self.agreed().zip(entry).is_some_and(|(round, entry)| round.entry >= entry)
    }

    fn measure(&self, source: &mut Source) {
        source.measure(|topic, index| self.tables[topic].position(index).oldest());
    }

    fn report(&mut self, source: &mut Source, progress: &dyn Progress) {
        for (exported, table) in source.topics.iter_mut().zip(&mut self.tables) {
            exported.report.added += std::mem::take(&mut table.added);
            exported.report.metadata = (table.version() > 0).then(|| table.metadata_uri());
            exported.report.entry = table.round().map(|round| round.entry);
            table.missed.iter().for_each(|missed| exported.miss(*missed, progress));
        }
        if self.agreed().is_some() {
            self.serve(source);
        }
    }

    fn serve(&self, source: &Source) {
        let tables = source.topics.iter().zip(&self.tables).filter(|(_, table)| table.round().is_some());
        let tables =
            tables.map(|(it, table)| (Arc::clone(&it.report.name), (table.metadata_uri(), table.json.clone())));
        *source.status.tables.lock() = Some(tables.collect());
    }
}

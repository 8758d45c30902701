//! Merging a partition's small files. It is a snapshot of its own, which incremental readers skip.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use sakia_archive::{Archive, ArchiveError};
use tokio_util::sync::CancellationToken;

use super::commit::{Change, Stamp};
use super::manifest::Entry;
use super::table::Table;
use super::writer::Writer;
use crate::columns::Layout;
use crate::exported::Added;
use crate::parquet::RowGroups;

const FILES_READ_AT_ONCE: usize = 3;

/// How many of the smallest files to merge, if any. `sizes` are in order.
///
/// A file joins only those that make it much larger, so each byte is written again only a few times. A partition that
/// is still being written waits for more files, and rewrites less, than one whose time is over.
fn count_to_merge(sizes: impl Iterator<Item = u64>, is_over: bool) -> usize {
    let (count_min, factor) = if is_over { (2, 4) } else { (8, 1) };
    let mut smaller = 0;
    let mut count = 0;
    for (before, size) in sizes.enumerate() {
        if size <= factor * smaller {
            count = before + 1;
        }
        smaller += size;
    }
    if count < count_min { 0 } else { count }
}

impl Table {
    pub(super) async fn merge(&mut self, archive: &Archive, stop: &CancellationToken) -> Result<(), ArchiveError> {
        let formats = self.target.formats;
        let time_ms = archive.host().now_ms();
        let mut contents = self.contents(&self.written).await?;
        // Nulls for the columns that came later could take any amount of memory, so a file keeps its own.
        let kind = |entry: &Entry| (entry.partition(), entry.small());
        contents.entries.sort_by_cached_key(|entry| (kind(entry), entry.data_file.file_size_in_bytes));
        let layout = Layout::new(formats, &self.columns);
        let mut writer = Writer::new(archive, self);
        let mut result = Ok(());
        for files in contents.entries.chunk_by_mut(|one, next| kind(one) == kind(next)) {
            let (partition, Some(last_id)) = kind(&files[0]) else { continue };
            let is_over = partition.is_some_and(|it| it < formats.partition_by.of(time_ms));
            let count = count_to_merge(files.iter().map(|it| it.data_file.file_size_in_bytes), is_over);
            if count == 0 || stop.is_cancelled() {
                continue;
            }
            let files = &mut files[..count];
            files.sort_by_key(|entry| entry.sequence_number);
            let before = writer.entries.len();
            match self.copy(files, &Arc::new(layout.as_of(last_id)), &mut writer).await? {
                Ok(()) => files.iter_mut().for_each(|entry| entry.delete(writer.attempt)),
                Err(damage) => {
                    writer.keep_only(before);
                    result = Err(damage);
                }
            }
        }
        writer.flush().await?;
        let Writer { attempt, entries, .. } = writer;
        if !entries.is_empty() {
            contents.entries.extend(entries);
            let columns = self.columns.clone();
            let positions = self.positions.clone();
            let change = Change { attempt, contents, added: Added::default(), columns, positions, missed: Vec::new() };
            let stamp = Stamp { round: self.round().filter(|_| self.is_whole()), cut: None, time_ms };
            self.commit(self.prepare(change, stamp).await?).await?;
        }
        self.written.clear();
        result
    }

    /// Of one partition. The inner error names a file that cannot be read, which stops no other merge.
    async fn copy(
        &self,
        files: &[Entry],
        layout: &Arc<Layout>,
        writer: &mut Writer<'_>,
    ) -> Result<Result<(), ArchiveError>, ArchiveError> {
        let partition = files[0].partition();
        let files = || files.iter().map(|entry| &entry.data_file);
        let reads = stream::iter(files()).map(|it| self.read(&it.file_path).map(move |read| (it, read)));
        let mut reads = reads.buffered(FILES_READ_AT_ONCE);
        while let Some((file, read)) = reads.next().await {
            let groups = match read {
                Ok(bytes) => {
                    Some(bytes).filter(|it| it.len() as u64 == file.file_size_in_bytes).and_then(RowGroups::open)
                }
                Err(error) => return Ok(Err(error)),
            };
            let mut records = 0;
            for (groups, group) in groups.iter().flat_map(|it| (0..it.count()).map(move |group| (it, group))) {
                let Some(read) = groups.read(group, writer.rows(partition, || Arc::clone(layout))) else { break };
                records += read;
                writer.settle(partition, false).await?;
            }
            if records != file.record_count {
                return Ok(Err(self.damaged(&file.file_path)));
            }
        }
        writer.send(partition).await.map(Ok)
    }
}

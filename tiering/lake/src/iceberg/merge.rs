//! Merging a partition's small files. It is a snapshot of its own, which incremental readers skip.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use sakia_archive::{Archive, ArchiveError};
use tokio_util::sync::CancellationToken;

use super::commit::{Change, Stamp};
use super::manifest::{DELETED, Entry};
use super::names::is_small;
use super::table::Table;
use super::writer::Writer;
use crate::columns::Layout;
use crate::exported::Added;
use crate::parquet::RowGroups;
use crate::target::unreadable;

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
        let mut contents = self.contents(Some(&self.written)).await?;
        let mut small: Vec<_> = contents.entries.iter_mut().filter(|it| is_small(&it.data_file.file_path)).collect();
        small.sort_by_key(|entry| (entry.partition(), entry.data_file.file_size_in_bytes));
        let layout = Arc::new(Layout::new(formats, &self.columns));
        let mut writer = Writer::new(archive, self);
        for files in small.chunk_by_mut(|one, next| one.partition() == next.partition()) {
            let is_over = files[0].partition().is_some_and(|it| it < formats.partition_by.of(time_ms));
            let count = count_to_merge(files.iter().map(|it| it.data_file.file_size_in_bytes), is_over);
            if count == 0 || stop.is_cancelled() {
                continue;
            }
            let files = &mut files[..count];
            files.sort_by_key(|entry| entry.sequence_number);
            self.copy(files, &layout, &mut writer).await?;
            for entry in files {
                entry.status = DELETED;
                entry.snapshot_id = writer.attempt.snapshot_id;
            }
        }
        writer.flush().await?;
        let Writer { attempt, entries, .. } = writer;
        if !entries.is_empty() {
            contents.entries.extend(entries);
            let columns = self.columns.clone();
            let positions = self.positions.clone();
            let change = Change { attempt, contents, added: Added::default(), columns, positions, missed: Vec::new() };
            let stamp = Stamp { entry: self.entry().filter(|_| self.is_whole()), cut: None, time_ms };
            self.commit(self.prepare(change, stamp).await?).await?;
        }
        self.written.clear();
        Ok(())
    }

    /// Of one partition.
    async fn copy(
        &self,
        files: &[&mut Entry],
        layout: &Arc<Layout>,
        writer: &mut Writer<'_>,
    ) -> Result<(), ArchiveError> {
        let partition = files[0].partition();
        let mut reads = stream::iter(files).map(|it| self.read(&it.data_file.file_path)).buffered(FILES_READ_AT_ONCE);
        for file in files.iter().map(|entry| &entry.data_file) {
            let damaged = || unreadable(self.folder.key_of(&file.file_path));
            let bytes = reads.try_next().await?.filter(|bytes| bytes.len() as u64 == file.file_size_in_bytes);
            let groups = bytes.and_then(RowGroups::open).ok_or_else(damaged)?;
            let mut records = 0;
            for group in 0..groups.count() {
                records += groups.read(group, writer.rows(partition, || Arc::clone(layout))?).ok_or_else(damaged)?;
                writer.settle(partition, false).await?;
            }
            if records != file.record_count {
                return Err(damaged());
            }
        }
        writer.send(partition).await
    }
}

//! Deleting the files that no snapshot needs, with no clock and no list of garbage.
//!
//! A file enters the table only with the version in its name, and never comes back once it has left. So one that is
//! older than the oldest snapshot is needed only if that snapshot or a tagged one has it, and a younger one only if its
//! attempt won. One of a version that does not exist yet may be a racing export's, and stays.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use sakia_archive::ArchiveError;
use sakia_store::Scope;

use super::names::Name;
use super::table::Table;

/// A sweep lists the whole table, so it waits for so many versions, and for one more for each thousand files.
const VERSIONS_BETWEEN: i64 = 10;
const FILES_PER_VERSION: i64 = 1000;
/// Each lists all snapshots, so they cannot all stay where those are many. The default of 100 rounds needs no more.
const VERSIONS_KEPT_MAX: i64 = 200;
const KEYS_PER_DELETE: usize = 250;

impl Table {
    pub(super) async fn sweep(&mut self) -> Result<(), ArchiveError> {
        let version = self.version();
        let Some(oldest) = self.metadata.oldest().filter(|_| version >= self.sweep_due) else { return Ok(()) };
        let oldest = oldest.sequence_number;
        self.sweep_due = version + VERSIONS_BETWEEN;
        let snapshots = || self.metadata.snapshots.iter();
        let won: BTreeSet<_> = snapshots().map(|snapshot| snapshot.snapshot_id).collect();
        let mut manifests = BTreeSet::new();
        let mut data = BTreeSet::new();
        for snapshot in snapshots().filter(|snapshot| snapshot.sequence_number <= oldest) {
            manifests.extend(Name::parse(&snapshot.manifest_list));
            for manifest in self.manifests(snapshot).await? {
                if Name::parse(&manifest.manifest_path).is_some_and(|name| manifests.insert(name)) {
                    data.extend(self.entries(&manifest).await?.filter_map(|it| Name::parse(&it.data_file.file_path)));
                }
            }
        }

        let mut garbage = Vec::new();
        let mut versions = Vec::new();
        let mut keys = self.target.list(Scope::folder(&self.folder.key));
        while let Some(key) = keys.try_next().await? {
            match (self.folder.version_of(&key), Name::parse(&key)) {
                // Whoever wrote that one sweeps by what it knows.
                (Some(newer), _) if newer > version => return Ok(()),
                (Some(older), _) if older < oldest.max(version - VERSIONS_KEPT_MAX) => versions.push(key),
                (None, Some(name)) if name.attempt.version <= version => {
                    let is_young = name.attempt.version > oldest && won.contains(&name.attempt.snapshot_id);
                    let is_unused = key == self.folder.data(name) && !data.contains(&name)
                        || key == self.folder.manifest(name) && !manifests.contains(&name);
                    garbage.extend((is_unused && !is_young).then_some(key));
                }
                _ => {}
            }
        }
        self.sweep_due += data.len() as i64 / FILES_PER_VERSION;
        // Versions go last. An export that creates one of them again then finds no manifest list by which to sweep.
        for keys in garbage.chunks(KEYS_PER_DELETE).chain(versions.chunks(KEYS_PER_DELETE)) {
            self.target.delete(keys).await?;
        }
        Ok(())
    }
}

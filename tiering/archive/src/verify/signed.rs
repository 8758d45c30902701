//! The bucket's objects against its signed manifest.

use std::collections::BTreeMap;

use sakia_kernels::worm::{ObjectSet, ObjectSetFacts, worm_object_set_decision};
use sakia_state::signing::halves;
use sakia_wal::bucket::{BucketError, keys};

use super::report::Report;
use crate::manifest;
use crate::progress::Progress;
use crate::reader::Archive;

/// Reports each way in which the store is not the one that `trusted` signed. With `quick` it compares sizes only.
pub(super) async fn check(
    archive: &Archive,
    trusted: &[u8; 32],
    quick: bool,
    progress: &dyn Progress,
    report: &mut Report,
) -> Result<(), BucketError> {
    let bucket = archive.bucket();
    let listed = manifest::read(bucket, trusted).await?;
    let mut sizes = manifest::sizes(bucket).await?;
    let stored = sizes.len();
    let same_size = sizes.iter().filter(|(key, size)| !quick && listed.get(*key).is_some_and(|it| it.0 == **size));
    let to_read: BTreeMap<String, u64> = same_size.map(|(key, size)| (key.clone(), *size)).collect();
    progress.begin("checking the manifest", to_read.values().sum());
    let found = manifest::digests(bucket, to_read, progress).await?;
    let mut all: Vec<_> = listed.iter().map(|(key, it)| (key.clone(), Some(*it), sizes.remove(key))).collect();
    all.extend(sizes.into_iter().map(|(key, size)| (key, None, Some(size))));
    let mut agrees = true;
    for (key, listed, stored_bytes) in all {
        let listed = listed.map(|(size, digest)| (size, halves(&digest)));
        let stored_digest = found.get(&key).map(|(_, digest)| halves(digest));
        let reason = match worm_object_set_decision(ObjectSetFacts { listed, stored_bytes, stored_digest }) {
            ObjectSet::Agrees => continue,
            ObjectSet::Unread if quick => continue,
            // The last thing that a restore does is to delete its marker.
            ObjectSet::Missing if key == keys::RESTORE => continue,
            ObjectSet::Missing | ObjectSet::Unread => "it is missing, though the signed manifest lists it",
            ObjectSet::Added => "the signed manifest does not list it; a broker that serves the copy adds such objects",
            ObjectSet::Altered => "it is not the object that the signed manifest lists",
        };
        report.damaged(&key, reason);
        agrees = false;
    }
    if agrees {
        let compared = if quick { "names and sizes" } else { "names, sizes and SHA-256" };
        report.notes.push(format!("the trusted key signed the {compared} of all {stored} objects"));
    }
    Ok(())
}

//! The state against the bucket, both ways: which objects must be tested, and which nothing refers to.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use sakia_kernels::restore::{ArchiveFacts, Reconciled, restore_archive_reconcile};
use sakia_state::{ObjectId, State};
use sakia_store::{Listed, Scope};
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};

use super::object::Subject;
use super::paged::Paged;
use super::pinned::Pinned;
use super::walk::{MISSING_NAMED_MAX, Walk};
use super::{Report, Request};
use crate::error::MISSING;
use crate::reader::{Archive, Span};

/// A listing is given up after this many pages more than its keys account for.
const SPARSE_PAGES_MAX: usize = 50;
const KEYS_PER_PAGE_MIN: usize = 250;
const SEARCHED_IN_PART: &str = "the bucket holds many delete markers, so unreferenced objects were counted only among \
                                Sakia's own, from the oldest in use on";

/// The objects not in `tested`: those of the newest state first, and of them the WAL's, which are soonest collected.
pub(super) async fn take(
    archive: &Archive,
    request: &Request,
    walk: &Walk<'_>,
    state: &State,
    tested: &BTreeSet<ObjectId>,
    report: &mut Report,
) -> Result<(Vec<Subject>, Paged), BucketError> {
    let mut paged = Paged { pages: Vec::new(), sizes: BTreeMap::new() };
    let mut wanted: BTreeMap<ObjectId, Subject> = BTreeMap::new();
    let subject = |object| Subject { key: Key::Object(object), size: None, spans: Vec::new() };
    for (partition, log) in state.logs().filter(|(partition, _)| walk.is_chosen(partition.topic)) {
        for span in log.extents().iter().map(|extent| Span::whole(partition, extent)) {
            if let Some(object) = span.object() {
                let spans = &mut wanted.entry(object).or_insert_with(|| subject(object)).spans;
                if span.extent.page().is_some() { &mut paged.pages } else { spans }.push(span);
            }
        }
    }
    let takeovers: BTreeSet<ObjectId> = state.takeovers().map(ObjectId::Entry).collect();
    // A store that the WAL has left may be deleted with its takeover entries.
    let kept = takeovers.iter().filter(|entry| archive.bucket().is_in_present_wal_store(**entry) != Some(false));
    let was_walked = |object: &ObjectId| matches!(object, ObjectId::Entry(slot) if *slot >= walk.first);
    let of_history = walk.referenced.iter().filter(|(_, is_chosen)| **is_chosen).map(|(object, _)| object);
    let dropped: Vec<ObjectId> = state.dropped_pages().filter_map(|page| Some(page.stored()?.0)).collect();
    for &object in of_history.chain(kept).chain(&dropped).filter(|object| !was_walked(object)) {
        wanted.entry(object).or_insert_with(|| subject(object));
    }
    let mut pinned = Pinned::read_all(archive, report).await?;
    let tests_pinned = |object: &ObjectId| request.topics.is_empty() && !tested.contains(object) && !was_walked(object);
    for object in pinned.iter().flat_map(|it| it.objects.named()).filter(tests_pinned) {
        wanted.entry(object).or_insert_with(|| subject(object));
    }
    wanted.retain(|object, _| !tested.contains(object));

    report.unreferenced_objects = 0;
    report.unreferenced_bytes = 0;
    report.unreferenced_keys = Vec::new();
    let mut others = Vec::new();
    let mut floors = BTreeSet::new();
    let mut last_birth = 0;
    let mut own = list(archive, walk, &wanted, report).await?;
    // An object that a detach has copied is still read from its parent.
    own.retain(|listed| archive.bucket().parent_of(&listed.key).is_none());
    let inherited: Vec<Listed> = archive.bucket().walk_parents().try_collect().await?;
    for (listed, is_own) in own.into_iter().map(|it| (it, true)).chain(inherited.into_iter().map(|it| (it, false))) {
        let key = Key::parse(&listed.key);
        let mut test = |key| others.push(Subject { key, size: Some(listed.size), spans: Vec::new() });
        let is_referenced = match key {
            Some(Key::Object(object)) => {
                last_birth = last_birth.max(object.name().map_or(0, |name| name.birth));
                let is_pinned = pinned.iter_mut().fold(false, |is_pinned, it| it.note_listed(object) | is_pinned);
                if is_pinned && state.live_bytes(object) == 0 && tests_pinned(&object) {
                    wanted.entry(object).or_insert_with(|| subject(object));
                }
                wanted.entry(object).and_modify(|subject| subject.size = Some(listed.size));
                paged.sizes.extend((state.objects().paged_bytes(object) > 0).then_some((object, listed.size)));
                state.live_bytes(object) > 0
                    || is_pinned
                    || !is_own
                    || walk.referenced.contains_key(&object)
                    || was_walked(&object)
                    || takeovers.contains(&object)
            }
            Some(Key::Checkpoint(slot)) => slot >= walk.first,
            Some(key @ Key::Floor(number)) => {
                floors.insert(number);
                (!request.quick).then(|| test(key));
                true
            }
            Some(
                key @ (Key::Restore | Key::Manifest | Key::Secret | Key::Detached | Key::Move(_) | Key::Released(_)),
            ) => {
                test(key);
                true
            }
            Some(key @ Key::Member(nonce)) => state.member(nonce).map(|_| test(key)).is_some(),
            // These were read with their checkpoints, or by following their chain.
            Some(Key::Cluster | Key::CheckpointPart(_) | Key::Snapshot(_) | Key::Audit(_)) => true,
            Some(Key::Probe(_)) | None => false,
        };
        let facts = ArchiveFacts {
            needed_bytes: is_referenced.then_some(0),
            stored_bytes: Some(listed.size),
            reclaimable: false,
        };
        if restore_archive_reconcile(facts) == Reconciled::Exclude {
            report.unreferenced(listed.key, listed.size);
        }
    }
    for pinned in
        pinned.iter().filter(|_| !report.notes.iter().any(|note| note == SEARCHED_IN_PART)).collect::<Vec<_>>()
    {
        pinned.check_all_listed(archive, report).await?;
    }
    match archive.check_birth(walk.next, last_birth).await {
        Err(BucketError::Damaged { key, reason }) => report.damaged(&key, reason).hides_more = true,
        checked => checked?,
    }
    let mut subjects: Vec<Subject> = wanted.into_values().collect();
    subjects.sort_by_key(|subject| subject.spans.is_empty());
    if tested.is_empty() {
        subjects.extend(others);
        subjects.extend(unlisted_floors(&floors, report));
    }
    Ok((subjects, paged))
}

/// Every object, unless the bucket is so full of delete markers that listing past them could outlast the history.
/// Then it is those of Sakia's objects that are no older than the oldest in use.
async fn list(
    archive: &Archive,
    walk: &Walk<'_>,
    wanted: &BTreeMap<ObjectId, Subject>,
    report: &mut Report,
) -> Result<Vec<Listed>, BucketError> {
    let mut listed = Vec::new();
    let mut listing = archive.bucket().pages(Scope::folder(""));
    let mut pages = 0;
    while pages <= SPARSE_PAGES_MAX + listed.len() / KEYS_PER_PAGE_MIN {
        let Some(page) = listing.try_next().await? else { return Ok(listed) };
        listed.extend(page);
        pages += 1;
    }
    if !report.notes.iter().any(|note| note == SEARCHED_IN_PART) {
        report.notes.push(SEARCHED_IN_PART.into());
    }
    let from_oldest = |folder, is_inside: fn(&ObjectId) -> bool| {
        let births = wanted.keys().filter(|it| is_inside(it)).filter_map(|it| Some(it.name()?.birth));
        keys::born_from(folder, births.fold(walk.first.0, u64::min))
    };
    let scopes = [
        keys::entries_from(walk.first),
        from_oldest(keys::WAL, |object| matches!(object, ObjectId::Upload(_))),
        from_oldest(keys::SEGMENTS, |object| matches!(object, ObjectId::Segment(_))),
        Scope::folder(keys::FLOORS),
        Scope::folder(keys::MEMBERS),
        Scope::folder(keys::MOVES),
        Scope { prefix: keys::RESTORE.into(), after: String::new() },
        Scope { prefix: keys::MANIFEST.into(), after: String::new() },
        Scope { prefix: keys::SECRET.into(), after: String::new() },
    ];
    Ok(stream::iter(scopes).flat_map(|scope| archive.bucket().pages(scope)).try_concat().await?)
}

/// Floors are numbered from 1, and never deleted (R5).
fn unlisted_floors(listed: &BTreeSet<u64>, report: &mut Report) -> Vec<Subject> {
    let mut next = 1;
    let mut unlisted = Vec::new();
    for &number in listed {
        if number.saturating_sub(next) > MISSING_NAMED_MAX {
            report
                .damaged(&keys::floor(next), format!("{MISSING}, and so is every floor from there to {}", number - 1));
        } else {
            unlisted.extend((next..number).map(|number| Subject {
                key: Key::Floor(number),
                size: None,
                spans: Vec::new(),
            }));
        }
        next = number.saturating_add(1);
    }
    unlisted
}

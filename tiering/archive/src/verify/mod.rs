//! Testing all that a cluster's bucket holds, while the cluster runs or not.
//!
//! | module | holds |
//! |---|---|
//! | `walk`, `stranded` | the journal and its checkpoints, and what lies beyond a break in it |
//! | `inventory` | the state against a listing of the bucket |
//! | `paged` | what the state refers to through pages |
//! | `object`, `indexes` | every byte of one object |
//! | `chunk`, `skim` | the same for a large object, as its bytes arrive |
//! | `pinned`, `cut` | what pins keep, and a fork's pins in its parents; one cut alone |
//! | `signed` | the bucket against its signed manifest |
//! | `outcome`, `report` | what was found, in one object and in all |

mod chunk;
mod cut;
pub(crate) mod indexes;
mod inventory;
mod object;
mod outcome;
mod paged;
mod pinned;
mod report;
mod signed;
pub(crate) mod skim;
mod stranded;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use sakia_state::{ObjectId, Offset, OffsetRange, PartitionId, Slot, State};
use sakia_wal::bucket::BucketError;
use sakia_wal::bucket::keys::{self, Key};

use self::object::Subject;
pub(crate) use self::object::Tester;
use self::paged::{Paged, birth_of};
use self::report::shortened;
pub use self::report::{Damage, Lost, Report, Tip, Verdict};
pub(crate) use self::stranded::{Stranded, unnamed};
pub(crate) use self::walk::Walk;
use crate::error::{ArchiveError, MISSING};
use crate::progress::Progress;
use crate::reader::Archive;

const OBJECTS_AT_ONCE: usize = 32;
/// How often it goes on from a newer state before it says that it cannot keep up.
const ROUNDS_MAX: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Request {
    /// Reads metadata only.
    pub quick: bool,
    /// Empty for all.
    pub topics: BTreeSet<String>,
    /// Reads this cut, and nothing else.
    pub cut: Option<String>,
    pub expected_tip: Option<Tip>,
    /// The Ed25519 key that must have signed the store's manifest.
    pub trusted_key: Option<[u8; 32]>,
}

pub async fn verify(archive: &Arc<Archive>, request: &Request, progress: &Arc<dyn Progress>) -> Report {
    verify_rest(archive, request, BTreeSet::new(), progress).await
}

/// Tests only the metadata of the segments that this process has `read_back` with [`Tester::flaw_of`].
pub(crate) async fn verify_rest(
    archive: &Arc<Archive>,
    request: &Request,
    read_back: BTreeSet<ObjectId>,
    progress: &Arc<dyn Progress>,
) -> Report {
    let mut report = Report { cluster_id: Some(archive.cluster_id()), ..Report::default() };
    let mut verification = Verification {
        archive,
        request,
        progress,
        walk: Walk::new(archive, request, progress.as_ref()),
        tester: Tester::new(archive, request.quick, read_back, progress),
        tested: BTreeSet::new(),
    };
    let verified = match &request.cut {
        Some(reference) => cut::check(archive, reference, progress.as_ref(), &mut report).await,
        None => verification.all(&mut report).await,
    };
    if let Err(error) = verified {
        // Damage that ends the verification leaves the rest unread, but the verdict is then certain.
        report.failed(error);
    }
    if let Some(key) = &request.trusted_key
        && let Err(error) = signed::check(archive, key, request.quick, progress.as_ref(), &mut report).await
    {
        report.failed(error);
    }
    if let Err(error) = pinned::check_parents(archive, &mut report).await {
        report.failed(error);
    }
    if let Err(error) = pinned::name_harmed(archive, &mut report).await {
        report.failed(error);
    }
    for (key, damage) in &mut report.damage {
        damage.parent = archive.bucket().parent_of(key).map(|parent| parent.store.clone()).or(damage.parent.take());
    }
    report
}

struct Verification<'job> {
    archive: &'job Arc<Archive>,
    request: &'job Request,
    progress: &'job Arc<dyn Progress>,
    walk: Walk<'job>,
    tester: Arc<Tester>,
    tested: BTreeSet<ObjectId>,
}

impl Verification<'_> {
    async fn all(&mut self, report: &mut Report) -> Result<(), ArchiveError> {
        let mut rounds = 0;
        let state = loop {
            self.walk.advance(report).await?;
            let state = self.walk.view.as_ref().map(|view| Arc::clone(&view.state)).unwrap_or_default();
            self.archive.bucket().check_moves(&state)?;
            self.check_topics(report);
            let (subjects, paged) =
                inventory::take(self.archive, self.request, &self.walk, &state, &self.tested, report).await?;
            rounds += 1;
            match self.test_by_window(subjects, &paged, &state, report).await {
                Some(overtaken) if rounds == ROUNDS_MAX => return Err(overtaken),
                Some(_) if !report.should_give_up() => {}
                _ => break state,
            }
        };
        if let Some(stranded) = &self.walk.stranded {
            let damage = report.damaged(&stranded.key, MISSING);
            damage.hides_more = true;
            damage.lose(stranded.lost(&state));
        }
        // Whatever took the last entry may have taken later ones.
        let last = report.damage.get_mut(&keys::entry(state.slot())).filter(|damage| damage.reason == MISSING);
        last.into_iter().for_each(|damage| damage.hides_more = true);
        if self.walk.next == Slot(1) {
            report
                .unread
                .push("the journal has no entry: no broker has served this store, or all of it is gone".into());
        }
        for (partition, log) in state.logs() {
            if let Some(offset) = indexes::first_discontinuity(log) {
                let Lost { topic, partition, .. } = lost(&state, partition, OffsetRange { base: offset, end: offset });
                let reason =
                    format!("after it, the extents of {topic} partition {partition} do not join at offset {offset}");
                report.damaged(&keys::entry(state.slot()), reason);
            }
        }
        report.schemas = state.schemas().count();
        self.check_tip(&state, report).await?;
        let audit = self.walk.stranded.is_none().then(|| state.audit());
        for damage in self.archive.journal().read_audit(audit, drop).await? {
            report.damaged(&damage.key, damage.reason);
        }
        Ok(())
    }

    fn check_topics(&self, report: &mut Report) {
        let known: BTreeSet<&str> = self.walk.chosen.values().map(AsRef::as_ref).collect();
        for name in self.request.topics.iter().filter(|name| !known.contains(name.as_str())) {
            let message = format!("there is no topic {name:?} in the history; `sakia inspect` lists the topics");
            if !report.unread.contains(&message) {
                report.unread.push(message);
            }
        }
    }

    /// Gives an error if an object with records of `state` was collected meanwhile, so that they now lie elsewhere.
    async fn test_by_window(
        &mut self,
        mut subjects: Vec<Subject>,
        paged: &Paged,
        state: &State,
        report: &mut Report,
    ) -> Option<ArchiveError> {
        let is_paged = |subject: &&Subject| matches!(subject.key, Key::Object(it) if paged.sizes.contains_key(&it));
        let sizes = subjects.iter().filter(|it| !is_paged(it)).filter_map(|subject| subject.size);
        let bytes = sizes.chain(paged.sizes.values().copied()).sum();
        self.progress.begin("reading objects", if self.request.quick { 0 } else { bytes });
        let mut overtaken = None;
        for births in paged.windows() {
            let mut some = subjects.extract_if(.., |subject| births.contains(&birth_of(subject.key))).collect();
            match paged.add_to(&mut some, births, self.archive, state, &self.tested, report).await {
                Err(error @ ArchiveError::Overtaken { .. }) => return Some(error),
                Err(error) => report.failed(error),
                Ok(()) => {}
            }
            overtaken = self.test(some, state, report).await.or(overtaken);
            if report.should_give_up() {
                break;
            }
        }
        overtaken
    }

    async fn test(&mut self, subjects: Vec<Subject>, state: &State, report: &mut Report) -> Option<ArchiveError> {
        let start = |subject: Subject| {
            let key = subject.key;
            let has_records = !subject.spans.is_empty();
            self.archive.spawn(Arc::clone(&self.tester).test(subject)).map(move |outcome| (key, has_records, outcome))
        };
        let mut tests = stream::iter(subjects).map(start).buffer_unordered(OBJECTS_AT_ONCE);
        let mut overtaken = None;
        while let Some((key, has_records, outcome)) = tests.next().await {
            match (outcome, key) {
                (Err(error @ ArchiveError::Overtaken { .. }), _) if has_records => overtaken = Some(error),
                (Err(ArchiveError::Overtaken { .. }), _) => {}
                (Err(error), _) => report.failed(error),
                // A broker takes its key with it when it leaves.
                (Ok(outcome), Key::Member(_)) if outcome.flaw.as_deref() == Some(MISSING) => {}
                (Ok(outcome), _) => {
                    report.objects += 1;
                    report.bytes += outcome.bytes;
                    let all = outcome.lost.into_iter().map(|(partition, offsets)| lost(state, partition, offsets));
                    let live = all.filter(|lost| lost.offsets.base < lost.offsets.end).collect();
                    if let Some(reason) = outcome.flaw {
                        report.damaged(&key.text(), reason).lose(live);
                    }
                }
            }
            if let Key::Object(object) = key {
                self.tested.insert(object);
            }
            if report.should_give_up() {
                report.unread.push("the store keeps failing, so the rest was not read".into());
                break;
            }
        }
        overtaken
    }

    async fn check_tip(&self, state: &State, report: &mut Report) -> Result<(), BucketError> {
        if let Some(view) = self.walk.view.as_ref().filter(|_| self.walk.stranded.is_none())
            && let Some(takeover_hash) = self.takeover_hash(state, state.slot()).await?
        {
            let tip = Tip { slot: state.slot().0, hash: shortened(&view.hash), takeover_hash };
            report.tip = Some((tip, state.wall_ms()));
        }
        let Some(expected) = self.request.expected_tip else { return Ok(()) };
        let slot = Slot(expected.slot);
        let key = keys::entry(Slot(expected.slot));
        if slot >= self.walk.next {
            let end = self.walk.next.0 - 1;
            let reason =
                format!("{MISSING}: it is the expected tip, and the journal has been cut off after entry {end}");
            report.damaged(&key, reason).hides_more = true;
            return Ok(());
        }
        let differs = match (self.walk.hash_at_expected, self.takeover_hash(state, slot).await?) {
            (Some(hash), _) => hash != expected.hash,
            // The entry is damaged, and has been reported.
            _ if slot >= self.walk.first || slot > state.slot() => false,
            (None, Some(hash)) if hash == expected.takeover_hash => {
                report.notes.push("the expected tip has left the history; its takeover entry is unchanged".into());
                false
            }
            (None, Some(_)) => true,
            (None, None) => state.takeovers().all(|epoch| epoch > slot),
        };
        if differs {
            let reason = "it is not the expected tip: the journal was cut off and written on, or is another cluster's";
            report.damaged(&key, reason).hides_more = true;
        }
        Ok(())
    }

    /// Of the last takeover entry up to `slot`, if that can be read.
    async fn takeover_hash(&self, state: &State, slot: Slot) -> Result<Option<u128>, BucketError> {
        let Some(epoch) = state.takeovers().take_while(|epoch| *epoch <= slot).last() else { return Ok(None) };
        if epoch < self.walk.first
            && self.archive.bucket().is_in_present_wal_store(ObjectId::Entry(epoch)) == Some(false)
        {
            return Ok(None);
        }
        match self.archive.journal().read_entry(epoch).await {
            Err(BucketError::Damaged { .. }) => Ok(None),
            read => Ok(read?.map(|entry| shortened(&entry.hash))),
        }
    }
}

/// Offsets that were deleted on purpose are no loss.
pub(crate) fn lost(state: &State, partition: PartitionId, offsets: OffsetRange) -> Lost {
    let base = offsets.base.max(state.log(partition).map_or(Offset(0), |log| log.start()));
    let topic = state.topic(partition.topic).map_or_else(|| unnamed(partition.topic), |topic| topic.name.to_string());
    Lost { topic, partition: partition.index, offsets: OffsetRange { base, end: offsets.end } }
}

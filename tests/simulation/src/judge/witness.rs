//! The bucket itself, and the true history: the first entry that ever landed in each slot.

use std::collections::{BTreeMap, BTreeSet, btree_map};
use std::sync::Arc;

use bytes::Bytes;
use sakia_records::Header;
use sakia_state::format::Format;
use sakia_state::proto::{Record, ShareFact, ShareRun, Undelete, Waited, fact, share_fact};
use sakia_state::{ObjectId, PartitionId, Slot, State};
use sakia_store::{Created, Listed};
use sakia_tiering::segment::{page_range, read_page};
use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::journal::{Entry, View};
use sakia_wal::proto::FloorBody;

use super::access::Access;
use super::freezes::{self, Change};
use super::loans::Loans;
use super::permits::Permits;
use super::pins::{Pins, Snapshot};
use super::schemas::check_levels;
use super::{Item, Place};
use crate::conditions::store_at;
use crate::run::{Check, Run};

pub(crate) struct Witness {
    run: Arc<Run>,
    /// Those that lie in the store where they belong.
    objects: BTreeMap<String, Bytes>,
    /// Those that a fork has found in its parents, until it detaches.
    shared: BTreeMap<String, Bytes>,
    /// By store: owners, probes, and the copies of the moves' entries and records.
    others: BTreeMap<(usize, String), Bytes>,
    /// The store that each move chose.
    moves: BTreeMap<Slot, usize>,
    /// Late writes to a WAL store that had been released. They go when the operator deletes that store.
    after_release: BTreeSet<String>,
    /// By slot, from 0.
    history: Vec<View>,
    floor: Slot,
    pins: Pins,
    /// The partitions for which the audit trail names someone who deleted records.
    audited_trims: BTreeSet<PartitionId>,
    /// Each with its producer and its first sequence.
    skipped: BTreeSet<(PartitionId, i64, i32)>,
    loans: Loans,
    pub permits: Permits,
    pub access: Access,
    /// The furthest that an entry's wall time has been ahead. A lone broker's wrong clock can be believed.
    wall_lead_ms: i64,
    /// Creates and deletes that changed something.
    pub writes: u64,
}

pub(crate) fn entry_in(object: &Bytes) -> Option<Entry> {
    Entry::read(&frame::open(object, Kind::Entry).ok()?).ok()
}

impl Witness {
    /// The objects that a state refers to, directly or through pages, as the store's own bytes tell.
    fn referents(&self, state: &State) -> BTreeSet<ObjectId> {
        let mut extents: Vec<_> = state.logs().flat_map(|(_, log)| log.extents().iter()).cloned().collect();
        let mut objects = BTreeSet::new();
        while let Some(extent) = extents.pop() {
            objects.extend(extent.stored().map(|(object, _)| object));
            if let Some(page) = extent.page()
                && let Some(index) = self.find(&keys::object(page.object()))
            {
                let range = page_range(page);
                let listed = read_page(&extent, &index[range.start as usize..range.end as usize]);
                self.run.count(if page.depth > 1 { "pages of pages read" } else { "pages read" });
                self.run.demand(listed.is_ok(), Check::Dangling, format_args!("{page:?} cannot be read"));
                extents.extend(listed.unwrap_or_default());
            }
        }
        objects
    }

    pub fn new(run: &Arc<Run>) -> Self {
        Witness {
            run: Arc::clone(run),
            objects: BTreeMap::new(),
            shared: BTreeMap::new(),
            others: BTreeMap::new(),
            moves: BTreeMap::new(),
            after_release: BTreeSet::new(),
            history: vec![View::default()],
            floor: Slot(0),
            pins: Pins::default(),
            audited_trims: BTreeSet::new(),
            skipped: BTreeSet::new(),
            loans: Loans::default(),
            permits: Permits::default(),
            access: Access::default(),
            wall_lead_ms: 0,
            writes: 0,
        }
    }

    /// Begins with the store of a fork or a restored copy, and the state that its journal starts from.
    pub fn found(&mut self, objects: BTreeMap<String, Bytes>, view: View, shared: BTreeMap<String, Bytes>) {
        self.floor = view.state.slot();
        self.history = vec![view; self.floor.0 as usize + 1];
        self.objects = objects;
        self.shared = shared;
        self.check_references();
    }

    fn find(&self, key: &str) -> Option<&Bytes> {
        self.objects.get(key).or_else(|| self.shared.get(key))
    }

    pub fn floor(&self) -> Slot {
        self.floor
    }

    pub fn pin_names(&self) -> Vec<String> {
        self.pins.names().cloned().collect()
    }

    pub fn was_pinned(&self, name: &str) -> bool {
        self.pins.ever.contains(name)
    }

    /// The objects of this store that a pin keeps.
    pub fn kept_by(&self, pin: &str) -> BTreeMap<String, Bytes> {
        let kept = self.objects.iter().filter(|(key, _)| self.pins.keeps(pin, key));
        kept.map(|(key, object)| (key.clone(), object.clone())).collect()
    }

    /// The pins that nothing wants any more, and what only those that are gone have needed.
    pub fn left_of_pins(&self) -> Vec<&String> {
        let wanted: Vec<String> = self.state().wanted_pins().map(|pin| pin.name()).collect();
        let is_kept = |key: Key| match key {
            Key::Snapshot(name) | Key::CheckpointPart(name) if name.birth > self.floor.0 => true,
            _ => self.is_needed(key) || self.pins.excuse(key),
        };
        let stored = self.pins.released.iter().filter(|key| self.objects.contains_key(*key));
        let objects = stored.filter(|key| !Key::parse(key).is_some_and(is_kept));
        self.pins.names().filter(|name| !wanted.contains(name)).chain(objects).collect()
    }

    /// The last undelete that was begun under a name.
    pub fn undelete_as(&self, name: &str) -> Option<Undelete> {
        self.history.iter().rev().find_map(|view| view.state.undeletes().find(|it| it.name() == name)).cloned()
    }

    fn view(&self) -> View {
        self.history[self.history.len() - 1].clone()
    }

    pub fn state(&self) -> Arc<State> {
        self.view().state
    }

    /// `None` if the topic is gone.
    pub fn log_end(&self, place: Place) -> Option<i64> {
        let state = self.state();
        Some(state.log(state.topic_with_uuid(place.topic.id.as_u128())?.partition(place.index)?)?.end().0)
    }

    /// Whether the journal has ever let the batch's producer go on after it, as after one that was refused for good.
    pub fn has_skipped(&self, place: Place, batch: &Header) -> bool {
        let partition = self.state().partition_named(place.topic.name, place.index);
        partition.is_some_and(|partition| self.skipped.contains(&(partition, batch.producer_id, batch.base_sequence)))
    }

    /// The share group's loan of a record, by the number of its delivery.
    pub fn loan(&self, Item { place, offset }: Item, delivery: u32) -> Option<ShareRun> {
        self.loans.find(self.state().partition_named(place.topic.name, place.index)?, offset, delivery)
    }

    /// The cluster's wall time has never been later.
    pub fn latest_wall_ms(&self) -> i64 {
        self.run.latest_ms() + self.wall_lead_ms
    }

    pub fn get(&self, key: &str) -> Option<Bytes> {
        self.objects.get(key).cloned()
    }

    pub fn list(&self, folder: &str) -> Vec<Listed> {
        let prefix = format!("{}/", folder.trim_end_matches('/'));
        let inside = self.objects.iter().filter(|(key, _)| folder.is_empty() || key.starts_with(&prefix));
        inside.map(|(key, object)| Listed { key: key.clone(), size: object.len() as u64 }).collect()
    }

    pub fn wal_store(&self) -> usize {
        self.moves.values().next_back().copied().unwrap_or(0)
    }

    pub fn are_moves_recorded(&self) -> bool {
        self.moves.keys().all(|slot| self.objects.contains_key(&Key::Move(*slot).text()))
    }

    /// Where the WAL was when the key's writer had read all before it.
    fn home_of(&self, key: &str) -> usize {
        self.move_before(key).map_or(0, |(_, store)| store)
    }

    fn move_before(&self, key: &str) -> Option<(Slot, usize)> {
        let slot = match Key::parse(key) {
            Some(Key::Object(ObjectId::Entry(slot))) => slot,
            Some(Key::Object(ObjectId::Upload(name))) => Slot(name.birth),
            _ => Slot(0),
        };
        self.moves.range(..slot).next_back().map(|(slot, store)| (*slot, *store))
    }

    /// The key belongs in a WAL store that brokers have stopped sweeping.
    fn is_released(&self, key: &str) -> bool {
        self.move_before(key)
            .is_some_and(|(slot, store)| store != 0 && self.objects.contains_key(&Key::Released(slot).text()))
    }

    pub fn get_in(&self, store: usize, key: &str) -> Option<Bytes> {
        if store == self.home_of(key) { self.get(key) } else { self.others.get(&(store, key.into())).cloned() }
    }

    pub fn list_in(&self, store: usize, folder: &str) -> Vec<Listed> {
        let others = self.others.iter().filter(|((at, key), _)| *at == store && key.starts_with(folder));
        let others = others.map(|((_, key), object)| Listed { key: key.clone(), size: object.len() as u64 });
        self.list(folder).into_iter().filter(|it| self.home_of(&it.key) == store).chain(others).collect()
    }

    /// Nothing follows a move in the old store (R4), and the new one gets nothing from before it.
    pub fn create_in(&mut self, store: usize, who: &str, key: &str, object: Bytes) -> Created {
        if store == self.home_of(key) {
            if self.is_released(key) && !self.objects.contains_key(key) {
                self.after_release.insert(key.into());
            }
            return self.create(who, key, object);
        }
        let is_move = keys::slot_in(key, keys::entry).is_some_and(|slot| self.moves.get(&slot) == Some(&store));
        let is_record = matches!(Key::parse(key), Some(Key::Move(slot)) if self.moves.get(&slot) == Some(&store));
        let is_sound = is_record
            || key == keys::OWNER
            || key.starts_with(keys::PROBES)
            || (is_move && self.get(key) == Some(object.clone()));
        self.run.demand(is_sound, Check::Diverged, format_args!("{who} stored {key} in store {store}"));
        match self.others.entry((store, key.into())) {
            btree_map::Entry::Vacant(place) => {
                place.insert(object);
                Created::Stored
            }
            btree_map::Entry::Occupied(_) => Created::AlreadyExists,
        }
    }

    fn create(&mut self, who: &str, key: &str, object: Bytes) -> Created {
        if self.objects.contains_key(key) {
            self.run.trace(who, format_args!("PUT {key}: exists"));
            return Created::AlreadyExists;
        }
        self.run.trace(who, format_args!("PUT {key}: {} bytes, {:08x}", object.len(), sakia_records::crc32c(&object)));
        self.objects.insert(key.into(), object.clone());
        self.writes += 1;
        match Key::parse(key) {
            Some(Key::Object(ObjectId::Entry(_))) => entry_in(&object).iter().for_each(|entry| self.append(entry)),
            Some(Key::Object(ObjectId::Upload(_))) => self.run.count("uploads"),
            Some(Key::Object(ObjectId::Segment(_))) => self.run.count("segments"),
            Some(Key::Floor(_)) => self.follow_floor(&object),
            Some(Key::Detached) => self.check_detached(),
            Some(Key::Released(slot)) => self.check_release(slot),
            _ => {}
        }
        // An envelope that does not parse fails other checks.
        let needed = Key::parse(key).and_then(|key| frame::open(&object, key.kind()?).ok());
        let needed = needed.map_or(0, |opened| opened.envelope.reader_version);
        self.run.demand(needed <= self.state().format(), Check::Format, format_args!("{key} needs format {needed}"));
        Created::Stored
    }

    /// The operator may delete a released store, so no state from the floor on needs anything there.
    fn check_release(&self, slot: Slot) {
        let end = self.moves.range(slot.next()..).next().map_or(Slot(u64::MAX), |(end, _)| *end);
        let is_there = |(object, _)| match object {
            ObjectId::Entry(entry) => (slot..end).contains(&entry),
            ObjectId::Upload(name) => (slot.next()..=end).contains(&Slot(name.birth)),
            ObjectId::Segment(_) => false,
        };
        let pinned = self.pins.keys().filter_map(|key| match Key::parse(key)? {
            Key::Object(object) => Some((object, 0)),
            _ => None,
        });
        let at_floor = self.history[self.floor.0 as usize].state.objects();
        let is_needed = self.floor < end || at_floor.live().chain(pinned).any(is_there);
        self.run.demand(!is_needed, Check::Dangling, format_args!("the store of move {slot} is released too soon"));
        self.run.count("WAL stores released");
    }

    /// The format rises only at an operator's word, and every member and all that is recorded fits it (R2).
    fn check_format(&self, entry: &Entry, after: &State) {
        let facts = || entry.body.facts.iter();
        let is_asked =
            facts().any(|fact| matches!(&fact.kind, Some(fact::Kind::Audited(it)) if it.action == "feature.upgrade"));
        let has_changed = entry.body.slot > 1 && after.format() != self.state().format();
        let oldest_member = after.members().map(|it| it.member.reader_version).min();
        let is_sound = has_changed == is_asked
            && oldest_member.is_none_or(|oldest| oldest >= after.format())
            && facts().all(|fact| fact.needs().format <= after.format());
        self.run.demand(
            is_sound,
            Check::Format,
            format_args!("entry {} is of format {}", after.slot(), after.format()),
        );
        if has_changed {
            self.run.count("upgrades");
        }
        if oldest_member == Some(1) && after.members().any(|it| it.member.reader_version > 1) {
            self.run.count("entries of a mixed cluster");
        }
    }

    /// Only leftovers are evicted (R16).
    fn check_evictions(&self, entry: &Entry, after: &State) {
        let before = self.state();
        for fact in &entry.body.facts {
            let (what, ids) = match &fact.kind {
                Some(fact::Kind::ProducersExpired(expired)) => ("producers evicted", &expired.producer_ids),
                Some(fact::Kind::TransactionsExpired(expired)) => ("transactional ids evicted", &expired.producer_ids),
                _ => continue,
            };
            self.run.count(what);
            let mut windows = before.logs().flat_map(|(partition, _)| before.producers_of(partition));
            let since_ms = after.time_ms() - self.run.caps.protected_ms;
            let is_sound = windows.all(|(id, window)| !ids.contains(&id) || window.written_ms < since_ms)
                && before.open_transactions().all(|open| !ids.contains(&open.producer.producer_id));
            self.run.demand(is_sound, Check::Lost, format_args!("{what} at {} were at work: {ids:?}", after.slot()));
        }
    }

    /// Waits that overlap count once, so they never add up to more than the time that has passed.
    fn check_waits(&self, after: &State) {
        let before = self.state();
        for open in after.open_transactions() {
            let earlier = before.open_transaction_of(open.producer.producer_id).and_then(|it| it.waited);
            let Some(waited) = open.waited.filter(|waited| Some(*waited) != earlier) else { continue };
            let earlier = earlier.unwrap_or(Waited { total_ms: 0, until_ms: open.started_ms });
            let is_sound = (1..=waited.until_ms - earlier.until_ms).contains(&(waited.total_ms - earlier.total_ms))
                && waited.until_ms <= after.time_ms();
            self.run.demand(is_sound, Check::Timeout, format_args!("{waited:?} follows {earlier:?}"));
            self.run.count("waits recorded");
        }
    }

    /// Compaction leaves alone what was committed within `segment.ms`.
    fn check_tails(&self, entry: &Entry, after: &State) {
        for fact in &entry.body.facts {
            let Some(fact::Kind::Compacted(pass)) = fact.kind else { continue };
            let partition = pass.partition.into();
            let Some(topic) = after.topic_of(partition).filter(|it| it.overrides.contains_key("segment.ms")) else {
                continue;
            };
            let lacks = |view: &View| view.state.log(partition).is_none_or(|log| log.end().0 < pass.clean_end);
            let committed = self.history.get(self.history.partition_point(lacks)).map_or(after, |view| &view.state);
            let age_ms = self.run.latest_ms() - committed.time_ms();
            let detail = format_args!("{partition:?} is compacted up to a record that is {age_ms} ms old");
            self.run.demand(age_ms >= topic.settings.segment_ms, Check::Lost, detail);
            self.run.count("tails left alone");
        }
    }

    /// A routine trim has no audit event, but a partition's first always has. Retention's are never recorded.
    fn check_trims(&mut self, entry: &Entry, after: &State) {
        let facts = || entry.body.facts.iter().filter_map(|fact| fact.kind.as_ref());
        let is_audited = facts().any(|fact| matches!(fact, fact::Kind::Audited(it) if it.action == "records.delete"));
        for fact in facts() {
            let fact::Kind::Trimmed(trim) = fact else { continue };
            let partition = trim.partition.into();
            if is_audited {
                self.audited_trims.insert(partition);
            } else if after.topic_of(partition).is_some_and(|topic| !topic.overrides.contains_key("retention.ms")) {
                self.run.count("routine trims");
                let detail = format_args!("the audit trail has nobody who trimmed {partition:?}");
                self.run.demand(self.audited_trims.contains(&partition), Check::Lost, detail);
            }
        }
    }

    /// A fork's own store has all that its history and its pins refer to.
    fn check_detached(&mut self) {
        for key in std::mem::take(&mut self.shared).into_keys().filter(|key| !self.objects.contains_key(key)) {
            let refers_to = |object| self.history[self.floor.0 as usize].state.live_bytes(object) > 0;
            let is_needed = self.pins.need(&key) || matches!(Key::parse(&key), Some(Key::Object(it)) if refers_to(it));
            self.run.demand(!is_needed, Check::Dangling, format_args!("a fork detaches without {key}"));
        }
    }

    /// A floor either rises or changes one pin. A new pin finds all that it is to keep, and no floor has let that go.
    fn follow_floor(&mut self, object: &Bytes) {
        let body: FloorBody = frame::open(object, Kind::Floor).and_then(|opened| opened.body()).unwrap_or_default();
        if body.pins_floor == body.number {
            let detail = format_args!("floor {} changes both its pins and its checkpoint", body.number);
            self.run.demand(body.checkpoint == self.floor.0, Check::Dangling, detail);
        } else {
            self.raise_floor(Slot(body.checkpoint));
        }
        let added = self.pins.added_by(&body).map(|pin| {
            let read = Snapshot::read(pin.snapshot.unwrap_or_default(), &self.objects);
            self.run.demand(read.is_some(), Check::Dangling, format_args!("{} has no snapshot", pin.name));
            let mut snapshot = read.unwrap_or_default();
            for key in self.referents(&snapshot.state).into_iter().map(Key::Object) {
                let is_kept = self.find(&key.text()).is_some() && (pin.slot >= self.floor.0 || self.is_needed(key));
                self.run.demand(is_kept, Check::Dangling, format_args!("{} is too late for {key:?}", pin.name));
                snapshot.keys.insert(key.text());
            }
            self.run.count(if pin.slot < self.floor.0 { "pins below the floor" } else { "pins" });
            (pin.name.clone(), snapshot)
        });
        let added = added.collect();
        let state = self.state();
        self.pins.follow(&self.run, &body, added, &state);
    }

    /// A floor rises, and names a stored checkpoint from before the history window (R5).
    fn raise_floor(&mut self, floor: Slot) {
        let is_old = |view: &View| view.state.time_ms() + view.state.history_ms() <= self.run.latest_ms();
        let is_sound = floor > self.floor
            && self.history.get(floor.0 as usize).is_some_and(is_old)
            && self.objects.contains_key(&keys::checkpoint(floor));
        self.run.demand(is_sound, Check::Dangling, format_args!("a floor at {floor} follows one at {}", self.floor));
        self.run.count("floors");
        if let Some((earlier, later)) = self.history.get(self.floor.0 as usize).zip(self.history.get(floor.0 as usize))
        {
            let logs = earlier.state.records().filter(Record::is_log).chain(later.state.log_changes(&earlier.state));
            let mut restored = State::default();
            let mut records = logs.chain(later.state.records().filter(|record| !record.is_log()));
            let is_same = records.all(|record| restored.restore(record).is_ok()) && restored == *later.state;
            self.run.demand(
                is_same,
                Check::Diverged,
                format_args!("a checkpoint of the changes up to {floor} differs"),
            );
        }
        self.floor = floor;
    }

    fn append(&mut self, entry: &Entry) {
        if entry.body.slot < self.history.len() as u64 {
            let what =
                if entry.is_takeover() { "takeovers in a collected slot" } else { "entries in a collected slot" };
            return self.run.count(what);
        }
        match self.view().extend(entry) {
            Ok(view) => {
                self.run.count(if entry.is_takeover() { "takeovers" } else { "entries" });
                self.run.detail("journal", format_args!("{}: {:?}", entry.body.slot, entry.body.facts));
                self.check_format(entry, &view.state);
                self.check_evictions(entry, &view.state);
                self.check_waits(&view.state);
                self.check_tails(entry, &view.state);
                check_levels(&self.run, &view.state);
                let lead_ms = view.state.time_ms() - self.run.latest_ms();
                self.run.demand(
                    lead_ms <= 0,
                    Check::Time,
                    format_args!("entry {} is {lead_ms} ms ahead", entry.body.slot),
                );
                self.check_trims(entry, &view.state);
                let change = Change { entry, before: &self.state(), after: &view.state };
                freezes::check_entry(&self.run, change, &|object| self.find(&keys::object(object)).cloned());
                self.permits.check_entry(&self.run, change);
                self.access.follow(change, self.run.now_ms());
                self.wall_lead_ms = self.wall_lead_ms.max(view.state.wall_ms() - self.run.latest_ms());
                for fact in &entry.body.facts {
                    if let Some(fact::Kind::Share(ShareFact { group_id, kind })) = &fact.kind
                        && let Some(share_fact::Kind::Changed(change)) = kind
                        // A topic that comes back brings its delivery counts with it.
                        && !self.state().is_undeleting(PartitionId::from(change.partition).topic)
                    {
                        let lock_ms = i64::from(view.state.share_settings(group_id).lock_ms);
                        self.loans.record(&self.run, change, view.state.time_ms() + lock_ms);
                    }
                    if let Some(fact::Kind::BatchesSkipped(skip)) = &fact.kind {
                        self.skipped.extend(skip.batches.iter().filter_map(|batch| {
                            let partition = PartitionId::new(batch.topic, batch.partition);
                            batch.sequence.map(|it| (partition, it.producer_id, it.base_sequence))
                        }));
                    }
                    if let Some(fact::Kind::WalMoved(moved)) = &fact.kind {
                        self.moves.insert(view.state.slot(), store_at(&moved.store));
                        self.run.count(if entry.body.slot == 1 {
                            "clusters founded with a WAL store"
                        } else {
                            "WAL moves"
                        });
                    }
                }
                self.history.push(view);
                self.check_references();
            }
            Err(flaw) => self.run.fail(Check::Diverged, format_args!("entry {} is stored: {flaw:?}", entry.body.slot)),
        }
    }

    pub fn delete(&mut self, store: usize, who: &str, keys: &[String]) {
        for key in keys {
            if store != self.home_of(key) {
                let is_kept = self.others.remove(&(store, key.clone())).is_none() || key.starts_with(keys::PROBES);
                self.run.demand(is_kept, Check::Dangling, format_args!("{who} deleted {key} in store {store}"));
            } else if self.objects.remove(key).is_some() {
                self.run.trace(who, format_args!("DELETE {key}"));
                self.run.count("objects deleted");
                self.writes += 1;
                let is_needed = !key.starts_with(keys::PROBES) && Key::parse(key).is_none_or(|key| self.is_needed(key));
                self.run.demand(!is_needed, Check::Dangling, format_args!("{who} deleted {key}"));
            }
        }
    }

    /// Whether some state from the floor on, or a pin, depends on a key. A member's key can be published again.
    fn is_needed(&self, key: Key) -> bool {
        let mut reachable = self.history.iter().skip(self.floor.0 as usize);
        match key {
            _ if self.pins.need(&key.text()) => true,
            Key::Object(ObjectId::Entry(slot)) if slot >= self.floor => true,
            Key::Object(ObjectId::Entry(slot)) if self.state().takeovers().any(|takeover| takeover == slot) => true,
            Key::Object(object) => reachable.any(|view| view.state.live_bytes(object) > 0),
            Key::Checkpoint(slot) => slot >= self.floor,
            Key::Cluster | Key::Detached | Key::Floor(_) | Key::Audit(_) | Key::Move(_) | Key::Released(_) => true,
            _ => false,
        }
    }

    /// The takeover entries that a collector could delete if it ignored R4.
    pub fn takeovers_below_floor(&self) -> Vec<String> {
        self.state().takeovers().filter(|slot| *slot < self.floor).map(keys::entry).collect()
    }

    /// The keys that a cluster at rest has no reason to hold. By then the floor is at the end and the WAL is empty.
    pub fn leftovers(&self) -> Vec<&str> {
        let state = self.state();
        let referents = self.referents(&state);
        let is_wanted = |key| match key {
            _ if self.pins.excuse(key) => true,
            Key::Object(ObjectId::Entry(slot)) => slot == state.slot() || state.takeovers().any(|it| it == slot),
            Key::Object(segment @ ObjectId::Segment(_)) => referents.contains(&segment),
            Key::Checkpoint(slot) => slot == state.slot(),
            Key::Member(nonce) => state.member(nonce).is_some(),
            Key::Cluster | Key::Detached | Key::Floor(_) | Key::Audit(_) | Key::Move(_) | Key::Released(_) => true,
            _ => false,
        };
        let keys = self.objects.keys().filter(|key| !self.after_release.contains(*key));
        keys.map(String::as_str).filter(|key| !Key::parse(key).is_some_and(is_wanted)).collect()
    }

    /// Every object that the newest state refers to exists.
    fn check_references(&self) {
        let state = self.state();
        for object in self.referents(&state) {
            let key = keys::object(object);
            let detail = format_args!("state {} refers to {key}", state.slot());
            self.run.demand(self.find(&key).is_some() && state.live_bytes(object) > 0, Check::Dangling, detail);
        }
    }

    /// Whether something was true of some state from entry `since` on.
    pub fn has_held(&self, since: u64, holds: impl Fn(&State) -> bool) -> bool {
        self.history.iter().skip(since as usize).any(|view| holds(&view.state))
    }

    pub fn state_at(&self, slot: u64) -> Arc<State> {
        Arc::clone(&self.history[slot as usize].state)
    }

    /// A replica may trail, but only ever holds a state that the journal had.
    pub fn check_replica(&self, who: &str, replica: &State) {
        let is_true = self.history.get(replica.slot().0 as usize).is_some_and(|view| *view.state == *replica);
        self.run.demand(is_true, Check::Diverged, format_args!("{who} has a state {} of its own", replica.slot()));
    }
}

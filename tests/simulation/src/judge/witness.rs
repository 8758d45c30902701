//! The bucket itself, and the true history: the first entry that ever landed in each slot.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use sakia_state::State;
use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::bucket::keys;
use sakia_wal::journal::{Entry, View};
use sakia_wal::store::{Created, Listed};

use super::Place;
use crate::run::{Check, Run};

pub(crate) struct Witness {
    run: Arc<Run>,
    objects: BTreeMap<String, Bytes>,
    /// By slot, from 0.
    history: Vec<View>,
}

pub(crate) fn entry_in(object: &Bytes) -> Option<Entry> {
    Entry::read(&frame::open(object, Kind::Entry).ok()?).ok()
}

impl Witness {
    pub fn new(run: &Arc<Run>) -> Self {
        Witness { run: Arc::clone(run), objects: BTreeMap::new(), history: vec![View::default()] }
    }

    pub fn view(&self) -> View {
        self.history[self.history.len() - 1].clone()
    }

    pub fn state(&self) -> Arc<State> {
        self.view().state
    }

    /// `None` if the topic is gone.
    pub fn log_end(&self, place: Place) -> Option<i64> {
        let state = self.state();
        Some(state.log(state.topic_with_uuid(place.topic.id.as_u128())?.partition(place.index)?)?.end())
    }

    pub fn get(&self, key: &str) -> Option<Bytes> {
        self.objects.get(key).cloned()
    }

    pub fn list(&self, folder: &str) -> Vec<Listed> {
        let prefix = format!("{}/", folder.trim_end_matches('/'));
        let inside = self.objects.iter().filter(|(key, _)| folder.is_empty() || key.starts_with(&prefix));
        inside.map(|(key, object)| Listed { key: key.clone(), size: object.len() as u64 }).collect()
    }

    pub fn create(&mut self, who: &str, key: &str, object: Bytes) -> Created {
        if self.objects.contains_key(key) {
            self.run.trace(who, format_args!("PUT {key}: exists"));
            return Created::AlreadyExists;
        }
        self.run.trace(who, format_args!("PUT {key}: {} bytes, {:08x}", object.len(), sakia_records::crc32c(&object)));
        self.objects.insert(key.into(), object.clone());
        match entry_in(&object) {
            Some(entry) => self.append(&entry),
            None if key.starts_with(keys::WAL) => self.run.count("uploads"),
            None if key.starts_with(keys::FLOORS) => self.run.count("floors"),
            None => {}
        }
        Created::Stored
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
                self.history.push(view);
            }
            Err(flaw) => self.run.fail(Check::Diverged, format_args!("entry {} is stored: {flaw:?}", entry.body.slot)),
        }
    }

    pub fn delete(&mut self, who: &str, keys: &[String]) {
        for key in keys {
            if self.objects.remove(key).is_some() {
                self.run.trace(who, format_args!("DELETE {key}"));
                self.run.count("objects deleted");
            }
        }
        self.check_references();
    }

    /// Every object that the newest state refers to exists.
    pub fn check_references(&self) {
        let state = self.state();
        for (object, _) in state.logs().flat_map(|(_, log)| log.extents()).filter_map(|extent| extent.stored()) {
            let key = keys::object(object);
            let detail = format_args!("state {} refers to {key}", state.slot());
            self.run.demand(self.objects.contains_key(&key), Check::Dangling, detail);
        }
    }

    /// A replica may trail, but only ever holds a state that the journal had.
    pub fn check_replica(&self, who: &str, replica: &State) {
        let is_true = self.history.get(replica.slot().0 as usize).is_some_and(|view| *view.state == *replica);
        self.run.demand(is_true, Check::Diverged, format_args!("{who} has a state {} of its own", replica.slot()));
    }
}

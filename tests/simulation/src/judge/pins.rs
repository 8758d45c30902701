//! What the floors have promised to keep, read from the store's own bytes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message;
use sakia_state::State;
use sakia_state::proto::{ObjectName, Record};
use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::bucket::keys::{self, Key};
use sakia_wal::proto::{CheckpointBody, FloorBody, Pin};

use crate::run::{Check, Run};

/// The state that a pin keeps.
#[derive(Default)]
pub(super) struct Snapshot {
    pub state: State,
    /// Its own key and those of its parts. The witness adds those that the state refers to.
    pub keys: BTreeSet<String>,
}

impl Snapshot {
    pub fn read(name: ObjectName, objects: &BTreeMap<String, Bytes>) -> Option<Snapshot> {
        let key = Key::Snapshot(name).text();
        let body: CheckpointBody = frame::open(objects.get(&key)?, Kind::Checkpoint).ok()?.body().ok()?;
        let parts = body.parts.iter().filter_map(|it| Some((keys::checkpoint_part(it.name?), Kind::CheckpointPart)));
        let mut snapshot = Snapshot::default();
        for (key, kind) in parts.chain([(key, Kind::Checkpoint)]) {
            let object = objects.get(&key)?;
            let mut payload = frame::open(object, kind).ok()?.payload(object).ok()?;
            while !payload.is_empty() {
                snapshot.state.restore(Record::decode_length_delimited(&mut payload).ok()?).ok()?;
            }
            snapshot.keys.insert(key);
        }
        Some(snapshot)
    }
}

#[derive(Default)]
pub(super) struct Pins {
    /// The number of the floor that lists them.
    listed_by: u64,
    standing: BTreeMap<String, Snapshot>,
    /// The name of each that has ever stood.
    pub ever: BTreeSet<String>,
    /// All that the pins which are gone have kept.
    pub released: BTreeSet<String>,
}

impl Pins {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.standing.keys()
    }

    pub fn keeps(&self, name: &str, key: &str) -> bool {
        self.standing.get(name).is_some_and(|it| it.keys.contains(key))
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.standing.values().flat_map(|it| &it.keys)
    }

    /// Whether a pin must keep a key.
    pub fn need(&self, key: &str) -> bool {
        self.standing.values().any(|it| it.keys.contains(key))
    }

    /// Whether a pin may keep a key. Its state may still count what a page that it has dropped refers to.
    pub fn excuse(&self, key: Key) -> bool {
        let counts = |it: &Snapshot| matches!(key, Key::Object(object) if it.state.live_bytes(object) > 0);
        self.need(&key.text()) || self.standing.values().any(counts)
    }

    /// The pins that a floor adds.
    pub fn added_by<'floor>(&self, floor: &'floor FloorBody) -> impl Iterator<Item = &'floor Pin> {
        floor.pins.iter().filter(|pin| !self.standing.contains_key(&pin.name))
    }

    /// Takes the next floor, with the snapshots of the pins that it adds. `state` is the journal's newest.
    pub fn follow(&mut self, run: &Run, floor: &FloorBody, added: Vec<(String, Snapshot)>, state: &State) {
        let number = floor.number;
        if floor.pins_floor == number {
            let is_gone = |name: &String, _: &mut Snapshot| floor.pins.iter().all(|pin| pin.name != *name);
            let gone: Vec<_> = self.standing.extract_if(.., is_gone).collect();
            let changes = added.len() + gone.len();
            run.demand(changes == 1, Check::Dangling, format_args!("floor {number} changes {changes} pins"));
            for (name, snapshot) in gone {
                let is_wanted = state.wanted_pins().any(|pin| pin.name() == name);
                run.demand(!is_wanted, Check::Dangling, format_args!("{name} is released while it is wanted"));
                run.count("pins released");
                self.released.extend(snapshot.keys);
            }
            self.standing.extend(added);
            self.ever.extend(self.standing.keys().cloned());
            self.listed_by = number;
        }
        run.demand(floor.pins_floor == self.listed_by, Check::Dangling, format_args!("floor {number} drops the pins"));
        for cut in state.cuts().filter(|cut| cut.pin && cut.slot < floor.checkpoint) {
            let name = cut.pin_name();
            let detail = format_args!("floor {number} is past {name}, and lacks it");
            run.demand(self.standing.contains_key(&name), Check::Dangling, detail);
        }
    }
}

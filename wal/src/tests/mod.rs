//! The bucket, the journal and single nodes, in virtual time, over a store that fails as each test tells it to.

mod acks;
mod changed_store;
mod checkpoints;
mod damage;
mod faults;
mod flushing;
mod moves;
mod outages;
mod pacing;
mod probes;
mod puts;
mod reading;
mod replay;
mod roles;
pub(crate) mod states;
mod world;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sakia_state::proto::{CreateTopic, ObjectName, Process, RegisterProducer, command};
use sakia_state::{Draft, Slot};
use tokio::time::{Instant, sleep};

use self::faults::{Fault, FaultyStore, LATENCY, Verb};
use self::world::{World, soon};
use crate::bucket::frame::Kind;
use crate::bucket::{Bucket, BucketError, PutOutcome, keys};
use crate::journal::checkpoint::Parts;
use crate::journal::{Journal, View};
use crate::proto::FloorBody;

const SECOND: Duration = Duration::from_secs(1);
pub(crate) const REGISTER: command::Kind = command::Kind::RegisterProducer(RegisterProducer { holder: 0 });

fn create_topic(number: u64, settings: &[(&str, &str)]) -> command::Kind {
    command::Kind::CreateTopic(CreateTopic {
        name: format!("topic-{number:05}"),
        uuid: u128::from(number + 2).to_be_bytes().into(),
        partitions: 2,
        settings: settings.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..CreateTopic::default()
    })
    .by(Default::default())
}

/// The key that an error calls damaged.
#[track_caller]
fn damaged<T>(result: Result<T, BucketError>) -> String {
    match result.map(drop) {
        Err(BucketError::Damaged { key, .. }) => key,
        other => panic!("expected damage, got {other:?}"),
    }
}

/// Writes a journal by hand and at once, and plays garbage collection.
#[derive(Clone)]
struct JournalBuilder {
    store: Arc<FaultyStore>,
    bucket: Arc<Bucket>,
    view: View,
}

impl JournalBuilder {
    /// A journal of one takeover and then ordinary entries, up to `last`.
    fn up_to(world: &World, last: u64) -> JournalBuilder {
        let mut builder =
            JournalBuilder { store: world.store.clone(), bucket: world.bucket.clone(), view: View::default() };
        builder.take_over(1000);
        builder.write_to(last);
        builder
    }

    fn store(&mut self, writer: u64, draft: Draft) {
        let proposal = self.view.propose(&self.bucket, writer, draft, b"records".into()).unwrap();
        self.store.set(&keys::entry(self.view.next_slot()), proposal.object);
        self.view = proposal.view;
    }

    fn take_over(&mut self, nonce: u64) {
        let process = Process { nonce, peer_address: "gone:9093".into(), host: "here".into() };
        self.store(
            nonce,
            Draft::takeover(
                &self.view.state,
                0,
                &sakia_state::proto::Member { process: Some(process), reader_version: 1, ..Default::default() },
            )
            .unwrap(),
        );
    }

    fn write(&mut self, commands: impl IntoIterator<Item = command::Kind>) {
        let mut draft = Draft::new(&self.view.state, 0);
        for command in commands {
            draft.decide(&command.into()).unwrap().into_result().unwrap();
        }
        self.store(self.view.writer, draft);
    }

    fn write_to(&mut self, last: u64) {
        while self.view.state.slot().0 < last {
            self.write([REGISTER]);
        }
    }

    async fn checkpoint(&self, previous: &Parts) -> Parts {
        let mut name = ObjectName { birth: self.view.next_slot().0, nonce: 1000, counter: 0 };
        let new_name = || {
            name.counter += 1;
            name
        };
        Journal::new(self.bucket.clone()).write_checkpoint(&self.view, previous, new_name).await.unwrap()
    }

    fn floor(&self, number: u64, checkpoint: u64) {
        self.store.set(
            &keys::floor(number),
            self.bucket.seal(Vec::new(), Kind::Floor, &FloorBody { number, checkpoint, ..FloorBody::default() }),
        );
    }

    /// Makes the present slot the first floor, and deletes the entries below it other than takeovers.
    async fn collect(&self) {
        self.checkpoint(&Parts::default()).await;
        let state = &self.view.state;
        self.floor(1, state.slot().0);
        for slot in (1..state.slot().0).map(Slot).filter(|slot| state.takeovers().all(|kept| kept != *slot)) {
            self.store.remove(&keys::entry(slot));
        }
    }
}

//! What can be seen around an ack, and the checks that stop a replica which runs ahead of the store (R1).

use futures::future::join_all;
use parking_lot::Mutex;
use sakia_state::proto::Depart;

use super::flushing::{LARGE, SMALL, batch, idle_node, partition};
use super::world::{Running, config};
use super::*;
use crate::journal::Entry;
use crate::{BatchOrder, Node, NodeError, OutcomeUnknown};

/// Stands for a request's memory, which is released as its ack is delivered.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn log_end(node: &Node) -> i64 {
    node.state().log(partition(0)).unwrap().end().0
}

/// Both hooks read the state, so they would never return if they ran under the lock that readers take.
#[tokio::test(start_paused = true)]
async fn the_tail_has_the_bytes_before_their_offset_is_seen_and_the_ack_comes_after() {
    let (world, sequencer) = idle_node(config(1)).await;
    let follower = world.start(config(2)).await;
    for running in [sequencer, follower] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let note = |event| {
            let node = running.node.clone();
            let seen = seen.clone();
            move || seen.lock().push((event, log_end(&node)))
        };
        running.machine.on_written.get_or_init(|| Box::new(note("tail")));
        for bytes in [SMALL, LARGE] {
            let end = running.barrier().await.map(|_| log_end(&running)).unwrap();
            seen.lock().clear();
            let memory = Box::new(OnDrop(note("ack")));
            soon(running.append(&BatchOrder::default(), vec![batch(0, bytes)], memory)).await.unwrap();
            // The sequencer also gives the tail each whole entry.
            seen.lock().dedup();
            assert_eq!(*seen.lock(), [("tail", end), ("ack", end + 1)]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_flushes_of_one_entry_are_acknowledged_in_their_order() {
    let (world, node) = idle_node(config(1)).await;
    world.store.inject(Verb::Put, keys::JOURNAL, 2, Fault::Slow(SECOND));
    let acks = Arc::new(Mutex::new(Vec::new()));
    let mut sent = Vec::new();
    for index in 0..4 {
        let acks = acks.clone();
        let reader = node.node.clone();
        let memory = Box::new(OnDrop(move || acks.lock().push((index, log_end(&reader)))));
        sent.push(node.append(&BatchOrder::default(), vec![batch(0, SMALL)], memory));
        sleep(SECOND / 10).await;
    }
    assert!(soon(join_all(sent)).await.iter().all(Result::is_ok));
    assert_eq!(*acks.lock(), [(0, 1), (1, 4), (2, 4), (3, 4)]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_membership_ends_first_fails_the_later_batches_of_its_connection() {
    let (world, sequencer) = idle_node(config(1)).await;
    let follower = world.start(config(2)).await;
    world.store.inject(Verb::Put, keys::JOURNAL, 2, Fault::Slow(SECOND));
    let order = BatchOrder::default();
    let evict = sequencer.run(command::Kind::Depart(Depart { nonce: 2, evicted: true }));
    let send = async {
        sleep(SECOND / 2).await;
        follower.send(&order, SMALL).await
    };
    assert_eq!(tokio::join!(evict, send).1, Err(OutcomeUnknown));

    soon(follower.joined()).await.unwrap();
    assert_eq!(follower.send(&order, SMALL).await, Err(OutcomeUnknown));
    assert_eq!(follower.send(&BatchOrder::default(), SMALL).await, Ok(0));
}

/// Breaks R1: shows `node` the entry whose PUT is hanging.
async fn advance_before_the_put_returns(world: &World, node: &Running) {
    sleep(SECOND / 10).await;
    let object = world.store.requests(Verb::Put, keys::JOURNAL).pop().unwrap();
    let entry = Entry::read(&world.bucket.unseal(&object, Kind::Entry).unwrap()).unwrap();
    node.replica().advance(&node.replica().view().extend(&entry).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_runs_ahead_of_the_store_acknowledges_no_batch() {
    let (world, node) = idle_node(config(1)).await;
    world.store.inject(Verb::Put, keys::JOURNAL, usize::MAX, Fault::Hang);
    let sent = node.send(&BatchOrder::default(), SMALL);
    advance_before_the_put_returns(&world, &node).await;
    assert_eq!((log_end(&node), sent.await), (1, Err(OutcomeUnknown)));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_runs_ahead_of_the_store_acknowledges_no_batch_of_a_topic_that_the_same_entry_creates() {
    let world = World::new().await;
    let node = world.start(crate::NodeConfig { put_budget: Some(10.0), ..config(1) }).await;
    sleep(SECOND).await;
    world.store.inject(Verb::Put, keys::JOURNAL, usize::MAX, Fault::Hang);
    let (_, sent, ()) = tokio::join!(
        soon(node.submit_unhurried(create_topic(1, &[]))),
        node.send(&BatchOrder::default(), SMALL),
        advance_before_the_put_returns(&world, &node),
    );
    assert_eq!((log_end(&node), sent), (1, Err(OutcomeUnknown)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_topic_the_same_entry_deletes_is_acknowledged() {
    let (world, node) = idle_node(config(1)).await;
    world.store.inject(Verb::Put, keys::JOURNAL, 2, Fault::Slow(SECOND));
    let send_and_delete = async {
        sleep(SECOND / 10).await;
        let sent = node.send(&BatchOrder::default(), SMALL);
        sleep(SECOND / 10).await;
        node.run(command::Kind::DeleteTopic(sakia_state::proto::DeleteTopic { topic: 1 }).by(Default::default())).await;
        sent.await
    };
    let before = node.state().slot();
    assert_eq!(tokio::join!(node.run(REGISTER), send_and_delete).1, Ok(0));
    assert_eq!(node.state().slot(), before.next().next());
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_runs_ahead_of_the_store_does_not_become_the_sequencer() {
    let (world, sequencer) = idle_node(config(1)).await;
    let follower = world.start(config(2)).await;
    let never_stored = keys::entry(follower.state().slot().next());
    let beyond_the_end = keys::entry(follower.state().slot().next().next());
    world.store.inject(Verb::Put, &never_stored, usize::MAX, Fault::Hang);
    let _sent = sequencer.send(&BatchOrder::default(), SMALL);
    advance_before_the_put_returns(&world, &follower).await;
    sequencer.kill();

    let NodeError::Bucket(error) = soon(follower.failed()).await else { panic!("it stopped for another reason") };
    assert_eq!(damaged::<()>(Err(error)), never_stored);
    assert!(!follower.is_sequencer());
    assert_eq!(world.store.count(Verb::Put, &beyond_the_end), 0);
}

//! Starting, taking over, barriers, and brokers on loopback addresses of different hosts.

use futures::future::join_all;
use sakia_state::Epoch;
use sakia_state::proto::Code;

use super::world::{Running, config, config_at};
use super::*;
use crate::{NodeError, NotReady, OutcomeUnknown};

const LOOPBACK: &str = "127.0.0.1:9093";

fn is_refused(start: &Result<Running, NodeError>) -> bool {
    matches!(start, Err(NodeError::LoopbackAcrossHosts { .. }))
}

/// Continues a node's journal behind its back.
async fn take_over_unseen(world: &World) -> JournalBuilder {
    let view = world.journal().catch_up_cold(View::default()).await.unwrap();
    let mut builder = JournalBuilder { store: world.store.clone(), bucket: world.bucket.clone(), view };
    builder.take_over(1000);
    builder
}

#[tokio::test(start_paused = true)]
async fn a_restart_at_the_same_address_takes_over_at_once_with_its_node_id() {
    let world = World::new().await;
    let first = world.start(config_at(1, "here", LOOPBACK)).await;
    first.run(create_topic(1, &[])).await;
    first.kill();
    let second = tokio::time::timeout(SECOND, world.start(config_at(2, "here", LOOPBACK))).await.unwrap();
    let state = second.state();
    assert!(second.is_sequencer() && state.topics().count() == 1);
    assert_eq!(state.members().map(|member| member.node_id()).collect::<Vec<_>>(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_start_rides_out_a_store_that_is_slow_to_wake() {
    let world = World::new().await;
    JournalBuilder::up_to(&world, 5).collect().await;
    for prefix in [keys::CLUSTER, keys::FLOORS, keys::CHECKPOINTS, keys::JOURNAL] {
        world.store.inject(Verb::Get, prefix, 10, Fault::Fail);
    }
    assert_eq!(world.start(config(1)).await.state().epoch(), Epoch(6));
}

#[tokio::test(start_paused = true)]
async fn a_candidate_whose_slot_was_collected_meanwhile_gives_up_and_takes_over_at_the_true_end() {
    let world = World::new().await;
    let mut builder = JournalBuilder::up_to(&world, 3);
    let wanted = keys::entry(Slot(4));
    world.store.inject(Verb::Put, &wanted, 1, Fault::Slow(4 * SECOND));
    let overtake = async {
        while world.store.count(Verb::Put, &wanted) == 0 {
            sleep(LATENCY).await;
        }
        builder.write([create_topic(1, &[])]);
        builder.write_to(10);
        builder.collect().await;
    };
    let state = tokio::join!(world.start(config(1)), soon(overtake)).0.state();
    assert!(world.store.object(&wanted).is_some(), "the late takeover entry has landed");
    assert_eq!((state.takeovers().collect::<Vec<_>>(), state.topics().count()), (vec![Slot(1), Slot(11)], 1));
}

#[tokio::test(start_paused = true)]
async fn a_deposed_sequencer_decides_anew_what_it_could_not_store() {
    let world = World::new().await;
    let node = world.start(config(1)).await;
    let mut successor = take_over_unseen(&world).await;
    successor.write([create_topic(1, &[])]);
    assert!(node.is_sequencer());
    let outcome = soon(node.submit(create_topic(1, &[]))).await.unwrap();
    assert_eq!(outcome.into_result().unwrap_err().code(), Code::TopicAlreadyExists);
}

#[tokio::test(start_paused = true)]
async fn a_deposed_sequencers_refusal_passes_a_barrier_first() {
    let world = World::new().await;
    let node = world.start(config(1)).await;
    take_over_unseen(&world).await.write([create_topic(1, &[])]);
    assert_eq!(node.state().topics().count(), 0);
    node.run(command::Kind::DeleteTopic(sakia_state::proto::DeleteTopic { topic: 1 }).by(Default::default())).await;
}

#[tokio::test(start_paused = true)]
async fn barriers_are_shared_but_never_with_a_read_that_began_before() {
    let world = World::new().await;
    let node = world.start(config(1)).await;
    let mut successor = take_over_unseen(&world).await;
    node.barrier().await.unwrap();
    world.store.reset();
    assert!(join_all((0..1000).map(|_| node.barrier())).await.iter().all(Result::is_ok));
    assert!(world.store.count(Verb::Get, "") <= 4);

    world.store.inject(Verb::Get, keys::FLOORS, 1, Fault::Slow(SECOND));
    let late = async {
        sleep(SECOND / 2).await;
        successor.write([create_topic(1, &[])]);
        node.barrier().await.unwrap().topics().count()
    };
    assert_eq!(tokio::join!(node.barrier(), late).1, 1);
}

#[tokio::test(start_paused = true)]
async fn without_the_store_no_barrier_is_passed_and_the_node_says_so() {
    let world = World::new().await;
    let node = world.start(config(1)).await;
    world.store.inject(Verb::Get, "", usize::MAX, Fault::Fail);
    assert_eq!(node.barrier().await, Err(OutcomeUnknown));
    assert_eq!(node.readiness(), Err(NotReady::Store("injected".into())));
    world.store.reset();
    assert!(node.barrier().await.is_ok());
    assert_eq!(node.readiness(), Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_second_host_is_refused_while_either_peer_address_is_loopback() {
    for (first, second) in [(LOOPBACK, LOOPBACK), (LOOPBACK, "b:9093"), ("a:9093", LOOPBACK)] {
        let world = World::new().await;
        let live = world.start(config_at(1, "a", first)).await;
        // A supervisor starts it again and again.
        for nonce in 2..10 {
            assert!(is_refused(&world.try_start(config_at(nonce, "b", second)).await), "{first} {second} {nonce}");
        }
        live.run(create_topic(1, &[])).await;
        assert_eq!(live.state().members().count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_sequencer_is_not_deposed_by_a_host_that_is_refused() {
    let world = World::new().await;
    let live = world.start(config_at(1, "a", LOOPBACK)).await;
    let work = async {
        loop {
            live.run(REGISTER).await;
        }
    };
    tokio::select! {
        biased;
        start = world.try_start(config_at(2, "b", LOOPBACK)) => assert!(is_refused(&start)),
        () = work => {}
    }
    assert_eq!(live.barrier().await.unwrap().epoch(), Epoch(1));
}

#[tokio::test(start_paused = true)]
async fn of_two_hosts_that_start_together_on_loopback_one_is_refused() {
    for delay in (0..30).map(|step| LATENCY * step / 2) {
        let world = World::new().await;
        let later = async {
            sleep(delay).await;
            world.try_start(config_at(2, "b", LOOPBACK)).await
        };
        let (first, second) = tokio::join!(world.try_start(config_at(1, "a", LOOPBACK)), later);
        assert!(first.is_ok() && is_refused(&second) || second.is_ok() && is_refused(&first), "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_on_a_new_host_is_accepted() {
    let world = World::new().await;
    let old = world.start(config_at(1, "a", LOOPBACK)).await;
    old.run(create_topic(1, &[])).await;
    old.kill();
    let new = world.start(config_at(2, "b", LOOPBACK)).await;
    soon(new.when(|state| state.member(1).is_none().then_some(()))).await;
    assert_eq!((new.state().topics().count(), new.readiness()), (1, Ok(())));

    soon(new.leave()).await;
    assert!(tokio::time::timeout(SECOND, world.start(config_at(3, "c", LOOPBACK))).await.is_ok());
}

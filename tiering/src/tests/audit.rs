use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::proto::AuditBody;

use super::*;

impl Broker {
    /// The resources of the chain's events, and its damaged keys.
    async fn trail(&self) -> (Vec<String>, Vec<String>) {
        let state = self.node.barrier().await.unwrap();
        let mut names = Vec::new();
        let damage = self.node.journal().read_audit(Some(state.audit()), |event| names.insert(0, event.resource)).await;
        (names, damage.unwrap().into_iter().map(|damage| damage.key).collect())
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_stays_until_the_chain_holds_its_change() {
    let world = World::new();
    let broker = world.broker().await;
    world.set(&keys::audit(1), Some("in the way".into()));
    broker.topic("t", 1, &[]).await;
    let entry = keys::entry(world.state().slot());
    broker.topic("later", 1, &[]).await;
    sleep(20 * HISTORY).await;
    assert!(world.keys(keys::JOURNAL).contains(&entry));
    assert_eq!(broker.trail().await, (vec![], vec![keys::audit(1)]));

    world.set(&keys::audit(1), None);
    world.rest(&[]).await;
    assert!(!world.keys(keys::JOURNAL).contains(&entry));
    assert_eq!(broker.trail().await, (vec!["cluster".into(), "t".into(), "later".into()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_sequencer_that_dies_while_copying_loses_and_repeats_no_event() {
    for lands in [false, true] {
        let world = World::new();
        let first = world.broker().await;
        *first.machine.trap.lock() = Some(Trap { verb: "create", prefix: keys::AUDIT, skip: 0, lands });
        first.topic("a", 1, &[]).await;
        until(|| first.machine.is_stopped()).await;
        let second = world.idle_broker(SECOND, 4 << 20).await;
        second.topic("b", 1, &[]).await;
        second.jobs.start();
        until(|| world.state().audit().waiting().len() == 0).await;
        first.machine.wake();
        sleep(30 * SECOND).await;
        assert_eq!(second.trail().await, (vec!["cluster".into(), "a".into(), "b".into()], vec![]));
        assert_eq!(world.keys(keys::AUDIT).len(), if lands { 2 } else { 1 });
    }
}

#[tokio::test(start_paused = true)]
async fn any_object_that_is_lost_rewritten_or_moved_is_named_and_no_other() {
    let world = World::new();
    let broker = world.broker().await;
    for name in ["a", "b", "c"] {
        broker.topic(name, 1, &[]).await;
        until(|| world.state().audit().waiting().len() == 0).await;
    }
    // The first object also holds the event that set the history window.
    for (number, others) in [(1, "b c"), (2, "cluster a c"), (3, "cluster a b")] {
        let key = keys::audit(number);
        let sound = world.object(&key);
        let rewritten = |change: fn(&mut AuditBody)| {
            let mut body = frame::open(&sound, Kind::Audit).unwrap().body().unwrap();
            change(&mut body);
            Some(broker.node.bucket().seal(Vec::new(), Kind::Audit, &body))
        };
        for forged in [
            None,
            Some(sound.slice(1..)),
            Some(world.object(&keys::audit(number % 3 + 1))),
            rewritten(|body| body.events[0].resource = "forged".into()),
            rewritten(|body| body.events.clear()),
            rewritten(|body| body.previous_hash = vec![7; 32].into()),
        ] {
            world.set(&key, forged);
            let (names, damaged) = broker.trail().await;
            assert_eq!((names.join(" ").as_str(), damaged), (others, vec![key.clone()]));
        }
        world.set(&key, Some(sound));
    }
    assert_eq!(broker.node.journal().read_audit(Some(world.state().audit()), drop).await, Ok(vec![]));
}

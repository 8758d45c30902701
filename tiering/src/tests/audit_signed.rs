//! The signed chain, against someone who can write the bucket and has no key, or one of their own.

use bytes::Bytes;
use sakia_state::proto::{Actor, AuditEvent, AuditTip, Fact, audit_command, fact};
use sakia_state::signing::SigningKey;
use sakia_wal::Finding;
use sakia_wal::bucket::frame::{self, Kind};
use sakia_wal::journal::{AuditSigner, TipName};
use sakia_wal::proto::{AuditBody, EntryBody};

use super::*;

const OURS: u8 = 1;
const NEXT: u8 = 2;
const STRANGER: u8 = 3;

fn key(seed: u8) -> SigningKey {
    SigningKey::from_seed(&[seed; 32]).unwrap()
}

fn signer(seed: u8) -> AuditSigner {
    AuditSigner { key: Arc::new(key(seed)), trusted: Vec::new(), accepted: None, checked: None }
}

impl World {
    /// Takes over from the brokers before it, which crash.
    async fn successor(self: &Arc<Self>, signer: Option<AuditSigner>) -> Broker {
        self.stop_all();
        let broker = self.idle_broker(SECOND, 4 << 20).await;
        broker.jobs.start_signing(signer);
        broker
    }

    fn tip(&self) -> TipName {
        self.state().audit().tip().into()
    }

    fn audit_body(&self, number: u64) -> AuditBody {
        frame::open(&self.object(&keys::audit(number)), Kind::Audit).unwrap().body().unwrap()
    }

    async fn chained(&self) {
        until(|| self.state().audit().waiting().len() == 0).await;
        sleep(SECOND).await;
    }
}

impl Broker {
    /// Each topic gets an object.
    async fn create(&self, names: &str) {
        for name in names.split(' ') {
            self.topic(name, 1, &[]).await;
            soon(self.node.when(|state| (state.audit().waiting().len() == 0).then_some(()))).await;
        }
    }

    /// The events' resources, with `?` after each that no signature vouches for, and the numbers of the objects at fault.
    async fn verdict_on(&self, state: Option<&State>, trusted: &[u8], tip: Option<TipName>) -> (String, Vec<u64>) {
        let trusted: Vec<_> = trusted.iter().map(|seed| key(*seed).public()).collect();
        let mut names = Vec::new();
        let seen = |event: AuditEvent, signed| names.insert(0, event.resource + if signed { "" } else { "?" });
        let checked = self.node.journal().check_audit(state.map(State::audit), &trusted, tip, seen).await;
        let (damage, doubts) = checked.unwrap();
        let numbers = damage.iter().chain(&doubts).map(|it| it.key[keys::AUDIT.len() + 1..].parse().unwrap());
        (names.join(" "), numbers.collect())
    }

    async fn verdict(&self, trusted: &[u8]) -> (String, Vec<u64>) {
        self.verdict_on(Some(&self.node.barrier().await.unwrap()), trusted, None).await
    }

    fn will_not_sign(&self) -> bool {
        self.node.findings().standing().iter().any(|(finding, _)| *finding == Finding::AuditUnsigned)
    }
}

fn whole(names: &str) -> (String, Vec<u64>) {
    (names.into(), Vec::new())
}

fn strip(body: &mut AuditBody) {
    body.signer.clear();
    body.signature.clear();
}

#[tokio::test(start_paused = true)]
async fn a_chain_that_is_rewritten_with_all_its_hashes_mended_is_found() {
    let world = World::new();
    let broker = world.successor(Some(signer(OURS))).await;
    broker.create("a b c").await;
    assert_eq!(broker.verdict(&[NEXT, OURS]).await, whole("cluster a b c"));
    assert_eq!(broker.verdict(&[NEXT]).await, ("cluster? a? b? c?".into(), vec![3]));
    let tip = world.tip();
    let sound = [1, 2, 3].map(|number| world.audit_body(number));
    // With no journal, the newest object is taken for the tip, as it would be with a journal that was forged to fit.
    let rewritten = async |count: usize, change: &dyn Fn(&mut AuditBody), expected| {
        let mut previous_hash = Bytes::new();
        for (index, body) in sound.iter().enumerate() {
            let mut body = AuditBody { previous_hash, ..body.clone() };
            change(&mut body);
            let object = broker.node.bucket().seal(Vec::new(), Kind::Audit, &body);
            previous_hash = frame::open(&object, Kind::Audit).unwrap().hash().to_vec().into();
            world.set(&keys::audit(body.number), (index < count).then_some(object));
        }
        broker.verdict_on(None, &[OURS], expected).await
    };
    assert_eq!(rewritten(3, &|_| (), Some(tip)).await, whole("cluster a b c"));

    let changes: [fn(&mut AuditBody); 5] = [
        |body| body.events[0].resource = "x".into(),
        |body| body.events[0].actor = Some(Actor { principal: "User:other".into(), ..Actor::default() }),
        |body| body.unvouched_through = 3,
        |body| body.signer = key(STRANGER).public().to_vec().into(),
        |body| body.signature.clear(),
    ];
    let only = |numbers: &'static [u64], change: fn(&mut AuditBody)| {
        move |body: &mut AuditBody| {
            if numbers.contains(&body.number) {
                change(body);
            }
        }
    };
    for change in changes {
        assert_eq!(rewritten(3, &only(&[2], change), None).await, ("cluster a".into(), vec![2, 3]));
    }
    assert_eq!(rewritten(3, &only(&[2], strip), None).await, ("cluster a b?".into(), vec![3, 2]));
    assert_eq!(rewritten(3, &only(&[2, 3], strip), None).await, ("cluster a b? c?".into(), vec![3]));
    assert_eq!(rewritten(3, &strip, None).await, ("cluster? a? b? c?".into(), vec![3]));

    assert_eq!(rewritten(2, &|_| (), None).await, whole("cluster a b"), "only a tip shows that the end is gone");
    assert_eq!(rewritten(2, &|_| (), Some(tip)).await, ("cluster a b".into(), vec![3]));
    assert_eq!(rewritten(0, &|_| (), None).await, (String::new(), vec![1]));
}

#[tokio::test(start_paused = true)]
async fn a_signature_holds_in_no_other_cluster() {
    let world = World::new();
    let broker = world.successor(Some(signer(OURS))).await;
    broker.create("a").await;
    let elsewhere = World::new();
    elsewhere.skip_nonce();
    let other = elsewhere.successor(Some(signer(OURS))).await;
    other.create("x").await;
    assert_ne!(other.node.bucket().cluster_id(), broker.node.bucket().cluster_id());
    world.set(&keys::audit(1), Some(broker.node.bucket().seal(Vec::new(), Kind::Audit, &elsewhere.audit_body(1))));
    assert_eq!(broker.verdict_on(None, &[OURS], None).await.0, "");
    assert_eq!(other.verdict_on(None, &[OURS], None).await, whole("cluster x"));
}

#[tokio::test(start_paused = true)]
async fn a_broker_signs_on_top_of_nothing_foreign_until_it_is_accepted_and_collects_garbage_meanwhile() {
    for intruder in [None, Some(signer(STRANGER))] {
        let world = World::new();
        world.successor(Some(signer(OURS))).await.create("a").await;
        let signed = world.tip();
        let intruder = world.successor(intruder.map(|it| AuditSigner { accepted: Some(signed), ..it })).await;
        world.chained().await;
        intruder.create("forged").await;
        let last_foreign = world.tip();

        let broker = world.successor(Some(signer(OURS))).await;
        until(|| broker.will_not_sign()).await;
        broker.create("b").await;
        let entry = keys::entry(world.state().slot());
        broker.create("c").await;
        world.rest(&[]).await;
        assert!(!world.keys(keys::JOURNAL).contains(&entry));
        let (names, at_fault) = broker.verdict(&[OURS]).await;
        assert!(names.starts_with("cluster a ") && names.ends_with(" forged? b? c?"), "{names}");
        assert_eq!(at_fault, [world.tip().number]);

        let accepting = |accepted| Some(AuditSigner { accepted: Some(accepted), ..signer(OURS) });
        let mistaken = world.successor(accepting(TipName { hash: [7; 32], ..last_foreign })).await;
        until(|| mistaken.will_not_sign()).await;

        // The chain has grown since the operator looked.
        let broker = world.successor(accepting(last_foreign)).await;
        until(|| !world.audit_body(world.tip().number).signer.is_empty()).await;
        let (names, at_fault) = broker.verdict(&[OURS]).await;
        assert!(names.ends_with(" forged b? c? cluster") && at_fault.is_empty() && !broker.will_not_sign(), "{names}");
        let accept = world.audit_body(world.tip().number).events.pop().unwrap();
        assert_eq!((&*accept.action, &accept.details["tip"]), ("audit.accept", &last_foreign.to_string()));

        let keyless = world.successor(None).await;
        keyless.create("d").await;
        assert!(keyless.will_not_sign());
        let spent = world.successor(accepting(last_foreign)).await;
        spent.create("e").await;
        assert!(spent.will_not_sign() && spent.verdict(&[OURS]).await.0.ends_with(" cluster d? e?"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_key_covers_what_a_trusted_one_signed() {
    let world = World::new();
    world.successor(Some(signer(OURS))).await.create("a").await;
    let kept = world.tip();
    let broker = world.successor(Some(AuditSigner { trusted: vec![key(OURS).public()], ..signer(NEXT) })).await;
    broker.create("b").await;
    assert_eq!(broker.verdict_on(Some(&world.state()), &[NEXT], Some(kept)).await, whole("cluster a b"));
    assert_eq!(broker.verdict(&[OURS]).await, ("cluster a b?".into(), vec![2]));
    let other = TipName { hash: world.tip().hash, ..kept };
    assert_eq!(broker.verdict_on(Some(&world.state()), &[NEXT], Some(other)).await.1, [1]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_a_keyless_sequencer_stored_first_stands_and_is_covered() {
    let world = World::new();
    world.successor(Some(signer(OURS))).await.create("a").await;
    let keyless = world.successor(None).await;
    *keyless.machine.trap.lock() = Some(Trap { verb: "create", prefix: keys::AUDIT, skip: 0, lands: true });
    keyless.topic("b", 1, &[]).await;
    until(|| keyless.machine.is_stopped()).await;
    let broker = world.successor(Some(signer(OURS))).await;
    until(|| world.tip().number == 3).await;
    keyless.machine.wake();
    broker.create("c").await;
    assert_eq!(broker.verdict(&[OURS]).await, whole("cluster a b? cluster c"));
    assert!(world.audit_body(2).signer.is_empty() && !broker.will_not_sign());
}

#[tokio::test(start_paused = true)]
async fn an_event_that_is_forged_into_the_journal_is_never_vouched_for() {
    for is_running in [false, true] {
        let world = World::new();
        let mut broker = world.successor(Some(signer(OURS))).await;
        broker.create("a").await;
        broker.machine.stop();
        let state = world.state();
        let last = frame::open(&world.object(&keys::entry(state.slot())), Kind::Entry).unwrap();
        // It is in the sequencer's own name and epoch.
        let slot = state.slot().next();
        let event = AuditEvent { sequence: 3, slot: slot.0, resource: "forged".into(), ..AuditEvent::default() };
        let facts = vec![Fact { kind: Some(fact::Kind::Audited(event)) }];
        let body =
            EntryBody { slot: slot.0, previous_hash: last.hash().to_vec().into(), facts, ..last.body().unwrap() };
        let entry = frame::seal(Vec::new(), Kind::Entry, broker.node.bucket().cluster_id(), state.format(), &body);
        world.remote_store().create(&keys::entry(slot), entry).await.unwrap();
        if is_running {
            broker.machine.wake();
            broker.node.barrier().await.unwrap();
        } else {
            broker = world.successor(Some(signer(OURS))).await;
        }
        broker.create("b").await;
        assert_eq!(broker.verdict(&[OURS]).await, whole("cluster a forged? b"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_is_planted_with_events_to_come_does_not_replace_them() {
    let world = World::new();
    let broker = world.idle_broker(SECOND, 4 << 20).await;
    let audit = world.state().audit().clone();
    let mut events: Vec<_> = audit.waiting().cloned().collect();
    events.push(AuditEvent { sequence: 2, resource: "planted".into(), ..AuditEvent::default() });
    let body = AuditBody { number: 1, events, ..AuditBody::default() };
    world.set(&keys::audit(1), Some(broker.node.bucket().seal(Vec::new(), Kind::Audit, &body)));
    assert_eq!(broker.node.journal().extend_audit(&audit, None).await, Ok(None));

    let told = AuditEvent { action: "topic.delete".into(), actor: Some(Actor::default()), ..AuditEvent::default() };
    let outcome = broker.node.submit(audit_command::Kind::Noted(told).into()).await.unwrap();
    assert!(outcome.into_result().is_err(), "no event tells of a change that was not made");
    assert_eq!(*world.state().audit().tip(), AuditTip::default());
}

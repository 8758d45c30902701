use std::time::{Duration, Instant};

use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;

use super::*;
use crate::bus::Identity;
use crate::bus::seal::{Body, Exposure, Seal};
use crate::bus::trust::Trust;
use crate::judge::{Expectation, Gate};

const SECOND: Duration = Duration::from_secs(1);

fn identity() -> Identity {
    Identity::new(Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).unwrap().as_ref()).unwrap()
}

/// An observer that is connected to `root`, which has `member` in its bucket.
struct Observer {
    trust: Trust,
    now: Instant,
    root: Identity,
    member: Identity,
}

impl Observer {
    fn new() -> Observer {
        let mut observer =
            Observer { trust: Trust::default(), now: Instant::now(), root: identity(), member: identity() };
        let seal = Seal::parse(&observer.member.seal("", None).seal.unwrap()).unwrap();
        observer.root.vouch_for([&seal.signer[..]].into_iter());
        observer.trust.connected(Some(observer.root.listener_id(Exposure::Guarded)));
        observer
    }

    /// `Some(true)` if it is proved, and `None` if it is left out.
    fn hears(&mut self, key: &str, body: &Body) -> Option<bool> {
        let bytes = body.payload.as_deref().unwrap_or_default().to_vec();
        let delete = body.payload.is_none();
        let sample = Sample { key: key.into(), delete, bytes, ..Sample::default() };
        let seal = body.seal.as_deref().and_then(Seal::parse);
        self.trust.check("", sample, seal, self.now).map(|sample| !sample.is_unproven)
    }

    /// The root, the member and `others` answer a new challenge. Gives its key and their answers.
    fn challenges(&mut self, others: &[&Identity]) -> (String, Vec<Body>) {
        self.now += 10 * SECOND;
        let key = key("@rpc", 1, &format!("attest/{}", self.trust.challenge(self.now).unwrap()));
        let answers: Vec<_> = [&self.root, &self.member].iter().chain(others).map(|it| it.attest(&key)).collect();
        answers.iter().for_each(|answer| assert_eq!(self.hears(&key, answer), None));
        (key, answers)
    }
}

fn sealed(by: &Identity, key: &str) -> Body {
    by.seal(key, Some(b"{}".as_slice().into()))
}

#[test]
fn only_what_a_member_signed_for_that_key_is_proved() {
    let mut observer = Observer::new();
    let stranger = identity();
    let health = key("state", 2, "health");
    let genuine = sealed(&observer.member, &health);
    assert_eq!(observer.hears(&health, &genuine), Some(false), "it has answered no challenge");
    observer.challenges(&[&stranger]);

    let altered = Body { payload: Some(b"[]".as_slice().into()), ..genuine.clone() };
    let deleted = Body { payload: None, ..genuine.clone() };
    for forged in [altered, deleted, Body { seal: None, ..genuine.clone() }, sealed(&stranger, &health)] {
        assert_eq!(observer.hears(&health, &forged), Some(false));
    }
    assert_eq!(observer.hears(&key("state", 3, "health"), &genuine), Some(false));
    assert_eq!(observer.hears(&health, &genuine), Some(true));
}

#[test]
fn a_sample_counts_once_in_its_order_and_only_while_it_is_new() {
    let mut observer = Observer::new();
    let health = key("state", 2, "health");
    let (challenge, answers) = observer.challenges(&[]);
    let [first, second, third] = [(); 3].map(|()| sealed(&observer.member, &health));
    assert_eq!(observer.hears(&health, &second), Some(true));
    assert_eq!([observer.hears(&health, &second), observer.hears(&health, &first)], [None, None]);

    // An old answer, played again, does not turn the signer's clock back.
    observer.now += 60 * SECOND;
    observer.hears(&challenge, &answers[1]);
    assert_eq!(observer.hears(&health, &third), None);

    // Nor is it any use with another observer.
    observer.trust = Trust::default();
    observer.trust.connected(Some(observer.root.listener_id(Exposure::Guarded)));
    observer.trust.challenge(observer.now);
    answers.iter().for_each(|answer| _ = observer.hears(&challenge, answer));
    assert_eq!(observer.hears(&health, &third), Some(false));
}

#[test]
fn at_a_fallback_the_known_signers_count_and_no_other() {
    let mut observer = Observer::new();
    observer.challenges(&[]);
    observer.trust.connected(None);
    let squatter = identity();
    observer.challenges(&[&squatter]);
    let health = key("state", 2, "health");
    assert_eq!(observer.hears(&health, &sealed(&squatter, &health)), Some(false));
    let genuine = sealed(&observer.member, &health);
    assert_eq!(observer.hears(&health, &genuine), Some(true));
}

pub(super) fn unproven(seen: Seen) -> Seen {
    let Seen::Sample(sample) = seen else { return seen };
    Seen::Sample(Sample { is_unproven: true, ..sample })
}

#[test]
fn the_gate_does_not_count_a_broker_whose_health_is_unproven_and_the_doctor_says_so() {
    let forged =
        Script::heard(&[1]).lasting(6, &[1]).then([token(2, true), unproven(says(&health(2)))]).lasting(3, &[1]);
    let mut model = Model::for_gate("");
    forged.observations.iter().for_each(|observation| model.observe(observation));
    let gate = |model| Gate::new(Expectation { brokers: Some(2), ..Expectation::default() }).step(model).unwrap();
    assert_eq!(verdict(&gate(&model), "too-few-brokers"), "unobservable");
    let trusting = forged.model();
    assert_eq!(verdict(&gate(&trusting), "too-few-brokers"), "no");
    assert_eq!(verdict(&forged.doctor(), "health-forged"), "unobservable");
}

#[test]
fn an_unproven_sample_is_forged_only_while_its_broker_is_known_to_sign() {
    let running = Script::heard(&[1, 2]);
    assert_eq!(verdict(&running.doctor(), "health-forged"), "no");
    assert_eq!(verdict(&running.clone().then([unproven(says(&health(2)))]).doctor(), "health-forged"), "yes");
    let restarted = running.then([token(2, false), token(2, true), unproven(says(&health(2)))]).lasting(1, &[1, 2]);
    assert_eq!(verdict(&restarted.doctor(), "health-forged"), "no");
}

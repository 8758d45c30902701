use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use sakia_state::proto::{
    DelegationToken, Record, ScramMechanism, SecurityRecord, UserChange, Verifier, record, security_record,
};
use sakia_state::{Now, State};

use super::delegation::{self, DelegationConfig};
use super::refusals::LogLimit;
use super::sasl::messages::{bearer, client_first, plain};
use super::sasl::scram::{self, ScramServer};
use super::{Authenticator, Cluster, ScramClient, jwt, salted_password};

fn verifier(mechanism: ScramMechanism, password: &str, salt: &[u8]) -> Verifier {
    scram::verifier(mechanism.into(), 4096, salt, &salted_password(mechanism, password, salt, 4096))
}

const SAMPLES: [&[u8]; 7] = [
    b"n,,n=AAECAwQFBgcICQoLDA0ODw,r=nonce,x=y,tokenauth=true",
    b"user\0user\0password",
    b"n,a=u=2C,n=u=2C,r=nonce,tokenauth=false",
    b"c=biws,r=n00000000000000000000000000000000,p=AAAA",
    b"n,a=u,\x01auth=Bearer eyJhbGciOiJFUzI1NiIsImtpZCI6ImsifQ.eyJleHAiOjF9.AA\x01x=y\x01\x01",
    b"eyJhbGciOiJFUzI1NiIsImtpZCI6ImsifQ.eyJleHAiOjF9.AA",
    b"r=nonce1,s=AAAA,i=99",
];

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, cases: 2000, ..Config::default() })]

    #[test]
    fn no_damaged_message_causes_a_panic(
        sample in prop::sample::select(&SAMPLES[..]),
        edits in prop::collection::vec((0..80usize, 0..4usize, "[,=.\\x00\\x01a2Cé€ ]{0,3}"), 0..4),
    ) {
        let mut message = sample.to_vec();
        for (at, removed, inserted) in edits {
            let at = at.min(message.len());
            message.splice(at..message.len().min(at + removed), inserted.bytes());
        }
        read_as_everything(&message);
    }

    #[test]
    fn any_name_arrives_as_it_was_sent(user in "[,=a2C3Dé]{1,8}") {
        let (_, first) = ScramClient::new(ScramMechanism::Sha256, &user, "nonce".into());
        prop_assert_eq!(client_first(&first).unwrap().user, user);
    }

    #[test]
    fn only_the_extension_makes_a_name_the_id_of_a_token(name in "(,|=|a|r=|tokenauth=true){1,6}", is_token: bool) {
        let begin = if is_token { ScramClient::with_token } else { ScramClient::new };
        let (_, message) = begin(ScramMechanism::Sha512, &name, "tokenauth=true".into());
        let first = client_first(&message).unwrap();
        prop_assert_eq!((first.user, first.is_token), (name, is_token));
    }

    #[test]
    fn a_token_has_its_hmac_only_with_its_own_secret_and_cluster(random: u128, cluster_id: u128, other: u128) {
        let config = |secret: &str| DelegationConfig::new(&secret.repeat(32), Duration::MAX, Duration::MAX).unwrap();
        let id = delegation::new_id(random);
        prop_assert!(id.len() == 22 && !id.starts_with('-'));
        let hmac = config("a").hmac(cluster_id, &id);
        let token = DelegationToken { id, digest: delegation::digest_of(&hmac), ..DelegationToken::default() };
        prop_assert_eq!(config("a").hmac_of(cluster_id, &token), Some(hmac));
        prop_assert_eq!(config("b").hmac_of(cluster_id, &token), None);
        prop_assert_eq!(config("a").hmac_of(other, &token).is_some(), other == cluster_id);
    }
}

#[test]
fn the_client_gives_the_example_of_rfc_7677() {
    let (client, _) = ScramClient::new(ScramMechanism::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".into());
    let challenge = b"r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
    let (proof, signature) = client.answer(challenge, "pencil").unwrap();
    assert!(proof.ends_with(b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
    assert_eq!(signature, b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
}

#[test]
fn a_proof_holds_only_unchanged_and_in_its_own_exchange() {
    for mechanism in scram::MECHANISMS {
        let (client, first) = ScramClient::new(mechanism, "user", "nonce".into());
        let server =
            |random| ScramServer::new(&client_first(&first).unwrap(), verifier(mechanism, "right", b"salt"), random);
        let (own, challenge) = server(1);
        let (proof, signature) = client.answer(&challenge, "right").unwrap();
        assert_eq!(own.finish(&proof), Ok(Some(signature)));
        assert_eq!(own.finish(&client.answer(&challenge, "wrong").unwrap().0), Ok(None));
        assert!(server(2).0.finish(&proof).is_err());

        for at in 0..proof.len() {
            let mut damaged = proof.clone();
            damaged[at] ^= 1;
            assert!(!matches!(own.finish(&damaged), Ok(Some(_))), "{at}");
        }
        let (start, encoded) = str::from_utf8(&proof).unwrap().split_once(",p=").unwrap();
        let longer = BASE64_STANDARD.encode([BASE64_STANDARD.decode(encoded).unwrap(), vec![0]].concat());
        assert_eq!(own.finish(format!("{start},p={longer}").as_bytes()), Ok(None));
    }
}

#[test]
fn nobody_acts_as_another_and_nothing_unsupported_is_passed_over() {
    assert_eq!(plain(b"a\0a\0p"), Ok(("a", "p")));
    for message in [&b"b\0a\0p"[..], b"\0a\0", b"\0a\0p\0", b"\0\xff\0p"] {
        assert!(plain(message).is_err(), "{message:?}");
    }
    for message in ["n,a=b,n=a,r=n", "p=tls-unique,,n=a,r=n", "n,,m=x,n=a,r=n", "n,,n=a=2,r=n"] {
        assert!(client_first(message.as_bytes()).is_err(), "{message}");
    }
    assert_eq!(bearer(b"n,a=u,\x01x=y\x01auth=bearer t\x01\x01"), Ok((Some("u".into()), "t")));
    assert!(bearer(b"n,,\x01auth=Bearer a\x01auth=Bearer b\x01\x01").is_err());
}

#[tokio::test(start_paused = true)]
async fn the_log_takes_twenty_lines_in_ten_seconds_and_then_says_how_many_it_left_out() {
    let limit = LogLimit::default();
    assert_eq!((0..100).filter_map(|_| limit.take()).count(), 20);
    tokio::time::advance(Duration::from_secs(10)).await;
    assert_eq!([limit.take(), limit.take()], [Some(80), Some(0)]);
}

/// Reads the bytes as every message of every SASL mechanism, and as a token.
fn read_as_everything(bytes: &[u8]) {
    let _ = plain(bytes);
    let _ = bearer(bytes).map(|(_, token)| jwt::parse(token));
    let _ = str::from_utf8(bytes).map(jwt::parse);
    for (first, last) in [(bytes, b"c=biws,r=n,p=".as_slice()), (b"n,,n=user,r=n", bytes)] {
        if let Ok(first) = client_first(first) {
            let verifier = scram::verifier(ScramMechanism::Sha256.into(), 4096, b"salt", &[0; 32]);
            let _ = ScramServer::new(&first, verifier, 0).0.finish(last);
        }
    }
    let _ = ScramClient::new(ScramMechanism::Sha256, "user", "nonce".into()).0.answer(bytes, "password");
}

/// A broker whose replica trails the journal, and whose barriers take `delay`. With none, they fail.
struct Trailing {
    replica: Mutex<Arc<State>>,
    journal: Arc<State>,
    delay: Option<Duration>,
}

#[async_trait::async_trait]
impl Cluster for Trailing {
    fn state(&self) -> Arc<State> {
        self.replica.lock().clone()
    }

    async fn catch_up(&self) -> bool {
        let Some(delay) = self.delay else { return false };
        tokio::time::sleep(delay).await;
        *self.replica.lock() = Arc::clone(&self.journal);
        true
    }

    async fn ensure_recent(&self) -> bool {
        self.catch_up().await
    }

    fn now(&self) -> Now {
        self.state().moment(0)
    }

    fn id(&self) -> u128 {
        0
    }

    fn random_u128(&self) -> u128 {
        0
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn spawn(&self, _: futures::future::BoxFuture<'static, ()>) {}

    fn report_opa_failure(&self, _: &str) {}
}

#[tokio::test(start_paused = true)]
async fn a_slow_store_delays_a_login_and_lets_no_old_password_in() {
    let with_password = |password| {
        let stored = vec![verifier(ScramMechanism::Sha256, password, b"salt")];
        let user = security_record::Kind::User(UserChange { name: "user".into(), stored, deleted: Vec::new() });
        let mut state = State::default();
        state.restore(Record { kind: Some(record::Kind::Security(SecurityRecord { kind: Some(user) })) }).unwrap();
        Arc::new(state)
    };
    let slow = Some(Duration::from_secs(5));
    for (present, delay, is_let_in) in [("old", slow, true), ("new", slow, false), ("new", None, false)] {
        let cluster = Trailing { replica: with_password("old").into(), journal: with_password(present), delay };
        let login = Authenticator::new(&Default::default(), Arc::new(cluster)).check_password("user", "old").await;
        assert_eq!(login.is_ok(), is_let_in, "{present} {delay:?}");
    }
}

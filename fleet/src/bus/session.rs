//! Sessions: the one module that calls Zenoh.

use std::any::Any;
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use zenoh::bytes::{Encoding, ZBytes};
use zenoh::config::WhatAmI;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::query::{ConsolidationMode, QueryTarget, Reply};
use zenoh::sample::SampleKind;
use zenoh::{Config, Wait};

use super::seal::{Body, Exposure, Seal};
use super::{BusError, Endpoint, Sample, Seen, Via, ZenohConfig};
use crate::keys::{self, Class};
use crate::observation::Marks;
use crate::registry::{BUNDLE, PAYLOAD_BYTES_MAX, Qos};
use crate::report::explored::Hello;
use crate::served::INTROSPECT;

/// Zenoh's own default lets any stranger make a session buffer a gibibyte.
const MESSAGE_BYTES_MAX: u64 = 4 << 20;
const OPEN_TIMEOUT_MS: u64 = 3000;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// The other end answers this itself, and is given up if it does not. One that is overloaded has taken over 2 s.
const TOKENS_TIMEOUT: Duration = Duration::from_secs(5);
/// A bundle gives way to all other traffic.
const BUNDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The error with which Zenoh itself ends a question that was not answered in time.
const TIMED_OUT: &[u8] = b"Timeout";
/// Of an attachment or an error.
const ASIDE_BYTES_MAX: usize = 1024;
const REPLIES_MAX: usize = 16_384;
const MUTUAL_TLS: &str = "transport/link/tls/enable_mtls";

/// How to open sessions, and the base under which the fleet publishes.
#[derive(Clone)]
pub struct Bus {
    config: Config,
    base: String,
    connect: Vec<Endpoint>,
}

#[derive(Clone)]
pub(crate) struct Session(zenoh::Session);

/// Something declared, for as long as this is held.
pub(crate) type Declared = Box<dyn Any + Send>;

/// Takes what is heard on Zenoh's threads, so it must not wait.
pub(crate) type Sink = Arc<dyn Fn(Received) + Send + Sync>;

/// What was heard, and a sample's seal, which has not been checked.
pub(crate) type Received = (Seen, Option<Seal>);

/// The keys and payloads with which to answer a selector, or the body of an error.
pub(crate) type Answers = Result<Vec<(String, Body)>, String>;

impl From<zenoh::Error> for BusError {
    fn from(error: zenoh::Error) -> Self {
        // Zenoh's errors name the source line at which they arose.
        let is_place = |word: &str| word.contains(".rs:");
        let text = error.to_string().replace(" at /", " /");
        BusError(text.split(' ').filter(|word| !is_place(word)).collect::<Vec<_>>().join(" "))
    }
}

impl Bus {
    /// The configuration's `namespace` and `connect/endpoints` stand in for arguments left empty.
    pub fn new(config: ZenohConfig, base: Option<&str>, connect: &[Endpoint]) -> Result<Bus, BusError> {
        let ZenohConfig(mut config) = config;
        let namespace = get(&config, "namespace");
        let base = base.or(namespace.as_str()).unwrap_or_default();
        let base = keys::check_base(base).map_err(|why| BusError(format!("the base {base:?}: {why}")))?;
        let listed = get(&config, "connect/endpoints");
        let listed = listed.as_array().into_iter().flatten().filter_map(Value::as_str);
        let listed = listed.map(|text| text.parse().map_err(|why| BusError(format!("connect/endpoints: {why}"))));
        let connect = if connect.is_empty() { listed.collect::<Result<_, _>>()? } else { connect.to_vec() };

        let untouched = Config::default();
        for (key, ours) in [
            ("scouting/multicast/enabled", json!(false)),
            ("scouting/gossip/enabled", json!(false)),
            ("scouting/delay", json!(0)),
            ("transport/unicast/open_timeout", json!(OPEN_TIMEOUT_MS)),
            ("transport/link/rx/max_message_size", json!(MESSAGE_BYTES_MAX)),
        ] {
            if get(&config, key) == get(&untouched, key) {
                config.insert_json5(key, &ours.to_string())?;
            }
        }
        // Keys are spelled in full, which on the wire is the same as a namespace.
        config.insert_json5("namespace", "null")?;
        Ok(Bus { config, base, connect })
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    /// The endpoints that were named to connect to.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.connect
    }

    /// Whether only this machine, or a holder of a certificate, can be at the other end of a link to or at `endpoint`.
    pub(crate) fn is_guarded(&self, endpoint: &Endpoint) -> bool {
        endpoint.is_loopback() || self.is_mutual(endpoint)
    }

    fn is_mutual(&self, endpoint: &Endpoint) -> bool {
        endpoint.tls && get(&self.config, MUTUAL_TLS) == true
    }

    /// A listener that scouts connects to whomever it finds.
    pub(crate) fn scouts(&self) -> bool {
        ["scouting/multicast/enabled", "scouting/gossip/enabled"].iter().any(|key| get(&self.config, key) != false)
    }

    /// Whether a router that has admitted this process's certificate turns away a client with none.
    pub(crate) fn demands_certificate(&self, router: &Endpoint) -> bool {
        let mut stranger = self.clone();
        self.is_mutual(router)
            && stranger.config.insert_json5(MUTUAL_TLS, "false").is_ok()
            && stranger.connect(router).inspect(Session::close).is_err()
    }

    /// A session that others connect to, and that connects to nobody unless scouting was asked for.
    pub(crate) fn listen(&self, id: &str, endpoint: Option<&Endpoint>) -> Result<Session, BusError> {
        let mode = if get(&self.config, "mode") == "router" { "router" } else { "peer" };
        let listen: Vec<_> = endpoint.iter().map(ToString::to_string).collect();
        self.open([
            ("mode", json!(mode)),
            ("id", json!(id)),
            ("listen/endpoints", json!(listen)),
            ("connect/endpoints", json!([])),
        ])
    }

    /// A client of one broker or router. It fails unless that can be reached now.
    pub(crate) fn connect(&self, endpoint: &Endpoint) -> Result<Session, BusError> {
        let opened = self.open([
            ("mode", json!("client")),
            ("id", Value::Null),
            ("listen/endpoints", json!([])),
            ("connect/endpoints", json!([endpoint.to_string()])),
            ("connect/timeout_ms", json!(0)),
            ("scouting/multicast/enabled", json!(false)),
            ("scouting/gossip/enabled", json!(false)),
        ]);
        // Zenoh does not say why.
        let hint =
            if endpoint.tls { "that it listens, and the certificates in --zenoh-config" } else { "that it listens" };
        opened.map_err(|_| BusError(format!("cannot connect to {endpoint}; check {hint}")))
    }

    fn open<const N: usize>(&self, settings: [(&str, Value); N]) -> Result<Session, BusError> {
        let mut config = self.config.clone();
        for (key, value) in settings {
            config.insert_json5(key, &value.to_string())?;
        }
        Ok(Session(zenoh::open(config).wait()?))
    }
}

impl ZenohConfig {
    /// Asks by multicast who is there, for as long as the result is held. Nothing else does so unasked.
    pub fn scout(&self, found: impl Fn(Hello) + Send + Sync + 'static) -> Result<impl Any, BusError> {
        let scout = zenoh::scout(WhatAmI::Router | WhatAmI::Peer, self.0.clone()).callback(move |hello| {
            let id = hello.zid().to_string();
            let role = if Exposure::is_claimed(&id) { "broker".into() } else { hello.whatami().to_string() };
            found(Hello { id, role, endpoints: hello.locators().iter().map(|it| keys::clip(it.as_str())).collect() });
        });
        Ok(scout.wait()?)
    }
}

fn get(config: &Config, key: &str) -> Value {
    config.get_json(key).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

fn leading(bytes: &ZBytes, length: usize) -> Vec<u8> {
    let mut leading = Vec::with_capacity(bytes.len().min(length));
    let _ = bytes.reader().take(length as u64).read_to_end(&mut leading);
    leading
}

fn observed(sample: &zenoh::sample::Sample, via: Via, took: Option<Duration>) -> Received {
    // One byte beyond the limit is enough to show that it was passed.
    let bytes = leading(sample.payload(), PAYLOAD_BYTES_MAX + 1);
    let delete = sample.kind() == SampleKind::Delete;
    let attachment = sample.attachment().map(|it| leading(it, ASIDE_BYTES_MAX)).unwrap_or_default();
    let marks = Marks {
        is_synthetic: serde_json::from_slice(&attachment).is_ok_and(|it: Value| it["synthetic"] == true),
        lacks_encoding: via != Via::Token && !delete && *sample.encoding() == Encoding::default(),
        lacks_timestamp: via != Via::Token && sample.timestamp().is_none(),
    };
    let key = sample.key_expr().to_string();
    let took_us = took.map(|took| took.as_micros() as u64);
    (Seen::Sample(Sample { key, via, delete, bytes, is_unproven: false, marks, took_us }), Seal::parse(&attachment))
}

fn is_procedure(key: &str, path: &str) -> bool {
    keys::split(key).is_ok_and(|parts| parts.class == Class::Rpc && parts.subject == path)
}

fn encoding(key: &str, body: &Body) -> Encoding {
    match body.marks.lacks_encoding {
        true => Encoding::default(),
        false if is_procedure(key, INTROSPECT) => "application/toml".into(),
        false => Encoding::APPLICATION_JSON,
    }
}

fn attachment(key: &str, body: &Body) -> Option<Vec<u8>> {
    let mark = || json!({"synthetic": true, "tool": "sakia", "origin": keys::split(key).ok().map(|it| it.origin)});
    if body.marks.is_synthetic { Some(mark().to_string().into()) } else { body.seal.clone() }
}

/// A question that is still open for as long as Zenoh holds its callback.
pub(crate) struct OpenQuery(Arc<Progress>);

#[derive(Default)]
struct Progress {
    replies: AtomicUsize,
    has_timed_out: AtomicBool,
}

impl OpenQuery {
    pub fn is_over(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// An error is an answer too.
    pub fn is_answered(&self) -> bool {
        self.0.replies.load(Ordering::SeqCst) > 0
    }

    /// Somebody who was asked has neither answered nor declined.
    pub fn has_timed_out(&self) -> bool {
        self.0.has_timed_out.load(Ordering::SeqCst)
    }
}

impl Session {
    pub fn publish(&self, key: &str, body: &Body, qos: Qos) -> Result<(), BusError> {
        let (congestion, priority) = match qos {
            Qos::Sampled => (CongestionControl::Drop, Priority::DataLow),
            Qos::Refreshed => (CongestionControl::Drop, Priority::Data),
            Qos::Transition => (CongestionControl::Block, Priority::Data),
            Qos::Alert => (CongestionControl::Block, Priority::InteractiveHigh),
        };
        let express = qos == Qos::Alert;
        let now = (!body.marks.lacks_timestamp).then(|| self.0.new_timestamp());
        let attachment = attachment(key, body);
        Ok(match body.payload.as_deref() {
            Some(payload) => {
                (self.0.put(key, payload).encoding(encoding(key, body)).timestamp(now).attachment(attachment))
                    .congestion_control(congestion)
                    .priority(priority)
                    .express(express)
                    .wait()
            }
            None => (self.0.delete(key).timestamp(now).attachment(attachment).congestion_control(congestion))
                .priority(priority)
                .express(express)
                .wait(),
        }?)
    }

    /// Gives a function that says whether anyone subscribes to a key within `selector`.
    pub fn subscriber_check(&self, selector: &str) -> Result<impl Fn() -> bool + use<>, BusError> {
        let publisher = self.0.declare_publisher(selector.to_owned()).wait()?;
        Ok(move || publisher.matching_status().wait().map_or(true, |status| status.matching()))
    }

    /// Answers queries, each reply on its own concrete key. It never claims to be complete.
    pub fn serve(
        &self,
        selector: &str,
        answer: impl Fn(&str) -> Answers + Send + Sync + 'static,
    ) -> Result<Declared, BusError> {
        let session = self.0.clone();
        let queryable = self.0.declare_queryable(selector.to_owned()).complete(false).callback(move |query| {
            // An asker that has gone is no fault of ours.
            let _ = match answer(query.key_expr().as_str()) {
                Ok(answers) => answers.into_iter().try_for_each(|(key, body)| {
                    let now = (!body.marks.lacks_timestamp).then(|| session.new_timestamp());
                    let reply = query.reply(key.as_str(), body.payload.as_deref().unwrap_or_default());
                    reply.encoding(encoding(&key, &body)).timestamp(now).attachment(attachment(&key, &body)).wait()
                }),
                Err(body) => query.reply_err(body).encoding("application/json").wait(),
            };
        });
        Ok(Box::new(queryable.wait()?))
    }

    pub fn token(&self, key: &str) -> Result<Declared, BusError> {
        Ok(Box::new(self.0.liveliness().declare_token(key.to_owned()).wait()?))
    }

    /// Hears publications, or changes of tokens.
    pub fn subscribe(&self, selector: &str, via: Via, sink: &Sink) -> Result<Declared, BusError> {
        let sink = Arc::clone(sink);
        let callback = move |sample: zenoh::sample::Sample| sink(observed(&sample, via, None));
        let selector = selector.to_owned();
        Ok(Box::new(match via {
            Via::Token => self.0.liveliness().declare_subscriber(selector).history(true).callback(callback).wait()?,
            Via::Reply | Via::Publication => self.0.declare_subscriber(selector).callback(callback).wait()?,
        }))
    }

    /// The one way to ask the fleet, for tokens or for values: everyone is asked, no reply hides another, each is
    /// known by its own key, and their number is bounded.
    pub fn ask(&self, selector: &str, via: Via, sink: &Sink) -> Result<OpenQuery, BusError> {
        let progress = Arc::<Progress>::default();
        let sink = Arc::clone(sink);
        let asked = OpenQuery(Arc::clone(&progress));
        let key = selector.to_owned();
        let began = Instant::now();
        let callback = move |reply: Reply| {
            let received = match reply.result() {
                Ok(sample) => observed(sample, via, (via == Via::Reply).then(|| began.elapsed())),
                Err(error) => match leading(error.payload(), ASIDE_BYTES_MAX) {
                    error if error == TIMED_OUT => return progress.has_timed_out.store(true, Ordering::SeqCst),
                    error => {
                        let error = Some(String::from_utf8_lossy(&error).into());
                        (Seen::Unanswered { key: key.clone(), error }, None)
                    }
                },
            };
            let has_room = progress.replies.fetch_add(1, Ordering::SeqCst) < REPLIES_MAX;
            sink(if has_room { received } else { (Seen::Dropped(1), None) });
        };
        let (priority, timeout) = match is_procedure(selector, BUNDLE) {
            true => (Priority::Background, BUNDLE_TIMEOUT),
            false => (Priority::Data, QUERY_TIMEOUT),
        };
        match via {
            Via::Token => self.0.liveliness().get(selector).timeout(TOKENS_TIMEOUT).callback(callback).wait()?,
            Via::Reply | Via::Publication => (self.0.get(selector).timeout(timeout).priority(priority))
                .target(QueryTarget::All)
                .consolidation(ConsolidationMode::None)
                .callback(callback)
                .wait()?,
        }
        Ok(asked)
    }

    pub fn id(&self) -> String {
        self.0.zid().to_string()
    }

    /// Changes whenever a client's other end does, and is `None` while it has none.
    pub fn other_end(&self) -> Option<String> {
        let info = self.0.info();
        info.peers_zid().wait().chain(info.routers_zid().wait()).next().map(|id| id.to_string())
    }

    pub fn close(&self) {
        let _ = self.0.close().wait();
    }
}

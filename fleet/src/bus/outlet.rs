//! One place at which a broker publishes: its own listener, another broker's, or a router.
//!
//! Each has a thread and a short queue, so one that is slow or dead holds up neither the others nor the broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;

use super::seal::{Body, Exposure, Identity};
use super::session::{Answers, Session};
use super::{Bus, BusError, Endpoint};
use crate::keys::{Class, Source};
use crate::registry::{ALIVE, ATTEST, BUNDLE, Qos, challenge_in};
use crate::selector::overlap;

const BATCHES_QUEUED_MAX: usize = 16;
const CONNECTION_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A round sent in one go would overflow Zenoh's queues, and lose the same samples every time.
const BURST_MAX: usize = 20;
const BURST_PAUSE: Duration = Duration::from_millis(5);
const RETRY_MIN: Duration = Duration::from_millis(100);
const RETRY_MAX: Duration = Duration::from_secs(1);
/// Longer than an outlet lingers at a broker that has stopped.
const WARN_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub(crate) struct Publication {
    pub key: String,
    pub named: Body,
    /// What goes in its place where names are withheld, if anything does.
    pub unnamed: Option<Body>,
    pub qos: Qos,
}

impl Publication {
    fn body(&self, with_names: bool) -> Option<&Body> {
        if with_names { Some(&self.named) } else { self.unnamed.as_ref() }
    }
}

/// What queries are answered with. A value that was not refreshed in time is withheld, so it cannot pass for news.
#[derive(Default)]
pub(crate) struct Retained(Mutex<BTreeMap<String, Kept>>);

type Kept = (Publication, Option<Instant>);

impl Retained {
    pub fn keep(&self, publication: &Publication, ttl: Option<Duration>) {
        let key = publication.key.clone();
        let until = ttl.map(|ttl| Instant::now() + ttl);
        match publication.named.payload {
            Some(_) => self.0.lock().insert(key, (publication.clone(), until)),
            None => self.0.lock().remove(&key),
        };
    }

    pub fn within(&self, selector: &str) -> Vec<Publication> {
        let kept = self.0.lock();
        let fixed = selector.split(['*', '$']).next().unwrap_or_default().trim_end_matches('/');
        let near = kept.range(fixed.to_owned()..).take_while(|(key, _)| key.starts_with(fixed));
        let fresh = near.map(|(_, kept)| kept).filter(|(_, until)| until.is_none_or(|until| Instant::now() < until));
        fresh.filter(|(it, _)| overlap(selector, &it.key)).map(|(it, _)| it.clone()).collect()
    }

    /// Answers for the keys within `scope`.
    pub fn answer(&self, scope: &str, selector: &str, with_names: bool) -> Answers {
        let found = self.within(selector).into_iter().filter(|it| overlap(scope, &it.key));
        let found: Vec<_> = found.filter_map(|it| Some((it.key.clone(), it.body(with_names)?.clone()))).collect();
        if found.is_empty() && selector.contains("/@rpc/") {
            return Err(failure("not-found", "there is no such procedure; introspect lists those that exist"));
        }
        Ok(found)
    }
}

fn failure(name: &str, message: &str) -> String {
    json!({"error": format!("error/{name}"), "message": message}).to_string()
}

/// What all of a broker's outlets share.
pub(crate) struct OutletContext {
    pub bus: Bus,
    pub source: Source,
    pub retained: Retained,
    pub identity: Arc<Identity>,
    /// Clients must log in, so names go only where no stranger can read them.
    pub has_logins: bool,
    pub bundle: Box<dyn Fn() -> Arc<[u8]> + Send + Sync>,
}

impl OutletContext {
    fn answer(&self, scope: &str, selector: &str, with_names: bool) -> Answers {
        if selector == self.source.key(self.bus.base(), Class::Rpc, BUNDLE) {
            let refusal =
                "the cluster has logins, and this port checks nobody; ask at one with mutual TLS, or on loopback";
            let bundle = with_names.then(|| self.identity.seal(selector, Some((self.bundle)())));
            return bundle.map(|body| vec![(selector.to_owned(), body)]).ok_or_else(|| failure("denied", refusal));
        }
        let attestation = |challenge| self.source.key(self.bus.base(), Class::Rpc, &format!("{ATTEST}/{challenge}"));
        match challenge_in(selector).map(attestation).filter(|key| overlap(scope, key) && overlap(selector, key)) {
            Some(key) => Ok(vec![(key.clone(), self.identity.attest(&key))]),
            None => self.retained.answer(scope, selector, with_names),
        }
    }
}

/// Says whether no stranger can read what is published at an endpoint, given the Zenoh id of what answers there.
type IsPrivate = fn(&Bus, &Endpoint, &str) -> bool;

pub(crate) enum Destination {
    Own(Session),
    Broker(Endpoint),
    /// The first of these that can be reached.
    Router(Vec<Endpoint>),
}

/// Dropping it ends its thread, once that has sent what is queued.
pub(crate) struct Outlet {
    queue: SyncSender<Arc<[Publication]>>,
    thread: JoinHandle<()>,
    reached: Arc<Reached>,
}

/// While it is connected: where, and the Zenoh id of what answers there.
type Reached = Mutex<Option<(Endpoint, String)>>;

impl Outlet {
    pub fn start(context: &Arc<OutletContext>, destination: Destination) -> Result<Outlet, BusError> {
        let (queue, batches) = sync_channel(BATCHES_QUEUED_MAX);
        let context = Arc::clone(context);
        let reached = Arc::<Reached>::default();
        let told = Arc::clone(&reached);
        let thread = std::thread::Builder::new().name("fleet-outlet".into()).spawn(move || match destination {
            Destination::Own(session) => {
                let with_names = !Exposure::Open.is_claimed_by(&session.id());
                if let Err(error) = publish(&context, &session, None, with_names, &batches) {
                    tracing::error!(%error, "cannot publish this broker's health");
                }
            }
            // Only the listener knows where it is bound and whom it admits, and one of an older release does not say.
            Destination::Broker(endpoint) => {
                let is_private: IsPrivate =
                    |bus, endpoint, id| bus.is_guarded(endpoint) && Exposure::Guarded.is_claimed_by(id);
                keep_publishing(&context, &[endpoint], is_private, &batches, &told);
            }
            // One on loopback is no safer, as it is there to pass samples on.
            Destination::Router(endpoints) => {
                keep_publishing(
                    &context,
                    &endpoints,
                    |bus, endpoint, _| bus.demands_certificate(endpoint),
                    &batches,
                    &told,
                );
            }
        });
        let thread = thread.map_err(|error| BusError(format!("cannot start a thread: {error}")))?;
        Ok(Outlet { queue, thread, reached })
    }

    pub fn reached(&self) -> Option<(Endpoint, String)> {
        self.reached.lock().clone()
    }

    /// Never waits. Says whether there was room.
    pub fn offer(&self, batch: &Arc<[Publication]>) -> bool {
        self.queue.try_send(Arc::clone(batch)).is_ok()
    }

    pub fn finish(self) -> JoinHandle<()> {
        self.thread
    }
}

enum Ended {
    Finished,
    Disconnected,
}

fn keep_publishing(
    context: &Arc<OutletContext>,
    endpoints: &[Endpoint],
    is_private: IsPrivate,
    batches: &Receiver<Arc<[Publication]>>,
    reached: &Reached,
) {
    let mut pause = RETRY_MIN;
    let mut has_warned = false;
    let mut published_at = Instant::now();
    for endpoint in endpoints.iter().cycle() {
        let published = context.bus.connect(endpoint).and_then(|session| {
            pause = RETRY_MIN;
            has_warned = false;
            let other_end = session.other_end().unwrap_or_default();
            let with_names = match context.has_logins {
                true => is_private(&context.bus, endpoint, &other_end),
                false => !Exposure::Open.is_claimed_by(&other_end),
            };
            *reached.lock() = Some((endpoint.clone(), other_end.clone()));
            let published = publish(context, &session, Some(other_end), with_names, batches);
            *reached.lock() = None;
            session.close();
            published_at = Instant::now();
            published
        });
        match published {
            Ok(Ended::Finished) => return,
            Err(error) if published_at.elapsed() >= WARN_AFTER && !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!(%error, "observers there will not hear this broker; it keeps trying");
            }
            Ok(Ended::Disconnected) | Err(_) => {}
        }
        // What is published meanwhile has nobody to go to.
        let until = Instant::now() + pause;
        loop {
            match batches.recv_timeout(until.saturating_duration_since(Instant::now())) {
                Ok(_) => {}
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
        pause = RETRY_MAX.min(pause * 2);
    }
}

/// `other_end` is a client's. If it changes, what was known of it no longer holds.
fn publish(
    context: &Arc<OutletContext>,
    session: &Session,
    other_end: Option<String>,
    with_names: bool,
    batches: &Receiver<Arc<[Publication]>>,
) -> Result<Ended, BusError> {
    let key = |class, subject| context.source.key(context.bus.base(), class, subject);
    let serve = |class| {
        let scope = key(class, "**");
        let context = Arc::clone(context);
        session.serve(&scope.clone(), move |selector| context.answer(&scope, selector, with_names))
    };
    let _queryables = (serve(Class::State)?, serve(Class::Rpc)?);
    let subscriber_checks =
        [session.subscriber_check(&key(Class::State, "**"))?, session.subscriber_check(&key(Class::Telemetry, "**"))?];
    let _token = session.token(&key(Class::State, ALIVE))?;
    let send = |it: &Publication| it.body(with_names).map_or(Ok(()), |body| session.publish(&it.key, body, it.qos));
    context.retained.within(&key(Class::State, "**")).iter().try_for_each(send)?;
    loop {
        let received = batches.recv_timeout(CONNECTION_CHECK_INTERVAL);
        if other_end.is_some() && session.other_end() != other_end {
            return Ok(Ended::Disconnected);
        }
        match received {
            Ok(batch) => {
                // With nobody watching, the fleet costs no traffic between zones.
                let is_watched = subscriber_checks.iter().any(|has_subscriber| has_subscriber());
                for (sent, it) in batch.iter().filter(|it| is_watched || !it.qos.is_periodic()).enumerate() {
                    send(it)?;
                    if (sent + 1) % BURST_MAX == 0 {
                        std::thread::sleep(BURST_PAUSE);
                    }
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(Ended::Finished),
        }
    }
}

//! One client's connection. Any failure closes it, and the next request goes to whichever broker the dice choose.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use sakia_auth::Auth;
use sakia_protocol::ResponseError;
use sakia_protocol::messages::{RequestHeader, ResponseHeader};
use sakia_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::{sleep, timeout};

use crate::judge::{guards, is_frozen};
use crate::run::{Check, Dice};
use crate::world::World;

const SOCKET_BYTES: usize = 8 << 20;

pub(crate) struct Client {
    pub world: Arc<World>,
    /// The cluster that it connects to, which is `world` unless it reads an import of that.
    reached: Arc<World>,
    pub name: String,
    /// The only position that this client talks to, if it has one.
    pub pinned: Option<usize>,
    /// Some wait long enough to hear what a sleeper says when it wakes.
    request_timeout: Duration,
    auth: Auth,
    /// The journal's last entry when it last sent a request with no other unanswered.
    pub asked_at: u64,
    connection: Option<Connection>,
}

struct Connection {
    stream: DuplexStream,
    broker: Arc<str>,
    position: usize,
    sent: i32,
    received: i32,
}

impl Client {
    pub fn new(world: &Arc<World>, name: impl ToString) -> Self {
        let request_timeout = Duration::from_millis(world.run.dice.pick(&[1500, 3000, 7000, 30_000]));
        Client {
            world: Arc::clone(world),
            reached: Arc::clone(world),
            name: name.to_string(),
            pinned: None,
            request_timeout,
            auth: Auth::None,
            asked_at: 0,
            connection: None,
        }
    }

    pub fn pinned_to(self, position: usize) -> Self {
        Client { pinned: Some(position), ..self.with_long_timeout() }
    }

    /// It waits long enough for a rebalance.
    pub fn with_long_timeout(self) -> Self {
        Client { request_timeout: self.request_timeout.max(Duration::from_secs(10)), ..self }
    }

    /// It waits for as long as a broker may take.
    pub fn with_longest_timeout(self) -> Self {
        Client { request_timeout: Duration::from_secs(30), ..self }
    }

    /// It comes by a listener that wants a SASL login.
    pub fn logging_in(self) -> Self {
        Client { auth: Auth::Sasl, ..self.with_long_timeout() }
    }

    pub fn reaching(self, cluster: &Arc<World>) -> Self {
        Client { reached: Arc::clone(cluster), ..self }
    }

    pub fn dice(&self) -> &Dice {
        &self.world.run.dice
    }

    /// Of the broker that it is connected to.
    pub fn position(&self) -> Option<usize> {
        self.connection.as_ref().map(|connection| connection.position)
    }

    pub fn trace(&self, what: fmt::Arguments<'_>) {
        let broker = self.connection.as_ref().map_or("nobody", |connection| &connection.broker);
        self.world.run.trace(&self.name, format_args!("{what} ({broker})"));
    }

    pub fn demand(&self, holds: bool, check: Check, detail: fmt::Arguments<'_>) {
        let broker = self.connection.as_ref().map_or("a broker", |connection| &connection.broker);
        self.world.run.demand(holds, check, format_args!("{broker} to {}: {detail}", self.name));
    }

    /// Reads an error code, which must be one that real clients handle here.
    pub fn error(&self, what: &str, code: i16, handled: &[ResponseError]) -> Option<ResponseError> {
        let error = ResponseError::try_from_code(code)?;
        self.trace(format_args!("{what}: {error:?}"));
        let check = match error {
            ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId => Check::StaleNo,
            _ => Check::Protocol,
        };
        self.demand(handled.contains(&error), check, format_args!("{what} failed with {error:?}"));
        Some(error)
    }

    /// Whether a topic has been frozen at any time since the last request was sent.
    pub fn was_frozen(&self, topic: &str) -> bool {
        self.reached.witness.lock().has_held(self.asked_at, |state| is_frozen(state, topic))
    }

    /// As [`Client::was_frozen`], for a topic whose loss needs a permit.
    pub fn was_guarded(&self, topic: &str) -> bool {
        self.reached.witness.lock().has_held(self.asked_at, |state| guards(state.policy(), topic))
    }

    /// As [`Client::was_frozen`], for a cluster with approvers.
    pub fn had_policy(&self) -> bool {
        self.reached.witness.lock().has_held(self.asked_at, |state| !state.policy().approvers.is_empty())
    }

    /// As [`Client::error`], for a request that a freeze or a policy refuses, but only if `is_due` holds.
    pub fn error_under(
        &self,
        what: &str,
        code: i16,
        handled: &[ResponseError],
        is_due: impl FnOnce() -> bool,
    ) -> Option<ResponseError> {
        let refusal = ResponseError::PolicyViolation;
        if code != refusal.code() {
            return self.error(what, code, handled);
        }
        self.demand(is_due(), Check::StaleNo, format_args!("{what} is refused, with no freeze or policy against it"));
        self.error(what, code, &[refusal])
    }

    /// Rests between steps, at times moves to another broker, and says whether the load goes on.
    pub async fn rest(&mut self) -> bool {
        self.world.run.wait(1..self.world.plan.rest_ms).await;
        if self.dice().percent(25) {
            self.hang_up();
        }
        !self.world.healed.is_cancelled()
    }

    pub fn hang_up(&mut self) {
        self.connection = None;
    }

    pub async fn back_off(&mut self) {
        self.hang_up();
        self.world.run.wait(50..400).await;
    }

    fn connect(&self) -> Option<Connection> {
        let position = self.pinned.unwrap_or_else(|| self.dice().within(0..self.reached.plan.brokers as u64) as usize);
        let instance = self.reached.instance(position)?;
        let broker = instance.serving()?;
        let name = self.name.clone();
        let auth = self.auth;
        let (stream, served) = duplex(SOCKET_BYTES);
        instance.process.start(async move { broker.connect_with(served, name, auth) });
        Some(Connection { stream, broker: Arc::clone(&instance.process.name), position, sent: 0, received: 0 })
    }

    /// Says whether the request may have reached a broker.
    pub async fn send<R: Request>(&mut self, version: i16, request: &R) -> bool {
        self.connection = self.connection.take().or_else(|| self.connect());
        let Some(connection) = &mut self.connection else { return false };
        if connection.sent == connection.received {
            self.asked_at = self.reached.witness.lock().state().slot().0;
        }
        connection.sent += 1;
        let header = (RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version))
            .with_correlation_id(connection.sent)
            .with_client_id(Some(self.name.clone().into()));
        let mut frame = BytesMut::zeroed(4);
        let encoded = header.encode(&mut frame, R::header_version(version));
        if let Err(error) = encoded.and_then(|()| request.encode(&mut frame, version)) {
            self.world.run.fail(Check::Protocol, format_args!("cannot encode API {}: {error}", R::KEY));
        }
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        matches!(timeout(self.request_timeout, connection.stream.write_all(&frame)).await, Ok(Ok(())))
    }

    /// The reply to the oldest request that has none.
    pub async fn receive<R: Request>(&mut self, version: i16) -> Option<R::Response> {
        let connection = self.connection.as_mut()?;
        connection.received += 1;
        let read = timeout(self.request_timeout, async {
            let mut frame = vec![0; connection.stream.read_u32().await? as usize];
            connection.stream.read_exact(&mut frame).await.map(|_| Bytes::from(frame))
        });
        let read = read.await;
        let expected = connection.received;
        let Ok(Ok(mut frame)) = read else {
            self.trace(format_args!("API {}: {}", R::KEY, if read.is_ok() { "closed" } else { "no reply" }));
            return None;
        };
        sleep(self.dice().millis(0..3)).await;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        let response = R::Response::decode(&mut frame, version).ok();
        let in_turn = header.is_ok_and(|header| header.correlation_id == expected) && response.is_some();
        self.demand(in_turn, Check::Protocol, format_args!("a bad reply for API {}", R::KEY));
        response
    }

    /// With `None`, nothing is known of the request, which may yet take effect.
    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        let response = if self.send(version, request).await { self.receive::<R>(version).await } else { None };
        if response.is_none() {
            self.back_off().await;
        }
        response
    }

    /// At times, has a copy of a request reach some broker much later, as one that the network held back would.
    pub fn echo<R: Request + Clone + Send + Sync + 'static>(&self, version: i16, request: &R) {
        if self.dice().percent(10) {
            let mut ghost = Client::new(&self.world, format!("{}'", self.name));
            let request = request.clone();
            self.world.outside.start(async move {
                ghost.world.run.wait(0..4000).await;
                ghost.world.run.count("requests delayed");
                ghost.send(version, &request).await;
            });
        }
    }
}

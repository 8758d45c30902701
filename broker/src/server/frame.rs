//! Reading request frames. A large frame is read only into borrowed memory, so a full pool stops the reading.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures::FutureExt;
use sakia_kernels::authz::LoginPhase;
use sakia_state::Traffic;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::admission::Ticket;
use super::arrivals::Arrivals;
use crate::apis::{self, Handler};
use crate::call::{Client, Close, Loan, Quota, Services};

const READ_BUFFER_BYTES: usize = 4096;
const PREFIX_BYTES: usize = 8;
/// The client id follows the prefix and its own length.
const CLIENT_ID_START: usize = PREFIX_BYTES + 2;
/// A frame up to this size is read before anything is borrowed, and only one that overlaps others borrows then.
const SMALL_BYTES: usize = 16 << 10;
const BEFORE_LOGIN_BYTES_MAX: u32 = 16 << 10;
/// What a request costs beyond its bytes while it waits.
const REQUEST_OVERHEAD: usize = 1024;
/// A large frame has stalled when its next part does not come.
const PARTS: usize = 8;
/// How long it may stall while others wait for the memory that it holds.
const CROWDED_STALL_TIMEOUT: Duration = Duration::from_secs(1);
const STALL_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const DEBT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Frame {
    pub bytes: Bytes,
    pub loans: Vec<Loan>,
}

/// How every request begins.
#[derive(Clone, Copy)]
pub(super) struct Prefix {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl Prefix {
    /// Before a login a frame may be too short to have one. Its key is then -1, which no API has.
    pub(super) fn of(frame: &[u8]) -> Prefix {
        let mut prefix = &frame.first_chunk().unwrap_or(&[0xff; PREFIX_BYTES])[..];
        Prefix { key: prefix.get_i16(), version: prefix.get_i16(), correlation_id: prefix.get_i32() }
    }
}

/// The reading half of a connection.
pub(super) struct Reader<'a, S> {
    socket: BufReader<S>,
    pub services: &'a Arc<Services>,
    pub client: &'a Arc<Client>,
    arrivals: &'a Arrivals,
    pub ticket: &'a Ticket,
    /// It has sent a large frame to its end.
    is_proven: bool,
}

impl<'a, S: AsyncRead + Unpin> Reader<'a, S> {
    pub(super) fn new(
        socket: S,
        services: &'a Arc<Services>,
        client: &'a Arc<Client>,
        arrivals: &'a Arrivals,
        ticket: &'a Ticket,
    ) -> Self {
        let socket = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
        Reader { socket, services, client, arrivals, ticket, is_proven: false }
    }

    /// The next frame, or `None` if the connection ends between frames: it was closed, was idle, or its login failed.
    pub(super) async fn read(&mut self) -> Result<Option<Frame>, Close> {
        let session = &self.client.session;
        if session.phase() == LoginPhase::Failed {
            return Ok(None);
        }
        let Some(deadline) = session.login_deadline() else { return self.read_after_login().await };
        let late = || Close::because("the client did not log in in time");
        // A time-out does not end a read that is ready, so a client that never pauses would not meet it.
        if Instant::now() >= deadline {
            return Err(late());
        }
        timeout_at(deadline, self.read_before_login()).await.map_err(|_| late())?
    }

    /// Waits for the client's next byte, or for the end of its stream.
    pub(super) async fn sends_more(&mut self) -> bool {
        matches!(self.socket.fill_buf().await, Ok([_, ..]))
    }

    /// Whether a frame of this API and version has begun to arrive, and is small enough to be read without borrowing.
    pub(super) fn has_small(&mut self, key: i16, version: i16) -> bool {
        let Some(Ok(mut arrived)) = self.socket.fill_buf().now_or_never() else { return false };
        arrived.try_get_u32().is_ok_and(|length| length as usize <= SMALL_BYTES)
            && arrived.try_get_i16().ok() == Some(key)
            && arrived.try_get_i16().ok() == Some(version)
    }

    /// A client that has yet to log in gets small frames, and none of the others' memory.
    async fn read_before_login(&mut self) -> Result<Option<Frame>, Close> {
        if !self.sends_more().await {
            return Ok(None);
        }
        let stated = self.socket.read_u32().await.map_err(cut_short)?;
        if stated > BEFORE_LOGIN_BYTES_MAX {
            let hint = tls_hint(stated.cast_signed());
            return Err(Close(format!(
                "a frame states {stated} bytes, and {BEFORE_LOGIN_BYTES_MAX} are allowed before a login{hint}"
            )));
        }
        let mut bytes = Vec::new();
        self.fill(&mut bytes, stated as usize).await?;
        Ok(Some(Frame { bytes: bytes.into(), loans: Vec::new() }))
    }

    async fn read_after_login(&mut self) -> Result<Option<Frame>, Close> {
        let Services { memory, config, node, .. } = &**self.services;
        if !self.wait_for_frame().await {
            return Ok(None);
        }
        let start = timeout(config.limits.stall_timeout, self.read_start()).await;
        let (mut bytes, length) = start.map_err(|_| stalled())??;
        let api = apis::find(Prefix::of(&bytes).key);
        if let Some(traffic) = charged_on_reading(&bytes) {
            self.wait_while_in_debt(traffic, &bytes).await;
        }
        let mut loans = Vec::new();
        if bytes.len() < length {
            // Boxed, so that the many connections that are between frames do not carry room for it.
            loans.push(Box::pin(self.read_rest(&mut bytes, length)).await?);
        } else if api.is_some_and(|api| matches!(api.handler, Handler::Overlapping(_))) {
            loans.push(node.waiting_for(memory.requests.borrow(length + REQUEST_OVERHEAD)).await);
        }
        self.ticket.confirm();
        loans.push(memory.borrow_for_decoding(api.map_or(0, |api| api.decoded_bytes(&bytes))).await?);
        Ok(Some(Frame { bytes: bytes.into(), loans }))
    }

    /// Waits until the client is not muted and has sent a byte. False if it closes or stays idle instead.
    async fn wait_for_frame(&mut self) -> bool {
        let idle_timeout = self.services.config.limits.idle_timeout.saturating_add(self.client.muted_for());
        let has_sent = timeout(idle_timeout, self.sends_more()).await.unwrap_or_else(|_| {
            metrics::counter!("sakia_connections_idled_total").increment(1);
            false
        });
        // Asked only now, since the reply to an overlapping request may have muted the connection meanwhile.
        if has_sent && !self.client.muted_for().is_zero() {
            self.ticket.offer();
            self.client.wait_while_muted(self.services).await;
        }
        has_sent
    }

    async fn wait_while_in_debt(&mut self, traffic: Traffic, start: &[u8]) {
        let client_id = start.get(CLIENT_ID_START..client_id_end(start).min(start.len())).unwrap_or_default();
        let client_id = String::from_utf8_lossy(client_id);
        while self.client.is_deep_in_debt(self.services, traffic, &client_id) {
            self.ticket.offer();
            sleep(DEBT_CHECK_INTERVAL).await;
        }
    }

    /// Gives all of a small frame or the prefix of a large one, and its length. If a quota decides whether the rest is
    /// read, it gives the client id too.
    async fn read_start(&mut self) -> Result<(Vec<u8>, usize), Close> {
        let length_max = self.services.memory.frame_bytes_max();
        let stated = self.socket.read_i32().await.map_err(cut_short)?;
        let Some(length) = usize::try_from(stated).ok().filter(|length| (PREFIX_BYTES..=length_max).contains(length))
        else {
            let hint = tls_hint(stated);
            return Err(Close(format!(
                "a frame states {stated} bytes, and {PREFIX_BYTES} to {length_max} are allowed{hint}"
            )));
        };
        let goal = if length <= SMALL_BYTES { length } else { PREFIX_BYTES };
        let mut bytes = Vec::with_capacity(goal);
        self.fill(&mut bytes, goal).await?;
        if charged_on_reading(&bytes).is_some() {
            self.fill(&mut bytes, length.min(CLIENT_ID_START)).await?;
            let goal = client_id_end(&bytes).min(length).min(SMALL_BYTES);
            self.fill(&mut bytes, goal).await?;
        }
        Ok((bytes, length))
    }

    async fn read_rest(&mut self, bytes: &mut Vec<u8>, length: usize) -> Result<Loan, Close> {
        let node = &self.services.node;
        let requests = &self.services.memory.requests;
        let stall_timeout = self.services.config.limits.stall_timeout;
        let _place = node.waiting_for(self.arrivals.enter(length, self.is_proven, stall_timeout)).await?;
        let loan = node.waiting_for(requests.borrow(length + REQUEST_OVERHEAD)).await;
        bytes.reserve_exact(length - bytes.len());
        while bytes.len() < length {
            let goal = length.min(bytes.len() + SMALL_BYTES.max(length / PARTS));
            let since = Instant::now();
            loop {
                if let Ok(filled) = timeout(STALL_CHECK_INTERVAL, self.fill(bytes, goal)).await {
                    break filled?;
                }
                if since.elapsed() >= stall_timeout {
                    return Err(stalled());
                }
                if since.elapsed() >= CROWDED_STALL_TIMEOUT && (requests.is_wanted() || self.arrivals.is_wanted()) {
                    self.arrivals.note_dropped();
                    return Err(Close::because("a frame stalled while others waited for its memory"));
                }
            }
        }
        self.is_proven = true;
        Ok(loan)
    }

    /// Reads until there are `goal` bytes. Dropping it loses nothing.
    async fn fill(&mut self, bytes: &mut Vec<u8>, goal: usize) -> Result<(), Close> {
        while bytes.len() < goal {
            let room = goal - bytes.len();
            if self.socket.read_buf(&mut (&mut *bytes).limit(room)).await.map_err(cut_short)? == 0 {
                return Err(cut_short(std::io::ErrorKind::UnexpectedEof.into()));
            }
        }
        Ok(())
    }
}

/// The quota against which the frame that begins with these bytes counts, if any.
fn charged_on_reading(start: &[u8]) -> Option<Traffic> {
    let Quota::Requests(traffic) = apis::find(Prefix::of(start).key)?.quota else { return None };
    Some(traffic)
}

/// Where the header says that its client id ends.
fn client_id_end(frame: &[u8]) -> usize {
    let stated = frame.get(PREFIX_BYTES..).and_then(|mut rest| rest.try_get_i16().ok());
    CLIENT_ID_START + stated.unwrap_or(0).max(0) as usize
}

/// The start of a TLS handshake, read as a length.
fn tls_hint(stated: i32) -> &'static str {
    if stated >> 16 == 0x1603 { "; the client speaks TLS to a plaintext port" } else { "" }
}

fn cut_short(error: std::io::Error) -> Close {
    Close::because(format_args!("a frame was cut short: {error}"))
}

fn stalled() -> Close {
    Close::because("the rest of a frame did not come within --stall-timeout")
}

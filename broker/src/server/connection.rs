//! One client connection: it is read ahead and answered in order.
//!
//! Only requests whose row says so overlap each other. Any other waits for those before it, and holds up those after it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use sakia_auth::{Listener, Session};
use sakia_kernels::authz::LoginPhase;
use sakia_protocol::api_name;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::admission::Ticket;
use super::arrivals::Arrivals;
use super::frame::{Prefix, Reader};
use super::request::{self, Begun};
use super::send;
use crate::call::{Call, Client, Close, FutureAnswer, Services};

const REQUESTS_AHEAD_MAX: usize = 4096;
/// A request goes on for this long after its client has stopped sending, in case the client still listens.
const HANG_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// A stopping broker waits this long for a request that does not overlap, such as one that waits for a rebalance.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection that has been let in.
pub(super) struct Connection {
    pub services: Arc<Services>,
    pub arrivals: Arc<Arrivals>,
    pub ticket: Ticket,
    pub listener: Arc<Listener>,
    pub host: String,
}

/// A response in the making. Its call holds the memory that was borrowed for it.
struct Pending {
    call: Call,
    prefix: Option<Prefix>,
    answer: FutureAnswer,
    /// Dropped when the response has been written.
    _written: Option<oneshot::Sender<()>>,
}

enum Ending {
    /// Answer what has been read.
    Orderly,
    /// Nobody waits for the last answer any more.
    Abandoned,
}

impl Connection {
    pub(super) async fn serve(self, stream: impl AsyncRead + AsyncWrite) {
        let Some(tls) = self.listener.tls() else { return self.serve_requests(stream, None).await };
        // Boxed, so that a plaintext connection does not carry room for TLS.
        Box::pin(async {
            if let Some((stream, certified)) = self.handshake(tls, stream).await {
                self.serve_requests(stream, certified).await;
            }
        })
        .await
    }

    /// Gives the encrypted stream, and the client's name if its certificate is what says it.
    pub(super) async fn handshake<S: AsyncRead + AsyncWrite>(
        &self,
        tls: Arc<ServerConfig>,
        stream: S,
    ) -> Option<(impl AsyncRead + AsyncWrite + use<S>, Option<String>)> {
        let shaken = self.services.closing.run_until_cancelled(self.listener.handshake(tls, Box::pin(stream))).await?;
        if let Err(Some(reason)) = &shaken {
            self.services.authenticator.refusals.login_failed(&self.listener, &self.host, "TLS", None, reason);
        }
        shaken.ok()
    }

    /// `certified` is the name in the client's certificate, on a listener that goes by that.
    async fn serve_requests(&self, stream: impl AsyncRead + AsyncWrite, certified: Option<String>) {
        let Connection { services, arrivals, ticket, listener, host } = self;
        let session = Session::new(Arc::clone(&services.authenticator), Arc::clone(listener), host.clone(), certified);
        let client = Arc::new(Client::new(session, &services.node.state()));
        let (input, output) = tokio::io::split(stream);
        let (queue, pending) = mpsc::channel(REQUESTS_AHEAD_MAX);
        let mut reading = pin!(read_requests(Reader::new(input, services, &client, arrivals, ticket), queue));
        let mut writing = pin!(write_responses(output, pending));
        let work = pin!(async {
            tokio::select! {
                biased;
                // What was read before a bad frame is still answered.
                read = &mut reading => match read {
                    Ok(Ending::Abandoned) => Ok(()),
                    read => writing.await.and(read.map(drop)),
                },
                written = &mut writing => written,
            }
        });
        let served = tokio::select! {
            biased;
            served = client.stopwatch.time(&**services.node.host(), work) => served,
            reason = client.session.token_ended() => Err(Close::because(reason)),
        };
        // The members of a broker that stops are still at work, and may acknowledge through another.
        if !services.closing.is_cancelled() {
            client.shares.lock().end(&services.node);
        }
        if let Err(Close(reason)) = served {
            metrics::counter!("sakia_connections_closed_total").increment(1);
            let refusals = &services.authenticator.refusals;
            match client.session.phase() {
                LoginPhase::NotNeeded | LoginPhase::LoggedIn => refusals.closed_after_login(host, &reason),
                _ => refusals.closed_before_login(listener, host, &reason),
            }
        }
    }
}

/// Says for which request a connection is closed.
fn blame(request: Option<Prefix>, Close(reason): Close) -> Close {
    match request {
        Some(Prefix { key, version, .. }) => Close(format!("{} version {version}: {reason}", api_name(key))),
        None => Close(reason),
    }
}

async fn read_requests(
    mut reader: Reader<'_, impl AsyncRead + Unpin>,
    queue: mpsc::Sender<Pending>,
) -> Result<Ending, Close> {
    let closing = &reader.services.closing;
    let hung_up = &reader.client.hung_up;
    loop {
        let Some(frame) = closing.run_until_cancelled(reader.read()).await.transpose()?.flatten() else {
            return Ok(Ending::Orderly);
        };
        // A bare SASL message has no header, and its first bytes may be a secret's.
        let prefix = (!reader.client.session.expects_bare_message()).then(|| Prefix::of(&frame.bytes));
        let begun = request::begin(&mut reader, frame).await;
        let Begun { call, answer, overlaps } = begun.map_err(|close| blame(prefix, close))?;
        let (written, turn) = oneshot::channel();
        if queue.send(Pending { call, prefix, answer, _written: (!overlaps).then_some(written) }).await.is_err() {
            return Ok(Ending::Orderly);
        }
        let given_up = async {
            tokio::select! {
                biased;
                () = closing.cancelled() => sleep(CLOSING_TIMEOUT).await,
                false = reader.sends_more() => {
                    hung_up.cancel();
                    sleep(HANG_UP_TIMEOUT).await;
                }
            }
        };
        tokio::select! {
            biased;
            _ = turn => {}
            () = given_up => return Ok(Ending::Abandoned),
        }
    }
}

async fn write_responses(socket: impl AsyncWrite, mut pending: mpsc::Receiver<Pending>) -> Result<(), Close> {
    let mut socket = pin!(socket);
    let mut listening = true;
    while let Some(Pending { call, prefix, answer, _written }) = pending.recv().await {
        let response = answer.await.map_err(|close| blame(prefix, close))?;
        let is_answered = response.is_some();
        if let Some(response) = response.filter(|_| listening) {
            // If the client has gone, reading goes on to its end: a batch that was received whole still commits.
            listening = send::send(&mut socket, response, &call.services.memory).await?;
        }
        call.finish(is_answered);
        if call.client.batch_order.is_broken() {
            return Err(Close::because("a flush was given up, and no later batch may overtake it"));
        }
    }
    // Without TLS's own goodbye, clients report a broken connection.
    let _ = timeout(send::WRITE_TIMEOUT_MIN, socket.shutdown()).await;
    Ok(())
}

//! One client connection: it is read ahead and answered in order.
//!
//! Only produce requests overlap each other. Any other request waits for those before it, and holds up those after it.
//! Offset commits that have queued up meanwhile are served together.

mod frame;
mod lanes;
mod login;
mod send;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, OffsetCommitRequest, ProduceRequest, RequestHeader};
use kafka_protocol::protocol::{Decodable, Request};
use parking_lot::Mutex;
use sakia_kernels::authz::LoginPhase;
use sakia_state::Traffic;
use sakia_wal::Lane;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use self::frame::Frame;
pub(crate) use self::lanes::Lanes;
use crate::api::{Answer, Api, Call, Close, apis};
use crate::handlers::{self, FetchMemory};
use crate::limits::Usage;
use crate::memory::Pool;
use crate::security::{Listener, Session};
use crate::{Broker, groups, guard};

const REQUESTS_AHEAD_MAX: usize = 4096;
const PARTITIONS_AHEAD_MAX: usize = 32_768;
const COMMIT_RUN_BYTES_MAX: usize = 64 << 10;
const READ_BUFFER_BYTES: usize = 4096;
/// A request goes on for this long after its client has stopped sending, in case the client still listens.
const HANG_UP_PATIENCE: Duration = Duration::from_secs(5);
/// A stopping broker waits this long for a request other than Produce, such as a JoinGroup that waits for others.
const CLOSING_PATIENCE: Duration = Duration::from_secs(2);

/// What lasts for as long as a connection does.
pub(crate) struct Client {
    pub host: String,
    pub listener: Arc<Listener>,
    pub session: Session,
    pub usage: Usage,
    pub first_leader_epoch: i32,
    /// By the software that it names in ApiVersions, and so alike on all of a client's connections.
    pub sees_aliases: AtomicBool,
    pub lane: Lane,
    /// Bounds the partitions whose produce responses are waiting.
    pub partitions_ahead: Pool,
    pub fetches: Mutex<FetchMemory>,
}

/// A response in the making. Its call holds the memory that was borrowed for it.
struct Pending {
    call: Call,
    answer: BoxFuture<'static, Answer>,
    /// Dropped when the response has been written.
    _written: Option<oneshot::Sender<()>>,
}

pub(crate) async fn serve(
    broker: Arc<Broker>,
    stream: impl AsyncRead + AsyncWrite,
    host: String,
    listener: Arc<Listener>,
    usage: Usage,
) {
    let Some(tls) = listener.tls() else { return converse(broker, stream, host, listener, usage, None).await };
    // Boxed, so that a plaintext connection does not carry room for TLS.
    Box::pin(async {
        match broker.closing.run_until_cancelled(listener.handshake(tls, Box::pin(stream))).await {
            Some(Ok((stream, certified))) => converse(broker, stream, host, listener, usage, certified).await,
            Some(Err(Some(reason))) => broker.security.refusals.login_failed(&listener, &host, "TLS", None, &reason),
            Some(Err(None)) | None => {}
        }
    })
    .await
}

/// `certified` is the name in the client's certificate, on a listener that goes by that.
async fn converse(
    broker: Arc<Broker>,
    stream: impl AsyncRead + AsyncWrite,
    host: String,
    listener: Arc<Listener>,
    usage: Usage,
    certified: Option<String>,
) {
    let partitions_ahead = Pool::new(PARTITIONS_AHEAD_MAX);
    let client = Arc::new(Client {
        host,
        session: Session::new(&listener, certified),
        listener,
        usage,
        first_leader_epoch: broker.node.state().leader_epoch(),
        sees_aliases: AtomicBool::default(),
        lane: Lane::default(),
        partitions_ahead,
        fetches: Mutex::default(),
    });
    let (input, output) = tokio::io::split(stream);
    let (queue, pending) = mpsc::channel(REQUESTS_AHEAD_MAX);
    let reading = read_requests(&broker, &client, BufReader::with_capacity(READ_BUFFER_BYTES, input), queue);
    let mut writing = std::pin::pin!(write_responses(output, pending));
    let result = tokio::select! {
        biased;
        // What was read before a bad frame is still answered.
        read = reading => match read {
            Ok(Ending::Abandoned) => Ok(()),
            read => writing.await.and(read.map(drop)),
        },
        written = &mut writing => written,
    };
    if let Err(Close(reason)) = result {
        metrics::counter!("sakia_connections_closed_total").increment(1);
        match client.session.phase() {
            LoginPhase::NotNeeded | LoginPhase::LoggedIn => {
                broker.security.refusals.client_closed(&client.host, &reason)
            }
            _ => broker.security.refusals.stranger_closed(&client.listener, &client.host, &reason),
        }
    }
}

enum Ending {
    /// Answer what has been read.
    Orderly,
    /// Nobody waits for the last answer any more.
    Abandoned,
}

async fn read_requests(
    broker: &Arc<Broker>,
    client: &Arc<Client>,
    mut socket: impl AsyncBufRead + Unpin,
    queue: mpsc::Sender<Pending>,
) -> Result<Ending, Close> {
    loop {
        let read = async {
            match client.session.login_deadline() {
                _ if client.session.phase() == LoginPhase::Failed => Ok(None),
                Some(deadline) => login::read(&mut socket, deadline).await,
                None => frame::read(&mut socket, broker, client).await,
            }
        };
        let next = broker.closing.run_until_cancelled(read).await;
        let Some(frame) = next.transpose()?.flatten() else { return Ok(Ending::Orderly) };
        let (call, answer, overlaps) = begin(broker, client, frame, &mut socket).await?;
        let (written, turn) = oneshot::channel();
        if queue.send(Pending { call, answer, _written: (!overlaps).then_some(written) }).await.is_err() {
            return Ok(Ending::Orderly);
        }
        let given_up = async {
            tokio::select! {
                biased;
                () = broker.closing.cancelled() => sleep(CLOSING_PATIENCE).await,
                true = async { !matches!(socket.fill_buf().await, Ok([_, ..])) } => sleep(HANG_UP_PATIENCE).await,
            }
        };
        tokio::select! {
            biased;
            _ = turn => {}
            () = given_up => return Ok(Ending::Abandoned),
        }
    }
}

/// Checks a frame and starts on it. Says too whether the next request may begin before this one is answered.
async fn begin(
    broker: &Arc<Broker>,
    client: &Arc<Client>,
    frame: Frame,
    socket: &mut (impl AsyncBufRead + Unpin),
) -> Result<(Call, BoxFuture<'static, Answer>, bool), Close> {
    let Frame { bytes, loans } = frame;
    let &[k0, k1, v0, v1, c0, c1, c2, c3] = bytes.first_chunk::<{ frame::PREFIX_BYTES }>().unwrap_or(&[0xff; 8]);
    let (key, version) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
    let mut call = Call {
        broker: Arc::clone(broker),
        client: Arc::clone(client),
        client_id: Default::default(),
        version,
        correlation_id: i32::from_be_bytes([c0, c1, c2, c3]),
        asks: &[],
        loans: Arc::default(),
    };
    if client.session.expects_bare_message() {
        return Ok((call.clone(), Box::pin(login::answer_bare(call, bytes)), false));
    }
    call.admit(key).await?;
    let Some(api) = apis().find(|api| api.key == key && api.versions.contains(&version)) else {
        let answer = match key {
            ApiVersionsRequest::KEY => Call { version: 0, ..call.clone() }.encode(handlers::unsupported_api_version()),
            ProduceRequest::KEY if (0..3).contains(&version) => handlers::refuse_old_produce(&call, &bytes),
            _ => Err(Close(format!("version {version} of API {key} is not served"))),
        };
        return Ok((call, Box::pin(std::future::ready(answer)), false));
    };
    let bytes = open(&mut call, api, bytes)?;
    match api.serve {
        None if key == OffsetCommitRequest::KEY => {
            *call.loans.lock() = loans;
            let run = read_commits(call.clone(), api, bytes, socket).await?;
            Ok((call, Box::pin(groups::serve_commits(run)), false))
        }
        Some(serve) => {
            *call.loans.lock() = loans;
            Ok((call.clone(), serve(call, bytes), false))
        }
        None => {
            let throttle_ms = call.throttle(Traffic::Produce, bytes.len());
            let answer = handlers::begin_produce(call.clone(), call.decode(bytes)?, loans, throttle_ms).await?;
            Ok((call, answer, true))
        }
    }
}

/// Checks a frame of an API that is served, notes its header in `call`, and returns its body.
fn open(call: &mut Call, api: &Api, mut bytes: Bytes) -> Result<Bytes, Close> {
    guard::check(&bytes).map_err(Close::because)?;
    let header_version = ApiKey::try_from(api.key).map_or(1, |key| key.request_header_version(call.version));
    let header = RequestHeader::decode(&mut bytes, header_version).map_err(Close::because)?;
    (call.correlation_id, call.asks) = (header.correlation_id, api.asks);
    // A copy, since a slice would keep the whole frame alive for as long as the id is.
    call.client_id = header.client_id.map(|id| id.to_string()).unwrap_or_default().into();
    metrics::counter!("sakia_requests_total", "api" => api.name).increment(1);
    Ok(bytes)
}

/// An offset commit, and those that have already arrived behind it. A consumer that commits without waiting sends many
/// in the time of one PUT; taken singly they would pile up, with its heartbeats behind them, until its session ended.
async fn read_commits(
    mut call: Call,
    api: &Api,
    body: Bytes,
    socket: &mut (impl AsyncBufRead + Unpin),
) -> Result<Vec<(Call, OffsetCommitRequest)>, Close> {
    let mut run_bytes = body.len();
    let mut run = vec![(call.clone(), call.decode(body)?)];
    while run_bytes < COMMIT_RUN_BYTES_MAX
        && frame::has_small(socket, api.key, call.version)
        && let Some(Frame { bytes, .. }) = frame::read(socket, &call.broker, &call.client).await?
    {
        run_bytes += bytes.len();
        let body = open(&mut call, api, bytes)?;
        run.push((call.clone(), call.decode(body)?));
    }
    Ok(run)
}

async fn write_responses(socket: impl AsyncWrite, mut pending: mpsc::Receiver<Pending>) -> Result<(), Close> {
    let mut socket = std::pin::pin!(socket);
    let mut listening = true;
    while let Some(Pending { call, answer, _written }) = pending.recv().await {
        if let Some(response) = answer.await?.filter(|_| listening) {
            // If the client has gone, reading goes on to its end: a batch that was received whole still commits.
            listening = send::send(&mut socket, response, &call.broker.memory).await?;
        }
        if call.client.lane.is_broken() {
            return Err(Close::because("a flush was given up, and no later batch may overtake it"));
        }
    }
    // Without TLS's own goodbye, clients report a broken connection.
    let _ = timeout(send::PATIENCE_MIN, socket.shutdown()).await;
    Ok(())
}

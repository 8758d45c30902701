//! Answering: admit a connection, and only then speak HTTP/2 on it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use sakia_wal::proto::{PeerReply, PeerRequest};
use sakia_wal::{LinkError, Node};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;
use tonic::server::{Grpc, UnaryService};
use tonic_prost::ProstCodec;

use super::handshakes::Handshakes;
use super::tls::Claim;
use super::{
    CONNECTION_WINDOW_BYTES, FRAME_BYTES_MAX, GrpcLink, MESSAGE_BYTES_MAX, METHOD, STREAM_WINDOW_BYTES, failed,
};

const ADMISSION_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// Members' connections. A member needs one.
const CONNECTIONS_MAX: usize = 4096;
const CALLS_PER_CONNECTION_MAX: u32 = 256;
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

impl GrpcLink {
    /// Passes members' requests to the node. It never returns; dropping it closes its connections.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, node: Arc<Node>) {
        let closed = CancellationToken::new();
        let _close_on_drop = closed.clone().drop_guard();
        let connections = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        let mut handshakes = Handshakes::default();
        loop {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection on the peer port");
                    sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let place = handshakes.enter(address.ip());
            let link = Arc::clone(&self);
            let node = Arc::clone(&node);
            let connections = Arc::clone(&connections);
            let connection = async move {
                let (from, stream) = tokio::select! {
                    biased;
                    _ = place => Err(LinkError("too many handshakes at once".into())),
                    admitted = timeout(ADMISSION_TIMEOUT, link.admit(socket, &node)) => {
                        admitted.map_err(failed("no handshake"))?
                    }
                }?;
                let _permit = connections.try_acquire().map_err(failed("too many peer connections"))?;
                link.serve_calls(stream, Caller { from, node }).await
            };
            self.tasks.spawn(closed.clone().run_until_cancelled_owned(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%address, %error, "closed a connection on the peer port");
                }
            }));
            // Lets a connection that lost its place close its socket before more are accepted.
            tokio::task::yield_now().await;
        }
    }

    async fn admit(&self, socket: TcpStream, node: &Node) -> Result<(u64, TlsStream<TcpStream>), LinkError> {
        socket.set_nodelay(true).map_err(failed("cannot set up the socket"))?;
        let stream = self.acceptor.accept(socket).await.map_err(failed("the TLS handshake failed"))?;
        let claim = Claim::of(stream.get_ref().1).ok_or_else(|| LinkError("the caller names no process".into()))?;
        let is_member = node.state().member(claim.nonce).is_some();
        let published = match is_member {
            true => self.keyring.key(claim.nonce).await?,
            false => self.keyring.claimed_key(claim.nonce).await?,
        };
        if published != claim.key {
            return Err(LinkError(format!("the caller does not hold the key of process {:016x}", claim.nonce)));
        }
        Ok((claim.nonce, stream))
    }

    async fn serve_calls(&self, stream: TlsStream<TcpStream>, caller: Caller) -> Result<(), LinkError> {
        http2::Builder::new(self.tasks.clone())
            .timer(TokioTimer::new())
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES_MAX)
            .max_concurrent_streams(CALLS_PER_CONNECTION_MAX)
            // Members drop calls freely, which HTTP/2 would otherwise take for an attack.
            .max_pending_accept_reset_streams(4 * CALLS_PER_CONNECTION_MAX as usize)
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service_fn(move |request| caller.clone().route(request)))
            .await
            .map_err(failed("the connection broke"))
    }
}

#[derive(Clone)]
struct Caller {
    from: u64,
    node: Arc<Node>,
}

impl Caller {
    async fn route(self, request: hyper::Request<Incoming>) -> Result<hyper::Response<Body>, Infallible> {
        if request.uri().path() != METHOD {
            return Ok(Status::unimplemented("no such method").into_http());
        }
        let mut grpc = Grpc::new(ProstCodec::<PeerReply, PeerRequest>::default())
            .max_decoding_message_size(MESSAGE_BYTES_MAX)
            .max_encoding_message_size(MESSAGE_BYTES_MAX);
        Ok(grpc.unary(self, request).await)
    }
}

impl UnaryService<PeerRequest> for Caller {
    type Response = PeerReply;
    type Future = BoxFuture<'static, Result<tonic::Response<PeerReply>, Status>>;

    fn call(&mut self, request: tonic::Request<PeerRequest>) -> Self::Future {
        let Caller { from, node } = self.clone();
        Box::pin(async move { Ok(node.answer_peer(from, request.into_inner()).await.into()) })
    }
}

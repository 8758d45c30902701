//! Requests and replies on one socket to one broker: version negotiation, correlation ids and pipelining.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use sakia_protocol::messages::{ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use sakia_protocol::protocol::{Decodable, HeaderVersion, Request, StrBytes};
use sakia_protocol::{ResponseError, guard};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::address::Address;
use crate::apis::Api;
use crate::error::{Error, check};
use crate::frame::{FRAME_BYTES_MAX, encode, read_frame};
use crate::tls::{self, Socket};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The first reply is a short list. The greeting of another protocol reads as a far greater length.
const FIRST_FRAME_BYTES_MAX: usize = 64 << 10;
/// A broker cannot tell a client why it closes a connection unread.
const TURNED_AWAY: &str = "(if this address is over a quota or limit on connections, try again or from another)";

pub type Dial = Box<dyn Fn(&Address) -> Option<Box<dyn Socket>> + Send + Sync>;

/// After any error its replies no longer match its requests, so it must be dropped.
pub(crate) struct Transport {
    socket: Box<dyn Socket>,
    address: Address,
    timeout: Duration,
    /// Present if the broker is not trusted.
    reply_bytes_max: Option<usize>,
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    correlation_id: i32,
    /// The correlation id of the last reply that was read.
    answered_id: i32,
    client_id: StrBytes,
}

/// A request whose reply has not been read. Replies must be read in the order of their requests.
pub(crate) struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<fn() -> R>,
}

pub(crate) async fn connect(
    address: &Address,
    timeout: Duration,
    tls: Option<&TlsConnector>,
) -> Result<Box<dyn Socket>, Error> {
    let connect = TcpStream::connect((address.host.as_str(), address.port));
    let socket = within(timeout.min(CONNECT_TIMEOUT), connect)
        .await
        .and_then(|socket| socket.set_nodelay(true).map(|()| socket))
        .map_err(|error| Error::Unavailable(format!("cannot connect to {address}: {error}")))?;
    within(timeout.min(CONNECT_TIMEOUT), tls::secure(tls, socket, address)).await.map_err(|error| {
        let unanswered = || Error::Unavailable(format!("{address} may not speak TLS: {error} {TURNED_AWAY}"));
        tls::refusal(address, &error).unwrap_or_else(unanswered)
    })
}

impl Transport {
    /// Learns the broker's versions. `timeout` limits each write and read.
    pub(crate) async fn open(
        socket: Box<dyn Socket>,
        address: &Address,
        timeout: Duration,
        reply_bytes_max: Option<usize>,
        client_id: &str,
    ) -> Result<Transport, Error> {
        let mut transport = Transport {
            socket,
            address: address.clone(),
            timeout,
            reply_bytes_max,
            versions: BTreeMap::new(),
            correlation_id: 0,
            answered_id: 0,
            client_id: client_id.to_owned().into(),
        };

        // Every broker answers version 0. It is read by hand, since the peer may not be a broker at all.
        let greeted = async {
            let pending = transport.send_as(&ApiVersionsRequest::default(), 0).await?;
            let frame = transport.read_reply(FIRST_FRAME_BYTES_MAX).await?;
            transport.body_of(&pending, frame.ok_or_else(|| transport.not_kafka())?)
        };
        let mut reply = greeted.await.map_err(|error| match error {
            Error::Unavailable(error) => Error::Unavailable(format!("{error} {TURNED_AWAY}")),
            other => other,
        })?;
        let (Ok(code), Ok(_count)) = (reply.try_get_i16(), reply.try_get_i32()) else {
            return Err(transport.not_kafka());
        };
        check(code, None)?;
        while let (Ok(key), Ok(min), Ok(max)) = (reply.try_get_i16(), reply.try_get_i16(), reply.try_get_i16()) {
            transport.versions.insert(key, min..=max);
        }
        Ok(transport)
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// Whether the reply to every request has been read.
    pub(crate) fn is_idle(&self) -> bool {
        self.answered_id == self.correlation_id
    }

    pub(crate) async fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        let pending = self.send(request).await?;
        self.receive(pending).await
    }

    pub(crate) async fn send<R: Api>(&mut self, request: &R) -> Result<Pending<R>, Error> {
        let version = self.version_of::<R>()?;
        self.send_as(request.lowered_to(version).as_ref().unwrap_or(request), version).await
    }

    fn version_of<R: Api>(&self) -> Result<i16, Error> {
        let shared = |served: &RangeInclusive<i16>| R::SUPPORTED.rev().find(|version| served.contains(version));
        let Some(version) =
            (if R::IS_ADVERTISED { self.versions.get(&R::KEY) } else { Some(&R::SUPPORTED) }).and_then(shared)
        else {
            let api = ApiKey::try_from(R::KEY).map_or(String::new(), |api| format!("{api:?}"));
            let message = format!("{} does not serve {api} in versions {:?}", self.address, R::SUPPORTED);
            return Err(Error::Answered(ResponseError::UnsupportedVersion, message));
        };
        Ok(version)
    }

    fn header<R: Request>(&self, version: i16) -> RequestHeader {
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()))
    }

    /// Gives up the socket, and a header for requests of one kind. The header has the last correlation id used.
    pub(crate) fn into_socket<R: Api>(self) -> Result<(Box<dyn Socket>, RequestHeader), Error> {
        let header = self.header::<R>(self.version_of::<R>()?);
        Ok((self.socket, header))
    }

    async fn send_as<R: Request>(&mut self, request: &R, version: i16) -> Result<Pending<R>, Error> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut frame = BytesMut::new();
        encode(&mut frame, &self.header::<R>(version), request)?;
        write_frame(&mut self.socket, &frame, self.timeout).await.map_err(|error| self.lost(&error))?;
        Ok(Pending { correlation_id: self.correlation_id, version, request: PhantomData })
    }

    pub(crate) async fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response, Error> {
        let bytes_max = self.reply_bytes_max.unwrap_or(FRAME_BYTES_MAX);
        let frame = self.read_reply(bytes_max).await?;
        let frame = frame.ok_or_else(|| self.malformed(format_args!("it has more than {bytes_max} bytes")))?;
        if self.reply_bytes_max.is_some() {
            guard::check_reply(R::KEY, pending.version, &frame).map_err(|error| self.malformed(error))?;
        }
        R::Response::decode(&mut self.body_of(&pending, frame)?, pending.version).map_err(|error| self.malformed(error))
    }

    async fn read_reply(&mut self, bytes_max: usize) -> Result<Option<Bytes>, Error> {
        within(self.timeout, read_frame(&mut self.socket, bytes_max)).await.map_err(|error| self.lost(&error))
    }

    fn malformed(&self, reason: impl Display) -> Error {
        Error::Fatal(format!("{} sent a malformed reply: {reason}", self.address))
    }

    fn body_of<R: Request>(&mut self, pending: &Pending<R>, mut frame: Bytes) -> Result<Bytes, Error> {
        self.answered_id = pending.correlation_id;
        match ResponseHeader::decode(&mut frame, R::Response::header_version(pending.version)) {
            Ok(header) if header.correlation_id == pending.correlation_id => Ok(frame),
            _ => Err(self.not_kafka()),
        }
    }

    fn lost(&self, error: &io::Error) -> Error {
        if let Some(refusal) = tls::refusal(&self.address, error) {
            return refusal;
        }
        Error::Unavailable(match error.kind() {
            io::ErrorKind::UnexpectedEof => format!("{} closed the connection", self.address),
            _ => format!("the connection to {} failed: {error}", self.address),
        })
    }

    fn not_kafka(&self) -> Error {
        Error::Fatal(format!(
            "the reply of {} is not plain Kafka, or is too large; check the port, or give --tls",
            self.address
        ))
    }
}

pub(crate) async fn write_frame(
    socket: &mut (impl AsyncWrite + Unpin),
    frame: &[u8],
    timeout: Duration,
) -> io::Result<()> {
    within(timeout, async { socket.write_all(frame).await.and(socket.flush().await) }).await
}

async fn within<T>(timeout: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

//! One connection to one broker: framing, version negotiation and pipelining.

use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{self, ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::access::{Access, Stream, tls_refusal};
use super::error::{Error, check};
use crate::address::Address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const FRAME_BYTES_MAX: usize = 128 << 20;
/// The first reply is a short list. The greeting of another protocol reads as a far greater length.
const FIRST_FRAME_BYTES_MAX: usize = 64 << 10;

/// A request that this client can fill in.
pub trait Api: Request {
    /// The versions in which the fields that the client sets mean what it expects.
    const SPOKEN: RangeInclusive<i16>;
}

macro_rules! spoken {
    ($($request:ident $versions:expr,)*) => {
        $(impl Api for messages::$request { const SPOKEN: RangeInclusive<i16> = $versions; })*
    };
}

// Later versions name topics, groups or members differently.
spoken! {
    AlterClientQuotasRequest 0..=1,
    AlterUserScramCredentialsRequest 0..=0,
    ConsumerGroupDescribeRequest 0..=1,
    CreateAclsRequest 1..=3,
    CreateTopicsRequest 4..=7,
    DeleteAclsRequest 1..=3,
    DeleteGroupsRequest 0..=2,
    DeleteTopicsRequest 1..=5,
    DescribeAclsRequest 1..=3,
    DescribeClientQuotasRequest 0..=1,
    DescribeConfigsRequest 1..=4,
    DescribeGroupsRequest 0..=5,
    DescribeUserScramCredentialsRequest 0..=0,
    FetchRequest 4..=12,
    FindCoordinatorRequest 1..=3,
    HeartbeatRequest 0..=4,
    IncrementalAlterConfigsRequest 0..=1,
    InitProducerIdRequest 0..=4,
    JoinGroupRequest 2..=6,
    LeaveGroupRequest 0..=2,
    ListGroupsRequest 0..=5,
    ListOffsetsRequest 2..=7,
    MetadataRequest 4..=12,
    OffsetCommitRequest 2..=8,
    OffsetFetchRequest 7..=7,
    ProduceRequest 3..=12,
    SaslAuthenticateRequest 0..=2,
    SaslHandshakeRequest 1..=1,
    SyncGroupRequest 0..=4,
}

/// After any error a connection is out of step, and must be dropped.
pub(super) struct Connection {
    socket: Box<dyn Stream>,
    address: Address,
    timeout: Duration,
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    correlation_id: i32,
    /// That of the last reply that was read.
    answered_id: i32,
    access: Arc<Access>,
    renew_login_at: Option<Instant>,
}

/// A request whose reply has not been read. Replies must be read in the order of their requests.
pub(super) struct Pending<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<fn() -> R>,
}

impl Connection {
    /// Connects, learns the broker's versions and logs in. `timeout` limits each later write and read.
    pub(super) async fn open(address: &Address, timeout: Duration, access: &Arc<Access>) -> Result<Connection, Error> {
        let connect = TcpStream::connect((address.host.as_str(), address.port));
        let socket = within(timeout.min(CONNECT_TIMEOUT), connect)
            .await
            .and_then(|socket| socket.set_nodelay(true).map(|()| socket))
            .map_err(|error| Error::Unavailable(format!("cannot connect to {address}: {error}")))?;
        let socket = within(timeout.min(CONNECT_TIMEOUT), access.secure(socket, address)).await.map_err(|error| {
            let unanswered = || Error::Unavailable(format!("{address} may not speak TLS: {error}"));
            tls_refusal(address, &error).unwrap_or_else(unanswered)
        })?;
        let mut connection = Connection {
            socket,
            address: address.clone(),
            timeout,
            versions: BTreeMap::new(),
            correlation_id: 0,
            answered_id: 0,
            access: Arc::clone(access),
            renew_login_at: None,
        };

        // Every broker answers version 0. It is read by hand, since the peer may not be a broker at all.
        let pending = connection.send_as(&ApiVersionsRequest::default(), 0).await?;
        let mut reply = connection.read_body(&pending, FIRST_FRAME_BYTES_MAX).await?;
        let (Ok(code), Ok(_count)) = (reply.try_get_i16(), reply.try_get_i32()) else {
            return Err(connection.not_kafka());
        };
        check(code, None)?;
        while let (Ok(key), Ok(min), Ok(max)) = (reply.try_get_i16(), reply.try_get_i16(), reply.try_get_i16()) {
            connection.versions.insert(key, min..=max);
        }
        connection.log_in().await?;
        Ok(connection)
    }

    async fn log_in(&mut self) -> Result<(), Error> {
        if let Some(login) = &Arc::clone(&self.access).login {
            let began = Instant::now();
            self.renew_login_at = login.perform(self).await?.and_then(|lifetime| began.checked_add(lifetime / 4 * 3));
        }
        Ok(())
    }

    /// As [`Connection::call`], for the requests of a login.
    pub(super) async fn exchange<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        let pending = self.send_as(request, self.version_of::<R>()?).await?;
        self.receive(pending).await
    }

    pub(super) fn address(&self) -> &Address {
        &self.address
    }

    pub(super) async fn call<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        let pending = self.send(request).await?;
        self.receive(pending).await
    }

    pub(super) async fn send<R: Api>(&mut self, request: &R) -> Result<Pending<R>, Error> {
        // A connection that is never idle loses its login instead, and is made anew like any that fails.
        if self.answered_id == self.correlation_id && self.renew_login_at.is_some_and(|at| at <= Instant::now()) {
            self.log_in().await?;
        }
        self.send_as(request, self.version_of::<R>()?).await
    }

    fn version_of<R: Api>(&self) -> Result<i16, Error> {
        let shared = |served: &RangeInclusive<i16>| R::SPOKEN.rev().find(|version| served.contains(version));
        let Some(version) = self.versions.get(&R::KEY).and_then(shared) else {
            let api = ApiKey::try_from(R::KEY).map_or(String::new(), |api| format!("{api:?}"));
            let lack = format!("{} does not serve {api} in versions {:?}", self.address, R::SPOKEN);
            return Err(Error::Answered(ResponseError::UnsupportedVersion, lack));
        };
        Ok(version)
    }

    fn header<R: Request>(&self, version: i16) -> RequestHeader {
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.access.client_id.clone().map_or("sakia".into(), StrBytes::from_string)))
    }

    /// Gives up the socket, with a header for requests of one kind that bears the last correlation id used.
    pub(super) fn dedicate<R: Api>(self) -> Result<(Box<dyn Stream>, RequestHeader), Error> {
        let header = self.header::<R>(self.version_of::<R>()?);
        Ok((self.socket, header))
    }

    async fn send_as<R: Request>(&mut self, request: &R, version: i16) -> Result<Pending<R>, Error> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let mut frame = BytesMut::new();
        encode(&mut frame, &self.header::<R>(version), request)?;
        let write = async { self.socket.write_all(&frame).await.and(self.socket.flush().await) };
        within(self.timeout, write).await.map_err(|error| self.lost(&error))?;
        Ok(Pending { correlation_id: self.correlation_id, version, request: PhantomData })
    }

    pub(super) async fn receive<R: Request>(&mut self, pending: Pending<R>) -> Result<R::Response, Error> {
        let mut body = self.read_body(&pending, FRAME_BYTES_MAX).await?;
        R::Response::decode(&mut body, pending.version)
            .map_err(|error| Error::Fatal(format!("{} sent a malformed reply: {error}", self.address)))
    }

    async fn read_body<R: Request>(&mut self, pending: &Pending<R>, bytes_max: usize) -> Result<Bytes, Error> {
        let read = read_frame(&mut self.socket, bytes_max);
        let frame = within(self.timeout, read).await.map_err(|error| self.lost(&error))?;
        let mut frame = frame.ok_or_else(|| self.not_kafka())?;
        self.answered_id = pending.correlation_id;
        match ResponseHeader::decode(&mut frame, R::Response::header_version(pending.version)) {
            Ok(header) if header.correlation_id == pending.correlation_id => Ok(frame),
            _ => Err(self.not_kafka()),
        }
    }

    fn lost(&self, error: &io::Error) -> Error {
        if let Some(refusal) = tls_refusal(&self.address, error) {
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

/// `None` if it states more than `bytes_max`.
pub(super) async fn read_frame(
    socket: &mut (impl AsyncReadExt + Unpin),
    bytes_max: usize,
) -> io::Result<Option<Bytes>> {
    let length = socket.read_u32().await? as usize;
    if length > bytes_max {
        return Ok(None);
    }
    let mut frame = vec![0; length];
    socket.read_exact(&mut frame).await?;
    Ok(Some(frame.into()))
}

/// Replaces what `frame` holds.
pub(super) fn encode<R: Request>(frame: &mut BytesMut, header: &RequestHeader, request: &R) -> Result<(), Error> {
    frame.clear();
    frame.put_u32(0);
    header
        .encode(frame, R::header_version(header.request_api_version))
        .and_then(|()| request.encode(frame, header.request_api_version))
        .map_err(|error| Error::Fatal(format!("cannot encode a request: {error}")))?;
    let length = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

pub(super) async fn within<T>(timeout: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

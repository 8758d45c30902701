//! Produce requests in flight to a topic's leaders. Each reply is read and timed as it comes, even while a write waits.

use std::collections::BTreeMap;
use std::io;

use bytes::{Bytes, BytesMut};
use futures::future::RemoteHandle;
use sakia_protocol::messages::{ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader};
use sakia_protocol::protocol::{Decodable, HeaderVersion};
use tokio::io::{BufReader, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, timeout};

use crate::address::Address;
use crate::cluster::{Cluster, Topic};
use crate::error::Error;
use crate::frame::{FRAME_BYTES_MAX, encode, read_frame};
use crate::retry::Retry;
use crate::task::spawn;
use crate::tls::Socket;
use crate::transport::write_frame;

/// A response, and when it was read.
type Reply = Result<(Instant, ProduceResponse), Error>;

pub struct Pipeline {
    cluster: Cluster,
    topic: Topic,
    pipes: BTreeMap<Address, Pipe>,
    /// It holds at most one reply for each request in flight.
    replies: (UnboundedSender<Reply>, UnboundedReceiver<Reply>),
    in_flight: usize,
    /// The attempts since the last progress.
    retry: Option<Retry>,
    frame: BytesMut,
}

/// The sending half of the connection to one leader, and the task that reads the other half.
struct Pipe {
    socket: WriteHalf<Box<dyn Socket>>,
    header: RequestHeader,
    _reader: RemoteHandle<()>,
}

impl Pipeline {
    /// Connects to every leader.
    pub async fn open(cluster: Cluster, topic: Topic) -> Result<Pipeline, Error> {
        let mut pipeline = Pipeline {
            cluster,
            topic,
            pipes: BTreeMap::new(),
            replies: unbounded_channel(),
            in_flight: 0,
            retry: None,
            frame: BytesMut::new(),
        };
        if let Err(error) = pipeline.connect().await {
            pipeline.recover(error).await?;
        }
        pipeline.note_progress();
        Ok(pipeline)
    }

    async fn connect(&mut self) -> Result<(), Error> {
        for leader in self.topic.leaders.values().flatten() {
            if !self.pipes.contains_key(leader) {
                let (socket, header) =
                    self.cluster.take_connection(leader).await?.transport.into_socket::<ProduceRequest>()?;
                let (incoming, socket) = tokio::io::split(socket);
                let reader = relay_replies(incoming, leader.clone(), header.clone(), self.replies.0.clone());
                let _reader = spawn(self.cluster.host.as_ref(), reader);
                self.pipes.insert(leader.clone(), Pipe { socket, header, _reader });
            }
        }
        Ok(())
    }

    pub fn leaders(&self) -> usize {
        self.pipes.len().max(1)
    }

    /// The requests whose replies have not been taken.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Sends at most one batch for each partition, in one request to each leader, with `acks=all`.
    pub async fn send(&mut self, batches: Vec<(i32, Bytes)>) -> Result<(), Error> {
        for (leader, request) in self.cluster.produce_requests(&self.topic, batches)? {
            let pipe = self.pipes.get_mut(&leader).ok_or_else(|| lost(&leader, &io::ErrorKind::NotConnected.into()))?;
            pipe.header.correlation_id = pipe.header.correlation_id.wrapping_add(1);
            encode(&mut self.frame, &pipe.header, &request)?;
            let written = write_frame(&mut pipe.socket, &self.frame, self.cluster.request_timeout());
            written.await.map_err(|error| lost(&leader, &error))?;
            self.in_flight += 1;
        }
        Ok(())
    }

    /// The next reply of any leader. Dropping the future loses nothing.
    pub async fn reply(&mut self) -> Reply {
        let reply = timeout(self.cluster.request_timeout(), self.replies.1.recv()).await.ok().flatten();
        self.in_flight = self.in_flight.saturating_sub(1);
        reply.unwrap_or_else(|| Err(Error::Unavailable("a produce request was not answered in time".to_owned())))
    }

    /// Gives later failures the whole time-out again.
    pub fn note_progress(&mut self) {
        self.retry = None;
    }

    /// Connects anew to the present leaders. The requests that were in flight will not be answered.
    pub async fn recover(&mut self, mut error: Error) -> Result<(), Error> {
        loop {
            self.pipes.clear();
            self.replies = unbounded_channel();
            self.in_flight = 0;
            let retry = self.retry.get_or_insert_with(|| self.cluster.retry());
            self.cluster.recover(&mut self.topic, retry, error).await?;
            let Err(next) = self.connect().await else { return Ok(()) };
            error = next;
        }
    }
}

async fn relay_replies(
    socket: ReadHalf<Box<dyn Socket>>,
    leader: Address,
    mut awaited: RequestHeader,
    replies: UnboundedSender<Reply>,
) {
    let mut socket = BufReader::new(socket);
    loop {
        awaited.correlation_id = awaited.correlation_id.wrapping_add(1);
        let frame = read_frame(&mut socket, FRAME_BYTES_MAX).await.transpose();
        let frame = frame.unwrap_or(Err(io::ErrorKind::InvalidData.into())).map_err(|error| lost(&leader, &error));
        let read_at = Instant::now();
        let malformed = || Error::Fatal(format!("{leader} sent a malformed reply to a produce request"));
        let reply = frame.and_then(|frame| Ok((read_at, decode(frame, &awaited).ok_or_else(malformed)?)));
        let is_last = reply.is_err();
        if replies.send(reply).is_err() || is_last {
            return;
        }
    }
}

fn decode(mut frame: Bytes, request: &RequestHeader) -> Option<ProduceResponse> {
    let version = request.request_api_version;
    let header = ResponseHeader::decode(&mut frame, ProduceResponse::header_version(version)).ok()?;
    ProduceResponse::decode(&mut frame, version).ok().filter(|_| header.correlation_id == request.correlation_id)
}

fn lost(leader: &Address, error: &io::Error) -> Error {
    Error::Unavailable(format!("the connection to {leader} failed: {error}"))
}

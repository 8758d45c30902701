#![allow(clippy::disallowed_methods, reason = "these tests hand in real tasks")]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{ControlFlow, Range};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use sakia_protocol::ResponseError;
use sakia_protocol::messages::api_versions_response::ApiVersion;
use sakia_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use sakia_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use sakia_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use sakia_protocol::messages::{
    ApiKey, ApiVersionsResponse, InitProducerIdResponse, MetadataResponse, ProduceRequest, ProduceResponse,
    ResponseHeader, SaslHandshakeResponse,
};
use sakia_protocol::protocol::{Decodable, Encodable, decode_request_header_from_buffer};
use sakia_records::{BatchBuilder, BatchError, Codec, Header, Marker, NewRecord, Outcome};
use sakia_wal::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::consumer::read_partition;
use crate::partitioner::murmur2;
use crate::{Address, Cluster, Error, Producer, ProducerOptions, assignment};

const TIMEOUT: Duration = Duration::from_secs(60);

struct TestHost;

impl Host for TestHost {
    fn now_ms(&self) -> i64 {
        0
    }

    fn random(&self) -> u64 {
        7
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}

async fn connect(address: &Address) -> Result<Cluster, Error> {
    Cluster::connect(std::slice::from_ref(address), TIMEOUT, Arc::default(), Arc::new(TestHost)).await
}

#[test]
fn keys_hash_as_in_the_java_client() {
    for (key, hash) in [("21", -973932308), ("abc", 479470107), ("foobar", -790332482), ("", 275646681)] {
        assert_eq!(murmur2(key.as_bytes()).cast_signed(), hash, "{key}");
    }
}

#[test]
fn the_range_assignor_gives_each_partition_to_one_subscriber() {
    let both = "both".to_owned();
    let other = "other".to_owned();
    let wants = |topics: &[&String]| topics.iter().copied().cloned().collect::<BTreeSet<_>>();
    let subscriptions = BTreeMap::from([(1, wants(&[&both])), (2, wants(&[&both, &other])), (3, wants(&[]))]);
    let topics = BTreeMap::from([(&both, vec![0, 1, 2]), (&other, vec![0])]);
    let assignments = assignment::by_range(&subscriptions, &topics);
    let read: Vec<_> =
        assignments.values().map(|assigned| assignment::read(&assignment::write(assigned)).unwrap()).collect();
    assert_eq!(read, [vec![(both.clone(), 0), (both.clone(), 1)], vec![(both, 2), (other, 0)], vec![]]);
}

#[test]
fn a_count_that_another_member_made_up_is_not_believed() {
    let lie = b"\0\0\x7f\xff\xff\xff\0\x01t\x7f\xff\xff\xff";
    assert_eq!((assignment::read(lie), assignment::read_subscription(lie)), (None, None));
    assert_eq!(assignment::read_subscription(&assignment::write_subscription("t")), Some(["t".to_owned()].into()));
}

#[tokio::test]
async fn a_wrong_address_is_explained() {
    let silent = TcpSocket::new_v4().unwrap();
    silent.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = silent.local_addr().unwrap().to_string().parse().unwrap();
    let error = connect(&address).await.err().unwrap().to_string();
    assert!(error.contains("cannot connect") && error.contains("sakia serve"), "{error}");

    let web = silent.listen(1).unwrap();
    let greet = async {
        let mut socket = web.accept().await.unwrap().0;
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.map(|()| socket)
    };
    let (connected, _socket) = tokio::join!(connect(&address), greet);
    assert!(connected.err().unwrap().to_string().contains("not plain Kafka"));
}

/// One partition that takes batches by their sequence, as a broker does.
#[derive(Default)]
struct FaultyLog {
    values: Vec<Vec<u8>>,
    base_sequences: Vec<i32>,
    requests: usize,
}

impl FaultyLog {
    /// The error code, or `None` to lose the reply.
    fn append(&mut self, batch: &[u8]) -> Option<i16> {
        self.requests += 1;
        let sequence = Header::parse(batch).unwrap().base_sequence;
        if self.requests.is_multiple_of(17) {
            return Some(ResponseError::NotLeaderOrFollower.code());
        } else if sequence as usize == self.values.len() {
            self.base_sequences.push(sequence);
            self.values.extend(sakia_records::records(batch, 1 << 20).map(|r| r.unwrap().value().unwrap().to_vec()));
        } else if !self.base_sequences.iter().rev().take(5).any(|&known| known == sequence) {
            return Some(ResponseError::OutOfOrderSequenceNumber.code());
        }
        (!self.requests.is_multiple_of(23)).then_some(0)
    }
}

async fn serve(mut socket: TcpStream, log: Arc<Mutex<FaultyLog>>) -> Option<()> {
    loop {
        let mut frame = vec![0; socket.read_u32().await.ok()? as usize];
        socket.read_exact(&mut frame).await.ok()?;
        let mut frame = Bytes::from(frame);
        let header = decode_request_header_from_buffer(&mut frame).unwrap();
        let api = ApiKey::try_from(header.request_api_key).unwrap();
        let version = header.request_api_version;
        let mut reply = BytesMut::new();
        let reply_header = ResponseHeader::default().with_correlation_id(header.correlation_id);
        reply_header.encode(&mut reply, api.response_header_version(version)).unwrap();
        match api {
            ApiKey::ApiVersions => {
                let served = |key| ApiVersion::default().with_api_key(key).with_max_version(99);
                ApiVersionsResponse::default().with_api_keys((0..30).map(served).collect()).encode(&mut reply, version)
            }
            ApiKey::Metadata => {
                let port = socket.local_addr().unwrap().port().into();
                let broker = MetadataResponseBroker::default().with_host("127.0.0.1".into()).with_port(port);
                let topic =
                    MetadataResponseTopic::default().with_partitions(vec![MetadataResponsePartition::default()]);
                let response = MetadataResponse::default().with_brokers(vec![broker]).with_topics(vec![topic]);
                response.encode(&mut reply, version)
            }
            ApiKey::SaslHandshake => {
                let no_login = ResponseError::IllegalSaslState.code();
                SaslHandshakeResponse::default().with_error_code(no_login).encode(&mut reply, version)
            }
            ApiKey::InitProducerId => {
                InitProducerIdResponse::default().with_producer_id(1.into()).encode(&mut reply, version)
            }
            _ => {
                let request = ProduceRequest::decode(&mut frame, version).unwrap();
                let code = log.lock().unwrap().append(request.topic_data[0].partition_data[0].records.as_ref()?)?;
                let answer = PartitionProduceResponse::default().with_error_code(code);
                let topic = TopicProduceResponse::default().with_partition_responses(vec![answer]);
                ProduceResponse::default().with_responses(vec![topic]).encode(&mut reply, version)
            }
        }
        .unwrap();
        socket.write_all(&[&(reply.len() as u32).to_be_bytes()[..], &reply].concat()).await.ok()?;
    }
}

#[tokio::test]
async fn records_are_written_once_and_in_order_through_lost_replies_and_errors() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    let log = Arc::new(Mutex::new(FaultyLog::default()));
    let served = log.clone();
    tokio::spawn(async move {
        loop {
            tokio::spawn(serve(listener.accept().await.unwrap().0, served.clone()));
        }
    });

    let cluster = connect(&address).await.unwrap();
    let options = ProducerOptions { partition: None, codec: Codec::Lz4, batch_bytes_max: 200 };
    let mut producer = Producer::start(cluster, "t", options).await.unwrap();
    let values: Vec<_> = (0..500).map(|n: u32| n.to_string().into_bytes()).collect();
    for value in &values {
        producer.push(NewRecord { value: Some(value), ..NewRecord::default() }).await.unwrap();
    }
    producer.flush().await.unwrap();
    let log = log.lock().unwrap();
    assert_eq!((producer.acknowledged(), &log.values), (500, &values));
    assert!(log.requests > log.base_sequences.len(), "no batch was sent twice");
}

/// Two records, in a transaction of producer 1 or in none.
fn batch(offset: i64, transactional: bool) -> Vec<u8> {
    let producer = sakia_records::Producer { id: 1, epoch: 0, base_sequence: 0, transactional };
    let mut batch = BatchBuilder::new(Codec::None).with_producer(producer);
    (0..2).for_each(|_| batch.push(NewRecord::default()));
    placed(batch.finish().unwrap().to_vec(), offset)
}

fn marker(offset: i64, outcome: Outcome) -> Vec<u8> {
    let marker = Marker { outcome, producer_id: 1, producer_epoch: 0, coordinator_epoch: 0, timestamp: 0 };
    placed(sakia_records::control_batch(marker), offset)
}

fn placed(mut batch: Vec<u8>, offset: i64) -> Vec<u8> {
    sakia_records::patch(&mut batch, offset, 0);
    batch
}

/// The offsets delivered, and the next one to fetch.
fn read(bytes: Vec<u8>, aborted_at: Option<i64>, mut unread: Range<i64>) -> Result<(Vec<i64>, i64), BatchError> {
    let abort = |offset| vec![AbortedTransaction::default().with_producer_id(1.into()).with_first_offset(offset)];
    let data =
        PartitionData::default().with_records(Some(bytes.into())).with_aborted_transactions(aborted_at.map(abort));
    let mut offsets = Vec::new();
    let flow = read_partition(&data, &mut unread, |_, _| true, &mut |record| {
        offsets.push(record.offset);
        ControlFlow::Continue(())
    });
    flow.map(|_| (offsets, unread.start))
}

#[test]
fn only_whole_batches_and_wanted_offsets_are_delivered() {
    let mut bytes = [batch(0, false), batch(2, false), batch(4, false)].concat();
    assert_eq!(read(bytes.clone(), None, 1..3), Ok((vec![1, 2], 4)));
    assert_eq!(read(bytes[..bytes.len() - 1].to_vec(), None, 0..9), Ok((vec![0, 1, 2, 3], 4)));
    *bytes.last_mut().unwrap() ^= 1;
    assert!(read(bytes, None, 0..9).is_err());
}

#[test]
fn markers_and_aborted_records_are_passed_over() {
    let bytes = [batch(0, true), marker(2, Outcome::Abort), batch(3, true), marker(5, Outcome::Commit)].concat();
    assert_eq!(read(bytes.clone(), Some(0), 0..9), Ok((vec![3, 4], 6)));
    assert_eq!(read(bytes, None, 0..9), Ok((vec![0, 1, 3, 4], 6)));
}

//! A leader of -1 strands librdkafka. One broker, with no faults, is asked for leaders while nobody is a member.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use futures::future::BoxFuture;
use sakia_broker::{Broker, BrokerConfig};
use sakia_protocol::messages::{DescribeTopicPartitionsRequest, MetadataRequest, RequestHeader, ResponseHeader};
use sakia_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use sakia_state::FORMAT_VERSION;
use sakia_state::proto::{CreateTopic, Depart, Endpoint, Member, Process, command};
use sakia_store::MemoryStore;
use sakia_wal::bucket::Bucket;
use sakia_wal::proto::{PeerReply, PeerRequest};
use sakia_wal::{Host, LinkError, PeerLink};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::runtime::Handle;

#[derive(Default)]
struct Alone(AtomicU64);

impl Host for Alone {
    fn now_ms(&self) -> i64 {
        1
    }

    fn random(&self) -> u64 {
        self.0.fetch_add(1, Ordering::SeqCst) + 1
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        Handle::current().spawn(task);
    }
}

#[async_trait]
impl PeerLink for Alone {
    async fn call(&self, _: &Process, _: PeerRequest) -> Result<PeerReply, LinkError> {
        Err(LinkError("there is no other broker".into()))
    }
}

async fn start() -> Arc<Broker> {
    let member = Member {
        process: Some(Process { nonce: 1, peer_address: "broker:9093".into(), host: "broker".into() }),
        endpoints: vec![Endpoint { listener: "PLAINTEXT".into(), host: "broker".into(), port: 9092 }],
        reader_version: FORMAT_VERSION,
        ..Member::default()
    };
    let config = BrokerConfig {
        import: None,
        outside_registry: None,
        member,
        public_key: Bytes::from_static(b"key"),
        put_budget: None,
        cross_zone_bytes: 0,
        memory_bytes: 64 << 20,
        tier_interval: Duration::from_secs(60),
        history: None,
        founding_settings: Default::default(),
        audit_signer: None,
        loggers: None,
        default_partitions: 1,
        auto_create_topics: false,
        limits: Default::default(),
        security: Default::default(),
    };
    let host: Arc<dyn Host> = Arc::new(Alone::default());
    let bucket = Bucket::open_or_create(Arc::new(MemoryStore::default()), &host).await.unwrap();
    let broker = Broker::start(config, host, Arc::new(bucket), Arc::new(Alone::default())).await.unwrap();
    broker.joined().await.unwrap();
    broker
}

/// `None` means that the broker closed the connection.
async fn call<R: Request>(broker: &Arc<Broker>, version: i16, request: R) -> Option<R::Response> {
    let (mut stream, served) = duplex(1 << 16);
    broker.connect(served, "client".into());
    let mut frame = BytesMut::new();
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    header.encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    stream.write_u32(frame.len() as u32).await.unwrap();
    stream.write_all(&frame).await.unwrap();

    let mut reply = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut reply).await.unwrap();
    let mut reply = Bytes::from(reply);
    ResponseHeader::decode(&mut reply, R::Response::header_version(version)).unwrap();
    Some(R::Response::decode(&mut reply, version).unwrap())
}

/// The leader of the only partition, in each of the two replies that name one.
async fn leaders(broker: &Arc<Broker>) -> [Option<i32>; 2] {
    let metadata = call(broker, 12, MetadataRequest::default().with_topics(None)).await;
    let described = call(broker, 0, DescribeTopicPartitionsRequest::default()).await;
    [
        metadata.map(|reply| reply.topics[0].partitions[0].leader_id.0),
        described.map(|reply| reply.topics[0].partitions[0].leader_id.0),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_broker_with_no_member_to_name_closes_the_connection_and_never_names_minus_one() {
    let broker = start().await;
    let node = broker.node();
    let topic = CreateTopic { name: "topic".into(), uuid: vec![7; 16], partitions: 1, ..CreateTopic::default() };
    node.submit(command::Kind::CreateTopic(topic).by(Default::default())).await.unwrap().into_result().unwrap();
    assert_eq!(leaders(&broker).await, [Some(1); 2]);

    // Having drained, it does not join again, but it goes on serving.
    node.drain().await;
    let _ = node.submit(command::Kind::Depart(Depart { nonce: node.nonce(), evicted: true })).await;
    assert_eq!(node.state().members().count(), 0);
    assert_eq!(leaders(&broker).await, [None; 2]);
}

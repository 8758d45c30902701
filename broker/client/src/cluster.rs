//! The brokers of a cluster: who leads what, and the connections to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sakia_protocol::ResponseError;
use sakia_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use sakia_protocol::messages::metadata_request::MetadataRequestTopic;
use sakia_protocol::messages::metadata_response::MetadataResponseBroker;
use sakia_protocol::messages::{GroupId, ListOffsetsRequest, MetadataRequest, MetadataResponse, TopicName};
use sakia_protocol::protocol::StrBytes;
use sakia_wal::Host;
use uuid::Uuid;

use crate::access::Access;
use crate::address::Address;
use crate::apis::Api;
use crate::connection::Connection;
use crate::error::{Error, check};
use crate::login::check_needs_no_login;
use crate::retry::Retry;

/// The times by which ListOffsets asks for the two ends of a log.
pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;
/// As whom ListOffsets asks. The second is also told of a scheduled topic's records that are not due.
pub const CONSUMER_REPLICA: i32 = -1;
pub const DEBUGGING_REPLICA: i32 = -2;

const REQUEST_TIMEOUT_MAX: Duration = Duration::from_secs(30);
/// Kafka calls a topic unknown for a moment after a request has created it.
const CREATION_ATTEMPTS: usize = 5;

/// Which records of transactions a reader sees. The numbers are Kafka's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

/// A topic's partitions at one moment.
#[derive(Debug, Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    /// Each partition's leader, if it has one.
    pub leaders: BTreeMap<i32, Option<Address>>,
    /// How many replicas each partition lists.
    pub replication_factors: Vec<i32>,
}

impl Topic {
    pub fn partitions(&self) -> Vec<i32> {
        self.leaders.keys().copied().collect()
    }

    /// Fails unless the topic has this partition.
    pub fn require(&self, partition: i32) -> Result<(), Error> {
        if self.leaders.contains_key(&partition) {
            return Ok(());
        }
        let name = &self.name;
        let last = self.leaders.len() - 1;
        Err(Error::Fatal(format!("topic {name:?} has no partition {partition}; its partitions are 0 to {last}")))
    }

    /// Groups items, each of which belongs to a partition, by that partition's leader.
    pub(crate) fn by_leader<T>(
        &self,
        items: impl IntoIterator<Item = (i32, T)>,
    ) -> Result<BTreeMap<Address, Vec<T>>, Error> {
        let mut sorted = BTreeMap::<_, Vec<_>>::new();
        for (partition, item) in items {
            let Some(Some(leader)) = self.leaders.get(&partition) else {
                return Err(Error::Unavailable(format!("partition {partition} of {:?} has no leader", self.name)));
            };
            sorted.entry(leader.clone()).or_default().push(item);
        }
        Ok(sorted)
    }
}

pub struct Cluster {
    bootstrap: Vec<Address>,
    brokers: BTreeMap<i32, Address>,
    connections: BTreeMap<Address, Connection>,
    /// The group that was last asked about with success, and the broker that answered.
    pub(crate) coordinator: Option<(GroupId, Address)>,
    timeout: Duration,
    access: Arc<Access>,
    pub(crate) host: Arc<dyn Host>,
}

impl Cluster {
    /// Fails at once if no address answers. From then on, each step is retried for up to `timeout`.
    pub async fn connect(
        bootstrap: &[Address],
        timeout: Duration,
        access: Arc<Access>,
        host: Arc<dyn Host>,
    ) -> Result<Cluster, Error> {
        let mut cluster = Cluster {
            bootstrap: bootstrap.to_vec(),
            brokers: BTreeMap::new(),
            connections: BTreeMap::new(),
            coordinator: None,
            timeout,
            access,
            host,
        };
        let mut connection = cluster.take_any_connection().await.map_err(|error| match error {
            Error::Unavailable(error) => Error::Fatal(format!(
                "{error}; start a broker with `sakia serve`, or name a running one with --bootstrap HOST:PORT"
            )),
            other => other,
        })?;
        if cluster.access.login.is_none() {
            check_needs_no_login(&mut connection.transport).await?;
        }
        cluster.keep_connection(connection);
        Ok(cluster)
    }

    /// A client of the same brokers that opens connections of its own.
    pub fn unconnected_copy(&self) -> Cluster {
        Cluster {
            bootstrap: self.bootstrap.clone(),
            brokers: self.brokers.clone(),
            connections: BTreeMap::new(),
            coordinator: None,
            timeout: self.timeout,
            access: Arc::clone(&self.access),
            host: Arc::clone(&self.host),
        }
    }

    /// How long a broker may take over a request: a little less than the client waits for the reply.
    pub(crate) fn broker_timeout_ms(&self) -> i32 {
        (self.request_timeout().as_millis() * 5 / 6) as i32
    }

    pub(crate) fn request_timeout(&self) -> Duration {
        self.timeout.min(REQUEST_TIMEOUT_MAX)
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.timeout)
    }

    async fn open(&self, address: &Address) -> Result<Connection, Error> {
        Connection::open(address, self.request_timeout(), None, Arc::clone(&self.access), Arc::clone(&self.host)).await
    }

    /// Takes the connection to a broker, or opens one. Unless it fails, give it back with [`Cluster::keep_connection`].
    pub(crate) async fn take_connection(&mut self, address: &Address) -> Result<Connection, Error> {
        match self.connections.remove(address) {
            Some(connection) => Ok(connection),
            None => self.open(address).await,
        }
    }

    pub(crate) fn keep_connection(&mut self, connection: Connection) {
        self.connections.insert(connection.transport.address().clone(), connection);
    }

    /// Closes the connections, and gives up on their unread replies.
    pub(crate) fn disconnect(&mut self) {
        self.connections.clear();
    }

    async fn take_any_connection(&mut self) -> Result<Connection, Error> {
        if let Some((_, connection)) = self.connections.pop_first() {
            return Ok(connection);
        }
        let mut failure = Error::Fatal("no broker is named".to_owned());
        for address in self.bootstrap.iter().chain(self.brokers.values()) {
            match self.open(address).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub(crate) async fn call<R: Api>(&mut self, broker: &Address, request: &R) -> Result<R::Response, Error> {
        let mut connection = self.take_connection(broker).await?;
        let response = connection.call(request).await?;
        self.keep_connection(connection);
        Ok(response)
    }

    /// Sends a request once to any broker. If that is [`Error::Unavailable`], it may yet have been served.
    pub async fn call_any<R: Api>(&mut self, request: &R) -> Result<R::Response, Error> {
        let mut connection = self.take_any_connection().await?;
        let response = connection.call(request).await?;
        self.keep_connection(connection);
        Ok(response)
    }

    /// Sends a request that any broker can serve, again and again while it or `read` fails in a retriable way.
    pub async fn ask<R: Api, T>(
        &mut self,
        request: &R,
        read: impl FnMut(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.ask_at(None, request, read).await
    }

    /// As [`Cluster::ask`]. With the id of one of [`Cluster::brokers`], it asks only that broker.
    pub(crate) async fn ask_at<R: Api, T>(
        &mut self,
        broker: Option<i32>,
        request: &R,
        mut read: impl FnMut(R::Response) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let address = broker.map(|id| {
            self.brokers.get(&id).cloned().ok_or_else(|| {
                let known: Vec<_> = self.brokers.keys().map(ToString::to_string).collect();
                Error::Fatal(format!("no broker has the id {id}; the brokers are {}", known.join(", ")))
            })
        });
        let address = address.transpose()?;
        let mut retry = self.retry();
        loop {
            let reply = match &address {
                Some(address) => self.call(address, request).await,
                None => self.call_any(request).await,
            };
            match reply.and_then(&mut read) {
                Ok(answer) => return Ok(answer),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    /// Looks up the brokers, and gives their ids.
    pub async fn brokers(&mut self) -> Result<Vec<i32>, Error> {
        let reply = self.ask(&MetadataRequest::default().with_topics(Some(Vec::new())), Ok).await?;
        self.note_brokers(&reply.brokers);
        Ok(self.brokers.keys().copied().collect())
    }

    fn note_brokers(&mut self, brokers: &[MetadataResponseBroker]) {
        self.brokers = brokers
            .iter()
            .filter_map(|broker| Some((broker.node_id.0, address(&broker.host, broker.port).ok()?)))
            .collect();
    }

    /// Looks a topic up. With `create`, the broker may create it.
    pub async fn topic(&mut self, name: &str, create: bool) -> Result<Topic, Error> {
        let mut retry = self.retry();
        let mut attempts_left = if create { CREATION_ATTEMPTS } else { 0 };
        loop {
            match self.look_up(name, create).await {
                Ok(Some(topic)) => return Ok(topic),
                Ok(None) if attempts_left == 0 => {
                    let remedy = format!("create it with: sakia topic create {name}");
                    return Err(Error::Fatal(format!("topic {name:?} does not exist; {remedy}")));
                }
                Ok(None) => {
                    attempts_left -= 1;
                    retry.after(Error::Unavailable(format!("topic {name:?} does not exist"))).await?;
                }
                Err(error) => retry.after(error).await?,
            }
        }
    }

    /// Looks up a topic that need not exist.
    pub async fn find_topic(&mut self, name: &str) -> Result<Option<Topic>, Error> {
        let mut retry = self.retry();
        loop {
            match self.look_up(name, false).await {
                Err(Error::Answered(ResponseError::InvalidTopicException, _)) => return Ok(None),
                Err(error) => retry.after(error).await?,
                found => return found,
            }
        }
    }

    /// One attempt to learn the present leaders of a topic that is known to have existed.
    pub(crate) async fn refresh(&mut self, topic: &mut Topic) -> Result<(), Error> {
        match self.look_up(&topic.name, false).await? {
            Some(fresh) if fresh.id == topic.id => *topic = fresh,
            Some(_) => return Err(Error::Fatal(format!("topic {:?} was deleted and created again", topic.name))),
            None => return Err(Error::Fatal(format!("topic {:?} was deleted", topic.name))),
        }
        Ok(())
    }

    async fn look_up(&mut self, name: &str, create: bool) -> Result<Option<Topic>, Error> {
        let wanted = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(create);
        let MetadataResponse { brokers, topics, .. } = self.call_any(&request).await?;
        self.note_brokers(&brokers);
        let incomplete = || Error::Unavailable(format!("the broker lists no partitions of {name:?}"));
        let topic = topics.first().ok_or_else(incomplete)?;
        if topic.error_code == ResponseError::UnknownTopicOrPartition.code() {
            return Ok(None);
        }
        check(topic.error_code, None)?;
        if topic.partitions.is_empty() {
            return Err(incomplete());
        }
        let leaders = topic.partitions.iter().map(|p| (p.partition_index, self.brokers.get(&p.leader_id.0).cloned()));
        Ok(Some(Topic {
            name: name.to_owned(),
            id: topic.topic_id,
            leaders: leaders.collect(),
            replication_factors: topic.partitions.iter().map(|it| it.replica_nodes.len() as i32).collect(),
        }))
    }

    /// Each partition's first offset at or after `time_ms`, or -1 where there is none.
    pub async fn offsets(
        &mut self,
        topic: &mut Topic,
        time_ms: i64,
        isolation: Isolation,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>, Error> {
        self.offsets_as(CONSUMER_REPLICA, topic, time_ms, isolation, partitions).await
    }

    /// Where each partition's log ends. On a scheduled topic, [`LATEST`] is only where the due records do.
    pub async fn log_ends(&mut self, topic: &mut Topic, partitions: &[i32]) -> Result<BTreeMap<i32, i64>, Error> {
        self.offsets_as(DEBUGGING_REPLICA, topic, LATEST, Isolation::Uncommitted, partitions).await
    }

    async fn offsets_as(
        &mut self,
        replica: i32,
        topic: &mut Topic,
        time_ms: i64,
        isolation: Isolation,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>, Error> {
        let mut retry = self.retry();
        loop {
            match self.list_offsets(replica, topic, time_ms, isolation, partitions).await {
                Ok(offsets) => return Ok(offsets),
                Err(error) => self.recover(topic, &mut retry, error).await?,
            }
        }
    }

    /// After a failure at a leader: drops the connections, pauses, and looks the leaders up again.
    pub(crate) async fn recover(&mut self, topic: &mut Topic, retry: &mut Retry, error: Error) -> Result<(), Error> {
        self.disconnect();
        retry.after(error).await?;
        while let Err(error) = self.refresh(topic).await {
            retry.after(error).await?;
        }
        Ok(())
    }

    async fn list_offsets(
        &mut self,
        replica: i32,
        topic: &Topic,
        time_ms: i64,
        isolation: Isolation,
        partitions: &[i32],
    ) -> Result<BTreeMap<i32, i64>, Error> {
        let wanted =
            |&index| (index, ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time_ms));
        let mut offsets = BTreeMap::new();
        for (leader, wanted) in topic.by_leader(partitions.iter().map(wanted))? {
            let wanted = ListOffsetsTopic::default().with_name(topic_name(&topic.name)).with_partitions(wanted);
            let request = ListOffsetsRequest::default()
                .with_replica_id(replica.into())
                .with_isolation_level(isolation as i8)
                .with_topics(vec![wanted]);
            let response = self.call(&leader, &request).await?;
            for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
                check(answer.error_code, None)?;
                offsets.insert(answer.partition_index, answer.offset);
            }
        }
        match partitions.iter().find(|partition| !offsets.contains_key(partition)) {
            Some(partition) => Err(Error::Unavailable(format!("the broker gave no offset for partition {partition}"))),
            None => Ok(offsets),
        }
    }
}

/// A broker's address as a reply gives it.
pub fn address(host: &str, port: i32) -> Result<Address, Error> {
    let port = port.try_into().map_err(|_| Error::Unavailable(format!("a broker is said to have port {port}")))?;
    Ok(Address { host: host.to_owned(), port })
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.to_owned()))
}

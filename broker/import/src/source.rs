//! The connections to the source. Nothing here tries again: each loop does that by its next round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_client::{Access, Address, Api, Connection, Error, address, check, topic_name};
use sakia_protocol::ResponseError;
use sakia_protocol::messages::metadata_request::MetadataRequestTopic;
use sakia_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse, MetadataRequest, MetadataResponse};
use sakia_state::proto::{AclOperation, PatternType, Permission, ResourceType};
use sakia_wal::Host;
use tokio::time::timeout;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const SOURCE_TIMEOUT: Duration = Duration::from_secs(5);
/// To one broker. As many connections to it are kept.
pub(crate) const CALLS_AT_ONCE: usize = 16;

#[derive(Debug, Clone)]
pub struct SourceConfig {
    pub bootstrap: Vec<Address>,
    pub access: Arc<Access>,
}

pub(crate) struct Source {
    config: Option<SourceConfig>,
    pub host: Arc<dyn Host>,
    pub reply_bytes_max: usize,
    idle: Mutex<BTreeMap<Address, Vec<Connection>>>,
    /// Those of the last Metadata reply, the one that answered last in front.
    brokers: Mutex<Vec<Address>>,
}

/// Fails if the source takes too long for one step of a request.
pub(crate) async fn in_time<T>(step: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(SOURCE_TIMEOUT, step).await.unwrap_or_else(|_| Err(Error::Unavailable("the source does not answer".into())))
}

impl Source {
    pub(crate) fn new(config: Option<SourceConfig>, host: Arc<dyn Host>, reply_bytes_max: usize) -> Source {
        Source { config, host, reply_bytes_max, idle: Mutex::default(), brokers: Mutex::default() }
    }

    fn config(&self) -> Result<&SourceConfig, Error> {
        let unnamed = || Error::Fatal("this broker has no source; start every broker with --import-from".into());
        self.config.as_ref().ok_or_else(unnamed)
    }

    /// [`Error::Fatal`] means a reply that is malformed.
    pub(crate) async fn call<R: Api>(&self, broker: &Address, request: &R) -> Result<R::Response, Error> {
        let mut idle = self.idle.lock().get_mut(broker).and_then(Vec::pop);
        loop {
            let is_old = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => self.open(broker).await?,
            };
            match connection.call(request).await {
                // The source closes connections that have been idle for long.
                Err(Error::Unavailable(_)) if is_old => {}
                Err(error) => return Err(error),
                Ok(reply) => {
                    let mut idle = self.idle.lock();
                    let kept = idle.entry(broker.clone()).or_default();
                    kept.extend((kept.len() < CALLS_AT_ONCE).then_some(connection));
                    return Ok(reply);
                }
            }
        }
    }

    async fn open(&self, broker: &Address) -> Result<Connection, Error> {
        let access = Arc::clone(&self.config()?.access);
        let opened =
            Connection::open(broker, REQUEST_TIMEOUT, Some(self.reply_bytes_max), access, Arc::clone(&self.host));
        // The client's own advice, after a semicolon, names flags that a broker does not have.
        opened.await.map_err(|error| Error::Unavailable(error.to_string().split(';').take(1).collect()))
    }

    /// Asks the first broker that answers.
    pub(crate) async fn call_any<R: Api>(&self, request: &R) -> Result<R::Response, Error> {
        let mut brokers = self.brokers.lock().clone();
        let unlisted: Vec<_> = self.config()?.bootstrap.iter().filter(|it| !brokers.contains(it)).cloned().collect();
        brokers.extend(unlisted);
        let mut failure = String::new();
        for _ in 0..brokers.len() {
            let broker = brokers[0].clone();
            // So that the next call begins elsewhere if this one is given up.
            brokers.rotate_left(1);
            self.brokers.lock().clone_from(&brokers);
            match self.call(&broker, request).await {
                Ok(reply) => {
                    brokers.rotate_right(1);
                    *self.brokers.lock() = brokers;
                    return Ok(reply);
                }
                Err(error) => failure = error.to_string(),
            }
        }
        Err(Error::Unavailable(format!(
            "{failure}; check --import-from, and whether the source wants a login or TLS in --import-config"
        )))
    }

    /// Those on one type of resource.
    pub(crate) async fn acls(&self, resource_type: ResourceType) -> Result<DescribeAclsResponse, Error> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(resource_type as i8)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(PatternType::Any as i8)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(AclOperation::Any as i8)
            .with_permission_type(Permission::Any as i8);
        let reply = self.call_any(&request).await?;
        check(reply.error_code, Some("the source does not list its ACLs")).map(|()| reply)
    }

    /// Without Describe on the cluster, Kafka leaves groups out of its list and does not say so. Listing ACLs takes the same.
    pub(crate) async fn check_describes_cluster(&self) -> Result<(), Error> {
        match self.acls(ResourceType::Cluster).await {
            Err(Error::Answered(ResponseError::ClusterAuthorizationFailed, _)) => Err(Error::Fatal(
                "the user of --import-config needs Describe on the source's cluster, or groups may be hidden from it"
                    .into(),
            )),
            Err(error) if error.is_retriable() => Err(error),
            _ => Ok(()),
        }
    }

    /// Of these topics, or of all. It creates none.
    pub(crate) async fn metadata(&self, names: Option<Vec<&str>>) -> Result<MetadataResponse, Error> {
        let wanted = |name| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let topics = names.map(|names| names.into_iter().map(wanted).collect());
        let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
        let reply = self.call_any(&request).await?;
        let listed: Vec<_> = reply.brokers.iter().flat_map(|it| address(&it.host, it.port)).collect();
        let mut brokers = self.brokers.lock();
        brokers.truncate(1);
        let others: Vec<_> = listed.into_iter().filter(|it| !brokers.contains(it)).collect();
        brokers.extend(others);
        self.idle.lock().retain(|address, _| brokers.contains(address));
        Ok(reply)
    }
}

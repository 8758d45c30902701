//! The connections to the source. Nothing here tries again: each loop does that by its next round.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sakia_client::{Access, Address, Api, Connection, Error, address, topic_name};
use sakia_protocol::messages::metadata_request::MetadataRequestTopic;
use sakia_protocol::messages::{MetadataRequest, MetadataResponse};
use sakia_wal::Host;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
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
        Err(Error::Unavailable(format!("{failure}; check the source, --import-from and --import-config")))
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

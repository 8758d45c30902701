//! Where validation learns of schemas: from the cluster's state, or from another registry.

use std::sync::Arc;

use sakia_schema::{Definition, Schema, SchemaName};
use sakia_state::State;
use sakia_state::limits::Holder;
use sakia_wal::Node;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::cache::Cache;
use super::outside::{Freshness, Outage, Outside, TRUSTED_FOR};
use crate::client::Client;
use crate::turns::Worker;

/// The error says why the schema does not parse.
pub(super) type Parsed = Result<Arc<Schema>, String>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// An id that was deleted can be imported again as another schema, but a digest always means the same.
    Digest(Vec<u8>),
    Outside(SchemaName),
}

pub(super) struct Source {
    outside: Option<Outside>,
    parsed: Arc<Cache<Key, Parsed>>,
    /// Held while a schema is fetched and parsed, so that those who wait for the same one find it.
    worker: Mutex<Worker>,
}

impl Source {
    pub fn new(node: &Arc<Node>, outside: Option<Arc<Client>>, cache_bytes: usize) -> Source {
        let names_bytes = if outside.is_some() { cache_bytes / 4 } else { 0 };
        Source {
            outside: outside.map(|client| Outside::new(node, client, names_bytes)),
            parsed: Arc::new(Cache::new(cache_bytes - names_bytes)),
            worker: Mutex::new(Worker::new(node.host(), 1)),
        }
    }

    pub fn is_outside(&self) -> bool {
        self.outside.is_some()
    }

    /// `None` for a schema that is not known.
    pub async fn is_under(
        &self,
        state: &State,
        name: SchemaName,
        subject: &str,
        freshness: Freshness,
    ) -> Result<Option<bool>, Outage> {
        if let Some(outside) = &self.outside {
            return outside.is_under(name, subject, freshness).await;
        }
        let schemas = name.among(state.schemas());
        Ok((!schemas.is_empty()).then(|| schemas.iter().any(|schema| state.schemas().is_under(schema.id, subject))))
    }

    /// `None` for a schema that is not known.
    pub async fn parsed(
        &self,
        state: &State,
        name: SchemaName,
        freshness: Freshness,
    ) -> Result<Option<Parsed>, Outage> {
        let own = if self.is_outside() { None } else { name.among(state.schemas()).into_iter().next() };
        let key = match own {
            Some(schema) => Key::Digest(schema.digest.clone()),
            None if self.is_outside() => Key::Outside(name),
            None => return Ok(None),
        };
        if let Some(parsed) = self.cached(&key) {
            return Ok(Some(parsed));
        }
        // No subject is empty, so this only asks whether the schema is known, with that question's cache.
        if self.is_under(state, name, "", freshness).await?.is_none() {
            return Ok(None);
        }
        let worker = self.worker.lock().await;
        if let Some(parsed) = self.cached(&key) {
            return Ok(Some(parsed));
        }
        let definition = match &self.outside {
            Some(outside) => outside.define(name, freshness).await?,
            None => own.map(|schema| Definition::in_state(schema, state.schemas())),
        };
        let Some(definition) = definition else { return Ok(None) };
        let cache = Arc::clone(&self.parsed);
        // The work fills the cache itself, so that it serves the retry of a request that has given up on it.
        let parsing = worker.run(Holder::default(), move || {
            let parsed = definition.and_then(|definition| definition.parse()).map(Arc::new);
            cache.put(key, parsed.clone(), Instant::now(), parsed.as_ref().map_or_else(String::len, |it| it.weight()));
            parsed
        });
        Ok(Some(parsing.await))
    }

    fn cached(&self, key: &Key) -> Option<Parsed> {
        let (parsed, made) = self.parsed.get(key)?;
        (matches!(key, Key::Digest(_)) || made.elapsed() < TRUSTED_FOR).then_some(parsed)
    }
}

//! Where validation learns of schemas: from the cluster's state, or from another registry.

use std::sync::Arc;

use sakia_schema::{Schema, SchemaName};
use sakia_state::State;
use sakia_state::proto::StoredSchema;
use sakia_wal::Node;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::cache::Cache;
use super::outside::{Freshness, Outage, Outside, TRUSTED_FOR};
use crate::client::Client;
use crate::definition::{Definition, Worker};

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
    parsed: Cache<Key, Parsed>,
    /// Held while a schema is parsed, so that those who wait for the same one find it.
    worker: Mutex<Worker>,
}

fn stored(state: &State, name: SchemaName) -> Vec<&Arc<StoredSchema>> {
    match name {
        SchemaName::Id(id) => state.schemas().by_id(id).into_iter().collect(),
        SchemaName::Guid(guid) => state.schemas().named(guid.as_bytes()).collect(),
    }
}

impl Source {
    pub fn new(node: &Arc<Node>, outside: Option<Arc<Client>>, cache_bytes: usize) -> Source {
        let names_bytes = if outside.is_some() { cache_bytes / 4 } else { 0 };
        Source {
            outside: outside.map(|client| Outside::new(node, client, names_bytes)),
            parsed: Cache::new(cache_bytes - names_bytes),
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
        let schemas = stored(state, name);
        Ok((!schemas.is_empty()).then(|| schemas.iter().any(|schema| state.schemas().is_under(schema.id, subject))))
    }

    /// `None` for a schema that is not known.
    pub async fn parsed(
        &self,
        state: &State,
        name: SchemaName,
        freshness: Freshness,
    ) -> Result<Option<Parsed>, Outage> {
        let Some(outside) = &self.outside else {
            let Some(schema) = stored(state, name).into_iter().next() else { return Ok(None) };
            let key = Key::Digest(schema.digest.clone());
            return Ok(Some(match self.cached(&key) {
                Some(parsed) => parsed,
                None => self.parse(key, Definition::in_state(schema, state.schemas())).await,
            }));
        };
        let key = Key::Outside(name);
        if let Some(parsed) = self.cached(&key) {
            return Ok(Some(parsed));
        }
        // No subject is empty, so this only asks whether the schema is known, with that question's cache.
        if outside.is_under(name, "", freshness).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(self.parse(key, outside.define(name, freshness).await?).await))
    }

    fn cached(&self, key: &Key) -> Option<Parsed> {
        let (parsed, made) = self.parsed.get(key)?;
        (matches!(key, Key::Digest(_)) || made.elapsed() < TRUSTED_FOR).then_some(parsed)
    }

    async fn parse(&self, key: Key, definition: Result<Definition, String>) -> Parsed {
        let worker = self.worker.lock().await;
        if let Some(parsed) = self.cached(&key) {
            return parsed;
        }
        let parsed = worker.run(move || definition?.parse().map(Arc::new)).await;
        self.parsed.put(
            key,
            parsed.clone(),
            Instant::now(),
            parsed.as_ref().map_or_else(String::len, |it| it.weight()),
        );
        parsed
    }
}

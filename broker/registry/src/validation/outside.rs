//! Another registry, as validation sees it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use sakia_schema::{Definition, SchemaName};
use sakia_wal::{Finding, Node};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::cache::Cache;
use crate::client::{Client, ClientError};
use crate::documents::SchemaDocument;
use crate::error::NO_SCHEMA;

/// A schema that is deleted there is refused here after this long.
pub(super) const TRUSTED_FOR: Duration = Duration::from_secs(300);
/// What one subject's name takes in a set, beside its bytes.
const NAME_BYTES: usize = 48;

/// Why a question has no answer now.
#[derive(Debug, Clone)]
pub(super) struct Outage(pub String);

/// A "no" counts only if the registry was asked after `no_since` (R6), and an outage if it was seen after `outage_since`.
#[derive(Clone, Copy)]
pub(super) struct Freshness {
    pub no_since: Instant,
    pub outage_since: Instant,
}

pub(super) struct Outside {
    node: Arc<Node>,
    client: Arc<Client>,
    /// `None` for a schema that the registry does not know.
    subjects: Cache<SchemaName, Option<Arc<BTreeSet<String>>>>,
    /// Held while the registry is asked, so that those who wait share the answer, or the outage.
    last_outage: Mutex<Option<(Instant, Outage)>>,
}

impl Outside {
    pub fn new(node: &Arc<Node>, client: Arc<Client>, cache_bytes: usize) -> Outside {
        Outside { node: Arc::clone(node), client, subjects: Cache::new(cache_bytes), last_outage: Mutex::default() }
    }

    /// `None` for a schema that the registry does not know.
    pub async fn is_under(
        &self,
        name: SchemaName,
        subject: &str,
        freshness: Freshness,
    ) -> Result<Option<bool>, Outage> {
        let cached = || {
            let (subjects, asked) = self.subjects.get(&name)?;
            let answer = subjects.map(|subjects| subjects.contains(subject));
            (asked >= freshness.no_since || (answer == Some(true) && asked.elapsed() < TRUSTED_FOR)).then_some(answer)
        };
        if let Some(answer) = cached() {
            return Ok(answer);
        }
        let asking = async {
            if let Some(answer) = cached() {
                return Ok(answer);
            }
            let asked = Instant::now();
            let subjects = self.counted(self.fetch_subjects(name).await)?.map(Arc::new);
            let weight = subjects.iter().flat_map(|all| all.iter()).map(|it| it.len() + NAME_BYTES).sum();
            self.subjects.put(name, subjects.clone(), asked, weight);
            Ok(subjects.map(|subjects| subjects.contains(subject)))
        };
        self.in_turn(freshness, asking).await
    }

    /// `None` for a schema that the registry does not know. The inner error is the schema's fault.
    pub async fn define(
        &self,
        name: SchemaName,
        freshness: Freshness,
    ) -> Result<Option<Result<Definition, String>>, Outage> {
        let fetch = async {
            match self.client.schema(name).await? {
                Some(document) => self.client.define(&document).await.map(Some),
                None => Ok(None),
            }
        };
        self.in_turn(freshness, async { self.counted(fetch.await) }).await
    }

    async fn fetch_subjects(&self, name: SchemaName) -> Result<Option<BTreeSet<String>>, ClientError> {
        let list = async |target: String| self.client.get_unless::<Vec<SchemaDocument>>(&target, &[NO_SCHEMA]).await;
        let ids = match name {
            SchemaName::Id(id) => vec![id],
            SchemaName::Guid(guid) => {
                list(format!("/schemas/guids/{guid}/ids")).await?.into_iter().flatten().filter_map(|it| it.id).collect()
            }
        };
        let mut subjects = None;
        for id in ids {
            if let Some(versions) = list(format!("/schemas/ids/{id}/versions?deleted=true")).await? {
                subjects.get_or_insert(BTreeSet::new()).extend(versions.into_iter().filter_map(|it| it.subject));
            }
        }
        Ok(subjects)
    }

    async fn in_turn<T>(
        &self,
        freshness: Freshness,
        asking: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T, Outage> {
        let mut last_outage = self.last_outage.lock().await;
        if let Some((_, outage)) = last_outage.as_ref().filter(|(seen, _)| *seen >= freshness.outage_since) {
            return Err(outage.clone());
        }
        asking.await.map_err(|error| {
            let outage = Outage(format!("{:.300}", error.to_string()));
            // A denial may be of this schema alone.
            if !matches!(&error, ClientError::Answered(error) if matches!(error.status(), 403 | 404)) {
                *last_outage = Some((Instant::now(), outage.clone()));
            }
            outage
        })
    }

    fn counted<T>(&self, result: Result<T, ClientError>) -> Result<T, ClientError> {
        metrics::counter!("sakia_schema_lookups_total", "outcome" => if result.is_ok() { "ok" } else { "failed" })
            .increment(1);
        // The registry's own words may name a subject, which a finding must not.
        match &result {
            Ok(_) => self.node.findings().clear(Finding::RegistryUnreachable),
            Err(ClientError::Unreachable(reason)) => self.node.findings().raise(Finding::RegistryUnreachable, reason),
            Err(ClientError::Answered(error)) => {
                let evidence = format!("the registry answers with error {}", error.error_code);
                self.node.findings().raise(Finding::RegistryUnreachable, evidence);
            }
        }
        result
    }
}

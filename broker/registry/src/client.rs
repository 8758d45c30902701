//! Asking a registry, the cluster's own or another.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sakia_protocol::registry::{RegistryRequest, RegistryResponse};
use sakia_schema::{Definition, REFERENCES_MAX, SCHEMA_BYTES_MAX, SchemaName};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::documents::SchemaDocument;
use crate::error::{ApiError, NO_SCHEMA};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, request: RegistryRequest) -> Result<RegistryResponse, String>;
}

#[derive(Debug)]
pub enum ClientError {
    /// Nothing answered, or something that is no registry did.
    Unreachable(String),
    Answered(ApiError),
}

pub struct Client(pub Box<dyn Transport>);

/// A subject's name in a path or a query.
pub fn segment(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

impl Client {
    pub async fn get<T: DeserializeOwned>(&self, target: &str) -> Result<T, ClientError> {
        self.exchange("GET", target, Vec::new()).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, target: &str) -> Result<T, ClientError> {
        self.exchange("DELETE", target, Vec::new()).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        method: &str,
        target: &str,
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.exchange(method, target, serde_json::to_vec(body).unwrap_or_default()).await
    }

    /// `None` for an error with one of these codes.
    pub async fn get_unless<T: DeserializeOwned>(&self, target: &str, codes: &[u32]) -> Result<Option<T>, ClientError> {
        match self.get(target).await {
            Err(ClientError::Answered(error)) if codes.contains(&error.error_code) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn exchange<T: DeserializeOwned>(&self, method: &str, target: &str, body: Vec<u8>) -> Result<T, ClientError> {
        let request = RegistryRequest { method: method.into(), target: target.into(), body };
        let RegistryResponse { status, body } = self.0.send(request).await.map_err(ClientError::Unreachable)?;
        let read = match status {
            200..300 => serde_json::from_slice(&body).map(Ok),
            _ => serde_json::from_slice(&body).map(|error| Err(ClientError::Answered(error))),
        };
        read.unwrap_or_else(|_| {
            let advice = if matches!(status, 401 | 403) { "check the login" } else { "check the URL" };
            Err(ClientError::Unreachable(format!("the answer has status {status}, and is not a registry's; {advice}")))
        })
    }

    /// Soft-deleted or not.
    pub async fn version(&self, subject: &str, version: i32) -> Result<SchemaDocument, ClientError> {
        self.get(&format!("/subjects/{}/versions/{version}?deleted=true", segment(subject))).await
    }

    pub async fn schema(&self, name: SchemaName) -> Result<Option<SchemaDocument>, ClientError> {
        let target = match name {
            SchemaName::Id(id) => format!("/schemas/ids/{id}"),
            SchemaName::Guid(guid) => format!("/schemas/guids/{guid}"),
        };
        self.get_unless(&target, &[NO_SCHEMA]).await
    }

    /// Fetches all that a schema refers to. The inner error is the schema's fault.
    pub async fn define(&self, document: &SchemaDocument) -> Result<Result<Definition, String>, ClientError> {
        let schema = document.essence();
        let mut found = BTreeMap::new();
        let mut wanted = schema.references.clone();
        let mut bytes = 0;
        while let Some(reference) = wanted.pop() {
            let place = (reference.subject, reference.version);
            if found.len() > REFERENCES_MAX || bytes > SCHEMA_BYTES_MAX {
                return Ok(Err(format!(
                    "its references pass the limits of {REFERENCES_MAX} and {SCHEMA_BYTES_MAX} bytes"
                )));
            }
            if let Entry::Vacant(entry) = found.entry(place) {
                let referenced = self.version(&entry.key().0, entry.key().1).await?.essence();
                bytes += referenced.text.len();
                wanted.extend(referenced.references.iter().take(REFERENCES_MAX + 1).cloned());
                entry.insert(referenced);
            }
        }
        Ok(Definition::gather(&schema, &|reference| found.get(&(reference.subject.clone(), reference.version))))
    }
}

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ClientError::Unreachable(reason) => f.write_str(reason),
            ClientError::Answered(error) if error.status() == 401 => {
                let remedy = "its login goes in the file of --registry-config, or of --from-config for an import";
                write!(f, "{:.8000} ({}); {remedy}", error.message, error.error_code)
            }
            ClientError::Answered(ApiError { error_code, message }) => write!(f, "{message:.8000} ({error_code})"),
        }
    }
}

impl std::error::Error for ClientError {}

/// It may hold a login.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

//! What a restore needs of Object Lock, so that the code which restores links no SDK.

use async_trait::async_trait;
use bytes::Bytes;

use crate::StoreError;

/// Until a given time, nobody can delete or change what is locked.
#[async_trait]
pub trait Lock: Send + Sync {
    async fn lock(&self, key: &str, until_ms: i64) -> Result<(), StoreError>;

    /// Creates an object that is locked from its first moment. If the key is taken, it changes nothing.
    async fn create(&self, key: &str, bytes: Bytes, until_ms: i64) -> Result<(), StoreError>;
}

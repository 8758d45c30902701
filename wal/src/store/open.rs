//! Turns a [`Location`] into a store.

use std::sync::Arc;

use super::directory::DirectoryStore;
use super::metered::Metered;
use super::s3::S3Store;
use super::{Location, MemoryStore, Store, StoreError};

/// What the address of a store does not say.
#[derive(Debug, Clone, Default)]
pub struct OpenOptions {
    /// The id, ARN or alias of the KMS key with which S3 encrypts new objects.
    pub sse_kms_key: Option<String>,
}

/// Opens a store whose requests are counted. A missing directory is made; a missing bucket is not.
///
/// The bucket is not contacted: [`probe`](super::probe()) finds out whether it works.
pub async fn open(location: &Location, options: &OpenOptions) -> Result<Arc<dyn Store>, StoreError> {
    match location {
        Location::S3 { bucket, prefix } => Ok(Arc::new(Metered::new(S3Store::open(bucket, prefix, options).await?))),
        _ if options.sse_kms_key.is_some() => Err(StoreError::Refused(format!(
            "--sse-kms-key needs an s3:// store, and {location} would hold the data unencrypted; remove the setting"
        ))),
        Location::Directory(root) => Ok(Arc::new(Metered::new(DirectoryStore::open(root).await?))),
        Location::Memory => Ok(Arc::new(Metered::new(MemoryStore::default()))),
    }
}

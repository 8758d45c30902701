//! S3 Object Lock in compliance mode: until a given time, nobody can delete or change a version.

use aws_sdk_s3::Client;
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::{ObjectLockMode, ObjectLockRetention, ObjectLockRetentionMode, ServerSideEncryption};
use bytes::Bytes;

use super::sdk::failure;
use super::{Bucket, folder};
use crate::{Location, Lock, OpenOptions, StoreError};

const PERMISSION: &str = "s3:PutObjectRetention";

/// A store whose bucket has Object Lock.
pub struct ObjectLock {
    client: Client,
    bucket: String,
    prefix: String,
    sse_kms_key: Option<String>,
}

impl ObjectLock {
    pub async fn open(location: &Location, options: &OpenOptions) -> Result<ObjectLock, StoreError> {
        let unfit =
            || StoreError::Refused(format!("{location} has no Object Lock; use an S3 bucket that was created with it"));
        let Location::S3 { bucket, prefix } = location else { return Err(unfit()) };
        let client = Bucket::find(bucket, options.profile.as_deref()).await?.client();
        match client.get_object_lock_configuration().bucket(bucket).send().await {
            Ok(found) if found.object_lock_configuration().is_some_and(|it| it.object_lock_enabled.is_some()) => {
                let sse_kms_key = options.sse_kms_key.clone();
                Ok(ObjectLock { client, bucket: bucket.clone(), prefix: folder(prefix), sse_kms_key })
            }
            Err(error) if error.code() != Some("ObjectLockConfigurationNotFoundError") => {
                let action = format!("read the Object Lock settings of {location}");
                Err(failure(&action, "s3:GetBucketObjectLockConfiguration", &error))
            }
            _ => Err(unfit()),
        }
    }
}

#[async_trait::async_trait]
impl Lock for ObjectLock {
    async fn lock(&self, key: &str, until_ms: i64) -> Result<(), StoreError> {
        let retention = ObjectLockRetention::builder()
            .mode(ObjectLockRetentionMode::Compliance)
            .retain_until_date(DateTime::from_millis(until_ms));
        let request = self.client.put_object_retention().bucket(&self.bucket).key(format!("{}{key}", self.prefix));
        let locked = request.retention(retention.build()).send().await;
        locked.map(drop).map_err(|error| failure(&format!("lock {key}"), PERMISSION, &error))
    }

    async fn create(&self, key: &str, bytes: Bytes, until_ms: i64) -> Result<(), StoreError> {
        let request = (self.client.put_object().bucket(&self.bucket).key(format!("{}{key}", self.prefix)))
            .if_none_match("*")
            .object_lock_mode(ObjectLockMode::Compliance)
            .object_lock_retain_until_date(DateTime::from_millis(until_ms))
            .set_server_side_encryption(self.sse_kms_key.as_ref().map(|_| ServerSideEncryption::AwsKms))
            .set_ssekms_key_id(self.sse_kms_key.clone());
        match request.body(bytes.into()).send().await {
            Err(error) if error.code() != Some("PreconditionFailed") => {
                Err(failure(&format!("create and lock {key}"), PERMISSION, &error))
            }
            _ => Ok(()),
        }
    }
}

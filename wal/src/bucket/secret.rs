//! The cluster's secret: random bytes that all its brokers share, and that never leave the bucket.

use bytes::Bytes;

use super::frame::Kind;
use super::{Bucket, BucketError, keys};
use crate::Host;
use crate::proto::SecretBody;

impl Bucket {
    pub async fn secret(&self) -> Result<Option<Bytes>, BucketError> {
        Ok(self.read::<SecretBody>(keys::SECRET, Kind::Secret).await?.map(|(_, secret)| secret))
    }

    pub fn seal_secret(&self, secret: &[u8]) -> Bytes {
        self.seal(secret.to_vec(), Kind::Secret, &SecretBody {})
    }

    /// The first broker that needs the secret makes it. No older release reads its key, so any format allows that.
    pub async fn secret_or_create(&self, host: &dyn Host) -> Result<Bytes, BucketError> {
        self.retry_at_start(|| async {
            if let Some(secret) = self.secret().await? {
                return Ok(secret);
            }
            let random = [host.random_u128(), host.random_u128()].map(u128::to_be_bytes);
            self.put_within(keys::SECRET, &[self.seal_secret(random.as_flattened())], super::START_PUT_TIMEOUT).await?;
            self.secret()
                .await?
                .ok_or_else(|| BucketError::damaged(keys::SECRET, "it is missing, though it was stored"))
        })
        .await
    }
}

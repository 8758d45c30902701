//! Reading a long range as it arrives. After a failure it asks only for what is left.

use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::time::{sleep, timeout};

use super::{Bucket, timed_out};
use sakia_store::{Body, StoreError};

/// Each part of a body is given the time of a GET of this size.
const PART_BYTES: u64 = 4 << 20;

/// Unchecked bytes of one range of an object, in their order.
pub struct Reader<'bucket> {
    bucket: &'bucket Bucket,
    key: String,
    /// What has not arrived yet.
    awaited: Range<u64>,
    arrived: Bytes,
    body: Option<Body>,
}

impl Bucket {
    /// Nothing is asked of the store until the first read.
    pub fn reader(&self, key: String, range: Range<u64>) -> Reader<'_> {
        Reader { bucket: self, key, awaited: range, arrived: Bytes::new(), body: None }
    }
}

impl Reader<'_> {
    /// The place in the object of the next byte.
    pub fn position(&self) -> u64 {
        self.awaited.start - self.arrived.len() as u64
    }

    /// Gives `take` the bytes up to `end`, or as many as the range and the object have, with the time-outs and
    /// retries of [`Bucket::get`]. `false` means that the object was found absent, and that nothing more will come.
    pub async fn read_to(&mut self, end: u64, mut take: impl FnMut(&[u8])) -> Result<bool, StoreError> {
        while self.position() < end.min(self.awaited.end) {
            if self.arrived.is_empty() {
                let part = self.next_part().await?;
                let is_present = part.is_some();
                self.arrived = part.unwrap_or_default();
                self.awaited.start += self.arrived.len() as u64;
                if self.arrived.is_empty() {
                    self.awaited.end = self.awaited.start;
                    return Ok(is_present);
                }
            }
            let length = (end - self.position()).min(self.arrived.len() as u64);
            take(&self.arrived.split_to(length as usize));
        }
        Ok(true)
    }

    /// Empty at the object's end.
    async fn next_part(&mut self) -> Result<Option<Bytes>, StoreError> {
        let limit = self.bucket.request_timeout(&self.bucket.site_of(&self.key), PART_BYTES);
        let mut attempt = 1;
        loop {
            match timeout(limit, self.attempt()).await.map_err(|_| timed_out(&self.key))? {
                Err(StoreError::Transient(_)) if attempt < self.bucket.read_attempts => {
                    sleep(self.bucket.backoff(attempt)).await
                }
                result => return result,
            }
            attempt += 1;
        }
    }

    /// A body that fails, or whose reading is given up, is dropped.
    async fn attempt(&mut self) -> Result<Option<Bytes>, StoreError> {
        if let Some(body) = self.body.take()
            && let Some(part) = self.first_of(body).await?
        {
            return Ok(Some(part));
        }
        let key = &self.key;
        let awaited = &self.awaited;
        let stream = self.bucket.read_through(key, |site| async move { site.store.stream(key, awaited.clone()).await });
        let Some(body) = stream.await? else {
            return Ok(None);
        };
        Ok(Some(self.first_of(body).await?.unwrap_or_default()))
    }

    async fn first_of(&mut self, mut body: Body) -> Result<Option<Bytes>, StoreError> {
        while let Some(part) = body.try_next().await? {
            if !part.is_empty() {
                self.body = Some(body);
                return Ok(Some(part));
            }
        }
        Ok(None)
    }
}

//! Peer keys. Whoever can write one into the bucket is a member; nothing else admits a process to the peer link.

use bytes::Bytes;
use sakia_state::proto::Process;

use super::frame::Kind;
use super::{Bucket, BucketError, PutOutcome, keys};
use crate::proto::MemberBody;

impl Bucket {
    pub async fn publish_member(&self, process: &Process, public_key: &Bytes) -> Result<(), BucketError> {
        let key = keys::member(process.nonce);
        let body = MemberBody { process: Some(process.clone()), public_key: public_key.clone() };
        match self.put_within(&key, &[self.seal(Vec::new(), Kind::Member, &body)], super::START_PUT_TIMEOUT).await? {
            PutOutcome::Ours => Ok(()),
            PutOutcome::Foreign => Err(BucketError::damaged(&key, "it holds another process's key")),
        }
    }

    /// The public key that a process published, if it did.
    pub async fn member_key(&self, nonce: u64) -> Result<Option<Bytes>, BucketError> {
        let body: Option<MemberBody> = self.read_body(&keys::member(nonce), Kind::Member).await?;
        Ok(body.filter(|body| body.process.as_ref().is_some_and(|own| own.nonce == nonce)).map(|body| body.public_key))
    }
}

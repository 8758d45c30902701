//! Storing a flush's bytes as an object of their own, under `wal/`.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sakia_state::ObjectId;
use sakia_state::proto::ObjectName;

use crate::bucket::frame::{Kind, Payload};
use crate::bucket::{PutOutcome, keys};
use crate::member::LocalMember;
use crate::proto::UploadBody;
use crate::replica::Replica;

/// Clients have timed out by now and will send the batches again, so storing them later only makes duplicates.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Uploader {
    pub replica: Arc<Replica>,
    pub member: Arc<LocalMember>,
}

impl Uploader {
    /// Record bytes may travel to the sequencer without leaving this zone, and so need no upload.
    pub(super) fn is_in_sequencers_zone(&self) -> bool {
        let state = self.replica.state();
        let sequencer = state.sequencer().and_then(|sequencer| state.member(sequencer.nonce));
        state.is_sequencer(self.member.nonce())
            || sequencer.is_some_and(|sequencer| sequencer.member.zone == self.member.member().zone)
    }

    /// Gives the object's name and the payload's bytes, or `None` if the upload was given up.
    pub(super) async fn upload(&self, payload: Payload) -> Option<(ObjectName, Bytes)> {
        let bucket = self.replica.bucket();
        let length = payload.bytes.len();
        let name = self.member.new_object_name();
        let key = keys::object(ObjectId::Upload(name));
        let object = bucket.seal(payload, Kind::Upload, &UploadBody { name: Some(name) });
        match bucket.put_within(&key, object.clone(), UPLOAD_TIMEOUT).await {
            Ok(PutOutcome::Ours) => Some((name, object.slice(..length))),
            other => {
                tracing::warn!(key, result = ?other, "gave up an upload; its connections will be closed");
                None
            }
        }
    }
}

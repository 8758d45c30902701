//! Where freshly written record bytes go, so that consumers at the end of a log need no GET.

use bytes::Bytes;
use sakia_state::ObjectId;

/// Is told of record bytes that this process wrote, before their offsets can be seen.
pub trait Tail: Send + Sync + 'static {
    /// No batch lies in two pieces.
    fn written(&self, object: ObjectId, position: u64, pieces: Vec<Bytes>);
}

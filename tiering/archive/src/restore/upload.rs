//! Storing a restore's segments a few at a time, and reading each back while later ones are written.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, TryStreamExt};
use sakia_state::ObjectId;
use sakia_wal::bucket::frame::sha256;
use sakia_wal::bucket::keys;

use super::{put, unsound};
use crate::error::ArchiveError;
use crate::manifest::Digests;
use crate::reader::{Archive, Span};
use crate::verify::Tester;

/// One connection to S3 is slow, so the rate grows with this. One more segment would not fit in 256 MiB.
const UPLOADS_AT_ONCE: usize = 6;
const READ_BACKS_AT_ONCE: usize = 8;

/// Gives the segment, unless it could not be read.
type ReadBack = BoxFuture<'static, Result<Option<ObjectId>, ArchiveError>>;

struct Stored {
    key: String,
    object: Bytes,
    digest: Option<[u8; 32]>,
    read_back: ReadBack,
}

#[derive(Default)]
pub(super) struct Uploaded {
    pub bytes: u64,
    /// Empty unless the copy is to be signed.
    pub digests: Digests,
    /// Every byte of these has been read from the target and found sound.
    pub read_back: BTreeSet<ObjectId>,
}

pub(super) struct Uploader {
    target: Arc<Archive>,
    tester: Arc<Tester>,
    is_signed: bool,
    uploads: FuturesUnordered<BoxFuture<'static, Result<Stored, ArchiveError>>>,
    read_backs: FuturesUnordered<ReadBack>,
    uploaded: Uploaded,
}

impl Uploader {
    pub(super) fn new(target: &Arc<Archive>, is_signed: bool) -> Uploader {
        Uploader {
            target: Arc::clone(target),
            tester: Tester::unwatched(target),
            is_signed,
            uploads: FuturesUnordered::new(),
            read_backs: FuturesUnordered::new(),
            uploaded: Uploaded::default(),
        }
    }

    /// Waits until another segment may be made, and gives memory for it. An allocator may keep a freed buffer resident
    /// and yet not use it again, so that of a stored segment is handed on.
    pub(super) async fn buffer(&mut self) -> Result<Vec<u8>, ArchiveError> {
        let stored = if self.uploads.len() < UPLOADS_AT_ONCE {
            self.uploads.try_next().now_or_never().unwrap_or(Ok(None))?
        } else {
            self.uploads.try_next().await?
        };
        let Some(stored) = stored else { return Ok(Vec::new()) };
        Ok(self.note(stored).await?.try_into_mut().map(Vec::from).unwrap_or_default())
    }

    /// `spans` are the segment's sections.
    pub(super) fn start(&mut self, segment: ObjectId, object: Bytes, spans: Vec<Span>) {
        let target = Arc::clone(&self.target);
        let tester = Arc::clone(&self.tester);
        let is_signed = self.is_signed;
        let size = object.len() as u64;
        let read_back = async move {
            match tester.flaw_of(segment, size, spans).await {
                Ok(None) => Ok(Some(segment)),
                Ok(Some(flaw)) => Err(unsound(format!("{}: {flaw}", keys::object(segment)))),
                // The last verification tries again, which spares the copying that is still to be done.
                Err(_) => Ok(None),
            }
        };
        let upload = async move {
            let key = keys::object(segment);
            let digest = is_signed.then(|| sha256(&object));
            put(target.bucket(), &key, object.clone()).await?;
            Ok(Stored { key, object, digest, read_back: target.spawn(read_back).boxed() })
        };
        self.uploads.push(self.target.spawn(upload).boxed());
    }

    pub(super) async fn finish(mut self) -> Result<Uploaded, ArchiveError> {
        while let Some(stored) = self.uploads.try_next().await? {
            self.note(stored).await?;
        }
        self.wait_for_read_backs(0).await?;
        Ok(self.uploaded)
    }

    async fn note(&mut self, Stored { key, object, digest, read_back }: Stored) -> Result<Bytes, ArchiveError> {
        let size = object.len() as u64;
        self.uploaded.bytes += size;
        self.uploaded.digests.extend(digest.map(|digest| (key, (size, digest))));
        self.read_backs.push(read_back);
        self.wait_for_read_backs(READ_BACKS_AT_ONCE).await?;
        Ok(object)
    }

    async fn wait_for_read_backs(&mut self, left: usize) -> Result<(), ArchiveError> {
        while self.read_backs.len() > left {
            self.uploaded.read_back.extend(self.read_backs.try_next().await?.flatten());
        }
        Ok(())
    }
}

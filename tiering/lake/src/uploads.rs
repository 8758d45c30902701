//! The files that are on their way to the target while the next one is filled.

use std::collections::VecDeque;

use futures::FutureExt;
use futures::future::BoxFuture;
use sakia_archive::{Archive, ArchiveError};

use crate::parquet::FILE_BYTES;

const UPLOADS_MAX: usize = 16;

/// Each with its size, oldest first.
pub(crate) struct Uploads<T>(VecDeque<(usize, BoxFuture<'static, Result<T, ArchiveError>>)>);

impl<T: Send + 'static> Uploads<T> {
    pub(crate) fn new() -> Self {
        Uploads(VecDeque::new())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        let in_flight: usize = self.0.iter().map(|(bytes, _)| bytes).sum();
        self.is_empty() || self.0.len() < UPLOADS_MAX && in_flight + bytes <= FILE_BYTES
    }

    pub(crate) fn start(
        &mut self,
        archive: &Archive,
        bytes: usize,
        upload: impl Future<Output = Result<T, ArchiveError>> + Send + 'static,
    ) {
        self.0.push_back((bytes, archive.spawn(upload).boxed()));
    }

    pub(crate) async fn oldest(&mut self) -> Result<Option<T>, ArchiveError> {
        let Some((_, upload)) = self.0.pop_front() else { return Ok(None) };
        upload.await.map(Some)
    }
}

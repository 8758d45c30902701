//! One export, into either kind of target.

use std::sync::Arc;

use sakia_archive::{Archive, ArchiveError, Progress};
use sakia_store::{Store, StoreError};
use tokio_util::sync::CancellationToken;

use crate::exported::Report;
use crate::files::Files;
use crate::format::{Formats, Output};
use crate::iceberg::Tables;
use crate::request::Request;
use crate::source::Source;
use crate::status::Status;
use crate::target::{Target, in_target};

pub struct Export {
    source: Source,
    formats: Formats,
    sink: Sink,
}

enum Sink {
    Files(Files),
    Tables(Tables),
}

impl Export {
    /// Finds how far the target has come. It is opened only once the topics are known to exist.
    pub async fn open(
        archive: Archive,
        target: impl Future<Output = Result<Arc<dyn Store>, StoreError>>,
        request: &Request,
        status: Arc<Status>,
        progress: &dyn Progress,
    ) -> Result<Export, ArchiveError> {
        progress.begin("reading the journal", 0);
        let mut source = Source::open(archive, request, status, progress).await?;
        progress.begin("reading the target", 0);
        let target = target.await.map_err(in_target)?;
        let target = Arc::new(Target::open(target, &**source.archive.host(), request).await?);
        for exported in &source.topics {
            target.claim(source.archive.cluster_id(), exported.topic(&source.state())?).await?;
        }
        let formats = target.formats;
        let sink = match formats.output {
            Output::Parquet => Sink::Files(Files::open(target, &mut source, progress).await?),
            Output::Iceberg => Sink::Tables(Tables::open(target, &mut source, request).await?),
        };
        source.publish();
        Ok(Export { source, formats, sink })
    }

    /// Exports all that was committed before the call or at the cut, unless it is stopped. After an error it may be
    /// called again.
    pub async fn catch_up(&mut self, progress: &dyn Progress, stop: &CancellationToken) -> Result<(), ArchiveError> {
        let result = match &mut self.sink {
            Sink::Files(files) => files.catch_up(&mut self.source, progress, stop).await,
            Sink::Tables(tables) => tables.catch_up(&mut self.source, progress, stop).await,
        };
        self.source.publish();
        result
    }

    pub fn cluster_id(&self) -> u128 {
        self.source.archive.cluster_id()
    }

    pub fn formats(&self) -> Formats {
        self.formats
    }

    pub fn topics(&self) -> impl Iterator<Item = &Report> {
        self.source.topics.iter().map(|exported| &exported.report)
    }
}

//! The flags that say where a restore, a fork or an export writes.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use clap::Args;
use sakia_store::{Location, MemoryStore, OpenOptions, Store};

use crate::settings::values;
use crate::wal::overlap;

/// The store to write.
#[derive(Debug, Args)]
#[command(next_help_heading = "Target")]
pub(super) struct Target {
    /// Where to write: a directory or s3://bucket/prefix
    #[arg(long, value_name = "STORE")]
    pub into: Location,

    /// An AWS profile with the target's endpoint_url, region and credentials [default: those of the source]
    #[arg(long, value_name = "NAME")]
    into_profile: Option<String>,

    /// The id, ARN or alias of a KMS key with which S3 encrypts what is written
    #[arg(long, value_name = "KEY", value_parser = values::word)]
    into_sse_kms_key: Option<String>,
}

impl Target {
    pub(super) fn options(&self) -> OpenOptions {
        OpenOptions {
            sse_kms_key: self.into_sse_kms_key.clone(),
            profile: self.into_profile.clone(),
            may_lag: true,
            ..OpenOptions::default()
        }
    }

    /// Opens the target without making it.
    pub(super) async fn peek(&self) -> anyhow::Result<Arc<dyn Store>> {
        match &self.into {
            Location::Directory(path) if !path.try_exists()? => Ok(Arc::new(MemoryStore::default())),
            Location::Directory(path) if !path.is_dir() => Err(anyhow!("--into {} is not a directory", path.display())),
            into => Ok(sakia_store::open(into, &OpenOptions { read_only: true, ..self.options() }).await?),
        }
    }

    /// The source is only read, and nothing but the target's own files may lie in the target.
    pub(super) fn check(&self, source: &Location) -> anyhow::Result<()> {
        let is_s3 = matches!(self.into, Location::S3 { .. });
        ensure!(is_s3 || self.into_sse_kms_key.is_none(), "--into-sse-kms-key needs an s3:// target");
        ensure!(is_s3 || self.into_profile.is_none(), "--into-profile needs an s3:// target");
        ensure!(
            self.into != Location::Memory,
            "memory:// keeps nothing; give --into a directory or s3://bucket/prefix"
        );
        ensure!(
            !overlap(source, &self.into, self.into_profile.is_some()),
            "the target and the store overlap; give --into a folder of its own, beside the store"
        );
        Ok(())
    }
}

//! The commands that work on the bucket alone, and what they share: their stores and exit codes.

mod detach;
pub mod export;
pub mod fork;
pub mod pin;
pub mod restore;
mod selection;
mod target;
pub mod verify;

use std::sync::Arc;

use clap::{Arg, Args};
use sakia_archive::{Archive, ArchiveError, Available};
use sakia_store::{Location, OpenOptions, Store};
use sakia_wal::bucket::BucketError;

pub(super) use self::selection::time;
use self::target::Target;
use super::progress::Bar;
use crate::exit::Exit;
use crate::host::ThisHost;
use crate::{logging, output};

use crate::settings::{Flags, Settings};
use crate::wal::Access;

pub(super) const DAMAGE: u8 = 1;
pub(super) const COULD_NOT_TELL: u8 = 2;

/// The store to read.
#[derive(Debug, Args)]
struct Source {
    // It comes first, as it gives each argument before it a variable.
    #[command(flatten, next_help_heading = SOURCE)]
    flags: Flags,
}

const SOURCE: &str = "Source";

/// They accept every setting, so that they can share a broker's file, but show only those that they use.
pub fn hide_unused(arg: Arg) -> Arg {
    let is_unused = arg.get_help_heading() == Some(SOURCE)
        && !matches!(arg.get_long(), Some("config" | "store" | "wal-store" | "wal-profile"));
    if is_unused { arg.hide(true) } else { arg }
}

impl Source {
    /// Starts the log, and gives the store's address and the way to its WAL.
    fn start(&self) -> anyhow::Result<(Location, Access)> {
        let settings = self.start_with_settings()?;
        let wal = settings.wal_access_to_read();
        Ok((settings.store, wal))
    }

    /// Starts the log, for a command that needs more of the settings.
    fn start_with_settings(&self) -> anyhow::Result<Settings> {
        let settings = self.flags.resolve()?;
        logging::start(settings.log_format, settings.log_level)?;
        Ok(settings)
    }
}

async fn open_to_read(location: &Location) -> Result<Arc<dyn Store>, ArchiveError> {
    Ok(sakia_store::open(location, &OpenOptions { read_only: true, ..OpenOptions::default() }).await?)
}

pub(super) async fn open_archive(location: &Location, wal: &Access) -> Result<Archive, ArchiveError> {
    let archive = Archive::open(open_to_read(location).await?, Arc::new(ThisHost)).await?;
    archive.bucket().find_wal(wal).await?;
    Ok(archive)
}

/// Adds to a moment that is outside the history which moments are inside.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let Some(ArchiveError::OutsideHistory(Available { first, last })) = error.downcast_ref() else { return error };
    anyhow::anyhow!(
        "{error:#}, which reaches from {} (entry {}) until now; the last entry is {}, of {}",
        output::time(first.1),
        first.0,
        last.0,
        output::time(last.1)
    )
}

/// Gives a failure its exit code: 1 if the store is damaged, and 2 for anything else.
fn with_exit_code(error: anyhow::Error) -> anyhow::Error {
    let bucket = match error.downcast_ref::<ArchiveError>() {
        Some(ArchiveError::Bucket(error)) => Some(error),
        _ => error.downcast_ref::<BucketError>(),
    };
    let code = if matches!(bucket, Some(BucketError::Damaged { .. } | BucketError::WalMissing { .. })) {
        DAMAGE
    } else {
        COULD_NOT_TELL
    };
    Exit { code, error: Some(error) }.into()
}

//! `sakia inspect`: shows a cluster, one of its objects or a record's stamp from the bucket alone, and changes nothing.
//!
//! `sakia-archive` gathers the facts. [`summary`] and [`object`] make a [`Report`] of them, which
//! [`tree`](super::tree) writes as text or JSON.

mod message;
mod object;
mod stamp;
mod summary;

use std::sync::Arc;

use anyhow::{Context, bail};
use clap::{Arg, Args};
use sakia_archive::{RecordName, inspect};
use sakia_store::Location;

use super::archive::open_archive;
use super::stored;
use super::tree::{Fields, print};
use crate::logging;
use crate::settings::Flags;

/// Show what each tier holds by topic, decode one object, or find when a record became visible; needs no broker
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia inspect --store s3://logs/prod
  sakia inspect --store s3://logs/prod floors/00000000000000000001 --json
  sakia inspect --store s3://logs/prod --offset orders:0:41")]
pub struct Inspect {
    // It comes first, as it gives each argument before it a variable.
    #[command(flatten)]
    flags: Flags,

    /// The object to decode, named from the store's root
    key: Option<String>,

    /// Show the entry and the time at which this record became visible
    #[arg(long, value_name = "TOPIC:PARTITION:N", conflicts_with = "key")]
    offset: Option<RecordName>,

    /// Print JSON, with sizes in bytes and times in milliseconds
    #[arg(long)]
    json: bool,
}

/// It accepts every setting, so that it can share a broker's file and flags, but shows only those that it uses.
pub fn hide_unused(arg: Arg) -> Arg {
    let is_used =
        matches!(arg.get_long(), None | Some("config" | "store" | "wal-store" | "wal-profile" | "offset" | "json"));
    arg.hide(!is_used)
}

/// All that could be read, and a sentence for each thing that is wrong.
struct Report {
    fields: Fields,
    damage: Vec<String>,
}

impl Inspect {
    pub async fn run(self) -> anyhow::Result<()> {
        let settings = self.flags.resolve()?;
        logging::start(settings.log_format, settings.log_level)?;
        let location = &settings.store;
        let wal = settings.wal_access_to_read();
        let failed = || format!("cannot inspect {location}");
        if let Some(name) = &self.offset {
            let archive = Arc::new(open_archive(location, &wal).await.with_context(failed)?);
            let found = archive.stamp(&name.topic, name.partition, name.offset).await.with_context(failed)?;
            return print(stamp::report(name, found), self.json);
        }
        let report = async {
            match &self.key {
                Some(key) => {
                    stored::check_exists(location)?;
                    let key = within(location, key);
                    let store = sakia_store::open(location, &wal.options).await?;
                    anyhow::Ok(object::report(key, inspect::object::read(store, &wal, key).await?))
                }
                None => {
                    let journal = stored::open(location, &wal).await?;
                    Ok(summary::report(journal.bucket().cluster_id(), inspect::summary::read(&journal).await?))
                }
            }
        };
        let Report { mut fields, damage } = report.await.with_context(failed)?;
        fields.push(("damage".into(), damage.iter().map(String::as_str).collect()));
        print(fields, self.json)?;
        match damage.as_slice() {
            [] => Ok(()),
            [only] => bail!("{only}; {REMEDY}"),
            [first, rest @ ..] => bail!("{first} (and {} more); {REMEDY}", rest.len()),
        }
    }
}

const REMEDY: &str = "put it back from a backup or from an older version of the object";

/// A key may be pasted from a listing, which gives it with the store's address or prefix.
fn within<'key>(location: &Location, key: &'key str) -> &'key str {
    let below = |root: &str| key.strip_prefix(root.trim_end_matches('/'))?.strip_prefix('/');
    let prefix = if let Location::S3 { prefix, .. } = location { prefix } else { "" };
    let readings = [Some(key), below(&location.to_string()), below(prefix)];
    readings.into_iter().flatten().find(|key| sakia_wal::bucket::keys::Key::parse(key).is_some()).unwrap_or(key)
}

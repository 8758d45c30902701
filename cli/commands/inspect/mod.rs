//! `sakia inspect`: shows a cluster, or one of its objects, from the bucket alone. It stores and deletes no object.
//!
//! [`summary`] and [`object`] each gather a [`Report`], which [`tree`] writes as text or JSON.

mod message;
mod object;
mod summary;
mod tree;

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::{Arg, Args};
use sakia_wal::bucket::Bucket;
use sakia_wal::journal::{Journal, View};
use sakia_wal::store::{self, Location, OpenOptions, Store};

pub(super) use self::tree::{Fields, Node, fields, print};
use crate::logging;
use crate::settings::Flags;

/// Show what each tier holds by topic, or decode one object; needs no broker
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  sakia inspect --store s3://logs/prod
  sakia inspect --store s3://logs/prod floors/00000000000000000001 --json")]
pub struct Inspect {
    // It comes first, as it gives each argument before it a variable.
    #[command(flatten)]
    flags: Flags,

    /// The object to decode, named from the store's root
    key: Option<String>,

    /// Print JSON, with sizes in bytes and times in milliseconds
    #[arg(long)]
    json: bool,
}

/// It accepts every setting, so that it can share a broker's file and flags, but shows only those that it uses.
pub fn hide_unused(arg: Arg) -> Arg {
    let is_used = matches!(arg.get_long(), None | Some("config" | "store" | "json"));
    arg.hide(!is_used)
}

/// All that could be read, and a sentence for each thing that is wrong.
#[derive(Default)]
struct Report {
    fields: Fields,
    damage: Vec<String>,
}

impl Inspect {
    pub async fn run(self) -> anyhow::Result<()> {
        let settings = self.flags.resolve()?;
        logging::start(settings.log_format, settings.log_level)?;
        let location = &settings.store;
        let report = async {
            let store = open(location, &OpenOptions { read_only: true, ..OpenOptions::default() }).await?;
            match &self.key {
                Some(key) => object::read(store, within(location, key)).await,
                None => summary::read(store).await,
            }
        };
        let Report { mut fields, damage } = report.await.with_context(|| format!("cannot inspect {location}"))?;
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

/// Opens a store that must exist already.
pub(super) async fn open(location: &Location, options: &OpenOptions) -> anyhow::Result<Arc<dyn Store>> {
    // Opening a directory would make it, and leave a staging folder in it.
    if let Location::Directory(root) = location {
        let holds = |name| root.join(name).try_exists();
        ensure!(holds("cluster")? || holds("journal")?, NO_CLUSTER);
    }
    Ok(store::open(location, options).await?)
}

pub(super) const NO_CLUSTER: &str = "it holds no cluster; name the store with --store, as the brokers do";

/// The cluster at the end of its journal.
pub(super) async fn replay(store: Arc<dyn Store>) -> anyhow::Result<(Journal, View)> {
    let journal = Journal::new(Arc::new(Bucket::open(store).await?.context(NO_CLUSTER)?));
    let view = journal.catch_up_cold(journal.newest_checkpoint().await?).await?;
    Ok((journal, view))
}

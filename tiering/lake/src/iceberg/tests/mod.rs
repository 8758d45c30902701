//! Tables from the buckets of real nodes, in virtual time.

mod faulty;
mod races;
mod upkeep;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use sakia_archive::{Archive, ArchiveError};
use sakia_store::Store;
use sakia_tiering::testing::World;

use self::faulty::Process;
use super::metadata::Snapshot;
use super::table::Table;
use crate::columns::{Layout, Rows};
use crate::parquet::RowGroups;
use crate::target::Target;
use crate::{Export, Output, Request};

fn request(topics: &[&str], keep_snapshots: Option<u32>) -> Request {
    let topics = topics.iter().map(|name| (*name).into()).collect();
    Request { topics, output: Some(Output::Iceberg), keep_snapshots, location: "s3://lake".into(), ..<_>::default() }
}

async fn open(world: &Arc<World>, process: &Process, request: &Request) -> Result<Export, ArchiveError> {
    let archive = Archive::open(world.remote_store(), Arc::new(process.clone())).await?;
    let target = async { Ok(Arc::new(process.clone()) as _) };
    Export::open(archive, target, request, Arc::default(), process).await
}

/// The newest version, read with no fault and in no time.
async fn table(process: &Process, topic: &str) -> Table {
    let request = request(&[], None);
    let target = Arc::new(Target::open(process.target.clone(), process, &request).await.unwrap());
    let mut table = Table::new(&target, topic, &request, process);
    table.load().await.unwrap();
    table
}

async fn files(table: &Table, snapshot: &Snapshot) -> Vec<String> {
    let mut files = Vec::new();
    for manifest in table.manifests(snapshot).await.unwrap() {
        files.extend(table.entries(&manifest).await.unwrap().map(|entry| entry.data_file.file_path));
    }
    files
}

/// Sorted, with any duplicates.
async fn values(table: &Table, snapshot: &Snapshot) -> Vec<String> {
    let mut rows = Rows::new(Arc::new(Layout::new(table.target.formats, &table.columns)));
    for file in files(table, snapshot).await {
        let groups = RowGroups::open(table.read(&file).await.unwrap()).unwrap();
        (0..groups.count()).for_each(|group| _ = groups.read(group, &mut rows).unwrap());
    }
    let mut bytes = &rows.leaves[4].bytes[..];
    let cells = rows.leaves[4].lengths.iter().map(|length| bytes.split_off(..*length as usize).unwrap());
    let mut values: Vec<_> = cells.map(|cell| String::from_utf8(cell.into()).unwrap()).collect();
    values.sort();
    values
}

async fn keys(store: &dyn Store) -> BTreeSet<String> {
    store.list("").map_ok(|listed| listed.key).try_collect().await.unwrap()
}

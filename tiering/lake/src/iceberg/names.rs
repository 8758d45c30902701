//! The names of a table's files. Each says which commit it was written for, and that is all that a sweep needs.

use crate::target::folder_of;

const VERSION_SUFFIX: &str = ".metadata.json";
const SMALL: &str = "-small";

/// One try at creating a version. A file is in no table but by the commit of its attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Attempt {
    /// Also the sequence number of its snapshot.
    pub version: i64,
    pub snapshot_id: i64,
}

/// A manifest list, a manifest or a data file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub attempt: Attempt,
    /// The manifest list has 0.
    pub number: u32,
    /// For a data file that may be merged, the last id of its columns. A manifest that lists such a file has 0.
    pub small: Option<i32>,
}

#[derive(Debug, Clone)]
pub(super) struct Folder {
    /// The target's URI.
    root: String,
    pub key: String,
}

impl Name {
    /// From a key or a URI.
    pub(super) fn parse(path: &str) -> Option<Name> {
        let (stem, _) = path.rsplit('/').next()?.split_once('.')?;
        let (numbers, small) = stem.split_once(SMALL).map_or((stem, None), |(it, small)| (it, small.parse().ok()));
        let (version, rest) = numbers.split_once('-')?;
        let (snapshot_id, number) = rest.split_once('-')?;
        let attempt = Attempt { version: version.parse().ok()?, snapshot_id: snapshot_id.parse().ok()? };
        let name = Name { attempt, number: number.parse().ok()?, small };
        (name.stem() == stem).then_some(name)
    }

    fn stem(self) -> String {
        let Name { attempt: Attempt { version, snapshot_id }, number, small } = self;
        let small = small.map(|it| format!("{SMALL}{it}")).unwrap_or_default();
        format!("{version:010}-{snapshot_id}-{number}{small}")
    }
}

pub(super) fn small(path: &str) -> Option<i32> {
    Name::parse(path)?.small
}

impl Folder {
    pub(super) fn new(root: &str, topic: &str) -> Folder {
        Folder { root: root.into(), key: folder_of(topic) }
    }

    pub(super) fn uri(&self, key: &str) -> String {
        format!("{}/{key}", self.root)
    }

    /// The inverse of [`Folder::uri`].
    pub(super) fn key_of<'uri>(&self, uri: &'uri str) -> &'uri str {
        uri.strip_prefix(&self.root).unwrap_or(uri).trim_start_matches('/')
    }

    pub(super) fn data(&self, name: Name) -> String {
        format!("{}/data/{}.parquet", self.key, name.stem())
    }

    pub(super) fn manifest(&self, name: Name) -> String {
        format!("{}/metadata/{}.avro", self.key, name.stem())
    }

    /// How the keys of the versions begin.
    pub(super) fn versions(&self) -> String {
        format!("{}/metadata/v", self.key)
    }

    pub(super) fn version(&self, version: i64) -> String {
        format!("{}{version}{VERSION_SUFFIX}", self.versions())
    }

    pub(super) fn version_of(&self, key: &str) -> Option<i64> {
        key.strip_prefix(&self.versions())?.strip_suffix(VERSION_SUFFIX)?.parse().ok()
    }
}

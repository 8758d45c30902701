//! A table's JSON: its schemas, snapshots and tags, and when they expire. A stored format. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use sakia_schema::Type;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::manifest::{PARTITION_FIELD_ID, partition_name};
use crate::columns::{Column, Layout, TIMESTAMP_ID, type_name};
use crate::format::Period;

pub(super) const KEEP_PROPERTY: &str = "history.expire.min-snapshots-to-keep";
pub(super) const APPEND: &str = "append";
const KEEP_DEFAULT: usize = 100;
const MAIN: &str = "main";
/// The branch of a round that is not complete. No cut can have this name.
const UNFINISHED: &str = "sakia/unfinished";
/// Of one cut's name. A tag keeps files that merges have replaced.
const EPOCHS_TAGGED_MAX: usize = 32;

pub(super) type Properties = BTreeMap<String, String>;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    format_version: u32,
    table_uuid: String,
    pub location: String,
    /// Each version adds one snapshot, so this is the version too. 0 before the first.
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    last_column_id: i32,
    pub schemas: Vec<Value>,
    pub current_schema_id: usize,
    pub partition_specs: [Value; 1],
    default_spec_id: i32,
    last_partition_id: i32,
    sort_orders: Value,
    default_sort_order_id: i32,
    pub properties: Properties,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_snapshot_id: Option<i64>,
    pub refs: BTreeMap<String, Reference>,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    snapshot_log: Vec<Logged>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    pub summary: Properties,
    pub schema_id: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Reference {
    snapshot_id: i64,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Logged {
    snapshot_id: i64,
    timestamp_ms: i64,
}

/// One whose text is JSON. The default if it is absent.
pub(super) fn property<T: DeserializeOwned + Default>(properties: &Properties, name: &str) -> Option<T> {
    properties.get(name).map_or(Some(T::default()), |text| serde_json::from_str(text).ok())
}

impl Metadata {
    pub(super) fn new(uuid: u128, location: String, period: Period) -> Metadata {
        let field = json!({
            "source-id": TIMESTAMP_ID,
            "field-id": PARTITION_FIELD_ID,
            "name": partition_name(period),
            "transform": period.name(),
        });
        Metadata {
            format_version: 2,
            table_uuid: uuid::Builder::from_random_bytes(uuid.to_be_bytes()).into_uuid().to_string(),
            location,
            last_sequence_number: 0,
            last_updated_ms: 0,
            last_column_id: 0,
            schemas: Vec::new(),
            current_schema_id: 0,
            partition_specs: [json!({"spec-id": 0, "fields": [field]})],
            default_spec_id: 0,
            last_partition_id: PARTITION_FIELD_ID,
            sort_orders: json!([{"order-id": 0, "fields": []}]),
            default_sort_order_id: 0,
            properties: [(KEEP_PROPERTY.into(), KEEP_DEFAULT.to_string())].into(),
            current_snapshot_id: None,
            refs: BTreeMap::new(),
            snapshots: Vec::new(),
            snapshot_log: Vec::new(),
        }
    }

    /// What the next snapshot builds on. It is the current one, unless a round is unfinished.
    pub(super) fn head(&self) -> Option<&Snapshot> {
        self.snapshots.last()
    }

    pub(super) fn current(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    /// The oldest that has been current. All later ones are kept, and of the earlier ones those with a tag.
    pub(super) fn oldest(&self) -> Option<&Snapshot> {
        self.snapshot(self.snapshot_log.first()?.snapshot_id)
    }

    pub(super) fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|snapshot| snapshot.snapshot_id == id)
    }

    pub(super) fn set_schema(&mut self, layout: &Layout) {
        let fields = fields_of(&layout.columns);
        if self.schemas.last().is_none_or(|current| current["fields"] != fields) {
            self.current_schema_id = self.schemas.len();
            self.schemas.push(json!({"type": "struct", "schema-id": self.current_schema_id, "fields": fields}));
            self.last_column_id = layout.last_id;
        }
    }

    /// Only a whole round's snapshot becomes the current one. `cut` is `NAME@EPOCH`.
    pub(super) fn add(&mut self, snapshot: Snapshot, is_whole: bool, cut: Option<&str>) {
        let Snapshot { snapshot_id, timestamp_ms, .. } = snapshot;
        let reference = |kind: &str| Reference { snapshot_id, kind: kind.into() };
        self.last_sequence_number = snapshot.sequence_number;
        self.last_updated_ms = timestamp_ms;
        self.snapshots.push(snapshot);
        self.refs.remove(UNFINISHED);
        self.refs.insert(if is_whole { MAIN } else { UNFINISHED }.into(), reference("branch"));
        if let Some((cut, (name, _))) = cut.and_then(|cut| Some((cut, cut.split_once('@')?))) {
            self.refs.extend([cut, name].into_iter().filter(|it| *it != MAIN).map(|it| (it.into(), reference("tag"))));
            let epoch = |tag: &String| tag.strip_prefix(name)?.strip_prefix('@')?.parse::<u64>().ok();
            let mut epochs: Vec<_> = self.refs.keys().filter_map(epoch).collect();
            epochs.sort_unstable();
            for epoch in epochs.iter().rev().skip(EPOCHS_TAGGED_MAX) {
                self.refs.remove(&format!("{name}@{epoch}"));
            }
        }
        if is_whole {
            self.current_snapshot_id = Some(snapshot_id);
            self.snapshot_log.push(Logged { snapshot_id, timestamp_ms });
            self.expire();
        }
    }

    /// Counts rounds and not time, so that no clock can take a snapshot from its readers (R14).
    fn expire(&mut self) {
        let keep = self.properties.get(KEEP_PROPERTY).and_then(|it| it.parse().ok()).unwrap_or(KEEP_DEFAULT);
        let is_append = |it: &&Snapshot| it.summary.get("operation").is_some_and(|it| it == APPEND);
        let appends: BTreeSet<_> = self.snapshots.iter().filter(is_append).map(|it| it.snapshot_id).collect();
        let rounds = self.snapshot_log.iter().enumerate().filter(|(_, it)| appends.contains(&it.snapshot_id));
        let first = rounds.rev().take(keep.max(2)).last().map_or(0, |(at, _)| at);
        self.snapshot_log.drain(..first);
        let oldest = self.oldest().map_or(0, |it| it.sequence_number);
        let has_tag = |id| self.refs.values().any(|it| it.snapshot_id == id);
        self.snapshots.retain(|it| it.sequence_number >= oldest || has_tag(it.snapshot_id));
    }
}

fn fields_of(columns: &[Column]) -> Value {
    let field = |it: &Column| json!({"id": it.id, "name": it.name, "required": it.is_required, "type": type_of(it)});
    columns.iter().map(field).collect()
}

fn type_of(column: &Column) -> Value {
    match (column.kind, &column.children[..]) {
        (Type::Struct, members) => json!({"type": "struct", "fields": fields_of(members)}),
        (Type::List, [it]) => {
            json!({"type": "list", "element-id": it.id, "element-required": it.is_required, "element": type_of(it)})
        }
        (Type::Map, [key, value]) => json!({
            "type": "map",
            "key-id": key.id,
            "key": type_of(key),
            "value-id": value.id,
            "value-required": value.is_required,
            "value": type_of(value),
        }),
        // Spark refuses a whole table that has a column of the type `time`.
        (Type::Time, _) => type_name(Type::Long).into(),
        (kind, _) => type_name(kind).into(),
    }
}

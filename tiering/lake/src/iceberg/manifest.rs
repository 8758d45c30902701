//! The records of manifests and manifest lists, with the field ids of Iceberg's specification. A stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::avro::{bytes_of, text_of};
use super::names::{Attempt, small};
use crate::format::Period;
use crate::parquet::{Finished, Summary};

pub(super) const EXISTING: i32 = 0;
pub(super) const ADDED: i32 = 1;
pub(super) const DELETED: i32 = 2;
pub(super) const PARTITION_FIELD_ID: i32 = 1000;
/// The `content` of what holds rows, and does not delete them.
const DATA: i32 = 0;

/// A day or an hour. Records with no timestamp have none.
pub(super) type Partition = Option<i32>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub status: i32,
    pub snapshot_id: i64,
    pub sequence_number: i64,
    pub file_sequence_number: i64,
    pub data_file: DataFile,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct DataFile {
    content: i32,
    pub file_path: String,
    file_format: String,
    partition: BTreeMap<String, Partition>,
    pub record_count: u64,
    pub file_size_in_bytes: u64,
    value_counts: Vec<ByColumn<u64>>,
    null_value_counts: Vec<ByColumn<u64>>,
    nan_value_counts: Vec<ByColumn<u64>>,
    lower_bounds: Vec<ByColumn<String>>,
    upper_bounds: Vec<ByColumn<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct ByColumn<T> {
    key: i32,
    value: T,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub manifest_path: String,
    manifest_length: usize,
    partition_spec_id: i32,
    content: i32,
    sequence_number: i64,
    min_sequence_number: i64,
    added_snapshot_id: i64,
    added_files_count: u64,
    existing_files_count: u64,
    deleted_files_count: u64,
    added_rows_count: u64,
    existing_rows_count: u64,
    deleted_rows_count: u64,
    partitions: [Range; 1],
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Range {
    contains_null: bool,
    lower_bound: Option<String>,
    upper_bound: Option<String>,
}

pub(super) fn partition_name(period: Period) -> String {
    format!("timestamp_{}", period.name())
}

impl Entry {
    pub(super) fn added(
        attempt: Attempt,
        uri: String,
        at: (Period, Partition),
        records: u64,
        file: &Finished,
    ) -> Entry {
        fn by_column<T>(file: &Finished, value: impl Fn(&Summary) -> Option<T>) -> Vec<ByColumn<T>> {
            file.columns.iter().filter_map(|it| Some(ByColumn { key: it.id, value: value(it)? })).collect()
        }
        let data_file = DataFile {
            content: DATA,
            file_path: uri,
            file_format: "PARQUET".into(),
            partition: [(partition_name(at.0), at.1)].into(),
            record_count: records,
            file_size_in_bytes: file.bytes.len() as u64,
            value_counts: by_column(file, |_| Some(records)),
            null_value_counts: by_column(file, |it| it.nulls),
            nan_value_counts: by_column(file, |it| it.nans),
            lower_bounds: by_column(file, |it| it.lower.as_deref().map(text_of)),
            upper_bounds: by_column(file, |it| it.upper.as_deref().map(text_of)),
        };
        let Attempt { version, snapshot_id } = attempt;
        Entry { status: ADDED, snapshot_id, sequence_number: version, file_sequence_number: version, data_file }
    }

    pub(super) fn delete(&mut self, attempt: Attempt) {
        self.status = DELETED;
        self.snapshot_id = attempt.snapshot_id;
    }

    /// As [`super::names::Name::small`].
    pub(super) fn small(&self) -> Option<i32> {
        small(&self.data_file.file_path)
    }

    pub(super) fn partition(&self) -> Partition {
        self.data_file.partition.values().next().copied().flatten()
    }
}

/// How many files have a status, and their rows and bytes.
pub(super) fn tally(entries: &[Entry], status: i32) -> [u64; 3] {
    let files = || entries.iter().filter(|entry| entry.status == status).map(|entry| &entry.data_file);
    [files().count() as u64, files().map(|it| it.record_count).sum(), files().map(|it| it.file_size_in_bytes).sum()]
}

impl Manifest {
    pub(super) fn of(attempt: Attempt, uri: String, length: usize, entries: &[Entry]) -> Manifest {
        let [added, existing, deleted] = [ADDED, EXISTING, DELETED].map(|status| tally(entries, status));
        let live = entries.iter().filter(|entry| entry.status != DELETED);
        let periods = || entries.iter().filter_map(Entry::partition);
        let [lower_bound, upper_bound] =
            [periods().min(), periods().max()].map(|bound| bound.map(|it| text_of(&it.to_le_bytes())));
        let contains_null = entries.iter().any(|entry| entry.partition().is_none());
        Manifest {
            manifest_path: uri,
            manifest_length: length,
            partition_spec_id: 0,
            content: DATA,
            sequence_number: attempt.version,
            min_sequence_number: live.map(|entry| entry.sequence_number).min().unwrap_or(attempt.version),
            added_snapshot_id: attempt.snapshot_id,
            added_files_count: added[0],
            existing_files_count: existing[0],
            deleted_files_count: deleted[0],
            added_rows_count: added[1],
            existing_rows_count: existing[1],
            deleted_rows_count: deleted[1],
            partitions: [Range { contains_null, lower_bound, upper_bound }],
        }
    }

    pub(super) fn files(&self) -> u64 {
        self.added_files_count + self.existing_files_count
    }

    pub(super) fn records(&self) -> u64 {
        self.added_rows_count + self.existing_rows_count
    }

    pub(super) fn may_hold_small(&self, partitions: &BTreeSet<Partition>) -> bool {
        let [Range { contains_null, lower_bound, upper_bound }] = &self.partitions;
        let period = |bound: &Option<String>| Some(i32::from_le_bytes(bytes_of(bound.as_ref()?).try_into().ok()?));
        let first = period(lower_bound).and_then(|lower| partitions.range(Some(lower)..).next());
        let has_period = first.is_some_and(|first| *first <= period(upper_bound));
        small(&self.manifest_path).is_some() && (has_period || *contains_null && partitions.contains(&None))
    }
}

fn record<const N: usize>(name: &str, fields: [Value; N]) -> Value {
    json!({"type": "record", "name": name, "fields": fields.as_slice()})
}

fn required(id: i32, name: &str, kind: impl Serialize) -> Value {
    json!({"field-id": id, "name": name, "type": kind})
}

fn optional(id: i32, name: &str, kind: impl Serialize) -> Value {
    json!({"field-id": id, "name": name, "type": ["null", kind], "default": null})
}

pub(super) fn entry_schema(period: Period) -> Value {
    let by_column = |id, name, key_id: i32, kind| {
        let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", kind)];
        let items = record(&format!("k{key_id}_v{}", key_id + 1), pair);
        optional(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
    };
    let kind = if period == Period::Day { json!({"type": "int", "logicalType": "date"}) } else { json!("int") };
    let data_file = [
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", [optional(PARTITION_FIELD_ID, &partition_name(period), kind)])),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(137, "nan_value_counts", 138, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
    ];
    let entry = [
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", data_file)),
    ];
    record("manifest_entry", entry)
}

pub(super) fn list_schema() -> Value {
    let range = [
        required(509, "contains_null", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let manifest = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", json!({"type": "array", "element-id": 508, "items": record("r508", range)})),
    ];
    record("manifest_file", manifest)
}

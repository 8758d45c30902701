//! Schema validation: what a record's frame says, and what becomes of its batch.

/// A key or a value. A null one has length 0.
#[derive(Debug, Clone, Copy)]
pub struct FrameFacts {
    pub length: usize,
    /// Its first byte, and the four after it. Bytes beyond its length may be anything.
    pub magic: u8,
    pub id: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SchemaFrame {
    /// Null and empty need no frame.
    Empty,
    Id(i32),
    Missing,
}

/// Reads the schema's id in Confluent's frame: a zero byte, and a positive 32-bit id.
pub fn schema_frame_id(facts: FrameFacts) -> SchemaFrame {
    let id = facts.id as i32;
    if facts.length == 0 {
        SchemaFrame::Empty
    } else if facts.length >= 5 && facts.magic == 0 && id > 0 {
        SchemaFrame::Id(id)
    } else {
        SchemaFrame::Missing
    }
}

/// How far the check of a batch came. A record that neither passed nor failed could not be judged.
#[derive(Debug, Clone, Copy)]
pub struct SchemaBatchFacts {
    pub records: u32,
    pub passed: u32,
    pub failed: u32,
    /// `schema.validation.mode` is `warn`.
    pub only_warns: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SchemaAdmission {
    Store,
    /// Stored, but counted and logged.
    Warn,
    Refuse,
    Retry,
}

/// Decides whether a batch is stored. One bad record refuses it, and one that was not judged never passes in silence.
pub fn schema_batch_admission(facts: SchemaBatchFacts) -> SchemaAdmission {
    if facts.failed == 0 && facts.passed == facts.records {
        SchemaAdmission::Store
    } else if facts.only_warns {
        SchemaAdmission::Warn
    } else if facts.failed > 0 {
        SchemaAdmission::Refuse
    } else {
        SchemaAdmission::Retry
    }
}

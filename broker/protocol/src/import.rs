//! The API by which `sakia import` speaks to a broker.

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Action {
    Status = 0,
    Start = 1,
    Stop = 2,
    /// One attempt, after which the reply may say what it waits for.
    Promote = 3,
    /// Everything but the batches.
    Check = 4,
    /// The batches of one topic, for a few seconds from `position` on.
    CheckBatches = 5,
}

/// How a promotion that waits is getting on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Prospect {
    Blocked = 0,
    CatchingUp = 1,
    /// Nothing is in its way, if the source stays as it is for a moment longer.
    Settling = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ImportRequest {
    #[prost(enumeration = "Action", tag = "1")]
    pub action: i32,
    /// With neither topics nor patterns, all are meant.
    #[prost(string, repeated, tag = "2")]
    pub topics: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub patterns: Vec<String>,
    #[prost(uint64, optional, tag = "4")]
    pub bytes_per_second: Option<u64>,
    #[prost(bool, optional, tag = "5")]
    pub without_acls: Option<bool>,
    #[prost(bool, optional, tag = "6")]
    pub without_quotas: Option<bool>,
    #[prost(bool, tag = "7")]
    pub force: bool,
    /// A forced promotion waits for nothing any more.
    #[prost(bool, tag = "8")]
    pub at_once: bool,
    #[prost(message, optional, tag = "9")]
    pub position: Option<Position>,
    #[prost(bool, optional, tag = "10")]
    pub skip_expired: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Position {
    #[prost(int32, tag = "1")]
    pub partition: i32,
    #[prost(int64, tag = "2")]
    pub offset: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ImportResponse {
    #[prost(int32, tag = "1")]
    pub error_code: i32,
    #[prost(string, tag = "2")]
    pub error_message: String,
    /// The source's cluster id.
    #[prost(string, tag = "3")]
    pub source: String,
    #[prost(string, optional, tag = "4")]
    pub source_error: Option<String>,
    #[prost(string, repeated, tag = "5")]
    pub patterns: Vec<String>,
    #[prost(uint64, tag = "6")]
    pub bytes_per_second: u64,
    #[prost(message, repeated, tag = "7")]
    pub topics: Vec<TopicStatus>,
    #[prost(string, repeated, tag = "8")]
    pub notes: Vec<String>,
    /// Why nothing was promoted.
    #[prost(string, optional, tag = "9")]
    pub waiting_for: Option<String>,
    #[prost(enumeration = "Prospect", tag = "10")]
    pub prospect: i32,
    #[prost(string, repeated, tag = "11")]
    pub differences: Vec<String>,
    /// Where the check of batches goes on.
    #[prost(message, optional, tag = "12")]
    pub position: Option<Position>,
    #[prost(uint64, tag = "13")]
    pub batches: u64,
    #[prost(uint64, tag = "14")]
    pub compared_bytes: u64,
    #[prost(uint64, tag = "15")]
    pub rewritten_batches: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct TopicStatus {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub state: String,
    #[prost(int32, tag = "3")]
    pub partitions: i32,
    /// Offsets between the copy's starts and ends.
    #[prost(uint64, tag = "4")]
    pub copied: u64,
    /// Offsets that the source has beyond them, if it says.
    #[prost(uint64, optional, tag = "5")]
    pub lag: Option<u64>,
    #[prost(string, optional, tag = "6")]
    pub reason: Option<String>,
    #[prost(int64, repeated, tag = "7")]
    pub promoted_at: Vec<i64>,
    /// The sum of its partitions' ends at the source.
    #[prost(uint64, tag = "8")]
    pub source_ends: u64,
    /// About how much retention would take at a promotion.
    #[prost(uint64, tag = "9")]
    pub overdue_bytes: u64,
}

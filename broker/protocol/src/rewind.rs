//! The API by which `sakia cut`, `sakia topic undelete` and `sakia fork detach` speak to a broker.

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Action {
    /// All cuts without their offsets, and all definitions.
    ListCuts = 0,
    /// The cut `name` with its offsets, in `topics` or else in all.
    ShowCut = 1,
    /// Takes `name`, `topics` and `pin`, and gives the cut.
    TakeCut = 2,
    /// Also takes `every_ms`, which is 0 to end the definition, and `keep`.
    DefineCut = 3,
    /// `NAME@EPOCH` is one cut. `NAME` is all of its cuts, and its definition.
    DeleteCut = 4,
    /// The topics that can come back, and those that are on their way.
    ListDeleted = 5,
    /// Begins to bring the topic `name` back. Takes `new_name` and a moment, and gives the topic as being on its way,
    /// with the deletions of that name if it had to look for one.
    Undelete = 6,
    /// Gives up the topic that is on its way back as `name`.
    CancelUndelete = 7,
    ShowFork = 8,
    /// Begins to detach, and gives the fork.
    DetachFork = 9,
    /// The topic that is on its way back as `name`, or the id of the one that has that name.
    ShowUndelete = 10,
}

/// Whether a cut's records and state can still be had as they were.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Reach {
    /// It has left the history window, and only names offsets of the live logs.
    OffsetsOnly = 0,
    InHistory = 1,
    Pinned = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RewindRequest {
    #[prost(enumeration = "Action", tag = "1")]
    pub action: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    /// None for all.
    #[prost(string, repeated, tag = "3")]
    pub topics: Vec<String>,
    #[prost(bool, tag = "4")]
    pub pin: bool,
    #[prost(int64, tag = "5")]
    pub every_ms: i64,
    #[prost(uint32, tag = "6")]
    pub keep: u32,
    #[prost(string, optional, tag = "7")]
    pub new_name: Option<String>,
    /// With none of these three, a topic comes back as it was when it was last deleted.
    #[prost(int64, optional, tag = "8")]
    pub at_ms: Option<i64>,
    #[prost(uint64, optional, tag = "9")]
    pub at_entry: Option<u64>,
    #[prost(string, optional, tag = "10")]
    pub at_cut: Option<String>,
}

/// Its times are wall time.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RewindResponse {
    #[prost(int32, tag = "1")]
    pub error_code: i32,
    #[prost(string, tag = "2")]
    pub error_message: String,
    /// By name and epoch.
    #[prost(message, repeated, tag = "3")]
    pub cuts: Vec<Cut>,
    #[prost(message, repeated, tag = "4")]
    pub definitions: Vec<Definition>,
    /// Newest first.
    #[prost(message, repeated, tag = "5")]
    pub deleted: Vec<DeletedTopic>,
    #[prost(message, repeated, tag = "6")]
    pub returning: Vec<ReturningTopic>,
    /// Absent if the cluster is no fork.
    #[prost(message, optional, tag = "7")]
    pub fork: Option<Fork>,
    #[prost(bytes = "vec", tag = "8")]
    pub uuid: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Cut {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    /// It is the state after this entry.
    #[prost(uint64, tag = "3")]
    pub entry: u64,
    #[prost(int64, tag = "4")]
    pub time_ms: i64,
    #[prost(enumeration = "Reach", tag = "5")]
    pub reach: i32,
    /// When a cut that is only in the history may leave it.
    #[prost(int64, optional, tag = "6")]
    pub until_ms: Option<i64>,
    #[prost(bool, tag = "7")]
    pub has_all_topics: bool,
    #[prost(uint64, tag = "8")]
    pub topic_count: u64,
    #[prost(uint64, tag = "9")]
    pub partition_count: u64,
    /// Not in a list.
    #[prost(message, repeated, tag = "10")]
    pub topics: Vec<CutTopic>,
    #[prost(bool, tag = "11")]
    pub is_periodic: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct CutTopic {
    #[prost(string, tag = "1")]
    pub name: String,
    /// It has been deleted since, so a topic that has its name now is another.
    #[prost(bool, tag = "2")]
    pub is_deleted: bool,
    /// By partition. A partition that was added later is not in the cut.
    #[prost(int64, repeated, tag = "3")]
    pub ends: Vec<i64>,
    /// The transactions that were open. Their records are not in the cut, however they ended.
    #[prost(message, repeated, tag = "4")]
    pub open: Vec<OpenTransaction>,
    /// Where each partition's log started.
    #[prost(int64, repeated, tag = "5")]
    pub starts: Vec<i64>,
    /// Compaction may have replaced records of the cut with later ones.
    #[prost(bool, tag = "6")]
    pub is_compacted: bool,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct OpenTransaction {
    #[prost(int32, tag = "1")]
    pub partition: i32,
    #[prost(int64, tag = "2")]
    pub producer_id: i64,
    #[prost(int64, tag = "3")]
    pub first_offset: i64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Definition {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int64, tag = "2")]
    pub every_ms: i64,
    #[prost(uint32, tag = "3")]
    pub keep: u32,
    #[prost(string, repeated, tag = "4")]
    pub topics: Vec<String>,
    #[prost(bool, tag = "5")]
    pub pin: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct DeletedTopic {
    #[prost(string, tag = "1")]
    pub name: String,
    /// The one that deleted it.
    #[prost(uint64, tag = "2")]
    pub entry: u64,
    #[prost(int64, tag = "3")]
    pub deleted_ms: i64,
    /// It can come back at least until then.
    #[prost(int64, tag = "4")]
    pub until_ms: i64,
    #[prost(string, tag = "5")]
    pub principal: String,
}

/// Clients do not see it until it is whole. It then leaves this list.
#[derive(Clone, PartialEq, prost::Message)]
pub struct ReturningTopic {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Kafka's topic id, 16 bytes.
    #[prost(bytes = "vec", tag = "2")]
    pub uuid: Vec<u8>,
    #[prost(string, tag = "3")]
    pub source_name: String,
    #[prost(uint64, tag = "4")]
    pub entry: u64,
    /// About how much it has, and how much of that has been copied.
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    #[prost(uint64, tag = "6")]
    pub copied_bytes: u64,
    /// Why the answering broker's last attempt failed. It tries again.
    #[prost(string, optional, tag = "7")]
    pub trouble: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Fork {
    /// The stores that it was forked from, nearest first.
    #[prost(string, repeated, tag = "1")]
    pub parents: Vec<String>,
    /// The parent's entry at which it was forked.
    #[prost(uint64, tag = "2")]
    pub entry: u64,
    #[prost(bool, tag = "3")]
    pub is_detaching: bool,
    /// It needs no parent any more, and its pins are released in the parents that were there.
    #[prost(bool, tag = "4")]
    pub is_detached: bool,
    /// About how much it reads from its parents. In a detach, what was left to copy when the answering broker last looked.
    #[prost(uint64, optional, tag = "5")]
    pub shared_bytes: Option<u64>,
    /// What is wrong with a parent or its pin, why a detach keeps failing, or which pins a repeated one left.
    #[prost(string, optional, tag = "6")]
    pub trouble: Option<String>,
    /// Of its pin.
    #[prost(int64, optional, tag = "7")]
    pub expires_ms: Option<i64>,
}

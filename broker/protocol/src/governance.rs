//! The API by which `sakia freeze` and `sakia approval` speak to a broker.

use sakia_state::proto::{Freeze, Frozen, Permit, Policy, ProposalRecord, Signature, Step};

/// With no step, it only asks.
#[derive(Clone, PartialEq, prost::Message)]
pub struct GovernanceRequest {
    #[prost(message, optional, tag = "1")]
    pub step: Option<Step>,
    #[prost(message, optional, tag = "2")]
    pub signature: Option<Signature>,
    /// Asks for this permit as it must be proposed.
    #[prost(message, optional, tag = "3")]
    pub permit: Option<Permit>,
    #[prost(bool, tag = "4")]
    pub lists_freezes: bool,
    /// The policy too.
    #[prost(bool, tag = "5")]
    pub lists_proposals: bool,
}

/// It tells of the cluster after the step.
#[derive(Clone, PartialEq, prost::Message)]
pub struct GovernanceResponse {
    #[prost(int32, tag = "1")]
    pub error_code: i32,
    #[prost(string, tag = "2")]
    pub error_message: String,
    /// These three go into a signature, so the signer's own clock decides nothing (R14).
    #[prost(bytes = "vec", tag = "3")]
    pub cluster_id: Vec<u8>,
    #[prost(int64, tag = "4")]
    pub cluster_ms: i64,
    #[prost(uint64, tag = "5")]
    pub slot: u64,
    /// The same moment as `cluster_ms`.
    #[prost(int64, tag = "6")]
    pub wall_ms: i64,
    #[prost(message, optional, tag = "7")]
    pub frozen: Option<Frozen>,
    #[prost(message, optional, tag = "8")]
    pub permit: Option<Permit>,
    #[prost(message, repeated, tag = "9")]
    pub freezes: Vec<Freeze>,
    #[prost(message, optional, tag = "10")]
    pub policy: Option<Policy>,
    #[prost(message, repeated, tag = "11")]
    pub proposals: Vec<ProposalRecord>,
    /// The guarded prefixes that no topic has.
    #[prost(string, repeated, tag = "12")]
    pub unused_prefixes: Vec<String>,
}

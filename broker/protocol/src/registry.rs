//! A request of the schema registry's REST API, and its answer. The registry's port makes them from HTTP, and
//! `sakia schema` sends them to a Kafka port.

/// Room for the largest schema, with its quotes escaped.
pub const BODY_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, PartialEq, prost::Message)]
pub struct RegistryRequest {
    #[prost(string, tag = "1")]
    pub method: String,
    /// The path and the query, such as `/subjects?deleted=true`.
    #[prost(string, tag = "2")]
    pub target: String,
    #[prost(bytes = "vec", tag = "3")]
    pub body: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RegistryResponse {
    #[prost(uint32, tag = "1")]
    pub status: u32,
    #[prost(bytes = "vec", tag = "2")]
    pub body: Vec<u8>,
}

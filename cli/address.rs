// TEMPORARY
pub use sakia_client::Address;

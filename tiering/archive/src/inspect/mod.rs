//! Describing a cluster, or one of its objects, as plain values. Damage is listed, and does not end the reading.

pub mod object;
pub mod summary;
